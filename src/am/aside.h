/*
 * The lists of rows that have no place in the graph.
 */
#ifndef VAMANA_AM_ASIDE_H
#define VAMANA_AM_ASIDE_H

#include "access/genam.h"

#include "am/page.h"

#define VAMANA_ASIDE_PER_PAGE ((int) (VAMANA_PAGE_CAPACITY / sizeof(ItemPointerData)))

/* The rows on one page of a list. */
static inline int
vamana_aside_count(Page page)
{
	return (int) (vamana_page_used(page) / sizeof(ItemPointerData));
}

/* Add rows to a list, with a WAL record for each page.  Safe in parallel workers. */
extern void vamana_aside_add(VamanaIndex *index, VamanaAside list, const ItemPointerData *tids,
							 int count);

/* A place in a list, which holds no pin.  Rows added after it was opened may be missed. */
typedef struct VamanaAsideCursor
{
	VamanaAside list;
	BlockNumber next_block;
	BlockNumber block;
	int count;
	int position;
	ItemPointerData tids[VAMANA_ASIDE_PER_PAGE];
} VamanaAsideCursor;

extern void vamana_aside_open(const VamanaIndex *index, VamanaAside list,
							  VamanaAsideCursor *cursor);
extern bool vamana_aside_next_page(VamanaIndex *index, VamanaAsideCursor *cursor);
extern bool vamana_aside_next(VamanaIndex *index, VamanaAsideCursor *cursor, ItemPointerData *tid);

/* Remove the rows that the callback calls dead, and count those and the others in stats. */
extern void vamana_aside_delete(VamanaIndex *index, VamanaAside list,
								IndexBulkDeleteCallback is_dead, void *context,
								IndexBulkDeleteResult *stats);

#endif
