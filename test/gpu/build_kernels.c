/*
 * Each heavy kernel of a build against its CPU twin.
 *
 * The rows hold small whole numbers, so every type's sums are exact in any order and full of ties,
 * and the two devices must agree in every byte.
 */
#include "device/device.h"
#include "graph/gpu.h"

#define NODES 601
#define OUTPUTS 3

typedef struct Case
{
	VamanaWorkingType type;
	uint32_t dims;
	uint32_t degree;
	uint32_t width;
} Case;

typedef struct Output
{
	void *memory;
	size_t bytes;
} Output;

/* Runs a job on a device, and says which arrays it wrote. */
typedef void Trial(VamanaDevice *device, const Case *test, Output *outputs);

static VamanaWorking
make_working(VamanaDevice *device, const Case *test)
{
	uint32_t bytes = test->dims << (test->type - VAMANA_WORKING_BYTE);
	VamanaWorking working = {.stride = VAMANA_DIVIDE_UP(bytes, VAMANA_ROW_UNIT) * VAMANA_ROW_UNIT,
							 .type = test->type};
	uint8_t *rows = working.rows = zeroed(NODES, working.stride);
	uint32_t norms[NODES] = {0};

	for (uint32_t i = 0; i < NODES; i++)
	{
		uint8_t *row = vamana_working_row(&working, i);

		for (uint32_t j = 0; j < test->dims; j++)
		{
			uint32_t value = vamana_pick(i, j, test->type == VAMANA_WORKING_BYTE ? 256 : 16);

			norms[i] += value * value;
			if (test->type == VAMANA_WORKING_BYTE)
				row[j] = value;
			else if (test->type == VAMANA_WORKING_HALF)
				((uint16_t *) row)[j] = vamana_to_half((float) value);
			else
				((float *) row)[j] = (float) value;
		}
		if (test->type == VAMANA_WORKING_HALF)
			norms[i] = vamana_float_bits((float) norms[i]);
	}
	working.rows = vamana_device_alloc_copy(device, rows, (size_t) NODES * working.stride);
	working.norms = vamana_device_alloc_copy(device, norms, sizeof(norms));
	free(rows);
	return working;
}

/* Lists of distinct nodes below count, of every length, that leave out their own node. */
static VamanaAdjacency
make_graph(VamanaDevice *device, uint32_t count, uint32_t degree)
{
	uint32_t *edges = zeroed(count, degree * sizeof(uint32_t));
	VamanaAdjacency graph = {edges, count, degree};

	memset(edges, 0xFF, sizeof(uint32_t) * count * degree);
	for (uint32_t i = 0; i < count; i++)
		for (uint32_t j = 0, made = 0; j < (i % 3 ? i % degree : degree); j++)
		{
			uint32_t other = vamana_pick(i + count, j, count);

			if (other != i && !has_edge(vamana_edges(&graph, i), made, other))
				vamana_edges(&graph, i)[made++] = other;
		}
	graph.edges = vamana_device_alloc_copy(device, edges, sizeof(uint32_t) * count * degree);
	free(edges);
	return graph;
}

/* Make count random mentions, with repeats and gaps. */
static uint32_t *
make_mentions(VamanaDevice *device, uint32_t count)
{
	uint32_t *mentions = zeroed(count, sizeof(uint32_t));
	uint32_t *copy;

	for (uint32_t i = 0; i < count; i++)
		mentions[i] =
			vamana_pick(1, i, 8) < i / 500 % 9 ? VAMANA_NONE : vamana_pick(2, i, 2 * NODES);
	copy = vamana_device_alloc_copy(device, mentions, count * sizeof(uint32_t));
	free(mentions);
	return copy;
}

static uint32_t *
make_order(VamanaDevice *device)
{
	uint32_t order[NODES];

	for (uint32_t i = 0; i < NODES; i++)
		order[i] = i * 77 % NODES;
	return vamana_device_alloc_copy(device, order, sizeof(order));
}

static void *
make_output(VamanaDevice *device, Output *output, size_t bytes, int byte)
{
	*output = (Output){vamana_device_alloc_filled(device, bytes, 1, byte), bytes};
	return output->memory;
}

static void
compare_devices(Trial *trial, const Case *test)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, test->dims);
	VamanaFault fault;
	VamanaDevice *cpu = vamana_cpu_device(&plan, -1, &fault);
	VamanaDevice *gpu;
	Output expected[OUTPUTS] = {0};
	Output got[OUTPUTS] = {0};

	plan.device = VAMANA_DEVICE_GPU;
	gpu = vamana_device_open(&plan, -1, &fault);
	if (!CHECK(cpu && gpu))
		return;
	trial(cpu, test, expected);
	trial(gpu, test, got);
	for (int i = 0; i < OUTPUTS && expected[i].bytes > 0; i++)
	{
		void *copy = zeroed(got[i].bytes, 1);

		VAMANA_DO(gpu, copy, copy, got[i].memory, got[i].bytes);
		if (!CHECK(vamana_is_sound(gpu) && memcmp(copy, expected[i].memory, got[i].bytes) == 0))
			printf("# output %d, type %d, %u dimensions, degree %u, width %u %s\n", i, test->type,
				   test->dims, test->degree, test->width, gpu->fault.detail);
		free(copy);
	}
	vamana_device_close(cpu);
	vamana_device_close(gpu);
}

static void
compare_all_cases(Trial *trial)
{
	static const Case cases[] = {
		{0, 1, 4, 5}, {0, 3, 32, 96}, {0, 127, 33, 31}, {0, 65, 200, 312}, {0, 1025, 8, 65}};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
	{
		Case test = cases[i];

		for (test.type = VAMANA_WORKING_BYTE; test.type <= VAMANA_WORKING_FLOAT; test.type++)
			compare_devices(trial, &test);
	}
}

/* Two rounds, so that the second has cells of many sizes; this tries the sort too. */
static void
try_split(VamanaDevice *device, const Case *test, Output *outputs)
{
	VamanaSplit job = {.working = make_working(device, test), .count = NODES, .cell_limit = 8};

	job.keys = make_output(device, &outputs[0], NODES * sizeof(uint64_t), 0xAB);
	job.order = make_output(device, &outputs[1], NODES * sizeof(uint32_t), 0xAB);
	job.cells = vamana_device_alloc(device, NODES, sizeof(VamanaCell));
	VAMANA_EACH(device, start_partition, &job, NODES);
	for (job.seed = 0; job.seed < 2; job.seed++)
	{
		VAMANA_DO(device, split, &job);
		VAMANA_DO(device, sort, job.keys, job.order, NODES, 15);
		VAMANA_EACH(device, find_cell, &job, NODES);
	}
}

/* Leaves, and then groups that are held to the limits which those set. */
static void
try_join(VamanaDevice *device, const Case *test, Output *outputs)
{
	VamanaNear near = {.limits = make_output(device, &outputs[1], NODES * sizeof(float), 0x7F)};
	VamanaJoin job = {.working = make_working(device, test),
					  .groups = make_mentions(device, 100 * VAMANA_NEAR_GROUP),
					  .limits = near.limits,
					  .count = 11,
					  .width = VAMANA_MAX_GROUP};

	near.inboxes = job.inboxes =
		make_output(device, &outputs[0], sizeof(uint64_t) * NODES * VAMANA_INBOX_KEYS, 0xFF);
	VAMANA_DO(device, join, &job);
	VAMANA_EACH(device, set_limit, &near, NODES);
	job.count = 100;
	job.width = VAMANA_NEAR_GROUP;
	VAMANA_DO(device, join, &job);
}

static void
search_rows(VamanaDevice *device, const Case *test, VamanaWorking working, Output *outputs)
{
	VamanaSearchJob job = {.working = working,
						   .nodes = make_order(device),
						   .graph_count = test->degree % 2 ? 1 : 3,
						   .count = 101,
						   .width = test->width,
						   .list_size = VAMANA_MAX(test->width * 3 / 4, VAMANA_ROUTER_LIST)};

	for (uint32_t i = 0; i < job.graph_count; i++)
		job.graphs[i] = make_graph(device, NODES >> 3 * i, test->degree);
	job.found = make_output(device, &outputs[0], sizeof(uint32_t) * job.count * job.width, 0xAB);
	job.nearest = make_output(device, &outputs[1], sizeof(uint64_t) * job.count, 0xAB);
	VAMANA_DO(device, search, &job);
}

static void
try_search(VamanaDevice *device, const Case *test, Output *outputs)
{
	search_rows(device, test, make_working(device, test), outputs);
}

/* A search of the sketch of bytes; the vertices that it blurs are counted too. */
static void
try_sketch(VamanaDevice *device, const Case *test, Output *outputs)
{
	Case bytes = {VAMANA_WORKING_BYTE, test->dims + test->type, test->degree, test->width};
	VamanaSketching job = {.working = make_working(device, &bytes)};
	uint32_t stride = VAMANA_DIVIDE_UP(job.working.stride / 2, VAMANA_ROW_UNIT) * VAMANA_ROW_UNIT;

	job.sketch = (VamanaWorking){.stride = stride, .type = VAMANA_WORKING_NIBBLE};
	job.width = bytes.dims;
	job.shift = 3 + (int) test->type % 2;
	job.sketch.rows = vamana_device_alloc_filled(device, NODES, stride, 0);
	job.sketch.norms = vamana_device_alloc(device, NODES, sizeof(uint32_t));
	job.limits = vamana_device_alloc_filled(device, NODES, sizeof(float), 0x48);
	job.blurred = make_output(device, &outputs[2], sizeof(uint32_t), 0);
	VAMANA_EACH(device, sketch_vertex, &job, NODES);
	search_rows(device, test, job.sketch, outputs);
}

static void
try_prune(VamanaDevice *device, const Case *test, Output *outputs)
{
	uint32_t *nodes = make_order(device);
	VamanaPrune job = {.working = make_working(device, test),
					   .graph = make_graph(device, NODES, test->degree),
					   .nodes = nodes,
					   .candidates = make_mentions(device, 101 * test->width),
					   .count = 101,
					   .width = test->width,
					   .alpha = 1.2F};

	outputs[0] = (Output){job.graph.edges, sizeof(uint32_t) * NODES * test->degree};
	VAMANA_DO(device, fill, nodes + 50, 0xFF, 3 * sizeof(uint32_t));
	VAMANA_DO(device, prune, &job);
}

/* Points from denormal to the largest, the first of which is the centre itself. */
static void
try_encode(VamanaDevice *device, const Case *test, Output *outputs)
{
	static const double sizes[] = {1e-43, 1e-44, 1e-30, 1, 1, 1e30, 3e38};
	static VamanaRotation rotation;
	VamanaEncode job = {.layout = default_plan(VAMANA_DEVICE_CPU, test->dims).layout, .count = 7};
	Rows rows = plain_rows(job.count, test->dims, 1);
	uint32_t slots[7] = {0};
	uint8_t *coded;
	uint8_t *blank;

	job.layout.code_bits =
		test->type == VAMANA_WORKING_BYTE && test->dims == 3 ? VAMANA_EXACT_BITS : 1U << test->type;
	job.layout.metric = test->width == 31 ? VAMANA_L1 : VAMANA_L2;
	job.codes = (VamanaCodes){.chunks = &blank,
							  .chunk_shift = VAMANA_ONE_CHUNK,
							  .stride = vamana_edges_offset(&job.layout)};
	blank = zeroed(job.count, job.codes.stride);
	for (uint32_t i = 0; i < job.count; i++)
	{
		move_rows(&rows, i, 1, sizes[i], 0);
		vamana_coded_row(&job.codes, i)->code = (VamanaCode){0, 1, 1, 1};
		slots[i] = i == 4 ? VAMANA_NONE : job.count - 1 - i;
	}
	vamana_rotation_init(&rotation, &job.layout);
	job.centres =
		vamana_device_alloc_copy(device, rows.points, sizeof(float) * job.count * rows.dims);
	job.points = (VamanaPoints){job.centres, rows.dims};
	job.rotation = vamana_device_alloc_copy(device, &rotation, sizeof(rotation));
	job.slots = vamana_device_alloc_copy(device, slots, sizeof(slots));
	coded = make_output(device, &outputs[0], (size_t) job.count * job.codes.stride, 0);
	job.codes.chunks = vamana_device_alloc_copy(device, &coded, sizeof(coded));
	VAMANA_DO(device, copy, coded, blank, outputs[0].bytes);
	VAMANA_DO(device, encode, &job);
	free(blank);
	free_rows(&rows);
}

static void
split_matches_cpu_twin(void)
{
	compare_all_cases(try_split);
}

static void
join_matches_cpu_twin(void)
{
	compare_all_cases(try_join);
}

static void
search_matches_cpu_twin(void)
{
	compare_all_cases(try_search);
}

static void
sketch_and_its_search_match_cpu_twins(void)
{
	compare_all_cases(try_sketch);
}

static void
prune_matches_cpu_twin(void)
{
	compare_all_cases(try_prune);
}

static void
encode_matches_cpu_twin(void)
{
	compare_all_cases(try_encode);
}

int
main(void)
{
	skip_without_gpu();
	RUN(split_matches_cpu_twin);
	RUN(join_matches_cpu_twin);
	RUN(search_matches_cpu_twin);
	RUN(sketch_and_its_search_match_cpu_twins);
	RUN(prune_matches_cpu_twin);
	RUN(encode_matches_cpu_twin);
	return check_exit_status();
}
