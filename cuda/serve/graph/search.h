/*
 * The search of one segment of a resident graph.  It takes the steps of core/search.c, so
 * that an index's calibration holds for both.  Only its structures differ:
 *
 * - The candidates are arrays in the order in which they were met: nodes, distances, bounds, and
 *   the level on whose frontier each waits.
 * - A level's frontier is `firsts`, the nearest that waits in each run of candidates.  Lanes find
 *   the least of those sooner than one of them could sift a heap.
 * - Nothing grows.  A search that runs out of room says so.
 */
#ifndef VAMANA_SERVE_GRAPH_SEARCH_H
#define VAMANA_SERVE_GRAPH_SEARCH_H

#include "core/search_tuning.h"
#include "serve/graph/estimate.h"

/* The bound of a router, and an empty frontier's first. */
#define NO_BOUND INFINITY
#define NO_FIRST UINT64_MAX

/* Added to a candidate's level when it leaves the frontier. */
#define TAKEN 0x80

typedef struct Search
{
	const GraphJob *job;
	Scratch *scratch;
	uint32_t top_level;
	uint32_t estimates;
	uint32_t fresh_count;
	uint32_t fresh_hops;
	uint32_t core_size;
	uint32_t list_size; /* of level 0 */
	bool is_full;
} Search;

#define ARRAY_OF(search, type, name) \
	((type *) ((char *) (search)->scratch + (search)->job->scratch.name))

IN_LINE uint64_t *
firsts_of(const Search *search, uint32_t level)
{
	return ARRAY_OF(search, uint64_t, firsts) + (size_t) level * search->job->scratch.runs;
}

/* A number below the bound.  Lanes may ask for different nodes. */
IN_LINE uint32_t
hash_node(uint32_t node, uint32_t bound)
{
	return (uint32_t) ((uint64_t) (node * 0x9E3779B1U) * bound >> 32);
}

/* Returns whether the node is new.  Lanes may call this singly. */
IN_LINE bool
mark_seen(const Search *search, uint32_t node)
{
	uint32_t slots = search->job->scratch.seen_slots;
	uint32_t *seen = ARRAY_OF(search, uint32_t, seen);

	for (uint32_t at = hash_node(node, slots), tries = 0; tries < slots; tries++)
	{
		uint32_t held = fill_if_none(&seen[at], node);

		if (held == VAMANA_NONE || held == node)
			return held != node;
		at = at + 1 < slots ? at + 1 : 0;
	}
	return false;
}

/* Find the nearest candidate of a run that waits on a level. */
IN_LINE void
renew_first(const Search *search, uint32_t level, uint32_t run)
{
	uint64_t first = NO_FIRST;

	lanes_sync();
	FOR_LANES (i, RUN_LENGTH)
	{
		uint32_t id = run * RUN_LENGTH + i;

		if (id < search->estimates && ARRAY_OF(search, uint8_t, waits_on)[id] == level)
		{
			uint64_t own =
				(uint64_t) ordered_bits(ARRAY_OF(search, float, distances)[id]) << 32 | id;

			first = VAMANA_MIN(first, own);
		}
	}
	first = lanes_least(first);
	STORE_ONCE(firsts_of(search, level)[run], first);
}

/* Put a node on a level's frontier, for each lane that has one. */
IN_LINE void
add_candidates(Search *search, uint32_t level, bool has_one, uint32_t node, Estimate estimate)
{
	uint32_t ballot = lanes_ballot(has_one);
	uint32_t id = search->estimates + lanes_before(ballot);
	uint32_t run = search->estimates / RUN_LENGTH;

	search->is_full |= search->estimates + RUN_LENGTH > search->job->plan.estimates;
	if (ballot == 0 || search->is_full)
		return;
	if (has_one)
	{
		ARRAY_OF(search, uint32_t, nodes)[id] = node;
		ARRAY_OF(search, float, distances)[id] = estimate.distance;
		ARRAY_OF(search, float, bounds)[id] = level == 0 ? estimate.bound : NO_BOUND;
		ARRAY_OF(search, uint8_t, waits_on)[id] = (uint8_t) level;
	}
	search->estimates += vamana_count_ones(ballot);
	for (; run * RUN_LENGTH < search->estimates; run++)
		renew_first(search, level, run);
}

/* Estimate some nodes, and put them on a level's frontier. */
IN_LINE void
estimate_nodes(Search *search, uint32_t level, const uint32_t *nodes, uint32_t count)
{
	for (uint32_t first = 0; first < count; first += VAMANA_LANES)
	{
		uint32_t node = first + VAMANA_LANE < count ? nodes[first + VAMANA_LANE] : VAMANA_NONE;
		const VamanaNode *record = fetch_record(search->job, node, level);

		add_candidates(search, level, record != NULL, node,
					   estimate(search->job, &search->scratch->query, record, true));
	}
}

IN_LINE void
estimate_fresh(Search *search, uint32_t level)
{
	estimate_nodes(search, level, search->scratch->fresh, search->fresh_count);
	search->fresh_count = search->fresh_hops = 0;
}

/* Whether enough nodes wait for their estimates. */
IN_LINE bool
batch_is_full(const Search *search, uint32_t level)
{
	uint32_t degree = search->job->graph.meta.layout.degree;

	return search->fresh_count >= degree / 2 &&
		   (search->fresh_count + degree > VAMANA_MAX_READ ||
			search->fresh_hops * BATCH_SHARE >= search->scratch->counts[level]);
}

/* Put a node on a level's frontier, unless it was seen before. */
IN_LINE void
enter_node(Search *search, const uint32_t *node, uint32_t level)
{
	if (lanes_ballot(VAMANA_LANE == 0 && mark_seen(search, *node)))
		estimate_nodes(search, level, node, 1);
}

IN_LINE void
start_search(Search *search, const VamanaGraphSegment *segment)
{
	const ScratchLayout *layout = &search->job->scratch;

	search->top_level = segment->level;
	search->estimates = search->fresh_count = search->fresh_hops = 0;
	search->core_size = search->list_size = 0;
	lanes_sync();
	FOR_LANES (i, layout->seen_slots)
	{
		ARRAY_OF(search, uint32_t, seen)[i] = VAMANA_NONE;
	}
	FOR_LANES (i, layout->vote_words)
	{
		ARRAY_OF(search, uint32_t, votes)[i] = 0;
	}
	FOR_LANES (i, (segment->level + 1) * layout->runs)
	{
		firsts_of(search, 0)[i] = NO_FIRST;
	}
	FOR_LANES (level, LEVELS)
	{
		search->scratch->counts[level] = 0;
	}
	lanes_sync();
	enter_node(search, &segment->entry, segment->level);
}

/* Have a record's unseen neighbours estimated; unless in_full, only those that had a vote. */
IN_LINE void
follow_edges(Search *search, const VamanaNode *record, bool in_full)
{
	const GraphJob *job = search->job;
	const uint32_t *edges = edges_of(job, record);
	uint32_t count = edge_count_of(job, record);
	uint32_t *votes = ARRAY_OF(search, uint32_t, votes);
	uint32_t bits = 32 * job->scratch.vote_words;

	search->fresh_hops++;
	lanes_sync();
	for (uint32_t first = 0; first < count; first += VAMANA_LANES)
	{
		uint32_t node = first + VAMANA_LANE < count ? edges[first + VAMANA_LANE] : VAMANA_NONE;
		uint32_t bit = hash_node(node, bits);
		bool is_fresh = node != VAMANA_NONE &&
						(in_full || vamana_load_relaxed(&votes[bit / 32]) >> bit % 32 & 1) &&
						mark_seen(search, node);
		uint32_t ballot = lanes_ballot(is_fresh);

		if (is_fresh)
			search->scratch->fresh[search->fresh_count + lanes_before(ballot)] = node;
		search->fresh_count += vamana_count_ones(ballot);
	}
	lanes_sync();
	FOR_LANES (i, in_full ? 0 : count)
	{
		set_bits(&votes[hash_node(edges[i], bits) / 32], 1U << hash_node(edges[i], bits) % 32);
	}
	lanes_sync();
}

/* Put an entry in a sorted list that has room for it, after its equals, and return its place. */
IN_LINE uint32_t
insert_listed(Listed *list, uint32_t count, Listed entry)
{
	uint32_t place = count;

	lanes_sync();
	for (uint32_t moved = VAMANA_LANES; moved == VAMANA_LANES; place -= moved)
	{
		Listed own = VAMANA_LANE < place ? list[place - 1 - VAMANA_LANE] : entry;
		bool moves = own.key > entry.key;

		lanes_sync();
		if (moves)
			list[place - VAMANA_LANE] = own;
		moved = vamana_count_ones(lanes_ballot(moves));
	}
	STORE_ONCE(list[place], entry);
	return place;
}

/* The candidate that a level should expand next for a list of this size, or VAMANA_NONE. */
IN_LINE uint32_t
next_hop(const Search *search, uint32_t level, uint32_t list_size)
{
	const uint64_t *firsts = firsts_of(search, level);
	uint64_t first = NO_FIRST;

	FOR_LANES (run, VAMANA_DIVIDE_UP(search->estimates, RUN_LENGTH))
	{
		first = VAMANA_MIN(first, firsts[run]);
	}
	first = lanes_least(first);
	return search->scratch->counts[level] < list_size ||
				   ordered_float((uint32_t) (first >> 32)) <
					   ARRAY_OF(search, Listed, nearest[level])[list_size - 1].key
			   ? (uint32_t) first
			   : VAMANA_NONE;
}

/* Take a candidate from a level's frontier, list it if it is live, and expand it. */
IN_LINE void
hop(Search *search, uint32_t level, uint32_t id)
{
	Listed *nearest = ARRAY_OF(search, Listed, nearest[level]);
	Listed entry = {ARRAY_OF(search, float, distances)[id], ARRAY_OF(search, uint32_t, nodes)[id],
					id};
	const VamanaNode *record = record_of(search->job, entry.node);
	uint32_t count = search->scratch->counts[level];
	bool in_full = true;

	fetch_soon(edges_of(search->job, record) + VAMANA_LANE % search->job->graph.meta.layout.degree);
	STORE_ONCE(ARRAY_OF(search, uint8_t, waits_on)[id], (uint8_t) (level | TAKEN));
	renew_first(search, level, id / RUN_LENGTH);
	search->is_full |= count == search->job->scratch.nearest_room[level];
	if (search->is_full || vamana_node_is_duplicate(record))
		return;
	if (vamana_node_state(record) == VAMANA_LIVE)
	{
		uint32_t place = insert_listed(nearest, count, entry);

		STORE_ONCE(search->scratch->counts[level], count + 1);
		in_full = level > 0 || place < search->core_size;
		if (!in_full)
			STORE_ONCE(nearest[place].id, id | HAS_ONLY_VOTED);
	}
	follow_edges(search, record, in_full);
	if (level > 0 || vamana_node_successor(record) != VAMANA_NONE)
		enter_node(search, &record->next, level > 0 ? level - 1 : 0);
}

/* Give the core a size, and expand in full those of its nodes that have only voted. */
IN_LINE void
fit_core(Search *search, uint32_t size)
{
	Listed *nearest = ARRAY_OF(search, Listed, nearest[0]);

	search->core_size = size;
	for (uint32_t i = 0; i < size && i < search->scratch->counts[0] && !search->is_full; i++)
	{
		Listed entry = nearest[i];

		if (!(entry.id & HAS_ONLY_VOTED))
			continue;
		STORE_ONCE(nearest[i].id, entry.id & ~HAS_ONLY_VOTED);
		follow_edges(search, record_of(search->job, entry.node), true);
		if (batch_is_full(search, 0))
			estimate_fresh(search, 0);
	}
	estimate_fresh(search, 0);
}

/* GreedySearch on one level.  Returns false if that runs out of nodes, or of room. */
IN_LINE bool
converge(Search *search, uint32_t level, uint32_t list_size)
{
	while (!search->is_full)
	{
		uint32_t id =
			batch_is_full(search, level) ? VAMANA_NONE : next_hop(search, level, list_size);
		uint32_t count = search->scratch->counts[level];

		if (id != VAMANA_NONE)
		{
			hop(search, level, id);
			if (search->fresh_count == 0)
				search->fresh_hops = 0;
		}
		else if (search->fresh_count > 0)
			estimate_fresh(search, level);
		else if (count >= list_size)
			return true;
		else if (level == 0 && search->core_size < count)
			fit_core(search, 2 * search->core_size);
		else
			break;
	}
	return false;
}

/* Converge each level from the top.  Level 1 gets a list of routing_size. */
IN_LINE bool
descend(Search *search, uint32_t routing_size, uint32_t list_size)
{
	bool has_converged = false;

	for (uint32_t level = search->top_level + 1; level-- > 0;)
	{
		uint32_t size = routing_size;

		for (uint32_t i = 1; i < level; i++)
			size /= ROUTING_SHARE;
		has_converged =
			converge(search, level, level == 0 ? list_size : VAMANA_MAX(size, LEAST_ROUTING_LIST));
	}
	return has_converged;
}

/* The squared distance from a probe to one record's point. */
IN_LINE float
point_distance(const GraphJob *job, Probe *probe, const VamanaNode *record)
{
	return lane_value(estimate(job, probe, VAMANA_LANE == 0 ? record : NULL, false).distance, 0);
}

IN_LINE const VamanaNode *
record_of_rank(const Search *search, uint32_t rank)
{
	return record_of(search->job, ARRAY_OF(search, Listed, nearest[0])[rank].node);
}

/* Whether the list is a tight cluster far from the query. */
IN_LINE bool
in_local_minimum(const Search *search, float times)
{
	const VamanaNode *nearest = record_of_rank(search, 0);
	Scratch *scratch = search->scratch;

	if (search->top_level == 0 || search->list_size < LOCAL_MINIMUM_RANK)
		return false;
	set_probe_to_code(search->job, &scratch->found, nearest);
	return point_distance(search->job, &scratch->query, nearest) >
		   times * point_distance(search->job, &scratch->found,
								  record_of_rank(search, LOCAL_MINIMUM_RANK - 1));
}

/* As vamana_search_rows().  Its second and third rounds are for leaving a local minimum. */
IN_LINE bool
search_rows(Search *search, uint32_t effort)
{
	uint32_t core =
		VAMANA_MAX(VOTING_STRETCH * effort / (uint32_t) CORE_SHARE, VAMANA_MIN(effort, LEAST_CORE));

	search->list_size = VOTING_STRETCH * effort;
	fit_core(search, VAMANA_MAX(core, search->core_size));
	for (int round = 0;; round++)
	{
		bool has_converged = descend(search, round == 0 ? effort / ROUTING_SHARE : effort,
									 search->list_size + (round == 2 ? WIDEN_NODES : 0));

		if (round == 2)
			return !search->is_full;
		if (!has_converged || !in_local_minimum(search, round == 0 ? REROUTE_RATIO : WIDEN_RATIO))
			return has_converged;
	}
}

/* The distance of the farthest of the `size` nearest nodes, of which there must be one. */
IN_LINE float
edge_of(const Search *search, uint32_t size)
{
	return ARRAY_OF(search, Listed, nearest[0])[VAMANA_MIN(size, search->scratch->counts[0]) - 1]
		.key;
}

#endif
