/*
 * Going through the rows that a source has found.  A row whose node is known is scored by its code.
 * Any other is tested and measured in the table, which takes ten times as long or more.
 */
#ifndef VAMANA_SCAN_NARROW_H
#define VAMANA_SCAN_NARROW_H

#include "filter/matches.h"
#include "scan/source.h"

typedef struct VamanaNarrowing
{
	VamanaTids tids;
	const VamanaMeasure *measure;

	/* The rows to leave out, in order. */
	const uint64 *taken;
	uint32 taken_count;

	/*
	 * For a row with a node, which may fail the filter; and for one that was measured, and passes.
	 */
	VamanaVisit score;
	void (*measured)(void *context, uint64 row, double key);
	void *context;
} VamanaNarrowing;

/* Pass on each of the rows that is in the index's graph, and return how many TIDs there were. */
extern uint64 vamana_narrow(const VamanaNarrowing *narrowing, VamanaIndex *index);

#endif
