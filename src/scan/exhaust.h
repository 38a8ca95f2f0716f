/*
 * Measuring every row that a scan has left, in the table's order, where a row costs a fraction of
 * what it does by itself.  An exact scan does this from the start.
 *
 * A row for which the rerank service gave only a lower bound is measured later, if the scan comes
 * near that bound.
 */
#ifndef VAMANA_SCAN_EXHAUST_H
#define VAMANA_SCAN_EXHAUST_H

#include "pg/sorter.h"
#include "scan/candidates.h"
#include "scan/order.h"

typedef struct VamanaExhaustion
{
	const VamanaMeasure *measure;
	const VamanaDistanceLimit *limit;
	const VamanaSortKey *sort;
	VamanaSorter *measured;	   /* the rows within the limit, by their sort keys */
	VamanaSorter *bounded;	   /* likewise by their lower bounds; NULL if there are none */
	VamanaSorted next_bounded; /* the first of those, taken from the sorter */
	uint64 refined;			   /* how many of them were measured */
} VamanaExhaustion;

typedef struct VamanaExhausted
{
	uint64 taken;	 /* from the candidates */
	uint64 gpu_rows; /* of those, measured by the service; they may yet prove not to be visible */
	uint64 cpu_rows; /* or found to be wanted, and measured here */
} VamanaExhausted;

/* What the arguments point to must last until it is closed. */
extern VamanaExhaustion vamana_exhaustion_open(const VamanaMeasure *measure,
											   const VamanaDistanceLimit *limit,
											   const VamanaSortKey *sort);

static inline bool
vamana_exhaustion_is_open(const VamanaExhaustion *exhaustion)
{
	return exhaustion->measured != NULL;
}

/* Add a row by its sort key, or by a lower bound if rows come nearest first. */
extern void vamana_exhaustion_put(VamanaExhaustion *exhaustion, double key, uint64 row,
								  bool is_bound);

/* Take all the remaining candidates, and measure them.  No row may be put afterwards. */
extern VamanaExhausted vamana_exhaust(VamanaExhaustion *exhaustion, VamanaCandidates *candidates,
									  bool uses_service);

/* Take the next row, which may not be visible.  Equal keys come in row order. */
extern bool vamana_exhaustion_next(VamanaExhaustion *exhaustion, VamanaSorted *item);

extern void vamana_exhaustion_close(VamanaExhaustion *exhaustion);

#endif
