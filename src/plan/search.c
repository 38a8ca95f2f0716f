/*
 * The path and the plan of the node Vector Search.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"

#include "pg/compat.h"
#include "plan/limit.h"
#include "plan/search.h"

static Plan *create_plan_node(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *columns,
							  List *clauses, List *children);

static const CustomPathMethods path_methods = {.CustomName = VAMANA_SEARCH_NODE,
											   .PlanCustomPath = create_plan_node};

VamanaSearchPath *
vamana_search_path(RelOptInfo *rel, Path *below)
{
	VamanaSearchPath *search = palloc0(sizeof(VamanaSearchPath));
	Path *path = &search->custom.path;

	*path = *below;
	path->type = T_CustomPath;
	path->pathtype = T_CustomScan;
	path->parent = rel;
	path->pathtarget = rel->reltarget;
	path->rows = rel->rows;
	search->custom.flags = CUSTOMPATH_SUPPORT_PROJECTION;
	search->custom.custom_paths = list_make1(below);
	search->custom.methods = &path_methods;
	return search;
}

const VamanaSearchPath *
vamana_as_search_path(const Path *path)
{
	return IsA(path, CustomPath) && ((const CustomPath *) path)->methods == &path_methods
			   ? (const VamanaSearchPath *) path
			   : NULL;
}

void
vamana_search_set_source(VamanaSearchPath *search, Path *source, double rows, double microseconds)
{
	search->custom.custom_paths = lappend(search->custom.custom_paths, source);
	search->custom.path.parallel_safe &= source->parallel_safe;
	search->costs.rows = rows;
	search->costs.source_us = microseconds;
}

/* The scan of a one-table plan, which may lie under a Result or a Gather. */
static Plan *
scan_under(Plan *plan)
{
	while ((IsA(plan, Result) || IsA(plan, Gather)) && outerPlan(plan))
		plan = outerPlan(plan);
	return plan;
}

/* Take from *filter the expressions of these clauses, in the filter's order. */
static List *
take_clauses(List **filter, List *clauses)
{
	List *taken = NIL;
	ListCell *expression;
	ListCell *clause;

	foreach (expression, *filter)
		foreach (clause, clauses)
			if (lfirst(expression) == lfirst_node(RestrictInfo, clause)->clause)
			{
				taken = lappend(taken, lfirst(expression));
				break;
			}
	*filter = list_difference_ptr(*filter, taken);
	return taken;
}

/* Put the pushed-down clauses first in the scan's filter, and return their count. */
static int
order_filter(Plan *scan, const VamanaClauses *clauses)
{
	List *pushed = take_clauses(&scan->qual, clauses->pushed);
	List *deferred = take_clauses(&scan->qual, clauses->deferred);

	scan->qual = list_concat(list_concat_copy(pushed, scan->qual), deferred);
	return list_length(pushed);
}

/* A source of rows need not test the limits, each of which takes a vector. */
static Plan *
make_source(Plan *source, const VamanaSearchPath *search)
{
	Plan *scan = scan_under(source);
	ListCell *cell;

	if (IS_JOIN_REL(search->custom.path.parent))
		return source;
	if (IsA(lsecond(search->custom.custom_paths), BitmapHeapPath))
		return outerPlan(scan);
	(void) order_filter(scan, &search->clauses);
	foreach (cell, search->clauses.limits)
		scan->qual =
			list_delete_ptr(scan->qual, ((VamanaLimitClause *) lfirst(cell))->clause->clause);
	return source;
}

/* The part of a plan's cost that stays if it finds fewer rows: all but lookups that keep their
 * rows. */
static Cost
fixed_cost(const Plan *plan) /* NOLINT(*-no-recursion) */
{
	check_stack_depth();
	if (plan->qual != NIL)
		return plan->total_cost;
	switch (nodeTag(plan))
	{
		case T_IndexScan:
			return ((const IndexScan *) plan)->indexqual != NIL ? 0 : plan->total_cost;
		case T_IndexOnlyScan:
			return ((const IndexOnlyScan *) plan)->indexqual != NIL ? 0 : plan->total_cost;
		case T_BitmapIndexScan:
		case T_BitmapOr:
			return 0;
		case T_NestLoop:
			return fixed_cost(innerPlan(plan)) > 0 ? plan->total_cost : fixed_cost(outerPlan(plan));
		case T_BitmapHeapScan:
		case T_Memoize:
		case T_Agg:
		case T_Unique:
			return fixed_cost(outerPlan(plan));
		default:
			return plan->total_cost;
	}
}

/* The places of the implied keys among the scan's.  Adds the guard of each to *guards. */
static List *
implied_keys(const VamanaSearchPath *search, List **guards)
{
	const IndexPath *scan = linitial(search->custom.custom_paths);
	List *places = NIL;
	int place = 0;
	ListCell *cell;
	ListCell *implied;

	foreach (cell, scan->indexclauses)
	{
		const IndexClause *clause = lfirst(cell);

		for (int i = 0; i < list_length(clause->indexquals); i++, place++)
			foreach (implied, search->implied.clauses)
				if (lfirst(implied) == clause->rinfo)
				{
					places = lappend_int(places, place);
					*guards = lappend(
						*guards, list_nth(search->implied.guards, foreach_current_index(implied)));
				}
	}
	return places;
}

static void
describe_scan(const VamanaSearchPath *search, Plan *scan, void **items, List **guards)
{
	const PathKey *key = search->is_radius ? NULL : linitial(search->custom.path.pathkeys);
	ListCell *cell;

	items[VAMANA_SEARCH_IS_RADIUS] = makeInteger(search->is_radius);
	items[VAMANA_SEARCH_IS_DESCENDING] = makeInteger(key && vamana_is_descending(key));
	items[VAMANA_SEARCH_NULLS_FIRST] = makeInteger(key && key->pk_nulls_first);
	items[VAMANA_SEARCH_PUSHED_COUNT] = makeInteger(order_filter(scan, &search->clauses));
	items[VAMANA_SEARCH_HAS_POLICY] = makeInteger(search->clauses.has_policy);
	items[VAMANA_SEARCH_SORT_OPERATIONS] = search->sort.operations;
	items[VAMANA_SEARCH_IMPLIED_KEYS] = implied_keys(search, guards);
	foreach (cell, search->clauses.limits)
	{
		const VamanaLimitClause *limit = lfirst(cell);

		items[VAMANA_SEARCH_LIMIT_OPERATIONS] =
			lappend(items[VAMANA_SEARCH_LIMIT_OPERATIONS],
					list_concat(list_make1_int(limit->strategy), limit->form.operations));
	}
}

static List *
expressions_of(const VamanaSearchPath *search, List *key_guards)
{
	List *limits = NIL;
	ListCell *cell;

	foreach (cell, search->clauses.limits)
	{
		const VamanaLimitClause *limit = lfirst(cell);

		limits = lappend(
			limits, list_concat(list_make2(limit->condition, limit->bound), limit->form.operands));
	}
	return copyObject(list_make4(search->sort.operands, limits, key_guards,
								 search->is_guarded ? search->implied.guards : NIL));
}

/*
 * The child's columns.  The planner would take any of them for an equal expression of the node's
 * own, which is evaluated before there is a row.  So those that read no row are hidden.
 */
static List *
scan_columns(const Plan *child)
{
	List *columns = copyObject(child->targetlist);
	ListCell *cell;

	foreach (cell, columns)
	{
		TargetEntry *column = lfirst(cell);
		Node *value = (Node *) column->expr;

		if (!contain_var_clause(value) && !contain_volatile_functions(value))
			column->expr =
				(Expr *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
	}
	return columns;
}

static Plan *
create_plan_node(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *columns, List *clauses,
				 List *children)
{
	const VamanaSearchPath *search = (const VamanaSearchPath *) path;
	CustomScan *plan = makeNode(CustomScan);
	void *items[VAMANA_SEARCH_ITEMS] = {0};
	List *key_guards = NIL;
	VamanaSourceCosts costs = search->costs;

	outerPlan(plan) = linitial(children);
	if (list_length(children) > 1)
	{
		innerPlan(plan) = make_source(lsecond(children), search);
		costs.fixed_share = fixed_cost(innerPlan(plan)) / Max(innerPlan(plan)->total_cost, 1);
	}
	items[VAMANA_SEARCH_IS_JOIN] = makeInteger(IS_JOIN_REL(rel));
	items[VAMANA_SEARCH_COSTS] =
		makeConst(BYTEAOID, -1, InvalidOid, -1,
				  PointerGetDatum(cstring_to_text_with_len((const char *) &costs, sizeof(costs))),
				  false, false);
	if (!IS_JOIN_REL(rel))
		describe_scan(search, scan_under(outerPlan(plan)), items, &key_guards);
	for (int i = 0; i < VAMANA_SEARCH_ITEMS; i++)
		plan->custom_private = lappend(plan->custom_private, items[i]);

	plan->custom_exprs = expressions_of(search, key_guards);
	plan->scan.plan.targetlist = columns;
	plan->custom_scan_tlist = scan_columns(outerPlan(plan));
	plan->flags = path->flags;
	plan->methods = &vamana_search_methods;
	return (Plan *) plan;
}
