/*
 * An ordered scan, from the access method's callbacks down:
 *
 * - this file compiles the scan keys, and puts the rows that are outside the graph in their places:
 *   zero vectors among the others by their distance, and NULLs first or last;
 * - rerank.c measures candidate rows by the operator, and returns them nearest first;
 * - candidates.c finds those by Vamana's GreedySearch on the codes (core/search.c), or by a sweep.
 *
 * The query goes down once, at the start.  Each fetch brings back a row and the work done so far.
 * Between calls a scan holds no lock and no pin.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "pgstat.h"
#include "utils/float.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "scan/arena.h"
#include "scan/control.h"
#include "scan/rerank.h"
#include "scan/scan.h"
#include "storage/options.h"
#include "storage/side_list.h"
#include "storage/sweep.h"

typedef enum Stage
{
	STAGE_START,
	STAGE_FIRST_NULLS,
	STAGE_ORDERED,
	STAGE_UNORDERED, /* the query is NULL or has no direction, so all distances are the same */
	STAGE_ZEROS,
	STAGE_NULLS,
	STAGE_END
} Stage;

typedef struct OrderedScan
{
	MemoryContext memory;
	MemoryContext query_memory;
	VamanaGraph *graph;
	VamanaRows *rows;
	VamanaReranker *reranker;

	VamanaFilter filter;
	VamanaScanControl *control;
	VamanaScanControl own_control; /* unless the plan has given it one */
	ScanKey order;
	FmgrInfo function; /* its operator's, whose own memory lasts for one query */
	Stage stage;
	bool ordered;
	double distance;
	uint64 returned;
	uint32 batch_rows; /* or 0 outside a batch */
	uint32 excluded;
	VamanaSweep *sweep;
	VamanaSideListCursor *side_list;

	VamanaScanWork work;
	VamanaScanWork earlier_work; /* before the last rescan */
} OrderedScan;

/* Kept for vamana_gpu_last_scan(), which is called after the scan has ended. */
static VamanaScanWork last_scan_work;

IndexScanDesc
vamana_begin_scan(Relation rel, int key_count, int order_count)
{
	IndexScanDesc scan = RelationGetIndexScan(rel, key_count, order_count);
	OrderedScan *state = palloc0(sizeof(OrderedScan));

	state->memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu scan", ALLOCSET_DEFAULT_SIZES);
	state->query_memory =
		AllocSetContextCreate(state->memory, "vamana_gpu query", ALLOCSET_SMALL_SIZES);
	state->excluded = VAMANA_NONE;
	state->own_control = vamana_default_control;
	state->control = &state->own_control;
	state->order = scan->orderByData;
	scan->opaque = state;
	scan->xs_orderbyvals = palloc0(Max(order_count, 1) * sizeof(Datum));
	scan->xs_orderbynulls = palloc0(Max(order_count, 1) * sizeof(bool));
	return scan;
}

void
vamana_rescan(IndexScanDesc scan, ScanKey keys, int key_count, ScanKey orders, int order_count)
{
	OrderedScan *state = scan->opaque;

	if (keys && scan->numberOfKeys > 0)
		memmove(scan->keyData, keys, scan->numberOfKeys * sizeof(ScanKeyData));
	if (orders && scan->numberOfOrderBys > 0)
	{
		memmove(scan->orderByData, orders, scan->numberOfOrderBys * sizeof(ScanKeyData));
		state->control = vamana_control_take(scan->orderByData);
		if (state->control == NULL)
			state->control = &state->own_control;
	}
	state->stage = STAGE_START;
	state->returned = 0;
	state->side_list = NULL;
	state->earlier_work = vamana_scan_work(scan);
	state->work = (VamanaScanWork){0};
	MemoryContextReset(state->query_memory);
}

/* The table and the snapshot are known only from the first fetch on. */
static void
open_index(IndexScanDesc scan, OrderedScan *state)
{
	if (scan->numberOfOrderBys != 1 || scan->heapRelation == NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("index \"%s\" can only be scanned in order of one distance",
							   RelationGetRelationName(scan->indexRelation))));

	/* With no pin held, only MVCC hides a row that has taken over a removed one's TID. */
	if (!IsMVCCSnapshot(scan->xs_snapshot))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("index \"%s\" can only be scanned with an MVCC snapshot",
							   RelationGetRelationName(scan->indexRelation))));

	state->graph = vamana_graph_open(scan->indexRelation);
	state->graph->memory = vamana_arena_take();
	vamana_index_set_heap(&state->graph->index, scan->heapRelation);
	state->rows =
		vamana_rows_open(scan->indexRelation, scan->heapRelation, scan->xs_snapshot, false);
	state->reranker = vamana_reranker_create(state->graph, state->rows);
}

static void
enter_list(OrderedScan *state, VamanaSideList list)
{
	if (state->side_list == NULL)
		state->side_list = MemoryContextAlloc(state->query_memory, sizeof(VamanaSideListCursor));
	vamana_side_list_open(&state->graph->index, list, state->side_list);
	if (list == VAMANA_SIDE_LIST_ZERO)
		state->stage = STAGE_ZEROS;
	else
		state->stage = state->filter.limit.takes_nulls ? STAGE_NULLS : STAGE_END;
}

/* A batch sorts the rows itself. */
static VamanaOrdering
ordering_of(const OrderedScan *state)
{
	if (state->batch_rows > 0)
		return (VamanaOrdering){.expected = state->batch_rows, .returns_late = true};
	return vamana_control_ordering(state->control);
}

static void
start_graph(OrderedScan *state)
{
	const VamanaScanControl *control = state->control;
	ScanKey key = state->order;

	/*
	 * max_scan_rows counts the rows that the plan's filter drops, so the executor must see them
	 * all.
	 */
	bool may_drop = vamana_max_scan_rows == 0;

	state->ordered = false;
	if (!(key->sk_flags & SK_ISNULL))
	{
		VamanaScanQuery query = {.function = &state->function,
								 .filter = &state->filter,
								 .pushdown = may_drop ? control->pushdown : NULL,
								 .excluded = state->excluded,
								 .ordering = ordering_of(state),
								 .sort = &control->sort,
								 .sources =
									 may_drop && state->graph->index.heap ? control->sources : NIL};

		fmgr_info_copy(&state->function, &key->sk_func, state->query_memory);
		MemoryContextSwitchTo(state->query_memory);
		query.value = PointerGetDatum(PG_DETOAST_DATUM(key->sk_argument));
		MemoryContextSwitchTo(state->memory);
		state->ordered = vamana_reranker_start(state->reranker, &query);
	}

	state->stage = state->ordered ? STAGE_ORDERED : STAGE_UNORDERED;
	if (state->ordered)
		return;
	state->distance = vamana_metric_is_product(state->graph->index.meta.layout.metric) &&
							  !(key->sk_flags & SK_ISNULL)
						  ? 0
						  : get_float8_nan();
	state->sweep = MemoryContextAlloc(state->query_memory, sizeof(VamanaSweep));
	vamana_sweep_open(state->sweep, &state->graph->index, NULL, VAMANA_SWEEP_UNPINNED);
	if (!vamana_is_within(&state->filter.limit, isnan(state->distance) ? VAMANA_NAN_KEY : 0))
		state->stage = STAGE_END;
}

static void
start(IndexScanDesc scan, OrderedScan *state)
{
	bool possible;

	if (state->graph == NULL)
		open_index(scan, state);
	else
		vamana_index_refresh(&state->graph->index);

	pgstat_count_index_scan(scan->indexRelation);
#if PG_VERSION_NUM >= 180000
	if (scan->instrument)
		scan->instrument->nsearches++;
#endif

	MemoryContextSwitchTo(state->query_memory);
	possible = vamana_filter_compile(&state->filter, &state->graph->index, scan->keyData,
									 scan->numberOfKeys, state->control->skipped_keys,
									 state->control->limit);
	MemoryContextSwitchTo(state->memory);

	if (!possible || state->control->is_empty)
		state->stage = STAGE_END;
	else if (!state->filter.takes_vectors)
		enter_list(state, VAMANA_SIDE_LIST_NULL);
	else if (state->control->sort.nulls_first && state->filter.limit.takes_nulls)
	{
		enter_list(state, VAMANA_SIDE_LIST_NULL);
		state->stage = STAGE_FIRST_NULLS;
		state->filter.limit.takes_nulls = false;
	}
	else
		start_graph(state);
}

static bool
step_unordered(OrderedScan *state, ItemPointerData *tid)
{
	uint32 node = vamana_sweep_row(state->sweep);
	const VamanaNode *record;

	if (node == VAMANA_NONE)
	{
		enter_list(state, VAMANA_SIDE_LIST_ZERO);
		return false;
	}
	record = vamana_sweep_node(state->sweep, node);
	*tid = vamana_row_to_tid(vamana_node_row(record));
	return vamana_filter_passes(&state->filter, vamana_node_values(&state->graph->index, record));
}

static bool
step_ordered(OrderedScan *state, ItemPointerData *tid)
{
	uint64 row = vamana_reranker_next(state->reranker, &state->distance);

	state->work = vamana_reranker_work(state->reranker);
	state->control->list_size = Max(state->control->list_size, state->work.list_size);
	*tid = vamana_row_to_tid(row);
	if (row != VAMANA_NO_ROW && row != VAMANA_ZERO_ROWS)
		return true;
	enter_list(state, row == VAMANA_ZERO_ROWS ? VAMANA_SIDE_LIST_ZERO : VAMANA_SIDE_LIST_NULL);

	/* No row that is still to come has a distance, so none can stand in for a skipped one. */
	if (state->stage != STAGE_ZEROS || isnan(state->distance))
		state->control->lost_rows = vamana_reranker_has_skipped(state->reranker);
	return false;
}

/* Take this stage's next row, or else go on to the next stage.  Returns whether a row passed. */
static bool
step(OrderedScan *state, ItemPointerData *tid)
{
	switch (state->stage)
	{
		case STAGE_ORDERED:
			return step_ordered(state, tid);

		case STAGE_UNORDERED:
			return step_unordered(state, tid);

		default:
			if (vamana_side_list_next(&state->graph->index, state->side_list, tid))
				return vamana_filter_passes(&state->filter, state->side_list->values);
			if (state->stage == STAGE_NULLS)
				state->stage = STAGE_END;
			else if (state->stage == STAGE_FIRST_NULLS)
				start_graph(state);
			else if (state->ordered)
				state->stage = STAGE_ORDERED;
			else
				enter_list(state, VAMANA_SIDE_LIST_NULL);
			return false;
	}
}

bool
vamana_get_tuple(IndexScanDesc scan, ScanDirection direction)
{
	OrderedScan *state = scan->opaque;
	MemoryContext outer = MemoryContextSwitchTo(state->memory);
	bool found = false;

	if (state->stage == STAGE_START)
		start(scan, state);
	if (vamana_max_scan_rows > 0 && state->batch_rows == 0 &&
		state->returned >= (uint64) vamana_max_scan_rows)
		state->stage = STAGE_END;
	while (!found && state->stage != STAGE_END)
		found = step(state, &scan->xs_heaptid);
	MemoryContextSwitchTo(outer);

	last_scan_work = state->work;
	state->returned += found;
	scan->xs_recheck = state->filter.hashed;
	scan->xs_recheckorderby = false;
	scan->xs_orderbyvals[0] = Float8GetDatum(state->distance);
	scan->xs_orderbynulls[0] = state->stage == STAGE_NULLS || state->stage == STAGE_FIRST_NULLS ||
							   (scan->orderByData->sk_flags & SK_ISNULL);
	return found;
}

double
vamana_scan_lower_bound(IndexScanDesc scan)
{
	const OrderedScan *state = scan->opaque;

	return state->stage == STAGE_ORDERED ? vamana_reranker_lower_bound(state->reranker) : -INFINITY;
}

void
vamana_scan_for_batch(IndexScanDesc scan, uint32 k, uint32 excluded)
{
	OrderedScan *state = scan->opaque;

	state->batch_rows = k;
	state->excluded = excluded;
}

VamanaScanWork
vamana_scan_work(IndexScanDesc scan)
{
	const OrderedScan *state = scan->opaque;

	return vamana_work_sum(&state->earlier_work, &state->work);
}

VamanaScanWork
vamana_last_scan_work(void)
{
	return last_scan_work;
}

void
vamana_end_scan(IndexScanDesc scan)
{
	OrderedScan *state = scan->opaque;

	if (state->reranker)
	{
		vamana_reranker_stop(state->reranker);
		vamana_rows_close(state->rows);
		vamana_arena_return(state->graph->memory);
	}
	MemoryContextDelete(state->memory);
	pfree(state);
}
