/*
 * Steps that number the nodes and write their records.
 *
 * Level 0 is numbered first, in an order that keeps near vertices together, with each vertex
 * followed by its duplicates.  Each level of routers follows, in its own such order.
 */
#ifndef VAMANA_DEVICE_STEPS_EMIT_H
#define VAMANA_DEVICE_STEPS_EMIT_H

#include "device/jobs.h"
#include "device/steps/vertices.h"

typedef struct VamanaLevel
{
	VamanaAdjacency graph;
	uint32_t *order;
	uint32_t *ranks;
	uint32_t first; /* the number of its first node */
} VamanaLevel;

typedef struct VamanaEmit
{
	VamanaVertices vertices;
	const VamanaLevel *levels; /* and one more, whose `first` is the number of nodes */
	uint32_t *numbers;		   /* [vertices] the number of the vertex at each place of level 0 */
	uint8_t *records;
	uint32_t first; /* the node for item 0 */
} VamanaEmit;

/* For ordering one level by its vertices' rows. */
typedef struct VamanaRowOrder
{
	VamanaVertices vertices;
	VamanaLevel level;
	uint64_t *keys;
} VamanaRowOrder;

VAMANA_INLINE void
step_key_vertex_by_row(const VamanaRowOrder *by_row, uint32_t vertex)
{
	by_row->keys[vertex] =
		vamana_node_row(vamana_coded_row(&by_row->vertices.codes, by_row->vertices.slots[vertex]));
	by_row->level.order[vertex] = vertex;
}

VAMANA_INLINE void
step_rank_by_row(const VamanaRowOrder *by_row, uint32_t place)
{
	by_row->level.ranks[by_row->level.order[place]] = place;
}

VAMANA_INLINE void
step_size_duplicate_list(const VamanaEmit *emit, uint32_t place)
{
	const uint32_t *start =
		&emit->vertices.list_starts[emit->vertices.lists[emit->levels[0].order[place]]];

	emit->numbers[place] = start[1] - start[0];
}

VAMANA_INLINE uint32_t
node_number(const VamanaEmit *emit, uint32_t level, uint32_t vertex)
{
	uint32_t place = emit->levels[level].ranks[vertex];

	return level == 0 ? emit->numbers[place] : emit->levels[level].first + place;
}

/* The place on level 0 of the vertex whose duplicate list holds a node. */
VAMANA_INLINE uint32_t
vertex_place(const VamanaEmit *emit, uint32_t number)
{
	uint32_t duplicates = emit->vertices.rows - emit->levels[0].graph.count;
	uint32_t low = number - VAMANA_MIN(number, duplicates);
	uint32_t high = VAMANA_MIN(number, emit->levels[0].graph.count - 1);

	while (low < high)
	{
		uint32_t middle = (low + high + 1) / 2;

		if (emit->numbers[middle] <= number)
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

/* Write a vertex's edges on a level to a record, as node numbers.  Returns how many it has. */
VAMANA_INLINE uint32_t
write_edges(const VamanaEmit *emit, uint32_t level, uint32_t vertex, VamanaNode *node)
{
	const VamanaAdjacency *graph = &emit->levels[level].graph;
	uint32_t count = vamana_edge_count(graph, vertex);
	uint32_t *edges = vamana_node_edges(&emit->vertices.layout, node);

	for (uint32_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		edges[i] = node_number(emit, level, vamana_edges(graph, vertex)[i]);
	return count;
}

/* Give a vertex or a duplicate its row, its filter bytes, and the next node of its list. */
VAMANA_INLINE void
write_row(const VamanaEmit *emit, uint32_t vertex, uint32_t number, VamanaNode *node)
{
	const VamanaVertices *vertices = &emit->vertices;
	const uint32_t *start = &vertices->list_starts[vertices->lists[vertex]];
	uint32_t vertex_number = node_number(emit, 0, vertex);
	uint32_t place = start[0] + (number - vertex_number);
	const VamanaNode *row = vamana_coded_row(&vertices->codes, vertices->list_slots[place]);

	memcpy(vamana_node_filters(&vertices->layout, node),
		   vamana_node_filters(&vertices->layout, row), vertices->layout.filter_bytes);
	vamana_node_set_row(node, vamana_node_row(row));
	node->next = place + 1 < start[1] ? number + 1 : VAMANA_NONE;
	if (number != vertex_number)
		vamana_node_make_duplicate(&vertices->layout, node, vertex_number, 1,
								   vamana_coded_digest(row));
}

VAMANA_INLINE void
write_code(const VamanaVertices *vertices, uint32_t vertex, VamanaNode *node)
{
	const VamanaNode *row = vamana_coded_row(&vertices->codes, vertices->slots[vertex]);
	size_t end = vamana_filters_offset(&vertices->layout) / sizeof(uint32_t);

	for (size_t i = offsetof(VamanaNode, code) / sizeof(uint32_t) + VAMANA_LANE; i < end;
		 i += VAMANA_LANES)
		((uint32_t *) node)[i] = ((const uint32_t *) row)[i];
}

/* Write a record, which starts as zeros. */
VAMANA_INLINE void
step_describe_node(const VamanaEmit *emit, uint32_t item)
{
	VamanaNode *node =
		(VamanaNode *) (emit->records + item * vamana_node_size(&emit->vertices.layout));
	uint32_t number = emit->first + item;
	uint32_t level = 0;
	uint32_t vertex;
	uint32_t edge_count = 0;

	while (number >= emit->levels[level + 1].first)
		level++;
	vertex =
		emit->levels[level]
			.order[level == 0 ? vertex_place(emit, number) : number - emit->levels[level].first];
	if (number == node_number(emit, level, vertex))
		edge_count = write_edges(emit, level, vertex, node);
	write_code(&emit->vertices, vertex, node);
	if (VAMANA_LANE != 0)
		return;

	node->flags = vamana_live_flags(level);
	node->edge_count = (uint8_t) edge_count;
	node->version = 1;
	if (level == 0)
		write_row(emit, vertex, number, node);
	else
		node->next = node_number(emit, level - 1, vertex);
}

#endif
