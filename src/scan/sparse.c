/*
 * Most rows share no term with a short query, so a graph has nothing to lead a search by.  This is
 * a threshold algorithm instead.  It reads the postings of the query's terms (postings.h), and
 * estimates the nodes with the highest accumulators from their codes.  It has proved its answer
 * once no other node's accumulator, with all that the unread postings can add, reaches the score of
 * the last wanted row.  So the lists of common, light terms are seldom read far.
 *
 * Under L2 and L1 a small vector is near even with no score, so the search also estimates the nodes
 * of the list of sizes.  Under any metric, that list supplies the rows which share no term.
 *
 * The proof for a query of many terms takes most of their postings, and comes long after the
 * answer. Such a search also follows the graph's edges from its nearest nodes, and ends once its
 * answer has stood for long enough.
 *
 * The work goes in rounds, each of which costs a share of all before it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "scan/flat.h"
#include "scan/postings.h"
#include "scan/sparse.h"

/* An estimate from a code of so many bytes costs as much as reading so many postings. */
#define POSTINGS_PER_ESTIMATE(bytes) (15 + (bytes) / 50)

/* A round's postings cost this share of all the work before it, and at least so many. */
#define ROUND_SHARE(needs_proof) ((needs_proof) ? 0.5 : 0.25)
#define LEAST_ROUND 512

/* Beside those, these shares of their cost go to the best accumulators and to the list of sizes. */
#define BEST_SHARE 0.2
#define SIZES_SHARE 0.25

/* The graph's share doubles after a round in which it found a near row, and otherwise halves. */
#define FIRST_GRAPH_SHARE 0.5
#define MOST_GRAPH_SHARE 2

/* A query of fewer terms always gets a proof. */
#define LEAST_UNPROVED_TERMS 6

/*
 * An answer has stood once the cost has grown by this share since a row last joined it.  The share
 * grows by a factor for each halving of the allowed misses.
 */
#define PATIENCE 0.6
#define USUAL_MISS 0.05
#define PATIENCE_PER_HALVING 1.7

/*
 * Where the weights are all alike, a row with many of the query's terms may lie deep in each list.
 * So no answer stands until the unread score has fallen to this share of what it first was.
 */
#define MOST_UNREAD_SHARE 0.8

/* A list's order says nothing among equal weights.  Where all tie, that is so many halvings more.
 */
#define TIED_HALVINGS 2

/* A list that is set stands for this many estimates for each of its places and edges. */
#define ESTIMATES_PER_EDGE 0.5

/* Nodes are estimated so many at a time, so that their fetches overlap. */
#define GROUP 16

struct VamanaSparseSearch
{
	VamanaGraph *graph;
	VamanaPostings *postings;
	VamanaSparseScan scan;
	VamanaNode *record;
	double per_estimate;

	/*
	 * Every lower bound is raised by this share, which is twice what the operator's rounding can
	 * be. Otherwise all the rows that tie with the last wanted one would be reranked.
	 */
	double slack;

	/* The ids of these are nodes. */
	VamanaHeap best;	  /* scratch */
	VamanaHeap frontier;  /* by estimate, those whose edges were not followed */
	VamanaHeap estimated; /* by lower bound, those that were only read optimistically */
	VamanaHeap nearest;	  /* by negated lower bound, the first `wanted` of the taken rows */
	VamanaHeap farther;	  /* by lower bound, the other taken rows */
	uint32 wanted;

	uint32 group[GROUP]; /* claimed nodes that wait for an estimate */
	uint32 group_count;
	bool needs_proof;
	VamanaPostingsProgress first; /* once the lists were opened */
	double graph_share;
	uint64 joined;	   /* how many rows have joined the nearest in this round */
	double settled_at; /* the cost at the end of the last round in which one did */
	uint64 estimates;
	uint64 hops;
};

VamanaSparseSearch *
vamana_sparse_search_create(VamanaGraph *graph)
{
	VamanaSparseSearch *search = MemoryContextAllocZero(graph->memory, sizeof(VamanaSparseSearch));

	search->graph = graph;
	search->postings = vamana_postings_create(graph);
	search->record = MemoryContextAlloc(graph->memory, graph->index.slot_size);
	search->per_estimate =
		POSTINGS_PER_ESTIMATE((double) vamana_code_bytes(&graph->index.meta.layout));
	return search;
}

void
vamana_sparse_search_start(VamanaSparseSearch *search, const VamanaSparseScan *scan)
{
	uint32 terms = vamana_code_terms(&search->graph->index.meta.layout);

	search->scan = *scan;
	search->slack = 2 * (scan->query->rounding + terms * (double) FLT_EPSILON);
	search->needs_proof = scan->query->count < LEAST_UNPROVED_TERMS;
	search->frontier.count = search->estimated.count = 0;
	search->nearest.count = search->farther.count = search->wanted = 0;
	search->graph_share = FIRST_GRAPH_SHARE;
	search->estimates = search->hops = 0;
}

/* A bound, moved by so many times the slack.  A cosine distance is rounded as 1 would be. */
static double
shifted(const VamanaSparseSearch *search, double bound, double times)
{
	double scale = search->graph->index.meta.layout.metric == VAMANA_COSINE ? 1 : fabs(bound);

	return isinf(bound) ? bound : bound + scale * search->slack * times;
}

/* A cosine bound of 0 was cut off there, and so says nothing of how near to 0 the distance is. */
static double
raised(const VamanaSparseSearch *search, double bound)
{
	return bound == 0 ? 0 : shifted(search, bound, 1);
}

/* No row whose raised lower bound reaches this is wanted. */
static double
horizon(const VamanaSparseSearch *search)
{
	if (search->nearest.count == search->wanted)
		return -vamana_heap_least(&search->nearest);
	return nextafter(shifted(search, search->scan.scoring->filter->limit.most, 3), INFINITY);
}

/* Read a node under its lock, and take its row if that passes.  Its slot may have been reused. */
static void
take_row(VamanaSparseSearch *search, uint32 node)
{
	const VamanaSparseScan *scan = &search->scan;
	VamanaStore *store = &search->graph->store;
	const VamanaNode *record = search->record;
	double bound;

	vamana_read_node(store, node, search->record);
	if (vamana_node_row(record) == VAMANA_NO_ROW ||
		vamana_idset_has(scan->scoring->offered, node) ||
		vamana_scoring_rejects(scan->scoring, record))
		return;
	bound = vamana_sparse_estimate(scan->query, vamana_node_terms(record)).lower_bound;
	if (bound > scan->scoring->filter->limit.most)
		return;
	bound = raised(search, bound);
	vamana_heap_push(store, &search->farther, bound, node);
	scan->take(scan->context, vamana_row_of(vamana_store_layout(store), bound, node, record));
}

/* Bring the nearest rows up to date with the estimates. */
static void
rank_rows(VamanaSparseSearch *search)
{
	VamanaStore *store = &search->graph->store;

	while (Min(vamana_heap_least(&search->farther), vamana_heap_least(&search->estimated)) <
		   horizon(search))
	{
		VamanaKeyed row;

		if (vamana_heap_least(&search->estimated) < vamana_heap_least(&search->farther))
		{
			take_row(search, vamana_heap_pop(&search->estimated).id);
			continue;
		}
		row = vamana_heap_pop(&search->farther);
		vamana_heap_push(store, &search->nearest, -row.key, row.id);
		search->joined++;
		if (search->nearest.count <= search->wanted)
			continue;
		row = vamana_heap_pop(&search->nearest);
		vamana_heap_push(store, &search->farther, -row.key, row.id);
	}
}

/* Estimate the nodes that wait, by optimistic reads where those succeed. */
static void
estimate_group(VamanaSparseSearch *search)
{
	VamanaStore *store = &search->graph->store;
	const VamanaSparseQuery *query = search->scan.query;
	const VamanaNode *records[GROUP];
	VamanaEstimate estimates[GROUP];
	uint32 count = search->group_count;

	CHECK_FOR_INTERRUPTS();
	store->locate(store, search->group, count, records);
	vamana_probe_estimate_many(search->scan.scoring->probe, records, count, VAMANA_SEARCH_SIGMAS,
							   estimates);
	store->validate(store, search->group, count, records);
	for (uint32 i = 0; i < count; i++)
	{
		if (records[i] == NULL || isnan(estimates[i].distance + estimates[i].lower_bound))
		{
			vamana_read_node(store, search->group[i], search->record);
			estimates[i] = vamana_sparse_estimate(query, vamana_node_terms(search->record));
		}
		vamana_heap_push(store, &search->estimated, raised(search, estimates[i].lower_bound),
						 search->group[i]);
		if (!search->needs_proof)
			vamana_heap_push(store, &search->frontier, estimates[i].distance, search->group[i]);
	}
	search->estimates += count;
	search->group_count = 0;
	rank_rows(search);
}

static void
meet_node(VamanaSparseSearch *search, uint32 node)
{
	search->group[search->group_count] = node;
	search->group_count += vamana_postings_claim(search->postings, node);
	if (search->group_count == GROUP)
		estimate_group(search);
}

static void
meet_smallest(VamanaSparseSearch *search, double wanted)
{
	uint32 nodes[VAMANA_MAX_READ];

	while (wanted >= 1 && !isnan(vamana_postings_progress(search->postings).least_size))
	{
		uint32 count = vamana_postings_smallest(search->postings,
												(uint32) Min(wanted, lengthof(nodes)), nodes);

		for (uint32 i = 0; i < count; i++)
			meet_node(search, nodes[i]);
		wanted -= count;
	}
	estimate_group(search);
}

/* Follow the edges of the nearest nodes, for the graph's share of a round. */
static void
meet_neighbours(VamanaSparseSearch *search, double round)
{
	VamanaStore *store = &search->graph->store;
	double end = (double) (search->estimates + search->hops) + round * search->graph_share;
	uint64 joined = search->joined;
	uint32 edges[VAMANA_MAX_DEGREE];

	while (search->frontier.count > 0 && (double) (search->estimates + search->hops) < end)
	{
		uint32 count;

		vamana_read_node(store, vamana_heap_pop(&search->frontier).id, search->record);
		count = vamana_node_routes(search->record, 0) ? search->record->edge_count : 0;
		memcpy(edges, vamana_node_edges(vamana_store_layout(store), search->record),
			   count * sizeof(uint32));
		search->hops++;
		for (uint32 i = 0; i < count; i++)
			meet_node(search, edges[i]);
	}
	estimate_group(search);
	search->graph_share =
		Min(search->graph_share * (search->joined > joined ? 2 : 0.5), MOST_GRAPH_SHARE);
}

/* A node that was not estimated may be wanted if its accumulator exceeds this. */
static double
least_accumulator(const VamanaSparseSearch *search, const VamanaPostingsProgress *progress)
{
	return vamana_sparse_score_at(search->scan.query, progress->least_size,
								  shifted(search, horizon(search), -1)) -
		   progress->unread_score;
}

/*
 * Estimate the nodes with the best accumulators, and return whether no other can be wanted.  While
 * a node that was not met may be, this only brings the horizon nearer, and gets less of the round.
 */
static bool
meet_best(VamanaSparseSearch *search, const VamanaPostingsProgress *progress, double estimates)
{
	VamanaHeap *best = &search->best;
	double least = least_accumulator(search, progress);
	double most = Max(estimates * (least >= 0 ? 1 : BEST_SHARE), search->wanted);
	double others = vamana_postings_best(search->postings, least, (uint32) most, best);

	while (best->count > 0 &&
		   best->items[best->count - 1].key > least_accumulator(search, progress))
		meet_node(search, best->items[--best->count].id);
	estimate_group(search);
	return Max(others, 0) <= least_accumulator(search, progress);
}

/* In estimates. */
static double
cost_so_far(const VamanaSparseSearch *search, const VamanaPostingsProgress *progress)
{
	return (double) (search->estimates + search->hops) +
		   (double) progress->cost / search->per_estimate;
}

/* At the end of a round: whether the answer will do with no proof. */
static bool
has_stood(VamanaSparseSearch *search, const VamanaPostingsProgress *progress)
{
	double cost = cost_so_far(search, progress);
	const VamanaEffort *effort = search->scan.effort;
	double list = vamana_list_for_rank(effort->least_list, search->wanted);
	double tied = progress->tied_score > 0 ? progress->tied_score / progress->unread_score : 0;
	double patience;

	if (search->joined > 0)
		search->settled_at = cost;
	search->joined = 0;
	if (search->needs_proof || search->nearest.count < search->wanted ||
		cost - (double) search->first.cost / search->per_estimate <
			list * search->graph->index.meta.layout.degree * ESTIMATES_PER_EDGE)
		return false;
	if (effort->miss == 0)
		return true;
	patience = PATIENCE *
			   pow(PATIENCE_PER_HALVING, log2(USUAL_MISS / effort->miss) + TIED_HALVINGS * tied);
	return cost >= search->settled_at * (1 + patience) &&
		   progress->unread_score < search->first.unread_score * MOST_UNREAD_SHARE;
}

/* The rows that were taken stay, and are not taken again. */
static void
open_lists(VamanaSparseSearch *search)
{
	vamana_postings_start(search->postings, search->scan.query);
	search->first = vamana_postings_progress(search->postings);
	search->joined = 1;
}

static double
run_rounds(VamanaSparseSearch *search, double budget, uint64 memory)
{
	bool has_sizes = !vamana_metric_is_of_directions(search->graph->index.meta.layout.metric);

	for (;;)
	{
		VamanaPostingsProgress progress = vamana_postings_progress(search->postings);
		double round = Max(cost_so_far(search, &progress) * ROUND_SHARE(search->needs_proof),
						   LEAST_ROUND / search->per_estimate);

		if (isnan(progress.least_size) || cost_so_far(search, &progress) > budget ||
			progress.bytes + search->estimates * VAMANA_BYTES_PER_ESTIMATE > memory)
			return NAN;
		if (meet_best(search, &progress, round))
			return search->nearest.count < search->wanted ? INFINITY : horizon(search);
		meet_neighbours(search, round);
		if (has_stood(search, &progress))
			return horizon(search);
		if (has_sizes || progress.unread_score == 0)
			meet_smallest(search, progress.unread_score == 0 ? Max(round, search->wanted)
															 : round * SIZES_SHARE + 1);
		vamana_postings_read(search->postings, (uint64) (round * search->per_estimate));
	}
}

double
vamana_sparse_search_run(VamanaSparseSearch *search, uint32 wanted, double budget, uint64 memory)
{
	double beyond;

	if (search->wanted == 0)
		open_lists(search);
	search->wanted = wanted;
	rank_rows(search);
	while (!isnan(beyond = run_rounds(search, budget, memory)) &&
		   vamana_postings_may_have_moved(search->postings))
		open_lists(search);
	return beyond;
}

void
vamana_sparse_search_report(const VamanaSparseSearch *search, VamanaScanWork *work)
{
	work->hops += search->hops;
	work->estimates += search->estimates;
}
