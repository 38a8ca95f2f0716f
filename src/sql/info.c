/*
 * vamana_gpu_info(): counts of an index's rows, slots and edges, and whether REINDEX would pay.
 */
#include "postgres.h"

#include "core/sparse.h"
#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "sql/open.h"
#include "storage/centre.h"
#include "storage/layout.h"
#include "storage/options.h"
#include "storage/side_list.h"
#include "storage/sweep.h"
#include "vacuum/reach.h"

/* A rebuild pays where it gives back this share of the slots, and this much room. */
#define WASTEFUL_SHARE (1 / 3.0)
#define WASTEFUL_BYTES (1 << 20)

/* It also pays where this share of the rows, and this many, have more terms than a code keeps. */
#define TOO_LONG_SHARE 0.1
#define TOO_LONG_ROWS 500

/* The result's columns, which are bigint but for two.  The script of 0.1.0 lacks the last two. */
enum
{
	ROWS,
	CHAINED_ROWS,
	ROWS_OUTSIDE_GRAPH,
	ROUTERS,
	DEAD_SLOTS,
	FREE_SLOTS,
	UNREACHABLE_NODES,
	EDGES,
	CENTRES,
	DEGREE,
	CODE_BITS,
	EDGE_BITS,
	BYTES,
	BUILT_BY,
	REINDEX_REASON,
	PENDING_ROWS,
	SEGMENTS,
	COLUMNS,
	LONG_ROWS = COLUMNS /* counted, but not shown */
};

static void
count_node(const VamanaMeta *meta, const VamanaNode *record, int64 *counts)
{
	VamanaState state = vamana_node_state(record);

	if (state != VAMANA_LIVE)
	{
		counts[state == VAMANA_DEAD ? DEAD_SLOTS : FREE_SLOTS]++;
		return;
	}
	counts[ROWS] += vamana_node_row(record) != VAMANA_NO_ROW;
	counts[PENDING_ROWS] +=
		vamana_node_row(record) != VAMANA_NO_ROW && record->version > meta->linked_generation;
	counts[CHAINED_ROWS] += vamana_node_is_duplicate(record);
	counts[ROUTERS] += vamana_node_level(record) > 0;
	counts[EDGES] += record->edge_count;
	counts[LONG_ROWS] += vamana_layout_is_sparse(&meta->layout) &&
						 vamana_node_row(record) != VAMANA_NO_ROW &&
						 vamana_node_terms(record)->rest_count > 0;
}

/* Add up the counts of all pages.  Returns whether a row lies exactly on a stored centre. */
static bool
count_pages(VamanaIndex *index, int64 *counts)
{
	VamanaSweep sweep;
	bool row_on_centre = false;

	for (vamana_sweep_open(&sweep, index, index->strategy, VAMANA_SWEEP_PAGES);
		 vamana_sweep_page(&sweep);)
	{
		if (sweep.kind == VAMANA_NULL_PAGE || sweep.kind == VAMANA_ZERO_PAGE)
			counts[ROWS_OUTSIDE_GRAPH] += vamana_side_rows_on_page(index, sweep.copy.data);
		for (uint32 node = sweep.first; node < sweep.limit; node++)
		{
			const VamanaNode *record = vamana_sweep_node(&sweep, node);

			count_node(&index->meta, record, counts);
			row_on_centre |= record->code.radius == 0 && record->code.centre != VAMANA_ORIGIN;
		}
	}
	counts[ROWS] += counts[ROWS_OUTSIDE_GRAPH];
	counts[BYTES] = (int64) sweep.end * BLCKSZ;
	return row_on_centre;
}

/*
 * Whether any centre is a row's vector.  In format 1 each was, except a build's first.  That was
 * the mean, which is a row's vector too where all rows are equal.
 */
static bool
has_rows_as_centres(const VamanaMeta *meta, bool row_on_centre)
{
	return meta->format_1_centres > (meta->built_by != VAMANA_BUILT_BY_INSERTS && !row_on_centre);
}

/* Why REINDEX would pay, or NULL.  Whatever VACUUM mends is no reason. */
static const char *
reindex_reason(const VamanaIndex *index, const int64 *counts, bool row_on_centre)
{
	const VamanaLayout *layout = &index->meta.layout;
	VamanaOptions options = vamana_options_of(index->rel);
	int64 unused = counts[DEAD_SLOTS] + counts[FREE_SLOTS];
	double wasted = (double) unused * BLCKSZ / index->nodes_per_page;
	double share = wasted / (double) counts[BYTES];

	if (has_rows_as_centres(&index->meta, row_on_centre))
		return "It was stored in format 1, and has centres that are rows' vectors, which DELETE "
			   "and VACUUM do not remove.";
	if (layout->edge_bits > 0)
		return "It was stored in format 1, and has room for edge codes, which are unused.";
	if ((uint32) options.degree != layout->degree ||
		(options.code_bits != 0 && (uint32) options.code_bits != layout->code_bits) ||
		(options.code_tokens != 0 && layout->metric == VAMANA_MAXSIM &&
		 vamana_layout_choose(index->rel, &options).code_bits != layout->code_bits) ||
		(options.code_terms != 0 &&
		 TYPEALIGN(VAMANA_TERM_UNIT, options.code_terms) != vamana_code_terms(layout)))
		return "Its options were changed after it was built.";
	if (share >= WASTEFUL_SHARE && wasted >= WASTEFUL_BYTES)
		return psprintf("%.0f%% of it is unused, unless new rows come to fill it.", 100 * share);
	if ((double) counts[LONG_ROWS] >= Max(TOO_LONG_SHARE * (double) counts[ROWS], TOO_LONG_ROWS) &&
		options.code_terms == 0 && vamana_code_terms(layout) < VAMANA_MAX_CODE_TERMS)
		return "Many of its rows have more terms than its codes have room for.";
	return NULL;
}

PG_FUNCTION_INFO_V1(vamana_gpu_info);

Datum
vamana_gpu_info(PG_FUNCTION_ARGS)
{
	VamanaOpened opened = vamana_sql_open_to_inspect(fcinfo);
	VamanaLinker *linker = vamana_linker_create(opened.rel);
	VamanaIndex *index = &linker->graph->index;
	const VamanaMeta *meta = &index->meta;
	int64 counts[LONG_ROWS + 1] = {[SEGMENTS] = meta->segment_count,
								   [CENTRES] = meta->centre_count,
								   [DEGREE] = meta->layout.degree,
								   [CODE_BITS] = meta->layout.code_bits,
								   [EDGE_BITS] = meta->layout.edge_bits};
	Datum values[COLUMNS];
	bool nulls[COLUMNS] = {0};
	bool row_on_centre;
	const char *reason;
	TupleDesc columns;

	index->strategy = GetAccessStrategy(BAS_BULKREAD);
	row_on_centre = count_pages(index, counts);
	reason = reindex_reason(index, counts, row_on_centre);
	counts[UNREACHABLE_NODES] = vamana_find_unreachable(
		linker, meta->linked_generation, (uint64) maintenance_work_mem * 1024, VAMANA_REACH_COUNT);
	vamana_sql_close(&opened);

	for (int i = 0; i < COLUMNS; i++)
		values[i] = Int64GetDatum(counts[i]);
	nulls[UNREACHABLE_NODES] = counts[UNREACHABLE_NODES] < 0;
	values[BUILT_BY] = CStringGetTextDatum(meta->built_by == VAMANA_BUILT_BY_GPU   ? "gpu"
										   : meta->built_by == VAMANA_BUILT_BY_CPU ? "cpu"
																				   : "inserts");
	nulls[REINDEX_REASON] = reason == NULL;
	values[REINDEX_REASON] = CStringGetTextDatum(reason ? reason : "");
	(void) get_call_result_type(fcinfo, NULL, &columns);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}
