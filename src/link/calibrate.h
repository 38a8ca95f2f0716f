/*
 * Learning how much effort a recall takes in an index: see storage/calibration.h.
 */
#ifndef VAMANA_LINK_CALIBRATE_H
#define VAMANA_LINK_CALIBRATE_H

#include "storage/page.h"

/* Whether an index was never calibrated, or its largest segment has changed much since. */
extern bool vamana_calibration_is_due(const VamanaMeta *meta);

/* Calibrate an index if that is due. */
extern void vamana_calibrate(VamanaIndex *index);

/*
 * The same, by several processes that share a sample.  One of them prepares it, any of them run its
 * queries, and the first then stores the result.  That does not depend on who took part.
 */
typedef struct VamanaSample VamanaSample;

extern Size vamana_sample_size(void);
extern void vamana_sample_init(VamanaSample *sample);
extern void vamana_sample_run(VamanaSample *sample, const VamanaIndex *index);
extern void vamana_sample_store(VamanaSample *sample, VamanaIndex *index);

#endif
