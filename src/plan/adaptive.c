#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type_d.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "utils/selfuncs.h"

#include "plan/adaptive.h"

/* Microseconds with every page cached: of a unit of cost, in a plan that looks rows up; */
#define LOOKUP_COST_US 0.25

/* of a page and of a row, in a sequential scan; and of starting parallel workers. */
#define SCANNED_PAGE_US 0.3
#define SCANNED_ROW_US 0.1
#define WORKERS_START_US 3000

/* A preferred search costs at most this share of its rival. */
#define RIVAL_SHARE 0.9

/* It is charged this share of its source's time, but no more than this many searches. */
#define SOURCE_SHARE 0.02
#define MOST_SEARCHES 10

List *
vamana_row_identity(Index table)
{
	return list_make2(
		makeVar((int) table, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
		makeVar((int) table, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0));
}

List *
vamana_with_children(const PlannerInfo *root, RelOptInfo *table)
{
	List *tables = list_make1(table);
	ListCell *cell;

	foreach (cell, root->append_rel_list)
	{
		const AppendRelInfo *link = lfirst(cell);

		if (root->simple_rel_array[link->child_relid] &&
			bms_equal(root->simple_rel_array[link->child_relid]->top_parent_relids, table->relids))
			tables = lappend(tables, root->simple_rel_array[link->child_relid]);
	}
	return tables;
}

/* A path that costs as much as reading the table is taken to read it. */
static double
path_us(const PlannerInfo *root, const Path *path, RelOptInfo *table)
{
	double microseconds = 0;
	Cost scan = 1;
	ListCell *cell;

	foreach (cell, vamana_with_children(root, table))
	{
		const RelOptInfo *part = lfirst(cell);

		if (part->pages == 0)
			continue;
		scan += part->pages * seq_page_cost + part->tuples * cpu_tuple_cost;
		microseconds += part->pages * SCANNED_PAGE_US + part->tuples * SCANNED_ROW_US;
	}
	return path->total_cost * (path->total_cost < scan ? LOOKUP_COST_US : microseconds / scan);
}

void
vamana_add_row_source(PlannerInfo *root, VamanaSearchPath *search, RelOptInfo *table, Path *serial,
					  Path *partial, double more_us)
{
	RelOptInfo *rel = search->custom.path.parent;
	PathTarget *target = create_empty_pathtarget();
	double microseconds = path_us(root, serial, table) + more_us;
	Path *source;

	target->exprs = vamana_row_identity(table->relid);
	source =
		(Path *) create_projection_path(root, rel, serial, set_pathtarget_cost_width(root, target));
	if (partial && !vamana_is_disabled(partial))
	{
		Path *gather = (Path *) create_gather_path(
			root, rel, (Path *) create_projection_path(root, rel, partial, target), target, NULL,
			NULL);

		if (gather->total_cost < source->total_cost)
		{
			source = gather;
			microseconds = WORKERS_START_US + microseconds / (partial->parallel_workers + 1);
		}
	}
	vamana_search_set_source(search, source, serial->rows, microseconds);
}

bool
vamana_is_disabled(const Path *path)
{
#if PG_VERSION_NUM >= 180000
	if (path->disabled_nodes > 0)
		return true;
#endif
	return path->total_cost >= disable_cost;
}

static bool
has_statistics(PlannerInfo *root, Node *column)
{
	VariableStatData known;
	bool has_any;

	examine_variable(root, column, 0, &known);
	has_any = known.statsTuple != NULL || known.isunique;
	ReleaseVariableStats(known);
	return has_any;
}

/* Whether a clause's estimate comes from a column's statistics, for a value that is known. */
static bool
is_well_estimated(PlannerInfo *root, const RestrictInfo *clause)
{
	List *operands = is_opclause(clause->clause) ? ((OpExpr *) clause->clause)->args
					 : IsA(clause->clause, ScalarArrayOpExpr)
						 ? ((ScalarArrayOpExpr *) clause->clause)->args
						 : list_make1(clause->clause);
	ListCell *cell;

	foreach (cell, operands)
	{
		Node *operand = strip_implicit_coercions(lfirst(cell));

		if (IsA(operand, Var) ? !has_statistics(root, operand) : !IsA(operand, Const))
			return false;
	}
	return true;
}

bool
vamana_is_guess(PlannerInfo *root, List *clauses)
{
	ListCell *cell;

	foreach (cell, clauses)
		if (!is_well_estimated(root, lfirst(cell)))
			return true;
	return false;
}

bool
vamana_search_is_safer(const VamanaScanTimes *times, const Path *rival, bool is_guess)
{
	return times->search_us < times->rows * (SCANNED_ROW_US + times->distance_us) &&
		   (is_guess || rival == NULL ||
			rival->total_cost * LOOKUP_COST_US + rival->rows * times->distance_us >
				times->search_us);
}

/* With no more rows than the LIMIT, a sort of them all would look as good as taking the first. */
static void
raise_rows(VamanaSearchPath *search, double wanted)
{
	Path *path = &search->custom.path;

	path->rows = path->parent->rows =
		Max(path->rows, Min(VAMANA_ROWS_PER_WANTED * wanted, search->costs.tuples));
}

void
vamana_hasten_search(VamanaSearchPath *search, double wanted)
{
	Path *path = &search->custom.path;
	Cost spared = Max(path->startup_cost - vamana_cost_of_us(search->costs.search_us), 0);

	raise_rows(search, wanted);
	path->startup_cost -= spared;
	path->total_cost -= spared;
}

/*
 * The source's cost shows too, so that a generic plan gives way to custom ones that have a better
 * source. A guard may leave the scan with none but the whole table.
 */
void
vamana_prefer_search(VamanaSearchPath *search, const Path *rival, double wanted)
{
	const VamanaSourceCosts *costs = &search->costs;
	Path *path = &search->custom.path;
	Cost most = rival ? RIVAL_SHARE * rival->total_cost : INFINITY;
	double source_us = search->is_guarded ? costs->tuples * SCANNED_ROW_US : costs->source_us;

	raise_rows(search, wanted);
	path->startup_cost =
		Min(vamana_cost_of_us(costs->search_us +
							  Min(SOURCE_SHARE * source_us, MOST_SEARCHES * costs->search_us)),
			most / 2);
	path->total_cost =
		Min(path->startup_cost + vamana_cost_of_us(path->rows * costs->row_us), most);
}
