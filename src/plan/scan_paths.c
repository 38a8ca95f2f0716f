/*
 * The planner takes an index only for ORDER BY its operator, and tells it only of clauses on its
 * columns.  Here an index path is made for the distance in the sort key, or else in a limit, and
 * put under the node of plan/search.h, with a source if it has a filter.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/lsyscache.h"

#include "pg/compat.h"
#include "plan/adaptive.h"
#include "plan/limit.h"
#include "plan/scan_paths.h"

/* Microseconds to make a bitmap: at the least, and for each unit of its cost. */
#define BITMAP_START_US 5
#define BITMAP_COST_US 2

/* A bitmap stands for the whole filter if it has at most this many times the filter's rows. */
#define MOST_EXTRA_ROWS 4

/* One that keeps this share of the rows needs no help from a clause that a guard may void. */
#define NARROW_SHARE 0.01

static set_rel_pathlist_hook_type next_hook;

/*
 * The paths that the planner makes with only these indexes, these further clauses and this order.
 * The table is left as it was.
 */
static List *
make_index_paths(PlannerInfo *root, RelOptInfo *table, List *indexes, List *implied, List *pathkeys)
{
	RelOptInfo saved = *table;
	List *query_pathkeys = root->query_pathkeys;
	List *paths;
	ListCell *cell;

	table->indexlist = table->pathlist = table->partial_pathlist = table->joininfo = NIL;
	table->has_eclass_joins = false;
	foreach (cell, indexes)
	{
		IndexOptInfo *index =
			memcpy(palloc(sizeof(IndexOptInfo)), lfirst(cell), sizeof(IndexOptInfo));

		index->indrestrictinfo = list_concat_copy(index->indrestrictinfo, implied);
		index->amhasgettuple = pathkeys != NIL;
		index->amcanparallel = false;
		table->indexlist = lappend(table->indexlist, index);
	}

	/* Only bitmaps are made of the arms of an OR, which are sought in this list. */
	if (pathkeys == NIL)
		table->baserestrictinfo = list_concat_copy(table->baserestrictinfo, implied);
	root->query_pathkeys = pathkeys;
	create_index_paths(root, table);
	paths = table->pathlist;

	/* An index scan's filter is made from this list, and must not have the implied clauses. */
	foreach (cell, table->indexlist)
		lfirst_node(IndexOptInfo, cell)->indrestrictinfo =
			list_difference_ptr(lfirst_node(IndexOptInfo, cell)->indrestrictinfo, implied);
	root->query_pathkeys = query_pathkeys;
	*table = saved;
	return paths;
}

/* The order of a distance, in an equivalence class that the planner does not know of. */
static PathKey *
distance_order(const IndexOptInfo *index, OpExpr *distance)
{
	EquivalenceMember *member = makeNode(EquivalenceMember);
	PathKey *key = makeNode(PathKey);

	member->em_expr = (Expr *) distance;
	member->em_relids = index->rel->relids;
	member->em_datatype = distance->opresulttype;
	key->pk_eclass = makeNode(EquivalenceClass);
	key->pk_eclass->ec_members = list_make1(member);
	key->pk_opfamily = get_op_opfamily_sortfamily(distance->opno, index->opfamily[0]);
	vamana_set_ascending(key);
	return key;
}

/* Whether the query's first sort key may put the rows that are nearest by this index first. */
static bool
match_sort_key(PlannerInfo *root, IndexOptInfo *index, VamanaLinearExpr *form)
{
	const PathKey *key = root->query_pathkeys != NIL ? linitial(root->query_pathkeys) : NULL;
	const EquivalenceMember *member;

	if (key == NULL || key->pk_eclass->ec_has_volatile)
		return false;
	member = find_computable_ec_member(root, key->pk_eclass, index->rel->reltarget->exprs,
									   index->rel->relids, false);
	return member && vamana_match_linear((Node *) member->em_expr, index, form) &&
		   key->pk_opfamily ==
			   get_op_opfamily_sortfamily(form->distance->opno, index->opfamily[0]) &&
		   vamana_linear_may_go(root, form, vamana_is_descending(key) ? -1 : 1);
}

static bool
is_plain_order(const PlannerInfo *root, const VamanaLinearExpr *form)
{
	return form->operations == NIL && !linitial_node(PathKey, root->query_pathkeys)->pk_nulls_first;
}

/* The distance on which a clause puts a limit, or NULL. */
static OpExpr *
limited_distance(PlannerInfo *root, IndexOptInfo *index)
{
	ListCell *cell;

	foreach (cell, index->indrestrictinfo)
	{
		const VamanaLimitClause *limit = vamana_match_limit(root, lfirst(cell), index, NULL);

		if (limit)
			return limit->form.distance;
	}
	return NULL;
}

/* The planner's own scan of an index in the query's order, if it has made and kept one. */
static IndexPath *
own_scan(const IndexOptInfo *index)
{
	ListCell *cell;

	foreach (cell, index->rel->pathlist)
	{
		IndexPath *scan = lfirst(cell);

		if (IsA(scan, IndexPath) && scan->indexinfo == index && scan->indexorderbys != NIL &&
			scan->path.param_info == NULL)
			return scan;
	}
	return NULL;
}

/* A scan of an index in the order of a distance, or NULL. */
static IndexPath *
make_scan(PlannerInfo *root, IndexOptInfo *index, OpExpr *distance, List *implied)
{
	List *paths = make_index_paths(root, index->rel, list_make1(index), implied,
								   list_make1(distance_order(index, distance)));

	return paths != NIL && linitial_node(IndexPath, paths)->indexorderbys != NIL ? linitial(paths)
																				 : NULL;
}

/*
 * A search of one index, with the scan's own costs; or NULL if the planner's own path is as good.
 */
static VamanaSearchPath *
make_search(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *table = index->rel;
	VamanaLinearExpr sort;
	bool is_ordered = match_sort_key(root, index, &sort);
	OpExpr *distance = is_ordered ? sort.distance : limited_distance(root, index);
	bool is_plain = is_ordered && is_plain_order(root, &sort);
	VamanaImplied implied;
	VamanaSearchPath *search;
	IndexPath *scan;

	if (distance == NULL ||
		(is_plain && table->baserestrictinfo == NIL && list_length(root->query_pathkeys) == 1))
		return NULL;
	implied = vamana_imply_clauses(root, table);
	scan = is_plain && implied.clauses == NIL ? own_scan(index) : NULL;
	if (scan == NULL)
		scan = make_scan(root, index, distance, implied.clauses);
	if (scan == NULL)
		return NULL;
	scan->path.parallel_safe &=
		is_parallel_safe(root, (Node *) list_make2(distance, is_ordered ? sort.operands : NIL));
	search = vamana_search_path(table, &scan->path);
	search->custom.path.pathkeys = is_ordered ? list_make1(linitial(root->query_pathkeys)) : NIL;
	search->is_radius = !is_ordered;
	if (is_ordered)
		search->sort = sort;
	search->clauses = vamana_sort_clauses(root, scan);
	search->implied = implied;
	return is_ordered || search->clauses.limits != NIL ? search : NULL;
}

static BitmapHeapPath *
make_bitmap(PlannerInfo *root, RelOptInfo *table, List *implied)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach (cell, table->indexlist)
		if (lfirst_node(IndexOptInfo, cell)->amhasgetbitmap)
			indexes = lappend(indexes, lfirst(cell));
	foreach (cell, make_index_paths(root, table, indexes, implied, NIL))
		if (IsA(lfirst(cell), BitmapHeapPath) && !vamana_is_disabled(lfirst(cell)))
			return lfirst(cell);
	return NULL;
}

static Selectivity
bitmap_share(const BitmapHeapPath *bitmap)
{
	Selectivity share = 1;
	Cost cost;

	if (bitmap)
		cost_bitmap_tree_node(bitmap->bitmapqual, &cost, &share);
	return share;
}

/* Another index is the source if it applies most of the filter, or is cheaper than the table. */
static bool
add_bitmap_source(PlannerInfo *root, VamanaSearchPath *search, const Path *scan)
{
	RelOptInfo *table = search->custom.path.parent;
	const VamanaImplied *implied = &search->implied;
	BitmapHeapPath *sure =
		make_bitmap(root, table, list_difference_ptr(implied->clauses, implied->guarded));
	BitmapHeapPath *guarded = implied->guarded != NIL && bitmap_share(sure) > NARROW_SHARE
								  ? make_bitmap(root, table, implied->clauses)
								  : NULL;
	BitmapHeapPath *bitmap = bitmap_share(guarded) < bitmap_share(sure) ? guarded : sure;
	Selectivity share;
	Cost cost;

	if (bitmap == NULL)
		return false;
	cost_bitmap_tree_node(bitmap->bitmapqual, &cost, &share);
	if (share * table->tuples > MOST_EXTRA_ROWS * table->rows &&
		bitmap->path.total_cost >= scan->total_cost && !vamana_is_disabled(scan))
		return false;
	search->is_guarded = bitmap == guarded;
	vamana_search_set_source(search, &bitmap->path, share * table->tuples,
							 BITMAP_START_US + cost * BITMAP_COST_US);
	return true;
}

static void
add_source(PlannerInfo *root, VamanaSearchPath *search, const VamanaScanTimes *times)
{
	RelOptInfo *table = search->custom.path.parent;
	Path *scan = create_seqscan_path(root, table, NULL, 0);
	Path *partial = table->partial_pathlist != NIL ? linitial(table->partial_pathlist) : NULL;
	bool reads_vectors =
		list_length(search->clauses.deferred) > list_length(search->clauses.limits);

	if (add_bitmap_source(root, search, scan) || vamana_is_disabled(scan))
		return;
	if (partial && partial->pathtype == T_IndexOnlyScan)
		partial = NULL; /* it has no ctid */
	vamana_add_row_source(root, search, table, scan, partial,
						  reads_vectors ? table->rows * times->distance_us : 0);
}

/*
 * Take the planner's own ordered scans of ours away, and return the cheapest other path, or NULL.
 */
static const Path *
remove_plain_scans(RelOptInfo *table)
{
	const Path *rival = NULL;
	ListCell *cell;

	foreach (cell, table->pathlist)
	{
		const Path *path = lfirst(cell);

		if (path->param_info)
			continue;
		if (vamana_is_our_path(path))
			table->pathlist = foreach_delete_current(table->pathlist, cell);
		else if (!vamana_is_disabled(path) &&
				 (rival == NULL || path->total_cost < rival->total_cost))
			rival = path;
	}
	return rival;
}

/*
 * Whether the filter may drop rows that the scan gives: the index applies some clauses'
 * equivalents.
 */
static bool
drops_rows(const VamanaSearchPath *search)
{
	const IndexPath *scan = linitial(search->custom.custom_paths);
	List *left = list_difference_ptr(search->clauses.all, search->implied.origins);
	ListCell *clause;

	foreach (clause, search->implied.clauses)
		if (!is_redundant_with_indexclauses(lfirst(clause), scan->indexclauses))
			return true;
	return list_length(left) > list_length(search->clauses.limits);
}

/* Before PostgreSQL 16, DISTINCT takes no incremental sort, and so would read all of a search. */
static bool
may_stream(const PlannerInfo *root)
{
	return PG_VERSION_NUM >= 160000 || root->parse->distinctClause == NIL ||
		   list_length(root->query_pathkeys) == 1;
}

static void
make_adaptive(PlannerInfo *root, VamanaSearchPath *search, const VamanaScanTimes *times,
			  const Path *rival)
{
	RelOptInfo *table = search->custom.path.parent;
	const VamanaClauses *clauses = &search->clauses;
	bool needs_source = drops_rows(search);

	search->costs = (VamanaSourceCosts){
		.tuples = table->tuples,
		.is_guess =
			vamana_is_guess(root, list_difference_ptr(table->baserestrictinfo, clauses->deferred)),
		.search_us = times->search_us,
		.row_us = times->row_us};
	if (needs_source && vamana_may_repeat_filter(root, table))
		add_source(root, search, times);
	if ((needs_source && list_length(search->custom.custom_paths) == 1) || clauses->all == NIL ||
		!may_stream(root) || !vamana_search_is_safer(times, rival, search->costs.is_guess))
		return;
	if (bms_membership(root->all_baserels) == BMS_SINGLETON)
		vamana_prefer_search(search, rival, times->wanted);
	else
		vamana_hasten_search(search, times->wanted);
}

static void
add_search(PlannerInfo *root, VamanaSearchPath *search)
{
	Path *path = &search->custom.path;
	RelOptInfo *table = path->parent;
	IndexPath *scan = linitial(search->custom.custom_paths);
	VamanaScanTimes times = vamana_scan_times(root, scan);
	const Path *rival = remove_plain_scans(table);
	bool is_exact = search->is_radius || times.wanted == 0;

	if (!vamana_is_disabled(&scan->path) && !is_exact)
		make_adaptive(root, search, &times, rival);
	else if (!vamana_is_disabled(&scan->path) && search->clauses.limits != NIL)
		path->startup_cost = path->total_cost =
			vamana_radius_cost(root, scan, &search->clauses, rival);

	/* A scan whose conditions are all on filter columns needs nothing more. */
	if (!search->is_radius && is_plain_order(root, &search->sort) && search->clauses.all == NIL)
	{
		scan->path.pathkeys = path->pathkeys;
		path = &scan->path;
	}
	add_path(table, path);
}

static void
add_scan_paths(PlannerInfo *root, RelOptInfo *table, Index number, RangeTblEntry *entry)
{
	VamanaSearchPath *best = NULL;
	ListCell *cell;

	if (next_hook)
		next_hook(root, table, number, entry);
	if (entry->rtekind != RTE_RELATION || entry->inh || entry->tablesample || IS_DUMMY_REL(table) ||
		!bms_is_empty(table->lateral_relids))
		return;
	foreach (cell, table->indexlist)
	{
		IndexOptInfo *index = lfirst(cell);
		VamanaSearchPath *search =
			index->amcostestimate == vamana_cost_estimate ? make_search(root, index) : NULL;

		if (search && (best == NULL || search->is_radius < best->is_radius ||
					   (search->is_radius == best->is_radius &&
						search->custom.path.startup_cost < best->custom.path.startup_cost)))
			best = search;
	}
	if (best)
		add_search(root, best);
}

void
vamana_hook_scan_paths(void)
{
	RegisterCustomScanMethods(&vamana_search_methods);
	next_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = add_scan_paths;
}
