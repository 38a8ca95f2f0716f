/*
 * Signs of how far a scan's search has converged, from which its recall can be told.
 *
 * A near node is missed only if hardly any node with an edge to it was expanded.  So the main sign
 * is the *overlap*: how many of a near node's neighbours the search has expanded.  It needs no
 * scale of distances, and so means the same for every query and metric.
 *
 * The other signs are for a query that is out of distribution, whose nearest rows lie scattered
 * over the graph.
 */
#ifndef VAMANA_CORE_CONVERGENCE_H
#define VAMANA_CORE_CONVERGENCE_H

#include "core/search.h"

/* A search as it was last inspected.  All zeros is one that was not. */
typedef struct VamanaConvergence
{
	VamanaSearch *search;

	/* Its list, nearest first.  An id is a place in its candidates. */
	const VamanaKeyed *nearest;
	uint32_t count;

	VamanaIdSet expanded;
	char *records;
} VamanaConvergence;

/* Look at a search for which vamana_search_rows() has just returned true. */
extern void vamana_convergence_inspect(VamanaConvergence *convergence, VamanaSearch *search);

/* The mean overlap of the nodes up to this rank.  It grows without bound as the list does. */
extern double vamana_overlap(VamanaConvergence *convergence, uint32_t rank);

/* The nearest nodes' squared distance from the query, over that from their own neighbours. */
extern double vamana_distance_ratio(VamanaConvergence *convergence);

/* From 0 to 1: how much of the way from the nearest nodes' distance to that of any row one edge
 * undoes. */
extern double vamana_ruggedness(VamanaConvergence *convergence);

/* The share of the nodes up to this rank that the later half of the search has found. */
extern double vamana_late_share(const VamanaConvergence *convergence, uint32_t rank);

#endif
