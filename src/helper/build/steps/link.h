/*
 * Steps around Vamana's searches and prunes: the start graph, batches, and reverse edges.
 */
#ifndef VAMANA_HELPER_BUILD_STEPS_LINK_H
#define VAMANA_HELPER_BUILD_STEPS_LINK_H

#include "helper/build/arrays.h"

#define VAMANA_HASHED_EDGES 4

typedef struct VamanaLink
{
	VamanaGraph graph;
	const uint32_t *order;
	uint64_t *inboxes;
	uint32_t *nodes;	  /* those to be searched for or pruned */
	uint32_t *candidates; /* a row for each of them */
	uint32_t *listed;	  /* counts the nodes that a step adds to them */
	uint32_t *sought;	  /* nodes whose searches are being checked */
	uint64_t *nearest;	  /* where each of those ended */
	uint64_t seed;
	uint32_t first; /* items stand for the places first, first + stride and so on, of order */
	uint32_t stride;
} VamanaLink;

/*
 * Edge 0 leads to the next node, so the graph is one ring whatever its size.  The other nodes are
 * shared out among the other edges, so none can repeat.
 */
VAMANA_INLINE void
step_hash_edges(const VamanaLink *link, uint32_t node)
{
	uint32_t *edges = vamana_edges(&link->graph, node);
	uint32_t count = link->graph.count;
	uint32_t wanted = VAMANA_MIN(count - 1, VAMANA_HASHED_EDGES);

	for (uint32_t i = 0; i < wanted; i++)
	{
		uint32_t share = i == 0 ? 1 : (count - 2) / (wanted - 1);
		uint32_t start = i == 0 ? 1 : 2 + (i - 1) * share;
		uint32_t pick = vamana_pick(link->seed, (uint64_t) node * VAMANA_HASHED_EDGES + i, share);

		edges[i] = (node + start + pick) % count;
	}
}

VAMANA_INLINE void
step_pick_batch(const VamanaLink *link, uint32_t item)
{
	link->nodes[item] = link->order[link->first + item * link->stride];
}

/* Offer a node that was not found to the one at which its search ended, and list it. */
VAMANA_INLINE void
step_offer_lost(const VamanaLink *link, uint32_t item)
{
	uint32_t node = link->sought[item];
	float distance = vamana_key_distance(link->nearest[item]);

	if (distance == 0)
		return;
	vamana_offer(link->inboxes, vamana_key_node(link->nearest[item]), vamana_key(distance, node));
	link->nodes[vamana_atomic_add(link->listed, 1U)] = node;
}

VAMANA_INLINE bool
has_edge(const uint32_t *edges, uint32_t count, uint32_t node)
{
	uint32_t matches = 0;

	for (uint32_t i = 0; i < count; i++)
		matches += edges[i] == node;
	return matches > 0;
}

/* Empty a node's inbox.  If it held any that are not edges yet, list the node for a prune. */
VAMANA_INLINE void
step_take_offers(const VamanaLink *link, uint32_t item)
{
	uint32_t node = link->order[link->first + item];
	uint64_t *inbox = vamana_inbox(link->inboxes, node);
	const uint32_t *edges = vamana_edges(&link->graph, node);
	uint32_t offers[VAMANA_INBOX_KEYS / VAMANA_LANES];
	uint32_t news = 0;
	uint32_t row = 0;

	for (uint32_t i = 0; i < VAMANA_INBOX_KEYS / VAMANA_LANES; i++)
	{
		uint64_t *key = &inbox[i * VAMANA_LANES + VAMANA_LANE];

		offers[i] = (uint32_t) *key;
		if (offers[i] == VAMANA_NONE)
			continue;
		*key = VAMANA_NO_KEY;
		if (has_edge(edges, link->graph.degree, offers[i] / 2))
			offers[i] = VAMANA_NONE;
		else
			news++;
	}
	if (vamana_lane_sum(news) == 0)
		return;

	if (VAMANA_LANE == 0)
	{
		row = vamana_atomic_add(link->listed, 1U);
		link->nodes[row] = node;
	}
	row = vamana_lane_sum(row);
	for (size_t i = 0; i < VAMANA_INBOX_KEYS / VAMANA_LANES; i++)
		link->candidates[(size_t) row * VAMANA_INBOX_KEYS + i * VAMANA_LANES + VAMANA_LANE] =
			offers[i];
}

#endif
