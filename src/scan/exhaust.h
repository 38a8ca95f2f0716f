/*
 * Measuring every row that a scan has left, in the table's order, where a row costs a fraction of
 * what it does by itself.  An exact scan does this from the start.
 */
#ifndef VAMANA_SCAN_EXHAUST_H
#define VAMANA_SCAN_EXHAUST_H

#include "pg/sorter.h"
#include "scan/candidates.h"
#include "scan/order.h"

/* Where the measured rows go: those within the limit, by their sort keys. */
typedef struct VamanaExhaustion
{
	const VamanaDistanceLimit *limit;
	const VamanaSortKey *sort;
	VamanaSorter *sorter;
} VamanaExhaustion;

typedef struct VamanaExhausted
{
	uint64 taken;	 /* from the candidates */
	uint64 gpu_rows; /* of those, measured by the service; they may yet prove not to be visible */
	uint64 cpu_rows; /* or found to be wanted, and measured here */
} VamanaExhausted;

/* Take all the remaining candidates, and measure them. */
extern VamanaExhausted vamana_exhaust(VamanaCandidates *candidates, const VamanaMeasure *measure,
									  bool uses_service, const VamanaExhaustion *exhaustion);

#endif
