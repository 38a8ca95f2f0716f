/*
 * What the planner is told that a scan costs.
 */
#ifndef VAMANA_PLAN_COST_H
#define VAMANA_PLAN_COST_H

#include "nodes/pathnodes.h"

#include "plan/pushdown.h"

extern void vamana_cost_estimate(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
								 Cost *total, Selectivity *selectivity, double *correlation,
								 double *pages);

/* What a scan would take if its plan's filter kept every row.  The times are in microseconds. */
typedef struct VamanaScanTimes
{
	double wanted; /* rows that the query takes, or 0 if it is exact */
	double rows;   /* in the index, that pass the conditions on its columns */
	double search_us;
	double row_us;		/* to find one more row, and look it up in the table */
	double distance_us; /* to measure a row */
} VamanaScanTimes;

extern VamanaScanTimes vamana_scan_times(PlannerInfo *root, const IndexPath *path);

/* The cost of an exact scan that has a limit on its distance.  `rival` may be NULL. */
extern Cost vamana_radius_cost(PlannerInfo *root, const IndexPath *path,
							   const VamanaClauses *clauses, const Path *rival);

extern Cost vamana_cost_of_us(double microseconds);

/* Whether a path is a scan of one of our indexes. */
static inline bool
vamana_is_our_path(const Path *path)
{
	return IsA(path, IndexPath) &&
		   ((const IndexPath *) path)->indexinfo->amcostestimate == vamana_cost_estimate;
}

#endif
