/*
 * vamana_gpu_info(index)
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "am/aside.h"
#include "am/reach.h"
#include "am/sweep.h"
#include "sql/open.h"

/* The result's columns, which are all bigint but the last. */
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
	BYTES,
	BUILT_BY,
	COLUMNS
};

static void
count_node(const VamanaNode *record, int64 *counts)
{
	VamanaState state = vamana_node_state(record);

	if (state != VAMANA_LIVE)
	{
		counts[state == VAMANA_DEAD ? DEAD_SLOTS : FREE_SLOTS]++;
		return;
	}
	counts[ROWS] += vamana_node_row(record) != VAMANA_NO_ROW;
	counts[CHAINED_ROWS] += vamana_node_is_member(record);
	counts[ROUTERS] += vamana_node_level(record) > 0;
	counts[EDGES] += record->edge_count;
}

static void
count_pages(VamanaIndex *index, BufferAccessStrategy strategy, int64 *counts)
{
	VamanaSweep sweep;

	for (vamana_sweep_open(&sweep, index, strategy); vamana_sweep_page(&sweep);)
	{
		if (sweep.kind == VAMANA_NULL_PAGE || sweep.kind == VAMANA_ZERO_PAGE)
			counts[ROWS_OUTSIDE_GRAPH] += vamana_aside_count(sweep.copy.data);
		for (uint32 node = sweep.first; node < sweep.limit; node++)
			count_node(vamana_sweep_node(&sweep, node), counts);
	}
	counts[ROWS] += counts[ROWS_OUTSIDE_GRAPH];
	counts[BYTES] = (int64) sweep.end * BLCKSZ;
}

PG_FUNCTION_INFO_V1(vamana_gpu_info);

Datum
vamana_gpu_info(PG_FUNCTION_ARGS)
{
	VamanaOpened opened = vamana_sql_open(PG_GETARG_OID(0));
	VamanaLinker *linker = vamana_linker_create(opened.rel);
	const VamanaMeta *meta = &linker->graph->index.meta;
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	int64 counts[BUILT_BY] = {[CENTRES] = meta->centre_count,
							  [DEGREE] = meta->layout.degree,
							  [CODE_BITS] = meta->layout.code_bits};
	Datum values[COLUMNS];
	bool nulls[COLUMNS] = {0};
	TupleDesc columns;

	count_pages(&linker->graph->index, strategy, counts);
	counts[UNREACHABLE_NODES] = vamana_find_unreachable(
		linker, strategy, (uint64) maintenance_work_mem * 1024, VAMANA_REACH_COUNT);
	vamana_sql_close(&opened);

	for (int i = 0; i < BUILT_BY; i++)
		values[i] = Int64GetDatum(counts[i]);
	nulls[UNREACHABLE_NODES] = counts[UNREACHABLE_NODES] < 0;
	values[BUILT_BY] = CStringGetTextDatum(meta->built_by == VAMANA_BUILT_BY_GPU   ? "gpu"
										   : meta->built_by == VAMANA_BUILT_BY_CPU ? "cpu"
																				   : "inserts");
	(void) get_call_result_type(fcinfo, NULL, &columns);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}
