/*
 * The plan node Nearest Rows, which top_k.h describes: its path, its plan and its execution.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/tuplestore.h"

#include "pg/explain.h"
#include "plan/approximate.h"
#include "plan/stream.h"
#include "plan/top_k.h"
#include "scan/control.h"
#include "storage/options.h"

#define NODE_NAME "Nearest Rows"

/* A row that FOR UPDATE locked for one of the held rows. */
typedef struct LockedRow
{
	int64 position; /* among the held rows */
	ExecRowMark *mark;
	ItemPointerData tid;
} LockedRow;

typedef struct TopK
{
	CustomScanState node;
	LimitState *limit;	/* the child; NULL for a cursor */
	struct TopK *outer; /* the node that this one streams into, or NULL */
	List *controls;		/* of the scans */
	List *row_marks;	/* the ExecAuxRowMarks between the Limit and the scans */
	VamanaSharedEffort *shared;

	bool has_begun;
	bool is_holding;
	Tuplestorestate *held;
	TupleTableSlot *slot;
	int64 returned;
	List *locked_rows;
	int next_locked;
} TopK;

static Plan *create_plan_node(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *columns,
							  List *clauses, List *children);
static Node *create_state(CustomScan *plan);

static const CustomPathMethods path_methods = {.CustomName = NODE_NAME,
											   .PlanCustomPath = create_plan_node};
static const CustomScanMethods plan_methods = {NODE_NAME, create_state};

/* An inner node of this kind counts if it would hold more rows than are needed. */
bool
vamana_top_k_suits(PlannerInfo *root, Path *path)
{
	double needed = vamana_is_limit(root->parse->limitCount) ? root->limit_tuples : INFINITY;
	ListCell *cell;

	foreach (cell, vamana_streamed_paths(root, path))
	{
		const CustomPath *start = lfirst(cell);

		if (!IsA(start, CustomPath) ||
			(start->methods == &path_methods && start->path.rows > needed))
			return true;
	}
	return false;
}

/* Add an inner Nearest Rows node's scans, which may already search, to the outer node's. */
static void
adopt_scans(TopK *top, TopK *inner)
{
	ListCell *cell;

	inner->outer = top;
	foreach (cell, inner->controls)
	{
		VamanaScanControl *control = lfirst(cell);

		control->limits = lappend(control->limits, top->limit);
	}
	top->controls = list_concat(top->controls, inner->controls);
	top->row_marks = list_concat(top->row_marks, inner->row_marks);
}

/* Visit a node that streams into the Limit, and let it search if it is a scan. */
static void
allow_search(PlanState *node, double share, void *context)
{
	TopK *top = context;

	if (vamana_is_ordered_scan(node))
	{
		VamanaScanControl *control = vamana_control_of((IndexScanState *) node);

		control->may_search = true;
		control->limits = top->limit ? list_make1(top->limit) : NIL;
		control->share = share;
		if (share < 1 && top->shared == NULL)
			top->shared = palloc0(sizeof(VamanaSharedEffort));
		control->shared = top->shared;
		top->controls = lappend(top->controls, control);
	}
	else if (top->limit && IsA(node, CustomScanState) &&
			 ((CustomScan *) node->plan)->methods == &plan_methods)
		adopt_scans(top, (TopK *) node);
	else if (IsA(node, LockRowsState))
		top->row_marks = list_concat(top->row_marks, ((LockRowsState *) node)->lr_arowMarks);
}

static void
begin_node(CustomScanState *node, EState *estate, int flags)
{
	TopK *top = (TopK *) node;
	const CustomScan *plan = (const CustomScan *) node->ss.ps.plan;
	bool is_cursor = boolVal(linitial(plan->custom_private));
	PlanState *child = ExecInitNode(outerPlan(plan), estate, flags);

	outerPlanState(node) = child;

	/* Rows are returned in the child's slot or in ours, with no projection. */
	node->ss.ps.resultopsset = true;
	node->ss.ps.resultopsfixed = false;

	if (!is_cursor)
	{
		top->limit = castNode(LimitState, child);
		child = outerPlanState(child);
	}

	/* A cached plan may have outlived the setting. */
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY) && (!is_cursor || vamana_approximate_cursors))
		vamana_visit_stream(child, 1, allow_search, top);
}

/*
 * Whether to hold rows back, because the Limit may run again.  The Limit has computed its bounds.
 */
static bool
must_hold_rows(const TopK *top)
{
	const PlanState *input;

	if (top->limit == NULL || top->limit->noCount || top->controls == NIL || !vamana_strict_order)
		return false;
	for (const TopK *outer = top->outer; outer; outer = outer->outer)
		if (vamana_rows_needed(outer->limit) < vamana_rows_needed(top->limit))
			return false;

	/* Where nothing can drop a row, those that the scan has sorted are the whole answer. */
	input = outerPlanState(top->limit);
	return !IsA(input, IndexScanState) || input->qual ||
		   ((const IndexScanState *) input)->iss_NumScanKeys > 0 ||
		   vamana_rows_needed(top->limit) > VAMANA_MAX_PRESORTED;
}

static void
discard_rows(TopK *top)
{
	if (top->held)
	{
		ExecClearTuple(top->slot);
		tuplestore_clear(top->held);
	}
	list_free_deep(top->locked_rows);
	top->locked_rows = NIL;
	top->returned = top->next_locked = 0;
}

/* Hold a row back, with the TIDs locked for it, which WHERE CURRENT OF will need. */
static void
hold_row(TopK *top, TupleTableSlot *row)
{
	ListCell *cell;

	foreach (cell, top->row_marks)
	{
		ExecRowMark *mark = ((ExecAuxRowMark *) lfirst(cell))->rowmark;
		LockedRow *locked;

		if (!ItemPointerIsValid(&mark->curCtid))
			continue;
		locked = palloc(sizeof(LockedRow));
		*locked = (LockedRow){tuplestore_tuple_count(top->held), mark, mark->curCtid};
		top->locked_rows = lappend(top->locked_rows, locked);
	}
	tuplestore_puttupleslot(top->held, row);
}

static TupleTableSlot *
next_held_row(TopK *top)
{
	ListCell *cell;

	foreach (cell, top->row_marks)
		ItemPointerSetInvalid(&((ExecAuxRowMark *) lfirst(cell))->rowmark->curCtid);
	for (; top->next_locked < list_length(top->locked_rows); top->next_locked++)
	{
		const LockedRow *locked = list_nth(top->locked_rows, top->next_locked);

		if (locked->position > top->returned)
			break;
		locked->mark->curCtid = locked->tid;
	}
	top->returned++;
	(void) tuplestore_gettupleslot(top->held, true, false, top->slot);
	return top->slot;
}

/* Tell each scan that lost rows to sort them all next time.  Returns whether there was one. */
static bool
must_run_again(const TopK *top)
{
	bool any = false;
	ListCell *cell;

	foreach (cell, top->controls)
	{
		VamanaScanControl *control = lfirst(cell);

		any |= control->lost_rows;
		control->repeats += control->lost_rows;
		control->lost_rows = false;
	}
	return any;
}

/* Hold all the rows of the Limit, which has just returned its first, or none. */
static void
hold_answer(TopK *top, TupleTableSlot *row)
{
	PlanState *self = &top->node.ss.ps;
	PlanState *child = outerPlanState(self);
	MemoryContext outer = MemoryContextSwitchTo(self->state->es_query_cxt);

	if (top->held == NULL)
	{
		top->held = tuplestore_begin_heap(false, false, work_mem);
		top->slot =
			ExecInitExtraTupleSlot(self->state, ExecGetResultType(child), &TTSOpsMinimalTuple);
	}
	for (;;)
	{
		for (; !TupIsNull(row); row = ExecProcNode(child))
			hold_row(top, row);
		if (!must_run_again(top))
			break;
		discard_rows(top);
		ExecReScan(child);
		row = ExecProcNode(child);
	}
	MemoryContextSwitchTo(outer);
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	TopK *top = (TopK *) node;
	TupleTableSlot *row;

	if (top->is_holding)
		return next_held_row(top);
	row = ExecProcNode(outerPlanState(node));
	if (top->has_begun)
		return row;
	top->has_begun = true;
	top->is_holding = must_hold_rows(top);
	if (!top->is_holding)
		return row;
	hold_answer(top, row);
	return next_held_row(top);
}

static void
rescan_node(CustomScanState *node)
{
	TopK *top = (TopK *) node;
	ListCell *cell;

	discard_rows(top);
	top->has_begun = top->is_holding = false;
	if (top->shared)
		top->shared->expected = top->shared->count = 0;

	/* An outer node may be running its Limit again, and clears these at its own rescan. */
	foreach (cell, top->outer ? NIL : top->controls)
	{
		VamanaScanControl *control = lfirst(cell);

		control->repeats = 0;
		control->lost_rows = false;
	}

	/* A child whose parameters have changed rescans itself at the next fetch. */
	if (outerPlanState(node)->chgParam == NULL)
		ExecReScan(outerPlanState(node));
}

static void
end_node(CustomScanState *node)
{
	TopK *top = (TopK *) node;

	discard_rows(top);
	if (top->held)
		tuplestore_end(top->held);
	ExecEndNode(outerPlanState(node));
}

/* From PostgreSQL 18, each scan shows its own list: see explain.c. */
static void
explain_node(CustomScanState *node, List *ancestors, ExplainState *output)
{
	uint64 longest = 0;
	ListCell *cell;

	if (output->costs && !vamana_list_size_is_set())
		ExplainPropertyFloat("Recall", NULL, vamana_recall, 3, output);
	foreach (cell, ((TopK *) node)->controls)
		longest = Max(longest, ((VamanaScanControl *) lfirst(cell))->list_size);
	if (output->analyze && PG_VERSION_NUM < 180000)
		ExplainPropertyUInteger("Search List Size", NULL, longest, output);
}

static Node *
create_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = NODE_NAME,
											  .BeginCustomScan = begin_node,
											  .ExecCustomScan = next_row,
											  .EndCustomScan = end_node,
											  .ReScanCustomScan = rescan_node,
											  .ExplainCustomScan = explain_node};
	TopK *top = (TopK *) newNode(sizeof(TopK), T_CustomScanState);

	top->node.methods = &methods;
	return (Node *) top;
}

/* Replace window functions by plain calls, which EXPLAIN can print above the window's node. */
static Node *
without_windows(Node *node, void *context)
{
	const WindowFunc *function = (const WindowFunc *) node;

	if (node == NULL || !IsA(node, WindowFunc))
		return expression_tree_mutator(node, without_windows, context);
	return (Node *) makeFuncExpr(function->winfnoid, function->wintype, copyObject(function->args),
								 function->wincollid, function->inputcollid, COERCE_EXPLICIT_CALL);
}

/* Make the plan node.  Its columns are the child's, and their expressions only describe them. */
static Plan *
create_plan_node(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *columns, List *clauses,
				 List *children)
{
	CustomScan *plan = makeNode(CustomScan);

	if (root->parse->hasWindowFuncs)
		columns = (List *) without_windows((Node *) columns, NULL);
	plan->scan.plan.targetlist = columns;
	plan->custom_scan_tlist = columns;
	plan->custom_private = path->custom_private;
	plan->methods = &plan_methods;
	outerPlan(plan) = linitial(children);

	/* Only a plan's top node gets the columns' names, by which LockRows finds a row's TID. */
	if (root->parse->rowMarks != NIL)
		apply_tlist_labeling(outerPlan(plan)->targetlist, root->processed_tlist);
	return (Plan *) plan;
}

Path *
vamana_top_k_path(Path *below, bool is_cursor)
{
	CustomPath *path = makeNode(CustomPath);

	path->path = *below;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parallel_aware = false;
	path->custom_paths = list_make1(below);
	path->custom_private = list_make1(makeBoolean(is_cursor));
	path->methods = &path_methods;
	return (Path *) path;
}

void
vamana_register_top_k(void)
{
	RegisterCustomScanMethods(&plan_methods);
}
