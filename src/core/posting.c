#include "core/posting.h"

#include <stdlib.h>

_Static_assert(VAMANA_TERM_LISTS + 8 * VAMANA_MAX_CODE_TERMS <= VAMANA_FIRST_SIZE_KEY >>
				   VAMANA_WEIGHT_BITS,
			   "the lists of weights end before that of the sizes");

static inline uint32_t
key_of(uint32_t list, float weight)
{
	uint32_t level = ((vamana_weight_bits(weight) & INT32_MAX) + UINT16_MAX) >> 16;
	uint32_t place = level > VAMANA_FIRST_LEVEL ? level - VAMANA_FIRST_LEVEL : 0;

	return list << VAMANA_WEIGHT_BITS |
		   (place < VAMANA_WEIGHT_MASK ? VAMANA_WEIGHT_MASK - place : 0);
}

static int
compare_keys(const void *a, const void *b)
{
	return (*(const uint32_t *) a > *(const uint32_t *) b) -
		   (*(const uint32_t *) a < *(const uint32_t *) b);
}

static uint32_t
drop_repeats(uint32_t *keys, uint32_t count)
{
	uint32_t kept = 0;

	qsort(keys, count, sizeof(uint32_t), compare_keys);
	for (uint32_t i = 0; i < count; i++)
		if (kept == 0 || keys[i] != keys[kept - 1])
			keys[kept++] = keys[i];
	return kept;
}

uint32_t
vamana_postings_of(const VamanaLayout *layout, const VamanaSparseCode *code, uint32_t *keys)
{
	const uint16_t *levels = vamana_sparse_levels(code);
	const uint32_t *terms = vamana_sparse_terms(layout, code);
	const uint8_t *bitmap = vamana_sparse_bitmap(layout, code);
	float unit = layout->metric == VAMANA_COSINE ? code->size : 1;
	uint32_t count = vamana_sparse_count(layout, code);
	uint32_t signs = 0;

	for (uint32_t i = 0; i < count; i++)
	{
		keys[i] = key_of(vamana_term_list(terms[i], levels[i] >= VAMANA_LEVEL_SIGN),
						 vamana_level_weight(levels[i], 2) / unit);
		signs |= levels[i] & VAMANA_LEVEL_SIGN;
	}
	if (count > 0 && terms[count - 1] >= (signs ? VAMANA_TERM_LISTS / 2 : VAMANA_TERM_LISTS))
		count = drop_repeats(keys, count);
	for (uint32_t at = 0; code->rest_count > 0 && at < vamana_code_terms(layout); at++)
		for (uint32_t bits = bitmap[at]; bits != 0; bits &= bits - 1)
			keys[count++] =
				key_of(vamana_rest_list(8 * at + __builtin_ctz(bits)), code->rest_largest / unit);
	keys[count++] = VAMANA_FIRST_SIZE_KEY +
					((vamana_weight_bits(code->size) & INT32_MAX) >> (31 - VAMANA_SIZE_BITS));
	return count;
}
