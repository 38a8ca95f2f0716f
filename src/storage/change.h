/*
 * Changing nodes.  docs/internals/storage.md argues why each race is harmless.
 *
 * The caller of any of these holds no buffer lock.
 */
#ifndef VAMANA_STORAGE_CHANGE_H
#define VAMANA_STORAGE_CHANGE_H

#include "access/generic_xlog.h"

#include "storage/page.h"

/* An index's heavyweight locks are page locks.  Their numbers are only names, and mean no block. */
typedef enum VamanaLock
{
	VAMANA_INSERT_LOCK,
	VAMANA_RECODING_LOCK,
	VAMANA_LINK_LOCK, /* see link/link.h for these three */
	VAMANA_MERGE_LOCK,
	VAMANA_WORKER_LOCK,
	VAMANA_POSTINGS_LOCK /* see link/postings.h */
} VamanaLock;

/* Up to three node pages, locked exclusively, that will change in one WAL record. */
typedef struct VamanaChange
{
	VamanaIndex *index;
	GenericXLogState *xlog;
	int count;
	Buffer buffers[3];
	Page copies[3];
} VamanaChange;

/* Lock two node pages and begin their WAL record.  The blocks may be equal, or in any order. */
extern void vamana_change_begin(VamanaChange *change, VamanaIndex *index, BlockNumber one,
								BlockNumber other);

/* The same for the pages of up to three nodes. */
extern void vamana_change_begin_nodes(VamanaChange *change, VamanaIndex *index, const uint32 *nodes,
									  int count);

/* The writable copy of a node's record, which must lie on one of the change's pages. */
extern VamanaNode *vamana_change_node(VamanaChange *change, uint32 node);

/* Unlock the pages, and either keep what was written or drop it. */
extern void vamana_change_end(VamanaChange *change, bool keep);

/* Mark the start and the end of an insert.  Inserts do not wait for each other here. */
extern void vamana_enter_insert(VamanaIndex *index);
extern void vamana_leave_insert(VamanaIndex *index);

/* Wait until every insert that has begun has ended. */
extern void vamana_await_inserts(VamanaIndex *index);

/* Mark the time from when a job adds centres until it has written the codes that use them. */
extern void vamana_enter_recoding(VamanaIndex *index);
extern void vamana_leave_recoding(VamanaIndex *index);

/* Wait until every recoding that has begun has ended. */
extern void vamana_await_recoding(VamanaIndex *index);

#endif
