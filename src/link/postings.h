/*
 * Adding the postings of sparse vectors (core/posting.h) to their trees, as rows are linked.
 */
#ifndef VAMANA_LINK_POSTINGS_H
#define VAMANA_LINK_POSTINGS_H

#include "storage/page.h"

/*
 * The holder of the *postings lock* alone changes the trees of a sparse index's postings, or takes
 * rows out of its nodes.  So no posting is added for a row that is gone.  The holder waits for no
 * other lock of the index.  In any other index, these do nothing.
 */
extern void vamana_lock_postings(const VamanaIndex *index);
extern void vamana_unlock_postings(const VamanaIndex *index);

/*
 * Add those of the pending rows up to a generation that has ended.  The caller has the link lock.
 * After a failure this is repeated, and a posting may then be in two trees until they are merged.
 */
extern void vamana_post_pending(VamanaIndex *index, uint32 last_generation);

#endif
