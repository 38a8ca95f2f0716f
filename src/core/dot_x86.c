/*
 * The integer kernels for AVX2 and AVX-512.
 */
#include "core/dot_parts.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vnni")))

static inline uint32_t
sign_word(const uint8_t *signs, size_t first)
{
	uint32_t word;

	memcpy(&word, signs + first / 8, sizeof(word));
	return word;
}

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

AVX2 static inline int32_t
avx2_string(const uint8_t *signs, const int8_t *values, uint32_t count)
{
	const int64_t each = 0x0101010101010101;
	const __m256i own_byte = _mm256_setr_epi64x(0, each, 2 * each, 3 * each);
	const __m256i own_bit = _mm256_set1_epi64x((int64_t) 0x8040201008040201);
	const __m256i ones = _mm256_set1_epi8(1);
	__m256i pairs = _mm256_setzero_si256();

	for (size_t i = 0; i < count; i += sizeof(__m256i))
	{
		__m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi32((int) sign_word(signs, i)), own_byte);
		__m256i set = _mm256_min_epu8(_mm256_and_si256(bytes, own_bit), ones);
		__m256i some = _mm256_loadu_si256((const __m256i *) (values + i));

		pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(set, some));
	}
	return avx2_total(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

AVX2 SIGNS_KERNEL(avx2);

AVX2 static int32_t
avx2_quantise(const VamanaOffset *offset, uint32_t count, int8_t *values)
{
	VamanaOffset own = *offset;
	const __m256 limit = _mm256_set1_ps(INT8_MAX);
	__m256i total = _mm256_setzero_si256();

	for (size_t j = 0; j < count; j += sizeof(__m256) / sizeof(float))
	{
		__m256i packed = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *) (own.packed + j)));
		__m256 levels = _mm256_cvtepi32_ps(_mm256_srlv_epi32(packed, _mm256_set1_epi32(own.shift)) &
										   _mm256_set1_epi32(own.mask));
		__m256 some =
			_mm256_loadu_ps(own.floats + j) * own.unit - levels * own.level_unit + own.bias;
		__m256i whole = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_max_ps(some, -limit), limit));
		__m128i words =
			_mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));

		_mm_storel_epi64((__m128i *) (values + j), _mm_packs_epi16(words, words));
		total = _mm256_add_epi32(total, whole);
	}
	return avx2_total(total);
}

const VamanaDotKernels vamana_dot_avx2 = {"AVX2",	  avx2_runs_here, avx2_bits2,	avx2_bits4,
										  avx2_bits8, avx2_signs,	  avx2_quantise};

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

/* The totals of four registers. */
AVX512 static inline __m128i
avx512_totals(const __m512i *parts)
{
	__m512i first = _mm512_add_epi32(_mm512_unpacklo_epi32(parts[0], parts[1]),
									 _mm512_unpackhi_epi32(parts[0], parts[1]));
	__m512i second = _mm512_add_epi32(_mm512_unpacklo_epi32(parts[2], parts[3]),
									  _mm512_unpackhi_epi32(parts[2], parts[3]));
	__m512i all = _mm512_add_epi32(_mm512_unpacklo_epi64(first, second),
								   _mm512_unpackhi_epi64(first, second));
	__m256i half = _mm256_add_epi32(_mm512_castsi512_si256(all), _mm512_extracti64x4_epi64(all, 1));

	return _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
}

AVX512 static void
avx512_signs(const uint8_t *const *signs, uint32_t strings, const int8_t *values, uint32_t count,
			 int32_t *sums)
{
	const __m512i ones = _mm512_set1_epi8(1);

	for (size_t first = 0; first < strings; first += VAMANA_SIGN_GROUP)
	{
		__m512i parts[VAMANA_SIGN_GROUP] = {0};
		size_t i = 0;

		for (; i + sizeof(__m512i) <= count; i += sizeof(__m512i))
		{
			__m512i some = _mm512_loadu_si512(values + i);

			for (size_t k = 0; k < VAMANA_SIGN_GROUP; k++)
			{
				uint64_t set;

				memcpy(&set, signs[first + k] + i / 8, sizeof(set));
				parts[k] = _mm512_dpbusd_epi32(parts[k], _mm512_maskz_mov_epi8(set, ones), some);
			}
		}
		for (size_t k = 0; k < VAMANA_SIGN_GROUP && i < count; k++)
			parts[k] = _mm512_dpbusd_epi32(
				parts[k], ones,
				_mm512_maskz_loadu_epi8(sign_word(signs[first + k], i), values + i));
		_mm_storeu_si128((__m128i *) (sums + first), avx512_totals(parts));
	}
}

AVX512 static int32_t
avx512_quantise(const VamanaOffset *offset, uint32_t count, int8_t *values)
{
	VamanaOffset own = *offset;
	const __m512 limit = _mm512_set1_ps(INT8_MAX);
	__m512i total = _mm512_setzero_si512();

	for (size_t j = 0; j < count; j += sizeof(__m512) / sizeof(float))
	{
		__m512i packed = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *) (own.packed + j)));
		__m512 levels = _mm512_cvtepi32_ps(_mm512_srlv_epi32(packed, _mm512_set1_epi32(own.shift)) &
										   _mm512_set1_epi32(own.mask));
		__m512 some =
			_mm512_loadu_ps(own.floats + j) * own.unit - levels * own.level_unit + own.bias;
		__m512i whole = _mm512_cvtps_epi32(_mm512_min_ps(_mm512_max_ps(some, -limit), limit));

		_mm_storeu_si128((__m128i *) (values + j), _mm512_cvtepi32_epi8(whole));
		total = _mm512_add_epi32(total, whole);
	}
	return _mm512_reduce_add_epi32(total);
}

const VamanaDotKernels vamana_dot_avx512 = {"AVX-512",		avx512_runs_here, avx512_bits2,
											avx512_bits4,	avx512_bits8,	  avx512_signs,
											avx512_quantise};

#endif
