/*
 * A batch search as one SQL statement, with a LATERAL top k for each query.  It runs as the caller,
 * so the planner and the executor see to the filter, to row security and to partitions.
 */
#ifndef VAMANA_BATCH_STATEMENT_H
#define VAMANA_BATCH_STATEMENT_H

#include "nodes/execnodes.h"
#include "utils/array.h"

typedef struct VamanaBatchStatement
{
	Relation rel; /* the index, which may be partitioned */
	Relation table;
	ArrayType *queries;
	int32 k;
	bool exact;
	bool last_wins;
	const char *filter;		  /* an SQL expression */
	ArrayType *filter_values; /* of its parameters, as text; or NULL */
} VamanaBatchStatement;

/*
 * Add the hits to a function's result: query, rank, tid, distance and, if it has a fifth column,
 * table.
 */
extern void vamana_batch_by_statement(const VamanaBatchStatement *batch, ReturnSetInfo *result);

#endif
