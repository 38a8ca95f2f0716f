#include "postgres.h"

#include "executor/executor.h"
#include "executor/instrument.h"

#include "heap/pushdown.h"

VamanaPushdown *
vamana_pushdown_create(IndexScanState *node, int count, bool hides_rows)
{
	List *clauses = node->ss.ps.plan->qual;
	VamanaPushdown *pushdown = palloc(sizeof(VamanaPushdown));

	pushdown->node = node;
	pushdown->clauses = count == list_length(clauses)
							? node->ss.ps.qual
							: ExecInitQual(list_copy_head(clauses, count), &node->ss.ps);
	pushdown->predicate =
		ExecInitQual(RelationGetIndexPredicate(node->iss_RelationDesc), &node->ss.ps);
	pushdown->hides_rows = hides_rows;
	return pushdown;
}

bool
vamana_pushdown_passes(VamanaPushdown *pushdown, TupleTableSlot *row, bool recheck)
{
	IndexScanState *node = pushdown->node;
	ExprContext *context = node->ss.ps.ps_ExprContext;

	context->ecxt_scantuple = row;
	if (recheck && !ExecQualAndReset(node->indexqualorig, context))
		InstrCountFiltered2(node, !pushdown->hides_rows);
	else if (!ExecQualAndReset(pushdown->clauses, context))
		InstrCountFiltered1(node, !pushdown->hides_rows);
	else
		return true;
	return false;
}

bool
vamana_pushdown_passes_all(VamanaPushdown *pushdown, TupleTableSlot *row)
{
	ExprContext *context = pushdown->node->ss.ps.ps_ExprContext;

	context->ecxt_scantuple = row;
	return ExecQualAndReset(pushdown->predicate, context) &&
		   vamana_pushdown_passes(pushdown, row, true);
}
