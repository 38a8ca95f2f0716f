/*
 * A node that loses an edge looks past it: the dead node's own neighbours become candidates, and if
 * too few of those live, their neighbours in turn.  No search from the entry is needed.
 */
#include "postgres.h"

#include "commands/vacuum.h"

#include "am/compat.h"
#include "am/repair.h"
#include "am/sweep.h"

/* The most dead nodes that are read for one live node. */
#define MOST_CROSSED 1024

typedef struct Repair
{
	VamanaLinker *linker;
	VamanaStore *store;
	const VamanaLayout *layout;
	const VamanaBitmap *dead;
	VamanaIdSet seen;
	uint32 crossing[MOST_CROSSED];
	uint32 crossing_count;
	uint32 *candidates;
	uint32 candidate_count;
	uint32 candidate_capacity;
} Repair;

static bool
is_dead(Repair *repair, uint32 node)
{
	VamanaNode header;

	if (!vamana_bitmap_get(repair->dead, node))
		return false;
	if (repair->dead->shift == 0)
		return true;
	repair->store->read(repair->store, &node, 1, sizeof(header), &header);
	return vamana_node_state(&header) == VAMANA_DEAD;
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
	VamanaLinker *linker = repair->linker;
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
		vamana_read_node(repair->store, repair->crossing[i], linker->other);
		take_neighbours(repair, linker->other);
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
vamana_repair_edges(VamanaLinker *linker, BufferAccessStrategy strategy, const VamanaBitmap *dead,
					VamanaStarved *starved)
{
	VamanaIndex *index = &linker->graph->index;
	Repair repair = {.linker = linker,
					 .store = &linker->graph->store,
					 .layout = &index->meta.layout,
					 .dead = dead};
	VamanaEdit *edits = palloc(index->nodes_per_page * sizeof(VamanaEdit));
	VamanaSweep sweep;

	for (vamana_sweep_open(&sweep, index, strategy); vamana_sweep_page(&sweep);)
	{
		uint32 count = 0;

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
		(void) vamana_apply_edits(linker->editor, edits, count, VAMANA_NONE);
		vamana_vacuum_delay();
	}
	pfree(edits);
}
