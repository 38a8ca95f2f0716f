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

static const VamanaDotKernels plain = {"plain", always_runs, plain_bits2, plain_bits4, plain_bits8};

const VamanaDotKernels *const vamana_dot_kernels[] = {
#ifdef __x86_64__
	&vamana_dot_avx512, &vamana_dot_avx2,
#endif
#ifdef __aarch64__
	&vamana_dot_neon,
#endif
	&plain, NULL};

VamanaDot
vamana_dot_choose(uint32_t code_bits)
{
	const VamanaDotKernels *kernels = vamana_dot_kernels[0];

	for (size_t i = 1; vamana_dot_kernels[i] != NULL && !kernels->runs_here(); i++)
		kernels = vamana_dot_kernels[i];
	return code_bits == 2 ? kernels->bits2 : code_bits == 4 ? kernels->bits4 : kernels->bits8;
}
