/*
 * The lists of rows that have no place in the graph.
 */
#ifndef VAMANA_AM_ASIDE_H
#define VAMANA_AM_ASIDE_H

#include "am/page.h"

#define VAMANA_ASIDE_PER_PAGE ((int) (VAMANA_PAGE_CAPACITY / sizeof(ItemPointerData)))

/* Add rows to a list, with a WAL record for each page.  Safe in parallel workers. */
extern void vamana_aside_add(VamanaIndex *index, VamanaAside list, const ItemPointerData *tids,
							 int count);

#endif
