/*
 * The execution of the node Vector Search, which search.h describes.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "pg/compat.h"
#include "pg/explain.h"
#include "plan/search.h"
#include "plan/stream.h"
#include "scan/control.h"

typedef struct Search
{
	CustomScanState node;
	VamanaScanControl *control; /* above a scan */
	VamanaSource source;
	bool has_started;
	bool has_narrowed;

	/* Lists of ExprState, as in the plan's custom_exprs. */
	List *sort_operands;
	List *limit_operands;
	List *key_guards;
	List *source_guards;
} Search;

static void *
item_of(const PlanState *node, VamanaSearchItem item)
{
	return list_nth(((const CustomScan *) node->plan)->custom_private, item);
}

static int
number_of(const PlanState *node, VamanaSearchItem item)
{
	const Integer *number = item_of(node, item);

	return number ? number->ival : 0;
}

bool
vamana_is_ordered_search(const PlanState *node)
{
	return IsA(node, CustomScanState) &&
		   ((const CustomScan *) node->plan)->methods == &vamana_search_methods &&
		   !number_of(node, VAMANA_SEARCH_IS_RADIUS);
}

/*
 * An implied key must not be rechecked: a guard may void it, and its subplan would run for each
 * row.
 */
static void
leave_out_of_recheck(IndexScanState *scan, List *keys)
{
	List *rechecked = NIL;
	ListCell *cell;

	foreach (cell, ((IndexScan *) scan->ss.ps.plan)->indexqualorig)
		if (!list_member_int(keys, foreach_current_index(cell)))
			rechecked = lappend(rechecked, lfirst(cell));
	scan->indexqualorig = ExecInitQual(rechecked, &scan->ss.ps);
}

static void
take_charge(Search *search, IndexScanState *scan)
{
	PlanState *self = &search->node.ss.ps;
	List *expressions = ((CustomScan *) self->plan)->custom_exprs;
	VamanaScanControl *control = vamana_control_of(scan);
	ListCell *cell;

	search->control = control;
	search->sort_operands =
		ExecInitExprList(list_nth(expressions, VAMANA_SEARCH_SORT_OPERANDS), self);
	foreach (cell, (List *) list_nth(expressions, VAMANA_SEARCH_LIMIT_OPERANDS))
		search->limit_operands =
			lappend(search->limit_operands, ExecInitExprList(lfirst(cell), self));
	search->key_guards = ExecInitExprList(list_nth(expressions, VAMANA_SEARCH_KEY_GUARDS), self);
	search->source_guards =
		ExecInitExprList(list_nth(expressions, VAMANA_SEARCH_SOURCE_GUARDS), self);
	if (search->key_guards != NIL)
		leave_out_of_recheck(scan, item_of(self, VAMANA_SEARCH_IMPLIED_KEYS));

	control->is_radius = number_of(self, VAMANA_SEARCH_IS_RADIUS);
	control->sort.is_descending = number_of(self, VAMANA_SEARCH_IS_DESCENDING);
	control->sort.nulls_first = number_of(self, VAMANA_SEARCH_NULLS_FIRST);
	if (number_of(self, VAMANA_SEARCH_PUSHED_COUNT) > 0)
		control->pushdown =
			vamana_pushdown_create(scan, number_of(self, VAMANA_SEARCH_PUSHED_COUNT),
								   number_of(self, VAMANA_SEARCH_HAS_POLICY));
}

static void
attach_to_scan(PlanState *node, double share, void *context)
{
	Search *search = context;
	VamanaScanControl *control;

	if (!vamana_is_ordered_scan(node))
		return;
	if (!search->source.is_join)
		take_charge(search, (IndexScanState *) node);
	if (innerPlan(search->node.ss.ps.plan) == NULL)
		return;
	control = vamana_control_of((IndexScanState *) node);
	if (control->pushdown == NULL)
		control->pushdown = vamana_pushdown_create((IndexScanState *) node, 0, false);
	control->sources = lappend(control->sources, &search->source);
	search->source.table_count++;
}

static void
begin_node(CustomScanState *node, EState *estate, int flags)
{
	Search *search = (Search *) node;
	PlanState *self = &node->ss.ps;
	const Plan *source = innerPlan(self->plan);
	const Const *costs = item_of(self, VAMANA_SEARCH_COSTS);

	outerPlanState(self) = ExecInitNode(outerPlan(self->plan), estate, flags);
	search->source =
		(VamanaSource){.owner = self,
					   .flags = flags & ~(EXEC_FLAG_REWIND | EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK),
					   .is_bitmap = source && (IsA(source, BitmapIndexScan) ||
											   IsA(source, BitmapAnd) || IsA(source, BitmapOr)),
					   .is_join = number_of(self, VAMANA_SEARCH_IS_JOIN)};
	memcpy(&search->source.costs, VARDATA(DatumGetPointer(costs->constvalue)),
		   sizeof(VamanaSourceCosts));
	if (source && (estate->es_instrument || (flags & EXEC_FLAG_EXPLAIN_ONLY)))
		vamana_source_init_plan(&search->source);
	vamana_visit_stream(outerPlanState(self), 1, attach_to_scan, search);
}

static bool
is_true(ExprState *condition, ExprContext *context)
{
	bool is_null;
	Datum value = ExecEvalExprSwitchContext(condition, context, &is_null);

	return !is_null && DatumGetBool(value);
}

/* Returns false for NULL. */
static bool
evaluate(ExprState *expression, ExprContext *context, double *number)
{
	bool is_null;
	Datum value = ExecEvalExprSwitchContext(expression, context, &is_null);

	*number = is_null ? 0 : DatumGetFloat8(value);
	return !is_null;
}

/* Take a form from the ends of two lists.  Returns false if it is NULL. */
static bool
evaluate_form(List *operations, List *operands, int count, ExprContext *context, VamanaLinear *form)
{
	bool is_known = true;

	form->count = count;
	for (int i = 0; i < count; i++)
	{
		form->operations[i] = list_nth_int(operations, list_length(operations) - count + i);
		is_known &= evaluate(list_nth(operands, list_length(operands) - count + i), context,
							 &form->operands[i]);
	}
	return is_known;
}

static void
renew_limit(Search *search, ExprContext *context)
{
	VamanaScanControl *control = search->control;
	ListCell *one;
	ListCell *other;

	control->limit = vamana_default_control.limit;
	control->is_empty = false;
	forboth(one, (List *) item_of(&search->node.ss.ps, VAMANA_SEARCH_LIMIT_OPERATIONS), other,
			search->limit_operands)
	{
		List *operations = lfirst(one);
		List *operands = lfirst(other);
		VamanaLinear form;
		double bound;

		if (!evaluate(lsecond(operands), context, &bound) ||
			!evaluate_form(operations, operands, list_length(operations) - 1, context, &form))
			control->is_empty = true;
		else if (is_true(linitial(operands), context))
			vamana_limit_tighten(&control->limit, &form, linitial_int(operations), bound);
	}
}

static void
renew_skipped_keys(Search *search, ExprContext *context)
{
	Bitmapset **skipped = &search->control->skipped_keys;
	ListCell *place;
	ListCell *guard;

	bms_free(*skipped);
	*skipped = NULL;
	forboth(place, (List *) item_of(&search->node.ss.ps, VAMANA_SEARCH_IMPLIED_KEYS), guard,
			search->key_guards)
	{
		if (is_true(lfirst(guard), context))
			*skipped = bms_add_member(*skipped, lfirst_int(place));
	}
}

/* A sort key that is NULL allows any order. */
static void
start(Search *search)
{
	PlanState *self = &search->node.ss.ps;
	ExprContext *context = self->ps_ExprContext;
	VamanaScanControl *control = search->control;
	bool is_void = false;
	ListCell *cell;

	foreach (cell, search->source_guards)
		is_void = is_void || is_true(lfirst(cell), context);
	vamana_source_start(&search->source, is_void);
	search->has_started = true;
	if (control == NULL)
		return;
	renew_skipped_keys(search, context);
	(void) evaluate_form(item_of(self, VAMANA_SEARCH_SORT_OPERATIONS), search->sort_operands,
						 list_length(search->sort_operands), context, &control->sort.form);
	renew_limit(search, context);
}

/* The projection was compiled for a virtual slot, which the child's need not be. */
static TupleTableSlot *
next_row(CustomScanState *node)
{
	Search *search = (Search *) node;
	ExprContext *context = node->ss.ps.ps_ExprContext;
	TupleTableSlot *own = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	TupleTableSlot *row;

	ResetExprContext(context);
	if (!search->has_started)
		start(search);
	row = ExecProcNode(outerPlanState(node));
	search->has_narrowed |= search->source.is_chosen;
	if (TupIsNull(row))
		return NULL;
	search->source.passed++;
	slot_getallattrs(row);
	for (int i = 0; i < own->tts_tupleDescriptor->natts; i++)
	{
		own->tts_values[i] = row->tts_values[i];
		own->tts_isnull[i] = row->tts_isnull[i];
	}
	context->ecxt_scantuple = ExecStoreVirtualTuple(own);
	return node->ss.ps.ps_ProjInfo ? ExecProject(node->ss.ps.ps_ProjInfo) : own;
}

/* A child whose parameters have changed rescans itself when it is next run. */
static void
rescan_node(CustomScanState *node)
{
	Search *search = (Search *) node;

	search->has_started = false;
	vamana_source_rescan(&search->source);
	if (outerPlanState(node)->chgParam == NULL)
		ExecReScan(outerPlanState(node));
}

static void
end_node(CustomScanState *node)
{
	ExecEndNode(outerPlanState(node));
	ExecEndNode(innerPlanState(node));
}

static void
explain_node(CustomScanState *node, List *ancestors, ExplainState *output)
{
	if (item_of(&node->ss.ps, VAMANA_SEARCH_LIMIT_OPERATIONS))
		ExplainPropertyBool("Distance Limit", true, output);
	if (output->analyze && innerPlan(node->ss.ps.plan))
		ExplainPropertyBool("Narrowed", ((Search *) node)->has_narrowed, output);
}

static Node *
create_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = VAMANA_SEARCH_NODE,
											  .BeginCustomScan = begin_node,
											  .ExecCustomScan = next_row,
											  .EndCustomScan = end_node,
											  .ReScanCustomScan = rescan_node,
											  .ExplainCustomScan = explain_node};
	Search *search = (Search *) newNode(sizeof(Search), T_CustomScanState);

	search->node.methods = &methods;
	return (Node *) search;
}

const CustomScanMethods vamana_search_methods = {VAMANA_SEARCH_NODE, create_state};
