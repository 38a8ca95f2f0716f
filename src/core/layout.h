/*
 * What is fixed for the life of an index, and the sizes that follow from it.
 */
#ifndef VAMANA_CORE_LAYOUT_H
#define VAMANA_CORE_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>

#include "core/hash.h"

#define VAMANA_MAX_DIMS 16000
#define VAMANA_MAX_STRING_BITS 64000
#define VAMANA_MAX_SPARSE_DIMS 1000000000
#define VAMANA_MAX_TERMS 16000
#define VAMANA_MIN_DEGREE 4
#define VAMANA_MAX_DEGREE 200
#define VAMANA_MAX_BUILD_LIST 1000

/* code_bits of a layout that stores each point itself, and has no centres. */
#define VAMANA_EXACT_BITS 32

/* code_bits of a layout for bit strings, which also stores each point itself. */
#define VAMANA_STRING_BITS 1

/*
 * For sparse vectors, code_bits is the size of the whole code (sparse.h): a header, and some bytes
 * for each term that it has room for.  Those terms are a multiple of the unit.
 */
#define VAMANA_SPARSE_HEADER_BYTES 28
#define VAMANA_TERM_BYTES 7
#define VAMANA_TERM_UNIT 4
#define VAMANA_MAX_CODE_TERMS 960

/*
 * So it is for token vectors (token_code.h): a header, their mean, and an entry for each vector
 * that the code has room for.  Those are a multiple of VAMANA_TERM_UNIT too.
 */
#define VAMANA_MAX_TOKENS 2048
#define VAMANA_MAX_TOKEN_DIMS 4096
#define VAMANA_TOKEN_HEADER_BYTES 36
#define VAMANA_LEAST_TOKEN_BITS 128U
#define VAMANA_MAX_TOKEN_BITS 256U

/* A quantised code's size is a multiple of this many bytes, the width of one AVX2 load. */
#define VAMANA_CODE_UNIT 32

#define VAMANA_MAX_FILTER_BYTES 512

/* Stored in the metapage: add values, never renumber. */
typedef enum VamanaMetric
{
	VAMANA_L2 = 1,
	VAMANA_COSINE = 2,
	VAMANA_INNER_PRODUCT = 3,
	VAMANA_L1 = 4,
	VAMANA_HAMMING = 5,
	VAMANA_JACCARD = 6,
	VAMANA_MAXSIM = 7
} VamanaMetric;

typedef struct VamanaLayout
{
	uint64_t seed;		   /* fixes the rotation, the levels and the build */
	uint32_t metric;	   /* a VamanaMetric */
	uint32_t dims;		   /* or a string's bits */
	uint32_t code_bits;	   /* 2, 4, 8, VAMANA_EXACT_BITS or VAMANA_STRING_BITS; more if a summary */
	uint32_t degree;	   /* the most edges that a node can have */
	uint32_t edge_bits;	   /* 0 in a new index: see vamana_slot_size() */
	uint32_t filter_bytes; /* what a record holds of the filter columns; a multiple of 4 */
} VamanaLayout;

VAMANA_INLINE bool
vamana_metric_is_of_bits(uint32_t metric)
{
	return metric == VAMANA_HAMMING || metric == VAMANA_JACCARD;
}

/* Whether a value's point is its direction. */
VAMANA_INLINE bool
vamana_metric_is_of_directions(uint32_t metric)
{
	return metric == VAMANA_COSINE || metric == VAMANA_INNER_PRODUCT;
}

/* Whether the operator is no metric, but favours long values. */
VAMANA_INLINE bool
vamana_metric_is_product(uint32_t metric)
{
	return metric == VAMANA_INNER_PRODUCT || metric == VAMANA_MAXSIM;
}

/* Whether a point is a *summary* of fixed size, of a value whose size varies. */
VAMANA_INLINE bool
vamana_layout_is_summary(const VamanaLayout *layout)
{
	return layout->code_bits > VAMANA_EXACT_BITS;
}

VAMANA_INLINE bool
vamana_layout_is_sparse(const VamanaLayout *layout)
{
	return vamana_layout_is_summary(layout) && layout->metric != VAMANA_MAXSIM;
}

VAMANA_INLINE uint32_t
vamana_sparse_code_bits(uint32_t terms)
{
	return 8 * (VAMANA_SPARSE_HEADER_BYTES + terms * VAMANA_TERM_BYTES);
}

VAMANA_INLINE uint32_t
vamana_code_terms(const VamanaLayout *layout)
{
	return (layout->code_bits / 8 - VAMANA_SPARSE_HEADER_BYTES) / VAMANA_TERM_BYTES;
}

/* A token vector's dimensions, once it is padded for its rotation. */
VAMANA_INLINE uint32_t
vamana_rotated_dims(const VamanaLayout *layout)
{
	uint32_t dims = (layout->dims + VAMANA_CODE_UNIT - 1) / VAMANA_CODE_UNIT * VAMANA_CODE_UNIT;

	return dims > VAMANA_LEAST_TOKEN_BITS ? dims : VAMANA_LEAST_TOKEN_BITS;
}

/* Of how many of those its entry has the signs. */
VAMANA_INLINE uint32_t
vamana_token_bits(const VamanaLayout *layout)
{
	uint32_t dims = vamana_rotated_dims(layout);

	return dims < VAMANA_MAX_TOKEN_BITS ? dims : VAMANA_MAX_TOKEN_BITS;
}

VAMANA_INLINE uint32_t
vamana_token_entry_bytes(const VamanaLayout *layout)
{
	return 1 + vamana_token_bits(layout) / 8;
}

VAMANA_INLINE uint32_t
vamana_token_code_bits(const VamanaLayout *layout, uint32_t tokens)
{
	return 8 * (VAMANA_TOKEN_HEADER_BYTES + vamana_rotated_dims(layout) +
				tokens * vamana_token_entry_bytes(layout));
}

VAMANA_INLINE uint32_t
vamana_code_tokens(const VamanaLayout *layout)
{
	return (layout->code_bits - vamana_token_code_bits(layout, 0)) / 8 /
		   vamana_token_entry_bytes(layout);
}

/* Whether a point is bytes that lie in the place of floats. */
VAMANA_INLINE bool
vamana_layout_is_packed(const VamanaLayout *layout)
{
	return layout->code_bits == VAMANA_STRING_BITS || vamana_layout_is_summary(layout);
}

/* Whether each point is stored whole.  A summary is, though it has only a part of its value. */
VAMANA_INLINE bool
vamana_layout_is_exact(const VamanaLayout *layout)
{
	return layout->code_bits == VAMANA_EXACT_BITS || vamana_layout_is_packed(layout);
}

/* Whether residuals are rotated before they are coded.  A rotation would change L1 distances. */
VAMANA_INLINE bool
vamana_layout_rotates(const VamanaLayout *layout)
{
	return !vamana_layout_is_exact(layout) && layout->metric != VAMANA_L1;
}

VAMANA_INLINE uint32_t
vamana_code_bytes(const VamanaLayout *layout)
{
	uint32_t unit = vamana_layout_is_exact(layout) ? 4 : VAMANA_CODE_UNIT;

	if (vamana_layout_is_summary(layout))
		return layout->code_bits / 8;
	return (layout->dims * layout->code_bits + 8 * unit - 1) / (8 * unit) * unit;
}

/* The dimensions, padded with zeros until they fill the code.  A summary counts as floats. */
VAMANA_INLINE uint32_t
vamana_padded_dims(const VamanaLayout *layout)
{
	return vamana_code_bytes(layout) * 8 /
		   (vamana_layout_is_summary(layout) ? VAMANA_EXACT_BITS : layout->code_bits);
}

/* The size of a value or a point, in floats. */
VAMANA_INLINE uint32_t
vamana_point_floats(const VamanaLayout *layout)
{
	return vamana_layout_is_packed(layout) ? vamana_code_bytes(layout) / 4 : layout->dims;
}

VAMANA_INLINE bool
vamana_sparse_layout_is_valid(const VamanaLayout *layout)
{
	uint32_t terms = vamana_code_terms(layout);

	return layout->metric <= VAMANA_L1 && layout->dims <= VAMANA_MAX_SPARSE_DIMS && terms > 0 &&
		   terms <= VAMANA_MAX_CODE_TERMS && terms % VAMANA_TERM_UNIT == 0 &&
		   layout->code_bits == vamana_sparse_code_bits(terms);
}

VAMANA_INLINE bool
vamana_token_layout_is_valid(const VamanaLayout *layout)
{
	uint32_t tokens = vamana_code_tokens(layout);

	return layout->dims <= VAMANA_MAX_TOKEN_DIMS && tokens > 0 && tokens <= VAMANA_MAX_TOKENS &&
		   tokens % VAMANA_TERM_UNIT == 0 &&
		   layout->code_bits == vamana_token_code_bits(layout, tokens);
}

VAMANA_INLINE bool
vamana_layout_is_valid(const VamanaLayout *layout)
{
	uint32_t bits = layout->code_bits;
	bool values_suit = layout->metric == VAMANA_MAXSIM	 ? vamana_token_layout_is_valid(layout)
					   : vamana_layout_is_sparse(layout) ? vamana_sparse_layout_is_valid(layout)
					   : vamana_metric_is_of_bits(layout->metric)
						   ? layout->dims <= VAMANA_MAX_STRING_BITS && bits == VAMANA_STRING_BITS
						   : layout->dims <= VAMANA_MAX_DIMS &&
								 (bits == 2 || bits == 4 || bits == 8 || bits == VAMANA_EXACT_BITS);

	return layout->metric >= VAMANA_L2 && layout->metric <= VAMANA_MAXSIM && layout->dims >= 1 &&
		   values_suit && layout->degree >= VAMANA_MIN_DEGREE &&
		   layout->degree <= VAMANA_MAX_DEGREE && layout->edge_bits % 32 == 0 &&
		   layout->filter_bytes % 4 == 0 && layout->filter_bytes <= VAMANA_MAX_FILTER_BYTES;
}

#endif
