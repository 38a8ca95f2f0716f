/*
 * A device's search of a resident graph, beside a scan's search of the same records and beside the
 * CPU device.
 */
#ifndef VAMANA_TEST_SERVE_GRAPH_SUITE_H
#define VAMANA_TEST_SERVE_GRAPH_SUITE_H

#include "core/beam.h"
#include "core/convergence.h"
#include "core/heap.h"
#include "core/space.h"
#include "engine/serve/graph.h"
#include "memory_store.h"

/* The slots hold vertices, then duplicates of the first, pending nodes, and routers. */
#define VERTICES 1500
#define DUPLICATES 5
#define PENDING 70
#define ROWS (VERTICES + DUPLICATES + PENDING)
#define ROUTERS 50
#define SLOTS (ROWS + ROUTERS)

#define QUERIES 37
#define RANK 10
#define WIDTH 400

/* Values are linear maps of these few dimensions, so one graph suits every layout. */
#define LATENT 8
#define NEAR_EDGES 40

typedef struct Side
{
	VamanaRequestBatch batch;
	VamanaGraphClient client;
	VamanaRequestBuffer buffer;
	VamanaReply reply;
} Side;

typedef struct Index
{
	MemoryStore memory;
	VamanaGraphRequest request;
	float *values; /* the rows', and then the queries' */
} Index;

static Side tested;
static Side twin;
static float latent[ROWS + QUERIES][LATENT];
static uint32_t near[VERTICES][NEAR_EDGES];

static const VamanaLayout LAYOUTS[] = {{1, VAMANA_L2, 300, 4, 16, 0, 0},
									   {2, VAMANA_L2, 64, 8, 40, 0, 0},
									   {3, VAMANA_L2, 13, 32, 13, 0, 0},
									   {4, VAMANA_COSINE, 129, 2, 16, 0, 0},
									   {5, VAMANA_INNER_PRODUCT, 77, 8, 16, 0, 0},
									   {6, VAMANA_INNER_PRODUCT, 39, 32, 16, 0, 0},
									   {7, VAMANA_L1, 45, 8, 16, 0, 0},
									   {8, VAMANA_L1, 11, 32, 16, 0, 0},
									   {9, VAMANA_HAMMING, 330, 1, 16, 0, 0},
									   {10, VAMANA_JACCARD, 200, 1, 16, 0, 0}};

#define LAYOUT_COUNT (sizeof(LAYOUTS) / sizeof(*LAYOUTS))

static void
draw_points(void)
{
	const VamanaLayout sphere = {.metric = VAMANA_COSINE, .dims = LATENT};
	Random random = {1, 0};

	for (uint32_t i = 0; i < ROWS + QUERIES; i++)
	{
		float length;

		for (uint32_t j = 0; j < LATENT; j++)
			latent[i][j] = random_normal(&random);
		(void) vamana_place(&sphere, latent[i], latent[i], &length);

		/* The first query is at the vertex that has duplicates. */
		if ((i >= VERTICES && i < VERTICES + DUPLICATES) || i == ROWS)
			memcpy(latent[i], latent[0], sizeof(*latent));
	}
	for (uint32_t i = 0; i < VERTICES; i++)
	{
		VamanaFound nearest[NEAR_EDGES];

		for (uint32_t j = 0; j < NEAR_EDGES; j++)
			nearest[j] = (VamanaFound){INFINITY, 0};
		for (uint32_t j = 0; j < VERTICES; j++)
			if (j != i)
				vamana_found_insert(
					nearest, NEAR_EDGES,
					(VamanaFound){vamana_point_distance(latent[i], latent[j], LATENT), j});
		for (uint32_t j = 0; j < NEAR_EDGES; j++)
			near[i][j] = (uint32_t) nearest[j].tag;
	}
}

static float *
value_of(const Index *index, size_t row)
{
	return index->values + row * index->request.about.key.dims;
}

static void
map_values(Index *index, float offset)
{
	const VamanaLayout *layout = index->memory.layout;
	Random random = {layout->seed, 0};

	for (uint32_t i = 0; i < layout->dims; i++)
	{
		float weights[LATENT];

		for (uint32_t j = 0; j < LATENT; j++)
			weights[j] = random_normal(&random);
		for (uint32_t row = 0; row < ROWS + QUERIES; row++)
		{
			float value = offset;

			for (uint32_t j = 0; j < LATENT; j++)
				value += weights[j] * latent[row][j];
			if (vamana_metric_is_of_bits(layout->metric))
				((uint8_t *) value_of(index, row))[i / 8] |= (uint8_t) ((value > 0) << i % 8);
			else
				value_of(index, row)[i] = value;
		}
	}
}

static void
put_nodes(Index *index)
{
	MemoryStore *memory = &index->memory;
	const VamanaLayout *layout = memory->layout;
	float *point = memory_zeroed(memory, layout->dims * sizeof(float));
	float length;

	for (size_t i = 0; i < MEMORY_STORE_CENTRES && !vamana_layout_is_exact(layout); i++)
		(void) vamana_place(layout, value_of(index, i + 1), memory->centres + i * layout->dims,
							&length);
	for (uint32_t node = 0; node < SLOTS; node++)
	{
		uint32_t row = node < ROWS ? node : node - ROWS;
		VamanaNode *record;

		(void) vamana_place(layout, value_of(index, row), point, &length);
		record = memory_put(memory, node, point, length,
							node < VERTICES ? node % MEMORY_STORE_CENTRES : 0);
		record->edge_count = node < VERTICES || node >= ROWS ? layout->degree - node % 3 : 0;
		for (uint32_t i = 0; i < record->edge_count; i++)
			vamana_node_edges(layout, record)[i] =
				node < VERTICES ? near[node][i] : ROWS + (row + 1 + i) % ROUTERS;
		if (node >= ROWS)
		{
			record->flags = vamana_live_flags(1);
			record->next = row;
			vamana_node_set_row(record, VAMANA_NO_ROW);
		}
		else if (node >= VERTICES + DUPLICATES)
			record->version = 2;
		else if (node >= VERTICES)
		{
			vamana_node_make_duplicate(layout, record, 0, 1, 0);
			record->next = memory_node(memory, 0)->next;
			memory_node(memory, 0)->next = node;
		}
		else if (node % 41 == 40)
		{
			vamana_node_kill(record);
			vamana_node_set_row(record, VAMANA_NO_ROW);
		}
	}
}

static void
open_index(Index *index, VamanaLayout layout, float offset)
{
	static uint32_t indexes;
	uint32_t floats = vamana_point_floats(&layout);

	memory_open(&index->memory, layout, SLOTS);
	index->request = (VamanaGraphRequest){.about = {.key = {.index = ++indexes, .dims = floats},
													.metric = layout.metric,
													.sum_order = {.lanes = 8}},
										  .page_slots = 1,
										  .meta = {layout, SLOTS, 1, 1, 1, {{ROWS, 1, VERTICES}}},
										  .plan = {.rank = RANK,
												   .first_list = 20,
												   .longest_list = VERTICES / 2,
												   .estimates = 8192,
												   .width = WIDTH,
												   .queries = QUERIES}};
	index->values = memory_zeroed(&index->memory, sizeof(float) * (ROWS + QUERIES) * floats);
	map_values(index, offset);
	put_nodes(index);
}

/* Returns whether the step was taken. */
static bool
step(Side *side, Index *index, VamanaGraphStep kind, uint32_t first, uint32_t count)
{
	VamanaGraphRequest *request = &index->request;
	VamanaFault fault = {0};

	request->step = kind;
	request->first = first;
	request->about.count = count;
	if (!CHECK(vamana_graph_check(request, &side->client.planned, &fault) &&
			   vamana_graph_step(&side->client, &side->batch, request, &side->buffer, &side->reply,
								 &fault)))
	{
		printf("# %s\n", fault.detail);
		exit(EXIT_FAILURE);
	}
	return !side->reply.is_refused;
}

static bool
upload(Side *side, Index *index)
{
	const VamanaLayout *layout = index->memory.layout;
	size_t bytes = vamana_resident_record_bytes(layout);
	uint32_t most = vamana_graph_step_records(layout);
	bool is_taken = step(side, index, VAMANA_GRAPH_UPDATE, 0, 0);

	for (uint32_t i = MEMORY_STORE_CENTRES; is_taken && i-- > 0 && !vamana_layout_is_exact(layout);)
	{
		memcpy(side->buffer.query, memory_centre(&index->memory.store, i),
			   layout->dims * sizeof(float));
		is_taken = step(side, index, VAMANA_GRAPH_CENTRE, i, 0);
	}
	for (uint32_t node = 0; is_taken && node < SLOTS; node++)
	{
		side->buffer.names[node % most].node = node;
		memcpy((char *) side->buffer.vectors + node % most * bytes,
			   memory_node(&index->memory, node), vamana_node_size(layout));
		if ((node + 1) % most == 0 || node + 1 == SLOTS)
			is_taken = step(side, index, VAMANA_GRAPH_RECORDS, 0, node % most + 1);
	}
	memcpy(side->buffer.vectors, &(VamanaGraphExtent){VERTICES - 3, SLOTS},
		   sizeof(VamanaGraphExtent));
	return is_taken && step(side, index, VAMANA_GRAPH_PUBLISH, 0, 0);
}

/* Make every other row resident. */
static void
upload_vectors(Side *side, const Index *index)
{
	VamanaRequest request = index->request.about;
	VamanaFault fault;

	request.flags = VAMANA_REQUEST_CARRIES | VAMANA_REQUEST_KEEP;
	request.count = ROWS / 2;
	for (size_t i = 0; i < request.count; i++)
	{
		side->buffer.names[i] =
			(VamanaVectorName){2 * i, memory_node(&index->memory, 2 * i)->version};
		memcpy(side->buffer.vectors + i * request.key.dims, value_of(index, 2 * i),
			   request.key.dims * sizeof(float));
	}
	(void) vamana_batch_add(&side->batch, &request, &side->buffer);
	CHECK(vamana_batch_run(&side->batch, &fault));
}

/* Leave the queries' lists in the side's request buffer. */
static bool
search(Side *side, Index *index)
{
	CHECK(step(side, index, VAMANA_GRAPH_PLAN, 0, 0));
	memcpy(side->buffer.vectors, value_of(index, ROWS),
		   sizeof(float) * QUERIES * index->request.about.key.dims);
	return step(side, index, VAMANA_GRAPH_PUT, 0, QUERIES) &&
		   step(side, index, VAMANA_GRAPH_RUN, 0, QUERIES) &&
		   step(side, index, VAMANA_GRAPH_GET, 0, QUERIES);
}

static const VamanaFound *
list_of(const Side *side, const Index *index, size_t query)
{
	return side->buffer.lists + query * index->request.plan.width;
}

static const VamanaFound *
end_of(const VamanaFound *list)
{
	while (!vamana_ends_list(list->tag))
		list++;
	return list;
}

static const VamanaFound *
find_node(const VamanaFound *list, uint32_t node)
{
	for (; !vamana_ends_list(list->tag); list++)
		if ((list->tag & VAMANA_MAX_TAG) == node + 1)
			return list;
	return NULL;
}

static double
distance_to(const Index *index, uint32_t query, uint32_t node)
{
	const VamanaRequest *about = &index->request.about;

	return vamana_ordered_distance(about->metric, about->sum_order, value_of(index, ROWS + query),
								   value_of(index, node), about->key.dims);
}

/* How many of a query's nearest rows are in its list. */
static uint32_t
count_found(const Index *index, uint32_t query, const VamanaFound *list)
{
	VamanaFound nearest[RANK];
	uint32_t found = 0;

	for (uint32_t i = 0; i < RANK; i++)
		nearest[i] = (VamanaFound){INFINITY, 0};
	for (uint32_t node = 0; node < ROWS; node++)
		if (vamana_node_row(memory_node(&index->memory, node)) != VAMANA_NO_ROW)
			vamana_found_insert(nearest, RANK,
								(VamanaFound){distance_to(index, query, node), node});
	for (uint32_t i = 0; i < RANK; i++)
		found += find_node(list, (uint32_t) nearest[i].tag) != NULL;
	return found;
}

static void
check_lists(const Index *index)
{
	uint32_t found = 0;
	uint32_t bounds = 0;
	uint32_t too_high = 0;

	for (uint32_t query = 0; query < QUERIES; query++)
	{
		VamanaFound list[WIDTH];
		VamanaFault fault;

		if (!CHECK(vamana_graph_list_read(list, &tested.buffer, query, WIDTH, &fault)))
			return;
		CHECK(end_of(list)->tag == VAMANA_LIST_END);
		found += count_found(index, query, list);
		for (const VamanaFound *entry = list; !vamana_ends_list(entry->tag); entry++)
		{
			uint32_t node = (uint32_t) (entry->tag & VAMANA_MAX_TAG) - 1;
			bool is_resident = node % 2 == 0 && node / 2 < ROWS / 2;

			CHECK(is_resident == (entry->tag < VAMANA_UNMEASURED));
			CHECK(!is_resident || entry->key == distance_to(index, query, node));
			bounds += !is_resident;
			too_high += entry->key > distance_to(index, query, node);
		}
	}
	CHECK(found >= 0.97 * QUERIES * RANK);
	CHECK(too_high <= (vamana_layout_rotates(index->memory.layout) ? bounds / 50 : 0));
	for (uint32_t node = VERTICES; node < VERTICES + DUPLICATES; node++)
		CHECK(index->request.about.metric == VAMANA_INNER_PRODUCT ||
			  find_node(list_of(&tested, index, 0), node));
}

/* The devices add in different orders, so a near tie may now and then lead a search elsewhere. */
static void
check_twin_agrees(Index *index)
{
	uint32_t same = 0;

	CHECK(upload(&twin, index));
	upload_vectors(&twin, index);
	CHECK(search(&twin, index));
	for (uint32_t query = 0; query < QUERIES; query++)
	{
		const VamanaFound *own = list_of(&tested, index, query);
		const VamanaFound *other = list_of(&twin, index, query);
		bool is_same = end_of(own) - own == end_of(other) - other;

		for (const VamanaFound *entry = own; is_same && entry <= end_of(own); entry++)
		{
			const VamanaFound *match = vamana_ends_list(entry->tag)
										   ? end_of(other)
										   : find_node(other, (uint32_t) entry->tag - 1);

			is_same = match && fabs(match->key - entry->key) <= 1e-3 * (1 + fabs(entry->key));
		}
		same += is_same;
	}
	CHECK(same >= (vamana_metric_is_of_bits(index->request.about.metric) ? QUERIES : QUERIES - 2));
}

static void
lists_hold_the_nearest_rows_in_every_layout(void)
{
	for (size_t i = 0; i <= LAYOUT_COUNT; i++)
	{
		Index index;

		/* The last has its rows far from the origin. */
		open_index(&index, LAYOUTS[i % LAYOUT_COUNT], i < LAYOUT_COUNT ? 0 : 3e4F);
		index.request.about.flags = VAMANA_REQUEST_MEASURE;
		index.request.plan.goal = (VamanaGoal){0.05, 14, 14, 30, 80, 0.9, NAN};
		CHECK(upload(&tested, &index));
		upload_vectors(&tested, &index);
		CHECK(search(&tested, &index));
		check_lists(&index);
		check_twin_agrees(&index);
		memory_close(&index.memory);
	}
}

static void
note_vertex(void *context, const VamanaVisitedNode *vertex)
{
	(void) vertex;
	++*(uint32_t *) context;
}

/* With exact points and every row wanted, a list shows all that its search has found. */
static void
a_search_takes_the_steps_and_has_the_overlap_of_a_scans(void)
{
	VamanaConvergence convergence = {0};
	VamanaGraphPlan *plan;
	VamanaSearch *scan;
	Index index;

	open_index(&index, (VamanaLayout){1, VAMANA_L2, 12, 32, 6, 0, 0}, 0);
	memory_node(&index.memory, 0)->next = VAMANA_NONE;
	index.request.meta.extent_count = 0;
	plan = &index.request.plan;
	plan->rank = plan->first_list = 30;
	plan->longest_list = 31;
	scan = vamana_search_create(&index.memory.store, VAMANA_SEARCH_SIGMAS);
	CHECK(upload(&tested, &index));
	for (uint32_t query = 0; query < QUERIES; query += 4)
	{
		const VamanaFound *list = list_of(&tested, &index, query);
		VamanaKeyed nearest[60];
		uint32_t emitted = 0;
		double overlap;

		vamana_probe_set_point(scan->probe, value_of(&index, ROWS + query), 1);
		scan->context = &emitted;
		vamana_search_start(scan, ROWS, 1);
		CHECK(vamana_search_rows(scan, plan->first_list, SLOTS));
		vamana_convergence_inspect(&convergence, scan);
		overlap = vamana_overlap(&convergence, plan->rank);
		(void) vamana_search_nearest(scan, 0, nearest);
		(void) vamana_search_emit(scan, nearest[plan->rank - 1].key, note_vertex);

		/* A dead neighbour counts only for a scan. */
		plan->goal = (VamanaGoal){.miss = 0.05, .overlap = 0.8 * overlap};
		CHECK(search(&tested, &index) && end_of(list) - list == emitted);
		for (uint32_t i = 0; i < plan->rank; i++)
			CHECK(find_node(list, nearest[i].id));
		plan->goal.overlap = 1.001 * overlap;
		CHECK(search(&tested, &index) && list->tag == VAMANA_LIST_GIVEN_UP);
	}
	memory_close(&index.memory);
}

static void
a_search_says_what_it_had_no_room_for(void)
{
	VamanaFound copy[4];
	VamanaFault fault;
	Index index;

	open_index(&index, LAYOUTS[2], 0);
	CHECK(upload(&tested, &index));
	index.request.plan.width = 4;
	CHECK(search(&tested, &index));
	for (uint32_t query = 0; query < QUERIES; query++)
	{
		const VamanaFound *list = list_of(&tested, &index, query);

		CHECK(list[3].tag == VAMANA_LIST_END && list[3].key >= list[2].key);
		CHECK(query > 0 || list[3].key == list[2].key);
	}

	/* The backend takes no list that is out of order, or has no end. */
	tested.buffer.lists[5].key = -1;
	tested.buffer.lists[11].tag = 1;
	for (uint32_t query = 0; query < 3; query++)
		CHECK(vamana_graph_list_read(copy, &tested.buffer, query, 4, &fault) == (query == 0));

	index.request.plan.first_list = 300;
	index.request.plan.estimates = 1024;
	CHECK(search(&tested, &index) && list_of(&tested, &index, 1)->tag == VAMANA_LIST_NO_ROOM);
	memory_close(&index.memory);
}

/* Only that the device survives is certain. */
static void
records_of_any_bytes_are_searched_safely(void)
{
	Random random = {2, 0};

	for (size_t i = 0; i < LAYOUT_COUNT; i += 2)
	{
		Index index;

		open_index(&index, LAYOUTS[i], 0);
		for (uint32_t j = 0; j < 20 * SLOTS; j++)
			index.memory.records[random_bits(&random) % (ROWS * vamana_node_size(&LAYOUTS[i]))] =
				(char) random_bits(&random);
		index.request.plan.goal = (VamanaGoal){0.05, 3, 3, 30, 80, 0.9, NAN};
		CHECK(upload(&tested, &index) && search(&tested, &index));
		memory_close(&index.memory);
	}
}

static void
only_a_whole_copy_is_searched(void)
{
	VamanaGraphClient first;
	VamanaFault fault;
	Index index;

	open_index(&index, LAYOUTS[2], 0);
	CHECK(!search(&tested, &index) && !step(&tested, &index, VAMANA_GRAPH_GET, 0, 1));
	CHECK(upload(&tested, &index) && step(&tested, &index, VAMANA_GRAPH_RUN, 0, 1));

	/* A second backend's update ends the first's. */
	CHECK(step(&tested, &index, VAMANA_GRAPH_UPDATE, 0, 0));
	first = tested.client;
	CHECK(!step(&tested, &index, VAMANA_GRAPH_RUN, 0, 1));
	CHECK(step(&tested, &index, VAMANA_GRAPH_UPDATE, 0, 0));
	tested.client = first;
	CHECK(!step(&tested, &index, VAMANA_GRAPH_RECORDS, 0, 1));
	CHECK(upload(&tested, &index) && search(&tested, &index));

	index.request.first = QUERIES;
	CHECK(!vamana_graph_check(&index.request, &tested.client.planned, &fault));
	index.request.meta.slots = 1 << 30;
	CHECK(!upload(&tested, &index) && tested.reply.graph.number == 0);
	memory_close(&index.memory);
}

static void
a_graph_whose_centres_cannot_fit_is_refused_at_once(void)
{
	Index index;

	open_index(&index, LAYOUTS[0], 0);
	CHECK(upload(&tested, &index) && step(&tested, &index, VAMANA_GRAPH_UPDATE, 100, 0));
	CHECK(!step(&tested, &index, VAMANA_GRAPH_UPDATE, 100000, 0) && tested.reply.graph.number == 0);
	memory_close(&index.memory);
}

static void
a_page_is_held_only_once_all_its_records_have_come(void)
{
	const VamanaGraphPage *pages = tested.buffer.pages;
	Index index;

	open_index(&index, LAYOUTS[0], 0);
	index.request.page_slots = 2;
	CHECK(step(&tested, &index, VAMANA_GRAPH_UPDATE, 0, 0));
	for (uint32_t node = 0; node < 3; node++)
	{
		tested.buffer.names[node] = (VamanaVectorName){node, 7};
		tested.buffer.tags[node] = 9;
	}
	CHECK(step(&tested, &index, VAMANA_GRAPH_RECORDS, 0, 3));
	CHECK(step(&tested, &index, VAMANA_GRAPH_PAGES, 0, 3));
	CHECK(pages[0].is_held && pages[0].lsn == 9 && pages[0].generation == 7);
	CHECK(!pages[1].is_held && !pages[2].is_held);
	CHECK(!step(&tested, &index, VAMANA_GRAPH_PAGES, SLOTS / 2, 1));
	memory_close(&index.memory);
}

static int
run_graph_suite(const VamanaRerankDevice *device)
{
	static VamanaFault fault;
	VamanaGpuInfo info;

	if (!device->start(0, &info, &fault))
		check_skip_reason = fault.detail;
	else if (!vamana_batch_open(&tested.batch, device, 4 << 20, &fault) ||
			 !vamana_batch_open(&twin.batch, &vamana_rerank_cpu, 4 << 20, &fault))
	{
		printf("FAILED to open a batch: %s\n", fault.detail);
		return EXIT_FAILURE;
	}
	draw_points();
	RUN(lists_hold_the_nearest_rows_in_every_layout);
	RUN(a_search_takes_the_steps_and_has_the_overlap_of_a_scans);
	RUN(a_search_says_what_it_had_no_room_for);
	RUN(records_of_any_bytes_are_searched_safely);
	RUN(only_a_whole_copy_is_searched);
	RUN(a_graph_whose_centres_cannot_fit_is_refused_at_once);
	RUN(a_page_is_held_only_once_all_its_records_have_come);
	return check_exit_status();
}

#endif
