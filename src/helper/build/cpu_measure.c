/*
 * Squared distances between rows of a working copy, on the CPU.
 */
#include "helper/build/cpu.h"

static float
plain_distance(VamanaWorkingType type, const void *a, const void *b, size_t bytes)
{
	uint32_t whole = 0;
	float sum = 0;

	if (type == VAMANA_WORKING_BYTE)
	{
		for (size_t i = 0; i < bytes; i++)
		{
			int difference = ((const uint8_t *) a)[i] - ((const uint8_t *) b)[i];

			whole += difference * difference;
		}
		return (float) whole;
	}
	if (type == VAMANA_WORKING_HALF)
	{
		VAMANA_SUMS(sum)
		for (size_t i = 0; i < bytes / sizeof(uint16_t); i++)
		{
			float difference = vamana_from_half(((const uint16_t *) a)[i]) -
							   vamana_from_half(((const uint16_t *) b)[i]);

			sum += difference * difference;
		}
		return sum;
	}
	VAMANA_SUMS(sum)
	for (size_t i = 0; i < bytes / sizeof(float); i++)
	{
		float difference = ((const float *) a)[i] - ((const float *) b)[i];

		sum += difference * difference;
	}
	return sum;
}

void
vamana_measure_plainly(const VamanaWorking *working, uint32_t from, const uint32_t *nodes,
					   uint32_t count, float *distances)
{
	for (uint32_t i = 0; i < count; i++)
		distances[i] = plain_distance(working->type, vamana_working_row(working, from),
									  vamana_working_row(working, nodes[i]), working->stride);
}

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))

/* Rows are measured this many at a time, which shares the loads and the final sums. */
#define ROWS 4

AVX2 static inline void
find_rows(const VamanaWorking *working, const uint32_t *nodes, uint32_t left, const uint8_t **rows)
{
	for (uint32_t j = 0; j < ROWS; j++)
		rows[j] = vamana_working_row(working, nodes[VAMANA_MIN(j, left - 1)]);
}

AVX2 static inline void
store_distances(float *distances, uint32_t left, __m128 sums)
{
	float four[ROWS];

	_mm_storeu_ps(left >= ROWS ? distances : four, sums);
	for (uint32_t j = 0; left < ROWS && j < left; j++)
		distances[j] = four[j];
}

/* Interleaving two rows lets one instruction widen and subtract them. */
AVX2 static inline __m256i
byte_squares(__m256i a, __m256i b)
{
	const __m256i plus_minus = _mm256_set1_epi16(-255);
	__m256i low = _mm256_maddubs_epi16(_mm256_unpacklo_epi8(a, b), plus_minus);
	__m256i high = _mm256_maddubs_epi16(_mm256_unpackhi_epi8(a, b), plus_minus);

	return _mm256_add_epi32(_mm256_madd_epi16(low, low), _mm256_madd_epi16(high, high));
}

AVX2 static void
measure_bytes(const VamanaWorking *working, uint32_t from, const uint32_t *nodes, uint32_t count,
			  float *distances)
{
	const uint8_t *own = vamana_working_row(working, from);

	for (uint32_t i = 0; i < count; i += ROWS)
	{
		const uint8_t *rows[ROWS];
		__m256i sums[ROWS] = {0};
		__m256i all;

		find_rows(working, nodes + i, count - i, rows);
		for (size_t at = 0; at < working->stride; at += sizeof(__m256i))
		{
			__m256i a = _mm256_load_si256((const __m256i *) (own + at));

			for (uint32_t j = 0; j < ROWS; j++)
				sums[j] = _mm256_add_epi32(
					sums[j], byte_squares(a, _mm256_load_si256((const __m256i *) (rows[j] + at))));
		}
		all = _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]),
								_mm256_hadd_epi32(sums[2], sums[3]));
		store_distances(distances + i, count - i,
						_mm_cvtepi32_ps(_mm_add_epi32(_mm256_castsi256_si128(all),
													  _mm256_extracti128_si256(all, 1))));
	}
}

AVX2 static inline __m256
load_reals(const uint8_t *at, bool halves)
{
	return halves ? _mm256_cvtph_ps(_mm_load_si128((const __m128i *) at))
				  : _mm256_load_ps((const float *) at);
}

AVX2 static inline __attribute__((always_inline)) void
measure_reals(const VamanaWorking *working, uint32_t from, const uint32_t *nodes, uint32_t count,
			  float *distances, bool halves)
{
	const uint8_t *own = vamana_working_row(working, from);

	for (uint32_t i = 0; i < count; i += ROWS)
	{
		const uint8_t *rows[ROWS];
		__m256 sums[ROWS] = {0};
		__m256 all;

		find_rows(working, nodes + i, count - i, rows);
		for (size_t at = 0; at < working->stride; at += halves ? sizeof(__m128i) : sizeof(__m256))
		{
			__m256 a = load_reals(own + at, halves);

			for (uint32_t j = 0; j < ROWS; j++)
			{
				__m256 difference = _mm256_sub_ps(a, load_reals(rows[j] + at, halves));

				sums[j] = _mm256_fmadd_ps(difference, difference, sums[j]);
			}
		}
		all = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
		store_distances(distances + i, count - i,
						_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1)));
	}
}

AVX2 static void
measure_halves(const VamanaWorking *working, uint32_t from, const uint32_t *nodes, uint32_t count,
			   float *distances)
{
	measure_reals(working, from, nodes, count, distances, true);
}

AVX2 static void
measure_floats(const VamanaWorking *working, uint32_t from, const uint32_t *nodes, uint32_t count,
			   float *distances)
{
	measure_reals(working, from, nodes, count, distances, false);
}

#endif

VamanaMeasure *
vamana_measure_for(VamanaWorkingType type)
{
#ifdef __x86_64__
	/* Every processor with these two also converts halves. */
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
		return type == VAMANA_WORKING_BYTE	 ? measure_bytes
			   : type == VAMANA_WORKING_HALF ? measure_halves
											 : measure_floats;
#endif
	(void) type;
	return vamana_measure_plainly;
}
