#include "core/space.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"
#include "core/sparse.h"
#include "core/token_code.h"

VAMANA_VECTORISED double
vamana_squared_length(const float *value, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
		sum += (double) value[i] * value[i];
	return sum;
}

bool
vamana_place(const VamanaLayout *layout, const float *value, float *point, float *length)
{
	bool has_length = vamana_metric_is_of_directions(layout->metric);
	double norm;
	double inverse;

	if (!has_length || vamana_layout_is_sparse(layout))
	{
		memmove(point, value, vamana_point_floats(layout) * sizeof(float));
		*length = has_length ? ((const VamanaSparseCode *) point)->size : 1;
		if (layout->metric == VAMANA_MAXSIM)
			*length = vamana_token_length((const VamanaTokenCode *) point);
		return *length > 0;
	}

	norm = sqrt(vamana_squared_length(value, layout->dims));
	if (norm == 0)
		return false;
	inverse = 1 / norm;
	for (uint32_t i = 0; i < layout->dims; i++)
		point[i] = (float) (value[i] * inverse);
	*length = (float) fmin(norm, FLT_MAX);
	return true;
}

VAMANA_VECTORISED double
vamana_point_distance(const float *a, const float *b, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
	{
		double difference = (double) a[i] - b[i];

		sum += difference * difference;
	}
	return sum;
}

VAMANA_WIDELY_VECTORISED uint64_t
vamana_point_digest(const VamanaLayout *layout, const float *point, float length)
{
	VamanaLayout own = *layout;
	size_t count = vamana_point_floats(layout);
	uint64_t sum = 0;
	uint32_t word;

	for (size_t i = 0; i < count; i++)
	{
		memcpy(&word, point + i, sizeof(word));
		sum += vamana_digest_term(&own, i, word);
	}
	memcpy(&word, &length, sizeof(word));
	return vamana_digest_of_sum(sum, word);
}

/* Word number `at` of a string, whose last word may be half of one. */
static inline uint64_t
string_word(const float *string, uint32_t at, size_t bytes)
{
	uint64_t word = 0;

	memcpy(&word, string + at, bytes);
	return word;
}

VAMANA_VECTORISED double
vamana_string_distance(uint32_t metric, const float *a, const float *b, uint32_t floats)
{
	uint32_t both = 0;
	uint32_t either = 0;

	for (uint32_t at = 0; at < floats; at += 2)
	{
		bool whole = at + 1 < floats;
		uint64_t one = whole ? string_word(a, at, 8) : string_word(a, at, 4);
		uint64_t other = whole ? string_word(b, at, 8) : string_word(b, at, 4);

		both += __builtin_popcountll(one & other);
		either += __builtin_popcountll(one | other);
	}
	if (metric == VAMANA_HAMMING)
		return either - both;
	return both == 0 ? 1 : 1 - (double) both / either;
}

VAMANA_VECTORISED void
vamana_widen_halves(const uint16_t *halves, uint32_t count, float *floats)
{
	/* The fields are moved to a float's places, and the product corrects the exponent's bias. */
	for (uint32_t i = 0; i < count; i++)
	{
		uint32_t bits = (halves[i] & 0x8000U) << 16 | (halves[i] & 0x7FFFU) << 13;
		float value;

		memcpy(&value, &bits, sizeof(value));
		floats[i] = value * 0x1p112F;
	}
}
