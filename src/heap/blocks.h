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

/* The offset of the root of the HOT chain of a row version that a snapshot sees. */
extern OffsetNumber vamana_block_root(Relation heap, BlockNumber block, OffsetNumber offset);

#endif
