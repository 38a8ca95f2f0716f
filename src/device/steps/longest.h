/*
 * Steps that give the vertices under routers edges to long rows.  graph/longest.c says why.
 */
#ifndef VAMANA_DEVICE_STEPS_LONGEST_H
#define VAMANA_DEVICE_STEPS_LONGEST_H

#include "device/steps/codes.h"
#include "device/steps/link.h"

/* An edge leads to the nearest of this many long rows. */
#define VAMANA_LONG_DRAWS 60

/* An edge is made only to a row that is this many times as long as the vertex's own. */
#define VAMANA_LONGER_RATIO 1.1F

typedef struct VamanaLongest
{
	VamanaSource source;
	VamanaAdjacency graph;
	uint64_t *keys;
	uint32_t *order;	 /* of the vertices, the longest first */
	uint32_t drawn_from; /* how many of those */
	uint32_t *nodes;
	uint32_t *candidates;	/* [nodes][VAMANA_LONG_DRAWS] */
	VamanaAdjacency chosen; /* from those by a prune.  Only the nodes have room in it */
} VamanaLongest;

VAMANA_INLINE float
length_of_vertex(const VamanaLongest *longest, uint32_t vertex)
{
	return vamana_vertex_row(&longest->source, vertex)->code.length;
}

VAMANA_INLINE void
step_key_by_length(const VamanaLongest *longest, uint32_t vertex)
{
	longest->keys[vertex] = (uint32_t) ~vamana_float_bits(length_of_vertex(longest, vertex));
	longest->order[vertex] = vertex;
}

VAMANA_INLINE void
step_draw_longer(const VamanaLongest *longest, uint32_t vertex)
{
	uint64_t seed = vamana_hash(longest->source.layout.seed, longest->drawn_from);
	float least = VAMANA_LONGER_RATIO * length_of_vertex(longest, vertex);
	uint64_t first = (uint64_t) vertex * VAMANA_LONG_DRAWS;

	longest->nodes[vertex] = vertex;
	for (uint64_t at = first; at < first + VAMANA_LONG_DRAWS; at++)
	{
		uint32_t drawn = longest->order[vamana_pick(seed, at, longest->drawn_from)];

		longest->candidates[at] =
			length_of_vertex(longest, drawn) > least ? 2 * drawn : VAMANA_NONE;
	}
	for (uint32_t i = 0; i < longest->chosen.degree; i++)
		vamana_edges(&longest->chosen, vertex)[i] = VAMANA_NONE;
}

/* The new edge pushes out the vertex's last. */
VAMANA_INLINE void
step_lead_to_longer(const VamanaLongest *longest, uint32_t vertex)
{
	uint32_t *edges = vamana_edges(&longest->graph, vertex);
	uint32_t target = *vamana_edges(&longest->chosen, vertex);

	if (target == VAMANA_NONE || has_edge(edges, longest->graph.degree, target))
		return;
	for (uint32_t at = longest->graph.degree - 1; at > 0; at--)
		edges[at] = edges[at - 1];
	edges[0] = target;
}

#endif
