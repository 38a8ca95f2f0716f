/*
 * Reading many pages from disk at once.
 */
#ifndef VAMANA_PG_PREFETCH_H
#define VAMANA_PG_PREFETCH_H

#include "executor/instrument.h"
#include "storage/bufmgr.h"

/*
 * Have the pages of these blocks, which must exist, read together, so that reading each soon after
 * seldom waits for the disk.  No pin and no read of the server's is left on return.  `buffers` gets
 * the buffer that each page was seen in, or InvalidBuffer.  The caller holds no buffer lock.
 * strategy may be NULL.
 */
extern void vamana_prefetch_blocks(Relation rel, BufferAccessStrategy strategy,
								   const BlockNumber *blocks, uint32 count, Buffer *buffers);

/*
 * Tells whether a series of steps waits for a disk.  Pages that the kernel has cached come too
 * quickly for a prefetch to pay.  All zeros is a watch that has seen no step.
 */
typedef struct VamanaDiskWatch
{
	bool is_on_disk; /* once set, it stays so */
	uint64 steps;
	uint64 slow_steps;

	/* At the start of the present step. */
	instr_time start;
	int64 reads;
} VamanaDiskWatch;

extern void vamana_disk_watch_begin(VamanaDiskWatch *watch);
extern void vamana_disk_watch_end(VamanaDiskWatch *watch);

#endif
