/*
 * An index's pages as the store that search and prune read from.
 */
#ifndef VAMANA_STORAGE_GRAPH_H
#define VAMANA_STORAGE_GRAPH_H

#include "core/store.h"
#include "storage/page.h"

/* Room on the stack for any one record. */
typedef union VamanaRecordRoom
{
	VamanaNode node;
	char bytes[VAMANA_PAGE_CAPACITY];
} VamanaRecordRoom;

typedef struct VamanaGraph
{
	VamanaStore store; /* first, so that the callbacks can find the rest */
	VamanaIndex index;
	MemoryContext memory; /* what the store allocates from; may be replaced before it does */
	uint32 centre;		  /* the one in centre_point, or VAMANA_NONE */
	uint32 change_epoch;  /* the metapage's when that was read */
	float *centre_point;
} VamanaGraph;

/*
 * The graph, and all that is allocated through its store, lives in the current memory context.
 * Reading takes one buffer lock at a time and checks for interrupts, so the caller must hold none.
 */
extern VamanaGraph *vamana_graph_open(Relation rel);

#endif
