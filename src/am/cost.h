/*
 * What the planner is told that a scan costs.
 */
#ifndef VAMANA_AM_COST_H
#define VAMANA_AM_COST_H

#include "nodes/pathnodes.h"

extern void vamana_cost_estimate(PlannerInfo *root, IndexPath *path, double loops, Cost *startup,
								 Cost *total, Selectivity *selectivity, double *correlation,
								 double *pages);

#endif
