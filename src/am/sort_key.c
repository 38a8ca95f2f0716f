#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/planner.h"
#include "optimizer/tlist.h"

#include "am/cost.h"
#include "am/sort_key.h"

static create_upper_paths_hook_type next_hook;

/* Whether the rows come straight from one of our scans.  WITH TIES compares their keys. */
static bool
limits_our_scan(const LimitPath *limit)
{
	const Path *below = limit->subpath;

	if (IsA(below, ProjectionPath))
		below = ((const ProjectionPath *) below)->subpath;
	return limit->limitOption != LIMIT_OPTION_WITH_TIES && IsA(below, IndexPath) &&
		   ((const IndexPath *) below)->indexinfo->amcostestimate == vamana_cost_estimate;
}

/* No outer query can see a junk column.  The costs stay, so that the choice of plan does. */
static void
blank_hidden_keys(PlannerInfo *root, LimitPath *limit)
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

static void
amend_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
			void *extra)
{
	ListCell *cell;

	if (next_hook)
		next_hook(root, stage, input, output, extra);
	if (stage != UPPERREL_FINAL)
		return;
	foreach (cell, output->pathlist)
		if (IsA(lfirst(cell), LimitPath) && limits_our_scan(lfirst(cell)))
			blank_hidden_keys(root, lfirst(cell));
}

void
vamana_hook_sort_keys(void)
{
	next_hook = create_upper_paths_hook;
	create_upper_paths_hook = amend_paths;
}
