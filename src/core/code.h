/*
 * Multi-bit RaBitQ codes: a point's residual from a centre, rotated and quantised.
 *
 * With D padded dimensions, B bits and H = 2^(B-1), a point is encoded so:
 *
 * 1. r = point / 2 - centre / 2, in float, padded with zeros.  Halving cannot overflow.
 * 2. r is multiplied by the power of two that brings its largest magnitude into [0.5, 1).
 * 3. r is rotated (rotation.h).
 * 4. step = vamana_code_step(); u[i] = vamana_code_level(); y[i] = u[i] - (H - 1/2).
 * 5. radius = |r| and scale = |r|^2 / <r, y>, summed in double, with 1 and 2 undone, and capped at
 *    FLT_MAX.  If r is zero, both are 0 and every u[i] is H.
 * 6. With n code bytes, u[p * n + j] goes to bits p * B and up of byte j.
 *
 * scale * y then stands for the residual, with an error at right angles to it.  The same point and
 * centre must give the same bytes on every device, since that is how duplicates are found.
 *
 * Under L1, step 3 is left out, nothing is clipped, and scale is the step with 1 and 2 undone.  So
 * scale * y is within scale / 2 of the residual in every dimension.
 *
 * An exact layout stores the point's floats instead, with no centre, and radius and scale 0.
 */
#ifndef VAMANA_CORE_CODE_H
#define VAMANA_CORE_CODE_H

#include <math.h>

#include "core/rotation.h"

#ifdef __cplusplus
extern "C" {
#endif

/* No node, or no centre. */
#define VAMANA_NONE UINT32_MAX

/*
 * Codes are too coarse to order a point's neighbours if this many of them lie within radius /
 * vamana_coarse_ratio() of it.  Such a place needs a centre of its own.
 */
#define VAMANA_SAMPLED_NEIGHBOURS 32

/* A centre is a mean of at least this many distinct points, so that it reveals none of them. */
#define VAMANA_LEAST_CENTRE_POINTS 5

/* vamana_code_bytes() of levels follow this header. */
typedef struct VamanaCode
{
	uint32_t centre;
	float radius;
	float scale;
	float length; /* see space.h */
} VamanaCode;

VAMANA_INLINE float
vamana_coarse_ratio(const VamanaLayout *layout)
{
	return layout->code_bits == 8 ? 16.0F : 4.0F;
}

/*
 * The weight of one of `count` points in a centre.  The weights add up to count.  They are uneven,
 * since the plain mean of points on a grid is often one of them.  Each has 11 bits, so that its
 * product with a float is exact in a double.
 */
VAMANA_INLINE double
vamana_centre_weight(uint32_t place, uint32_t count)
{
	double offset = (double) (vamana_hash(0, place / 2) % 255 + 1) / 1024;

	return place % 2 ? 1 - offset : place + 1 < count ? 1 + offset : 1;
}

/*
 * The width of a level, from the rotated residual's largest magnitude and root mean square.  With
 * few levels it pays to clip the largest values.
 */
VAMANA_INLINE float
vamana_code_step(const VamanaLayout *layout, float largest, float rms)
{
	uint32_t bits = layout->code_bits;
	float unclipped = largest / (float) (1U << (bits - 1));

	if (bits == 8 || layout->metric == VAMANA_L1)
		return unclipped;
	return fminf(unclipped, rms * (bits == 4 ? 0.4F : 1.0F));
}

VAMANA_INLINE uint32_t
vamana_code_level(uint32_t bits, float value, float inverse_step)
{
	float half = (float) (1U << (bits - 1));

	return (uint32_t) (fminf(fmaxf(floorf(value * inverse_step), -half), half - 1) + half);
}

/*
 * Steps 1 to 3 above.  Writes vamana_padded_dims() floats, and returns the factor that makes them
 * the rotated a - b; that is 0 if a equals b.
 */
extern double vamana_rotated_difference(const VamanaRotation *rotation, const float *a,
										const float *b, float *difference);

/*
 * Fill in code's radius, scale and levels; the caller sets its centre and length.  scratch holds
 * vamana_padded_dims() floats.  An exact layout ignores centre.
 */
extern void vamana_encode(const VamanaRotation *rotation, const float *point, const float *centre,
						  float *scratch, VamanaCode *code);

/* Write the point that a code stands for.  centre and scratch are as for vamana_encode(). */
extern void vamana_decode(const VamanaRotation *rotation, const VamanaCode *code,
						  const float *centre, float *scratch, float *point);

/* Write y, the levels about their middle, as vamana_padded_dims() floats. */
extern void vamana_unpack(const VamanaLayout *layout, const VamanaCode *code, float *levels);

#ifdef __cplusplus
}
#endif

/* The highest level of a quantised code, which is also the mask of one. */
VAMANA_INLINE int
vamana_level_mask(const VamanaLayout *layout)
{
	return (int) ((UINT64_C(1) << layout->code_bits) - 1);
}

#endif
