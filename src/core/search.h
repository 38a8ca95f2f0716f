/*
 * A greedy search that can be resumed with a longer list.  search.c describes the algorithm.
 *
 * The graph may change under a search.  An edge to a free slot, or to one now used on another level
 * or for a duplicate, is passed over.  A dead node is expanded, and its successor too if it has
 * one, but it takes no place in a list.
 */
#ifndef VAMANA_CORE_SEARCH_H
#define VAMANA_CORE_SEARCH_H

#include "core/frontier.h"
#include "core/idset.h"
#include "core/probe.h"

/* About how much memory a search takes for each of its estimates. */
#define VAMANA_BYTES_PER_ESTIMATE 128

#define VAMANA_MOST_DEFERRED 64

typedef enum VamanaCandidateState
{
	VAMANA_CANDIDATE_UNREAD = 0,
	VAMANA_CANDIDATE_READ,
	VAMANA_CANDIDATE_VOTED, /* it has only voted for its neighbours */
	VAMANA_CANDIDATE_EXPANDED
} VamanaCandidateState;

/*
 * A node that a search may expand.  Until the node is read, its estimate comes from an optimistic
 * read, and so may only steer the search.
 */
typedef struct VamanaCandidateNode
{
	double distance;
	double lower_bound; /* NaN for a router, and once the node is read */
	uint32_t node;
	uint8_t level;
	uint8_t state; /* a VamanaCandidateState */
} VamanaCandidateNode;

/* A live vertex as the search read it, which waits to be emitted. */
typedef struct VamanaVisitedNode
{
	double lower_bound;
	uint64_t row;
	uint64_t digest; /* a search leaves this 0 */
	uint32_t node;
	uint32_t version;
	uint32_t next;
	bool rejected; /* its own row fails the search's filter */
} VamanaVisitedNode;

typedef struct VamanaSearchLevel
{
	VamanaFrontier frontier;

	/*
	 * The live nodes that were expanded, nearest first.  An id is a place in the search's
	 * candidates.  The *list* is the first list_size of them.
	 */
	VamanaKeyed *nearest;
	uint32_t count;
	uint32_t capacity;
	uint32_t list_size;
} VamanaSearchLevel;

static inline uint32_t
vamana_list_length(const VamanaSearchLevel *level)
{
	return level->count < level->list_size ? level->count : level->list_size;
}

typedef struct VamanaSearch
{
	VamanaStore *store;
	VamanaProbe *probe;
	VamanaProbe *found; /* the nearest node, in the test for a local minimum */
	double sigmas;
	uint32_t top_level;

	uint32_t excluded; /* a node that is passed over as if its slot were free, or VAMANA_NONE */

	/* So are the nodes within this squared distance of the probe's point, if it is not 0. */
	double excluded_within;
	bool has_met_excluded;

	/* An optional filter on each vertex's own row.  A rejected vertex still steers the search. */
	bool (*rejects)(void *context, const VamanaNode *record);
	void *context;

	VamanaIdSet seen;
	VamanaCandidateNode *candidates;
	uint32_t estimates; /* the number of candidates */
	uint32_t candidate_capacity;
	VamanaVisitedNode *visited; /* those not yet emitted */
	uint32_t visited_count;
	uint32_t visited_capacity;
	uint32_t hops;
	VamanaSearchLevel levels[VAMANA_MAX_LEVEL + 1];

	/* Nodes that are yet to be put among the nearest of the level that is being searched. */
	VamanaKeyed deferred[VAMANA_MOST_DEFERRED];
	uint32_t deferred_count;

	/* How much of the list is expanded in full: see vamana_search_rows().  0 is all of it. */
	uint32_t core_size;
	uint64_t *votes;

	VamanaNode *expanded; /* the record that was read last */
	char *records;		  /* scratch for at least `degree` headers with their codes */
	uint32_t record_capacity;

	/* The nodes that wait for an estimate, and where their records probably lie. */
	uint32_t fresh[VAMANA_MAX_READ];
	const VamanaNode *places[VAMANA_MAX_READ];
	uint32_t fresh_count;
	uint32_t fresh_hops; /* the expansions that found them */
} VamanaSearch;

/*
 * With sigmas 0, a search ranks nodes by vamana_probe_graph_distance(), as linking needs.
 * Otherwise it ranks by the operator, with lower bounds of that many standard errors, as a scan
 * needs.  The caller sets search->probe before each start.
 */
extern VamanaSearch *vamana_search_create(VamanaStore *store, double sigmas);

/* Forget the last search, and begin at `node`, which may be VAMANA_NONE. */
extern void vamana_search_start(VamanaSearch *search, uint32_t node, uint32_t level);

/* Have the search expand this vertex when it resumes, unless it has met it. */
extern void vamana_search_enter(VamanaSearch *search, uint32_t node);

/*
 * Search until a level has converged with a full list of this size.  Returns false if the level
 * runs out of nodes first, or the search exceeds max_estimates.
 */
extern bool vamana_search_run(VamanaSearch *search, uint32_t level, uint32_t list_size,
							  uint32_t max_estimates);

/*
 * A scan's vamana_search_run() on level 0, with about the recall of a list of this size.
 *
 * A near node is the neighbour of several near nodes, where a far one seldom is of two.  So the
 * list is made longer, and only its *core*, the nearest nodes, is expanded in full.  The others
 * only vote for their neighbours, and it takes two votes to get a node estimated.  That reads a
 * third fewer records.
 */
extern bool vamana_search_rows(VamanaSearch *search, uint32_t list_size, uint32_t max_estimates);

/*
 * The distance of the farthest of a level's `size` nearest nodes, or minus infinity if it has none.
 */
static inline double
vamana_level_edge(const VamanaSearchLevel *level, uint32_t size)
{
	size = size < level->count ? size : level->count;
	return size > 0 ? level->nearest[size - 1].key : -INFINITY;
}

/* The distance of the farthest node in a level's list. */
static inline double
vamana_search_horizon(const VamanaSearch *search, uint32_t level)
{
	return vamana_level_edge(&search->levels[level], search->levels[level].list_size);
}

/*
 * After vamana_search_rows(), pass to `take` each live vertex whose lower bound is at most `limit`,
 * unless it was passed before.  Returns the least lower bound of those that remain.
 */
extern double vamana_search_emit(VamanaSearch *search, double limit,
								 void (*take)(void *context, const VamanaVisitedNode *vertex));

/*
 * A limit for vamana_search_emit(), half way from the core's edge to the horizon.  It seldom admits
 * too few vertices for the rows wanted, and the horizon admits all that matter.
 */
static inline double
vamana_search_near_limit(const VamanaSearch *search)
{
	return vamana_level_edge(&search->levels[0], search->core_size) / 2 +
		   vamana_search_horizon(search, 0) / 2;
}

/* Write a level's list as (distance, node), nearest first, and return its length. */
extern uint32_t vamana_search_nearest(const VamanaSearch *search, uint32_t level,
									  VamanaKeyed *nearest);

#endif
