/*
 * Greedy search that can be resumed with a longer list.
 *
 * Each level has a list of the nearest live nodes that were expanded, and has converged when no
 * node on its frontier is nearer than the list's last.  Expanding a router also puts the node below
 * it on that level's frontier.  Dead nodes are expanded, but take no place in a list.
 *
 * The levels above the one wanted get short lists, and longer ones only if the search looks lost.
 *
 * The graph may change under a search.  An edge that leads to a free slot, or to one now used on
 * another level or for a member, is passed over.
 */
#ifndef VAMANA_CORE_SEARCH_H
#define VAMANA_CORE_SEARCH_H

#include "core/heap.h"
#include "core/idset.h"
#include "core/probe.h"

/* A node as a search saw it. */
typedef struct VamanaSighting
{
	double floor; /* only in a search by operator */
	uint64_t row;
	uint32_t node;
	uint32_t version;
	uint32_t link;
	uint8_t level;
	bool live;
	bool rejected; /* its own row fails the search's filter */
} VamanaSighting;

/* In these heaps an id is a place in the search's sightings. */
typedef struct VamanaSearchLevel
{
	VamanaHeap frontier;
	VamanaHeap list;   /* keys negated, so that the farthest is first */
	VamanaHeap beyond; /* live and expanded, but not near enough for the list */
} VamanaSearchLevel;

typedef struct VamanaSearch
{
	VamanaStore *store;
	VamanaProbe *probe;
	VamanaProbe *found; /* for judging what was found */
	double sigmas;
	uint32_t top_level;

	/* While this is set, the search stops as soon as it sees a head that may be at the probe. */
	bool seeks_twin;
	uint32_t twin; /* that head, or VAMANA_NONE */

	/* If set, this judges each head's own row.  A head that it rejects still steers the search. */
	bool (*rejects)(void *context, const VamanaNode *record);
	void *context;

	VamanaIdSet seen;
	VamanaSighting *sightings;
	uint32_t sighting_count;
	uint32_t sighting_capacity;
	uint32_t hops;
	VamanaNode *expanded;
	char *records;
	VamanaSearchLevel levels[VAMANA_MAX_LEVEL + 1];
} VamanaSearch;

/*
 * With sigmas 0, nodes are ranked by vamana_probe_graph_distance(); otherwise by
 * vamana_probe_estimate().  The caller sets search->probe before each start.
 */
extern VamanaSearch *vamana_search_create(VamanaStore *store, double sigmas);

/* Forget the last search, and begin at a node.  That may be VAMANA_NONE. */
extern void vamana_search_start(VamanaSearch *search, uint32_t node, uint32_t level);

/*
 * Go on until a level has converged with a full list of this size.  Returns false if the level ran
 * out of nodes first, if more than max_sightings were seen, or if the twin that was sought was.
 */
extern bool vamana_search_run(VamanaSearch *search, uint32_t level, uint32_t list_size,
							  uint32_t max_sightings);

/* The distance of the last node in a list that is not empty. */
static inline double
vamana_search_horizon(const VamanaSearch *search, uint32_t level)
{
	return -vamana_heap_least(&search->levels[level].list);
}

/*
 * After a run on level 0, pass to `take` each head with rows that may lie within the list, unless
 * it was passed before.  Most that a search sees never do.  Returns a floor under the others.
 */
extern double vamana_search_harvest(VamanaSearch *search,
									void (*take)(void *context, const VamanaSighting *head));

/* Write a level's list as (distance, node), nearest first, and return its length. */
extern uint32_t vamana_search_nearest(const VamanaSearch *search, uint32_t level,
									  VamanaKeyed *nearest);

#endif
