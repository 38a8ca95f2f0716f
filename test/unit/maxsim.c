/*
 * Each instruction set's MaxSim kernel.  `make test-arm` runs NEON's under an emulator.
 */
#include "core/maxsim.h"

#include "check.h"

static const VamanaMaxSimKernel *kernel; /* NULL for the fastest */
static uint32_t polls;

/* Laid out as an array's elements are, and with nothing after the last. */
static VamanaTokens
draw_tokens(Random *random, uint32_t count, uint32_t dims, bool is_half, float scale)
{
	uint32_t bytes = dims * (is_half ? sizeof(uint16_t) : sizeof(float));
	uint32_t stride = (bytes + 3) / 4 * 4 + 8;
	char *values = malloc(count > 0 ? (size_t) (count - 1) * stride + bytes : 1);

	for (size_t i = 0; i < count; i++)
		for (uint32_t d = 0; d < dims; d++)
			if (is_half)
				((uint16_t *) (values + i * stride))[d] = random_bits(random) & 0xBFFF;
			else
				((float *) (values + i * stride))[d] = random_normal(random) * scale;
	return (VamanaTokens){values, stride, count, count > 0 ? dims : 0, is_half};
}

static double
plain_loop(const VamanaTokens *query, const VamanaTokens *row)
{
	static float scratch[2][1000];
	double sum = 0;

	for (uint32_t i = 0; i < query->count; i++)
	{
		const float *a = vamana_token(query, i, scratch[0]);
		float best = -INFINITY;

		for (uint32_t j = 0; j < row->count; j++)
		{
			const float *b = vamana_token(row, j, scratch[1]);
			float product = 0;

			for (uint32_t d = 0; d < query->dims; d++)
				product = fmaf(a[d], b[d], product);
			best = product > best ? product : best;
		}
		sum += best;
	}
	return -sum;
}

static void
count_poll(void)
{
	polls++;
}

/* Compare the kernel with the loop, free both operands, and return the distance. */
static double
check_pair(VamanaTokens query, VamanaTokens row)
{
	void *memory = malloc(vamana_maxsim_bytes(&query));
	VamanaMaxSim prepared = vamana_maxsim_prepare(&query, memory);
	double expected = plain_loop(&query, &row);
	double distance;

	prepared.kernel = kernel ? kernel : prepared.kernel;
	distance = vamana_maxsim_distance(&prepared, &row, count_poll);
	CHECK(distance == expected || (isnan(distance) && isnan(expected)));
	free(memory);
	free((void *) query.values);
	free((void *) row.values);
	return distance;
}

static void
distances_have_the_plain_loops_bits(void)
{
	static const uint32_t widths[] = {1, 2, 7, 33, 128};
	Random random = {1, 0};

	for (uint32_t trial = 0; trial < 200; trial++)
	{
		uint32_t dims = trial == 0 ? 1000 : widths[trial % 5];
		VamanaTokens query = draw_tokens(&random, 1 + trial % 67, dims, trial % 2, 1);

		CHECK(
			isfinite(check_pair(query, draw_tokens(&random, 1 + trial % 101, dims, trial % 2, 1))));
	}
}

static void
overflow_and_underflow_are_the_plain_loops(void)
{
	Random random = {2, 0};
	uint32_t infinite = 0;
	uint32_t undefined = 0;

	for (uint32_t trial = 0; trial < 200; trial++)
	{
		float scale = trial % 4 == 0 ? 1e-21F : 1e19F;
		VamanaTokens query = draw_tokens(&random, 1 + trial % 19, 9, false, scale);
		double distance = check_pair(query, draw_tokens(&random, 1 + trial % 3, 9, false, scale));

		infinite += isinf(distance) != 0;
		undefined += isnan(distance) != 0;
	}
	CHECK(infinite > 0 && undefined > 0);
}

static double
check_counts(uint32_t query_count, uint32_t row_count)
{
	Random random = {3, 0};
	VamanaTokens query = draw_tokens(&random, query_count, 4, false, 1);

	return check_pair(query, draw_tokens(&random, row_count, 4, false, 1));
}

static void
empty_operands_have_stated_distances(void)
{
	CHECK(check_counts(3, 0) == INFINITY);
	CHECK(check_counts(0, 3) == 0 && !signbit(check_counts(0, 3)));
	CHECK(check_counts(0, 0) == 0);
}

static void
either_long_operand_is_polled(void)
{
	polls = 0;
	check_counts(5000, 1);
	CHECK(polls >= 100);
	polls = 0;
	check_counts(1, 5000);
	CHECK(polls >= 100);
}

#define RUN_WITH_KERNEL(test) check_run_with(test, #test, kernel->name, kernel->runs_here())

int
main(void)
{
	for (size_t i = 0; (kernel = vamana_maxsim_kernels[i]) != NULL; i++)
	{
		RUN_WITH_KERNEL(distances_have_the_plain_loops_bits);
		RUN_WITH_KERNEL(overflow_and_underflow_are_the_plain_loops);
	}
	RUN(empty_operands_have_stated_distances);
	RUN(either_long_operand_is_polled);
	return check_exit_status();
}
