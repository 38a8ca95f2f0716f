/*
 * What must hold of the records of every build.
 */
#ifndef VAMANA_TEST_GRAPH_INVARIANTS_H
#define VAMANA_TEST_GRAPH_INVARIANTS_H

#include "core/space.h"
#include "graph/built.h"

static inline bool
check_edges(const Built *built, uint32_t number)
{
	const VamanaNode *node = built_node(built, number);
	const uint32_t *edges = vamana_node_edges(&built->layout, node);
	bool holds = CHECK(node->edge_count <= built->layout.degree);

	for (uint32_t i = 0; holds && i < node->edge_count; i++)
	{
		holds = CHECK(edges[i] < built->summary.nodes && edges[i] != number) &&
				CHECK(built_node(built, edges[i])->flags == node->flags);
		for (uint32_t j = 0; j < i; j++)
			holds &= CHECK(edges[i] != edges[j]);
	}
	for (uint32_t i = node->edge_count; i < built->layout.degree; i++)
		holds &= CHECK(edges[i] == 0);
	return holds;
}

static inline bool
same_code(const Built *built, const VamanaCode *a, const VamanaCode *b)
{
	return memcmp(a, b, sizeof(VamanaCode) + vamana_code_bytes(&built->layout)) == 0;
}

static inline bool
check_router(const Built *built, uint32_t number)
{
	const VamanaNode *node = built_node(built, number);
	uint32_t level = vamana_node_level(node);

	return CHECK(node->flags == vamana_live_flags(level) && level <= built->summary.entry_level) &&
		   CHECK(level >= vamana_node_level(built_node(built, number - 1))) &&
		   CHECK(vamana_node_row(node) == VAMANA_NO_ROW && node->next < number) &&
		   CHECK(built_node(built, node->next)->flags == vamana_live_flags(level - 1)) &&
		   CHECK(same_code(built, &node->code, &built_node(built, node->next)->code)) &&
		   CHECK(vamana_row_level(&built->layout, tag_of(row_of_node(built, number))) >= level);
}

static inline bool
check_duplicate(const Built *built, uint32_t number, uint32_t vertex)
{
	const VamanaNode *node = built_node(built, number);
	const VamanaDuplicate *duplicate = vamana_node_duplicate(&built->layout, node);

	return CHECK(node->flags == (VAMANA_LIVE | VAMANA_DUPLICATE_FLAG | VAMANA_DIGEST_FLAG) &&
				 node->edge_count == 0) &&
		   CHECK(duplicate->vertex == vertex && duplicate->vertex_version == 1) &&
		   CHECK(vamana_node_row(node) > vamana_node_row(built_node(built, number - 1))) &&
		   CHECK(same_code(built, &node->code, &built_node(built, vertex)->code));
}

/* A node has its own row's filter bytes, and a router has zeros. */
static inline bool
check_filters(const Built *built, const Rows *rows, uint32_t number)
{
	static const char none[VAMANA_MAX_FILTER_BYTES];
	const VamanaLayout *layout = &built->layout;
	const VamanaNode *node = built_node(built, number);
	const void *own = vamana_row_filters(layout, row_point(rows, row_of_node(built, number)));

	return CHECK(memcmp(vamana_node_filters(layout, node),
						vamana_node_level(node) == 0 ? own : none, layout->filter_bytes) == 0);
}

/* Every row has one node, coded as by vamana_encode(), and no centre equals a row. */
static inline bool
check_codes(const Built *built, const Rows *rows)
{
	static VamanaRotation rotation;
	static float scratch[VAMANA_MAX_DIMS];
	VamanaCode *code = zeroed(1, vamana_node_size(&built->layout));
	bool *seen = zeroed(rows->count, sizeof(bool));
	bool exact = vamana_layout_is_exact(&built->layout);
	bool holds = CHECK(exact == (built->summary.centres == 0));

	vamana_rotation_init(&rotation, &built->layout);
	for (uint32_t i = 0; holds && i < rows->count; i++)
	{
		const VamanaCode *made = &built_node(built, i)->code;
		uint32_t row = row_of_node(built, i);

		if (!(holds = CHECK(row < rows->count && !seen[row]) &&
					  CHECK(exact ? made->centre == VAMANA_NONE
								  : made->centre < built->summary.centres)))
			break;
		seen[row] = true;
		code->centre = made->centre;
		code->length = rows->tags[row].length;
		vamana_encode(&rotation, row_point(rows, row),
					  built->centres + (exact ? 0 : (size_t) made->centre * built->layout.dims),
					  scratch, code);
		holds = CHECK(same_code(built, code, made) && isfinite(made->radius + 0.0 + made->scale));
		if (!exact && vamana_squared_length(row_point(rows, row), built->layout.dims) > 0)
			holds &= CHECK(made->radius > 0);
		if (vamana_node_is_duplicate(built_node(built, i)))
			holds &= CHECK(vamana_node_digest(&built->layout, built_node(built, i)) ==
						   vamana_point_digest(&built->layout, row_point(rows, row), made->length));
	}
	for (uint32_t i = 0; holds && i < built->summary.nodes; i++)
		holds = check_filters(built, rows, i);
	free(code);
	free(seen);
	return holds;
}

/* How many nodes the edges lead to from one, itself included. */
static inline uint32_t
count_reachable(const Built *built, uint32_t start)
{
	uint32_t *queue = zeroed(built->summary.nodes, sizeof(uint32_t));
	bool *reached = zeroed(built->summary.nodes, sizeof(bool));
	uint32_t count = 1;

	queue[0] = start;
	reached[start] = true;
	for (uint32_t i = 0; i < count; i++)
	{
		const VamanaNode *node = built_node(built, queue[i]);
		const uint32_t *edges = vamana_node_edges(&built->layout, node);

		for (uint32_t j = 0; j < node->edge_count; j++)
			if (!reached[edges[j]])
				reached[queue[count++] = edges[j]] = true;
	}
	free(queue);
	free(reached);
	return count;
}

/* Check every invariant of a build's records.  The rows must be in the order of their tags. */
static inline bool
check_invariants(const Built *built, const Rows *rows)
{
	const VamanaBuildSummary *summary = &built->summary;
	uint32_t sizes[VAMANA_MAX_LEVEL + 1] = {0};
	uint32_t vertex = 0;
	uint32_t entry = summary->entry;
	bool holds = CHECK(summary->nodes >= rows->count && entry < summary->nodes) &&
				 CHECK(vamana_node_level(built_node(built, entry)) == summary->entry_level);

	for (uint32_t i = 0; holds && i < summary->nodes; i++)
	{
		const VamanaNode *node = built_node(built, i);
		bool has_next = i + 1 < rows->count && vamana_node_is_duplicate(built_node(built, i + 1));

		holds = CHECK(node->version == 1) &&
				(i < rows->count ? CHECK(node->next == (has_next ? i + 1 : VAMANA_NONE))
								 : check_router(built, i)) &&
				(vamana_node_is_duplicate(node) ? check_duplicate(built, i, vertex)
												: check_edges(built, i));
		if (!holds || i >= rows->count || vamana_node_is_duplicate(node))
			continue;
		vertex = i;
		holds = CHECK(node->flags == vamana_live_flags(0));
		for (uint32_t j = 0; j <= vamana_row_level(&built->layout, vamana_node_row(node)); j++)
			sizes[j]++;
	}
	for (uint32_t level = summary->entry_level + 1; holds && level-- > 0;)
	{
		holds = CHECK(count_reachable(built, entry) == sizes[level]);
		entry = built_node(built, entry)->next;
	}
	return holds && check_codes(built, rows);
}

#endif
