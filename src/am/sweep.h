/*
 * Reading every node page in block order, from a copy, so that no pin is held between calls.
 */
#ifndef VAMANA_AM_SWEEP_H
#define VAMANA_AM_SWEEP_H

#include "am/page.h"

/* How many pages ahead a sweep of headers looks. */
#define VAMANA_SWEEP_AHEAD 2

typedef struct VamanaSweep
{
	VamanaIndex *index;
	BufferAccessStrategy strategy;
	bool only_headers;
	BlockNumber end;
	BlockNumber block;
	int kind;	  /* of the page in copy */
	uint32 first; /* the page's nodes run from this one */
	uint32 limit; /* up to this one */
	uint32 next;
	Buffer ahead[VAMANA_SWEEP_AHEAD]; /* guesses, which are not pinned */
	PGAlignedBlock copy;
} VamanaSweep;

/* Pages that are added from now on are left out.  strategy may be NULL. */
extern void vamana_sweep_open(VamanaSweep *sweep, VamanaIndex *index,
							  BufferAccessStrategy strategy);

/* A quicker one, through a ring of buffers, that has only the VamanaNode of each record. */
extern void vamana_sweep_open_headers(VamanaSweep *sweep, VamanaIndex *index);

/* Go to the next page after the metapage.  One of another kind has no nodes. */
extern bool vamana_sweep_page(VamanaSweep *sweep);

/* Or go to the next node that holds a row, and return its number; VAMANA_NONE after the last. */
extern uint32 vamana_sweep_row(VamanaSweep *sweep);

static inline const VamanaNode *
vamana_sweep_node(VamanaSweep *sweep, uint32 node)
{
	return vamana_page_node(sweep->index, sweep->copy.data, node);
}

#endif
