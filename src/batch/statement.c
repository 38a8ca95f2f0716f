#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type_d.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "batch/batch.h"
#include "batch/statement.h"

/* An error's position is in a text that the user has not written as the statement. */
static void
name_filter(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
	errcontext("the filter of a batch search");
}

static char *
deparse(const VamanaBatchStatement *batch, void *expression)
{
	return deparse_expression(
		expression,
		deparse_context_for(RelationGetRelationName(batch->table), RelationGetRelid(batch->table)),
		false, false);
}

/* FROM and WHERE.  A filter that parses by itself cannot reach out of its parentheses. */
static char *
rows_clause(const VamanaBatchStatement *batch)
{
	Relation table = batch->table;
	ErrorContextCallback context = {error_context_stack, name_filter, (char *) batch->filter};

	error_context_stack = &context;
	(void) raw_parser(batch->filter, RAW_PARSE_PLPGSQL_EXPR);
	error_context_stack = context.previous;
	return psprintf("FROM %s%s WHERE (%s\n) AND %s",
					table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? "" : "ONLY ",
					quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
											   RelationGetRelationName(table)),
					batch->filter,
					deparse(batch, make_ands_explicit(RelationGetIndexPredicate(batch->rel))));
}

/* The filter's parameters, of the types that their places call for, and then the queries. */
static ParamListInfo
bind_parameters(const VamanaBatchStatement *batch, const char *rows)
{
	char *sql = psprintf("SELECT %s", rows);
	ErrorContextCallback context = {error_context_stack, name_filter, sql};
	Oid *types = NULL;
	int count = 0;
	Datum *values = NULL;
	bool *nulls = NULL;
	int given = 0;
	ParamListInfo list;

	error_context_stack = &context;
	(void) parse_analyze_varparams(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql, &types,
								   &count, NULL);
	if (batch->filter_values)
		deconstruct_array(batch->filter_values, TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls,
						  &given);
	if (given != count)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the filter has %d parameters, but filter_values has %d", count, given),
				 errhint("Give a value for each of $1, $2 and so on.")));
	list = makeParamList(count + 1);
	for (int i = 0; i < count; i++)
	{
		Oid type = OidIsValid(types[i]) && types[i] != UNKNOWNOID ? types[i] : TEXTOID;
		Oid input;
		Oid argument;

		getTypeInputInfo(type, &input, &argument);
		list->params[i] = (ParamExternData){
			OidInputFunctionCall(input, nulls[i] ? NULL : TextDatumGetCString(values[i]), argument,
								 -1),
			nulls[i], PARAM_FLAG_CONST, type};
	}
	error_context_stack = context.previous;
	list->params[count] = (ParamExternData){PointerGetDatum(batch->queries), false, 0,
											get_array_type(ARR_ELEMTYPE(batch->queries))};
	return list;
}

/* The index's operator, between its value and the query. */
static char *
distance_text(const VamanaBatchStatement *batch)
{
	HeapTuple row =
		SearchSysCache1(OPEROID, ObjectIdGetDatum(vamana_distance_operator(batch->rel)));
	AttrNumber column = batch->rel->rd_index->indkey.values[0];
	Form_pg_operator entry;
	char *text;

	if (row == NULL)
		elog(ERROR, "cache lookup failed for the operator of index \"%s\"",
			 RelationGetRelationName(batch->rel));
	entry = (Form_pg_operator) GETSTRUCT(row);
	text = psprintf(
		"(%s) OPERATOR(%s.%s) \"batch queries\".\"batch query\"",
		column != 0 ? quote_identifier(get_attname(RelationGetRelid(batch->table), column, false))
					: deparse(batch, linitial(RelationGetIndexExpressions(batch->rel))),
		quote_identifier(get_namespace_name(entry->oprnamespace)), NameStr(entry->oprname));
	ReleaseSysCache(row);
	return text;
}

void
vamana_batch_by_statement(const VamanaBatchStatement *batch, ReturnSetInfo *result)
{
	char *rows = rows_clause(batch);
	SPIExecuteOptions options = {.params = bind_parameters(batch, rows),
								 .read_only = true,
								 .dest = CreateTuplestoreDestReceiver()};
	const char *ties = batch->last_wins ? " DESC" : "";
	char *distance = distance_text(batch);
	char *text =
		psprintf("SELECT \"batch number\"::pg_catalog.int4, hits.rank::pg_catalog.int4, hits.tid, "
				 "hits.distance%s"
				 " FROM pg_catalog.unnest($%d) WITH ORDINALITY AS \"batch queries\" (\"batch "
				 "query\", \"batch number\"),"
				 " LATERAL (SELECT pg_catalog.row_number() OVER () AS rank, * FROM (SELECT ctid, "
				 "tableoid, %s %s"
				 " ORDER BY (%s)%s, 2%s, 1%s LIMIT %d) AS nearest (tid, relid, distance)) AS hits",
				 result->setDesc->natts > 4 ? ", hits.relid::pg_catalog.regclass" : "",
				 options.params->numParams, distance, rows, distance,
				 batch->exact ? " OPERATOR(pg_catalog.+) 0" : "", ties, ties, batch->k);
	int level = NewGUCNestLevel();

	/* The cost of many queries would have the plan compiled, which speeds up no search. */
	(void) set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
	SetTuplestoreDestReceiverParams(options.dest, result->setResult, CurrentMemoryContext, false,
									NULL, NULL);
	SPI_connect();
	if (SPI_execute_extended(text, &options) < 0)
		elog(ERROR, "could not run the statement of a batch search");
	SPI_finish();
	AtEOXact_GUC(true, level);
}
