/*
 * The record of one node: a header, a code, the row's filter values, and room for `degree` edges.
 *
 * A record is one of three things.
 *
 * - A *vertex* is a node of the graph on level 0.  It holds one row, and its `next` starts the
 *   *duplicate list* of the other rows that have the same code.  A dead vertex's `next`, if it has
 *   one, is its *successor*: its last duplicate, which took its place in the graph.  An insert
 *   stores an *unlinked* vertex, which has a digest where its edges will be.
 * - A *duplicate* is one of those other rows.  It has no edges: see VamanaDuplicate.  Either all
 *   the duplicates of a list have the same digest, and so the same point, or none has a digest.
 * - A *router* holds no row.  It repeats a vertex's code in one of the ever smaller graphs of level
 *   1 and up, which guide a search to the right cluster as HNSW's upper layers do.  Its `next` is
 *   the same point's node on the level below.
 *
 * An edge joins two nodes of one level.
 */
#ifndef VAMANA_CORE_NODE_H
#define VAMANA_CORE_NODE_H

#include <float.h>

#include "core/code.h"

/* One node in this many is repeated on the next level. */
#define VAMANA_LEVEL_FANOUT 32
#define VAMANA_MAX_LEVEL 7

/* A row is named by 48 bits, of which the low 16 are never all zero. */
#define VAMANA_NO_ROW 0

typedef enum VamanaState
{
	VAMANA_FREE = 0,
	VAMANA_LIVE = 1, /* a vertex that lost its row stays live while it has duplicates */
	VAMANA_DEAD = 2	 /* holds no row and takes no new edge, but keeps its edges */
} VamanaState;

/* The bits of VamanaNode.flags. */
#define VAMANA_STATE_MASK 0x03
#define VAMANA_DUPLICATE_FLAG 0x04
#define VAMANA_DIGEST_FLAG 0x08 /* in a duplicate, or an unlinked vertex */
#define VAMANA_LEVEL_SHIFT 4

typedef struct VamanaNode
{
	uint32_t row_high;
	uint16_t row_low;
	uint8_t flags;
	uint8_t edge_count;
	uint32_t version; /* the generation in which the slot was filled; a build gives 1 */
	uint32_t next;	  /* VAMANA_NONE ends a duplicate list */
	VamanaCode code;
} VamanaNode;

/* What a duplicate keeps where other nodes keep their edges. */
typedef struct VamanaDuplicate
{
	uint32_t vertex;
	uint32_t vertex_version;
	uint32_t digest[2]; /* see vamana_point_digest(); the low word is first */
} VamanaDuplicate;

/* The size of the header and the code. */
VAMANA_INLINE size_t
vamana_filters_offset(const VamanaLayout *layout)
{
	return sizeof(VamanaNode) + vamana_code_bytes(layout);
}

/* The size of all that comes before the edges. */
VAMANA_INLINE size_t
vamana_edges_offset(const VamanaLayout *layout)
{
	return vamana_filters_offset(layout) + layout->filter_bytes;
}

VAMANA_INLINE size_t
vamana_node_size(const VamanaLayout *layout)
{
	return vamana_edges_offset(layout) + layout->degree * sizeof(uint32_t);
}

/* The filter values of the record's own row.  They mean nothing in a node with no row. */
VAMANA_INLINE char *
vamana_node_filters(const VamanaLayout *layout, const VamanaNode *node)
{
	return (char *) node + vamana_filters_offset(layout);
}

VAMANA_INLINE uint32_t *
vamana_node_edges(const VamanaLayout *layout, const VamanaNode *node)
{
	return (uint32_t *) ((char *) node + vamana_edges_offset(layout));
}

VAMANA_INLINE VamanaDuplicate *
vamana_node_duplicate(const VamanaLayout *layout, const VamanaNode *node)
{
	return (VamanaDuplicate *) vamana_node_edges(layout, node);
}

VAMANA_INLINE uint64_t
vamana_node_row(const VamanaNode *node)
{
	return (uint64_t) node->row_high << 16 | node->row_low;
}

VAMANA_INLINE void
vamana_node_set_row(VamanaNode *node, uint64_t row)
{
	node->row_high = (uint32_t) (row >> 16);
	node->row_low = (uint16_t) row;
}

VAMANA_INLINE VamanaState
vamana_node_state(const VamanaNode *node)
{
	return (VamanaState) (node->flags & VAMANA_STATE_MASK);
}

VAMANA_INLINE bool
vamana_node_is_duplicate(const VamanaNode *node)
{
	return (node->flags & VAMANA_DUPLICATE_FLAG) != 0;
}

VAMANA_INLINE bool
vamana_node_is_unlinked(const VamanaNode *node)
{
	return (node->flags & ~VAMANA_STATE_MASK) == VAMANA_DIGEST_FLAG;
}

/* The digest of a duplicate or an unlinked vertex, or 0 for a record that has none. */
VAMANA_INLINE uint64_t
vamana_node_digest(const VamanaLayout *layout, const VamanaNode *node)
{
	const uint32_t *words = vamana_node_duplicate(layout, node)->digest;

	return node->flags & VAMANA_DIGEST_FLAG ? (uint64_t) words[1] << 32 | words[0] : 0;
}

/* Give a record that has no edges a digest, or none if that is 0. */
VAMANA_INLINE void
vamana_node_set_digest(const VamanaLayout *layout, VamanaNode *node, uint64_t digest)
{
	uint32_t *words = vamana_node_duplicate(layout, node)->digest;

	node->flags = (node->flags & ~VAMANA_DIGEST_FLAG) | (digest != 0 ? VAMANA_DIGEST_FLAG : 0);
	words[0] = (uint32_t) digest;
	words[1] = (uint32_t) (digest >> 32);
}

/* Make a record a live duplicate of a vertex.  The digest may be 0. */
VAMANA_INLINE void
vamana_node_make_duplicate(const VamanaLayout *layout, VamanaNode *node, uint32_t vertex,
						   uint32_t vertex_version, uint64_t digest)
{
	VamanaDuplicate *duplicate = vamana_node_duplicate(layout, node);

	node->flags = VAMANA_LIVE | VAMANA_DUPLICATE_FLAG;
	node->edge_count = 0;
	duplicate->vertex = vertex;
	duplicate->vertex_version = vertex_version;
	vamana_node_set_digest(layout, node, digest);
}

/* The node that took a dead vertex's place, or VAMANA_NONE. */
VAMANA_INLINE uint32_t
vamana_node_successor(const VamanaNode *node)
{
	return node->flags == VAMANA_DEAD ? node->next : VAMANA_NONE;
}

VAMANA_INLINE uint32_t
vamana_node_level(const VamanaNode *node)
{
	return node->flags >> VAMANA_LEVEL_SHIFT;
}

/* The flags of a live vertex or router. */
VAMANA_INLINE uint8_t
vamana_live_flags(uint32_t level)
{
	return (uint8_t) (VAMANA_LIVE | level << VAMANA_LEVEL_SHIFT);
}

VAMANA_INLINE void
vamana_node_kill(VamanaNode *node)
{
	node->flags = (uint8_t) ((node->flags & ~VAMANA_STATE_MASK) | VAMANA_DEAD);
}

/* Whether this is a vertex or router of the level, live or dead. */
VAMANA_INLINE bool
vamana_node_routes(const VamanaNode *node, uint32_t level)
{
	return vamana_node_state(node) != VAMANA_FREE && !vamana_node_is_duplicate(node) &&
		   vamana_node_level(node) == level;
}

/* Whether a record's header is one that an index can hold.  A free slot's code means nothing. */
VAMANA_INLINE bool
vamana_node_is_sound(const VamanaLayout *layout, const VamanaNode *node)
{
	const VamanaCode *code = &node->code;
	uint32_t level = vamana_node_level(node);
	uint32_t role = node->flags & ~(uint32_t) VAMANA_STATE_MASK;
	VamanaState state = vamana_node_state(node);
	bool has_row = vamana_node_row(node) != VAMANA_NO_ROW;

	if (state == VAMANA_FREE)
		return node->flags == 0 && node->edge_count == 0 && !has_row;
	return state <= VAMANA_DEAD && level <= VAMANA_MAX_LEVEL &&
		   (role == level << VAMANA_LEVEL_SHIFT || (level == 0 && node->edge_count == 0)) &&
		   node->edge_count <= layout->degree &&
		   (!has_row || (state == VAMANA_LIVE && level == 0 && node->row_low != 0)) &&
		   code->radius >= 0 && code->radius <= FLT_MAX && code->scale >= 0 &&
		   code->scale <= FLT_MAX && code->length > 0 && code->length <= FLT_MAX;
}

/* The highest level on which a row's point appears. */
VAMANA_INLINE uint32_t
vamana_row_level(const VamanaLayout *layout, uint64_t row)
{
	uint64_t bits = vamana_hash(~layout->seed, row);
	uint32_t level = 0;

	for (; level < VAMANA_MAX_LEVEL && bits % VAMANA_LEVEL_FANOUT == 0; level++)
		bits /= VAMANA_LEVEL_FANOUT;
	return level;
}

#endif
