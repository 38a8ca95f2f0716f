/*
 * The cost of an index scan: a graph search or a sweep, and then the rerank.
 *
 * The planner assumes that a path's cost is proportional to the rows fetched, and that a distance
 * is as cheap as any operator.  Neither is so.  A scan's time is therefore worked out for the
 * query's own LIMIT and filter, and put in the startup cost.  Plans with a sort also spend time on
 * distances, which the planner does not count, so that time is subtracted from the scan's.
 */
#include "postgres.h"

#include "access/genam.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"
#include "utils/spccache.h"

#include "core/beam.h"
#include "plan/approximate.h"
#include "plan/clauses.h"
#include "plan/cost.h"
#include "scan/effort.h"
#include "storage/options.h"

/* Times in microseconds, fitted to `make bench-plans` with every page cached. */
#define EDGE_US(bytes) (0.11 + (bytes) *0.00002)
#define SWEPT_SLOT_US(bytes) (0.04 + (bytes) *0.00002)
#define FETCH_US 1.0
#define DISTANCE_US(bytes) (0.2 + (bytes) *0.0002)
#define DETOAST_US(bytes) (2.5 + (bytes) *0.001)

/*
 * The cost of a microsecond.  With pages cached, the planner charges this much for 2 us of a
 * sequential scan, but for 0.4 us of a bitmap scan.  Our scan competes with both.
 */
#define COST_OF_US(page_cost) ((page_cost) + 20 * cpu_tuple_cost)

/* Each further rank takes as long as this many places of the list. */
#define PLACES_PER_RANK 0.9

/* A limit on the distance is taken to leave this share of the rows to be measured. */
#define SHARE_WITHIN_LIMIT 0.01

/*
 * A radius search is charged at least this share of its rival's cost, lest it look free to repeat.
 */
#define LEAST_RIVAL_SHARE 0.3

#define RERANKED_PER_ROW 1.3
#define USUAL_LIMIT 10
#define USUAL_TOKENS 100

/*
 * The cost of a path that cannot run: far above disable_cost, but finite, or the planner's sums
 * would become NaN.
 */
#define IMPOSSIBLE_COST 1e30

/* What the index's metapage and the session's settings say of a scan. */
typedef struct Search
{
	VamanaEffort effort;
	VamanaLayout layout;
	double pending;
	double bytes; /* of a value */
} Search;

/* The size of a vector, a bit string or an array of vectors, or 0 if it has no declared dimensions.
 */
static double
value_bytes(const Node *value)
{
	Oid type = exprType(value);

	return Max(exprTypmod(value), 0) * (type == BITOID ? 0.125 : sizeof(float)) *
		   (type_is_array_domain(type) ? USUAL_TOKENS : 1);
}

static Node *
indexed_value(const IndexOptInfo *index)
{
	return (Node *) linitial_node(TargetEntry, index->indextlist)->expr;
}

/* A sparse vector's dimensions say nothing of its size, but its code's size is chosen by that. */
static Search
describe_search(const IndexOptInfo *info)
{
	Relation rel = index_open(info->indexoid, NoLock);
	VamanaIndex index;
	Search search;

	vamana_index_open(rel, &index);
	search.layout = index.meta.layout;
	search.pending = index.meta.pending_slots;
	search.bytes = vamana_layout_is_sparse(&search.layout) ? vamana_code_bytes(&index.meta.layout)
														   : value_bytes(indexed_value(info));
	vamana_effort_choose(&search.effort, &index.meta, (double) info->pages * index.nodes_per_page);
	index_close(rel, NoLock);
	return search;
}

/*
 * The index orders by one distance.  Cutting the path down to the first lets an incremental sort
 * break ties by the others.
 */
static void
keep_first_distance(IndexPath *path)
{
	path->indexorderbys = list_truncate(list_copy(path->indexorderbys), 1);
	path->indexorderbycols = list_truncate(list_copy(path->indexorderbycols), 1);
	path->path.pathkeys = list_truncate(list_copy(path->path.pathkeys), 1);
}

static Cost
sort_cost(PlannerInfo *root, double rows, int width)
{
	Path sort;

#if PG_VERSION_NUM >= 180000
	cost_sort(&sort, root, NIL, 0, 0, rows, width, 0, work_mem, -1);
#else
	cost_sort(&sort, root, NIL, 0, rows, width, 0, work_mem, -1);
	if (!enable_sort)
		sort.total_cost -= disable_cost;
#endif
	return sort.total_cost;
}

/* The time to compute one row's distance, from reading its columns on. */
static double
distance_us(PlannerInfo *root, const IndexOptInfo *index, const Search *search)
{
	RelOptInfo *table = index->rel;
	Oid relation = planner_rt_fetch(table->relid, root)->relid;
	double us = DISTANCE_US(search->bytes);
	ListCell *cell;

	foreach (cell, pull_var_clause(indexed_value(index), 0))
	{
		Var *column = lfirst(cell);
		double bytes =
			Max(vamana_layout_is_sparse(&search->layout) ? 0 : value_bytes((Node *) column),
				search->bytes);
		double stored = get_attavgwidth(relation, column->varattno);

		if (stored == 0)
			stored = (double) table->pages * BLCKSZ / Max(table->tuples, 1);

		/* A value this narrow is a TOAST pointer: even a halfvec takes half of `bytes`. */
		if (stored < bytes / 4)
			us += DETOAST_US(bytes);
	}
	return us;
}

/* The rows that the query takes from the scan, or 0 if the scan must measure them all. */
static double
wanted_rows(PlannerInfo *root, const RelOptInfo *table)
{
	if (root->tuple_fraction <= 0 || vamana_wants_exact_scans() ||
		(vamana_strict_order && !vamana_may_approximate(root, table)))
		return 0;
	return root->limit_tuples > 0 ? root->limit_tuples : USUAL_LIMIT;
}

/*
 * Estimate the rank, among all the index's rows, of the last row that the query takes, at z
 * standard deviations from the mean.  Under a filter that rank has a gamma distribution, whose cube
 * root is nearly normal.
 */
static double
last_rank(PlannerInfo *root, IndexOptInfo *index, double limit, double z)
{
	RelOptInfo *table = index->rel;
	double passing = table->rows;
	double spread;
	int parent;

	if (limit == 0)
		return index->tuples;

	/* Partitions fill a LIMIT between them. */
	if (bms_get_singleton_member(table->top_parent_relids, &parent))
		passing = find_base_rel(root, parent)->rows;

	spread = sqrt(Max(1 - table->rows / Max(index->tuples, 1), 0) / limit) / 3;
	limit *= pow(1 - spread * spread + z * spread, 3);
	return index->tuples * Min(limit / Max(passing, 1), 1);
}

/* The share of the index's rows that the path's conditions on filter columns keep. */
static double
matching_share(PlannerInfo *root, const IndexPath *path)
{
	return clauselist_selectivity(root, get_quals_from_indexclauses(path->indexclauses),
								  (int) path->indexinfo->rel->relid, JOIN_INNER, NULL);
}

/* The share of fetched rows that pass the pushed-down quals, and so have their vectors read. */
static double
pushed_down_share(PlannerInfo *root, const IndexPath *path)
{
	if (vamana_max_scan_rows > 0)
		return 1;
	return clauselist_selectivity(root, vamana_sort_clauses(root, path).pushed,
								  (int) path->indexinfo->rel->relid, JOIN_INNER, NULL);
}

/* The time that a scan spends in the index to find the row of this rank among all. */
static double
search_us(const IndexOptInfo *index, const Search *search, double rank, double share)
{
	double bytes = search->bytes;
	double degree = search->layout.degree;
	double first = vamana_effort_usual_list(&search->effort, VAMANA_FIRST_ROWS);
	double list = Max(first, vamana_effort_usual_list(&search->effort, rank));
	double longest = vamana_longest_list(index->tuples, &search->layout);
	double by_trees = vamana_longest_filtered_list(index->tuples * share, degree);
	double rest = index->tuples * SWEPT_SLOT_US(bytes);
	double tried;

	if (by_trees < longest)
	{
		longest = by_trees;
		rest = by_trees * degree * EDGE_US(bytes);
	}
	if (list < longest)
		return list * degree * EDGE_US(bytes) + search->pending * SWEPT_SLOT_US(bytes);
	tried = longest;
	if (share < 1 &&
		vamana_effort_usual_list(&search->effort, VAMANA_FIRST_ROWS / share) >= longest)
		tried *= VAMANA_GIVE_WAY_SHARE;
	return (first < tried ? tried * degree * EDGE_US(bytes) : 0) + rest;
}

/* How much longer the scan takes than a sort's distances do, on average over queries. */
static double
extra_us(PlannerInfo *root, const IndexPath *path, const Search *search, double wanted,
		 double share)
{
	/* The means of the normal distribution's fifths. */
	static const double deviations[] = {-1.4, -0.53, 0, 0.53, 1.4};
	IndexOptInfo *index = path->indexinfo;
	double each = distance_us(root, index, search);
	double looked_up = FETCH_US + each * pushed_down_share(root, path);
	double total = 0;

	for (size_t i = 0; i < lengthof(deviations); i++)
	{
		double rank = last_rank(root, index, wanted, deviations[i]);

		total +=
			search_us(index, search, rank, share) + rank * share * RERANKED_PER_ROW * looked_up;
	}
	return total / lengthof(deviations) - index->rel->rows * each;
}

Cost
vamana_cost_of_us(double microseconds)
{
	return microseconds * COST_OF_US(seq_page_cost);
}

VamanaScanTimes
vamana_scan_times(PlannerInfo *root, const IndexPath *path)
{
	IndexOptInfo *index = path->indexinfo;
	Search search = describe_search(index);
	double share = Max(matching_share(root, path), 1 / Max(index->tuples, 1));
	VamanaScanTimes times = {.wanted = wanted_rows(root, index->rel),
							 .rows = index->tuples * share,
							 .row_us = FETCH_US + PLACES_PER_RANK * search.layout.degree *
													  EDGE_US(search.bytes),
							 .distance_us = distance_us(root, index, &search)};

	times.search_us =
		search_us(index, &search, times.wanted / share, share) +
		Min(times.wanted * RERANKED_PER_ROW, times.rows) * (FETCH_US + times.distance_us);
	return times;
}

/* The rival measures each row that passes its other clauses, and is not charged for that. */
Cost
vamana_radius_cost(PlannerInfo *root, const IndexPath *path, const VamanaClauses *clauses,
				   const Path *rival)
{
	IndexOptInfo *index = path->indexinfo;
	Search search = describe_search(index);
	double share = matching_share(root, path);
	double each = distance_us(root, index, &search);
	double rows = index->tuples * share;
	double measured = search.layout.metric == VAMANA_MAXSIM ? rows : rows * SHARE_WITHIN_LIMIT;
	double own = search_us(index, &search, index->tuples, share) + measured * (FETCH_US + each);
	double spared =
		rows * each *
		clauselist_selectivity(root, list_difference_ptr(clauses->all, clauses->deferred),
							   (int) index->rel->relid, JOIN_INNER, NULL);

	return Max(
		vamana_cost_of_us(own - spared),
		Min(vamana_cost_of_us(own), rival ? LEAST_RIVAL_SHARE * rival->total_cost : INFINITY));
}

static Cost
table_scan_cost(const RelOptInfo *table, Cost sequential_page)
{
	return table->pages * sequential_page + table->tuples * cpu_tuple_cost;
}

/*
 * The extra total cost of a scan in a join, which may filter its rows by a share that is not yet
 * known.  A row's cost is set to make the scan lose at the share where it takes as long as the
 * distances of the join's rows, whether the other plan looks these up or scans for them.
 */
static Cost
cost_in_join(PlannerInfo *root, IndexOptInfo *index, const Search *search, Cost random_page,
			 Cost sequential_page)
{
	RelOptInfo *table = index->rel;
	double limit = root->limit_tuples;
	double places = vamana_effort_usual_list(&search->effort, VAMANA_FIRST_ROWS + 1) -
					vamana_effort_usual_list(&search->effort, VAMANA_FIRST_ROWS);
	double search_in_rows = Max(places, 1) * search->layout.degree * EDGE_US(search->bytes) /
							(FETCH_US + distance_us(root, index, search));
	double even_share = sqrt(limit * (1 + search_in_rows) / Max(index->tuples, 1));
	Cost against_lookups = random_page + search_in_rows * sequential_page;
	Cost against_scan = table_scan_cost(table, sequential_page) * even_share / limit;

	/* A join that drops nothing must keep the index. */
	Cost most = sort_cost(root, table->rows, 0) / 2 / limit;

	return index->tuples * Min(Min(against_lookups, against_scan), most);
}

void
vamana_cost_estimate(PlannerInfo *root, IndexPath *path, double loops, Cost *startup, Cost *total,
					 Selectivity *selectivity, double *correlation, double *pages)
{
	IndexOptInfo *index = path->indexinfo;
	RelOptInfo *table = index->rel;
	double rows = Max(index->tuples, 1);
	double wanted = wanted_rows(root, table);
	double share;
	double charged;
	double random_page;
	double sequential_page;
	Search search;

	vamana_add_missed_clauses(root, path);
	share = matching_share(root, path);

	/* A LIMIT may exceed a filter's matches, so a scan is charged only for the rows that match. */
	charged = root->tuple_fraction > 0 && path->path.param_info == NULL ? share : 1;
	*selectivity = charged * (table->tuples > rows ? rows / table->tuples : 1);
	*correlation = 0;
	*pages = index->pages;

	/* A path with no ORDER BY cannot run.  One is offered for count(*), or a partial index. */
	if (path->indexorderbys == NIL)
	{
		*startup = *total = IMPOSSIBLE_COST;
#if PG_VERSION_NUM >= 180000
		path->path.disabled_nodes = 2;
#endif
		return;
	}
	keep_first_distance(path);
	search = describe_search(index);

	get_tablespace_page_costs(index->reltablespace, &random_page, &sequential_page);
	*startup = Max(extra_us(root, path, &search, wanted, share), 0) * COST_OF_US(sequential_page);

	/* A scan to the end sorts too, and reads the index besides. */
	*total = *startup + charged * table_scan_cost(table, sequential_page) +
			 2 * sort_cost(root, table->rows, table->reltarget->width);
	if (root->limit_tuples > 0 && bms_membership(root->all_baserels) == BMS_MULTIPLE)
		*total += charged * cost_in_join(root, index, &search, random_page, sequential_page);

	/* An exact scan does all its work before it returns a row. */
	if (wanted == 0 && (vamana_strict_order || vamana_wants_exact_scans()))
		*startup = *total;
}
