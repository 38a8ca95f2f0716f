/*
 * The code of a row of token vectors, from which its MaxSim with a query is estimated.
 *
 * The vectors are divided by their largest magnitude, padded with zeros and rotated.  The code has
 * their mean in bytes, and a one-bit RaBitQ code of each one's residual r from those bytes: an
 * *entry* of a scale and the signs y of the first dimensions.  With scale = |r|^2 / <r, y>,
 * scale * <q, y> is an unbiased estimate of <q, r>.
 *
 * Many models' vectors lie in a narrow cone, so a query's are nearly parallel to the mean.  As in
 * anisotropic quantisation, a few signs are therefore flipped, until the error in that direction,
 * the *axis*, is small.
 *
 * A row with more vectors than the code has entries is clustered.  A cluster's entry has the signs
 * of its sum, and the scale of a member with their greatest length and their mean cosine to those
 * signs.  The error grows as the members differ, so such a row is reranked more often.
 *
 * The code stands in the place of a point (space.h), in a layout that has no centres.  The graph is
 * built on the mean's direction.  A hash of the row makes only equal rows have equal points.
 */
#ifndef VAMANA_CORE_TOKEN_CODE_H
#define VAMANA_CORE_TOKEN_CODE_H

#include "core/layout.h"

#define VAMANA_SCALE_LEVELS 255

/* vamana_rotated_dims() signed bytes of the mean follow, and then vamana_code_tokens() entries. */
typedef struct VamanaTokenCode
{
	uint32_t hash[2];
	uint32_t count; /* of the entries in use */
	float unit;		/* of the following */
	float longest;	/* the length of the longest vector */
	float mean_step;
	float scale_step;  /* an entry's first byte counts these */
	float error;	   /* the standard error of an entry's product with a unit vector */
	float axial_error; /* the same, if that vector has the mean's direction */
} VamanaTokenCode;

/* The bytes may be arbitrary, as in an optimistic read. */
VAMANA_INLINE uint32_t
vamana_token_count(const VamanaLayout *layout, const VamanaTokenCode *code)
{
	return code->count < vamana_code_tokens(layout) ? code->count : vamana_code_tokens(layout);
}

VAMANA_INLINE int8_t *
vamana_token_mean(const VamanaTokenCode *code)
{
	return (int8_t *) (code + 1);
}

VAMANA_INLINE uint8_t *
vamana_token_entries(const VamanaLayout *layout, const VamanaTokenCode *code)
{
	return (uint8_t *) (code + 1) + vamana_rotated_dims(layout);
}

/* The product of two codes' means, in steps. */
VAMANA_INLINE int32_t
vamana_mean_product(const VamanaLayout *layout, const VamanaTokenCode *a, const VamanaTokenCode *b)
{
	uint32_t dims = vamana_rotated_dims(layout);
	int32_t sum = 0;

	for (size_t i = 0; i < dims; i++)
		sum += vamana_token_mean(a)[i] * vamana_token_mean(b)[i];
	return sum;
}

#ifndef __cplusplus

#include "core/maxsim.h"
#include "core/rotation.h"

extern void vamana_token_rotation_init(VamanaRotation *rotation, const VamanaLayout *layout);

/* Write vamana_rotated_dims() floats for each vector, and return the unit in which they are. */
extern float vamana_tokens_rotate(const VamanaLayout *layout, const VamanaTokens *tokens,
								  float *rotated);

/* Write the code of at most VAMANA_MAX_TOKENS vectors of the layout's dimensions. */
extern size_t vamana_token_scratch_bytes(const VamanaLayout *layout, uint32_t count);
extern void vamana_token_encode(const VamanaLayout *layout, const VamanaTokens *tokens,
								void *scratch, VamanaTokenCode *code);

/* Write only the mean of vectors that are rotated, and its step. */
extern void vamana_token_encode_mean(const VamanaLayout *layout, const float *rotated,
									 uint32_t count, VamanaTokenCode *code);

/* The length of a row's point (space.h), which is 0 only if the row has no vectors. */
extern float vamana_token_length(const VamanaTokenCode *code);

/* The squared distance between the directions of two codes' means. */
extern double vamana_token_point_distance(const VamanaLayout *layout, const VamanaTokenCode *a,
										  const VamanaTokenCode *b);

/* Whether a code is one that some row with vectors may have. */
extern bool vamana_token_code_is_sound(const VamanaLayout *layout, const VamanaTokenCode *code);

#endif

#endif
