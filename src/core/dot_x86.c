/*
 * The integer kernels for AVX2 and AVX-512.
 */
#include "core/dot_parts.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vnni")))

static bool
avx2_runs_here(void)
{
	return __builtin_cpu_supports("avx2");
}

AVX2 static inline int32_t
avx2_total(__m256i sums)
{
	__m128i four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
	__m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));

	return _mm_cvtsi128_si32(two) + _mm_extract_epi32(two, 1);
}

AVX2 static inline int32_t
avx2_narrow(const uint8_t *code, const int8_t *query, size_t bytes, int bits)
{
	const __m256i mask = _mm256_set1_epi8((char) ((1 << bits) - 1));
	__m256i sums = _mm256_setzero_si256();

	for (size_t j = 0; j < bytes; j += sizeof(__m256i))
	{
		__m256i packed = _mm256_loadu_si256((const __m256i *) (code + j));
		__m256i pairs = _mm256_setzero_si256();

		for (int plane = 0; plane < 8 / bits; plane++)
		{
			__m256i levels = _mm256_and_si256(_mm256_srli_epi16(packed, plane * bits), mask);
			__m256i values = _mm256_loadu_si256((const __m256i *) (query + plane * bytes + j));

			pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(levels, values));
		}
		sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
	}
	return avx2_total(sums);
}

AVX2 NARROW_KERNEL(avx2, 2);
AVX2 NARROW_KERNEL(avx2, 4);

AVX2 static int32_t
avx2_bits8(const uint8_t *code, const void *query, uint32_t bytes)
{
	__m256i sums = _mm256_setzero_si256();

	for (size_t j = 0; j < bytes / sizeof(__m128i); j++)
	{
		__m256i levels = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *) code + j));
		__m256i values = _mm256_loadu_si256((const __m256i *) query + j);

		sums = _mm256_add_epi32(sums, _mm256_madd_epi16(levels, values));
	}
	return avx2_total(sums);
}

const VamanaDotKernels vamana_dot_avx2 = {"AVX2", avx2_runs_here, avx2_bits2, avx2_bits4,
										  avx2_bits8};

static bool
avx512_runs_here(void)
{
	return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
}

AVX512 static inline int32_t
avx512_narrow(const uint8_t *code, const int8_t *query, size_t bytes, int bits)
{
	const __m512i mask = _mm512_set1_epi8((char) ((1 << bits) - 1));
	__m512i sums[2] = {_mm512_setzero_si512(), _mm512_setzero_si512()};

	for (size_t j = 0; j < bytes; j += sizeof(__m512i))
	{
		/* A code may end half way through a register. */
		__mmask16 words = bytes - j < sizeof(__m512i) ? 0x00FF : 0xFFFF;
		__m512i packed = _mm512_maskz_loadu_epi32(words, code + j);

		for (int plane = 0; plane < 8 / bits; plane++)
		{
			__m512i levels = _mm512_and_si512(_mm512_srli_epi16(packed, plane * bits), mask);
			__m512i values = _mm512_maskz_loadu_epi32(words, query + plane * bytes + j);

			sums[plane % 2] = _mm512_dpbusd_epi32(sums[plane % 2], levels, values);
		}
	}
	return _mm512_reduce_add_epi32(_mm512_add_epi32(sums[0], sums[1]));
}

AVX512 NARROW_KERNEL(avx512, 2);
AVX512 NARROW_KERNEL(avx512, 4);

AVX512 static int32_t
avx512_bits8(const uint8_t *code, const void *query, uint32_t bytes)
{
	__m512i sums = _mm512_setzero_si512();

	for (size_t j = 0; j < bytes / sizeof(__m256i); j++)
	{
		__m512i levels = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *) code + j));

		sums = _mm512_dpwssd_epi32(sums, levels, _mm512_loadu_si512((const __m512i *) query + j));
	}
	return _mm512_reduce_add_epi32(sums);
}

const VamanaDotKernels vamana_dot_avx512 = {"AVX-512", avx512_runs_here, avx512_bits2, avx512_bits4,
											avx512_bits8};

#endif
