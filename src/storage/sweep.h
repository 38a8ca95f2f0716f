/*
 * A *sweep* reads every page after the metapage in block order, and gives a copy of each.  From
 * PostgreSQL 17 on it uses a read stream, which combines reads and on 18 makes them asynchronous.
 */
#ifndef VAMANA_STORAGE_SWEEP_H
#define VAMANA_STORAGE_SWEEP_H

#include "storage/page.h"

typedef enum VamanaSweepMode
{
	VAMANA_SWEEP_PAGES,
	VAMANA_SWEEP_HEADERS, /* only the VamanaNode of each record is copied, which is quicker */
	VAMANA_SWEEP_CODES,	  /* for vamana_sweep_buffer(), whose caller reads no edges */

	/*
	 * No pin is held between calls.  This is for a sweep that may pause, and for one whose ring
	 * also serves other reads: a ring drops any buffer that is pinned when it is due for reuse.
	 */
	VAMANA_SWEEP_UNPINNED
} VamanaSweepMode;

typedef struct VamanaSweep
{
	VamanaIndex *index;
	BufferAccessStrategy strategy;
	VamanaSweepMode mode;
	BlockNumber end;
	BlockNumber block;
	int kind;	  /* of the page in copy */
	uint32 first; /* the page's nodes run from this one */
	uint32 limit; /* to just before this one */
	uint32 next;

	struct ReadStream *stream;
	BlockNumber requested; /* the last block that was asked for */
	Buffer ahead;		   /* in a sweep of headers or codes, the next page */
	PGAlignedBlock copy;
} VamanaSweep;

/* Begin a sweep of the pages that exist now.  strategy may be NULL. */
extern void vamana_sweep_open(VamanaSweep *sweep, VamanaIndex *index, BufferAccessStrategy strategy,
							  VamanaSweepMode mode);

/* Before its first page: have a sweep read only this many, from the one after this block. */
extern void vamana_sweep_restrict(VamanaSweep *sweep, BlockNumber after, uint64 pages);

/* The strategy for a query's sweep: as for a table, a ring if the index is large, or else NULL. */
extern BufferAccessStrategy vamana_sweep_strategy(const VamanaIndex *index);

/* Release the pins of a sweep that has begun, and is not read to its end. */
extern void vamana_sweep_close(VamanaSweep *sweep);

/* Pin the next page, of whatever kind.  Returns InvalidBuffer after the last. */
extern Buffer vamana_sweep_buffer(VamanaSweep *sweep);

/* Copy the next page, of whatever kind.  Returns false after the last. */
extern bool vamana_sweep_page(VamanaSweep *sweep);

/* Go to the next node that holds a row, and return its number; VAMANA_NONE after the last. */
extern uint32 vamana_sweep_row(VamanaSweep *sweep);

static inline const VamanaNode *
vamana_sweep_node(VamanaSweep *sweep, uint32 node)
{
	return vamana_page_node(sweep->index, sweep->copy.data, node);
}

#endif
