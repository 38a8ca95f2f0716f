/*
 * VACUUM's second part: taking dead nodes out of the graph.  It needs nothing from the first part
 * but the pages, so it also finishes what an interrupted VACUUM began.
 *
 * 1. Free the dead members.  A head that is left with no row dies.
 * 2. Let the routers above dead heads die, and wait out the inserts that took any of them for live.
 * 3. Replace the edges that lead to dead nodes.
 * 4. Replace a dead entry, and wait out the inserts that began from it.
 * 5. Free the dead nodes.
 * 6. Search afresh for the nodes left with few edges, and for those that cannot be reached.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "storage/freespace.h"
#include "utils/memutils.h"

#include "am/aside.h"
#include "am/chain.h"
#include "am/change.h"
#include "am/compat.h"
#include "am/reach.h"
#include "am/repair.h"
#include "am/slots.h"
#include "am/sweep.h"
#include "am/vacuum.h"

typedef struct Cleanup
{
	VamanaLinker *linker;
	VamanaIndex *index;
	BufferAccessStrategy strategy;
	uint64 memory;
	VamanaSweep sweep;
	VamanaBitmap dead;
	uint64 dead_count;
	VamanaEntry highest; /* a live node of the highest level */
} Cleanup;

uint64
vamana_vacuum_memory(void)
{
#if PG_VERSION_NUM >= 170000
	bool automatic = AmAutoVacuumWorkerProcess();
#else
	bool automatic = IsAutoVacuumWorkerProcess();
#endif

	return (uint64) 1024 *
		   (automatic && autovacuum_work_mem != -1 ? autovacuum_work_mem : maintenance_work_mem);
}

static void
for_each_page(Cleanup *cleanup, void (*visit)(Cleanup *cleanup, VamanaSweep *sweep))
{
	vamana_sweep_open(&cleanup->sweep, cleanup->index, cleanup->strategy);
	while (vamana_sweep_page(&cleanup->sweep))
	{
		visit(cleanup, &cleanup->sweep);
		vamana_vacuum_delay();
	}
}

static void
free_dead_members(Cleanup *cleanup, VamanaSweep *sweep)
{
	VamanaGraph *graph = cleanup->linker->graph;
	VamanaNode *record = cleanup->linker->record;

	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		if (vamana_sweep_node(sweep, node)->flags != (VAMANA_DEAD | VAMANA_MEMBER_FLAG))
			continue;

		/* It may have gone with an earlier member of this page. */
		vamana_read_node(&graph->store, node, record);
		if (record->flags == (VAMANA_DEAD | VAMANA_MEMBER_FLAG))
			vamana_chain_tidy(graph, *vamana_node_membership(&cleanup->index->meta.layout, record),
							  record);
	}
}

/* Whether a router's head, or a router between the two, is dead. */
static bool
stands_on_dead(Cleanup *cleanup, const VamanaNode *router)
{
	VamanaStore *store = &cleanup->linker->graph->store;
	VamanaNode below = *router;

	for (uint32 level = vamana_node_level(router); level-- > 0;)
	{
		uint32 node = below.link;

		store->read(store, &node, 1, sizeof(below), &below);
		if (below.flags != vamana_live_flags(level))
			return true;
	}
	return false;
}

static void
kill_router(Cleanup *cleanup, uint32 node)
{
	BlockNumber block = vamana_node_block(cleanup->index, node);
	VamanaChange change;

	vamana_change_begin(&change, cleanup->index, block, block);
	vamana_node_kill(vamana_change_node(&change, node));
	vamana_change_end(&change, true);
}

static void
mark_dead(Cleanup *cleanup, VamanaSweep *sweep)
{
	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		const VamanaNode *record = vamana_sweep_node(sweep, node);
		uint32 level = vamana_node_level(record);

		if (!vamana_node_routes(record, level))
			continue;
		if (vamana_node_state(record) == VAMANA_LIVE)
		{
			if (!stands_on_dead(cleanup, record))
			{
				if (cleanup->highest.node == VAMANA_NONE || level > cleanup->highest.level)
					cleanup->highest = (VamanaEntry){node, level};
				continue;
			}
			kill_router(cleanup, node);
		}
		vamana_bitmap_put(&cleanup->dead, node, true);
		cleanup->dead_count++;
	}
}

/* An insert that replaces the entry meanwhile leaves a live one, which is looked at in turn. */
static void
settle_entry(Cleanup *cleanup)
{
	VamanaIndex *index = cleanup->index;
	VamanaNode *record = cleanup->linker->record;

	do
	{
		vamana_index_refresh(index);
		if (index->meta.entry.node == cleanup->highest.node)
			return;
		if (index->meta.entry.node == VAMANA_NONE)
			continue;
		vamana_read_node(&cleanup->linker->graph->store, index->meta.entry.node, record);
		if (record->flags == vamana_live_flags(index->meta.entry.level) &&
			index->meta.entry.level >= cleanup->highest.level)
			return;
	} while (!vamana_swap_entry(index, index->meta.entry.node, cleanup->highest));
}

static void
free_dead_nodes(Cleanup *cleanup, VamanaSweep *sweep, IndexBulkDeleteResult *stats)
{
	VamanaChange change;
	uint32 freed = 0;
	uint32 empty = 0;

	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		const VamanaNode *record = vamana_sweep_node(sweep, node);

		stats->num_index_tuples += vamana_node_row(record) != VAMANA_NO_ROW;
		empty += vamana_node_state(record) == VAMANA_FREE;
		if (vamana_node_state(record) != VAMANA_DEAD || vamana_node_is_member(record))
			continue;
		if (freed++ == 0)
			vamana_change_begin(&change, cleanup->index, sweep->block, sweep->block);
		vamana_free_slot(vamana_change_node(&change, node));
	}
	if (freed > 0)
		vamana_change_end(&change, true);
	vamana_note_room(cleanup->index, sweep->block, sweep->kind == 0 || freed + empty > 0);
	stats->pages_free += sweep->kind == 0 || freed + empty == cleanup->index->nodes_per_page;
}

/* Also sets the free space map right, and counts the rows. */
static void
free_dead(Cleanup *cleanup, IndexBulkDeleteResult *stats)
{
	VamanaSweep *sweep = &cleanup->sweep;

	stats->num_index_tuples = 0;
	stats->pages_free = 0;
	for (vamana_sweep_open(sweep, cleanup->index, cleanup->strategy); vamana_sweep_page(sweep);)
	{
		free_dead_nodes(cleanup, sweep, stats);
		if (sweep->kind == VAMANA_NULL_PAGE || sweep->kind == VAMANA_ZERO_PAGE)
			stats->num_index_tuples += vamana_aside_count(cleanup->index, sweep->copy.data);
		vamana_vacuum_delay();
	}
	FreeSpaceMapVacuum(cleanup->index->rel);
	stats->num_pages = sweep->end;
	stats->estimated_count = false;
}

static void
remove_dead_nodes(Cleanup *cleanup, IndexBulkDeleteResult *stats)
{
	VamanaIndex *index = cleanup->index;

	/* The list's array may be half again as large as what it holds. */
	VamanaStarved starved = {.most = Min(cleanup->memory / 4 / sizeof(uint32), PG_INT32_MAX)};

	cleanup->dead = vamana_bitmap_create(
		(uint64) vamana_index_blocks(index) * index->nodes_per_page, cleanup->memory / 2);
	for_each_page(cleanup, mark_dead);
	if (cleanup->dead_count > 0)
	{
		vamana_await_inserts(index);
		vamana_repair_edges(cleanup->linker, cleanup->strategy, &cleanup->dead, &starved);
	}
	pfree(cleanup->dead.bytes);

	settle_entry(cleanup);
	if (cleanup->dead_count > 0)
		vamana_await_inserts(index);
	free_dead(cleanup, stats);

	for (uint32 i = 0; i < starved.count; i++)
	{
		vamana_relink(cleanup->linker, starved.nodes[i], VAMANA_LINK_BY_PRUNING);
		vamana_vacuum_delay();
	}
	if (starved.nodes)
		pfree(starved.nodes);
}

IndexBulkDeleteResult *
vamana_vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	MemoryContext memory;
	MemoryContext outer;
	Cleanup cleanup = {.strategy = info->strategy,
					   .memory = vamana_vacuum_memory(),
					   .highest = {.node = VAMANA_NONE}};

	if (info->analyze_only)
		return stats;
	if (stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));

	memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu vacuum", ALLOCSET_DEFAULT_SIZES);
	outer = MemoryContextSwitchTo(memory);
	cleanup.linker = vamana_linker_create(info->index);
	cleanup.index = &cleanup.linker->graph->index;

	for_each_page(&cleanup, free_dead_members);
	remove_dead_nodes(&cleanup, stats);
	if (vamana_find_unreachable(cleanup.linker, info->strategy, cleanup.memory, VAMANA_REACH_MEND) <
		0)
		ereport(WARNING,
				(errmsg("index \"%s\" was not searched for unreachable nodes",
						RelationGetRelationName(info->index)),
				 errhint("That takes two bits for each node. Raise maintenance_work_mem.")));

	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return stats;
}
