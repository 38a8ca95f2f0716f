/*
 * vamana_gpu_search(): the k nearest rows for each of an array of queries.  src/batch finds them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/tuplestore.h"

#include "batch/batch.h"
#include "batch/statement.h"
#include "sql/open.h"

PG_FUNCTION_INFO_V1(vamana_gpu_search);

/* The form with a filter has two more arguments, before the last two. */
#define FILTER_ARGUMENT 3
#define FILTER_ARGUMENTS 2

static const struct
{
	const char *name;
	const char *hint; /* for a null */
} ARGUMENTS[] = {{"index", "Name an index that was created USING vamana_gpu."},
				 {"queries", "If it is an array_agg() of no rows, coalesce it with '{}'."},
				 {"k", "Give the number of rows for each query."},
				 {"filter", "Give 'true' for every row."},
				 {"filter_values", "Give an array of text, or leave it out."},
				 {"exact", "Give true or false, or leave it out."},
				 {"ties", "Give 'first' or 'last', or leave it out."}};

static bool
has_filter(FunctionCallInfo fcinfo)
{
	return PG_NARGS() == lengthof(ARGUMENTS);
}

static void
refuse_nulls(FunctionCallInfo fcinfo)
{
	for (int i = 0; i < PG_NARGS(); i++)
	{
		int place = i >= FILTER_ARGUMENT && !has_filter(fcinfo) ? i + FILTER_ARGUMENTS : i;

		if (PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
							errmsg("argument \"%s\" must not be null", ARGUMENTS[place].name),
							errhint("%s", ARGUMENTS[place].hint)));
	}
}

static bool
last_wins(const char *ties)
{
	if (strcmp(ties, "first") != 0 && strcmp(ties, "last") != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid value for \"ties\": \"%s\"", ties),
						errhint("Use 'first' for the lower TID, or 'last' for the higher.")));
	return strcmp(ties, "last") == 0;
}

static void
return_hits(const VamanaBatchSearch *batch, const VamanaFound *hits, int32 query,
			ReturnSetInfo *result)
{
	for (uint32 rank = 0; rank < batch->k && hits[rank].tag != VAMANA_NO_TAG; rank++)
	{
		ItemPointerData tid =
			vamana_row_to_tid(vamana_batch_tag(batch, hits[rank].tag & VAMANA_MAX_TAG));
		Datum values[] = {Int32GetDatum(query), UInt32GetDatum(rank + 1), PointerGetDatum(&tid),
						  Float8GetDatum(vamana_key_distance(hits[rank].key))};
		bool nulls[] = {false, false, false, hits[rank].tag >= VAMANA_NULL_TAG};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

static void
search_by_statement(FunctionCallInfo fcinfo)
{
	VamanaOpened opened = vamana_sql_open_to_query(PG_GETARG_OID(0));
	VamanaBatchStatement batch = {
		.rel = opened.rel,
		.table = opened.heap,
		.queries = PG_GETARG_ARRAYTYPE_P(1),
		.k = PG_GETARG_INT32(2),
		.exact = PG_GETARG_BOOL(PG_NARGS() - 2),
		.last_wins = last_wins(text_to_cstring(PG_GETARG_TEXT_PP(PG_NARGS() - 1))),
		.filter = has_filter(fcinfo) ? text_to_cstring(PG_GETARG_TEXT_PP(FILTER_ARGUMENT)) : "true",
		.filter_values = has_filter(fcinfo) ? PG_GETARG_ARRAYTYPE_P(FILTER_ARGUMENT + 1) : NULL};

	if (opened.rel->rd_rel->relkind == RELKIND_PARTITIONED_INDEX && !has_filter(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("cannot use index \"%s\"", RelationGetRelationName(opened.rel)),
						errdetail("It is partitioned."),
						errhint("Add filter => 'true'. The result then has each row's partition, "
								"in the column relid.")));
	vamana_batch_check_k(batch.k);
	vamana_batch_check_array(batch.rel, batch.queries);
	vamana_batch_by_statement(&batch, (ReturnSetInfo *) fcinfo->resultinfo);
	index_close(opened.rel, NoLock);
	table_close(opened.heap, NoLock);
}

static void
search_index(FunctionCallInfo fcinfo)
{
	VamanaOpened opened;
	VamanaBatchSearch *batch;
	ArrayType *queries;
	ArrayIterator iterator;
	int32 answered = 0;
	TimestampTz mark = GetCurrentTransactionStartTimestamp();
	Datum value;
	bool is_null;

	/* In autocommit, the time so far went in decoding the array and in planning. */
	elog(DEBUG1, "the call began %.3f s into its transaction", vamana_batch_lap(&mark));
	queries = PG_GETARG_ARRAYTYPE_P(1);
	opened = vamana_sql_open(PG_GETARG_OID(0));
	batch = vamana_batch_begin(opened.rel, opened.heap, PG_GETARG_INT32(2),
							   ArrayGetNItems(ARR_NDIM(queries), ARR_DIMS(queries)));
	vamana_sql_check_snapshot(&opened, batch->snapshot);
	batch->last_wins = last_wins(text_to_cstring(PG_GETARG_TEXT_PP(4)));
	vamana_batch_check_queries(batch, queries);
	elog(DEBUG1, "checking queries took %.3f s", vamana_batch_lap(&mark));

	iterator = array_create_iterator(queries, 0, NULL);
	do
	{
		batch->count = 0;
		while (batch->count < batch->capacity && array_iterate(iterator, &value, &is_null))
			(void) vamana_batch_ask(batch, value);
		if (batch->count > 0)
			vamana_batch_answer(batch, PG_GETARG_BOOL(3));
		mark = GetCurrentTimestamp();
		for (uint32 i = 0; i < batch->count; i++)
		{
			CHECK_FOR_INTERRUPTS();
			return_hits(batch, batch->queries[i].hits, ++answered,
						(ReturnSetInfo *) fcinfo->resultinfo);
		}
		if (batch->count > 0)
			elog(DEBUG1, "storing results took %.3f s", vamana_batch_lap(&mark));
	} while (batch->count == batch->capacity);

	vamana_batch_end(batch);
	vamana_sql_close(&opened);
}

Datum
vamana_gpu_search(PG_FUNCTION_ARGS)
{
	Oid table;

	refuse_nulls(fcinfo);
	InitMaterializedSRF(fcinfo, 0);
	table = IndexGetRelation(PG_GETARG_OID(0), true);
	if (has_filter(fcinfo) || get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE ||
		check_enable_rls(table, InvalidOid, true) == RLS_ENABLED)
		search_by_statement(fcinfo);
	else
		search_index(fcinfo);
	PG_RETURN_VOID();
}
