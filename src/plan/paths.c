/*
 * The hook that amends the planner's upper paths.  It declares that ranks by a distance come in
 * order, and puts the node of plan/top_k.c above each Limit that one of our scans feeds.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planner.h"
#include "optimizer/tlist.h"
#include "utils/typcache.h"

#include "plan/approximate.h"
#include "plan/cost.h"
#include "plan/paths.h"
#include "plan/search.h"
#include "plan/top_k.h"

static create_upper_paths_hook_type next_hook;

/* The query's first sort key, if that is a rising rank; or NULL. */
static const WindowFunc *
rank_sorted_by(const PlannerInfo *root)
{
	SortGroupClause *key;
	const WindowFunc *rank;

	if (root->sort_pathkeys == NIL)
		return NULL;
	key = linitial(root->parse->sortClause);
	rank = (const WindowFunc *) get_sortgroupclause_expr(key, root->processed_tlist);
	return IsA(rank, WindowFunc) && vamana_is_ranking(rank) &&
				   key->sortop == lookup_type_cache(rank->wintype, TYPECACHE_LT_OPR)->lt_opr
			   ? rank
			   : NULL;
}

/*
 * Hybrid search writes row_number() OVER (ORDER BY distance) AS rank ... ORDER BY rank LIMIT k.
 * The planner does not know that the ranks of one partition rise, and would sort all rows by them.
 */
static void
declare_order_of_ranks(PlannerInfo *root, const RelOptInfo *windows)
{
	const WindowFunc *rank = rank_sorted_by(root);
	ListCell *cell;

	if (rank == NULL)
		return;
	foreach (cell, windows->pathlist)
	{
		WindowAggPath *path = lfirst(cell);

		if (IsA(path, WindowAggPath) && path->winclause->winref == rank->winref &&
			path->winclause->partitionClause == NIL && vamana_top_k_suits(root, path->subpath))
			path->path.pathkeys = list_make1(linitial(root->sort_pathkeys));
	}
}

/* Whether the rows come straight from one of our scans.  WITH TIES compares their keys. */
static bool
limits_our_scan(const LimitPath *limit)
{
	const Path *below = limit->subpath;

	if (IsA(below, ProjectionPath))
		below = ((const ProjectionPath *) below)->subpath;
	return limit->limitOption != LIMIT_OPTION_WITH_TIES &&
		   (vamana_is_our_path(below) || vamana_as_search_path(below));
}

/*
 * The executor would compute a distance that is only ordered by for each row again, which may take
 * a read from TOAST.  No outer query can see a junk column, so NULL serves as well.  The costs
 * stay, so that the choice of plan does.
 */
static void
nullify_junk_sort_keys(PlannerInfo *root, LimitPath *limit)
{
	PathTarget *target = copy_pathtarget(limit->path.pathtarget);
	ListCell *column;
	ListCell *value;

	forboth(column, root->processed_tlist, value, target->exprs)
	{
		const TargetEntry *entry = lfirst_node(TargetEntry, column);
		const Node *key = lfirst(value);

		if (entry->resjunk && entry->ressortgroupref != 0)
			lfirst(value) = makeNullConst(exprType(key), exprTypmod(key), exprCollation(key));
	}
	limit->subpath =
		(Path *) create_projection_path(root, limit->subpath->parent, limit->subpath, target);
	limit->path.pathtarget = target;
}

/* Whether the select list is volatile, and would give the same rows from above the Limit. */
static bool
should_project_last(const PlannerInfo *root, const LimitPath *limit)
{
	return IsA(limit->subpath, ProjectionPath) && limit->limitOffset == NULL &&
		   limit->limitOption != LIMIT_OPTION_WITH_TIES && !root->parse->hasWindowFuncs &&
		   contain_volatile_functions((Node *) limit->path.pathtarget->exprs);
}

/* The Limit may be run twice, so a volatile select list goes above the node where it can. */
static Path *
add_top_k(PlannerInfo *root, LimitPath *limit)
{
	Path whole = limit->path;
	Path *projection;

	if (!should_project_last(root, limit))
		return vamana_top_k_path(&limit->path, false);
	limit->subpath = ((ProjectionPath *) limit->subpath)->subpath;
	limit->path.pathtarget = limit->subpath->pathtarget;
	projection = (Path *) create_projection_path(
		root, whole.parent, vamana_top_k_path(&limit->path, false), whole.pathtarget);
	projection->startup_cost = whole.startup_cost;
	projection->total_cost = whole.total_cost;
	return projection;
}

static Path *
amend_final_path(PlannerInfo *root, RelOptInfo *final, Path *path)
{
	LimitPath *limit = (LimitPath *) path;

	if (IsA(path, LimitPath) && limits_our_scan(limit))
		nullify_junk_sort_keys(root, limit);
	if (IsA(path, LimitPath) && vamana_is_limit(root->parse->limitCount))
		return vamana_top_k_suits(root, limit->subpath) ? add_top_k(root, limit) : path;
	if (root->parent_root == NULL && vamana_approximate_cursors && vamana_top_k_suits(root, path))
	{
		path = vamana_top_k_path(path, true);
		path->parent = final;
	}
	return path;
}

static void
amend_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
			void *extra)
{
	ListCell *cell;

	if (next_hook)
		next_hook(root, stage, input, output, extra);
	if (stage == UPPERREL_WINDOW)
		declare_order_of_ranks(root, output);
	else if (stage == UPPERREL_FINAL)
		foreach (cell, output->pathlist)
			lfirst(cell) = amend_final_path(root, output, lfirst(cell));
}

void
vamana_hook_upper_paths(void)
{
	next_hook = create_upper_paths_hook;
	create_upper_paths_hook = amend_paths;
}
