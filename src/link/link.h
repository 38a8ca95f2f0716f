/*
 * Linking: giving pending nodes their edges, and merging segments so that they stay few.
 *
 * Three locks of an index share out the work.  The holder of the *link lock* may take the pending
 * nodes, and any segment that is not claimed.  The holder of the *merge lock* may take the claimed
 * ones, and claims more only while it has the link lock too.  So a long merge or VACUUM does not
 * hold up new rows.  Each background worker shares the *worker lock*, and exits if another waits
 * for it.
 */
#ifndef VAMANA_LINK_LINK_H
#define VAMANA_LINK_LINK_H

#include "storage/page.h"

/* A worker is started for this many pending slots. */
#define VAMANA_LEAST_BATCH 1024

/* With this many, inserts wait until they are linked. */
#define VAMANA_MOST_PENDING (1 << 18)

/* Whether there are enough pending nodes for a worker. */
extern bool vamana_linking_is_due(const VamanaMeta *meta);

/* Whether segments should be merged, and no process has the merge lock. */
extern bool vamana_merge_is_due(const VamanaIndex *index);

/* Take the link lock.  Unless told to wait, return false if another process has it. */
extern bool vamana_lock_linking(Relation rel, bool waits);
extern void vamana_unlock_linking(Relation rel);

typedef enum VamanaLinkRole
{
	VAMANA_LINK_ALL,
	VAMANA_LINK_AS_WORKER,	  /* leave a small batch, and keep the job of pending nodes short */
	VAMANA_LINK_PENDING_ALONE /* take no more time than is needed to end the backlog */
} VamanaLinkRole;

/*
 * Link the pending nodes, and then do a merge if one is due.  The caller has the link lock, which
 * is released.
 */
extern void vamana_link(Relation rel, VamanaLinkRole role, BufferAccessStrategy strategy);

/* Take over from the index's workers, and link every node that is pending now. */
extern void vamana_flush(Relation rel);

/*
 * For VACUUM: link the pending nodes, and claim every segment.  Returns the last generation whose
 * nodes are the caller's to change, until it releases them.
 */
extern uint32 vamana_claim_segments(VamanaIndex *index);

/* Make one new graph of the claimed segments' live nodes.  Returns false if the engine failed. */
extern bool vamana_rebuild_claimed(VamanaIndex *index, uint32 last_generation);

/* End the claim, given each claimed segment's count of vertices, and that of the nodes removed.
 * Segments with no entry are dropped.
 */
extern void vamana_release_segments(VamanaIndex *index, uint32 last_generation,
									const uint32 *vertices, uint64 removed);

#endif
