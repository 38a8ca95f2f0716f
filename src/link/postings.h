/*
 * Adding the postings of sparse vectors (core/posting.h) to their trees, as rows are linked.
 */
#ifndef VAMANA_LINK_POSTINGS_H
#define VAMANA_LINK_POSTINGS_H

#include "storage/page.h"

/*
 * Add those of the pending rows up to a generation that has ended.  The caller has the link lock.
 * After a failure this is repeated, and a posting may then be in two trees until they are merged.
 */
extern void vamana_post_pending(VamanaIndex *index, uint32 last_generation);

#endif
