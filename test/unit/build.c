/*
 * The builder on the CPU device.
 */

#include "engine/graph/cpu/cpu.h"
#include "graph/suite.h"

static void
hashed_edges_are_one_component_at_every_size(void)
{
	enum
	{
		MOST = 3000,
		DEGREE = VAMANA_HASHED_EDGES + 1
	};
	static uint32_t edges[MOST * DEGREE];

	for (uint32_t count = 1; count <= MOST; count++)
	{
		VamanaLinkStep link = {.graph = {edges, count, DEGREE}, .seed = count};
		uint32_t faults = 0;
		uint32_t node = 0;
		uint32_t steps = 0;

		memset(edges, 0xFF, sizeof(edges));
		for (uint32_t i = 0; i < count; i++)
		{
			const uint32_t *own = vamana_edges(&link.graph, i);

			step_hash_edges(&link, i);
			faults += vamana_edge_count(&link.graph, i) != VAMANA_MIN(count, DEGREE) - 1;
			for (uint32_t j = 0; own[j] != VAMANA_NONE; j++)
				faults += own[j] == i || own[j] >= count || has_edge(own, j, own[j]);
		}
		CHECK(faults == 0);

		/* A walk that first comes back after count steps has entered every node. */
		while (count > 1 && steps <= count && (steps++ == 0 || node != 0))
			node = vamana_edges(&link.graph, node)[0];
		CHECK(count == 1 || (node == 0 && steps == count + 1));
	}
}

/* The number of faults in a start graph.  A node's neighbours are the least keys of its inbox. */
static uint32_t
count_start_faults(const VamanaNear *near)
{
	uint32_t wanted = VAMANA_MIN(near->count - 1, VAMANA_NEAR);
	uint32_t *met = zeroed(near->count, sizeof(uint32_t));
	uint32_t faults = 0;

	for (uint32_t node = 0; node < near->count; node++)
	{
		const uint64_t *inbox = vamana_inbox(near->inboxes, node);
		uint32_t neighbours = 0;

		met[node] = node + 1;
		for (uint32_t i = 0; i < VAMANA_INBOX_KEYS; i++)
		{
			uint32_t other = vamana_key_node(inbox[i]);

			if (inbox[i] == VAMANA_NO_KEY)
				continue;
			if (other >= near->count || met[other] == node + 1)
				faults++;
			else
				met[other] = node + 1;
			neighbours++;
		}
		faults += neighbours < wanted || near->order[near->ranks[node]] != node;
	}
	free(met);
	return faults;
}

static void
start_graph_gives_every_node_neighbours_at_every_size(void)
{
#ifdef __SANITIZE_ADDRESS__
	const uint32_t most = 300;
#else
	const uint32_t most = 2100;
#endif
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, VAMANA_ROW_UNIT);
	VamanaFault fault;
	VamanaBuilder *builder = vamana_builder_open(&plan, -1, &fault);
	VamanaDevice *cpu = builder->device;
	VamanaWorking *working = &builder->conversion.working;
	Random random = {1, 0};
	uint32_t allocations;

	*working = (VamanaWorking){.stride = VAMANA_ROW_UNIT, .type = VAMANA_WORKING_BYTE};
	working->rows = vamana_device_alloc(cpu, most, VAMANA_ROW_UNIT);
	working->norms = vamana_device_alloc_filled(cpu, most, sizeof(uint32_t), 0);
	for (uint32_t i = 0; i < most * VAMANA_ROW_UNIT; i++)
	{
		working->rows[i] = random_bits(&random);
		working->norms[i / VAMANA_ROW_UNIT] += working->rows[i] * working->rows[i];
	}
	allocations = cpu->allocation_count;
	builder->level_count = 1;
	for (uint32_t count = 1; count <= most; count++)
	{
		VamanaNear near;

		builder->levels[0].graph.count = count;
		vamana_allocate_levels(builder);
		near = vamana_join_leaves(builder, 0);
		if (!CHECK(count_start_faults(&near) == 0))
			printf("# with %u rows\n", count);
		vamana_device_release_to(cpu, allocations);
	}
	vamana_builder_close(builder);
}

static void
inbox_does_not_depend_on_the_order_of_offers(void)
{
	enum
	{
		OFFERS = 499
	};
	uint64_t inboxes[2 * VAMANA_INBOX_KEYS];
	InboxReader reader;

	memset(inboxes, 0xFF, sizeof(inboxes));
	for (uint32_t i = 0; i < 2 * OFFERS; i++)
		for (uint32_t node = 0; node < 2; node++)
		{
			uint32_t other = i * (node ? 101 : 1) % OFFERS;

			vamana_offer(inboxes, node, vamana_key((float) other, other));
		}
	CHECK(memcmp(inboxes, vamana_inbox(inboxes, 1), sizeof(inboxes) / 2) == 0);
	inbox_open(&reader, inboxes, 1);
	for (uint32_t i = 0; i < VAMANA_NEAR; i++)
		CHECK(*inbox_next(&reader) == vamana_key((float) i, i));
}

#define MEASURED_ROWS 11

/* Where values are whole, row 0 has the least of them and row 1 the greatest. */
static void
fill_working(const VamanaWorking *working, bool whole, Random *random)
{
	for (uint32_t node = 0; node < MEASURED_ROWS; node++)
	{
		uint8_t *row = vamana_working_row(working, node);

		working->norms[node] = 0;
		for (size_t i = 0; i < working->stride; i++)
		{
			/* Without its second bit, the top byte of a float or a half is that of a small one. */
			uint8_t byte =
				whole && node < 2 ? node * 0xFF : random_bits(random) & (whole ? 0xFF : 0xBF);

			row[i] = byte;
			working->norms[node] += working->type == VAMANA_WORKING_NIBBLE
										? (byte % 16) * (byte % 16) + (byte / 16) * (byte / 16)
										: byte * byte;
		}
	}
}

/* This tries the loops that this processor would use: those for VNNI only where it has that. */
static void
vector_distances_match_plain_ones_at_every_width(void)
{
	enum
	{
		MOST_STRIDE = VAMANA_MAX_DIMS + VAMANA_ROW_UNIT
	};
	static const uint32_t nodes[MEASURED_ROWS] = {1, 0, 4, 10, 5, 9, 2, 6, 3, 8, 7};
	_Alignas(VAMANA_ROW_UNIT) static uint8_t rows[MEASURED_ROWS * MOST_STRIDE];
	uint32_t norms[MEASURED_ROWS];
	Random random = {1, 0};

	for (uint32_t type = VAMANA_WORKING_BYTE; type <= VAMANA_WORKING_NIBBLE; type++)
		for (uint32_t stride = VAMANA_ROW_UNIT; stride <= MOST_STRIDE; stride += VAMANA_ROW_UNIT)
		{
			VamanaWorking working = {.rows = rows, .norms = norms, .stride = stride, .type = type};
			bool whole = type == VAMANA_WORKING_NIBBLE || type == VAMANA_WORKING_BYTE;

			fill_working(&working, whole, &random);
			for (uint32_t from = 0; from < 3; from++)
			{
				uint32_t count = (stride / VAMANA_ROW_UNIT + from) % (MEASURED_ROWS + 1);
				float quick[MEASURED_ROWS + 1] = {0};
				float plain[MEASURED_ROWS + 1] = {0};

				vamana_measure_for(type)(&working, from, nodes, count, quick);
				vamana_measure_plainly(&working, from, nodes, count, plain);
				for (uint32_t i = 0; i <= MEASURED_ROWS; i++)
					CHECK(fabsf(quick[i] - plain[i]) <= (whole ? 0 : 1e-4 * plain[i]));
			}
		}
}

static void
every_method_builds_the_same_records(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 130);
	Rows rows = plain_rows(700, 130, 1);
	Built first = {0};

	plan.list_size = 90;
	for (uint32_t choice = 0; choice / 2 <= vamana_best_matrix_unit(); choice++)
	{
		FILE *scratch = tmpfile();
		Built built = {.layout = plan.layout};
		VamanaBuilder *builder = vamana_builder_open(&plan, fileno(scratch), &built.fault);

		*vamana_cpu_method(builder->device) =
			(VamanaCpuMethod){choice / 2, choice % 2 * UINT32_MAX};
		finish_build(builder, &rows, &built);
		(void) fclose(scratch);
		CHECK(built.summary.working_type == VAMANA_WORKING_BYTE);
		if (choice == 0)
			first = built;
		else
		{
			CHECK(same_records(&first, &built));
			free_built(&built);
		}
	}
	free_built(&first);
	free_rows(&rows);
}

static void
sort_is_stable_across_its_parts(void)
{
	enum
	{
		COUNT = 50001
	};
	static uint64_t keys[COUNT];
	static uint32_t values[COUNT];
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 1);
	VamanaFault fault;

	for (int bits = 7; bits <= 64; bits += 19)
	{
		VamanaDevice *cpu;
		uint32_t faults = 0;

		plan.threads = 1 + bits % 3;
		cpu = vamana_cpu_device(&plan, -1, &fault);
		for (uint32_t i = 0; i < COUNT; i++)
		{
			keys[i] = vamana_hash(1, i % 9000) >> (64 - bits);
			values[i] = i;
		}
		VAMANA_DO(cpu, sort, keys, values, COUNT, bits);
		for (uint32_t i = 1; i < COUNT; i++)
			faults += keys[i] != vamana_hash(1, values[i] % 9000) >> (64 - bits) ||
					  (keys[i - 1] == keys[i] ? values[i - 1] >= values[i] : keys[i - 1] > keys[i]);
		CHECK(faults == 0);
		vamana_device_close(cpu);
	}
}

static VamanaOperations failing_operations;
static void *(*real_allocate)(VamanaDevice *self, size_t bytes);
static _Atomic uint32_t allocations_left;
static const VamanaBuilder *watched;

static void *
failing_allocate(VamanaDevice *self, size_t bytes)
{
	/* A GPU that had no room for this could not start again in shards, once rows were recoded. */
	CHECK(watched->summary.centres <= 1);
	if (allocations_left-- > 0)
		return real_allocate(self, bytes);
	vamana_fail(&self->fault, VAMANA_HOST_MEMORY, "Injected.");
	return NULL;
}

/* Returns whether the run worked, with so many allocations left to both of its devices. */
static bool
run_with_allocations(const VamanaBuildPlan *plan, const Rows *rows, uint32_t allocations)
{
	FILE *scratch = tmpfile();
	Built built = {.layout = plan->layout};
	VamanaBuilder *builder = vamana_builder_open(plan, fileno(scratch), &built.fault);
	bool worked;

	failing_operations = *builder->device->operations;
	real_allocate = failing_operations.allocate;
	failing_operations.allocate = failing_allocate;
	builder->device->operations = &failing_operations;
	if (plan->gpu_memory_limit > 0)
	{
		emulate_small_gpu(builder);
		builder->shard_device->operations = &failing_operations;
	}
	allocations_left = allocations;
	watched = builder;
	finish_build(builder, rows, &built);
	worked = built.fault.status == VAMANA_OK;
	CHECK(worked ? allocations_left <= allocations && built.summary.centres > 1
				 : built.fault.status == VAMANA_HOST_MEMORY);
	free_built(&built);
	(void) fclose(scratch);
	return worked;
}

static void
each_allocation_may_fail(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 8);
	Rows rows = plain_rows(140, 8, 1);

	move_rows(&rows, 0, 50, 1e-5, 0.5);
	plan.threads = 1;
	plan.layout.degree = plan.list_size = 4;
	for (; plan.gpu_memory_limit <= 1U << 30; plan.gpu_memory_limit += 1U << 30)
	{
		uint32_t allocations = 0;

		while (allocations < 1000 && !run_with_allocations(&plan, &rows, allocations))
			allocations++;
		CHECK(allocations > 50 && allocations < 1000);
	}
	free_rows(&rows);
}

static void
allocations_that_fit_a_block_are_cut_from_it(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 1);
	VamanaFault fault;
	VamanaDevice *cpu = vamana_cpu_device(&plan, -1, &fault);
	char *first;

	vamana_device_alloc_block(cpu, 1024);
	first = vamana_device_alloc_filled(cpu, 257, 1, 1);
	CHECK(vamana_device_alloc_filled(cpu, 513, 1, 2) && cpu->used == 1024 + 513);
	CHECK(vamana_device_alloc_filled(cpu, 512, 1, 3) == first + 512 && cpu->used == 1024 + 513);
	vamana_device_release_to(cpu, 1);
	CHECK(vamana_device_alloc_filled(cpu, 1024, 1, 4) == first && cpu->used == 1024);
	vamana_device_release_to(cpu, 0);
	CHECK(vamana_device_alloc_filled(cpu, 1, 1, 5) && cpu->used == 1);
	vamana_device_close(cpu);
}

static void
copies_larger_than_the_staging_arrive_whole(void)
{
	const uint32_t count = 4500000;
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 1);
	VamanaFault fault;
	VamanaBuilder *builder = vamana_builder_open(&plan, -1, &fault);
	uint32_t *falling = vamana_device_alloc(builder->device, count, sizeof(uint32_t));
	uint32_t *rising = vamana_device_alloc_filled(builder->device, count, sizeof(uint32_t), 0);
	uint32_t wrong = 0;

	emulate_small_gpu(builder);
	vamana_open_staging(builder);
	for (uint32_t i = 0; i < count; i++)
		falling[i] = count - 1 - i;
	vamana_download(builder, rising,
					vamana_upload(builder, falling, sizeof(uint32_t), falling, count), count);
	for (uint32_t i = 0; i < count; i++)
		wrong += rising[i] != i;
	CHECK(wrong == 0);
	vamana_builder_close(builder);
}

static uint32_t releases;

static void
count_releases(void *context, VamanaPhase phase, double fraction)
{
	(void) phase;
	if (fraction > 0)
		*(uint32_t *) context = releases;
}

static void
counting_release(VamanaDevice *self, void *memory, size_t bytes)
{
	(void) self;
	(void) bytes;
	releases++;
	free(memory);
}

/* A small GPU has room for shards of 2,048 rows beside the bytes that it keeps for itself. */
static void
check_shards_keep_to_their_block(uint64_t kept)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 300);
	Rows rows = plain_rows(4500, 300, 1);
	uint32_t by_last_shard = UINT32_MAX;
	VamanaProgress progress = {count_releases, &by_last_shard};
	FILE *scratch = tmpfile();
	VamanaFault fault;
	VamanaBuildSummary summary = {0};
	VamanaOperations operations;
	VamanaBuilder *builder;

	releases = 0;
	plan.layout.degree = plan.list_size = 8;
	plan.working_type = VAMANA_WORKING_BYTE;
	plan.gpu_memory_limit = kept + vamana_graph_memory(&plan, 2048, VAMANA_WORKING_BYTE);
	builder = vamana_builder_open(&plan, fileno(scratch), &fault);
	emulate_small_gpu(builder);
	CHECK(vamana_charge(builder->shard_device, kept));
	operations = *builder->shard_device->operations;
	operations.release = counting_release;
	builder->shard_device->operations = &operations;
	CHECK(vamana_builder_add(builder, rows.points, rows.tags, rows.count, &fault) &&
		  vamana_builder_run(builder, &progress, &summary, &fault));
	CHECK(summary.shards >= 9 && by_last_shard == 0);
	vamana_builder_close(builder);
	(void) fclose(scratch);
	free_rows(&rows);
}

static void
shards_take_no_memory_beyond_their_block(void)
{
	check_shards_keep_to_their_block(0);
}

static void
shards_leave_room_for_scratch_that_is_still_held(void)
{
	check_shards_keep_to_their_block(UINT64_C(1) << 30);
}

static void
windows_keep_the_recall_and_find_tight_clusters(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 48);
	Rows rows = plain_rows(6000, 48, 2);
	VamanaBuildSummary summary;

	plan.host_memory = 1;
	move_rows(&rows, 1000, 400, 1e-5, 0.5);
	summary = check_build(&plan, rows, 0.97);
	CHECK(summary.windows >= 6 && summary.centres == 2);

	plan.layout.code_bits = VAMANA_EXACT_BITS;
	rows = plain_rows(4500, 48, 2);
	move_rows(&rows, 1000, 400, 1e-5, 0.5);
	summary = check_build(&plan, rows, 0.97);
	CHECK(summary.windows >= 6 && summary.working_type == VAMANA_WORKING_FLOAT);
}

/* A window's boundary cuts some rows off from their clusters. */
static void
windows_leave_no_row_of_a_tight_cluster_coarse(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 48);
	Rows rows = plain_rows(7200, 48, 2);
	uint32_t coarse = 0;
	Built built;

	plan.host_memory = 1;
	plan.layout.degree = plan.list_size = 16;
	scatter_rows(&rows, 120, 1e3);
	shuffle_rows(&rows, 1);
	built = build_rows(&plan, &rows);
	for (uint32_t i = 0; built.records && i < rows.count; i++)
		coarse += built_node(&built, i)->code.centre == 0;
	CHECK(built.summary.windows >= 8 && coarse == 0);
	free_built(&built);
	free_rows(&rows);
}

/* Linking in windows is what the least memory of a GPU is reckoned from. */
static void
the_least_memory_is_enough(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 64);
	Rows rows = plain_rows(9000, 64, 2);
	Built built;

	plan.host_memory = 1;
	plan.passes = 0;
	built = build_rows(&plan, &rows);
	CHECK(built.summary.windows > 0);
	CHECK(built.peak_bytes + rows.count * vamana_edges_offset(&plan.layout) <=
		  vamana_least_memory(&plan, rows.count) - VAMANA_CHUNK_BYTES);
	free_built(&built);
	free_rows(&rows);
}

static void
the_mean_is_of_five_distinct_points_or_else_the_origin(void)
{
	VamanaLayout layout = default_plan(VAMANA_DEVICE_CPU, 50).layout;

	for (uint32_t distinct = 1; distinct <= 2 * VAMANA_LEAST_CENTRE_POINTS; distinct++)
	{
		Rows rows = plain_rows(300, 50, distinct);
		float *mean;

		move_rows(&rows, distinct - 1, rows.count - distinct + 1, 0, 0.1);
		mean = vamana_sample_mean(&layout, rows.points, rows.count);
		CHECK((vamana_squared_length(mean, 50) > 0) == (distinct >= VAMANA_LEAST_CENTRE_POINTS));
		CHECK(distance_to(&rows, rows.count - 1, mean) > 0.01);
		free(mean);
		free_rows(&rows);
	}
}

static void
bad_plans_are_refused(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 8);
	Rows none = zero_rows(0, 8);
	Built built = build_rows(&plan, &none);
	VamanaFault fault = {0};

	CHECK(built.fault.status == VAMANA_BAD_MESSAGE);
	plan.passes = NAN;
	CHECK(!vamana_builder_open(&plan, -1, &fault) && fault.status == VAMANA_BAD_MESSAGE);
	free_built(&built);
	free_rows(&none);
}

int
main(void)
{
	RUN(hashed_edges_are_one_component_at_every_size);
	RUN(start_graph_gives_every_node_neighbours_at_every_size);
	RUN(inbox_does_not_depend_on_the_order_of_offers);
	RUN(vector_distances_match_plain_ones_at_every_width);
	RUN(every_method_builds_the_same_records);
	RUN(sort_is_stable_across_its_parts);
	RUN(each_allocation_may_fail);
	RUN(allocations_that_fit_a_block_are_cut_from_it);
	RUN(copies_larger_than_the_staging_arrive_whole);
	RUN(shards_take_no_memory_beyond_their_block);
	RUN(shards_leave_room_for_scratch_that_is_still_held);
	RUN(windows_keep_the_recall_and_find_tight_clusters);
	RUN(windows_leave_no_row_of_a_tight_cluster_coarse);
	RUN(the_least_memory_is_enough);
	RUN(the_mean_is_of_five_distinct_points_or_else_the_origin);
	RUN(bad_plans_are_refused);
	run_build_suite(VAMANA_DEVICE_CPU);
	return check_exit_status();
}
