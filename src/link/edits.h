/*
 * Changing stored nodes' edges.
 */
#ifndef VAMANA_LINK_EDITS_H
#define VAMANA_LINK_EDITS_H

#include "core/edges.h"
#include "storage/page.h"

/*
 * Apply edits to those of their nodes that are still live, with a WAL record for each page.  Edits
 * of one page should be adjacent, and the caller holds no buffer lock.  Returns how many of the
 * nodes now have an edge to `watched`.
 */
extern uint32 vamana_apply_edits(VamanaIndex *index, const VamanaEdit *edits, uint32 count,
								 uint32 watched);

#endif
