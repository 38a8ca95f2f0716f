/*
 * Steps that gather the rows of a shard or a window, and translate its results back to vertex
 * numbers.
 */
#ifndef VAMANA_DEVICE_STEPS_SHARDS_H
#define VAMANA_DEVICE_STEPS_SHARDS_H

#include "device/arrays.h"

typedef struct VamanaGather
{
	const uint32_t *vertices;
	const void *from;
	void *to;
	size_t size; /* a multiple of 4 */
} VamanaGather;

VAMANA_INLINE void
step_gather_item(const VamanaGather *gather, uint32_t item)
{
	size_t count = gather->size / sizeof(uint32_t);
	const uint32_t *from = (const uint32_t *) gather->from + gather->vertices[item] * count;
	uint32_t *to = (uint32_t *) gather->to + item * count;

	for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		to[i] = from[i];
}

/* The opposite, for items of one word. */
VAMANA_INLINE void
step_scatter_word(const VamanaGather *gather, uint32_t item)
{
	((uint32_t *) gather->to)[gather->vertices[item]] = ((const uint32_t *) gather->from)[item];
}

/* The arguments for translating a shard's own node numbers to the numbers of their vertices. */
typedef struct VamanaRenaming
{
	const uint32_t *vertices;
	VamanaAdjacency graph; /* the shard's */
	uint32_t *order;	   /* the shard's order of nodes */
	const uint32_t *ranks; /* if not NULL, lists are in the vertices' order, and hold mentions */
	uint32_t *lists;	   /* of width items, stride apart */
	uint32_t width;
	uint32_t stride;
} VamanaRenaming;

/* Translate one place of the order, and the group of mentions at that place, in place. */
VAMANA_INLINE void
step_rename_group(const VamanaRenaming *renaming, uint32_t place)
{
	uint32_t *group = renaming->lists + (size_t) place * renaming->stride;

	renaming->order[place] = renaming->vertices[renaming->order[place]];
	for (uint32_t i = 0; i < renaming->width; i++)
		if (group[i] != VAMANA_NONE)
			group[i] = renaming->vertices[group[i] / 2] * 2;
}

/* Translate the edges of a shard's node, and write them to its vertex's row of `lists`. */
VAMANA_INLINE void
step_rename_edges(const VamanaRenaming *renaming, uint32_t node)
{
	const uint32_t *edges = vamana_edges(&renaming->graph, node);
	uint32_t vertex = renaming->vertices[node];
	size_t row = renaming->ranks ? renaming->ranks[vertex] : vertex;
	uint32_t factor = renaming->ranks ? 2 : 1;

	for (uint32_t i = 0; i < renaming->width; i++)
		renaming->lists[row * renaming->stride + i] =
			edges[i] == VAMANA_NONE ? VAMANA_NONE : renaming->vertices[edges[i]] * factor;
}

#endif
