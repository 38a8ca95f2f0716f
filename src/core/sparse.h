/*
 * The code of a sparse vector, whose non-zero dimensions are its *terms*.
 *
 * The code has a fixed size.  It keeps the heaviest terms, in rising order, each with a byte: the
 * sign in its highest bit, and below that a level m for a magnitude above m and up to m + 1 steps.
 * A step is the largest magnitude over 128.  Of the other terms, the *rest*, the code has the
 * largest magnitude, the size, and a bitmap in which each term sets one bit.
 *
 * A vector's *size* is its length, or under L1 the sum of its magnitudes.
 *
 * The code stands in the place of a point (space.h), in a layout that has no centres.  It holds a
 * hash of the whole vector, so that only equal vectors have equal points.
 */
#ifndef VAMANA_CORE_SPARSE_H
#define VAMANA_CORE_SPARSE_H

#include <math.h>

#include "core/layout.h"

#define VAMANA_SPARSE_LEVELS 128

/* A vector as pgvector holds it: the terms rise, and the weights are finite and not zero. */
typedef struct VamanaSparse
{
	const uint32_t *terms;
	const float *weights;
	uint32_t count;
} VamanaSparse;

/* vamana_code_terms() bytes of levels follow, then as many terms, and as many bytes of bitmap. */
typedef struct VamanaSparseCode
{
	uint32_t hash[2];
	uint16_t count; /* of the terms that are kept */
	uint16_t rest_count;
	float largest;
	float size;			 /* rounded down */
	float level_squares; /* the squared length of the kept terms, in steps */
	float rest_largest;
	float rest_size; /* rounded up */
} VamanaSparseCode;

/* The bytes may be arbitrary, as in an optimistic read. */
VAMANA_INLINE uint32_t
vamana_sparse_count(const VamanaLayout *layout, const VamanaSparseCode *code)
{
	return code->count < vamana_code_terms(layout) ? code->count : vamana_code_terms(layout);
}

VAMANA_INLINE uint8_t *
vamana_sparse_levels(const VamanaSparseCode *code)
{
	return (uint8_t *) (code + 1);
}

VAMANA_INLINE uint32_t *
vamana_sparse_terms(const VamanaLayout *layout, const VamanaSparseCode *code)
{
	return (uint32_t *) (vamana_sparse_levels(code) + vamana_code_terms(layout));
}

VAMANA_INLINE uint8_t *
vamana_sparse_bitmap(const VamanaLayout *layout, const VamanaSparseCode *code)
{
	return (uint8_t *) (vamana_sparse_terms(layout, code) + vamana_code_terms(layout));
}

VAMANA_INLINE double
vamana_sparse_step(const VamanaSparseCode *code)
{
	return (double) code->largest / VAMANA_SPARSE_LEVELS;
}

/* The middle of a byte's range of weights, in steps. */
VAMANA_INLINE float
vamana_sparse_middle(uint8_t level)
{
	float magnitude = (float) (level % VAMANA_SPARSE_LEVELS) + 0.5F;

	return level < VAMANA_SPARSE_LEVELS ? magnitude : -magnitude;
}

/* The bit that a term of the rest sets. */
VAMANA_INLINE uint32_t
vamana_sparse_bit(const VamanaLayout *layout, uint32_t term, bool is_negative)
{
	uint64_t hash = vamana_hash(layout->seed, 2 * (uint64_t) term + is_negative) >> 32;

	return (uint32_t) (hash * 8 * vamana_code_terms(layout) >> 32);
}

#ifndef __cplusplus

/* Write a vector's code.  scratch holds as many floats as the vector has terms. */
extern void vamana_sparse_encode(const VamanaLayout *layout, const VamanaSparse *vector,
								 float *scratch, VamanaSparseCode *code);

/* Whether a code is one that some vector has. */
extern bool vamana_sparse_is_sound(const VamanaLayout *layout, const VamanaSparseCode *code);

/* The float next to a magnitude that is not below it, which may be infinity. */
static inline float
vamana_round_up(double magnitude)
{
	float rounded = (float) magnitude;

	return rounded < magnitude ? nextafterf(rounded, INFINITY) : rounded;
}

#endif

#endif
