#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/spccache.h"

#include "am/cost.h"
#include "am/options.h"

/* A search estimates this many distances for each place in its list, at the default degree. */
#define ESTIMATES_PER_PLACE 20

/* The rows that are read before the first is returned. */
#define FIRST_RERANK 4

/*
 * Far above disable_cost, for a path that cannot run.  It is finite, or the planner's sums would
 * become NaN.
 */
#define IMPOSSIBLE_COST 1e30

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
#endif
	return sort.total_cost;
}

void
vamana_cost_estimate(PlannerInfo *root, IndexPath *path, double loops, Cost *startup, Cost *total,
					 Selectivity *selectivity, double *correlation, double *pages)
{
	IndexOptInfo *index = path->indexinfo;
	RelOptInfo *table = index->rel;
	double rows = Max(index->tuples, 1);
	double estimates = Min(rows, (double) vamana_search_list_size() * ESTIMATES_PER_PLACE);
	double random_page;
	double sequential_page;

	*selectivity = table->tuples > rows ? rows / table->tuples : 1;
	*correlation = 0;
	*pages = index->pages;

	/* The planner also offers count(*), and any query that suits a partial index. */
	if (path->indexorderbys == NIL)
	{
		*startup = *total = IMPOSSIBLE_COST;
#if PG_VERSION_NUM >= 180000
		path->path.disabled_nodes = 2;
#endif
		return;
	}
	keep_first_distance(path);

	get_tablespace_page_costs(index->reltablespace, &random_page, &sequential_page);
	*startup = estimates * cpu_operator_cost + Min(rows, FIRST_RERANK) * cpu_tuple_cost;

	/* Only a sort is sure to return every row, so a scan to the end must cost more than one. */
	*total = *startup + (index->pages + table->pages) * sequential_page +
			 rows * (cpu_index_tuple_cost + cpu_tuple_cost) +
			 2 * sort_cost(root, rows, table->reltarget->width);
}
