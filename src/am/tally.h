/*
 * How deep in a search's list a filter's matches lie.
 *
 * A row is found as reliably as its rank among all heads allows, so the heads that the filter
 * rejects lengthen the list just as those do whose rows are returned.
 */
#ifndef VAMANA_AM_TALLY_H
#define VAMANA_AM_TALLY_H

#include "core/heap.h"

typedef struct VamanaTally
{
	VamanaHeap uncounted; /* by floor; the id is 1 for a head that may hold a match */
	uint64 matches;		  /* among those counted */
	uint64 rejected;
	uint64 heads; /* counted or not */
	uint64 matching_heads;
} VamanaTally;

static inline void
vamana_tally_clear(VamanaTally *tally)
{
	*tally = (VamanaTally){
		.uncounted = {.items = tally->uncounted.items, .capacity = tally->uncounted.capacity}};
}

static inline void
vamana_tally_add(VamanaStore *store, VamanaTally *tally, double floor, bool matches)
{
	vamana_heap_push(store, &tally->uncounted, floor, matches);
	tally->heads++;
	tally->matching_heads += matches;
}

/* The rank among all heads of the match of this rank; the least it can be, if that is not found. */
static inline double
vamana_tally_rank(VamanaTally *tally, uint64 rank)
{
	while (tally->matches < rank && tally->uncounted.count > 0)
	{
		if (vamana_heap_pop(&tally->uncounted).id)
			tally->matches++;
		else
			tally->rejected++;
	}
	return (double) (rank + tally->rejected);
}

/* The share of the heads near the query that match, beginning from that of all rows. */
static inline double
vamana_tally_share(const VamanaTally *tally, double overall)
{
	return overall * (double) (tally->matching_heads + 1) / (overall * (double) tally->heads + 1);
}

#endif
