/*
 * Steps that gather equal rows into duplicate lists, make a vertex of each list's first row, and
 * number the vertices.
 *
 * Sorting by the digest of the point brings equal rows together.  Rows are taken as equal if their
 * codes are too.  A row with no equal is a list of one.
 */
#ifndef VAMANA_DEVICE_STEPS_VERTICES_H
#define VAMANA_DEVICE_STEPS_VERTICES_H

#include "device/steps/codes.h"

#define VAMANA_ROW_BITS 48

typedef struct VamanaVertices
{
	VamanaLayout layout;
	VamanaCodes codes;
	uint32_t *list_slots;	/* [rows] slots, list after list, each in row order */
	uint32_t *list_starts;	/* [vertices + 1] where each list starts in list_slots */
	uint32_t *lists;		/* [vertices] each vertex's duplicate list */
	uint32_t *slots;		/* [vertices] the slot of each vertex's point */
	uint32_t *level_counts; /* how many vertices reach each level */
	uint64_t *keys;			/* [rows] scratch */
	uint32_t *marks;		/* [rows + 1] scratch: 1 where a list starts; then prefix sums */
	uint32_t rows;
	bool keeps_vertices; /* as in the plan */
} VamanaVertices;

VAMANA_INLINE void
step_key_by_row(const VamanaVertices *vertices, uint32_t slot)
{
	vertices->keys[slot] = vamana_node_row(vamana_coded_row(&vertices->codes, slot));
	vertices->list_slots[slot] = slot;
}

VAMANA_INLINE void
step_key_by_point(const VamanaVertices *vertices, uint32_t place)
{
	vertices->keys[place] =
		vamana_coded_digest(vamana_coded_row(&vertices->codes, vertices->list_slots[place]));
}

VAMANA_INLINE bool
rows_differ(const VamanaVertices *vertices, uint32_t slot, uint32_t other_slot)
{
	const uint32_t *words = (const uint32_t *) &vamana_coded_row(&vertices->codes, slot)->code;
	const uint32_t *other =
		(const uint32_t *) &vamana_coded_row(&vertices->codes, other_slot)->code;
	size_t count = (sizeof(VamanaCode) + vamana_code_bytes(&vertices->layout)) / sizeof(uint32_t);
	uint32_t differences = 0;

	for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		differences += vamana_plain_word(&vertices->layout, words[i]) !=
					   vamana_plain_word(&vertices->layout, other[i]);
	return vamana_lane_sum(differences) > 0;
}

/* Mark each place at which a duplicate list starts.  Runs for rows + 1 places, to mark the end. */
VAMANA_INLINE void
step_mark_duplicate_list(const VamanaVertices *vertices, uint32_t place)
{
	bool starts =
		vertices->keeps_vertices || place == 0 || place == vertices->rows ||
		vertices->keys[place] != vertices->keys[place - 1] ||
		rows_differ(vertices, vertices->list_slots[place], vertices->list_slots[place - 1]);

	if (VAMANA_LANE == 0)
		vertices->marks[place] = starts;
}

/* Record each list's start, from the marks' prefix sums.  Runs for rows + 1 places. */
VAMANA_INLINE void
step_start_duplicate_list(const VamanaVertices *vertices, uint32_t place)
{
	if (place == vertices->rows || vertices->marks[place] != vertices->marks[place + 1])
		vertices->list_starts[vertices->marks[place]] = place;
}

/* Key each duplicate list by falling level and then by row, and count each level's vertices. */
VAMANA_INLINE void
step_key_by_level(const VamanaVertices *vertices, uint32_t list)
{
	const VamanaNode *first =
		vamana_coded_row(&vertices->codes, vertices->list_slots[vertices->list_starts[list]]);
	uint64_t row = vamana_node_row(first);
	uint32_t level = vertices->keeps_vertices ? vamana_node_level(first)
											  : vamana_row_level(&vertices->layout, row);

	vertices->keys[list] = (uint64_t) (VAMANA_MAX_LEVEL - level) << VAMANA_ROW_BITS | row;
	vertices->lists[list] = list;
	for (; level > 0; level--)
		vamana_atomic_add(&vertices->level_counts[level], 1U);
}

VAMANA_INLINE void
step_place_vertex(const VamanaVertices *vertices, uint32_t vertex)
{
	vertices->slots[vertex] = vertices->list_slots[vertices->list_starts[vertices->lists[vertex]]];
}

#endif
