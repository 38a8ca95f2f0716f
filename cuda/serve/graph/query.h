/*
 * One query's list from a resident graph.  Segments are searched in turn, with the lists that
 * scan/searches.c gives them, and then the pending nodes are read.  The list gets the rows whose
 * lower bounds are least, as far as they could be among the nearest.
 */
#ifndef VAMANA_SERVE_GRAPH_QUERY_H
#define VAMANA_SERVE_GRAPH_QUERY_H

#include "serve/graph/convergence.h"

/*
 * The distance at a rank is known far better than any one row's, so it seldom exceeds the estimate
 * at that rank by this share of a lower bound's margin.
 */
#define SPARE_MARGIN 0.7F

/* The rows for the list. */
typedef struct Answer
{
	uint32_t count;
	float limit;  /* no greater bound is wanted */
	float beyond; /* the least bound that was left out */
	bool is_torn; /* a duplicate list changed while it was copied */
} Answer;

/* What the largest segment's search has shown. */
typedef struct Largest
{
	uint32_t effort;
	float horizon;
	float near_limit;
} Largest;

/* Returns false if the list is full of rows that are no farther. */
IN_LINE bool
offer_row(const Search *search, Answer *answer, float bound, uint32_t node)
{
	Listed *list = ARRAY_OF(search, Listed, answer);
	Listed entry = {bound, node, 0};
	uint32_t place = insert_listed(list, answer->count, entry);

	if (answer->count + 1 < search->job->plan.width)
		answer->count++;
	else
	{
		answer->beyond = fminf(answer->beyond, list[answer->count].key);
		answer->limit = fminf(answer->limit, list[answer->count].key);
	}
	return place < answer->count;
}

/* Offer a node's row, and with `walks` those of its duplicate list. */
IN_LINE void
offer_node(const Search *search, Answer *answer, float bound, uint32_t vertex, bool walks)
{
	const VamanaLayout *layout = &search->job->graph.meta.layout;
	const VamanaNode *record = record_of(search->job, vertex);
	uint32_t node = vertex;

	walks = walks && record->flags == VAMANA_LIVE;
	for (uint32_t steps = 0; steps < search->job->plan.estimates; steps++)
	{
		if ((vamana_node_row(record) != VAMANA_NO_ROW && !offer_row(search, answer, bound, node)) ||
			!walks || record->next == VAMANA_NONE)
			return;
		node = record->next;
		record = record_of(search->job, node);
		if (!record || !vamana_node_is_duplicate(record) ||
			vamana_node_duplicate(layout, record)->vertex != vertex)
			break;
	}
	answer->is_torn = true;
}

/* Offer each lane's node, unless its bound is NO_BOUND.  Each lane keeps its own `beyond`. */
IN_LINE void
offer_nodes(const Search *search, Answer *answer, float bound, uint32_t node, bool walks)
{
	if (bound > answer->limit)
		answer->beyond = fminf(answer->beyond, bound);
	for (uint32_t left = lanes_ballot(bound <= answer->limit); left != 0; left &= left - 1)
		offer_node(search, answer, lane_value(bound, lowest_lane(left)),
				   lane_value(node, lowest_lane(left)), walks);
}

/* Lower the limit to what a search has found, and offer its candidates. */
IN_LINE void
offer_candidates(const Search *search, Answer *answer)
{
	const Listed *nearest = ARRAY_OF(search, Listed, nearest[0]);
	const float *bounds = ARRAY_OF(search, float, bounds);
	uint32_t rank = search->job->plan.rank;
	float margins = 0;

	if (search->scratch->counts[0] >= rank)
	{
		FOR_LANES (i, rank)
		{
			margins += nearest[i].key - bounds[nearest[i].id & ~HAS_ONLY_VOTED];
		}
		margins = vamana_lane_sum(margins) / (float) rank;
		answer->limit = fminf(answer->limit, nearest[rank - 1].key + SPARE_MARGIN * margins);
	}
	for (uint32_t first = 0; first < search->estimates; first += VAMANA_LANES)
	{
		uint32_t id = VAMANA_MIN(first + VAMANA_LANE, search->estimates - 1);

		offer_nodes(search, answer, id == first + VAMANA_LANE ? bounds[id] : NO_BOUND,
					ARRAY_OF(search, uint32_t, nodes)[id], true);
	}
}

IN_LINE void
offer_pending(const Search *search, Answer *answer, VamanaGraphExtent extent)
{
	const GraphJob *job = search->job;

	for (uint32_t first = extent.first; first < extent.end; first += VAMANA_LANES)
	{
		uint32_t node = first + VAMANA_LANE;
		const VamanaNode *record = node < extent.end ? record_of(job, node) : NULL;
		bool is_pending = record && vamana_node_row(record) != VAMANA_NO_ROW &&
						  record->version > job->graph.meta.linked_generation;
		float bound =
			estimate(job, &search->scratch->query, is_pending ? record : NULL, true).bound;

		offer_nodes(search, answer, is_pending ? bound : NO_BOUND, node, false);
	}
}

/*
 * Search a segment as far as the goal demands.  A smaller one starts with a short list, which
 * doubles while it ends within the largest's horizon.  Returns false if a scan would sweep.
 */
IN_LINE bool
search_segment(Search *search, uint32_t place, Largest *largest, Answer *answer)
{
	const VamanaGraphPlan *plan = &search->job->plan;
	const VamanaGraphSegment *segments = search->job->graph.meta.segments;
	double share = SHORT_LIST_MARGIN * segments[place].vertices / VAMANA_MAX(segments->vertices, 1);
	double next = place == 0 ? plan->first_list
							 : fmin(fmax(floor(largest->effort * share), (double) LEAST_SHORT_LIST),
									(double) largest->effort);
	uint32_t effort = 0;
	float horizon = 0;

	start_search(search, &segments[place]);
	while (next > 0)
	{
		if (next >= plan->longest_list)
			return false;
		effort = (uint32_t) ceil(next);
		if (!search_rows(search, effort))
			return place > 0 && !search->is_full &&
				   search->estimates >= segments[place].vertices / 2;
		horizon = edge_of(search, search->list_size);
		if (place > 0 && effort < largest->effort)
			next = horizon < largest->horizon ? VAMANA_MIN(2 * effort, largest->effort) : 0;
		else
			next = place == 0 || edge_of(search, 1) < largest->near_limit
					   ? next_list(search, effort)
					   : 0;
	}
	if (place == 0)
	{
		largest->effort = effort;
		largest->horizon = horizon;
		largest->near_limit = edge_of(search, search->core_size) / 2 + horizon / 2;
	}
	answer->limit = fminf(answer->limit, horizon);
	return horizon < FLT_MAX;
}

/* Returns the tag that ends the list. */
IN_LINE uint64_t
find_rows(Search *search, const float *value, Answer *answer)
{
	const VamanaGraphView *graph = &search->job->graph;
	Largest largest = {0, 0, 0};

	if (!set_probe_to_value(search->job, &search->scratch->query, value))
		return VAMANA_LIST_GIVEN_UP;
	for (uint32_t place = 0; place < graph->meta.segment_count; place++)
	{
		if (!search_segment(search, place, &largest, answer))
			return search->is_full ? VAMANA_LIST_NO_ROOM : VAMANA_LIST_GIVEN_UP;
		offer_candidates(search, answer);
	}
	for (uint32_t i = 0; i < graph->meta.extent_count; i++)
		offer_pending(search, answer, graph->extents[i]);
	answer->beyond = ordered_float((uint32_t) lanes_least(ordered_bits(answer->beyond)));

	/* Bounds that leave nothing out say nothing of the rows that the search did not meet. */
	return answer->is_torn || answer->beyond == NO_BOUND ? VAMANA_LIST_GIVEN_UP : VAMANA_LIST_END;
}

/* Write a query's list.  memory has job->scratch.bytes, and is aligned for a Quad. */
IN_LINE void
search_for_query(const GraphJob *job, uint32_t query, void *memory)
{
	Search search = {job, (Scratch *) memory, 0, 0, 0, 0, 0, 0, false};
	float *floats = ARRAY_OF(&search, float, probes);
	VamanaGraphRow *list = job->lists + (size_t) query * job->plan.width;
	Answer answer = {0, FLT_MAX, NO_BOUND, false};
	VamanaGraphRow end = {0, VAMANA_NONE, 0, 0, 0};

	STORE_ONCE(search.scratch->query.point, floats);
	STORE_ONCE(search.scratch->query.difference, floats + probe_floats(job));
	STORE_ONCE(search.scratch->found.point, floats + (size_t) 2 * probe_floats(job));
	STORE_ONCE(search.scratch->found.difference, floats + (size_t) 3 * probe_floats(job));

	end.tag = find_rows(&search,
						job->queries + query * (vamana_vector_bytes(job->floats) / sizeof(float)),
						&answer);
	end.key = answer.beyond;
	if (end.tag != VAMANA_LIST_END)
		answer.count = 0;
	FOR_LANES (i, answer.count)
	{
		Listed entry = ARRAY_OF(&search, Listed, answer)[i];
		const VamanaNode *record = record_of(job, entry.node);
		VamanaGraphRow row = {vamana_node_row(record), entry.node, record->version, entry.key, 0};

		list[i] = row;
	}
	STORE_ONCE(list[answer.count], end);
}

#endif
