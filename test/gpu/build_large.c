/*
 * A build of more than 2^32 values, so that an index of 32 bits would overflow, signed or not.
 *
 * The rows are the points of a lattice of four dimensions, so each one's neighbours are known.
 */
#include "graph/gpu.h"
#include "vamana_cuda.h"

#define AXES 4
#define SIDE 46
#define ROWS (SIDE * SIDE * SIDE * SIDE)
#define DIMS 1024
#define BATCH (SIDE * SIDE * 4)
#define SAMPLES 200

_Static_assert((uint64_t) ROWS *DIMS > UINT32_MAX, "the values outnumber 32 bits");

static void
write_point(uint64_t row, float *point)
{
	for (int axis = 0; axis < AXES; axis++, row /= SIDE)
		for (int i = 0; i < DIMS / AXES; i++)
			*point++ = (float) (row % SIDE);
}

static bool
add_rows(VamanaBuilder *builder, const Rows *batch, VamanaFault *fault)
{
	bool sound = true;

	for (uint32_t first = 0; sound && first < ROWS; first += BATCH)
	{
		for (uint32_t i = 0; i < BATCH; i++)
		{
			write_point(first + i, row_point(batch, i));
			batch->tags[i].row = tag_of(first + i);
		}
		sound = vamana_builder_add(builder, batch->points, batch->tags, BATCH, fault);
	}
	return sound;
}

/* Four-bit codes cannot order the neighbours in so fine a lattice, so the build wants points. */
static bool
run(VamanaBuilder *builder, const Rows *batch, VamanaFault *fault)
{
	VamanaBuildSummary summary;
	bool sound = vamana_builder_run(builder, NULL, &summary, fault) &&
				 CHECK((uint64_t) summary.wanted * DIMS > UINT32_MAX);

	for (uint32_t first = 0; sound && first < summary.wanted; first += BATCH)
	{
		uint32_t count = VAMANA_MIN(summary.wanted - first, BATCH);

		sound = vamana_builder_wanted(builder, first, count, batch->tags, fault);
		for (uint32_t i = 0; i < count; i++)
			write_point(number_of(batch->tags[i].row), row_point(batch, i));
		sound = sound && vamana_builder_give(builder, first, count, batch->points, fault);
	}
	return sound && vamana_builder_run(builder, NULL, &summary, fault);
}

/* Read a node's record from the builder, and return its row. */
static uint64_t
read_node(VamanaBuilder *builder, uint32_t number, VamanaNode *node)
{
	VamanaFault fault;

	CHECK(vamana_builder_nodes(builder, number, 1, node, &fault));
	return number_of(vamana_node_row(node));
}

static bool
has_its_code(VamanaBuilder *builder, const VamanaLayout *layout, const VamanaNode *node)
{
	static VamanaRotation rotation;
	static float point[DIMS];
	static float centre[DIMS];
	static float scratch[DIMS];
	VamanaNode *expected = zeroed(1, vamana_node_size(layout));
	VamanaFault fault;
	bool same = vamana_builder_centres(builder, node->code.centre, 1, centre, &fault);

	*expected = *node;
	write_point(number_of(vamana_node_row(node)), point);
	vamana_rotation_init(&rotation, layout);
	vamana_encode(&rotation, point, centre, scratch, &expected->code);
	same &= memcmp(expected, node, vamana_filters_offset(layout)) == 0;
	free(expected);
	return same;
}

/* How many of a row's neighbours in the lattice its node has no edge to. */
static int
count_missing_edges(VamanaBuilder *builder, const VamanaLayout *layout, const VamanaNode *node)
{
	VamanaNode *other = zeroed(1, vamana_node_size(layout));
	int64_t row = (int64_t) number_of(vamana_node_row(node));
	int missing = 0;

	for (int64_t step = 1; step < (int64_t) ROWS; step *= SIDE)
		missing += (row / step % SIDE > 0) + (row / step % SIDE < SIDE - 1);
	for (uint32_t i = 0; i < node->edge_count; i++)
	{
		int64_t gap = row - (int64_t) read_node(builder, vamana_node_edges(layout, node)[i], other);

		for (int64_t step = 1; step < (int64_t) ROWS; step *= SIDE)
			missing -= llabs(gap) == step;
	}
	free(other);
	return missing;
}

static void
check_sample(VamanaBuilder *builder, const VamanaLayout *layout)
{
	VamanaNode *node = zeroed(1, vamana_node_size(layout));
	int beyond = 0;
	int missing = 0;

	for (uint32_t i = 0; i < SAMPLES; i++)
	{
		beyond += read_node(builder, vamana_pick(1, i, ROWS), node) * DIMS > UINT32_MAX;
		CHECK(node->flags == vamana_live_flags(0) && has_its_code(builder, layout, node));
		missing += count_missing_edges(builder, layout, node);
	}
	CHECK(beyond > 0);
	if (!CHECK(missing <= 2))
		printf("# %d edges are missing\n", missing);
	free(node);
}

static void
more_values_than_32_bits_can_count_build(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_GPU, DIMS);
	Rows batch = zero_rows(BATCH, DIMS);
	VamanaFault fault = {0};
	VamanaBuilder *builder = vamana_builder_open(&plan, -1, &fault);

	if (builder)
		vamana_builder_pin(builder, batch.points, sizeof(float) * BATCH * DIMS);
	if (CHECK(builder && add_rows(builder, &batch, &fault) && run(builder, &batch, &fault)))
		check_sample(builder, &plan.layout);
	else
		printf("# %s\n", fault.detail);
	vamana_builder_close(builder);
	free_rows(&batch);
}

int
main(void)
{
	const uint64_t needed = UINT64_C(44) << 30;
	VamanaGpuInfo info;
	VamanaFault fault;

	skip_without_gpu();
	if (getenv("VAMANA_TEST_QUICK"))
		check_skip_reason = "It is too large for a sanitizer.";
	if (!check_skip_reason && vamana_cuda_start(0, &info, &fault) && info.free_bytes < needed)
		check_skip_reason = "It needs 44 GB of GPU memory.";
	RUN(more_values_than_32_bits_can_count_build);
	return check_exit_status();
}
