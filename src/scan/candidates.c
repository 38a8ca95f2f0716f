/*
 * The candidates wait in a *pool*, a heap ordered by lower bound.  `beyond` is a lower bound on all
 * rows that are not yet in it, so the pool's first row is next only if it is no greater than that.
 * Otherwise the search is asked for more, its list is lengthened, or it gives way to scoring.c.
 *
 * Sparse vectors have a search of their own (sparse.c), which gives way in the same manner.
 *
 * A vertex's duplicate list enters the pool as one entry, which is expanded when it comes first.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"

#include "core/beam.h"
#include "filter/matches.h"
#include "link/worker.h"
#include "offload/nearest.h"
#include "scan/candidates.h"
#include "scan/effort.h"
#include "scan/flat.h"
#include "scan/order.h"
#include "scan/scoring.h"
#include "scan/searches.h"
#include "scan/selectivity.h"
#include "scan/sparse.h"
#include "storage/duplicates.h"

/* A list that is lengthened grows by at least this factor, so that it seldom has to be. */
#define LEAST_GROWTH 1.25

/*
 * A scan may end long before the rows that are expected of it, so it prepares for at most this many
 * times those that it has.
 */
#define MOST_RANK_GROWTH 10

/* Where more than this share of the slots match, a sweep scores them sooner than the trees do. */
#define MOST_BY_TREES 0.5

/* Reading a pending node costs this share of going to a match. */
#define FLAT_PER_MATCH 0.1

/* A search may take this much even where work_mem is less, since a sweep is so much dearer. */
#define LEAST_SEARCH_KB (32 * 1024)
#define BYTES_PER_CANDIDATE (sizeof(Entry) + sizeof(VamanaKeyed))

/* How many rows of a duplicate list, or of the scores, go into the pool at once. */
#define POOL_STEP 256

/* A first shortlist has this many rows, and this many more for each that is wanted. */
#define LEAST_SHORTLIST 256
#define SHORTLIST_PER_ROW 16

/* Having read this share of the rows one by one, reading all the rest in order costs no more. */
#define EXHAUST_SHARE 8
#define LEAST_EXHAUST_ROWS 16384

/* Sweeping a slot costs this share of estimating a node in a search of sparse vectors. */
#define SWEPT_PER_ESTIMATE 0.25

/* A row in the pool, or else the rest of a duplicate list. */
typedef struct Entry
{
	uint64 row;	   /* VAMANA_NO_ROW for a list */
	uint64 digest; /* these two are as in VamanaCandidateRow */
	bool counts;
	bool was_peeked;
	bool offloaded; /* it was sent to the rerank service, or cannot be */
	union
	{
		struct
		{
			double distance;
			uint32 node; /* in a free entry, the next free one */
			uint32 version;
		};
		VamanaDuplicateCursor duplicate_list;
	};
} Entry;

typedef struct DigestDistance
{
	uint64 digest;
	double distance; /* NaN until the row is measured */
	uint64 row;
} DigestDistance;

struct VamanaCandidates
{
	VamanaGraph *graph;
	VamanaSearches *searches;
	VamanaNode *duplicate; /* room for one record */
	const VamanaFilter *filter;
	uint64 slots;		 /* in the index at the start */
	uint64 pages_before; /* the index's count of pages read, then */

	/* The pool's ids are places in this array. */
	Entry *entries;
	uint32 entry_count;
	uint32 entry_capacity;
	uint32 first_unused;

	VamanaHeap pool;
	double beyond;
	VamanaIdSet offered; /* the nodes whose rows the search has put in the pool */
	HTAB *distances;	 /* by digest, or NULL */
	VamanaEffort effort;
	VamanaConvergence convergence;
	uint32 expected;
	uint32 list_size;
	double served; /* the rank up to which the list is long enough */
	bool swept;	   /* the search has given way to a sweep, the trees or a source */
	bool by_trees;
	bool has_shortlist;
	VamanaScoring scoring; /* its scores are what that found, and is not yet in the pool */

	/* For sparse vectors. */
	VamanaSparseSearch *sparse; /* or NULL */
	uint32 sparse_rows;			/* how many it was last asked for */

	/* For a filter that has conditions. */
	VamanaMatches matches;
	VamanaSelectivity selectivity;
	uint64 unmatched_lists; /* duplicate lists that turned out to hold no match */
	uint64 duplicates_read;

	/* For a scan that has a source.  Its rows may have no known node, so they are told by TID. */
	VamanaSource *source; /* the one that has narrowed the scan, or NULL */
	const VamanaMeasure *measure;
	bool notes_taken;
	uint64 *taken;
	uint32 taken_count;
	uint32 taken_capacity;

	VamanaKeyed *ahead; /* see list_ahead() */
	uint32 ahead_capacity;
	VamanaOffloadRow *request; /* room for one to the rerank service, or NULL */
};

VamanaCandidates *
vamana_candidates_create(VamanaGraph *graph)
{
	VamanaCandidates *candidates = MemoryContextAllocZero(graph->memory, sizeof(VamanaCandidates));

	candidates->graph = graph;
	candidates->searches = vamana_searches_create(graph, VAMANA_SEARCH_SIGMAS);
	candidates->duplicate = MemoryContextAlloc(graph->memory, graph->index.slot_size);
	if (vamana_layout_is_sparse(&graph->index.meta.layout))
		candidates->sparse = vamana_sparse_search_create(graph);
	return candidates;
}

static void
add_to_pool(VamanaCandidates *candidates, double lower_bound, Entry entry)
{
	VamanaStore *store = &candidates->graph->store;
	uint32 id = candidates->first_unused;

	if (id != VAMANA_NONE)
		candidates->first_unused = candidates->entries[id].node;
	else
	{
		id = candidates->entry_count++;
		candidates->entries =
			vamana_reserve(store, candidates->entries, &candidates->entry_capacity,
						   candidates->entry_count, sizeof(Entry));
	}
	candidates->entries[id] = entry;
	vamana_heap_push(store, &candidates->pool, lower_bound, id);
}

static Entry
take_from_pool(VamanaCandidates *candidates)
{
	uint32 id = vamana_heap_pop(&candidates->pool).id;
	Entry entry = candidates->entries[id];

	candidates->entries[id].node = candidates->first_unused;
	candidates->first_unused = id;
	return entry;
}

/* The distance of a row with this digest, or minus infinity if none was reported. */
static double
distance_of_digest(const VamanaCandidates *candidates, uint64 digest)
{
	DigestDistance *known = digest != 0 && candidates->distances
								? hash_search(candidates->distances, &digest, HASH_FIND, NULL)
								: NULL;

	if (known && isnan(known->distance) &&
		!vamana_measure_row(candidates->measure, known->row, &known->distance))
		known->distance = -INFINITY;
	return known ? known->distance : -INFINITY;
}

void
vamana_candidates_note_distance(VamanaCandidates *candidates, const VamanaCandidateRow *row,
								double distance)
{
	HASHCTL table = {.keysize = sizeof(row->digest),
					 .entrysize = sizeof(DigestDistance),
					 .hcxt = candidates->graph->memory};
	DigestDistance *known;
	bool found;

	if (candidates->distances == NULL)
		candidates->distances =
			hash_create("vamana_gpu duplicates", 1, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	known = hash_search(candidates->distances, &row->digest, HASH_ENTER, &found);
	if (!found)
		*known = (DigestDistance){row->digest, distance, row->row};
}

static void
add_row(VamanaCandidates *candidates, VamanaSorted item, bool counts)
{
	add_to_pool(candidates, item.key,
				(Entry){.row = item.row,
						.offloaded = item.node == VAMANA_NONE,
						.digest = candidates->scoring.is_exact ? 0 : item.digest,
						.counts = counts,
						.distance = NAN,
						.node = item.node,
						.version = item.version});
}

/* Add a row that the search led to, unless it did so before.  Returns whether it is new. */
static bool
offer_row(VamanaCandidates *candidates, VamanaSorted item, bool counts)
{
	if (item.row == VAMANA_NO_ROW ||
		!vamana_idset_add(&candidates->graph->store, &candidates->offered, item.node))
		return false;
	add_row(candidates, item, counts);
	return true;
}

static void
fill_from_scores(VamanaCandidates *candidates)
{
	double cutoff = vamana_scores_cutoff(candidates->scoring.scores);
	VamanaSorted item;

	for (int i = 0; i < POOL_STEP; i++)
	{
		if (!vamana_scores_get(candidates->scoring.scores, &item))
		{
			vamana_scores_close(&candidates->scoring.scores);
			candidates->beyond = cutoff;
			return;
		}
		if (cutoff < INFINITY && candidates->source == NULL)
			(void) vamana_idset_add(&candidates->graph->store, &candidates->offered, item.node);
		add_row(candidates, item, false);
		candidates->beyond = item.key;
	}
}

static bool
is_filtered(const VamanaCandidates *candidates)
{
	return candidates->filter->count > 0;
}

static bool
rejects(void *context, const VamanaNode *record)
{
	return vamana_scoring_rejects(&((VamanaCandidates *) context)->scoring, record);
}

static uint64
search_memory(void)
{
	return (uint64) Max(work_mem, LEAST_SEARCH_KB) * 1024;
}

/*
 * The length of list that costs as much as giving up the search, which first reads the pending
 * nodes.
 */
static double
longest_list(const VamanaCandidates *candidates)
{
	double degree = candidates->graph->index.meta.layout.degree;
	double flat = candidates->list_size == 0 ? candidates->graph->index.meta.pending_slots : 0;
	double longest = vamana_longest_list((double) candidates->slots - flat,
										 &candidates->graph->index.meta.layout);

	if (is_filtered(candidates))
		longest = Min(longest, vamana_longest_filtered_list(
								   candidates->matches.cost - flat * FLAT_PER_MATCH, degree));
	return longest;
}

/* A scan can pause for long enough that a centre which it has met is freed, and used again. */
static void
forget_freed_centres(VamanaCandidates *candidates)
{
	VamanaIndex *index = &candidates->graph->index;
	uint32 epoch = index->meta.change_epoch;

	if (candidates->list_size == 0 && candidates->taken_count == 0 && !candidates->swept)
		return; /* it has only just begun */
	vamana_index_refresh(index);
	index->pages_read++;
	if (index->meta.change_epoch != epoch)
		vamana_probe_forget_centres(vamana_searches_probe(candidates->searches));
}

/* The length of the shortlist, or 0 for none.  One that has run out is not tried again. */
static uint32
shortlist_for(const VamanaCandidates *candidates)
{
	uint64 rows = LEAST_SHORTLIST +
				  SHORTLIST_PER_ROW * (uint64) Max(candidates->expected, candidates->served);

	return candidates->swept || candidates->scoring.is_exact ||
				   rows * BYTES_PER_CANDIDATE > search_memory()
			   ? 0
			   : rows;
}

/* Give up the search, and find the rows that it has not offered. */
static void
sweep_the_rest(VamanaCandidates *candidates)
{
	uint32 shortlist = shortlist_for(candidates);

	forget_freed_centres(candidates);
	candidates->scoring.scores = vamana_scores_open(&candidates->graph->store, shortlist);
	candidates->has_shortlist = shortlist > 0;
	candidates->swept = true;
	candidates->by_trees = is_filtered(candidates) &&
						   candidates->matches.cost < (double) candidates->slots * MOST_BY_TREES;
	if (candidates->source)
		vamana_score_source(&candidates->scoring, candidates->source, candidates->measure,
							candidates->taken, candidates->taken_count);
	else if (candidates->by_trees)
		vamana_score_matches(&candidates->scoring, &candidates->matches);
	else
		vamana_score_pages(&candidates->scoring);
	fill_from_scores(candidates);
}

static void
admit_vertex(void *context, const VamanaVisitedNode *vertex)
{
	VamanaCandidates *candidates = context;
	uint64 row = vertex->rejected ? VAMANA_NO_ROW : vertex->row;

	if (is_filtered(candidates))
		vamana_selectivity_add(&candidates->graph->store, &candidates->selectivity,
							   vertex->lower_bound,
							   row != VAMANA_NO_ROW || vertex->next != VAMANA_NONE);
	(void) offer_row(
		candidates,
		(VamanaSorted){vertex->lower_bound, row, vertex->node, vertex->version, vertex->digest},
		true);
	if (vertex->next != VAMANA_NONE)
		add_to_pool(candidates, vertex->lower_bound,
					(Entry){.counts = row == VAMANA_NO_ROW,
							.duplicate_list = vamana_duplicates_open_at(
								vertex->node, vertex->version, vertex->next)});
}

/*
 * Put the search's vertices in the pool, up to this lower bound.  Once its list reaches past the
 * limit on the distance, no more are to come.
 */
static void
admit_vertices(VamanaCandidates *candidates, double lower_bound)
{
	double limit = candidates->filter->limit.most;

	candidates->beyond =
		vamana_searches_emit(candidates->searches, Min(lower_bound, limit), admit_vertex);
	if (Min(candidates->beyond, vamana_searches_horizon(candidates->searches)) > limit)
		candidates->beyond = INFINITY;
}

/* Whether a list of this size is cheaper than the alternative, and likely to stay so. */
static bool
is_worth_searching(const VamanaCandidates *candidates, double list_size)
{
	double longest = longest_list(candidates);
	double share;

	if (list_size >= longest || !is_filtered(candidates) ||
		list_size < longest * VAMANA_GIVE_WAY_SHARE)
		return list_size < longest;
	share = vamana_selectivity_share(&candidates->selectivity, candidates->matches.share);
	return share > 0 &&
		   vamana_effort_usual_list(&candidates->effort, VAMANA_FIRST_ROWS / share) < longest;
}

/* The list to try next for the rows up to this rank, or 0 if the present one will do. */
static double
next_list(VamanaCandidates *candidates, double rank)
{
	VamanaSearch *search;
	uint32 place = 0;
	double next = 0;

	while (next == 0 && (search = vamana_searches_next_whole(
							 candidates->searches, candidates->list_size, &place)) != NULL)
		next = vamana_effort_next_list(&candidates->effort, &candidates->convergence, search,
									   candidates->list_size, rank);
	return next;
}

/* Lengthen the list to at least this size, and then until it serves the rows up to this rank. */
static void
widen(VamanaCandidates *candidates, double list_size, double rank)
{
	uint32 most = Min(candidates->slots / 2, search_memory() / VAMANA_BYTES_PER_ESTIMATE);

	forget_freed_centres(candidates);
	while (list_size > candidates->list_size)
	{
		if (!is_worth_searching(candidates, ceil(list_size)) ||
			!vamana_searches_run(candidates->searches, (uint32) ceil(list_size), most))
		{
			sweep_the_rest(candidates);
			return;
		}
		candidates->list_size = (uint32) ceil(list_size);
		list_size = next_list(candidates, rank);
	}
	candidates->served = rank;
	admit_vertices(candidates, vamana_searches_near_limit(candidates->searches));
}

/* The first search, which may be a short one where partitions fill a LIMIT between them. */
static void
search_first(VamanaCandidates *candidates, VamanaSharedEffort *shared)
{
	VamanaEffort usual = candidates->effort;
	bool is_short = shared && vamana_effort_shorten(&candidates->effort);
	double rank = is_short ? VAMANA_SHORT_RANK : VAMANA_FIRST_ROWS;

	widen(candidates, vamana_effort_first_list(&candidates->effort, rank), rank);
	candidates->effort = usual;
	if (is_short && !candidates->swept &&
		vamana_effort_share(shared, vamana_searches_largest(candidates->searches)))
		vamana_candidates_keep_ahead(candidates, VAMANA_FIRST_ROWS - 1);
}

static void
admit_sparse(void *context, VamanaSorted row)
{
	(void) offer_row(context, row, true);
}

/* Have the search of sparse vectors find so many rows, or else give it up. */
static void
search_sparse(VamanaCandidates *candidates, uint32 rows)
{
	double budget = (double) candidates->slots * SWEPT_PER_ESTIMATE;

	if (is_filtered(candidates))
		budget = Min(budget, candidates->matches.cost);
	candidates->sparse_rows = rows;
	candidates->beyond =
		vamana_sparse_search_run(candidates->sparse, rows, budget, search_memory());
	if (isnan(candidates->beyond))
		sweep_the_rest(candidates);
}

/* A few more rows are sought than are expected, since only the rerank tells the last ones apart. */
static void
start_sparse(VamanaCandidates *candidates)
{
	double rank = Max(Min(candidates->expected, candidates->slots), VAMANA_FIRST_ROWS);

	vamana_searches_read_pending(candidates->searches);
	(void) vamana_searches_emit(candidates->searches, candidates->filter->limit.most, admit_vertex);
	search_sparse(candidates, (uint32) Min(rank * LEAST_GROWTH, PG_INT32_MAX));
}

/* Have the service find the nearest rows in place of a search, if it can and enough would match. */
static bool
score_resident(VamanaCandidates *candidates)
{
	const VamanaIndex *index = &candidates->graph->index;
	double share = is_filtered(candidates) ? candidates->matches.share : 1;
	double rank = Max(candidates->expected, VAMANA_FIRST_ROWS) / share;
	double estimates;

	if (!vamana_nearest_is_wanted(index) || candidates->effort.miss == 0 ||
		2 * rank > VAMANA_OFFLOAD_MAX_ROWS)
		return false;
	estimates = VAMANA_MATCHES_PER_EDGE * index->meta.layout.degree *
				vamana_effort_usual_list(&candidates->effort, rank);
	if (!vamana_score_resident(&candidates->scoring, candidates->measure->query,
							   (uint32) Min(LEAST_SHORTLIST + 2 * rank, VAMANA_OFFLOAD_MAX_ROWS),
							   estimates))
		return false;
	candidates->swept = true;
	fill_from_scores(candidates);
	return true;
}

bool
vamana_candidates_may_narrow(const VamanaCandidates *candidates)
{
	return candidates->notes_taken && candidates->taken_count * sizeof(uint64) < search_memory();
}

void
vamana_candidates_narrow(VamanaCandidates *candidates, VamanaSource *source)
{
	vamana_scores_close(&candidates->scoring.scores);
	vamana_idset_clear(&candidates->offered);
	candidates->entry_count = candidates->pool.count = 0;
	candidates->first_unused = VAMANA_NONE;
	candidates->source = source;
	candidates->swept = false;
	sweep_the_rest(candidates);
}

void
vamana_candidates_start(VamanaCandidates *candidates, const VamanaCandidateQuery *query)
{
	VamanaIndex *index = &candidates->graph->index;

	vamana_candidates_stop(candidates);
	vamana_idset_clear(&candidates->offered);
	candidates->filter = query->filter;
	candidates->pages_before = index->pages_read;
	if (query->excluded != VAMANA_NONE)
		(void) vamana_idset_add(&candidates->graph->store, &candidates->offered, query->excluded);
	candidates->entry_count = candidates->pool.count = 0;
	candidates->first_unused = VAMANA_NONE;
	candidates->expected = query->expected;
	candidates->served = candidates->list_size = 0;
	candidates->slots = (uint64) vamana_index_blocks(index) * index->nodes_per_page;
	vamana_effort_choose(&candidates->effort, &index->meta, (double) candidates->slots);
	candidates->scoring = (VamanaScoring){.graph = candidates->graph,
										  .probe = vamana_searches_probe(candidates->searches),
										  .filter = query->filter,
										  .offered = &candidates->offered,
										  .is_exact = query->is_exact};
	candidates->swept = candidates->by_trees = false;
	candidates->source = NULL;
	candidates->measure = query->measure;
	candidates->notes_taken = query->has_source;
	candidates->taken_count = 0;
	candidates->unmatched_lists = candidates->duplicates_read = 0;
	vamana_selectivity_clear(&candidates->selectivity);
	if (is_filtered(candidates))
		vamana_matches_plan(&candidates->matches, index, candidates->filter, candidates->slots);

	vamana_searches_start(candidates->searches,
						  &(VamanaSearchQuery){query->point, query->length, query->excluded,
											   is_filtered(candidates) ? rejects : NULL,
											   candidates});
	if (candidates->sparse)
		vamana_sparse_search_start(
			candidates->sparse,
			&(VamanaSparseScan){vamana_probe_set_terms(candidates->scoring.probe, &query->terms),
								&candidates->effort, &candidates->scoring, admit_sparse,
								candidates});
	if (index->meta.layout.metric == VAMANA_MAXSIM)
		vamana_probe_set_tokens(candidates->scoring.probe, &query->tokens);
	vamana_remind_worker(index);
	if (query->first_source)
		vamana_candidates_narrow(candidates, query->first_source);
	else if (query->is_exact)
		sweep_the_rest(candidates);
	else if (candidates->sparse)
		start_sparse(candidates);
	else if (!score_resident(candidates))
		search_first(candidates, query->shared);
}

void
vamana_candidates_stop(VamanaCandidates *candidates)
{
	vamana_scores_close(&candidates->scoring.scores);
	hash_destroy(candidates->distances);
	candidates->distances = NULL;
}

void
vamana_candidates_keep_ahead(VamanaCandidates *candidates, uint64 passed)
{
	uint64 rank = Max(passed + 1, is_filtered(candidates) ? VAMANA_FIRST_ROWS : 0) +
				  candidates->unmatched_lists;

	while (!candidates->swept && candidates->sparse == NULL)
	{
		double place = vamana_selectivity_rank(&candidates->selectivity, rank);
		double wanted;

		if (place <= candidates->served && candidates->effort.miss > 0)
			return;

		/* A recall is gauged for many rows at once, so that it seldom has to be. */
		if (candidates->effort.miss > 0)
			place = place <= candidates->expected
						? Min(candidates->expected, MOST_RANK_GROWTH * place)
						: LEAST_GROWTH * place;
		wanted = Max(vamana_effort_first_list(&candidates->effort, place), place);
		if (wanted <= candidates->list_size)
			wanted = next_list(candidates, place);
		if (wanted <= candidates->list_size)
		{
			candidates->served = place;
			return;
		}
		widen(candidates, Max(wanted, candidates->list_size * LEAST_GROWTH), place);
	}
}

/* Whether walking duplicate lists has used all the memory, or more time than the trees would. */
static bool
duplicate_lists_are_too_long(const VamanaCandidates *candidates)
{
	return candidates->offered.count * BYTES_PER_CANDIDATE > search_memory() ||
		   (is_filtered(candidates) &&
			(double) candidates->duplicates_read > candidates->matches.cost);
}

/* Replace the pool's first entry, a duplicate list, with its next rows and the rest of the list. */
static void
expand_duplicates(VamanaCandidates *candidates)
{
	double lower_bound = vamana_heap_least(&candidates->pool);
	Entry rest = take_from_pool(candidates);
	const VamanaNode *duplicate = candidates->duplicate;

	if (!candidates->swept && duplicate_lists_are_too_long(candidates))
		sweep_the_rest(candidates);
	if (candidates->swept)
		return;

	for (int i = 0; i < POOL_STEP; i++)
	{
		uint32 node =
			vamana_duplicates_next(candidates->graph, &rest.duplicate_list, candidates->duplicate);

		if (node == VAMANA_NONE)
		{
			candidates->unmatched_lists += rest.counts;
			return;
		}
		candidates->duplicates_read++;
		rest.digest = vamana_node_digest(&candidates->graph->index.meta.layout, duplicate);
		if (!rejects(candidates, duplicate) &&
			offer_row(
				candidates,
				vamana_row_of(&candidates->graph->index.meta.layout, lower_bound, node, duplicate),
				rest.counts))
			rest.counts = false;
	}

	add_to_pool(candidates, lower_bound, rest);
}

/*
 * If a duplicate of the pool's first was measured, make that its lower bound, or drop it if that is
 * too far, and return true.
 */
static bool
raise_lower_bound(VamanaCandidates *candidates)
{
	VamanaKeyed first = candidates->pool.items[0];
	double distance = distance_of_digest(candidates, candidates->entries[first.id].digest);

	if (first.key >= distance)
		return false;
	if (!vamana_is_within(&candidates->filter->limit, distance))
		(void) take_from_pool(candidates);
	else
	{
		(void) vamana_heap_pop(&candidates->pool);
		vamana_heap_push(&candidates->graph->store, &candidates->pool, distance, first.id);
	}
	return true;
}

double
vamana_candidates_lower_bound(const VamanaCandidates *candidates)
{
	return Min(vamana_heap_least(&candidates->pool), candidates->beyond);
}

bool
vamana_candidates_is_prepared(const VamanaCandidates *candidates)
{
	const VamanaKeyed *first = candidates->pool.items;

	return candidates->pool.count > 0 && first->key <= candidates->beyond &&
		   candidates->entries[first->id].row != VAMANA_NO_ROW &&
		   first->key >= distance_of_digest(candidates, candidates->entries[first->id].digest);
}

bool
vamana_candidates_prepare(VamanaCandidates *candidates)
{
	while (!vamana_candidates_is_prepared(candidates))
	{
		if (candidates->pool.count > 0 &&
			vamana_heap_least(&candidates->pool) <= candidates->beyond)
		{
			if (!raise_lower_bound(candidates))
				expand_duplicates(candidates);
		}
		else if (!candidates->swept && candidates->sparse && candidates->beyond < INFINITY)
			search_sparse(candidates, 2 * candidates->sparse_rows);
		else if (!candidates->swept &&
				 candidates->beyond < vamana_searches_horizon(candidates->searches) &&
				 candidates->beyond < FLT_MAX)
		{
			forget_freed_centres(candidates);
			admit_vertices(candidates, vamana_searches_horizon(candidates->searches));
		}
		else if (!candidates->swept && candidates->beyond < INFINITY)
			widen(candidates, candidates->list_size * LEAST_GROWTH, candidates->served);
		else if (candidates->scoring.scores)
			fill_from_scores(candidates);
		else if (candidates->beyond < INFINITY)
			sweep_the_rest(candidates);
		else
			return false;
	}
	return true;
}

VamanaCandidateRow
vamana_candidates_take(VamanaCandidates *candidates)
{
	Entry entry = take_from_pool(candidates);

	/* A source's shortlist may run out, and the rest must then be told from it. */
	if (vamana_candidates_may_narrow(candidates) ||
		(candidates->source && candidates->has_shortlist))
	{
		candidates->taken = vamana_reserve(&candidates->graph->store, candidates->taken,
										   &candidates->taken_capacity, candidates->taken_count + 1,
										   sizeof(uint64));
		candidates->taken[candidates->taken_count++] = entry.row;
	}
	return (VamanaCandidateRow){entry.row,	   entry.digest,	 entry.distance, entry.node,
								entry.version, entry.was_peeked, entry.counts};
}

/* Put up to this many of the pool's first in candidates->ahead, and return how many. */
static uint32
list_ahead(VamanaCandidates *candidates, uint32 depth)
{
	VamanaStore *store = &candidates->graph->store;

	depth = Min(depth, candidates->pool.count);
	candidates->ahead = vamana_reserve(store, candidates->ahead, &candidates->ahead_capacity, depth,
									   sizeof(VamanaKeyed));
	for (uint32 i = 0; i < depth; i++)
		candidates->ahead[i] = vamana_heap_pop(&candidates->pool);
	for (uint32 i = 0; i < depth; i++)
		vamana_heap_push(store, &candidates->pool, candidates->ahead[i].key,
						 candidates->ahead[i].id);
	return depth;
}

uint32
vamana_candidates_peek(VamanaCandidates *candidates, uint32 depth, uint64 *rows)
{
	uint32 count = 0;

	depth = list_ahead(candidates, depth);
	for (uint32 i = 0; i < depth; i++)
	{
		Entry *entry = &candidates->entries[candidates->ahead[i].id];

		if (entry->row != VAMANA_NO_ROW && !entry->was_peeked)
			rows[count++] = entry->row;
		entry->was_peeked = true;
	}
	return count;
}

bool
vamana_candidates_need_offload(const VamanaCandidates *candidates)
{
	return !candidates->entries[candidates->pool.items[0].id].offloaded;
}

bool
vamana_candidates_offload(VamanaCandidates *candidates, const VamanaMeasure *measure, uint32 depth)
{
	VamanaGraph *graph = candidates->graph;
	int count = 0;
	bool answered;

	if (candidates->request == NULL)
		candidates->request =
			MemoryContextAlloc(graph->memory, VAMANA_OFFLOAD_MAX_ROWS * sizeof(VamanaOffloadRow));

	depth = list_ahead(candidates, Min(depth, VAMANA_OFFLOAD_MAX_ROWS));
	for (uint32 i = 0; i < depth; i++)
	{
		VamanaKeyed item = candidates->ahead[i];
		Entry *entry = &candidates->entries[item.id];

		if (entry->row != VAMANA_NO_ROW && !entry->offloaded)
			candidates->request[count++] =
				(VamanaOffloadRow){entry->row, entry->node, entry->version, item.id, NAN};
		entry->offloaded = true;
	}

	answered = vamana_offload_measure(measure, candidates->request, count);
	for (int i = 0; i < count; i++)
		candidates->entries[candidates->request[i].id].distance = candidates->request[i].distance;
	return answered;
}

bool
vamana_candidates_suit_exhaustion(const VamanaCandidates *candidates, uint64 reranked,
								  Size bytes_held)
{
	if (candidates->scoring.is_exact && candidates->scoring.scores &&
		vamana_scores_count(candidates->scoring.scores) > LEAST_EXHAUST_ROWS)
		return true;
	return candidates->swept &&
		   (bytes_held > (uint64) work_mem * 1024 ||
			reranked > Max(candidates->slots / EXHAUST_SHARE, LEAST_EXHAUST_ROWS));
}

void
vamana_candidates_report(const VamanaCandidates *candidates, VamanaScanWork *work)
{
	work->list_size = candidates->list_size;
	work->pages = candidates->graph->index.pages_read - candidates->pages_before;
	vamana_searches_report(candidates->searches, work);
	if (candidates->sparse)
		vamana_sparse_search_report(candidates->sparse, work);
	work->matches = candidates->scoring.looked_up;
	work->swept = candidates->swept && !candidates->by_trees && candidates->source == NULL;
}
