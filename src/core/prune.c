/*
 * Choosing edges.  vamana_prune() is RobustPrune, for all the edges of a node.  vamana_offer_edge()
 * adds a reverse edge: where Vamana would prune a full node again, it swaps at most one live edge,
 * which takes fewer distances and less WAL.
 */
#include "core/prune.h"

#include <string.h>

/* The value of `occluded` for a candidate that has become an edge. */
#define CHOSEN INFINITY

struct VamanaPruner
{
	VamanaStore *store;
	VamanaProbe *probe;
	double alpha;
	VamanaNode *offered;

	/* These have room for `capacity` candidates. */
	uint32_t capacity;
	char *records;
	size_t record_size; /* with or without the edges */
	VamanaKeyed *order; /* (distance, place among the candidates), nearest first */
	double *occluded;	/* in that order: the least factor a at which no edge occludes it */
};

VamanaPruner *
vamana_pruner_create(VamanaStore *store, double alpha)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaPruner *pruner = vamana_allocate(store, sizeof(VamanaPruner));

	*pruner = (VamanaPruner){.store = store, .alpha = alpha};
	pruner->probe = vamana_probe_create(store);
	pruner->offered = vamana_allocate(store, vamana_node_size(layout));
	return pruner;
}

static const VamanaNode *
record_at(const VamanaPruner *pruner, uint32_t place)
{
	return (const VamanaNode *) (pruner->records + place * pruner->record_size);
}

static void
make_room(VamanaPruner *pruner, uint32_t count)
{
	VamanaStore *store = pruner->store;
	size_t capacity = (size_t) count * 2 + 1;

	if (count < pruner->capacity)
		return;
	pruner->records = store->resize(store, pruner->records,
									capacity * vamana_node_size(vamana_store_layout(store)));
	pruner->order = store->resize(store, pruner->order, capacity * sizeof(VamanaKeyed));
	pruner->occluded = store->resize(store, pruner->occluded, capacity * sizeof(double));
	pruner->capacity = (uint32_t) capacity;
}

/*
 * Read the candidates, put the live ones in order of distance from the node, and count those.  One
 * with a successor counts as live, since VACUUM is about to redirect the edge.
 */
static uint32_t
rank_candidates(VamanaPruner *pruner, const VamanaNode *record, const uint32_t *candidates,
				uint32_t count)
{
	VamanaStore *store = pruner->store;
	uint8_t live_flags = vamana_live_flags(vamana_node_level(record));
	uint32_t live = 0;

	make_room(pruner, count);
	for (uint32_t first = 0; first < count; first += VAMANA_MAX_DEGREE)
		store->read(store, candidates + first,
					count - first < VAMANA_MAX_DEGREE ? count - first : VAMANA_MAX_DEGREE,
					pruner->record_size, pruner->records + first * pruner->record_size);

	vamana_probe_set_code(pruner->probe, &record->code);
	for (uint32_t i = 0; i < count; i++)
		if (record_at(pruner, i)->flags == live_flags ||
			vamana_node_successor(record_at(pruner, i)) != VAMANA_NONE)
			pruner->order[live++] = (VamanaKeyed){
				vamana_probe_graph_distance(pruner->probe, &record_at(pruner, i)->code), i};
	vamana_keyed_sort(pruner->order, live);
	return live;
}

/* Update `occluded` for the candidates that are farther than the new edge at `rank`. */
static void
occlude_behind(VamanaPruner *pruner, uint32_t rank, uint32_t count)
{
	vamana_probe_set_code(pruner->probe, &record_at(pruner, pruner->order[rank].id)->code);
	for (uint32_t i = rank + 1; i < count; i++)
		if (pruner->occluded[i] <= pruner->alpha)
		{
			double between = vamana_probe_graph_distance(
				pruner->probe, &record_at(pruner, pruner->order[i].id)->code);

			if (pruner->order[i].key > pruner->occluded[i] * between)
				pruner->occluded[i] = pruner->order[i].key / between;
		}
}

static void
choose_ranked(VamanaPruner *pruner, const uint32_t *candidates, uint32_t count, VamanaEdges *chosen)
{
	uint32_t degree = vamana_store_layout(pruner->store)->degree;
	double factors[] = {1, pruner->alpha};

	chosen->count = 0;
	for (uint32_t i = 0; i < count; i++)
		pruner->occluded[i] = 0;
	for (int pass = 0; pass < 2; pass++)
		for (uint32_t i = 0; i < count && chosen->count < degree; i++)
			if (pruner->occluded[i] <= factors[pass])
			{
				chosen->to[chosen->count++] = candidates[pruner->order[i].id];
				pruner->occluded[i] = CHOSEN;
				occlude_behind(pruner, i, count);
			}
}

void
vamana_prune(VamanaPruner *pruner, const VamanaNode *record, const uint32_t *candidates,
			 uint32_t count, uint32_t most, VamanaEdges *chosen)
{
	uint32_t live;

	pruner->record_size = vamana_filters_offset(vamana_store_layout(pruner->store));
	live = rank_candidates(pruner, record, candidates, count);
	choose_ranked(pruner, candidates, live < most ? live : most, chosen);
}

/* Whether a nearer candidate occludes the one at `rank`, to which the probe is set. */
static bool
is_occluded(VamanaPruner *pruner, uint32_t rank, VamanaProbe *probe, double a)
{
	for (uint32_t i = 0; i < rank; i++)
	{
		const VamanaCode *nearer = &record_at(pruner, pruner->order[i].id)->code;

		if (a * vamana_probe_graph_distance(probe, nearer) < pruner->order[rank].key)
			return true;
	}
	return false;
}

/* Whether any of the ranked candidates has an edge to this node. */
static bool
has_edge_to(const VamanaPruner *pruner, uint32_t node, uint32_t count)
{
	const VamanaLayout *layout = vamana_store_layout(pruner->store);

	for (uint32_t rank = 0; rank < count; rank++)
	{
		const VamanaNode *record = record_at(pruner, pruner->order[rank].id);

		if (vamana_lists_node(vamana_node_edges(layout, record), record->edge_count, node))
			return true;
	}
	return false;
}

/*
 * The rank of the edge to drop: the farthest that a nearer one occludes, or else the farthest. That
 * takes a few rows of the distances that a whole prune takes.  An edge other than the offered one
 * may go only if its target can still be reached through another.
 */
static uint32_t
weakest_edge(VamanaPruner *pruner, const uint32_t *candidates, uint32_t count, uint32_t offered)
{
	uint32_t farthest = offered;

	for (uint32_t rank = count - 1; rank > 0; rank--)
	{
		if (rank != offered && !has_edge_to(pruner, candidates[pruner->order[rank].id], count))
			continue;
		vamana_probe_set_code(pruner->probe, &record_at(pruner, pruner->order[rank].id)->code);
		if (is_occluded(pruner, rank, pruner->probe, 1))
			return rank;
		farthest = rank > farthest ? rank : farthest;
	}
	return farthest;
}

bool
vamana_offer_edge(VamanaPruner *pruner, uint32_t from, VamanaProbe *from_probe, uint32_t to,
				  VamanaEdit *edit)
{
	const VamanaLayout *layout = vamana_store_layout(pruner->store);
	uint32_t candidates[VAMANA_MAX_DEGREE + 1];
	uint32_t live;
	uint32_t rank = 0;
	uint32_t dropped;

	vamana_read_node(pruner->store, to, pruner->offered);
	vamana_edit_begin(layout, to, pruner->offered, edit);
	if (vamana_edges_have(&edit->before, from))
		return true;
	if (edit->before.count < layout->degree)
	{
		edit->after.to[edit->after.count++] = from;
		return true;
	}

	memcpy(candidates, edit->before.to, layout->degree * sizeof(uint32_t));
	candidates[layout->degree] = from;
	pruner->record_size = vamana_node_size(layout);
	live = rank_candidates(pruner, pruner->offered, candidates, layout->degree + 1);
	while (rank < live && pruner->order[rank].id != layout->degree)
		rank++;
	if (rank == live || is_occluded(pruner, rank, from_probe, pruner->alpha))
		return false;

	/* Drop a live edge only if dropping those to dead nodes leaves no room. */
	dropped = live > layout->degree ? weakest_edge(pruner, candidates, live, rank) : live;
	edit->after.count = 0;
	for (uint32_t i = 0; i < live; i++)
		if (i != dropped)
			edit->after.to[edit->after.count++] = candidates[pruner->order[i].id];
	return dropped != rank;
}
