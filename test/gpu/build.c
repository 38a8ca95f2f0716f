/*
 * Whole builds on the GPU.
 */
#include "core/sparse.h"
#include "graph/gpu.h"
#include "graph/suite.h"

/* This test also compares each light step on the GPU with its CPU twin. */
static void
both_devices_build_the_same_records_from_bytes(void)
{
	static const uint32_t degrees[] = {4, 32, 70, 16};

	for (size_t i = 0; i < sizeof(degrees) / sizeof(*degrees); i++)
	{
		VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, i == 0 ? 321 : 130);
		Rows rows = plain_rows(3000, plan.layout.dims, i);
		Built on_cpu;
		Built built;

		plan.working_type = VAMANA_WORKING_BYTE;
		plan.layout.degree = degrees[i];
		plan.passes = 1.3F;
		scatter_rows(&rows, i == 0 ? 1 : 200, (double) i * 2 + 1);
		move_rows(&rows, 100, 50, 0, 1);
		plan.keeps_vertices = i == 3;
		if (plan.keeps_vertices)
			tag_as_vertices(&rows, 30, (uint32_t[VAMANA_MAX_LEVEL + 2]){0});
		on_cpu = build_rows(&plan, &rows);
		plan.device = VAMANA_DEVICE_GPU;
		built = build_rows(&plan, &rows);
		CHECK(built.summary.sketched == (i == 0));
		if (CHECK(same_records(&built, &on_cpu) && built.summary.centres == on_cpu.summary.centres))
			CHECK(memcmp(built.centres, on_cpu.centres,
						 sizeof(float) * rows.dims * on_cpu.summary.centres) == 0);
		free_built(&on_cpu);
		free_built(&built);
		free_rows(&rows);
	}
}

/* Build on the CPU and then on the GPU, and free the rows. */
static void
check_both_devices(VamanaBuildPlan plan, Rows rows)
{
	Built on_cpu = build_rows(&plan, &rows);
	Built built;

	plan.device = VAMANA_DEVICE_GPU;
	built = build_rows(&plan, &rows);
	CHECK(same_records(&built, &on_cpu));
	free_built(&on_cpu);
	free_built(&built);
	free_rows(&rows);
}

static void
both_devices_build_the_same_records_from_strings(void)
{
	for (uint32_t metric = VAMANA_HAMMING; metric <= VAMANA_JACCARD; metric++)
	{
		VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 203);
		Rows rows = string_rows(2000, 203, metric, 1);

		plan.working_type = VAMANA_WORKING_BYTE;
		plan.layout.metric = metric;
		plan.layout.code_bits = VAMANA_STRING_BITS;
		check_both_devices(plan, rows);
	}
}

static void
both_devices_give_short_rows_the_same_edges_to_long_ones(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 63);
	Rows rows = plain_rows(2000, 63, 1);

	plan.working_type = VAMANA_WORKING_BYTE;
	plan.layout.metric = VAMANA_INNER_PRODUCT;
	for (uint32_t i = 0; i < rows.count; i++)
	{
		vamana_place(&plan.layout, row_point(&rows, i), row_point(&rows, i), &rows.tags[i].length);
		rows.tags[i].length = i % 50 ? 1 : 2;
	}
	check_both_devices(plan, rows);
}

/* Each row has a run of terms, of which its code keeps some or all. */
static void
both_devices_build_the_same_records_from_sparse_codes(void)
{
	for (uint32_t metric = VAMANA_COSINE; metric <= VAMANA_L1; metric += 2)
	{
		VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 1000);
		Random random = {metric, 0};
		Rows rows;

		plan.layout.metric = metric;
		plan.layout.code_bits = vamana_sparse_code_bits(40);
		rows = zero_rows(2000, vamana_point_floats(&plan.layout));
		for (uint32_t i = 0; i < rows.count; i++)
		{
			uint32_t terms[60];
			float weights[60];
			float scratch[60];

			for (uint32_t j = 0; j < 60; j++)
			{
				terms[j] = i % 900 + j;
				weights[j] = random_normal(&random) + 1;
			}
			vamana_sparse_encode(&plan.layout, &(VamanaSparse){terms, weights, 30 + i % 31},
								 scratch, (VamanaSparseCode *) row_point(&rows, i));
		}
		check_both_devices(plan, rows);
	}
}

/* These rows have room as codes, and are found to need their floats only once they are linked. */
static void
a_build_that_outgrows_the_gpu_late_starts_again(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_GPU, 2048);
	Rows rows = plain_rows(4100, 2048, 1);
	VamanaBuildSummary summary;

	scatter_rows(&rows, 200, 1e5);
	plan.gpu_memory_limit =
		vamana_least_memory(&plan, rows.count) + sizeof(float) * rows.count * rows.dims;
	summary = check_build(&plan, rows, 0.9);
	CHECK(summary.shards == 1 && summary.precise_type == VAMANA_WORKING_FLOAT);
}

static void
the_least_memory_is_enough_for_windows(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_GPU, 64);
	Rows rows = plain_rows(getenv("VAMANA_TEST_QUICK") ? 4500 : 40000, 64, 1);
	VamanaBuildSummary summary;

	move_rows(&rows, 1000, 400, 1e-5, 0.5);
	plan.gpu_memory_limit = vamana_least_memory(&plan, rows.count);
	summary = check_build(&plan, rows, 0.9);
	CHECK(summary.shards == 0 && summary.centres == 2);
	CHECK(summary.windows > 0 || getenv("VAMANA_TEST_QUICK"));
}

int
main(void)
{
	skip_without_gpu();
	RUN(both_devices_build_the_same_records_from_bytes);
	RUN(both_devices_build_the_same_records_from_strings);
	RUN(both_devices_give_short_rows_the_same_edges_to_long_ones);
	RUN(both_devices_build_the_same_records_from_sparse_codes);
	RUN(the_least_memory_is_enough_for_windows);
	RUN(a_build_that_outgrows_the_gpu_late_starts_again);
	run_build_suite(VAMANA_DEVICE_GPU);
	return check_exit_status();
}
