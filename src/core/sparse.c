/*
 * Encoding a sparse vector.  sparse.h specifies the code.
 */
#include "core/sparse.h"

#include <float.h>
#include <string.h>

_Static_assert(sizeof(VamanaSparseCode) == VAMANA_SPARSE_HEADER_BYTES, "the header has no padding");

/* The magnitude of this rank, counted from 0 for the largest, by Hoare's selection. */
static float
select_magnitude(const VamanaSparse *vector, int rank, float *magnitudes)
{
	int low = 0;
	int high = (int) vector->count - 1;

	for (int i = 0; i <= high; i++)
		magnitudes[i] = fabsf(vector->weights[i]);
	while (low < high)
	{
		float pivot = magnitudes[low + vamana_hash(low, high) % (high - low + 1)];
		int left = low;
		int right = high;

		while (left <= right)
		{
			while (magnitudes[left] > pivot)
				left++;
			while (magnitudes[right] < pivot)
				right--;
			if (left <= right)
			{
				float moved = magnitudes[left];

				magnitudes[left++] = magnitudes[right];
				magnitudes[right--] = moved;
			}
		}
		if (right < rank)
			low = left;
		if (rank < left)
			high = right;
	}
	return magnitudes[rank];
}

/* Returns the square of the weight that the code stands for. */
static double
keep_term(const VamanaLayout *layout, uint32_t term, float weight, VamanaSparseCode *code)
{
	uint16_t level = (vamana_weight_bits(weight) - 1) >> 16;

	vamana_sparse_levels(code)[code->count] = level;
	vamana_sparse_terms(layout, code)[code->count++] = term;
	return (double) vamana_level_weight(level, 1) * vamana_level_weight(level, 1);
}

static void
leave_term(const VamanaLayout *layout, uint32_t term, float weight, VamanaSparseCode *code)
{
	uint32_t bit = vamana_sparse_bit(layout, term, weight < 0);

	vamana_sparse_bitmap(layout, code)[bit / 8] |= 1 << bit % 8;
	code->rest_count++;
	code->rest_largest = fmaxf(code->rest_largest, fabsf(weight));
}

static float
round_up(double magnitude)
{
	float rounded = (float) magnitude;

	return rounded < magnitude ? nextafterf(rounded, INFINITY) : rounded;
}

static float
round_down(double magnitude)
{
	float rounded = (float) fmin(magnitude, FLT_MAX);

	return rounded > magnitude ? nextafterf(rounded, 0) : rounded;
}

void
vamana_sparse_encode(const VamanaLayout *layout, const VamanaSparse *vector, float *scratch,
					 VamanaSparseCode *code)
{
	bool is_l1 = layout->metric == VAMANA_L1;
	uint32_t ties = vamana_code_terms(layout); /* the room for terms as light as `lightest` */
	float lightest = vector->count > ties ? select_magnitude(vector, (int) ties - 1, scratch) : 0;
	uint64_t hash = 0;
	double squares = 0;
	double kept = 0;
	double rest = 0;

	memset(code, 0, vamana_code_bytes(layout));
	for (uint32_t i = 0; i < vector->count; i++)
	{
		hash += vamana_hash(layout->seed, (uint64_t) vector->terms[i] << 32 |
											  vamana_weight_bits(vector->weights[i]));
		ties -= fabsf(vector->weights[i]) > lightest;
	}
	for (uint32_t i = 0; i < vector->count; i++)
	{
		double magnitude = fabsf(vector->weights[i]);
		bool is_kept = magnitude > lightest || (magnitude == lightest && magnitude > 0 && ties > 0);

		ties -= is_kept && magnitude == lightest;
		if (is_kept)
			squares += keep_term(layout, vector->terms[i], vector->weights[i], code);
		else
			leave_term(layout, vector->terms[i], vector->weights[i], code);
		*(is_kept ? &kept : &rest) += is_l1 ? magnitude : magnitude * magnitude;
	}
	memcpy(code->hash, &hash, sizeof(hash));
	code->size = round_down(is_l1 ? kept + rest : sqrt(kept + rest));
	code->kept_length = round_down(sqrt(squares));
	code->rest_size = round_up(is_l1 ? rest : sqrt(rest));
}

bool
vamana_sparse_is_sound(const VamanaLayout *layout, const VamanaSparseCode *code)
{
	const uint32_t *terms = vamana_sparse_terms(layout, code);

	if (code->count > vamana_code_terms(layout) || (code->count > 0) != (code->kept_length > 0))
		return false;
	for (uint32_t i = 0; i < code->count; i++)
		if (terms[i] >= layout->dims || (i > 0 && terms[i] <= terms[i - 1]) ||
			!isfinite(vamana_level_weight(vamana_sparse_levels(code)[i], 0)))
			return false;
	return code->rest_largest >= 0 && code->rest_largest <= code->rest_size &&
		   code->rest_largest <= code->size && code->size <= FLT_MAX &&
		   code->kept_length <= FLT_MAX;
}
