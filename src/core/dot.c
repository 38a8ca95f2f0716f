#include "core/dot.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

/* Define a kernel from the one that takes the width as a constant. */
#define NARROW_KERNEL(isa, bits) \
	static int32_t isa##_bits##bits(const uint8_t *code, const void *query, uint32_t bytes) \
	{ \
		return isa##_narrow(code, query, bytes, bits); \
	}

static bool
always_runs(void)
{
	return true;
}

static inline int32_t
plain_narrow(const uint8_t *code, const int8_t *query, size_t bytes, int bits)
{
	int32_t sum = 0;

	for (int shift = 0; shift < 8; shift += bits, query += bytes)
		for (size_t j = 0; j < bytes; j++)
			sum += (int8_t) (code[j] >> shift & ((1 << bits) - 1)) * query[j];
	return sum;
}

NARROW_KERNEL(plain, 2);
NARROW_KERNEL(plain, 4);

static int32_t
plain_bits8(const uint8_t *code, const void *query, uint32_t bytes)
{
	int32_t sum = 0;

	for (size_t j = 0; j < bytes; j++)
		sum += code[j] * ((const int16_t *) query)[j];
	return sum;
}

static int32_t
plain_signs(const uint8_t *signs, const int8_t *values, uint32_t count)
{
	int32_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (signs[i / 8] >> i % 8 & 1) * values[i];
	return sum;
}

static inline uint32_t
sign_word(const uint8_t *signs, size_t first)
{
	uint32_t word;

	memcpy(&word, signs + first / 8, sizeof(word));
	return word;
}

#ifdef __x86_64__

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

AVX2 static int32_t
avx2_signs(const uint8_t *signs, const int8_t *values, uint32_t count)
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

AVX512 static int32_t
avx512_signs(const uint8_t *signs, const int8_t *values, uint32_t count)
{
	const __m512i ones = _mm512_set1_epi8(1);
	__m512i sums = _mm512_setzero_si512();
	size_t i = 0;

	for (uint64_t set; i + sizeof(__m512i) <= count; i += sizeof(__m512i))
	{
		memcpy(&set, signs + i / 8, sizeof(set));
		sums = _mm512_dpbusd_epi32(sums, ones, _mm512_maskz_loadu_epi8(set, values + i));
	}
	if (i < count)
		sums = _mm512_dpbusd_epi32(sums, ones,
								   _mm512_maskz_loadu_epi8(sign_word(signs, i), values + i));
	return _mm512_reduce_add_epi32(sums);
}

#endif

#ifdef __aarch64__

static inline int32_t
neon_narrow(const uint8_t *code, const int8_t *query, size_t bytes, int bits)
{
	const uint8x16_t mask = vdupq_n_u8((1 << bits) - 1);
	int32x4_t sums = vdupq_n_s32(0);

	for (size_t j = 0; j < bytes; j += sizeof(uint8x16_t))
	{
		uint8x16_t packed = vld1q_u8(code + j);
		int16x8_t products = vdupq_n_s16(0);

		for (int plane = 0; plane < 8 / bits; plane++)
		{
			uint8x16_t shifted = vshlq_u8(packed, vdupq_n_s8(-plane * bits));
			int8x16_t levels = vreinterpretq_s8_u8(vandq_u8(shifted, mask));
			int8x16_t values = vld1q_s8(query + plane * bytes + j);

			products = vmlal_s8(products, vget_low_s8(levels), vget_low_s8(values));
			products = vmlal_high_s8(products, levels, values);
		}
		sums = vpadalq_s16(sums, products);
	}
	return vaddvq_s32(sums);
}

NARROW_KERNEL(neon, 2);
NARROW_KERNEL(neon, 4);

static int32_t
neon_bits8(const uint8_t *code, const void *query, uint32_t bytes)
{
	int32x4_t low = vdupq_n_s32(0);
	int32x4_t high = vdupq_n_s32(0);

	for (size_t j = 0; j < bytes; j += sizeof(uint8x8_t))
	{
		int16x8_t levels = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(code + j)));
		int16x8_t values = vld1q_s16((const int16_t *) query + j);

		low = vmlal_s16(low, vget_low_s16(levels), vget_low_s16(values));
		high = vmlal_high_s16(high, levels, values);
	}
	return vaddvq_s32(vaddq_s32(low, high));
}

static int32_t
neon_signs(const uint8_t *signs, const int8_t *values, uint32_t count)
{
	const int8x16_t own_bit = vreinterpretq_s8_u64(vdupq_n_u64(0x8040201008040201));
	int32x4_t sums = vdupq_n_s32(0);

	for (size_t i = 0; i < count; i += sizeof(int8x16_t))
	{
		uint8x16_t bytes = vcombine_u8(vdup_n_u8(signs[i / 8]), vdup_n_u8(signs[i / 8 + 1]));
		int8x16_t set = vreinterpretq_s8_u8(vtstq_s8(vreinterpretq_s8_u8(bytes), own_bit));

		sums = vpadalq_s16(sums, vpaddlq_s8(vandq_s8(set, vld1q_s8(values + i))));
	}
	return vaddvq_s32(sums);
}

#endif

const VamanaDotKernels vamana_dot_kernels[] = {
#ifdef __x86_64__
	{"AVX-512", avx512_runs_here, avx512_bits2, avx512_bits4, avx512_bits8, avx512_signs},
	{"AVX2", avx2_runs_here, avx2_bits2, avx2_bits4, avx2_bits8, avx2_signs},
#endif
#ifdef __aarch64__
	{"NEON", always_runs, neon_bits2, neon_bits4, neon_bits8, neon_signs},
#endif
	{"plain", always_runs, plain_bits2, plain_bits4, plain_bits8, plain_signs}};

const uint32_t vamana_dot_kernel_count = sizeof(vamana_dot_kernels) / sizeof(VamanaDotKernels);

const VamanaDotKernels *
vamana_dot_fastest(void)
{
	const VamanaDotKernels *kernels = vamana_dot_kernels;

	while (!kernels->runs_here())
		kernels++;
	return kernels;
}

VamanaDot
vamana_dot_choose(uint32_t code_bits)
{
	const VamanaDotKernels *kernels = vamana_dot_fastest();

	return code_bits == 2 ? kernels->bits2 : code_bits == 4 ? kernels->bits4 : kernels->bits8;
}
