/*
 * One query of a calibration: a vertex that is searched for as if it were not in the graph.
 */
#ifndef VAMANA_LINK_TRIAL_H
#define VAMANA_LINK_TRIAL_H

#include "storage/graph.h"

/* The search is resumed with a longer list in each step. */
#define VAMANA_TRIAL_STEPS 29

/* Thresholds of overlap are tallied in bins. */
#define VAMANA_BINS_PER_OVERLAP 4.0

typedef struct VamanaTrialStep
{
	uint32 bins; /* how many its overlap has reached, or 0 while the list is too short */
	float miss;	 /* the share of the nearest nodes that it had not found */
} VamanaTrialStep;

typedef struct VamanaTrial
{
	uint32 curves; /* how many it serves; 0 if no vertex was found for it */
	uint32 step_count;
	uint32 estimates;
	float distance_ratio;
	bool is_lost; /* the search never came to the vertex itself */
	VamanaTrialStep steps[VAMANA_CURVES][VAMANA_TRIAL_STEPS];
} VamanaTrial;

typedef struct VamanaTrialRunner VamanaTrialRunner;

extern uint32 vamana_trial_list(uint32 step);

/* For the graph's largest segment.  The runner lives in the current memory context. */
extern VamanaTrialRunner *vamana_trial_runner_create(VamanaGraph *graph);

/* Run the trial of this number, until each of the first `curves` has reached its top bin. */
extern void vamana_trial_run(VamanaTrialRunner *runner, uint32 number, uint32 curves,
							 const uint32 *tops, VamanaTrial *trial);

#endif
