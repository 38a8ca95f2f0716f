/*
 * The signs of core/convergence.h, for a search of a resident graph that has converged.
 */
#ifndef VAMANA_SERVE_GRAPH_CONVERGENCE_H
#define VAMANA_SERVE_GRAPH_CONVERGENCE_H

#include "serve/graph/search.h"

IN_LINE double
overlap_of(const Search *search, uint32_t rank)
{
	const Listed *nearest = ARRAY_OF(search, Listed, nearest[0]);
	uint32_t listed = search->scratch->counts[0];
	uint32_t span = VAMANA_MIN(rank, search->list_size);
	uint32_t count = VAMANA_MIN(span, SAMPLED_NODES);
	uint32_t edges = count;
	uint32_t expanded = 0;

	for (uint32_t i = 0; i < count; i++)
	{
		const VamanaNode *record = record_of_rank(search, (2 * i + 1) * span / (2 * count));

		edges += edge_count_of(search->job, record);
		FOR_LANES (edge, edge_count_of(search->job, record))
		{
			uint32_t node = edges_of(search->job, record)[edge];

			for (uint32_t j = 0; j < listed; j++)
				expanded += nearest[j].node == node;
		}
	}
	return -(double) edges / count * log1p(-(double) vamana_lane_sum(expanded) / edges);
}

typedef struct Mean
{
	float sum;
	uint32_t count;
} Mean;

/* The distances from a probe to some of a record's neighbours. */
IN_LINE Mean
to_neighbours(const GraphJob *job, Probe *probe, const VamanaNode *record, bool by_operator)
{
	uint32_t edges = edge_count_of(job, record);
	Mean mean = {0, 0};

	for (uint32_t first = 0; first < edges; first += EDGE_STRIDE * VAMANA_LANES)
	{
		uint32_t edge = first + EDGE_STRIDE * VAMANA_LANE;
		const VamanaNode *neighbour =
			fetch_record(job, edge < edges ? edges_of(job, record)[edge] : VAMANA_NONE, 0);
		float distance = estimate(job, probe, neighbour, by_operator).distance;

		mean.sum += vamana_lane_sum(neighbour ? distance : 0);
		mean.count += vamana_count_ones(lanes_ballot(neighbour != NULL));
	}
	return mean;
}

IN_LINE double
distance_ratio(const Search *search)
{
	Scratch *scratch = search->scratch;
	double from_query = 0;
	double from_neighbours = DBL_MIN;

	for (uint32_t i = 0; i < NEAREST_NODES; i++)
	{
		const VamanaNode *record = record_of_rank(search, i);
		Mean mean;

		set_probe_to_code(search->job, &scratch->found, record);
		mean = to_neighbours(search->job, &scratch->found, record, false);
		from_neighbours += mean.sum;
		from_query += (double) mean.count * point_distance(search->job, &scratch->query, record);
	}
	return from_query / from_neighbours;
}

IN_LINE double
ruggedness_of(const Search *search)
{
	Mean any = {0, 0};
	double undone = 0;
	double whole = 0;

	for (uint32_t id = 1; id < search->estimates && any.count < SAMPLED_ROUTERS; id++)
	{
		if (ARRAY_OF(search, float, bounds)[id] != NO_BOUND)
			continue;
		any.sum += ARRAY_OF(search, float, distances)[id];
		any.count++;
	}
	for (uint32_t i = 0; i < SAMPLED_NODES && i < search->list_size; i++)
	{
		double own = ARRAY_OF(search, Listed, nearest[0])[i].key;
		Mean mean =
			to_neighbours(search->job, &search->scratch->query, record_of_rank(search, i), true);

		undone += mean.sum - mean.count * own;
		whole += mean.count * ((double) any.sum / any.count - own);
	}

	/* With no router or no edge, the share is NaN, which fmax() makes 0. */
	return fmin(fmax(undone / whole, 0.0), 1.0);
}

IN_LINE double
late_share(const Search *search, uint32_t rank)
{
	uint32_t count = VAMANA_MIN(rank, search->list_size);
	uint32_t late = 0;

	FOR_LANES (i, count)
	{
		late +=
			(ARRAY_OF(search, Listed, nearest[0])[i].id & ~HAS_ONLY_VOTED) > search->estimates / 2;
	}
	return (double) vamana_lane_sum(late) / count;
}

/* As vamana_effort_next_list(). */
IN_LINE double
next_list(const Search *search, uint32_t effort)
{
	const VamanaGoal *goal = &search->job->plan.goal;
	uint32_t rank = search->job->plan.rank;
	VamanaSigns signs;
	double next;

	if (goal->miss == 0)
		return 0;
	signs.overlap = overlap_of(search, rank);
	next = vamana_list_for_overlap(effort, signs.overlap, vamana_goal_overlap(goal, effort));
	if (next > 0 || !vamana_goal_heeds_ratio(goal, effort))
		return next;
	signs.ratio = distance_ratio(search);
	if (signs.ratio >= goal->lost_ratio)
		return INFINITY;
	if (!(signs.ratio > goal->usual_ratio))
		return 0;
	signs.ruggedness = ruggedness_of(search);
	signs.late_share = late_share(search, VAMANA_MAX(rank, 2 * VAMANA_FIRST_ROWS));
	return vamana_list_out_of_distribution(goal, effort, signs);
}

#endif
