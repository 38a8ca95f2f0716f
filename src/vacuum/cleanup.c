/*
 * VACUUM's second part, which is FreshDiskANN's delete consolidation: taking dead nodes out of the
 * graph.  It needs nothing from the first part (vacuum.c) but the pages, so it also finishes what
 * an interrupted VACUUM began.
 *
 * 1. Merge the trees' sparse pages (filter/tree_remove.c).
 * 2. Link the pending nodes, and claim the segments.  Newer nodes are left alone from here on.
 * 3. Free the dead duplicates.  A vertex with no row dies if it has no duplicate left, or just one,
 *    which succeeds it (duplicates.c).
 * 4. Kill the routers above dead vertices.
 * 5. If many nodes are dead, have the engine make one new graph of the others.  Otherwise replace
 *    the edges that lead to dead nodes (repair.c), and any dead entry.
 * 6. Free the dead nodes, and the centres that no other node uses.
 * 7. After a repair, link again the nodes left with few edges, and those that cannot be reached
 *    (reach.c).
 *
 * All of it is skipped unless rows were removed, or the table has grown by much.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "storage/freespace.h"
#include "utils/memutils.h"

#include "filter/tree.h"
#include "link/link.h"
#include "link/postings.h"
#include "pg/compat.h"
#include "storage/centre.h"
#include "storage/change.h"
#include "storage/slots.h"
#include "storage/sweep.h"
#include "vacuum/duplicates.h"
#include "vacuum/reach.h"
#include "vacuum/repair.h"
#include "vacuum/side_list.h"
#include "vacuum/vacuum.h"

/* Linking can leave a centre unused or a node unreachable, so this much growth also calls for a
 * cleanup. */
#define GROWTH_BETWEEN_CLEANUPS 1.1

/*
 * The graph is made afresh if this share of the nodes are dead, and this many.  Most nodes then
 * have a dead neighbour, and pruning one here costs more than linking it in the engine.
 */
#define REBUILT_SHARE 32
#define LEAST_REBUILT 1000

typedef struct Cleanup
{
	VamanaLinker *linker;
	VamanaIndex *index;
	IndexBulkDeleteResult *stats;
	uint64 memory;
	VamanaSweep sweep;
	VamanaDeadNodes dead;
	uint64 live_count;
	uint32 last_generation; /* of the nodes that are claimed */

	/* For each claimed segment: a live node of its highest level, and its live vertices. */
	VamanaEntry highest[VAMANA_MAX_SEGMENTS + 1];
	uint32 vertices[VAMANA_MAX_SEGMENTS + 1];

	/* The centres that existed at step 4, and those that step 6 finds in use. */
	uint32 *centres;
	uint32 centre_count;
	uint32 centre_capacity;
	VamanaIdSet used_centres;
} Cleanup;

uint64
vamana_vacuum_memory(void)
{
	return (uint64) 1024 * (vamana_is_autovacuum() && autovacuum_work_mem != -1
								? autovacuum_work_mem
								: maintenance_work_mem);
}

static void
for_each_page(Cleanup *cleanup, VamanaSweepMode mode,
			  void (*visit)(Cleanup *cleanup, VamanaSweep *sweep))
{
	vamana_sweep_open(&cleanup->sweep, cleanup->index, cleanup->index->strategy, mode);
	while (vamana_sweep_page(&cleanup->sweep))
	{
		visit(cleanup, &cleanup->sweep);
		vamana_vacuum_delay();
	}
}

static bool
is_dead_duplicate(const VamanaNode *record)
{
	return vamana_node_is_duplicate(record) && vamana_node_state(record) == VAMANA_DEAD;
}

static bool
is_vertex_without_row(const VamanaNode *record)
{
	return record->flags == vamana_live_flags(0) && vamana_node_row(record) == VAMANA_NO_ROW;
}

static void
tidy_duplicate_lists(Cleanup *cleanup, VamanaSweep *sweep)
{
	VamanaGraph *graph = cleanup->linker->graph;
	VamanaRecordRoom room;
	VamanaNode *record = &room.node;
	const VamanaDuplicate *duplicate = vamana_node_duplicate(&cleanup->index->meta.layout, record);

	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		const VamanaNode *copy = vamana_sweep_node(sweep, node);

		if (copy->version > cleanup->last_generation)
			continue;
		if (is_vertex_without_row(copy))
			vamana_duplicates_tidy(graph, node, copy->version);
		else if (is_dead_duplicate(copy))
		{
			/* The duplicate may have been freed with an earlier node's list. */
			vamana_read_node(&graph->store, node, record);
			if (is_dead_duplicate(record))
				vamana_duplicates_tidy(graph, duplicate->vertex, duplicate->vertex_version);
		}
	}
}

/*
 * Read the live vertex below a router, or the successor of a dead one, and return its number.
 * Returns VAMANA_NONE if there is neither, or a router between the two has died.
 */
static uint32
read_vertex(Cleanup *cleanup, const VamanaNode *router, VamanaNode *below)
{
	VamanaStore *store = &cleanup->linker->graph->store;
	uint32 node = VAMANA_NONE;

	below->next = router->next;
	for (uint32 level = vamana_node_level(router); level-- > 0;)
	{
		vamana_read_node(store, node = below->next, below);
		if (vamana_node_successor(below) != VAMANA_NONE)
			vamana_read_node(store, node = below->next, below);
		if (below->flags != vamana_live_flags(level))
			return VAMANA_NONE;
	}
	return node;
}

/*
 * Let a live router die with its vertex, or else follow it to a successor or to a new centre.
 * Returns whether it lives.
 */
static bool
settle_router(Cleanup *cleanup, uint32 node, const VamanaNode *router)
{
	VamanaIndex *index = cleanup->index;
	VamanaRecordRoom room;
	VamanaNode *below = &room.node;
	uint32 vertex = read_vertex(cleanup, router, below);
	uint32 next = vamana_node_level(router) == 1 ? vertex : router->next;
	VamanaChange change;
	VamanaNode *stored;

	if (vertex != VAMANA_NONE && next == router->next && below->code.centre == router->code.centre)
		return true;
	vamana_change_begin(&change, index, vamana_node_block(index, node),
						vamana_node_block(index, node));
	stored = vamana_change_node(&change, node);
	if (vertex == VAMANA_NONE)
		vamana_node_kill(stored);
	else
	{
		stored->next = next;
		memcpy(&stored->code, &below->code,
			   sizeof(VamanaCode) + vamana_code_bytes(&index->meta.layout));
	}
	vamana_change_end(&change, true);
	return vertex != VAMANA_NONE;
}

static void
list_centres(Cleanup *cleanup, VamanaSweep *sweep)
{
	cleanup->centres =
		vamana_reserve(&cleanup->linker->graph->store, cleanup->centres, &cleanup->centre_capacity,
					   cleanup->centre_count + cleanup->index->centres_per_page, sizeof(uint32));
	cleanup->centre_count += vamana_centres_on_page(cleanup->index, sweep->block, sweep->copy.data,
													cleanup->centres + cleanup->centre_count);
}

static void
mark_dead(Cleanup *cleanup, VamanaSweep *sweep)
{
	if (sweep->kind == VAMANA_CENTRE_PAGE && vamana_centres_change(cleanup->index))
		list_centres(cleanup, sweep);
	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		const VamanaNode *record = vamana_sweep_node(sweep, node);
		uint32 level = vamana_node_level(record);
		VamanaEntry *highest =
			&cleanup->highest[vamana_segment_of(&cleanup->index->meta, record->version)];

		if (!vamana_node_routes(record, level) || record->version > cleanup->last_generation)
			continue;
		if (vamana_node_state(record) != VAMANA_LIVE ||
			(level > 0 && !settle_router(cleanup, node, record)))
		{
			vamana_dead_nodes_add(&cleanup->linker->graph->store, &cleanup->dead, node,
								  vamana_node_successor(record));
			continue;
		}
		cleanup->live_count++;
		if (highest->node == VAMANA_NONE || level > highest->level)
			*highest = (VamanaEntry){node, level};
	}
}

/* Make each claimed segment's entry a live node of its highest level. */
static void
settle_entries(Cleanup *cleanup)
{
	VamanaIndex *index = cleanup->index;
	VamanaRecordRoom record;

	for (uint32 i = 0; i < vamana_segment_of(&index->meta, cleanup->last_generation + 1); i++)
	{
		VamanaEntry entry = index->meta.segments[i].entry;

		if (entry.node != VAMANA_NONE)
			vamana_read_node(&cleanup->linker->graph->store, entry.node, &record.node);
		if (entry.node == VAMANA_NONE || record.node.flags != vamana_live_flags(entry.level) ||
			entry.level < cleanup->highest[i].level)
			vamana_set_entry(index, i, cleanup->highest[i]);
	}
}

/* Zero the parts of a record that can hold traces of a deleted row.  Returns whether any did. */
static bool
wipe_record(const VamanaIndex *index, VamanaNode *record)
{
	const VamanaLayout *layout = &index->meta.layout;
	const char *end = (char *) record + index->slot_size;
	bool wiped;

	if (vamana_node_state(record) == VAMANA_FREE)
		return vamana_wipe(&record->next, end);
	wiped = vamana_wipe((char *) record + vamana_node_size(layout), end);
	if (vamana_node_row(record) == VAMANA_NO_ROW)
		wiped |= vamana_wipe(vamana_node_values(index, record), vamana_node_edges(layout, record));
	return wiped;
}

/* Free a page's dead nodes, and note the centres that the rest use.  Returns the free slots. */
static uint32
free_dead_nodes(Cleanup *cleanup, VamanaSweep *sweep)
{
	VamanaIndex *index = cleanup->index;
	VamanaChange change;
	bool changed = false;
	uint32 empty = 0;

	vamana_change_begin(&change, index, sweep->block, sweep->block);
	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		VamanaNode *record = vamana_change_node(&change, node);

		if (vamana_node_state(record) == VAMANA_DEAD && !vamana_node_is_duplicate(record))
		{
			vamana_free_slot(index, record);
			changed = true;
		}
		changed |= wipe_record(index, record);
		cleanup->stats->num_index_tuples += vamana_node_row(record) != VAMANA_NO_ROW;
		cleanup->vertices[vamana_segment_of(&index->meta, record->version)] +=
			record->flags == vamana_live_flags(0);
		if (vamana_node_state(record) == VAMANA_FREE)
			empty++;
		else if (cleanup->centre_count > 0)
			(void) vamana_idset_add(&cleanup->linker->graph->store, &cleanup->used_centres,
									record->code.centre);
	}
	vamana_change_end(&change, changed);
	return empty;
}

/* Free or wipe what is dead on any page, count its rows, and correct the free space map. */
static void
free_dead_on_page(Cleanup *cleanup, VamanaSweep *sweep)
{
	VamanaIndex *index = cleanup->index;
	uint32 empty = sweep->kind == VAMANA_BLANK_PAGE ? index->nodes_per_page : 0;

	if (sweep->kind == VAMANA_NODE_PAGE)
		empty = free_dead_nodes(cleanup, sweep);
	else if (sweep->kind == VAMANA_NULL_PAGE || sweep->kind == VAMANA_ZERO_PAGE)
	{
		cleanup->stats->num_index_tuples += vamana_side_rows_on_page(index, sweep->copy.data);
		vamana_side_list_wipe(index, sweep->block, sweep->kind);
	}
	vamana_note_room(index, sweep->block, empty > 0);
	cleanup->stats->pages_free += empty == index->nodes_per_page;
}

/*
 * Make inserts use the origin in place of a centre that the sweep did not meet.  Returns whether
 * the centre may be freed, which it may not if any row has been inserted meanwhile.
 */
static bool
retire_insert_centre(Cleanup *cleanup, uint32 centre)
{
	VamanaIndex *index = cleanup->index;
	VamanaMetaChange change;
	VamanaMeta *stored = vamana_meta_begin(index, &change);

	if (stored->insert_centre == centre)
		stored->insert_centre = VAMANA_ORIGIN;
	vamana_meta_end(index, &change);
	vamana_await_inserts(index);
	vamana_index_refresh(index);
	return index->meta.pending_slots == 0 &&
		   index->meta.linked_generation == cleanup->last_generation;
}

/*
 * Free the dead nodes, and then the centres that no node uses.
 *
 * A node gets its centre from the job that adds that centre, or else it is the one for inserts.  So
 * once running jobs and inserts have written their codes, no other listed centre can gain a node.
 */
static void
free_dead(Cleanup *cleanup)
{
	VamanaIndex *index = cleanup->index;
	IndexBulkDeleteResult *stats = cleanup->stats;
	uint32 insert_centre;

	vamana_await_recoding(index);
	vamana_index_refresh(index);
	insert_centre = index->meta.insert_centre;
	vamana_await_inserts(index);

	stats->num_index_tuples = 0;
	stats->pages_free = 0;
	for_each_page(cleanup, VAMANA_SWEEP_PAGES, free_dead_on_page);
	FreeSpaceMapVacuum(index->rel);
	stats->num_pages = cleanup->sweep.end;
	stats->estimated_count = false;

	for (uint32 i = cleanup->centre_count; i-- > 0;)
	{
		uint32 centre = cleanup->centres[i];

		if (!vamana_idset_has(&cleanup->used_centres, centre) &&
			(centre != insert_centre || retire_insert_centre(cleanup, centre)))
			vamana_centre_free(index, centre);
		vamana_vacuum_delay();
	}
}

/* Step 7. */
static void
reconnect(Cleanup *cleanup, const VamanaStarved *starved)
{
	for (uint32 i = 0; i < starved->count; i++)
	{
		vamana_relink_in_segment(cleanup->linker, starved->nodes[i], VAMANA_LINK_BY_PRUNING);
		vamana_vacuum_delay();
	}
	if (starved->nodes)
		pfree(starved->nodes);
	if (vamana_find_unreachable(cleanup->linker, cleanup->last_generation, cleanup->memory,
								VAMANA_REACH_MEND) < 0)
		ereport(WARNING,
				(errmsg("index \"%s\" was not searched for unreachable nodes",
						RelationGetRelationName(cleanup->index->rel)),
				 errhint("That takes two bits for each node. Raise maintenance_work_mem.")));
}

static void
remove_dead_nodes(Cleanup *cleanup)
{
	VamanaIndex *index = cleanup->index;
	VamanaDeadNodes *dead = &cleanup->dead;
	bool is_rebuilt;

	/* Each list's array may be half again as large as what it holds. */
	VamanaStarved starved = {.most = Min(cleanup->memory / 6 / sizeof(uint32), PG_INT32_MAX)};

	dead->most = Min(cleanup->memory / 6 / sizeof(VamanaSuccession), PG_INT32_MAX);
	dead->bitmap = vamana_bitmap_create((uint64) vamana_index_blocks(index) * index->nodes_per_page,
										cleanup->memory / 2);
	for (size_t i = 0; i < lengthof(cleanup->highest); i++)
		cleanup->highest[i].node = VAMANA_NONE;
	for_each_page(cleanup, VAMANA_SWEEP_UNPINNED, mark_dead);

	is_rebuilt = dead->count >= Max(cleanup->live_count / REBUILT_SHARE, LEAST_REBUILT) &&
				 vamana_rebuild_claimed(index, cleanup->last_generation);
	if (!is_rebuilt && dead->count > 0)
		vamana_repair_edges(cleanup->linker, dead, &starved);
	if (!is_rebuilt)
		settle_entries(cleanup);
	pfree(dead->bitmap.bytes);
	if (dead->successions)
		pfree(dead->successions);

	free_dead(cleanup);
	if (!is_rebuilt)
		reconnect(cleanup, &starved);
}

static void
clean_up(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	Cleanup cleanup = {.linker = vamana_linker_create(info->index),
					   .stats = stats,
					   .memory = vamana_vacuum_memory()};
	VamanaIndex *index = cleanup.index = &cleanup.linker->graph->index;

	index->strategy = info->strategy;
	vamana_index_upgrade(index);
	vamana_lock_postings(index);
	vamana_trees_compact(index);
	vamana_unlock_postings(index);
	cleanup.last_generation = vamana_claim_segments(index);
	for_each_page(&cleanup, VAMANA_SWEEP_UNPINNED, tidy_duplicate_lists);
	remove_dead_nodes(&cleanup);
	vamana_raise_change_epoch(index);
	vamana_note_cleaned(index, info->num_heap_tuples);
	vamana_release_segments(index, cleanup.last_generation, cleanup.vertices, cleanup.dead.count);
}

IndexBulkDeleteResult *
vamana_vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	VamanaIndex index;
	bool is_needed;
	MemoryContext memory;
	MemoryContext outer;

	if (info->analyze_only)
		return stats;
	if (stats == NULL)
		stats = vamana_delete_bypassed(info);
	vamana_index_open(info->index, &index);
	is_needed = index.meta.needs_cleanup ||
				info->num_heap_tuples > GROWTH_BETWEEN_CLEANUPS * index.meta.cleaned_heap_rows;
	if (is_needed && stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));

	memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu vacuum", ALLOCSET_DEFAULT_SIZES);
	outer = MemoryContextSwitchTo(memory);
	if (is_needed)
	{
		clean_up(info, stats);
		vamana_index_refresh(&index);
	}

	/* Do what no worker has: one starts only for a batch of rows, and none may be free. */
	if ((index.meta.pending_slots > 0 || vamana_merge_is_due(&index)) &&
		vamana_lock_linking(info->index, false))
		vamana_link(info->index, VAMANA_LINK_ALL, info->strategy);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return stats;
}
