/*
 * The hook that lets a search drive a join, with the planner's own plan for that join as its
 * source.
 */
#ifndef VAMANA_PLAN_JOIN_PATHS_H
#define VAMANA_PLAN_JOIN_PATHS_H

extern void vamana_hook_join_paths(void);

#endif
