/*
 * The *postings* of a sparse code: keys of one word, by which its row is found from its terms.
 *
 * A key's high bits are the number of a *list*, and its low bits are those of a float, so that a
 * list gives its rows in a known order.
 *
 * - Each term and sign has a list of the codes that keep it, the heaviest first.  Terms share lists
 *   only in very many dimensions.
 * - Each bit of a rest's bitmap has a list of the codes that set it, by the rest's largest weight.
 * - One list has every code, the smallest in size first.
 *
 * A weight is rounded up, and under cosine divided by the size.  A size is rounded down.
 */
#ifndef VAMANA_CORE_POSTING_H
#define VAMANA_CORE_POSTING_H

#include "core/sparse.h"

/*
 * A key has so many bits of a weight.  They count the levels (sparse.h) from that of 2^-32 on, and
 * their last value stands for infinity.
 */
#define VAMANA_WEIGHT_BITS 13
#define VAMANA_FIRST_LEVEL 0x2F80U
#define VAMANA_WEIGHT_MASK ((1U << VAMANA_WEIGHT_BITS) - 1)

/* Sizes may be much closer together, so their list takes the keys from this one on. */
#define VAMANA_SIZE_BITS 28
#define VAMANA_FIRST_SIZE_KEY (UINT32_MAX << VAMANA_SIZE_BITS)

/* The lists of the terms come first.  Their number is a prime. */
#define VAMANA_TERM_LISTS 483221

static inline uint32_t
vamana_term_list(uint32_t term, bool is_negative)
{
	return (term + (is_negative ? VAMANA_TERM_LISTS / 2 : 0)) % VAMANA_TERM_LISTS;
}

static inline uint32_t
vamana_rest_list(uint32_t bit)
{
	return VAMANA_TERM_LISTS + bit;
}

static inline float
vamana_key_weight(uint32_t key)
{
	return key & VAMANA_WEIGHT_MASK
			   ? vamana_level_weight(VAMANA_FIRST_LEVEL + (~key & VAMANA_WEIGHT_MASK), 0)
			   : INFINITY;
}

static inline float
vamana_key_size(uint32_t key)
{
	uint32_t bits = (key - VAMANA_FIRST_SIZE_KEY) << (31 - VAMANA_SIZE_BITS);
	float size;

	memcpy(&size, &bits, sizeof(size));
	return size;
}

/* A code has at most so many postings. */
static inline uint32_t
vamana_most_postings(const VamanaLayout *layout)
{
	return 9 * vamana_code_terms(layout) + 1;
}

/* Write a code's keys, which differ from each other, and return their count. */
extern uint32_t vamana_postings_of(const VamanaLayout *layout, const VamanaSparseCode *code,
								   uint32_t *keys);

#endif
