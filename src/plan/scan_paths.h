/*
 * The hook that gives a table the paths of our scans which the planner would not make, or not
 * fully.
 */
#ifndef VAMANA_PLAN_SCAN_PATHS_H
#define VAMANA_PLAN_SCAN_PATHS_H

extern void vamana_hook_scan_paths(void);

#endif
