/*
 * The integer kernels for NEON.
 */
#include "core/dot_parts.h"

#ifdef __aarch64__

#include <arm_neon.h>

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

const VamanaDotKernels vamana_dot_neon = {"NEON", always_runs, neon_bits2, neon_bits4, neon_bits8};

#endif
