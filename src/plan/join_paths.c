/*
 * The best plan of a join depends on how many rows its conditions keep, which the planner often
 * guesses badly.  So the join is planned twice.  The first plan goes by the estimates.  The second
 * assumes that the conditions keep every row, so that few are read from the search, and each is
 * looked up in the other tables.  The second plan runs, and the first narrows it if need be.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/geqo.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"

#include "pg/compat.h"
#include "plan/adaptive.h"
#include "plan/join_paths.h"
#include "plan/stream.h"

/* A join of more tables is not worth planning twice. */
#define MOST_TABLES 8

/*
 * Looking a row up in the other tables takes this many microseconds, at a cost of up to
 * USUAL_ROW_COST.  A higher cost means that another table is read for each row.
 */
#define USUAL_ROW_US 2
#define USUAL_ROW_COST 10
#define COMPARED_COST_US 3
#define MOST_ROW_COST 50

static join_search_hook_type next_hook;

static RelOptInfo *
plan_join(PlannerInfo *root, int count, List *tables)
{
	if (next_hook)
		return next_hook(root, count, tables);
	return enable_geqo && count >= geqo_threshold ? geqo(root, count, tables)
												  : standard_join_search(root, count, tables);
}

/*
 * A subquery's plan cannot be made twice, and a sample may not give the same rows.  Only the fields
 * of the entry's own kind are read: Citus keeps a list of integers in a table's values_lists.
 */
static bool
may_repeat_entry(PlannerInfo *root, const RangeTblEntry *entry)
{
	switch (entry->rtekind)
	{
		case RTE_RELATION:
			return entry->tablesample == NULL;
		case RTE_FUNCTION:
			return vamana_may_repeat(root, (Node *) entry->functions, false);
		case RTE_VALUES:
			return vamana_may_repeat(root, (Node *) entry->values_lists, false);
		default:
			return false;
	}
}

/* A foreign table may not give the same rows either. */
static bool
may_scan_twice(PlannerInfo *root, RelOptInfo *table)
{
	ListCell *cell;

	if (table->reloptkind != RELOPT_BASEREL)
		return false;
	foreach (cell, vamana_with_children(root, table))
	{
		const RelOptInfo *part = lfirst(cell);

		if (!may_repeat_entry(root, planner_rt_fetch(part->relid, root)) || part->fdwroutine ||
			!vamana_may_repeat_filter(root, part))
			return false;
	}
	return true;
}

/* The cheapest of a relation's paths that streams from our scans in the query's order, or NULL. */
static Path *
searching_path(PlannerInfo *root, const RelOptInfo *rel)
{
	Path *best = NULL;
	ListCell *cell;

	foreach (cell, rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (path->param_info == NULL && path->pathkeys != NIL &&
			linitial(path->pathkeys) == linitial(root->query_pathkeys) &&
			!vamana_is_disabled(path) && (best == NULL || path->total_cost < best->total_cost) &&
			vamana_streamed_paths(root, path) != NIL)
			best = path;
	}
	return best;
}

/* The table whose search may drive the whole join, or NULL. */
static RelOptInfo *
driving_table(PlannerInfo *root, List *tables)
{
	RelOptInfo *driving = NULL;
	ListCell *cell;

	if (root->query_pathkeys == NIL || root->rowMarks != NIL || list_length(tables) > MOST_TABLES ||
		list_length(tables) != bms_num_members(root->all_baserels))
		return NULL;
	foreach (cell, tables)
		if (lfirst_node(RelOptInfo, cell)->rtekind == RTE_RELATION &&
			searching_path(root, lfirst(cell)))
			driving = lfirst(cell);
	if (driving == NULL || (enable_partitionwise_join && driving->part_scheme) ||
		!vamana_may_repeat(root, (Node *) root->parse->jointree, false))
		return NULL;
	foreach (cell, tables)
		if (!may_scan_twice(root, lfirst(cell)))
			return NULL;
	return driving;
}

/*
 * Have the joins pass a table's ctid and tableoid up.  Returns false if a scan could not give them.
 */
static bool
need_row_identity(PlannerInfo *root, RelOptInfo *table)
{
	List *parts = vamana_with_children(root, table);
	ListCell *part;
	ListCell *cell;

	foreach (part, parts)
		foreach (cell, list_concat_copy(lfirst_node(RelOptInfo, part)->pathlist,
										lfirst_node(RelOptInfo, part)->partial_pathlist))
			if (((Path *) lfirst(cell))->pathtype == T_IndexOnlyScan)
				return false;
	foreach (cell, vamana_row_identity(table->relid))
	{
		Relids *needed = &table->attr_needed[lfirst_node(Var, cell)->varattno - table->min_attr];

		foreach (part, list_member(table->reltarget->exprs, lfirst(cell)) ? NIL : parts)
		{
			RelOptInfo *rel = lfirst(part);

			rel->reltarget->exprs =
				lappend(rel->reltarget->exprs,
						list_nth(vamana_row_identity(rel->relid), foreach_current_index(cell)));
		}
		*needed = bms_add_member(*needed, 0);
	}
	return true;
}

/* What the second planning changes of a table or a path, so that it can be put back. */
typedef struct Saved
{
	void *place;
	Size size;
	char bytes[FLEXIBLE_ARRAY_MEMBER];
} Saved;

static List *
save(List *saved, void *place, Size size)
{
	Saved *item = palloc(sizeof(Saved) + size);

	item->place = place;
	item->size = size;
	memcpy(item->bytes, place, size);
	return lappend(saved, item);
}

/* Plan the join as if the search gave this many rows for nothing, and no condition dropped any. */
static Path *
plan_for_search(PlannerInfo *root, List *tables, RelOptInfo *driving, Path *search, double rows)
{
	List *joins = root->join_rel_list;
	struct HTAB *join_hash = root->join_rel_hash;
	List *saved = NIL;
	Path *found;
	ListCell *table;
	ListCell *cell;

	foreach (table, tables)
	{
		RelOptInfo *rel = lfirst(table);

		saved = save(saved, rel, sizeof(RelOptInfo));
		rel->rows = rel == driving ? rows : Max(rel->rows, rel->tuples);
		rel->pathlist = rel == driving ? list_make1(search) : rel->pathlist;
		rel->partial_pathlist = NIL;
		vamana_forget_unique_paths(rel);
		foreach (cell, rel->pathlist)
			if (((Path *) lfirst(cell))->param_info == NULL)
			{
				saved = save(saved, lfirst(cell), sizeof(Path));
				((Path *) lfirst(cell))->rows = rel->rows;
			}
	}
	search->startup_cost = search->total_cost = 0;
	set_cheapest(driving);
	root->join_rel_list = NIL;
	root->join_rel_hash = NULL;
	found = searching_path(root, plan_join(root, list_length(tables), tables));

	root->join_rel_list = joins;
	root->join_rel_hash = join_hash;
	foreach (cell, saved)
		memcpy(((Saved *) lfirst(cell))->place, ((Saved *) lfirst(cell))->bytes,
			   ((Saved *) lfirst(cell))->size);
	return found;
}

/* The times of a table's scans, taken together.  Returns false if one is exact. */
static bool
sum_times(PlannerInfo *root, Path *search, VamanaScanTimes *sum)
{
	ListCell *cell;

	foreach (cell, vamana_streamed_paths(root, search))
	{
		VamanaScanTimes times;

		if (!vamana_is_our_path(lfirst(cell)))
			continue;
		times = vamana_scan_times(root, lfirst(cell));
		times.rows += sum->rows;
		times.search_us += sum->search_us;
		*sum = times;
	}
	return sum->rows > 0 && sum->wanted > 0;
}

static void
add_search(PlannerInfo *root, RelOptInfo *join, List *tables, RelOptInfo *driving)
{
	Path *rival = join->cheapest_total_path;
	Path *scans = searching_path(root, driving);
	VamanaScanTimes times = {0};
	List *clauses = NIL;
	bool is_guess;
	VamanaSearchPath *search;
	Path *lookups;
	Cost row_cost;
	ListCell *cell;

	foreach (cell, tables)
		clauses = list_concat(clauses, lfirst_node(RelOptInfo, cell)->baserestrictinfo);
	is_guess = vamana_is_guess(root, clauses);
	if (vamana_is_disabled(rival) || vamana_streamed_paths(root, rival) != NIL ||
		!sum_times(root, scans, &times) || !vamana_search_is_safer(&times, rival, is_guess))
		return;
	lookups = plan_for_search(root, tables, driving, scans, VAMANA_ROWS_PER_WANTED * times.wanted);
	row_cost = lookups ? lookups->total_cost / (VAMANA_ROWS_PER_WANTED * times.wanted) : INFINITY;
	if (row_cost > MOST_ROW_COST * (list_length(tables) - 1))
		return;

	search = vamana_search_path(join, lookups);
	search->costs = (VamanaSourceCosts){
		.tuples = times.rows,
		.is_guess = is_guess,
		.search_us = times.search_us,
		.row_us = times.row_us + times.distance_us + USUAL_ROW_US +
				  COMPARED_COST_US * Max(row_cost - USUAL_ROW_COST * (list_length(tables) - 1), 0)};
	vamana_add_row_source(root, search, driving, rival,
						  join->partial_pathlist != NIL ? linitial(join->partial_pathlist) : NULL,
						  0);
	vamana_prefer_search(search, rival, times.wanted);

	/*
	 * add_path() would free the rival.  A search with no source may look cheaper, but is not safe.
	 */
	foreach (cell, join->pathlist)
		if (lfirst(cell) == rival || vamana_streamed_paths(root, lfirst(cell)) != NIL)
			join->pathlist = foreach_delete_current(join->pathlist, cell);
	add_path(join, &search->custom.path);
	set_cheapest(join);
}

static RelOptInfo *
search_joins(PlannerInfo *root, int count, List *tables)
{
	RelOptInfo *driving = driving_table(root, tables);
	bool may_search = driving && need_row_identity(root, driving);
	RelOptInfo *join = plan_join(root, count, tables);

	if (may_search && !IS_DUMMY_REL(join))
		add_search(root, join, tables, driving);
	return join;
}

void
vamana_hook_join_paths(void)
{
	next_hook = join_search_hook;
	join_search_hook = search_joins;
}
