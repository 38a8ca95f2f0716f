/*
 * A node's list of edges, and edits to it that merge with concurrent changes.
 */
#ifndef VAMANA_CORE_EDGES_H
#define VAMANA_CORE_EDGES_H

#include "core/node.h"

typedef struct VamanaEdges
{
	uint32_t count;
	uint32_t to[VAMANA_MAX_DEGREE];
} VamanaEdges;

/* A new list for a node, worked out from a copy that was read without keeping a lock. */
typedef struct VamanaEdit
{
	uint32_t node;
	VamanaEdges before;
	VamanaEdges after; /* the most wanted first */
} VamanaEdit;

static inline bool
vamana_lists_node(const uint32_t *nodes, uint32_t count, uint32_t node)
{
	uint32_t found = 0;

	/* With no early exit, and counted in a word, this is vectorised. */
	for (uint32_t i = 0; i < count; i++)
		found += nodes[i] == node;
	return found > 0;
}

static inline bool
vamana_edges_have(const VamanaEdges *edges, uint32_t node)
{
	return vamana_lists_node(edges->to, edges->count, node);
}

extern void vamana_edges_get(const VamanaLayout *layout, const VamanaNode *record,
							 VamanaEdges *edges);

/* Begin an edit that as yet changes nothing. */
extern void vamana_edit_begin(const VamanaLayout *layout, uint32_t node, const VamanaNode *record,
							  VamanaEdit *edit);

/*
 * Drop from the record the edges that the edit dropped, and add those that it added while there is
 * room.  So an edge added since the copy stays, one dropped since does not come back, and none is
 * repeated.  Edges that stay keep their places where they can, which keeps WAL small.
 *
 * Returns whether the record changed.
 */
extern bool vamana_edit_apply(const VamanaLayout *layout, const VamanaEdit *edit,
							  VamanaNode *record);

#endif
