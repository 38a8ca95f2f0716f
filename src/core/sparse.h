/*
 * The code of a sparse vector, whose non-zero dimensions are its *terms*.
 *
 * The code has a fixed size.  It keeps the heaviest terms, in rising order, each with a *level*:
 * the upper 16 bits of the float next to its weight, towards zero.  So a weight's magnitude is
 * above its level's, and at most the next level's, which is within 1%.  Of the other terms, the
 * *rest*, the code has the largest magnitude, the size, and a bitmap in which each term sets one
 * bit.
 *
 * A vector's *size* is its length, or under L1 the sum of its magnitudes.
 *
 * The code stands in the place of a point (space.h), in a layout that has no centres.  It holds a
 * hash of the whole vector, so that only equal vectors have equal points.
 */
#ifndef VAMANA_CORE_SPARSE_H
#define VAMANA_CORE_SPARSE_H

#include <string.h>

#include "core/node.h"

#define VAMANA_LEVEL_SIGN 0x8000U

/* A vector as pgvector holds it: the terms rise, and the weights are finite and not zero. */
typedef struct VamanaSparse
{
	const uint32_t *terms;
	const float *weights;
	uint32_t count;
} VamanaSparse;

/* vamana_code_terms() levels follow, then as many terms, and as many bytes of bitmap. */
typedef struct VamanaSparseCode
{
	uint32_t hash[2];
	uint16_t count; /* of the terms that are kept */
	uint16_t rest_count;
	float size;		   /* rounded down */
	float kept_length; /* of the kept terms, by the middles of their levels */
	float rest_largest;
	float rest_size; /* rounded up */
} VamanaSparseCode;

VAMANA_INLINE const VamanaSparseCode *
vamana_node_terms(const VamanaNode *node)
{
	return (const VamanaSparseCode *) (node + 1);
}

/* The bytes may be arbitrary, as in an optimistic read. */
VAMANA_INLINE uint32_t
vamana_sparse_count(const VamanaLayout *layout, const VamanaSparseCode *code)
{
	return code->count < vamana_code_terms(layout) ? code->count : vamana_code_terms(layout);
}

VAMANA_INLINE uint16_t *
vamana_sparse_levels(const VamanaSparseCode *code)
{
	return (uint16_t *) (code + 1);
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

/* The weight that lies so many half steps beyond a level: 0 is the least, and 2 the most. */
VAMANA_INLINE float
vamana_level_weight(uint16_t level, uint32_t halves)
{
	uint32_t bits = ((uint32_t) level << 16) + (halves << 15);
	float weight;

	memcpy(&weight, &bits, sizeof(weight));
	return weight;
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

static inline uint32_t
vamana_weight_bits(float weight)
{
	uint32_t bits;

	memcpy(&bits, &weight, sizeof(bits));
	return bits;
}

/* Whether a code is one that some vector has. */
extern bool vamana_sparse_is_sound(const VamanaLayout *layout, const VamanaSparseCode *code);

#endif

#endif
