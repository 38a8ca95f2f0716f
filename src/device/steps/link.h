/*
 * The light steps between Vamana's GreedySearch and RobustPrune: making the first edges, picking a
 * batch, and collecting reverse edges.
 */
#ifndef VAMANA_DEVICE_STEPS_LINK_H
#define VAMANA_DEVICE_STEPS_LINK_H

#include "device/arrays.h"

#define VAMANA_HASHED_EDGES 4

typedef struct VamanaLinkStep
{
	VamanaAdjacency graph;
	const uint32_t *order;
	const uint32_t *ranks;
	uint64_t *inboxes;	  /* for the nodes at inbox_count places of the order, from inbox_first */
	uint32_t *nodes;	  /* those to be searched for or pruned */
	uint32_t *candidates; /* a row for each of them */
	uint32_t *sought;	  /* nodes whose searches are being checked */
	uint64_t *nearest;	  /* where each of those ended */
	uint32_t *lost;		  /* those that were not found */
	uint32_t *ends;		  /* where the searches for those ended */
	uint32_t *lost_count;
	uint64_t seed;
	uint32_t first; /* items stand for the places first, first + stride and so on, of order */
	uint32_t stride;
	uint32_t inbox_first;
	uint32_t inbox_count;
	bool is_forced; /* whether offers become edges without a prune */
} VamanaLinkStep;

/*
 * Give a node its first, pseudo-random edges.  Edge 0 leads to the next node, so a ring connects
 * the graph whatever its size.  Each other edge is drawn from its own range of nodes, so none
 * repeats.
 */
VAMANA_INLINE void
step_hash_edges(const VamanaLinkStep *link, uint32_t node)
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
step_pick_batch(const VamanaLinkStep *link, uint32_t item)
{
	link->nodes[item] = link->order[link->first + item * link->stride];
}

/* Offer a node to a target, if that has an inbox now.  A full inbox keeps the lowest ranks. */
VAMANA_INLINE void
offer_reverse_edge(const VamanaLinkStep *link, uint32_t target, uint32_t node, uint32_t rank)
{
	uint32_t inbox = link->ranks[target] - link->inbox_first;

	if (inbox < link->inbox_count)
		vamana_offer(link->inboxes, inbox, vamana_key((float) rank, node));
}

/* Offer a node to those that it has chosen. */
VAMANA_INLINE void
step_offer_edges(const VamanaLinkStep *link, uint32_t item)
{
	uint32_t node = link->order[link->first + item * link->stride];
	const uint32_t *edges = vamana_edges(&link->graph, node);

	for (uint32_t i = VAMANA_LANE; i < link->graph.degree && edges[i] != VAMANA_NONE;
		 i += VAMANA_LANES)
		offer_reverse_edge(link, edges[i], node, i);
}

/* List a node as lost if the search for it ended elsewhere. */
VAMANA_INLINE void
step_find_lost(const VamanaLinkStep *link, uint32_t item)
{
	uint32_t place;

	if (vamana_key_distance(link->nearest[item]) == 0)
		return;
	place = vamana_atomic_add(link->lost_count, 1U);
	link->lost[place] = link->sought[item];
	link->ends[place] = vamana_key_node(link->nearest[item]);
}

VAMANA_INLINE void
step_offer_lost(const VamanaLinkStep *link, uint32_t item)
{
	offer_reverse_edge(link, link->ends[item], link->lost[item], 0);
}

VAMANA_INLINE bool
has_edge(const uint32_t *edges, uint32_t count, uint32_t node)
{
	uint32_t matches = 0;

	for (uint32_t i = 0; i < count; i++)
		matches += edges[i] == node;
	return matches > 0;
}

/*
 * Move the reverse edges in a node's inbox to its row of candidates.  List the node for a prune if
 * any of them is not yet an edge.
 */
VAMANA_INLINE void
step_take_offers(const VamanaLinkStep *link, uint32_t item)
{
	uint32_t node = link->order[link->first + item];
	uint64_t *inbox = vamana_inbox(link->inboxes, link->first + item - link->inbox_first);
	const uint32_t *edges = vamana_edges(&link->graph, node);
	uint32_t *offers = link->candidates + (size_t) item * VAMANA_INBOX_KEYS;
	uint32_t news = 0;

	for (uint32_t i = VAMANA_LANE; i < VAMANA_INBOX_KEYS; i += VAMANA_LANES)
	{
		uint32_t offer = (uint32_t) inbox[i];

		if (offer != VAMANA_NONE)
		{
			inbox[i] = VAMANA_NO_KEY;
			offer = has_edge(edges, link->graph.degree, offer / 2) ? VAMANA_NONE : offer;
		}
		offers[i] = offer;
		news += offer != VAMANA_NONE;
	}
	news = vamana_lane_sum(news);
	if (VAMANA_LANE == 0)
		link->nodes[item] = news > 0 ? node : VAMANA_NONE;
}

/*
 * Put a node's candidates in front of its edges, without a prune.  They take at most a quarter of
 * the degree, and push out the longest edges.
 */
VAMANA_INLINE void
step_prepend_offers(const VamanaLinkStep *link, uint32_t item)
{
	uint32_t *offers = link->candidates + (size_t) item * VAMANA_INBOX_KEYS;
	uint32_t count = 0;
	uint32_t *edges;

	if (link->nodes[item] == VAMANA_NONE)
		return;
	for (uint32_t i = 0; i < VAMANA_INBOX_KEYS && count < link->graph.degree / 4; i++)
		if (offers[i] != VAMANA_NONE)
			offers[count++] = offers[i];
	edges = vamana_edges(&link->graph, link->nodes[item]);
	for (uint32_t i = link->graph.degree; i-- > 0;)
		edges[i] = i < count ? offers[i] / 2 : edges[i - count];
}

#endif
