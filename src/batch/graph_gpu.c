/*
 * A batch search of the index's resident graph.
 *
 * For each query the service returns a list of rows, with the distances of those that are resident
 * and lower bounds for the others.  These are looked up in the table, nearest first, as a scan's
 * candidates are.  Meanwhile the GPU searches for the next queries.
 *
 * A scan goes on searching where rows turn out to be invisible, or its bounds leave a doubt.  Here
 * such a query is searched for again, in a pass that serves a deeper rank.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "batch/batch.h"
#include "batch/goal.h"
#include "client/settings.h"
#include "core/beam.h"
#include "offload/graph.h"

/* Each pass serves this many times the rank, and has room for this many times the estimates. */
static const struct
{
	uint32 rank;
	uint32 room;
} PASSES[] = {{1, 1}, {2, 2}, {8, 4}};

/* A list has this many entries for each row of the rank, and this many more. */
#define WIDTH_PER_ROW 3
#define SPARE_WIDTH 50

/* A search has room for this many times the edges of its usual list, and this many more. */
#define ROOM_PER_EDGE 2
#define SPARE_ROOM 8192

/* Other sessions wait for a launch, so it reads at most about this many bytes of codes. */
#define LAUNCH_BYTES 1e11

/* Fewer queries than this are left to scans, which take less time than one more pass. */
#define LEAST_LATER_PASS 8

typedef struct GraphSearch
{
	VamanaBatchSearch *batch;
	VamanaResidentGraph graph;
	VamanaQuery **queries; /* that this pass takes */
	uint32 count;
	uint32 left; /* the first of them that are for the next */
	VamanaFound *lists;
	uint64 gpu_rows;
	uint64 cpu_rows;
	double seconds_waited;
} GraphSearch;

static VamanaGraphPlan
make_plan(const GraphSearch *search, int pass)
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
	plan.longest_list =
		(uint32) Min(vamana_longest_list(slots, layout->degree), VAMANA_GRAPH_ESTIMATES);
	edges = vamana_effort_usual_list(&effort, plan.rank) * layout->degree;
	plan.estimates = (uint32) Min((ROOM_PER_EDGE * edges + SPARE_ROOM) * PASSES[pass].room,
								  VAMANA_GRAPH_ESTIMATES);
	plan.width =
		Min((WIDTH_PER_ROW * plan.rank + SPARE_WIDTH) * PASSES[pass].room, VAMANA_GRAPH_WIDTH);
	bytes = (edges + index->meta.pending_slots) * (double) vamana_filters_offset(layout);
	plan.queries =
		Min(search->count, vamana_graph_capacity(vamana_point_floats(layout), plan.width));
	plan.queries = (uint32) Min(plan.queries, ceil(LAUNCH_BYTES / bytes));
	return plan;
}

static bool
take_step(GraphSearch *search, VamanaGraphStep step, uint32 first, uint32 count)
{
	TimestampTz mark = GetCurrentTimestamp();
	bool is_taken;

	vamana_rows_release(search->batch->measure.rows);
	is_taken = step == VAMANA_GRAPH_RUN ? vamana_resident_run(&search->graph, count)
										: vamana_resident_step(&search->graph, step, first, count);
	search->seconds_waited += vamana_batch_lap(&mark);
	return is_taken;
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
		if (!take_step(search, VAMANA_GRAPH_PUT, first, some))
			return false;
	}
	return count == 0 || take_step(search, VAMANA_GRAPH_RUN, 0, count);
}

static bool
reject_reply(GraphSearch *search)
{
	search->graph.has_failed = true;
	return vamana_connection_fail(search->graph.connection, &search->graph.fault);
}

/* The copy may be newer than the table's size as it was last read. */
static bool
rows_can_exist(VamanaBatchSearch *batch, const VamanaFound *list, VamanaFault *fault)
{
	for (; !vamana_ends_list(list->tag); list++)
	{
		if (vamana_batch_can_exist(batch, list->tag & VAMANA_MAX_TAG))
			continue;
		batch->index.heap_blocks = RelationGetNumberOfBlocks(batch->table);
		if (!vamana_batch_can_exist(batch, list->tag & VAMANA_MAX_TAG))
			return vamana_fail(fault, VAMANA_BAD_MESSAGE,
							   "The engine named a row that is not in the table.");
	}
	return true;
}

static bool
get_lists(GraphSearch *search, uint32 count)
{
	VamanaResidentGraph *graph = &search->graph;
	Size width = graph->request.plan.width;
	uint32 most = VAMANA_REQUEST_BUFFER_ENTRIES / width;

	for (uint32 i = 0; i < count; i++)
	{
		VamanaFound *list = search->lists + i * width;

		if (i % most == 0 && !take_step(search, VAMANA_GRAPH_GET, i, Min(most, count - i)))
			return false;
		if (!vamana_graph_list_read(list, graph->request_buffer, i % most, width, &graph->fault) ||
			!rows_can_exist(search->batch, list, &graph->fault))
			return reject_reply(search);
	}
	return true;
}

static void
prefetch_rows(const VamanaBatchSearch *batch, const VamanaFound *list)
{
	uint64 rows[VAMANA_MAX_K];
	uint32 count = 0;

	for (; count < batch->k && !vamana_ends_list(list[count].tag); count++)
		rows[count] = list[count].tag & VAMANA_MAX_TAG;
	vamana_rows_prefetch(batch->measure.rows, rows, count);
}

/* A row may be found twice: as pending, and by an edge of a segment that is being merged. */
static void
offer_once(const VamanaBatchSearch *batch, VamanaQuery *query, double key, uint64 row)
{
	for (uint32 i = 0; i < batch->k && query->hits[i].key <= key; i++)
		if (query->hits[i].tag == vamana_batch_tag(batch, row))
			return;
	vamana_batch_offer(batch, query, key, row);
}

/* Whether the zero vectors, which are in no graph, could come as early as this. */
static bool
zeros_may_come(const VamanaMeta *meta, double key)
{
	return meta->layout.metric == VAMANA_INNER_PRODUCT && key >= 0 &&
		   BlockNumberIsValid(meta->side_list_first[VAMANA_SIDE_LIST_ZERO]);
}

/* Take a query's hits from its list.  Returns whether a deeper search should be tried. */
static bool
settle(GraphSearch *search, VamanaQuery *query, const VamanaFound *list)
{
	VamanaBatchSearch *batch = search->batch;
	const VamanaFound *kth = &query->hits[batch->k - 1];
	uint32 may_drop = search->graph.request.plan.rank - batch->k;

	CHECK_FOR_INTERRUPTS();
	vamana_hits_clear(query->hits, batch->k);
	batch->measure.query = query->value;
	for (; !vamana_ends_list(list->tag); list++)
	{
		uint64 row = list->tag & VAMANA_MAX_TAG;
		bool is_measured = row == list->tag;
		double key = list->key;

		if (key > kth->key)
			continue;
		if (is_measured ? vamana_rows_visible(batch->measure.rows, row)
						: vamana_measure_row(&batch->measure, row, &key))
			offer_once(batch, query, key, vamana_rows_found(batch->measure.rows));
		else if (may_drop-- == 0)
			return true;
		search->gpu_rows += is_measured;
		search->cpu_rows += !is_measured;
	}
	if (list->tag != VAMANA_LIST_END)
		return list->tag == VAMANA_LIST_NO_ROOM;
	query->is_done = kth->key < list->key && !zeros_may_come(&batch->index.meta, kth->key);
	return !(kth->key < list->key);
}

static bool
run_pass(GraphSearch *search, int pass)
{
	VamanaGraphPlan plan = search->graph.request.plan = make_plan(search, pass);
	uint32 count = Min(plan.queries, search->count);
	TimestampTz mark = GetCurrentTimestamp();

	search->left = 0;
	search->seconds_waited = 0;
	if (plan.first_list >= plan.longest_list)
		return true;
	search->lists = palloc((Size) plan.queries * plan.width * sizeof(VamanaFound));
	if (!take_step(search, VAMANA_GRAPH_PLAN, 0, 0) || !launch(search, search->queries, count))
		return false;
	for (uint32 first = 0, next; first < search->count; first += count, count = next)
	{
		next = Min(plan.queries, search->count - first - count);
		if (!get_lists(search, count) || !launch(search, search->queries + first + count, next))
			return false;
		for (Size i = 0; i < count; i++)
		{
			VamanaQuery *query = search->queries[first + i];

			if (i + 1 < count)
				prefetch_rows(search->batch, search->lists + (i + 1) * plan.width);
			if (settle(search, query, search->lists + i * plan.width))
				search->queries[search->left++] = query;
		}
	}
	pfree(search->lists);
	elog(DEBUG1, "searching for %u queries to rank %u took %.3f s (%.3f s waiting for the service)",
		 search->count, plan.rank, vamana_batch_lap(&mark), search->seconds_waited);
	return true;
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
	GraphSearch search = {.batch = batch, .queries = palloc(batch->count * sizeof(VamanaQuery *))};
	uint32 least = vamana_rerank_device == VAMANA_CHOICE_GPU ? 1 : LEAST_LATER_PASS;
	bool goes_on = prepare(&search);

	for (uint32 i = 0; i < batch->count; i++)
		if (!batch->queries[i].is_done)
			search.queries[search.count++] = &batch->queries[i];
	for (int pass = 0; goes_on && pass < (int) lengthof(PASSES); pass++)
	{
		goes_on = run_pass(&search, pass) && search.left >= least;
		search.count = search.left;
	}
	vamana_service_count(VAMANA_COUNT_GPU_ROWS, search.gpu_rows);
	vamana_service_count(VAMANA_COUNT_CPU_ROWS, search.cpu_rows);
	if (search.graph.has_failed)
		vamana_batch_report_failure(batch, &search.graph.fault);
}
