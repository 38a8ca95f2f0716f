/*
 * VACUUM's first part: taking dead rows out.  It may run several times, so it leaves the graph
 * alone. CREATE INDEX CONCURRENTLY also calls it, to list the rows.
 */
#include "postgres.h"

#include "commands/vacuum.h"

#include "am/aside.h"
#include "am/change.h"
#include "am/compat.h"
#include "am/sweep.h"
#include "am/vacuum.h"

/* Only VACUUM takes a row away, so the nodes still hold the rows that were found dead. */
static void
clear_rows(VamanaIndex *index, const uint32 *nodes, uint32 count)
{
	BlockNumber block = vamana_node_block(index, nodes[0]);
	VamanaChange change;

	vamana_change_begin(&change, index, block, block);
	for (uint32 i = 0; i < count; i++)
	{
		VamanaNode *record = vamana_change_node(&change, nodes[i]);

		vamana_node_set_row(record, VAMANA_NO_ROW);
		if (vamana_node_is_member(record) || record->link == VAMANA_NONE)
			vamana_node_kill(record);
	}
	vamana_change_end(&change, true);
}

IndexBulkDeleteResult *
vamana_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
				   IndexBulkDeleteCallback is_dead, void *context)
{
	VamanaIndex index;
	VamanaSweep sweep;
	uint32 *dead;

	if (stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));
	stats->num_index_tuples = 0;
	vamana_index_open(info->index, &index);
	dead = palloc(index.nodes_per_page * sizeof(uint32));

	for (vamana_sweep_open(&sweep, &index, info->strategy); vamana_sweep_page(&sweep);)
	{
		uint32 count = 0;

		for (uint32 node = sweep.first; node < sweep.limit; node++)
		{
			uint64 row = vamana_node_row(vamana_sweep_node(&sweep, node));
			ItemPointerData tid = vamana_row_to_tid(row);

			if (row == VAMANA_NO_ROW)
				continue;
			if (is_dead(&tid, context))
				dead[count++] = node;
			else
				stats->num_index_tuples++;
		}
		if (count > 0)
			clear_rows(&index, dead, count);
		stats->tuples_removed += count;
		vamana_vacuum_delay();
	}
	pfree(dead);

	for (int list = 0; list < VAMANA_ASIDE_COUNT; list++)
		vamana_aside_delete(&index, list, is_dead, context, stats);

	/* A running insert may be about to read a removed row, whose TID will now be reused. */
	vamana_await_inserts(&index);
	return stats;
}
