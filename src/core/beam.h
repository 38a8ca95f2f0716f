/*
 * The beam schedule: how a search list of a given length lengthens as rows are taken, and when a
 * sweep is cheaper.  The scan follows it, and the planner uses it to predict the scan's cost.
 */
#ifndef VAMANA_CORE_BEAM_H
#define VAMANA_CORE_BEAM_H

#include <math.h>

#include "core/layout.h"

/*
 * How many standard errors a lower bound lies below its estimate.  A row below its lower bound may
 * be found too late.  That is as rare as a miss by the search; after a sweep, it should not happen
 * at all.  An exact scan uses a bound only to pass over a row beyond its limit on the distance.
 */
#define VAMANA_SEARCH_SIGMAS 2.5
#define VAMANA_SWEEP_SIGMAS 6.0
#define VAMANA_EXACT_SIGMAS 12.0

/* The largest of many estimates errs upwards, and each standard error more triples the reranks. */
#define VAMANA_MAXSIM_SWEEP_SIGMAS 3.0

/*
 * The first list serves this many rows, and the rest of it is a margin.  For the same recall, the
 * margin must grow as the square root of the rows.
 */
#define VAMANA_FIRST_ROWS 10

/* A place in the list costs as much as sweeping this many times `degree` nodes. */
#define VAMANA_SWEPT_PER_EDGE 2

/* Or as going straight to this many times `degree` of a filter's matches. */
#define VAMANA_MATCHES_PER_EDGE 0.5

/* A search that has cost this share of the alternative gives way if it is expected to cost more. */
#define VAMANA_GIVE_WAY_SHARE (1 / 8.0)

/* The list that a row of this rank, counted from 1, lies well inside. */
static inline double
vamana_list_for_rank(double first_list, double rank)
{
	return rank + fmax(first_list - VAMANA_FIRST_ROWS, 0) * sqrt(rank / VAMANA_FIRST_ROWS);
}

/* From this length on, reading every node page is cheaper.  An estimate of MaxSim takes far longer
 * than it does to reach the node, so there a sweep is no quicker than going to matches. */
static inline double
vamana_longest_list(double slots, const VamanaLayout *layout)
{
	return slots / layout->degree /
		   (layout->metric == VAMANA_MAXSIM ? VAMANA_MATCHES_PER_EDGE : VAMANA_SWEPT_PER_EDGE);
}

/* From this length on, going straight to the matches is. */
static inline double
vamana_longest_filtered_list(double matches, double degree)
{
	return matches / (degree * VAMANA_MATCHES_PER_EDGE);
}

#endif
