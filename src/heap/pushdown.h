/*
 * Qual pushdown: testing a row against the plan's own filter before its vector is read.
 *
 * PostgreSQL tests that filter on the rows that an index returns, by when each has been detoasted
 * and measured.  A scan that tests it first spares this for the rows that fail.  The executor still
 * tests those that pass, so the pushdown can only leave out rows that it would have dropped.
 */
#ifndef VAMANA_HEAP_PUSHDOWN_H
#define VAMANA_HEAP_PUSHDOWN_H

#include "nodes/execnodes.h"

typedef struct VamanaPushdown
{
	IndexScanState *node;
	ExprState *clauses;
	ExprState *predicate; /* of a partial index */

	/* The clauses include a policy, so a count of the rows that fail would tell where those lie. */
	bool hides_rows;
} VamanaPushdown;

/* For the first `count` clauses of the node's filter.  Lives in the current memory context. */
extern VamanaPushdown *vamana_pushdown_create(IndexScanState *node, int count, bool hides_rows);

/*
 * Whether a visible row passes.  One that does not is counted for EXPLAIN.  With `recheck`, the
 * index's conditions are tested first.  The caller holds no buffer lock.
 */
extern bool vamana_pushdown_passes(VamanaPushdown *pushdown, TupleTableSlot *row, bool recheck);

/* The same for a row that did not come from the index, and so must meet its predicate too. */
extern bool vamana_pushdown_passes_all(VamanaPushdown *pushdown, TupleTableSlot *row);

#endif
