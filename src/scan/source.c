#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"

#include "scan/source.h"

/* Microseconds for a TID: to score its code, and at the least to find it by an index or a plan. */
#define SCORED_ROW_US 0.3
#define BITMAP_ROW_US 0.06
#define PLAN_ROW_US 0.3

/* To test a row of a block that is read whole. */
#define TESTED_ROW_US 0.3

/*
 * A source goes first if it is estimated to be the quicker way.  Where that estimate is a guess, it
 * must also take under this many searches.
 */
#define FIRST_SEARCHES 3

/*
 * A plan of rows is then broken off after the time of this many searches, or at this many times the
 * rows that statistics promise.  A bitmap cannot be.
 */
#define TRIAL_SEARCHES 0.25
#define TRIAL_ROWS 2

/* So rows are sampled before that, and if this many pass, the estimate is taken to be wrong. */
#define SAMPLED_ROWS 24
#define TOO_MANY_PASSING 3

/* A search is credited with this many passing rows, or this many if statistics favour it. */
#define CREDITED_ROWS 1.5
#define CREDITED_BY_STATISTICS 3

#define LEAST_BITMAP_KB 64

typedef struct TableRows
{
	Oid table;
	TIDBitmap *bitmap;
} TableRows;

void
vamana_source_init_plan(VamanaSource *source)
{
	PlanState *owner = source->owner;

	innerPlanState(owner) = ExecInitNode(innerPlan(owner->plan), owner->state, source->flags);
}

/* The time to narrow a scan, if the source has this many rows. */
static double
narrowing_us(const VamanaSource *source, double rows)
{
	const VamanaSourceCosts *costs = &source->costs;
	double source_us = costs->source_us * Min(costs->fixed_share + rows / Max(costs->rows, 1), 1);

	if (source->is_void)
		return costs->tuples * TESTED_ROW_US + rows * SCORED_ROW_US;
	return rows * SCORED_ROW_US +
		   (source->is_done
				? 0
				: Max(source_us, rows * (source->is_bitmap ? BITMAP_ROW_US : PLAN_ROW_US)));
}

/* The time of a search under a filter that keeps this many rows. */
static double
searching_us(const VamanaSource *source, double rows)
{
	const VamanaSourceCosts *costs = &source->costs;

	return costs->search_us + source->needed * costs->tuples / Max(rows, 1) * costs->row_us;
}

/* A source that has found few rows serves the owner's next run too. */
void
vamana_source_start(VamanaSource *source, bool is_void)
{
	double rows = (double) source->listed;

	source->is_chosen = source->is_chosen && source->is_done && !is_void && !source->is_void &&
						narrowing_us(source, rows) < searching_us(source, rows);
	source->is_void = is_void;
	source->was_tried = source->has_begun;
	source->examined = source->kept = source->returned = source->passed = source->listed = 0;
}

void
vamana_source_rescan(VamanaSource *source)
{
	PlanState *plan = innerPlanState(source->owner);
	ListCell *cell;

	if (plan == NULL || plan->chgParam == NULL)
		return;
	foreach (cell, source->tables)
		tbm_free(((TableRows *) lfirst(cell))->bitmap);
	list_free_deep(source->tables);
	source->tables = NIL;
	source->has_begun = source->is_done = false;
}

/* A table's bitmap.  A new one is the one given, or else empty. */
static TIDBitmap *
bitmap_of(VamanaSource *source, Oid table, TIDBitmap *given)
{
	TableRows *rows;
	ListCell *cell;

	foreach (cell, source->tables)
		if (((TableRows *) lfirst(cell))->table == table)
			return ((TableRows *) lfirst(cell))->bitmap;
	rows = palloc(sizeof(TableRows));
	rows->table = table;
	rows->bitmap =
		given ? given
			  : tbm_create(Max(work_mem / source->table_count, LEAST_BITMAP_KB) * 1024L, NULL);
	source->tables = lappend(source->tables, rows);
	return rows->bitmap;
}

/* Run the plan for up to this many more rows, and return the table's bitmap. */
static TIDBitmap *
run(VamanaSource *source, Oid table, double most)
{
	MemoryContext outer = MemoryContextSwitchTo(source->owner->state->es_query_cxt);
	TIDBitmap *bitmap = NULL;
	PlanState *plan;

	if (innerPlanState(source->owner) == NULL)
		vamana_source_init_plan(source);
	plan = innerPlanState(source->owner);
	source->has_begun = true;
	if (source->is_bitmap && !source->is_done)
	{
		bitmap = (TIDBitmap *) MultiExecProcNode(plan);
		source->is_done = true;
	}
	for (uint64 count = 0; !source->is_done && (double) count < most; count++)
	{
		TupleTableSlot *row = ExecProcNode(plan);

		if ((source->is_done = TupIsNull(row)))
			break;
		slot_getallattrs(row);
		tbm_add_tuples(bitmap_of(source, DatumGetObjectId(row->tts_values[1]), NULL),
					   (ItemPointer) DatumGetPointer(row->tts_values[0]), 1, false);
	}
	bitmap = bitmap_of(source, table, bitmap);
	MemoryContextSwitchTo(outer);
	return bitmap;
}

/* The sample is the same for every query, so that its pages stay in memory. */
static bool
many_rows_pass(const VamanaSource *source, const VamanaMeasure *measure)
{
	BlockNumber blocks = RelationGetNumberOfBlocks(measure->index->heap);
	uint64 per_block =
		(uint64) Min(source->costs.tuples / Max(blocks, 1) + 1, MaxHeapTuplesPerPage);
	uint64 rows[SAMPLED_ROWS];
	int passing = 0;

	if (blocks == 0)
		return false;
	for (uint64 i = 0; i < SAMPLED_ROWS; i++)
		rows[i] = vamana_hash(0, i) % blocks << 16 | (1 + vamana_hash(1, i) % per_block);
	vamana_rows_prefetch(measure->rows, rows, SAMPLED_ROWS);
	for (int i = 0; i < SAMPLED_ROWS && passing < TOO_MANY_PASSING; i++)
		passing += vamana_rows_visible(measure->rows, rows[i]) &&
				   vamana_pushdown_passes_all(measure->pushdown, vamana_rows_slot(measure->rows));
	return passing == TOO_MANY_PASSING;
}

bool
vamana_source_goes_first(VamanaSource *source, const VamanaMeasure *measure, bool is_exact)
{
	const VamanaSourceCosts *costs = &source->costs;

	if (source->is_void)
		return source->is_chosen;
	if (is_exact)
		return source->is_bitmap || source->is_done;
	if (source->was_tried || narrowing_us(source, costs->rows) >
								 Min(costs->is_guess ? FIRST_SEARCHES * costs->search_us : INFINITY,
									 searching_us(source, costs->rows)))
		return source->is_chosen;
	source->was_tried = true;
	if (source->is_bitmap)
		return source->is_chosen = !many_rows_pass(source, measure);
	(void) run(source, RelationGetRelid(measure->index->heap),
			   Max(TRIAL_SEARCHES * costs->search_us / PLAN_ROW_US,
				   costs->is_guess ? 0 : TRIAL_ROWS * costs->rows));
	return source->is_chosen = source->is_done;
}

/*
 * The share of rows that pass is taken as if a few more had, so that chance seldom narrows a scan.
 * One that is asked for more than was expected is taken to be half done.
 */
bool
vamana_source_is_due(VamanaSource *source)
{
	const VamanaSourceCosts *costs = &source->costs;
	double examined = (double) source->examined;
	double credit = costs->is_guess || source->was_tried ? CREDITED_ROWS : CREDITED_BY_STATISTICS;
	double passed_on =
		Min(((double) source->passed + credit) / ((double) source->returned + credit), 1);
	double share = ((double) source->kept + credit) / (examined + credit) * passed_on;
	double found = (double) (source->returned > 0 ? source->passed : source->kept);
	double to_examine = found < source->needed ? (source->needed - found) / share : examined;

	source->is_chosen |= to_examine * costs->row_us > narrowing_us(source, share * costs->tuples);
	return source->is_chosen;
}

VamanaTids
vamana_source_tids(VamanaSource *source, Relation table)
{
	if (source->is_void)
		return (VamanaTids){0};
	return (VamanaTids){run(source, RelationGetRelid(table), INFINITY), !source->is_bitmap};
}
