/*
 * Having the rerank service compare a MaxSim query with all of an index's resident rows.  A GPU
 * reads those far sooner than the CPU searches the graph.
 */
#ifndef VAMANA_OFFLOAD_NEAREST_H
#define VAMANA_OFFLOAD_NEAREST_H

#include "core/heap.h"
#include "storage/page.h"

/* Each linked node that has a row is among `nearest` or `missing`, or lies beyond `cutoff`. */
typedef struct VamanaNearest
{
	VamanaKeyed *nearest; /* certain lower bounds, and their nodes */
	uint32 nearest_count;
	uint32 *missing; /* the service has no bound for these nodes */
	uint32 missing_count;
	double cutoff;
} VamanaNearest;

/* Whether the service runs, and is thought to hold most of a MaxSim index. */
extern bool vamana_nearest_is_wanted(const VamanaIndex *index);

/*
 * Find about `width` nearest of the nodes up to the index's linked generation, in the current
 * memory context.  Returns false where the search of the graph, which takes so many estimates,
 * would be quicker.  A failure of the service is handled as by vamana_offload_measure().
 */
extern bool vamana_offload_nearest(VamanaIndex *index, Datum query, uint32 width, double estimates,
								   VamanaNearest *found);

#endif
