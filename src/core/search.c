/*
 * Vamana's GreedySearch, on RaBitQ codes and under HNSW's upper layers.
 *
 * A search looks for the nodes nearest to its probe.  Each level has a *frontier* of candidates
 * that wait to be expanded, and a *list* of the nearest live nodes that were.  From the inside out:
 *
 * 1. hop() reads the frontier's nearest candidate, adds it to the list, and expands it: its unseen
 *    neighbours get estimates from their codes, and join the frontier.  A router also puts the node
 *    below it on the next level's frontier.
 * 2. converge() hops until no candidate is nearer than the list's farthest node.  This is
 *    GreedySearch, but it discards nothing, so it can resume with a longer list.
 * 3. run() converges the upper levels with short lists, and then the level that is wanted.  If that
 *    ends in a local minimum, it does both again with longer lists.
 * 4. A scan then calls vamana_search_emit(), which hands over for reranking the vertices whose
 *    lower bounds are small enough.
 *
 * Most of the time goes in fetching neighbours' codes, so they are read optimistically and in
 * batches.  A scan fetches fewer by voting (see vamana_search_rows()).  Such estimates only steer:
 * a row and its lower bound always come from read_candidate(), which takes a consistent copy of the
 * record.
 */
#include "core/search.h"

#include <string.h>

#include "core/search_tuning.h"

/* Votes are bits in a hash table.  Two nodes that share a bit cost only a needless estimate. */
#define VOTE_BITS 18
#define VOTE_BYTES ((1 << VOTE_BITS) / 8)

#define MARK_BITS 64

/* A node that would move more than this many others in a list waits, and goes in with more. */
#define MOST_MOVED 2048

/* Make room for `more` candidates. */
static inline void
expect_candidates(VamanaSearch *search, uint32_t more)
{
	search->candidates =
		vamana_reserve(search->store, search->candidates, &search->candidate_capacity,
					   (size_t) search->estimates + more, sizeof(VamanaCandidateNode));
}

/* Put the candidates from `first` on, which are all of this level, on its frontier. */
static inline void
queue_new_candidates(VamanaSearch *search, uint32_t level, uint32_t first)
{
	VamanaFrontier *frontier = &search->levels[level].frontier;
	uint32_t count = search->estimates - first;
	VamanaQueued *group = vamana_frontier_room(search->store, frontier, count);

	for (uint32_t i = 0; i < count; i++)
		group[i] = (VamanaQueued){.key = search->candidates[first + i].distance, .id = first + i};
	vamana_frontier_add(search->store, frontier, count);
}

static inline void
add_estimated(VamanaSearch *search, uint32_t node, uint32_t level, VamanaEstimate estimate)
{
	search->candidates[search->estimates] =
		(VamanaCandidateNode){.distance = estimate.distance,
							  .lower_bound = level == 0 ? estimate.lower_bound : NAN,
							  .node = node,
							  .level = (uint8_t) level};
	search->estimates++;
}

/* Put a node on its level's frontier at this distance, unless it was seen before. */
static void
enter_node(VamanaSearch *search, uint32_t node, uint32_t level, double distance)
{
	if (!vamana_idset_add(search->store, &search->seen, node))
		return;
	expect_candidates(search, 1);
	add_estimated(search, node, level, (VamanaEstimate){distance, -INFINITY});
	queue_new_candidates(search, level, search->estimates - 1);
}

static void
add_visited(VamanaSearch *search, uint32_t node, const VamanaNode *record, double lower_bound)
{
	if (vamana_node_state(record) != VAMANA_LIVE)
		return;
	search->visited = vamana_reserve(search->store, search->visited, &search->visited_capacity,
									 (size_t) search->visited_count + 1, sizeof(VamanaVisitedNode));
	search->visited[search->visited_count++] = (VamanaVisitedNode){
		.lower_bound = lower_bound,
		.row = vamana_node_row(record),
		.node = node,
		.version = record->version,
		.next = record->next,
		.rejected = search->rejects && search->rejects(search->context, record)};
}

/*
 * Copy a candidate's record to search->expanded.  The first read also renews its estimate and, in a
 * scan, notes a vertex as visited.  Returns false if the node must be passed over.
 */
static bool
read_candidate(VamanaSearch *search, uint32_t id)
{
	VamanaCandidateNode *candidate = &search->candidates[id];
	const VamanaNode *record = search->expanded;
	bool is_first = candidate->state == VAMANA_CANDIDATE_UNREAD;
	VamanaEstimate estimate;

	search->store->read(search->store, &candidate->node, 1,
						vamana_node_size(vamana_store_layout(search->store)), search->expanded);
	candidate->lower_bound = NAN;
	if (is_first)
		candidate->state = VAMANA_CANDIDATE_READ;
	if (!vamana_node_routes(record, candidate->level))
		return false;
	if (candidate->node == search->excluded ||
		(search->excluded_within > 0 &&
		 vamana_probe_point_distance(search->probe, &record->code) < search->excluded_within))
	{
		search->has_met_excluded |= candidate->level == 0;
		return false;
	}
	if (!is_first)
		return true;

	estimate = vamana_probe_estimate(search->probe, &record->code, search->sigmas);
	candidate->distance = estimate.distance;
	if (search->sigmas > 0 && candidate->level == 0)
		add_visited(search, candidate->node, record, estimate.lower_bound);
	return true;
}

/* Prefetch the frontier's nearest node, which the next hop is likely to read. */
static void
prefetch_next(VamanaSearch *search, uint32_t level)
{
	const VamanaQueued *first = vamana_frontier_first(&search->levels[level].frontier);

	if (first)
		search->store->prefetch(search->store, search->candidates[first->id].node,
								vamana_node_size(vamana_store_layout(search->store)));
}

/*
 * Of up to MARK_BITS nodes, mark those that may be unseen.  With `votes`, vote for each, and mark
 * only those that had a vote already.  No branch or address here depends on a load, so the misses
 * overlap.
 */
static inline uint64_t
mark_unseen(const VamanaIdSet *seen, uint64_t *votes, const uint32_t *nodes, uint32_t count)
{
	const uint32_t *slots = seen->slots;
	uint32_t bits = seen->bits;
	uint64_t marks = 0;

	for (uint32_t i = count; i-- > 0;)
	{
		uint32_t node = nodes[i];
		uint64_t mark = slots[vamana_id_hash(node, bits)] != node;

		if (votes)
		{
			uint32_t bit = vamana_id_hash(node, VOTE_BITS);
			uint64_t word = votes[bit / 64];

			mark &= word >> bit % 64;
			votes[bit / 64] = word | UINT64_C(1) << bit % 64;
		}
		marks = 2 * marks + mark;
	}
	return marks;
}

/* Add the edges' unseen targets to search->fresh, and start to fetch their codes. */
static void
follow_edges(VamanaSearch *search, const uint32_t *edges, uint32_t count, bool in_full)
{
	VamanaStore *store = search->store;
	uint32_t first = search->fresh_count;
	uint32_t end = first;
	VamanaIdSet seen;

	vamana_idset_expect(store, &search->seen, count);
	seen = search->seen;
	for (uint32_t start = 0; start < count; start += MARK_BITS)
	{
		uint32_t some = count - start < MARK_BITS ? count - start : MARK_BITS;
		uint64_t marks = in_full ? mark_unseen(&seen, NULL, edges + start, some)
								 : mark_unseen(&seen, search->votes, edges + start, some);

		for (; marks != 0; marks &= marks - 1)
		{
			uint32_t node = edges[start + __builtin_ctzll(marks)];
			uint32_t *slot = vamana_idset_slot(&seen, node);

			if (__builtin_expect(*slot == node, false))
				continue;
			*slot = search->fresh[end++] = node;
		}
	}
	search->seen.count += end - first;
	search->fresh_count = end;
	search->fresh_hops++;
	store->locate(store, search->fresh + first, end - first, search->places + first);
}

/*
 * Follow the edges of the candidate that was just read.  Unless in_full, follow only those whose
 * targets get their second vote.
 */
static void
expand(VamanaSearch *search, uint32_t id, bool in_full)
{
	const VamanaNode *record = search->expanded;
	uint32_t *edges = vamana_node_edges(vamana_store_layout(search->store), record);
	VamanaCandidateNode candidate = search->candidates[id];

	search->candidates[id].state = in_full ? VAMANA_CANDIDATE_EXPANDED : VAMANA_CANDIDATE_VOTED;
	prefetch_next(search, candidate.level);
	follow_edges(search, edges, record->edge_count, in_full);
	if (candidate.level > 0)
		enter_node(search, record->next, candidate.level - 1U, candidate.distance);
	else if (vamana_node_successor(record) != VAMANA_NONE)
		enter_node(search, record->next, 0, candidate.distance);
}

/* Read the nodes of search->fresh that have no estimate to search->records, all at once. */
static void
read_missed(VamanaSearch *search, const VamanaEstimate *estimates, uint32_t fresh_count)
{
	VamanaStore *store = search->store;
	size_t bytes = vamana_filters_offset(vamana_store_layout(store));
	uint32_t missed[VAMANA_MAX_READ];
	uint32_t count = 0;

	for (uint32_t i = 0; i < fresh_count; i++)
		if (search->places[i] == NULL || isnan(estimates[i].distance))
		{
			search->places[i] = NULL;
			missed[count++] = search->fresh[i];
		}
	if (count == 0)
		return;
	search->records =
		vamana_reserve(store, search->records, &search->record_capacity, count, bytes);
	store->read(store, missed, count, bytes, search->records);
}

/*
 * Estimate the nodes in search->fresh by optimistic reads, and put them on the frontier.  A node
 * whose optimistic read fails is read again.  The nodes keep their order either way: it breaks
 * ties, and an answer must not depend on which reads succeeded.
 */
static void
estimate_fresh(VamanaSearch *search, uint32_t level)
{
	VamanaStore *store = search->store;
	size_t bytes = vamana_filters_offset(vamana_store_layout(store));
	uint32_t degree = vamana_store_layout(store)->degree;
	uint32_t count = search->fresh_count;
	VamanaEstimate estimates[VAMANA_MAX_READ];
	uint32_t taken = 0;

	expect_candidates(search, count);
	for (uint32_t start = 0; start < count; start += degree)
		vamana_probe_estimate_many(search->probe, search->places + start,
								   count - start < degree ? count - start : degree, search->sigmas,
								   estimates + start);
	store->validate(store, search->fresh, count, search->places);
	read_missed(search, estimates, count);

	for (uint32_t start = 0; start < count; start += degree)
	{
		uint32_t first = search->estimates;

		for (uint32_t i = start; i < count && i < start + degree; i++)
		{
			if (search->places[i] == NULL)
			{
				const VamanaNode *record = (const VamanaNode *) (search->records + taken++ * bytes);

				if (!vamana_node_routes(record, level))
					continue;
				estimates[i] = vamana_probe_estimate(search->probe, &record->code, search->sigmas);
			}
			add_estimated(search, search->fresh[i], level, estimates[i]);
		}
		queue_new_candidates(search, level, first);
	}
	search->fresh_count = search->fresh_hops = 0;
}

/*
 * Whether enough nodes wait for their estimates.  Their fetches overlap, from memory or from disk,
 * but a hop that is made meanwhile may turn out to be needless.  That is likely only while a search
 * is still closing in, so a scan's batches grow as it goes on.
 */
static bool
batch_is_full(const VamanaSearch *search, uint32_t level)
{
	uint32_t degree = vamana_store_layout(search->store)->degree;
	uint32_t count = search->fresh_count;

	return count >= degree / 2 && (search->core_size == 0 || count + degree > VAMANA_MAX_READ ||
								   search->fresh_hops * BATCH_SHARE >= search->levels[level].count);
}

VamanaSearch *
vamana_search_create(VamanaStore *store, double sigmas)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaSearch *search = vamana_allocate(store, sizeof(VamanaSearch));

	*search = (VamanaSearch){.store = store, .sigmas = sigmas, .excluded = VAMANA_NONE};
	search->probe = vamana_probe_create(store);
	search->found = vamana_probe_create(store);
	if (sigmas > 0)
		search->votes = vamana_allocate(store, VOTE_BYTES);
	search->expanded = vamana_allocate(store, vamana_node_size(layout));
	search->records = vamana_allocate(store, layout->degree * vamana_filters_offset(layout));
	search->record_capacity = layout->degree;
	return search;
}

void
vamana_search_start(VamanaSearch *search, uint32_t node, uint32_t level)
{
	vamana_idset_clear(&search->seen);
	search->estimates = search->visited_count = search->fresh_count = search->hops = 0;
	search->deferred_count = search->fresh_hops = 0;
	search->has_met_excluded = false;
	search->top_level = level;
	for (uint32_t i = 0; i <= VAMANA_MAX_LEVEL; i++)
	{
		vamana_frontier_clear(&search->levels[i].frontier);
		search->levels[i].count = 0;
	}
	search->core_size = 0;
	if (search->votes)
		memset(search->votes, 0, VOTE_BYTES);
	if (node != VAMANA_NONE)
		enter_node(search, node, level, 0);
}

void
vamana_search_enter(VamanaSearch *search, uint32_t node)
{
	enter_node(search, node, 0, -INFINITY);
}

/* How many of these sorted nodes are no farther than `key`, found with no branch on the keys. */
static inline uint32_t
place_among(const VamanaKeyed *nodes, uint32_t count, double key)
{
	size_t place = 0;

	for (size_t left = (size_t) count + 1; left > 1; left -= left / 2)
		place += nodes[place + left / 2 - 1].key <= key ? left / 2 : 0;
	return (uint32_t) place;
}

/* Merge sorted nodes into a level's nearest, given the place of the last. */
static inline void
merge_nearest(VamanaStore *store, VamanaSearchLevel *level, const VamanaKeyed *nodes,
			  uint32_t count, uint32_t place)
{
	uint32_t end = level->count;

	level->count += count;
	level->nearest =
		vamana_reserve(store, level->nearest, &level->capacity, level->count, sizeof(VamanaKeyed));
	for (;;)
	{
		memmove(level->nearest + place + count, level->nearest + place,
				(end - place) * sizeof(VamanaKeyed));
		count--;
		level->nearest[place + count] = nodes[count];
		if (count == 0)
			return;
		end = place;
		place = place_among(level->nearest, end, nodes[count - 1].key);
	}
}

static void
merge_deferred(VamanaSearch *search, VamanaSearchLevel *level)
{
	uint32_t count = search->deferred_count;

	if (count == 0)
		return;
	search->deferred_count = 0;
	vamana_keyed_sort(search->deferred, count);
	merge_nearest(search->store, level, search->deferred, count,
				  place_among(level->nearest, level->count, search->deferred[count - 1].key));
}

/* Put a node among a level's nearest, now or soon, and return its place. */
static uint32_t
add_to_nearest(VamanaSearch *search, VamanaSearchLevel *level, VamanaKeyed node)
{
	uint32_t place = place_among(level->nearest, level->count, node.key);

	if (level->count - place <= MOST_MOVED)
		merge_nearest(search->store, level, &node, 1, place);
	else
		search->deferred[search->deferred_count++] = node;
	if (search->deferred_count == VAMANA_MOST_DEFERRED)
		merge_deferred(search, level);
	return place;
}

/* Give the core a size, and expand in full those of its nodes that have only voted. */
static void
fit_core(VamanaSearch *search, uint32_t size)
{
	const VamanaSearchLevel *level = &search->levels[0];

	search->core_size = size;
	for (uint32_t i = 0; i < size && i < level->count; i++)
	{
		uint32_t id = level->nearest[i].id;

		if (search->candidates[id].state == VAMANA_CANDIDATE_VOTED && read_candidate(search, id))
			expand(search, id, true);
		if (batch_is_full(search, 0))
			estimate_fresh(search, 0);
	}
	estimate_fresh(search, 0);
}

/* Take the nearest candidate from a level's frontier, list it if it is live, and expand it. */
static void
hop(VamanaSearch *search, uint32_t level)
{
	VamanaStore *store = search->store;
	VamanaSearchLevel *state = &search->levels[level];
	VamanaQueued next = vamana_frontier_take(store, &state->frontier);
	const VamanaCandidateNode *candidate = &search->candidates[next.id];
	bool in_full = true;

	search->hops++;
	if (!read_candidate(search, next.id))
		return;

	if (vamana_node_state(search->expanded) == VAMANA_LIVE)
	{
		uint32_t place = add_to_nearest(search, state, (VamanaKeyed){candidate->distance, next.id});

		in_full = level > 0 || search->core_size == 0 || place < search->core_size;
	}
	expand(search, next.id, in_full);
}

static bool
wants_hop(const VamanaSearchLevel *state)
{
	const VamanaQueued *first = vamana_frontier_first(&state->frontier);

	return first && (state->count < state->list_size ||
					 first->key < state->nearest[state->list_size - 1].key);
}

/* GreedySearch on one level.  Returns as vamana_search_run() does. */
static bool
converge(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_estimates)
{
	VamanaSearchLevel *state = &search->levels[level];

	state->list_size = list_size;
	for (;;)
	{
		if (search->estimates > max_estimates || !wants_hop(state))
			merge_deferred(search, state);
		if (search->estimates > max_estimates)
			return false;
		if (wants_hop(state))
		{
			do
				hop(search, level);
			while (search->fresh_count > 0 && !batch_is_full(search, level) && wants_hop(state));
			estimate_fresh(search, level);
		}
		else if (state->count >= list_size)
			return true;
		else if (level == 0 && search->core_size > 0 && search->core_size < state->count)
			fit_core(search, 2 * search->core_size); /* in a thin graph, votes soon run out */
		else
			return false;
	}
}

/* Converge the levels above `level`, from the top.  The lowest of them gets list_size. */
static void
route(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_estimates)
{
	for (uint32_t above = search->top_level; above > level; above--)
	{
		uint32_t size = list_size;

		for (uint32_t i = level + 1; i < above; i++)
			size /= ROUTING_SHARE;
		(void) converge(search, above, size > LEAST_ROUTING_LIST ? size : LEAST_ROUTING_LIST,
						max_estimates);
	}
}

/* Whether the list is a tight cluster far from the probe: see LOCAL_MINIMUM_RANK. */
static bool
in_local_minimum(VamanaSearch *search, const VamanaSearchLevel *list, double times)
{
	size_t bytes = vamana_filters_offset(vamana_store_layout(search->store));
	const VamanaCode *nearest = &((VamanaNode *) search->records)->code;
	const VamanaCode *other = &((VamanaNode *) (search->records + bytes))->code;
	const VamanaKeyed *best = list->nearest;

	if (vamana_list_length(list) < LOCAL_MINIMUM_RANK)
		return false;
	search->store->read(search->store,
						(uint32_t[]){search->candidates[best[0].id].node,
									 search->candidates[best[LOCAL_MINIMUM_RANK - 1].id].node},
						2, bytes, search->records);
	vamana_probe_set_code(search->found, nearest);
	return vamana_probe_point_distance(search->probe, nearest) >
		   times * vamana_probe_point_distance(search->found, other);
}

/* Descend to a level and converge there.  The upper levels' lists are sized from `effort`. */
static bool
run(VamanaSearch *search, uint32_t level, uint32_t effort, uint32_t list_size,
	uint32_t max_estimates)
{
	const VamanaSearchLevel *list = &search->levels[level];

	route(search, level, effort / ROUTING_SHARE, max_estimates);
	if (!converge(search, level, list_size, max_estimates))
		return false;
	if (level >= search->top_level || !in_local_minimum(search, list, REROUTE_RATIO))
		return true;

	route(search, level, effort, max_estimates);
	if (converge(search, level, list_size, max_estimates) &&
		in_local_minimum(search, list, WIDEN_RATIO))
		(void) converge(search, level, list_size + WIDEN_NODES, max_estimates);
	return converge(search, level, list_size, max_estimates);
}

bool
vamana_search_run(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_estimates)
{
	return run(search, level, list_size, list_size, max_estimates);
}

/* Size the largest arrays for this many estimates, so that they seldom have to be copied. */
static void
make_room(VamanaSearch *search, uint32_t estimates)
{
	VamanaStore *store = search->store;

	vamana_idset_expect(store, &search->seen, estimates);
	expect_candidates(search, estimates);
	(void) vamana_frontier_room(store, &search->levels[0].frontier, estimates);
}

bool
vamana_search_rows(VamanaSearch *search, uint32_t list_size, uint32_t max_estimates)
{
	uint32_t longer = VOTING_STRETCH * list_size;
	uint64_t edges = (uint64_t) list_size * vamana_store_layout(search->store)->degree;
	uint32_t core = (uint32_t) fmax(longer / CORE_SHARE, fmin(list_size, LEAST_CORE));

	if (search->hops == 0)
		make_room(search, (uint32_t) fmin((double) edges, max_estimates));
	fit_core(search, core > search->core_size ? core : search->core_size);
	return run(search, 0, list_size, longer, max_estimates);
}

double
vamana_search_emit(VamanaSearch *search, double limit,
				   void (*take)(void *context, const VamanaVisitedNode *vertex))
{
	/* Start at FLT_MAX, since a search promises nothing about distances that are not finite. */
	double beyond = FLT_MAX;
	uint32_t kept = 0;

	/* Visit the unread candidates within the limit. */
	for (uint32_t id = 0; id < search->estimates; id++)
	{
		double lower_bound = search->candidates[id].lower_bound;

		if (lower_bound <= limit)
			(void) read_candidate(search, id);
		else if (__builtin_expect(lower_bound < beyond, false))
			beyond = lower_bound;
	}

	for (uint32_t i = 0; i < search->visited_count; i++)
	{
		const VamanaVisitedNode *vertex = &search->visited[i];

		if (vertex->lower_bound <= limit)
			take(search->context, vertex);
		else
		{
			beyond = fmin(beyond, vertex->lower_bound);
			search->visited[kept++] = *vertex;
		}
	}
	search->visited_count = kept;
	return beyond;
}

uint32_t
vamana_search_nearest(const VamanaSearch *search, uint32_t level, VamanaKeyed *nearest)
{
	const VamanaSearchLevel *list = &search->levels[level];
	uint32_t count = vamana_list_length(list);

	for (uint32_t i = 0; i < count; i++)
		nearest[i] =
			(VamanaKeyed){list->nearest[i].key, search->candidates[list->nearest[i].id].node};
	return count;
}
