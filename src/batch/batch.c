#include "postgres.h"

#include "access/genam.h"
#include "access/relscan.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "batch/batch.h"
#include "client/process.h"
#include "client/settings.h"
#include "core/beam.h"
#include "offload/graph.h"
#include "offload/upload.h"
#include "pg/compat.h"
#include "scan/effort.h"
#include "scan/scan.h"
#include "storage/opclass.h"
#include "storage/options.h"
#include "storage/side_list.h"

/* The most hits of a group: 16 MB. */
#define GROUP_HITS (1 << 20)

/*
 * Rough microseconds, for a row and for each of its floats.  They need only tell apart methods
 * whose costs differ severalfold.
 */
#define COST(row, floats, per_float) ((row) + (floats) * (per_float))
#define ESTIMATE_COST(floats) COST(0.03, floats, 6e-5)
#define LONE_READ_COST(floats) COST(2, floats, 0.008)
#define ORDERED_READ_COST(floats) COST(1, floats, 0.003)
#define OPERATOR_COST(floats) COST(0.02, floats, 1.5e-4)
#define GPU_PAIR_COST(floats) COST(2e-6, floats, 1e-8)
#define NO_PRODUCT_FACTOR 10
#define NAMING_COST 0.12
#define KNN_COST 5e3
#define SERVICE_START_COST 5e5
#define GPU_ESTIMATE_COST(floats) COST(3e-4, floats, 5e-7)
#define GPU_HOP_COST 20 /* for each place of a list, however few the queries */
#define VISIT_COST 0.6
#define PAGE_READ_COST 0.5
#define PAGE_SEND_COST 6

void
vamana_batch_check_k(int32 k)
{
	if (k < 1 || k > VAMANA_MAX_K)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("k must be between 1 and %d", VAMANA_MAX_K), errdetail("It is %d.", k),
				 errhint("For more rows, use ORDER BY with a LIMIT.")));
}

VamanaBatchSearch *
vamana_batch_begin(Relation rel, Relation heap, int32 k, uint32 total)
{
	VamanaBatchSearch *batch = palloc0(sizeof(VamanaBatchSearch));
	VamanaFound *hits;

	vamana_batch_check_k(k);
	vamana_index_open(rel, &batch->index);
	vamana_index_set_heap(&batch->index, heap);
	batch->table = heap;
	batch->snapshot = GetActiveSnapshot();
	fmgr_info(get_opcode(vamana_distance_operator(rel)), &batch->function);
	batch->measure = (VamanaMeasure){.index = &batch->index,
									 .rows = vamana_rows_open(rel, heap, batch->snapshot, false),
									 .function = &batch->function};
	batch->k = k;
	batch->capacity = Min(Min(Max(total, 1), GROUP_HITS / batch->k),
						  vamana_knn_capacity(vamana_point_floats(&batch->index.meta.layout), 1));
	batch->queries = palloc(batch->capacity * sizeof(VamanaQuery));
	hits = palloc((Size) batch->capacity * k * sizeof(VamanaFound));
	for (Size i = 0; i < batch->capacity; i++)
		batch->queries[i].hits = hits + i * k;

	/*
	 * An exact search depends on every row, and reads few of them.  The index's lock is for a row
	 * that is in the table already, but not yet in the index.
	 */
	PredicateLockRelation(heap, batch->snapshot);
	PredicateLockRelation(rel, batch->snapshot);
	return batch;
}

void
vamana_batch_end(VamanaBatchSearch *batch)
{
	vamana_rows_close(batch->measure.rows);
}

static void
name_query(void *number)
{
	errcontext("query %d of the batch", *(int *) number);
}

void
vamana_batch_check_array(Relation rel, ArrayType *queries)
{
	const uint8 *present = ARR_NULLBITMAP(queries);

	if (type_is_array(rel->rd_opcintype[0]))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot search index \"%s\" in a batch", RelationGetRelationName(rel)),
				 errdetail("Each of its queries is itself an array."),
				 errhint("Put the queries in a table, and use a LATERAL join.")));
	if (ARR_ELEMTYPE(queries) != rel->rd_opcintype[0])
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("queries of type %s cannot search index \"%s\"",
							   format_type_be(ARR_ELEMTYPE(queries)), RelationGetRelationName(rel)),
						errhint("Give an array of %s.", format_type_be(rel->rd_opcintype[0]))));
	for (int i = 0, count = present ? ArrayGetNItems(ARR_NDIM(queries), ARR_DIMS(queries)) : 0;
		 i < count; i++)
		if (att_isnull(i, present))
			ereport(ERROR,
					(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("query %d is null", i + 1),
					 errhint("Leave the nulls out of the array.")));
}

void
vamana_batch_check_queries(VamanaBatchSearch *batch, ArrayType *queries)
{
	ArrayIterator iterator = array_create_iterator(queries, 0, NULL);
	int number = 1;
	ErrorContextCallback context = {error_context_stack, name_query, &number};
	Datum value;
	bool is_null;

	vamana_batch_check_array(batch->index.rel, queries);
	error_context_stack = &context;
	for (; array_iterate(iterator, &value, &is_null); number++)
	{
		CHECK_FOR_INTERRUPTS();
		(void) vamana_rows_floats(batch->measure.rows, &batch->index, value);
		vamana_rows_release(batch->measure.rows);
	}
	error_context_stack = context.previous;
}

VamanaQuery *
vamana_batch_ask(VamanaBatchSearch *batch, Datum value)
{
	VamanaQuery *query = &batch->queries[batch->count++];

	*query = (VamanaQuery){value, query->hits, false, VAMANA_NO_ROW, VAMANA_NONE};
	return query;
}

void
vamana_batch_measure(VamanaBatchSearch *batch, VamanaQuery *query, uint64 row)
{
	double key;

	batch->measure.query = query->value;
	if (vamana_measure_row(&batch->measure, row, &key))
		vamana_batch_offer(batch, query, key, vamana_rows_found(batch->measure.rows));
}

void
vamana_batch_list_zeros(VamanaBatchSearch *batch, VamanaSorter *sorter)
{
	VamanaSideListCursor cursor;
	ItemPointerData tid;

	vamana_side_list_open(&batch->index, VAMANA_SIDE_LIST_ZERO, &cursor);
	while (vamana_side_list_next(&batch->index, &cursor, &tid))
		vamana_put_by_row(sorter, vamana_tid_to_row(&tid), VAMANA_NONE, 0);
}

/* Take k rows from a scan, and then any that may tie with the last. */
static void
scan_for(VamanaBatchSearch *batch, IndexScanDesc scan, VamanaQuery *query)
{
	const VamanaFound *last = &query->hits[batch->k - 1];
	ItemPointer tid;

	while ((tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (!scan->xs_orderbynulls[0])
			vamana_batch_measure(batch, query, vamana_tid_to_row(tid));
		else if (last->tag < VAMANA_NULL_TAG)
			break;
		else if (vamana_rows_visible(batch->measure.rows, vamana_tid_to_row(tid)))
			vamana_found_insert(query->hits, batch->k, vamana_batch_null_hit(batch));
		if (vamana_scan_lower_bound(scan) > last->key)
			break;
	}
}

void
vamana_batch_by_scans(VamanaBatchSearch *batch)
{
	Relation rel = batch->index.rel;
	IndexScanDesc scan = vamana_index_beginscan(batch->table, rel, batch->snapshot, 0, 1);
	ScanKeyData key;

	ScanKeyEntryInitializeWithInfo(&key, SK_ORDER_BY, 1, VAMANA_DISTANCE_STRATEGY, InvalidOid,
								   InvalidOid, &batch->function, 0);
	for (VamanaQuery *query = batch->queries; query < batch->queries + batch->count; query++)
	{
		if (query->is_done)
			continue;
		key.sk_argument = query->value;
		index_rescan(scan, NULL, 0, &key, 1);
		vamana_scan_for_batch(scan, batch->k, query->own_node);
		vamana_hits_clear(query->hits, batch->k);
		scan_for(batch, scan, query);
		query->is_done = true;
	}
	index_endscan(scan);
}

static double
slots_of(const VamanaIndex *index)
{
	return (double) index->blocks * index->nodes_per_page;
}

double
vamana_batch_usual_list(const VamanaBatchSearch *batch, double rank)
{
	VamanaEffort effort;

	vamana_effort_choose(&effort, &batch->index.meta, slots_of(&batch->index));
	return vamana_effort_usual_list(&effort, rank);
}

static uint32
count_left(const VamanaBatchSearch *batch)
{
	uint32 left = 0;

	for (uint32 i = 0; i < batch->count; i++)
		left += !batch->queries[i].is_done;
	return left;
}

static double
estimates_of_search(const VamanaBatchSearch *batch)
{
	const VamanaMeta *meta = &batch->index.meta;

	return Min(vamana_batch_usual_list(batch, batch->k) * meta->layout.degree + meta->pending_slots,
			   slots_of(&batch->index));
}

static double
cost_by_scans(const VamanaBatchSearch *batch, double floats)
{
	return count_left(batch) * (estimates_of_search(batch) * ESTIMATE_COST(floats) +
								2 * batch->k * LONE_READ_COST(floats));
}

static double
cost_on_cpu(const VamanaBatchSearch *batch, double floats)
{
	return slots_of(&batch->index) *
		   (ORDERED_READ_COST(floats) + count_left(batch) * OPERATOR_COST(floats));
}

static double
share_missing(const VamanaIndex *index)
{
	VamanaRequest request = vamana_request_for(index);

	return 1 - vamana_service_residence(&request.key);
}

/* What either search on the GPU costs before and after its own work. */
static double
cost_of_service(const VamanaBatchSearch *batch)
{
	return (vamana_service_running() ? 0 : SERVICE_START_COST) + KNN_COST +
		   (double) count_left(batch) * batch->k * VISIT_COST;
}

static double
cost_on_gpu(const VamanaBatchSearch *batch, double floats)
{
	double pair = GPU_PAIR_COST(floats) *
				  (batch->index.meta.layout.metric > VAMANA_INNER_PRODUCT ? NO_PRODUCT_FACTOR : 1);

	if (vamana_rerank_device == VAMANA_CHOICE_CPU || batch->has_lost_service)
		return INFINITY;
	return cost_of_service(batch) +
		   slots_of(&batch->index) *
			   (NAMING_COST + share_missing(&batch->index) * ORDERED_READ_COST(floats) +
				count_left(batch) * pair);
}

/* Once the graph is resident. */
static double
cost_by_resident_graph(const VamanaBatchSearch *batch, double floats)
{
	return cost_of_service(batch) + vamana_batch_usual_list(batch, batch->k) * GPU_HOP_COST +
		   count_left(batch) *
			   (estimates_of_search(batch) * GPU_ESTIMATE_COST(floats) +
				share_missing(&batch->index) * 2 * batch->k * LONE_READ_COST(floats));
}

static double
cost_of_update(VamanaIndex *index)
{
	VamanaUpdateWork work = vamana_resident_work(index);

	return work.read * PAGE_READ_COST + work.sent * PAGE_SEND_COST;
}

/*
 * An update of the resident graph also serves later batches.  So it is made once the session's
 * batches of this index would have saved its cost between them.
 */
static bool
prefers_resident_graph(VamanaBatchSearch *batch, double floats)
{
	static Oid last_index;
	static double forgone;
	VamanaIndex *index = &batch->index;
	double saving;

	if (vamana_rerank_device == VAMANA_CHOICE_CPU || batch->has_lost_service ||
		!vamana_graph_may_be_resident(index) ||
		vamana_batch_usual_list(batch, batch->k) >=
			vamana_longest_list(slots_of(index) - index->meta.pending_slots, &index->meta.layout))
		return false;
	if (vamana_rerank_device == VAMANA_CHOICE_GPU)
		return true;

	saving = fmin(fmin(cost_by_scans(batch, floats), cost_on_cpu(batch, floats)),
				  cost_on_gpu(batch, floats)) -
			 cost_by_resident_graph(batch, floats);
	if (saving <= 0)
		return false;
	forgone = saving + (last_index == RelationGetRelid(index->rel) ? forgone : 0);
	last_index = RelationGetRelid(index->rel);
	if (forgone < cost_of_update(index))
		return false;
	forgone = 0;
	return true;
}

void
vamana_batch_report_failure(VamanaBatchSearch *batch, const VamanaFault *fault)
{
	batch->has_lost_service = true;
	vamana_service_count(VAMANA_COUNT_FAILURES, 1);
	ereport(vamana_rerank_device == VAMANA_CHOICE_GPU ? ERROR : LOG_SERVER_ONLY,
			(vamana_fault_errcode(fault), errmsg("could not search on the GPU"),
			 errdetail("%s", fault->detail),
			 vamana_fault_errhint(fault, "vamana_gpu.rerank_device")));
}

/* Run one method on the queries that are left.  Its memory and its connection end with it. */
static void
run_method(VamanaBatchSearch *batch, void (*method)(VamanaBatchSearch *batch), const char *name)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	uint32 left = count_left(batch);
	TimestampTz mark = GetCurrentTimestamp();

	if (left > 0)
	{
		method(batch);
		elog(DEBUG1, "answered %u queries %s (%.3f s)", left - count_left(batch), name,
			 vamana_batch_lap(&mark));
	}
	vamana_rows_release(batch->measure.rows);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

void
vamana_batch_answer(VamanaBatchSearch *batch, bool exact)
{
	double floats = vamana_point_floats(&batch->index.meta.layout);
	double by_scans;
	double on_cpu;

	(void) vamana_index_blocks(&batch->index);
	exact |= vamana_wants_exact_scans();
	if (!exact && prefers_resident_graph(batch, floats))
		run_method(batch, vamana_batch_by_resident_graph, "by the graph that is resident");
	by_scans = exact ? INFINITY : cost_by_scans(batch, floats);
	on_cpu = cost_on_cpu(batch, floats);
	if (((vamana_rerank_device == VAMANA_CHOICE_GPU && exact) ||
		 cost_on_gpu(batch, floats) < Min(by_scans, on_cpu)) &&
		vamana_index_sum_order(&batch->index).lanes > 0)
		run_method(batch, vamana_batch_on_gpu, "on the GPU");
	if (by_scans < on_cpu)
		run_method(batch, vamana_batch_by_scans, "by scans of the graph");
	else
		run_method(batch, vamana_batch_on_cpu, "on the CPU");
}
