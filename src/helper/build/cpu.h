/*
 * What the files of the CPU back end share.
 */
#ifndef VAMANA_HELPER_BUILD_CPU_H
#define VAMANA_HELPER_BUILD_CPU_H

#include "helper/build/back_end.h"
#include "helper/pool.h"

#define VAMANA_CACHE_LINE 64

/* The squared distances from one row of a working copy to those of count nodes. */
typedef void VamanaMeasure(const VamanaWorking *working, uint32_t from, const uint32_t *nodes,
						   uint32_t count, float *distances);

/* The quickest that this processor has for a type; and one in plain C. */
extern VamanaMeasure *vamana_measure_for(VamanaWorkingType type);
extern VamanaMeasure vamana_measure_plainly;

/* The context of each is its job. */
extern VamanaTask vamana_cpu_split;
extern VamanaTask vamana_cpu_join;
extern VamanaTask vamana_cpu_search;
extern VamanaTask vamana_cpu_prune;
extern VamanaTask vamana_cpu_encode;

#endif
