/*
 * When a search has gone far enough for the recall that is asked for.  The index's calibration
 * gives the overlap at which it may stop.  That was measured with rows as queries, so a query that
 * is out of distribution must meet further conditions.  convergence.h defines the signs, and
 * docs/internals/recall.md says where the constants come from.
 */
#ifndef VAMANA_CORE_GOAL_H
#define VAMANA_CORE_GOAL_H

#include <math.h>
#include <stdbool.h>

#include "core/hash.h"

/* The list is taken to grow as this power of the overlap, within these bounds for one step. */
#define LIST_POWER 1.5
#define LEAST_STEP 1.2
#define LONGEST_STEP 3.0

/*
 * An out-of-distribution query needs more overlap, by its distance ratio and its ruggedness
 * squared.
 */
#define OVERLAP_PER_RUGGEDNESS 30
#define HIGHEST_RATIO 2
#define MOST_ADDED_OVERLAP 6

/* From this many times the usual distance ratio, it must also have stopped finding near rows. */
#define REMOTE_RATIO 2
#define REMOTE_STEP 1.5
#define LATE_PER_MISS 0.5

/* From this many times the safe list, a query is treated as any other, so its time is bounded. */
#define MOST_SAFE_LISTS 32

/* A query whose list is this many times the usual one lies among harder rows than most. */
#define HARD_LISTS 3

/* What the search for the rows up to some rank must reach. */
typedef struct VamanaGoal
{
	double miss; /* the share of those rows that may be missed, or 0 if any list will do */
	double overlap;
	double hard_overlap; /* for a query among harder rows */
	double usual_list;
	double safe_list; /* that gives the recall on most data */
	double usual_ratio;
	double lost_ratio; /* from which only a sweep will do, or NaN */
} VamanaGoal;

VAMANA_INLINE double
vamana_goal_overlap(const VamanaGoal *goal, double list_size)
{
	return list_size > HARD_LISTS * goal->usual_list ? fmax(goal->overlap, goal->hard_overlap)
													 : goal->overlap;
}

/* The list to try next, or 0 if the overlap is enough. */
VAMANA_INLINE double
vamana_list_for_overlap(double list_size, double overlap, double wanted)
{
	return overlap < wanted
			   ? list_size * fmin(fmax(pow(wanted / overlap, LIST_POWER), LEAST_STEP), LONGEST_STEP)
			   : 0;
}

/* Whether a search that has the overlap must have its distance ratio looked at. */
VAMANA_INLINE bool
vamana_goal_heeds_ratio(const VamanaGoal *goal, double list_size)
{
	return list_size < MOST_SAFE_LISTS * goal->safe_list;
}

/* The signs of a search whose distance ratio is above the usual one. */
typedef struct VamanaSigns
{
	double overlap;
	double ratio;
	double ruggedness;
	double late_share;
} VamanaSigns;

/* The list that such a search must try next, or 0. */
VAMANA_INLINE double
vamana_list_out_of_distribution(const VamanaGoal *goal, double list_size, VamanaSigns signs)
{
	double times = signs.ratio / goal->usual_ratio;
	double excess = fmax(fmin(signs.ratio, (double) HIGHEST_RATIO) - goal->usual_ratio, 0.0);
	double added = fmin(OVERLAP_PER_RUGGEDNESS * excess * signs.ruggedness * signs.ruggedness,
						(double) MOST_ADDED_OVERLAP);
	double least = goal->safe_list * fmin(times - 1, 1.0);
	double next = fmax(least > list_size ? fmax(least, list_size * LEAST_STEP) : 0,
					   vamana_list_for_overlap(list_size, signs.overlap,
											   vamana_goal_overlap(goal, list_size) + added));

	return times >= REMOTE_RATIO && signs.late_share > LATE_PER_MISS * goal->miss
			   ? fmax(next, list_size * REMOTE_STEP)
			   : next;
}

#endif
