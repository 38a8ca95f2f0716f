/*
 * The rows of a heap's block, by the TIDs that an index has for them.
 */
#ifndef VAMANA_HEAP_BLOCKS_H
#define VAMANA_HEAP_BLOCKS_H

#include "storage/block.h"
#include "storage/off.h"
#include "utils/relcache.h"

/* Write the offsets of all that may be rows, and return their count. */
extern int vamana_block_offsets(Relation heap, BlockNumber block, OffsetNumber *offsets);

/*
 * Replace the offsets of row versions that a snapshot sees with those of their HOT chains' roots,
 * and leave them in order.
 */
extern void vamana_block_roots(Relation heap, BlockNumber block, OffsetNumber *offsets, int count);

#endif
