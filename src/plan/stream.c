#include "postgres.h"

#include "miscadmin.h"

#include "plan/approximate.h"
#include "plan/cost.h"
#include "plan/search.h"
#include "plan/stream.h"

/* A join that returns the unmatched rows of its inner side needs all of the outer. */
static bool
streams_outer_side(JoinType type)
{
	return type == JOIN_INNER || type == JOIN_LEFT || type == JOIN_SEMI || type == JOIN_ANTI;
}

static List *
streamed_inputs(Path *path)
{
	switch (nodeTag(path))
	{
		case T_AppendPath:
			return ((AppendPath *) path)->subpaths;
		case T_MergeAppendPath:
			return ((MergeAppendPath *) path)->subpaths;
		case T_NestPath:
		case T_HashPath:
			return streams_outer_side(((JoinPath *) path)->jointype)
					   ? list_make1(((JoinPath *) path)->outerjoinpath)
					   : NIL;
		case T_SubqueryScanPath:
			return list_make1(((SubqueryScanPath *) path)->subpath);
		case T_ProjectionPath:
			return list_make1(((ProjectionPath *) path)->subpath);
		case T_ProjectSetPath:
			return list_make1(((ProjectSetPath *) path)->subpath);
		case T_IncrementalSortPath:
			return list_make1(((SortPath *) path)->subpath);
		case T_WindowAggPath:
			return list_make1(((WindowAggPath *) path)->subpath);
		case T_UniquePath:
			return list_make1(((UniquePath *) path)->subpath);
#if PG_VERSION_NUM < 190000
		case T_UpperUniquePath:
			return list_make1(((UpperUniquePath *) path)->subpath);
#endif
		case T_GroupPath:
			return list_make1(((GroupPath *) path)->subpath);
		case T_AggPath:
			return ((AggPath *) path)->aggstrategy == AGG_SORTED
					   ? list_make1(((AggPath *) path)->subpath)
					   : NIL;
		case T_LockRowsPath:
			return list_make1(((LockRowsPath *) path)->subpath);
		case T_LimitPath:
			return vamana_is_limit(((LimitPath *) path)->limitCount)
					   ? NIL
					   : list_make1(((LimitPath *) path)->subpath);
		case T_CustomPath:
			return vamana_as_search_path(path) && !vamana_as_search_path(path)->is_radius
					   ? list_make1(linitial(((CustomPath *) path)->custom_paths))
					   : NIL;
		default:
			return NIL;
	}
}

/* Returns false if one of the scans must be exact. */
static bool
add_streamed_paths(PlannerInfo *root, Path *path, List **found) /* NOLINT(*-no-recursion) */
{
	ListCell *cell;

	check_stack_depth();
	if (vamana_is_our_path(path) || (IsA(path, CustomPath) && vamana_as_search_path(path) == NULL))
		*found = lappend(*found, path);
	if (vamana_is_our_path(path))
		return vamana_may_approximate(root, path->parent);
	if (IsA(path, SubqueryScanPath))
		root = path->parent->subroot;
	foreach (cell, streamed_inputs(path))
		if (root == NULL || !add_streamed_paths(root, lfirst(cell), found))
			return false;
	return true;
}

List *
vamana_streamed_paths(PlannerInfo *root, Path *path)
{
	List *found = NIL;

	return add_streamed_paths(root, path, &found) ? found : NIL;
}

static bool
streams_outer_plan(const Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_Result:
		case T_ProjectSet:
		case T_IncrementalSort:
		case T_WindowAgg:
		case T_Unique:
		case T_Group:
		case T_LockRows:
			return true;
		case T_NestLoop:
		case T_HashJoin:
			return streams_outer_side(((const Join *) plan)->jointype);
		case T_Agg:
			return ((const Agg *) plan)->aggstrategy == AGG_SORTED &&
				   ((const Agg *) plan)->groupingSets == NIL;
		case T_Limit:
			return !vamana_is_limit(((const Limit *) plan)->limitCount);
		default:
			return false;
	}
}

/* Below a Vector Search, a join's estimates were made for other rows than its own. */
void /* NOLINTNEXTLINE(*-no-recursion) */
vamana_visit_stream(PlanState *node, double share, VamanaStreamVisit visit, void *context)
{
	PlanState **inputs = &outerPlanState(node);
	int count = 1;

	check_stack_depth();
	visit(node, share, context);
	if (IsA(node, AppendState))
	{
		inputs = ((AppendState *) node)->appendplans;
		count = ((AppendState *) node)->as_nplans;
	}
	else if (IsA(node, MergeAppendState))
	{
		inputs = ((MergeAppendState *) node)->mergeplans;
		count = ((MergeAppendState *) node)->ms_nplans;
	}
	else if (IsA(node, SubqueryScanState))
		inputs = &((SubqueryScanState *) node)->subplan;
	else if (*inputs == NULL || !(streams_outer_plan(node->plan) || vamana_is_ordered_search(node)))
		return;
	for (int i = 0; i < count; i++)
		vamana_visit_stream(
			inputs[i],
			share * (vamana_is_ordered_search(node)
						 ? 1
						 : Min(inputs[i]->plan->plan_rows / Max(node->plan->plan_rows, 1), 1)),
			visit, context);
}
