/*
 * The plain integer kernels, and the choice among all of them.
 */
#include "core/dot_parts.h"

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

static inline int32_t
plain_string(const uint8_t *signs, const int8_t *values, uint32_t count)
{
	int32_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (signs[i / 8] >> i % 8 & 1) * values[i];
	return sum;
}

SIGNS_KERNEL(plain);

static const VamanaDotKernels plain = {"plain",		always_runs, plain_bits2,	plain_bits4,
									   plain_bits8, plain_signs, plain_quantise};

const VamanaDotKernels *const vamana_dot_kernels[] = {
#ifdef __x86_64__
	&vamana_dot_avx512, &vamana_dot_avx2,
#endif
#ifdef __aarch64__
	&vamana_dot_neon,
#endif
	&plain, NULL};

const VamanaDotKernels *
vamana_dot_fastest(void)
{
	const VamanaDotKernels *const *kernels = vamana_dot_kernels;

	while (kernels[1] != NULL && !(*kernels)->runs_here())
		kernels++;
	return *kernels;
}

VamanaDot
vamana_dot_choose(uint32_t code_bits)
{
	const VamanaDotKernels *kernels = vamana_dot_fastest();

	return code_bits == 2 ? kernels->bits2 : code_bits == 4 ? kernels->bits4 : kernels->bits8;
}
