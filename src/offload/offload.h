/*
 * Asking the rerank service for a scan's distances.
 *
 * The service only saves work: it gives the operator's own results, or under MaxSim certain lower
 * bounds on them, so a scan returns the same rows in the same order on either device.
 */
#ifndef VAMANA_OFFLOAD_OFFLOAD_H
#define VAMANA_OFFLOAD_OFFLOAD_H

#include "core/fault.h"
#include "heap/measure.h"

/* The most rows in one call of vamana_offload_measure(). */
#define VAMANA_OFFLOAD_MAX_ROWS 1024

/*
 * Under auto, a scan that reranks this many rows saves several round trips' time in TOAST reads.  A
 * top-10 query stops short of it.
 */
#define VAMANA_DEEP_SCAN_ROWS 40

typedef struct VamanaOffloadRow
{
	uint64 row;
	uint32 node; /* with version, names the row's value for as long as the index lasts */
	uint32 version;
	uint32 id;		 /* for the caller */
	double distance; /* NaN unless the service has measured it */
} VamanaOffloadRow;

/* Whether the service's distances are only lower bounds, though close ones. */
static inline bool
vamana_offload_bounds(const VamanaIndex *index)
{
	return index->meta.layout.metric == VAMANA_MAXSIM;
}

/*
 * Whether a scan that is expected to rerank this many more rows should ask the service for them.
 * Starts nothing.
 */
extern bool vamana_offload_wanted(const VamanaIndex *index, uint64 expected);

/*
 * Measure a batch of rows, which need not be visible.  Some may be left without a distance.
 * Holds no request, pin or lock on return.
 *
 * If the service fails, raises an error under rerank_device = gpu, and otherwise returns false.
 * It also returns false for a query that does not fit a request.
 */
extern bool vamana_offload_measure(const VamanaMeasure *measure, VamanaOffloadRow *batch,
								   int count);

/* Count rows that a scan reranked by itself, for vamana_gpu_status. */
extern void vamana_offload_count_local(uint64 rows);

/* Raise an error under rerank_device = gpu, and otherwise only log it. */
extern void vamana_offload_report_failure(const VamanaFault *fault);

#endif
