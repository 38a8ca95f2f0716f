/*
 * Each instruction set's integer kernels.  `make test-arm` runs NEON's under an emulator.
 */
#include "check.h"
#include "core/dot.h"

static void
check_product(VamanaDot dot, const VamanaLayout *layout, Random *random, bool extreme)
{
	static uint8_t code[8192];
	static int16_t query[VAMANA_MAX_DIMS];
	uint32_t bytes = vamana_code_bytes(layout);
	uint32_t bits = layout->code_bits;
	int32_t limit = vamana_query_limit(layout);
	int64_t expected = 0;

	for (uint32_t j = 0; j < bytes; j++)
		code[j] = extreme ? UINT8_MAX : (uint8_t) random_bits(random);
	for (uint32_t i = 0; i < bytes * 8 / bits && bytes > 0; i++)
	{
		int32_t value = extreme ? limit : (int32_t) (random_bits(random) % (2 * limit + 1)) - limit;

		if (bits == 8)
			query[i] = (int16_t) value;
		else
			((int8_t *) query)[i] = (int8_t) value;
		expected += (int64_t) value * (code[i % bytes] >> (i / bytes * bits) & ((1 << bits) - 1));
	}
	CHECK(dot(code, query, bytes) == expected);
}

static const VamanaDotKernels *kernels;

static void
products_are_exact_and_never_overflow(void)
{
	static const uint32_t widths[] = {1, 33, 64, 127, 200, 768, 1025, 8000};
	VamanaDot dots[] = {kernels->bits2, kernels->bits4, kernels->bits8};
	Random random = {1, 0};

	for (int b = 0; b < 3; b++)
		for (size_t w = 0; w < sizeof(widths) / sizeof(widths[0]); w++)
		{
			VamanaLayout layout = {.dims = widths[w], .code_bits = 2U << b};

			check_product(dots[b], &layout, &random, false);
			check_product(dots[b], &layout, &random, true);
		}
}

int
main(void)
{
	for (size_t i = 0; (kernels = vamana_dot_kernels[i]) != NULL; i++)
		check_run_with(products_are_exact_and_never_overflow, "products_are_exact", kernels->name,
					   kernels->runs_here());
	return check_exit_status();
}
