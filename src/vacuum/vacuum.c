/*
 * VACUUM's first part: taking dead rows out of their nodes.  As with a delete in FreshDiskANN, the
 * nodes stay in the graph, and searches pass through them, until cleanup.c consolidates it.
 *
 * This part may run several times in one VACUUM.  CREATE INDEX CONCURRENTLY also calls it, to list
 * the rows.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "utils/memutils.h"

#include "filter/tree.h"
#include "link/postings.h"
#include "pg/compat.h"
#include "storage/change.h"
#include "storage/sweep.h"
#include "vacuum/side_list.h"
#include "vacuum/vacuum.h"

/* The nodes whose rows were found dead, in ascending order. */
typedef struct Doomed
{
	uint32 *nodes;
	Size count;
	Size capacity;
} Doomed;

/*
 * Take the rows out of the doomed nodes.  Only VACUUM does so, and so the nodes still hold the rows
 * that were found dead.  Their tree entries go first: if this is cut short, the next VACUUM finds
 * the same rows dead.
 */
static void
clear_rows(VamanaIndex *index, Doomed *doomed)
{
	const uint32 *end = doomed->nodes + doomed->count;

	if (doomed->count == 0)
		return;
	vamana_note_cleanup_needed(index);
	vamana_lock_postings(index);
	vamana_trees_remove(index, doomed->nodes, doomed->count);
	for (const uint32 *node = doomed->nodes; node < end;)
	{
		BlockNumber block = vamana_node_block(index, *node);
		VamanaChange change;

		vamana_change_begin(&change, index, block, block);
		for (; node < end && vamana_node_block(index, *node) == block; node++)
		{
			VamanaNode *record = vamana_change_node(&change, *node);

			vamana_node_set_row(record, VAMANA_NO_ROW);
			if (vamana_node_is_duplicate(record) || record->next == VAMANA_NONE)
				vamana_node_kill(record);
		}
		vamana_change_end(&change, true);
		vamana_vacuum_delay();
	}
	vamana_unlock_postings(index);
	doomed->count = 0;
}

/* How many nodes to clear at once.  Each clearing reads all the trees, so as many as fit. */
static Size
most_doomed(VamanaIndex *index)
{
	uint64 slots = (uint64) vamana_index_blocks(index) * index->nodes_per_page;
	uint64 allowed = Min(vamana_vacuum_memory() / 2, MaxAllocSize) / sizeof(uint32);

	return vamana_tree_count(index) > 0 ? Min(slots, allowed) : index->nodes_per_page;
}

IndexBulkDeleteResult *
vamana_bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats,
				   IndexBulkDeleteCallback is_dead, void *context)
{
	VamanaIndex index;
	VamanaSweep sweep;
	Doomed doomed = {0};

	if (stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));
	stats->num_index_tuples = 0;
	vamana_index_open(info->index, &index);
	index.strategy = info->strategy;
	vamana_note_removed_items(&index, 0); /* the dead items' TIDs may now be reused */
	doomed.capacity = most_doomed(&index);
	doomed.nodes = palloc(doomed.capacity * sizeof(uint32));

	for (vamana_sweep_open(&sweep, &index, info->strategy, VAMANA_SWEEP_PAGES);
		 vamana_sweep_page(&sweep);)
	{
		if (doomed.count + index.nodes_per_page > doomed.capacity)
			clear_rows(&index, &doomed);
		for (uint32 node = sweep.first; node < sweep.limit; node++)
		{
			uint64 row = vamana_node_row(vamana_sweep_node(&sweep, node));
			ItemPointerData tid = vamana_row_to_tid(row);

			if (row == VAMANA_NO_ROW)
				continue;
			if (is_dead(&tid, context))
			{
				doomed.nodes[doomed.count++] = node;
				stats->tuples_removed++;
			}
			else
				stats->num_index_tuples++;
		}
		vamana_vacuum_delay();
	}
	clear_rows(&index, &doomed);
	pfree(doomed.nodes);

	for (int list = 0; list < VAMANA_SIDE_LIST_COUNT; list++)
		vamana_side_list_delete(&index, list, is_dead, context, stats);

	/*
	 * The table may now reuse the TIDs that this call removed, or one that was cut short.  This
	 * tells a resident graph, which may still have them.
	 */
	if (index.meta.needs_cleanup)
		vamana_raise_change_epoch(&index);

	stats->num_pages = sweep.end;
	return stats;
}
