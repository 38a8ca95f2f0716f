/*
 * vamana_gpu_recall(): an index's recall, and the least search list that gives a wanted recall.
 *
 * The queries are the caller's, or else a sample of the table's rows, each of which is answered as
 * if its own row were not there.  They are answered once exactly, and then by scans.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "batch/batch.h"
#include "core/beam.h"
#include "sql/open.h"
#include "storage/options.h"
#include "storage/sweep.h"
#include "storage/value.h"

PG_FUNCTION_INFO_V1(vamana_gpu_recall);
PG_FUNCTION_INFO_V1(vamana_gpu_recall_of_queries);

#define MAX_SAMPLE 1000
#define LIST_SETTING "vamana_gpu.search_list_size"

/* The least sufficient list size is found to within one part in this many. */
#define PRECISION 10

typedef struct Drawn
{
	uint64 row;
	uint32 node;
} Drawn;

typedef struct Exam
{
	VamanaBatchSearch *batch;
	double *limits;	 /* by query: the key of its last exact hit */
	uint64 possible; /* the exact hits in all */
} Exam;

static void
check_arguments(double wanted, int32 sample, const char *unit)
{
	if (!(wanted > 0 && wanted <= 1))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the wanted recall must be above 0 and at most 1"),
						errhint("For 95%%, give 0.95.")));
	if (sample < 1 || sample > MAX_SAMPLE)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the sample must be between 1 and %d %s", MAX_SAMPLE, unit),
						errhint("A few hundred give the recall to about one part in a hundred.")));
}

/*
 * Draw a reservoir sample of visible rows, and return its size.  A row's node is noted so that its
 * search can leave it out, unless other rows are reached through that node.
 */
static uint32
draw_rows(VamanaBatchSearch *batch, Drawn *drawn)
{
	VamanaSweep sweep;
	uint64 seen = 0;
	uint32 count = 0;
	uint32 node;

	vamana_sweep_open(&sweep, &batch->index, GetAccessStrategy(BAS_BULKREAD), VAMANA_SWEEP_HEADERS);
	while ((node = vamana_sweep_row(&sweep)) != VAMANA_NONE)
	{
		const VamanaNode *record = vamana_sweep_node(&sweep, node);
		uint64 place = count < batch->capacity ? count : vamana_hash(0, node) % (seen + 1);

		seen++;
		if (place < batch->capacity &&
			vamana_rows_visible(batch->measure.rows, vamana_node_row(record)))
		{
			drawn[place] =
				(Drawn){vamana_node_row(record), record->next == VAMANA_NONE ? node : VAMANA_NONE};
			count += place == count;
		}
	}
	return count;
}

static void
ask_sample(VamanaBatchSearch *batch)
{
	Drawn *drawn = palloc(batch->capacity * sizeof(Drawn));
	uint32 count = draw_rows(batch, drawn);
	Datum value;

	for (uint32 i = 0; i < count; i++)
		if (vamana_rows_fetch(batch->measure.rows, drawn[i].row, &value))
		{
			VamanaQuery *query = vamana_batch_ask(batch, datumCopy(value, false, -1));

			query->own_row = vamana_rows_found(batch->measure.rows);
			query->own_node = drawn[i].node;
		}
}

/* Under MaxSim, each row of a two-dimensional array is a query. */
static void
ask_token_queries(VamanaBatchSearch *batch, ArrayType *queries)
{
	Oid type = get_element_type(batch->index.rel->rd_opcintype[0]);
	ArrayIterator iterator;
	Datum value;
	bool is_null;

	if (ARR_ELEMTYPE(queries) != type || ARR_NDIM(queries) != 2)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("queries of index \"%s\" must be a two-dimensional array of %s",
							   RelationGetRelationName(batch->index.rel), format_type_be(type)),
						errhint("Make it by array_agg() of queries that are equally long.")));
	iterator = array_create_iterator(queries, 1, NULL);
	while (batch->count < batch->capacity && array_iterate(iterator, &value, &is_null))
	{
		(void) vamana_value_tokens(&batch->index, value);
		(void) vamana_batch_ask(batch, value);
	}
}

static void
ask_given(VamanaBatchSearch *batch, ArrayType *queries)
{
	ArrayIterator iterator = array_create_iterator(queries, 0, NULL);
	Datum value;
	bool is_null;

	vamana_batch_check_queries(batch, queries);
	while (batch->count < batch->capacity && array_iterate(iterator, &value, &is_null))
		(void) vamana_batch_ask(batch, value);
}

static uint32
hits_within(const VamanaBatchSearch *batch, const VamanaQuery *query, double limit)
{
	uint32 count = 0;

	while (count < batch->k && query->hits[count].tag < VAMANA_NULL_TAG &&
		   query->hits[count].key <= limit)
		count++;
	return count;
}

static Exam
set_exam(VamanaBatchSearch *batch)
{
	Exam exam = {batch, palloc(batch->capacity * sizeof(double)), 0};

	if (batch->count > 0)
		vamana_batch_answer(batch, true);
	for (uint32 i = 0; i < batch->count; i++)
	{
		exam.limits[i] = batch->queries[i].hits[batch->k - 1].key;
		exam.possible += hits_within(batch, &batch->queries[i], exam.limits[i]);
	}
	return exam;
}

/* The recall under the present settings.  A row that ties with the last exact hit counts as a hit.
 */
static double
measure_recall(const Exam *exam)
{
	VamanaBatchSearch *batch = exam->batch;
	uint64 found = 0;

	if (vamana_wants_exact_scans())
		return 1;
	for (uint32 i = 0; i < batch->count; i++)
		batch->queries[i].is_done = false;
	vamana_batch_by_scans(batch);
	for (uint32 i = 0; i < batch->count; i++)
		found += hits_within(batch, &batch->queries[i], exam->limits[i]);
	return (double) found / (double) exam->possible;
}

/* The setting lasts until the index is closed. */
static double
recall_at(const Exam *exam, int list_size)
{
	(void) set_config_option(LIST_SETTING, psprintf("%d", list_size), PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	return measure_recall(exam);
}

/*
 * Find the least list size that gives the wanted recall, by doubling and then bisecting from one
 * that was tried.  Returns 0 if none is enough.
 */
static int
least_list(const Exam *exam, double wanted, int list_size, bool is_enough)
{
	int too_short = 0;

	for (; !is_enough; is_enough = recall_at(exam, list_size) >= wanted)
	{
		if (list_size == VAMANA_MAX_SEARCH_LIST)
			return 0;
		too_short = list_size;
		list_size = Min(2 * list_size, VAMANA_MAX_SEARCH_LIST);
	}
	while (list_size - too_short > Max(list_size / PRECISION, 1))
	{
		int middle = (too_short + list_size) / 2;

		if (recall_at(exam, middle) >= wanted)
			list_size = middle;
		else
			too_short = middle;
	}
	return list_size;
}

static int32
count_queries(Relation rel, ArrayType *queries)
{
	return type_is_array(rel->rd_opcintype[0]) && ARR_NDIM(queries) > 0
			   ? ARR_DIMS(queries)[0]
			   : ArrayGetNItems(ARR_NDIM(queries), ARR_DIMS(queries));
}

/* `queries` is NULL for a sample of the rows, of size `count`. */
static Datum
report_recall(FunctionCallInfo fcinfo, ArrayType *queries, int32 count, int32 k, double wanted)
{
	VamanaOpened opened = vamana_sql_open(PG_GETARG_OID(0));
	Datum values[] = {0, 0, 0, 0};
	bool nulls[] = {true, false, true, false};
	VamanaBatchSearch *batch;
	TupleDesc columns;
	int list_size;
	Exam exam;

	if (queries)
		count = count_queries(opened.rel, queries);
	check_arguments(wanted, count, queries ? "queries" : "rows");
	vamana_sql_check_snapshot(&opened, GetActiveSnapshot());
	batch = vamana_batch_begin(opened.rel, opened.heap, k, count);
	if (queries && batch->index.meta.layout.metric == VAMANA_MAXSIM)
		ask_token_queries(batch, queries);
	else if (queries)
		ask_given(batch, queries);
	else
		ask_sample(batch);
	exam = set_exam(batch);
	list_size =
		(int) fmin(rint(vamana_batch_usual_list(batch, VAMANA_FIRST_ROWS)), VAMANA_MAX_SEARCH_LIST);
	values[1] = Int32GetDatum(list_size);
	values[3] = UInt32GetDatum(exam.batch->count);
	if (exam.possible > 0)
	{
		double recall = measure_recall(&exam);
		int needed = least_list(
			&exam, wanted, list_size,
			(vamana_list_size_is_set() ? recall : recall_at(&exam, list_size)) >= wanted);

		values[0] = Float8GetDatum(recall);
		values[2] = Int32GetDatum(needed);
		nulls[0] = false;
		nulls[2] = needed == 0;
	}
	vamana_batch_end(exam.batch);
	vamana_sql_close(&opened);

	(void) get_call_result_type(fcinfo, NULL, &columns);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}

Datum
vamana_gpu_recall(PG_FUNCTION_ARGS)
{
	return report_recall(fcinfo, NULL, PG_GETARG_INT32(3), PG_GETARG_INT32(1), PG_GETARG_FLOAT8(2));
}

Datum
vamana_gpu_recall_of_queries(PG_FUNCTION_ARGS)
{
	return report_recall(fcinfo, PG_GETARG_ARRAYTYPE_P(1), 0, PG_GETARG_INT32(2),
						 PG_GETARG_FLOAT8(3));
}
