/*
 * What is fixed for the life of an index, and the sizes that follow from it.
 */
#ifndef VAMANA_CORE_LAYOUT_H
#define VAMANA_CORE_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

#include "core/hash.h"

#define VAMANA_MAX_DIMS 16000
#define VAMANA_MIN_DEGREE 4
#define VAMANA_MAX_DEGREE 200
#define VAMANA_MAX_BUILD_LIST 1000

/* code_bits of a layout that stores each point itself, and has no centres. */
#define VAMANA_EXACT_BITS 32

/* A quantised code is a whole number of these, the width of one AVX2 load. */
#define VAMANA_CODE_UNIT 32

/* Stored in the metapage: add values, never renumber. */
typedef enum VamanaMetric
{
	VAMANA_L2 = 1,
	VAMANA_COSINE = 2,
	VAMANA_INNER_PRODUCT = 3
} VamanaMetric;

typedef struct VamanaLayout
{
	uint64_t seed;	 /* fixes the rotation, the levels and the build */
	uint32_t metric; /* a VamanaMetric */
	uint32_t dims;
	uint32_t code_bits; /* 2, 4, 8 or VAMANA_EXACT_BITS */
	uint32_t degree;	/* the most edges that a node can have */
} VamanaLayout;

VAMANA_INLINE bool
vamana_layout_is_valid(const VamanaLayout *layout)
{
	uint32_t bits = layout->code_bits;

	return layout->metric >= VAMANA_L2 && layout->metric <= VAMANA_INNER_PRODUCT &&
		   layout->dims >= 1 && layout->dims <= VAMANA_MAX_DIMS &&
		   layout->degree >= VAMANA_MIN_DEGREE && layout->degree <= VAMANA_MAX_DEGREE &&
		   (bits == 2 || bits == 4 || bits == 8 || bits == VAMANA_EXACT_BITS);
}

VAMANA_INLINE bool
vamana_layout_is_exact(const VamanaLayout *layout)
{
	return layout->code_bits == VAMANA_EXACT_BITS;
}

VAMANA_INLINE uint32_t
vamana_code_bytes(const VamanaLayout *layout)
{
	uint32_t unit = vamana_layout_is_exact(layout) ? 4 : VAMANA_CODE_UNIT;

	return (layout->dims * layout->code_bits + 8 * unit - 1) / (8 * unit) * unit;
}

/* The dimensions, padded with zeros until they fill the code. */
VAMANA_INLINE uint32_t
vamana_padded_dims(const VamanaLayout *layout)
{
	return vamana_code_bytes(layout) * 8 / layout->code_bits;
}

#endif
