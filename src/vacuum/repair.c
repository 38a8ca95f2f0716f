/*
 * The repair of edges in FreshDiskANN's delete consolidation.  A node with an edge to a dead node
 * is pruned again by RobustPrune, with the dead node's neighbours as further candidates.  If too
 * few of those live, their neighbours are candidates too.  No search from the entry is needed.
 *
 * An edge to a dead node that has a successor is simply redirected to the successor.
 */
#include "postgres.h"

#include "commands/vacuum.h"

#include "pg/compat.h"
#include "storage/change.h"
#include "storage/sweep.h"
#include "vacuum/repair.h"

/* The most dead nodes that are read for one live node. */
#define MOST_CROSSED 1024

typedef struct Repair
{
	VamanaStore *store;
	const VamanaLayout *layout;
	const VamanaDeadNodes *dead;
	VamanaIdSet seen;
	uint32 crossing[MOST_CROSSED];
	uint32 crossing_count;
	uint32 *candidates;
	uint32 candidate_count;
	uint32 candidate_capacity;
} Repair;

void
vamana_dead_nodes_add(VamanaStore *store, VamanaDeadNodes *dead, uint32 node, uint32 successor)
{
	vamana_bitmap_put(&dead->bitmap, node, true);
	dead->count++;
	if (successor == VAMANA_NONE || dead->succession_count == dead->most)
		return;
	dead->successions = vamana_reserve(store, dead->successions, &dead->capacity,
									   dead->succession_count + 1, sizeof(VamanaSuccession));
	dead->successions[dead->succession_count++] = (VamanaSuccession){node, successor};
}

static bool
is_dead(Repair *repair, uint32 node)
{
	VamanaNode header;

	if (!vamana_bitmap_get(&repair->dead->bitmap, node))
		return false;
	if (repair->dead->bitmap.shift == 0)
		return true;
	repair->store->read(repair->store, &node, 1, sizeof(header), &header);
	return vamana_node_state(&header) == VAMANA_DEAD;
}

static uint32
successor_of(Repair *repair, uint32 node)
{
	const VamanaDeadNodes *dead = repair->dead;
	const VamanaSuccession *found;
	VamanaNode header;

	if (dead->succession_count == 0 || !vamana_bitmap_get(&dead->bitmap, node))
		return VAMANA_NONE;
	found = bsearch(&node, dead->successions, dead->succession_count, sizeof(VamanaSuccession),
					vamana_compare_nodes);
	if (found || dead->succession_count < dead->most)
		return found ? found->successor : VAMANA_NONE;
	repair->store->read(repair->store, &node, 1, sizeof(header), &header);
	return vamana_node_successor(&header);
}

/* Redirect an edge to its target's successor, unless the node has that edge.  Its code stays. */
static void
redirect_edge(const VamanaLayout *layout, uint32 node, VamanaNode *record, VamanaSuccession change)
{
	uint32 *edges = vamana_node_edges(layout, record);

	if (change.successor == node || vamana_lists_node(edges, record->edge_count, change.successor))
		return;
	for (uint32 i = 0; i < record->edge_count; i++)
		if (edges[i] == change.vertex)
			edges[i] = change.successor;
}

/*
 * Redirect the edges on a sweep's page, and copy the page again.  The successors are looked up
 * before the page is locked.
 */
static void
redirect_page(Repair *repair, VamanaSweep *sweep)
{
	const VamanaLayout *layout = repair->layout;
	uint32 nodes[VAMANA_PAGE_CAPACITY / sizeof(uint32)];
	VamanaSuccession changes[lengthof(nodes)];
	uint32 count = 0;
	VamanaChange change;

	for (uint32 node = sweep->first; node < sweep->limit; node++)
	{
		const VamanaNode *record = vamana_sweep_node(sweep, node);
		const uint32 *edges = vamana_node_edges(layout, record);

		for (uint32 i = 0; vamana_node_state(record) == VAMANA_LIVE && i < record->edge_count; i++)
		{
			changes[count] = (VamanaSuccession){edges[i], successor_of(repair, edges[i])};
			if (changes[count].successor != VAMANA_NONE)
				nodes[count++] = node;
		}
	}
	if (count == 0)
		return;

	vamana_change_begin(&change, sweep->index, sweep->block, sweep->block);
	for (uint32 i = 0; i < count; i++)
		redirect_edge(layout, nodes[i], vamana_change_node(&change, nodes[i]), changes[i]);
	vamana_change_end(&change, true);
	(void) vamana_page_copy(sweep->index, sweep->block, sweep->copy.data);
}

static bool
leads_to_dead(Repair *repair, const VamanaNode *record)
{
	const uint32 *edges = vamana_node_edges(repair->layout, record);

	for (uint32 i = 0; i < record->edge_count; i++)
		if (is_dead(repair, edges[i]))
			return true;
	return false;
}

/* Sort a node's neighbours that were not yet seen into candidates and dead nodes to cross. */
static void
take_neighbours(Repair *repair, const VamanaNode *record)
{
	const uint32 *edges = vamana_node_edges(repair->layout, record);

	repair->candidates =
		vamana_reserve(repair->store, repair->candidates, &repair->candidate_capacity,
					   repair->candidate_count + record->edge_count, sizeof(uint32));
	for (uint32 i = 0; i < record->edge_count; i++)
	{
		if (!vamana_idset_add(repair->store, &repair->seen, edges[i]))
			continue;
		if (!is_dead(repair, edges[i]))
			repair->candidates[repair->candidate_count++] = edges[i];
		else if (repair->crossing_count < MOST_CROSSED)
			repair->crossing[repair->crossing_count++] = edges[i];
	}
}

static void
gather_candidates(Repair *repair, uint32 node, const VamanaNode *record)
{
	VamanaRecordRoom crossed;
	uint32 own_dead;

	vamana_idset_clear(&repair->seen);
	(void) vamana_idset_add(repair->store, &repair->seen, node);
	repair->crossing_count = repair->candidate_count = 0;
	take_neighbours(repair, record);

	own_dead = repair->crossing_count;
	for (uint32 i = 0; i < repair->crossing_count; i++)
	{
		if (i >= own_dead && repair->candidate_count >= 2 * repair->layout->degree)
			break;
		vamana_read_node(repair->store, repair->crossing[i], &crossed.node);
		take_neighbours(repair, &crossed.node);
	}
}

static void
note_starved(VamanaStore *store, VamanaStarved *starved, uint32 node)
{
	if (starved->count == starved->most)
		return;
	starved->nodes = vamana_reserve(store, starved->nodes, &starved->capacity, starved->count + 1,
									sizeof(uint32));
	starved->nodes[starved->count++] = node;
}

void
vamana_repair_edges(VamanaLinker *linker, const VamanaDeadNodes *dead, VamanaStarved *starved)
{
	VamanaIndex *index = &linker->graph->index;
	Repair repair = {.store = &linker->graph->store, .layout = &index->meta.layout, .dead = dead};
	VamanaEdit *edits = palloc(index->nodes_per_page * sizeof(VamanaEdit));
	VamanaSweep sweep;

	for (vamana_sweep_open(&sweep, index, index->strategy, VAMANA_SWEEP_UNPINNED);
		 vamana_sweep_page(&sweep);)
	{
		uint32 count = 0;

		redirect_page(&repair, &sweep);
		for (uint32 node = sweep.first; node < sweep.limit; node++)
		{
			const VamanaNode *record = vamana_sweep_node(&sweep, node);
			VamanaEdit *edit = &edits[count];

			if (vamana_node_state(record) != VAMANA_LIVE || !leads_to_dead(&repair, record))
				continue;
			gather_candidates(&repair, node, record);
			vamana_edit_begin(repair.layout, node, record, edit);
			vamana_prune(linker->pruner, record, repair.candidates, repair.candidate_count,
						 2 * repair.layout->degree, &edit->after);
			if (repair.candidate_count < repair.layout->degree / 2)
				note_starved(repair.store, starved, node);
			count++;
		}
		(void) vamana_apply_edits(&linker->graph->index, edits, count, VAMANA_NONE);
		vamana_vacuum_delay();
	}
	pfree(edits);
}
