/*
 * A batch search of the index's resident graph.
 *
 * For each query the service returns a list of rows, with the distances of those that are resident
 * and lower bounds for the others.  The backend settles those lists (lists.h) whenever it would
 * otherwise wait for the service.
 *
 * A scan goes on searching where rows turn out to be invisible, or its bounds leave a doubt.  Here
 * such a query is searched for again, in a pass that serves a deeper rank.  One that only ran out
 * of room is first given more.
 */
#include "postgres.h"

#include "batch/lists.h"
#include "client/settings.h"
#include "core/beam.h"
#include "offload/graph.h"
#include "scan/effort.h"

/*
 * Each pass serves this many times the rank, and has room for this many times the estimates.
 *
 * A pass lasts as long as its hardest search, and a warp hops at a third of a core's speed.  So
 * fewer queries than `least` are left to scans, unless the GPU was asked for.  Those of the second
 * pass are all hard.
 */
static const struct
{
	uint32 rank;
	uint32 room;
	uint32 least;
} PASSES[VAMANA_GRAPH_PASSES] = {{1, 1, 1}, {1, 4, 4}, {2, 2, 16}, {8, 4, 16}};

/* A list has this many entries for each row of the rank, and this many more. */
#define WIDTH_PER_ROW 3
#define SPARE_WIDTH 50

/* A search has room for this many times the edges of its usual list, and this many more. */
#define ROOM_PER_EDGE 2
#define SPARE_ROOM 8192

/*
 * Other sessions wait for a launch, so it reads at most about this many bytes of codes.  A shorter
 * code than the least takes as long.
 */
#define LAUNCH_BYTES 1e11
#define LEAST_CODE_BYTES 512

typedef struct GraphSearch
{
	VamanaBatchSearch *batch;
	VamanaResidentGraph graph;
	VamanaLists *lists;
	VamanaWaiting waiting[VAMANA_GRAPH_PASSES]; /* a query joins each at most once */
	uint32 searched[VAMANA_GRAPH_PASSES];		/* how many of those */
	double seconds_settling;
} GraphSearch;

static VamanaGraphPlan
make_plan(const GraphSearch *search, uint32 pass, uint32 count)
{
	const VamanaIndex *index = &search->batch->index;
	const VamanaLayout *layout = &index->meta.layout;
	double slots = (double) index->blocks * index->nodes_per_page;
	VamanaGraphPlan plan = {.rank = Max(search->batch->k, VAMANA_FIRST_ROWS) * PASSES[pass].rank};
	VamanaEffort effort;
	double edges;
	double bytes;

	vamana_effort_choose(&effort, &index->meta, slots);
	plan.goal = vamana_effort_goal(&effort, plan.rank);
	plan.first_list = (uint32) ceil(
		Min(Max(vamana_effort_first_list(&effort, plan.rank), plan.rank), VAMANA_GRAPH_ESTIMATES));
	plan.longest_list = (uint32) Min(vamana_longest_list(slots, layout), VAMANA_GRAPH_ESTIMATES);
	edges = vamana_effort_usual_list(&effort, plan.rank) * layout->degree;
	plan.estimates = (uint32) Min((ROOM_PER_EDGE * edges + SPARE_ROOM) * PASSES[pass].room,
								  VAMANA_GRAPH_ESTIMATES);
	plan.width =
		Min((WIDTH_PER_ROW * plan.rank + SPARE_WIDTH) * PASSES[pass].room, VAMANA_GRAPH_WIDTH);
	bytes = (edges + index->meta.pending_slots) *
			(double) Max(vamana_filters_offset(layout), LEAST_CODE_BYTES);
	plan.queries = Min(count, vamana_graph_capacity(vamana_point_floats(layout), plan.width));
	plan.queries = (uint32) Min(plan.queries, ceil(LAUNCH_BYTES / bytes));
	return plan;
}

static bool
settle_some(void *context)
{
	GraphSearch *search = context;
	TimestampTz mark = GetCurrentTimestamp();
	bool has_settled = vamana_lists_settle(search->lists);

	search->seconds_settling += vamana_batch_lap(&mark);
	return has_settled;
}

static bool
launch(GraphSearch *search, VamanaQuery *const *queries, uint32 count)
{
	VamanaBatchSearch *batch = search->batch;
	Size floats = vamana_point_floats(&batch->index.meta.layout);
	uint32 most = vamana_request_buffer_capacity(floats);

	for (uint32 first = 0; first < count; first += most)
	{
		uint32 some = Min(most, count - first);

		for (uint32 i = 0; i < some; i++)
			memcpy(
				search->graph.request_buffer->vectors + i * floats,
				vamana_rows_floats(batch->measure.rows, &batch->index, queries[first + i]->value),
				floats * sizeof(float));
		vamana_rows_release(batch->measure.rows);
		if (!vamana_resident_step(&search->graph, VAMANA_GRAPH_PUT, first, some))
			return false;
	}
	return vamana_resident_run(&search->graph, count);
}

static bool
get_lists(GraphSearch *search, uint32 pass, VamanaQuery *const *queries, uint32 count)
{
	VamanaResidentGraph *graph = &search->graph;
	const VamanaGraphPlan *plan = &graph->request.plan;
	uint32 most = VAMANA_REQUEST_BUFFER_ENTRIES / plan->width;

	for (uint32 i = 0; i < count; i++)
	{
		if (i % most == 0 &&
			!vamana_resident_step(graph, VAMANA_GRAPH_GET, i, Min(most, count - i)))
			return false;
		if (!vamana_graph_list_read(vamana_lists_room(search->lists, plan->width),
									graph->request_buffer, i % most, plan->width, &graph->fault) ||
			!vamana_lists_add(search->lists, queries[i], pass, plan->rank, &graph->fault))
		{
			graph->has_failed = true;
			return vamana_connection_fail(graph->connection, &graph->fault);
		}
	}
	return true;
}

/* Search for the queries that have joined a pass since it last ran. */
static bool
run_pass(GraphSearch *search, uint32 pass)
{
	VamanaQuery *const *queries = search->waiting[pass].queries + search->searched[pass];
	uint32 count = search->waiting[pass].count - search->searched[pass];
	VamanaGraphPlan plan = search->graph.request.plan = make_plan(search, pass, count);
	TimestampTz mark = GetCurrentTimestamp();

	search->searched[pass] += count;
	if (plan.first_list >= plan.longest_list)
		return true;
	if (!vamana_resident_step(&search->graph, VAMANA_GRAPH_PLAN, 0, 0))
		return false;
	for (uint32 first = 0; first < count; first += plan.queries)
	{
		uint32 some = Min(plan.queries, count - first);

		if (!launch(search, queries + first, some) ||
			!get_lists(search, pass, queries + first, some))
			return false;
	}
	elog(DEBUG1, "searching for %u queries to rank %u took %.3f s", count, plan.rank,
		 vamana_batch_lap(&mark));
	return true;
}

/* Run the first pass that has queries, or else settle the lists.  Returns false after the last. */
static bool
go_on(GraphSearch *search)
{
	bool takes_any = vamana_rerank_device == VAMANA_CHOICE_GPU;
	bool has_settled = false;

	for (uint32 pass = 0; pass < VAMANA_GRAPH_PASSES; pass++)
		if (search->waiting[pass].count - search->searched[pass] >=
			(takes_any ? 1 : PASSES[pass].least))
			return run_pass(search, pass);
	while (settle_some(search))
		has_settled = true;
	return has_settled;
}

static bool
prepare(GraphSearch *search)
{
	VamanaIndex *index = &search->batch->index;
	VamanaRequest *about = &search->graph.request.about;
	VamanaSumOrder sum_order = vamana_index_sum_order(index);
	TimestampTz mark = GetCurrentTimestamp();

	if (!vamana_resident_open(&search->graph, index) || !vamana_resident_update(&search->graph))
		return false;
	if (sum_order.lanes > 0)
	{
		about->flags = VAMANA_REQUEST_MEASURE;
		about->sum_order = sum_order;
	}
	elog(DEBUG1, "updating the resident graph took %.3f s", vamana_batch_lap(&mark));
	return true;
}

void
vamana_batch_by_resident_graph(VamanaBatchSearch *batch)
{
	GraphSearch search = {.batch = batch};
	bool goes_on = prepare(&search);

	for (uint32 pass = 0; pass < VAMANA_GRAPH_PASSES; pass++)
		search.waiting[pass].queries = palloc(batch->count * sizeof(VamanaQuery *));
	for (uint32 i = 0; i < batch->count; i++)
		if (!batch->queries[i].is_done)
			search.waiting->queries[search.waiting->count++] = &batch->queries[i];
	search.lists = vamana_lists_open(batch, search.waiting);
	search.graph.meanwhile = (VamanaMeanwhile){settle_some, &search};
	while (goes_on)
		goes_on = go_on(&search);
	elog(DEBUG1, "visiting rows took %.3f s in all", search.seconds_settling);
	if (search.graph.has_failed)
		vamana_batch_report_failure(batch, &search.graph.fault);
}
