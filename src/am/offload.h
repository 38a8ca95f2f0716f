/*
 * Asking the rerank service for a scan's distances.
 *
 * The service only saves work.  It bounds each distance tightly, and the scan calls the operator
 * wherever the bounds leave an order in doubt, so the rows are the same on either device.
 */
#ifndef VAMANA_AM_OFFLOAD_H
#define VAMANA_AM_OFFLOAD_H

#include "am/rows.h"

/* The most rows in one call of vamana_offload_measure(). */
#define VAMANA_OFFLOAD_MAX_ROWS 1024

typedef struct VamanaOffloadRow
{
	uint64 row;
	uint32 node; /* with version, names the row's value for as long as the index lasts */
	uint32 version;
	uint32 tag; /* the caller's own */
	double low; /* out: the operator's result is certain to lie in [low, high] */
	double high;
} VamanaOffloadRow;

/*
 * Whether a scan that has reranked this many rows so far should ask the service for its next ones.
 * Cheap, and starts nothing.
 */
extern bool vamana_offload_wanted(const VamanaIndex *index, uint64 reranked);

/*
 * Bound the distances from query (the value's floats, not its point) to a batch of rows, which need
 * not be visible.  Moves the rows that got finite bounds to the front, nearest first, and returns
 * how many they are; the others may be overwritten.  Holds no request, pin or lock on return.
 *
 * If the service fails, raises an error under rerank_device = gpu, and otherwise returns -1.
 */
extern int vamana_offload_measure(const VamanaIndex *index, VamanaRows *rows, const float *query,
								  VamanaOffloadRow *batch, int count);

/* Count rows that a scan reranked by itself, for vamana_gpu_status. */
extern void vamana_offload_count_local(uint64 rows);

#endif
