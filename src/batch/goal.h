/*
 * The goal of a search that no scan steers.
 */
#ifndef VAMANA_BATCH_GOAL_H
#define VAMANA_BATCH_GOAL_H

#include "core/goal.h"
#include "scan/effort.h"

/* What vamana_effort_next_list() demands for the rows up to this rank. */
extern VamanaGoal vamana_effort_goal(const VamanaEffort *effort, double rank);

#endif
