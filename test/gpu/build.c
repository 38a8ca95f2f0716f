/*
 * Whole builds on the GPU.
 */
#include "build/gpu.h"
#include "build/suite.h"

/* This is what compares each light step with its twin. */
static void
both_devices_build_the_same_records_from_bytes(void)
{
	static const uint32_t degrees[] = {4, 32, 70};

	for (size_t i = 0; i < sizeof(degrees) / sizeof(*degrees); i++)
	{
		VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 130);
		Rows rows = plain_rows(3000, 130, i);
		Built twin;
		Built built;

		plan.working_type = VAMANA_WORKING_BYTE;
		plan.layout.degree = degrees[i];
		plan.passes = 1.3F;
		scatter_rows(&rows, 200, (double) i * 3);
		move_rows(&rows, 100, 50, 0, 1);
		twin = build_rows(&plan, &rows);
		plan.device = VAMANA_DEVICE_GPU;
		built = build_rows(&plan, &rows);
		if (CHECK(same_records(&built, &twin) && built.summary.centres == twin.summary.centres))
			CHECK(memcmp(built.centres, twin.centres,
						 sizeof(float) * rows.dims * twin.summary.centres) == 0);
		free_built(&twin);
		free_built(&built);
		free_rows(&rows);
	}
}

static void
the_memory_that_a_refusal_names_is_enough(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_GPU, 4100);
	Rows rows = plain_rows(2500, 4100, 1);
	const char *need;
	Built built;

	plan.gpu_memory_limit = 40 << 20;
	built = build_rows(&plan, &rows);
	CHECK(built.fault.status == VAMANA_DEVICE_MEMORY && strstr(built.fault.detail, "has 40 MB"));
	need = strpbrk(built.fault.detail, "123456789");
	plan.gpu_memory_limit = need ? strtoull(need, NULL, 10) << 20 : 1;
	free_built(&built);
	check_build(&plan, rows, 0);
}

int
main(void)
{
	skip_without_gpu();
	RUN(both_devices_build_the_same_records_from_bytes);
	RUN(the_memory_that_a_refusal_names_is_enough);
	run_build_suite(VAMANA_DEVICE_GPU);
	return check_exit_status();
}
