/*
 * Steps that find the vertices which need more precision than the rest, and that give them the
 * edges of a graph made from their exact points.
 *
 * A vertex is *imprecise* if its code is too coarse, or the working copy too blurred, to order its
 * neighbours.  Those vertices and their neighbours are the *members* of that graph.
 */
#ifndef VAMANA_DEVICE_STEPS_PRECISE_H
#define VAMANA_DEVICE_STEPS_PRECISE_H

#include "device/steps/working.h"

/*
 * The most that a vertex's squared rounding error may be of the squared distance to its last
 * neighbour.  A smaller group of near copies may lose its order, since a search's list holds it
 * whole.
 */
#define VAMANA_IMPRECISE_SHARE 0.02F

typedef struct VamanaPrecise
{
	VamanaSource source; /* of all the vertices */
	VamanaNear near;	 /* an order and its groups; the limits are those of all the vertices */
	const float *errors; /* of the working copy, or NULL if its type was asked for */
	uint8_t *imprecise;	 /* [vertices] the round, from 1, in which each was found so; or 0 */
	uint8_t round;
	uint32_t *imprecise_count;
	uint32_t *marks; /* [vertices + 1] 1 for a member; then prefix sums, which number the members */

	uint32_t *wanted; /* the vertices whose exact points are asked for */
	VamanaPoints points;
	VamanaRowTag *tags; /* of the wanted vertices from `first` on */
	uint32_t first;

	uint32_t *members; /* each one's vertex, its slot, and its place among the wanted */
	uint32_t *slots;
	uint32_t *places;
	VamanaAdjacency graph; /* one level of all the vertices, and of the members */
	VamanaAdjacency member_graph;
} VamanaPrecise;

/* Whether b lies so near to a that a's code is too coarse, going by their codes alone. */
VAMANA_INLINE bool
codes_are_close(const VamanaLayout *layout, const VamanaCode *a, const VamanaCode *b)
{
	size_t bytes = vamana_code_bytes(layout);
	int mask = vamana_level_mask(layout);
	int32_t aa = 0;
	int32_t bb = 0;
	int32_t ab = 0;
	double reach = (double) a->radius / vamana_coarse_ratio(layout);
	double a_squares;
	double b_squares;
	double product;

	for (uint32_t shift = 0; shift < 8; shift += layout->code_bits)
		for (size_t j = VAMANA_LANE; j < bytes; j += VAMANA_LANES)
		{
			int x = 2 * (((const uint8_t *) (a + 1))[j] >> shift & mask) - mask;
			int y = 2 * (((const uint8_t *) (b + 1))[j] >> shift & mask) - mask;

			aa += x * x;
			bb += y * y;
			ab += x * y;
		}
	a_squares = 0.25 * a->scale * a->scale * vamana_lane_sum(aa);
	b_squares = 0.25 * b->scale * b->scale * vamana_lane_sum(bb);
	product = 0.25 * a->scale * b->scale * vamana_lane_sum(ab);

	/* A code's error is at right angles to its residual, and adds to the distance between codes. */
	return a->radius > 0 && a_squares + b_squares - 2 * product <
								reach * reach +
									fmax(a_squares - (double) a->radius * a->radius, 0.0) +
									fmax(b_squares - (double) b->radius * b->radius, 0.0);
}

VAMANA_INLINE bool
code_is_coarse(const VamanaSource *source, uint32_t vertex, const uint32_t *group)
{
	bool is_close = true;

	for (uint32_t i = VAMANA_NEAR; is_close && i-- > 0;)
		is_close = codes_are_close(&source->layout, &vamana_vertex_row(source, vertex)->code,
								   &vamana_vertex_row(source, group[i] / 2)->code);
	return is_close;
}

VAMANA_INLINE void
step_mark_imprecise(const VamanaPrecise *precise, uint32_t place)
{
	uint32_t vertex = precise->near.order[place];
	const uint32_t *group = precise->near.groups + (size_t) place * VAMANA_NEAR_GROUP;
	bool is_blurred = precise->errors && precise->errors[vertex] >
											 VAMANA_IMPRECISE_SHARE * precise->near.limits[vertex];

	if (group[VAMANA_NEAR - 1] == VAMANA_NONE ||
		!(is_blurred || code_is_coarse(&precise->source, vertex, group)))
		return;
	for (uint32_t i = VAMANA_LANE; i <= VAMANA_NEAR; i += VAMANA_LANES)
	{
		uint32_t *mark = &precise->marks[i < VAMANA_NEAR ? group[i] / 2 : vertex];

		if (vamana_load_relaxed(mark) == 0)
			(void) vamana_atomic_replace(mark, 0U, 1U);
	}
	if (VAMANA_LANE != 0 || precise->imprecise[vertex])
		return;
	precise->imprecise[vertex] = 1;
	vamana_atomic_add(precise->imprecise_count, 1U);
}

/*
 * Mark a vertex that is close to one which an earlier round found imprecise.  A window or a shard
 * may have cut it off from its cluster, in which its coarse code would then hide it.
 */
VAMANA_INLINE void
step_spread_imprecise(const VamanaPrecise *precise, uint32_t vertex)
{
	const VamanaSource *source = &precise->source;
	const uint32_t *edges = vamana_edges(&precise->graph, vertex);
	bool is_close = false;

	if (precise->imprecise[vertex])
		return;
	for (uint32_t i = 0; !is_close && i < precise->graph.degree && edges[i] != VAMANA_NONE; i++)
	{
		uint8_t round = precise->imprecise[edges[i]];

		is_close = round > 0 && round < precise->round &&
				   codes_are_close(&source->layout, &vamana_vertex_row(source, vertex)->code,
								   &vamana_vertex_row(source, edges[i])->code);
	}
	if (is_close && VAMANA_LANE == 0)
	{
		precise->imprecise[vertex] = precise->round;
		precise->marks[vertex] = 1;
	}
}

VAMANA_INLINE bool
is_member(const VamanaPrecise *precise, uint32_t vertex)
{
	return precise->marks[vertex] != precise->marks[vertex + 1];
}

VAMANA_INLINE void
step_list_wanted(const VamanaPrecise *precise, uint32_t vertex)
{
	if (is_member(precise, vertex))
		precise->wanted[precise->marks[vertex]] = vertex;
}

VAMANA_INLINE void
step_tag_wanted(const VamanaPrecise *precise, uint32_t item)
{
	const VamanaNode *row =
		vamana_vertex_row(&precise->source, precise->wanted[precise->first + item]);

	precise->tags[item].row = vamana_node_row(row);
	precise->tags[item].length = row->code.length;
	precise->tags[item].top_level = vamana_node_level(row);
}

/* Mark a wanted vertex if the point that came for it is its own.  The marks start as zeros. */
VAMANA_INLINE void
step_check_point(const VamanaPrecise *precise, uint32_t place)
{
	const VamanaNode *row = vamana_vertex_row(&precise->source, precise->wanted[place]);
	bool is_own =
		vamana_lane_digest(&precise->source.layout, vamana_point_words(&precise->points, place),
						   row->code.length) == vamana_coded_digest(row);

	if (VAMANA_LANE == 0)
		precise->marks[precise->wanted[place]] = is_own;
}

VAMANA_INLINE void
step_list_member(const VamanaPrecise *precise, uint32_t place)
{
	uint32_t vertex = precise->wanted[place];
	uint32_t member = precise->marks[vertex];

	if (!is_member(precise, vertex))
		return;
	precise->members[member] = vertex;
	precise->slots[member] = precise->source.slots[vertex];
	precise->places[member] = place;
}

/*
 * Give an imprecise vertex its edges among the members.  Its old edges to other vertices are the
 * way out of a cluster, so they keep what room is left, and at least a quarter of the degree.
 */
VAMANA_INLINE void
step_take_member_edges(const VamanaPrecise *precise, uint32_t member)
{
	uint32_t vertex = precise->members[member];
	uint32_t degree = precise->graph.degree;
	uint32_t *edges = vamana_edges(&precise->graph, vertex);
	uint32_t inner = vamana_edge_count(&precise->member_graph, member);
	uint32_t most_outer = VAMANA_MAX(degree - inner, degree / 4);
	uint32_t outer = 0;

	if (!precise->imprecise[vertex])
		return;
	for (uint32_t i = 0; i < degree && edges[i] != VAMANA_NONE && outer < most_outer; i++)
		if (!is_member(precise, edges[i]))
			edges[outer++] = edges[i];
	inner = VAMANA_MIN(inner, degree - outer);
	for (uint32_t i = degree; i-- > 0;)
		edges[i] = i < inner ? precise->members[vamana_edges(&precise->member_graph, member)[i]]
				   : i < inner + outer ? edges[i - inner]
									   : VAMANA_NONE;
}

#endif
