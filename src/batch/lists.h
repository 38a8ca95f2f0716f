/*
 * A queue of the lists that the resident graph has given, each of which waits to be *settled*: its
 * rows are looked up in the table, nearest first, as a scan's candidates are.
 */
#ifndef VAMANA_BATCH_LISTS_H
#define VAMANA_BATCH_LISTS_H

#include "batch/batch.h"

/* The second pass differs from the first only in its room.  The others serve deeper ranks. */
#define VAMANA_GRAPH_PASSES 4
#define VAMANA_FIRST_DEEPER_PASS 2

/* Queries that wait for a search. */
typedef struct VamanaWaiting
{
	VamanaQuery **queries;
	uint32 count;
} VamanaWaiting;

typedef struct VamanaLists VamanaLists;

/* A query whose list does not answer it is added to a later pass, if that could help. */
extern VamanaLists *vamana_lists_open(VamanaBatchSearch *batch, VamanaWaiting *waiting);

/* Room for the next list.  If the queue is full, its lists are settled first. */
extern VamanaFound *vamana_lists_room(VamanaLists *lists, uint32 width);

/* Add the list that is there, whose search served this rank.  Fails if a row cannot exist. */
extern bool vamana_lists_add(VamanaLists *lists, VamanaQuery *query, uint32 pass, uint32 rank,
							 VamanaFault *fault);

/* Settle a few lists, and leave no pin.  Returns false if there was none. */
extern bool vamana_lists_settle(VamanaLists *lists);

#endif
