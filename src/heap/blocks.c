#include "postgres.h"

#include "access/heapam.h"
#include "storage/bufmgr.h"

#include "heap/blocks.h"

int
vamana_block_offsets(Relation heap, BlockNumber block, OffsetNumber *offsets)
{
	Buffer buffer = ReadBuffer(heap, block);
	Page page = BufferGetPage(buffer);
	int count = 0;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (int offset = FirstOffsetNumber;
		 offset <= (int) Min(PageGetMaxOffsetNumber(page), MaxHeapTuplesPerPage); offset++)
		if (ItemIdIsNormal(PageGetItemId(page, offset)) ||
			ItemIdIsRedirected(PageGetItemId(page, offset)))
			offsets[count++] = offset;
	UnlockReleaseBuffer(buffer);
	return count;
}

OffsetNumber
vamana_block_root(Relation heap, BlockNumber block, OffsetNumber offset)
{
	Buffer buffer = ReadBuffer(heap, block);
	Page page = BufferGetPage(buffer);
	ItemId item = PageGetItemId(page, offset);
	OffsetNumber roots[MaxHeapTuplesPerPage];

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	if (ItemIdIsNormal(item) &&
		HeapTupleHeaderIsHeapOnly((HeapTupleHeader) PageGetItem(page, item)))
	{
		heap_get_root_tuples(page, roots);
		offset = roots[offset - 1];
	}
	UnlockReleaseBuffer(buffer);
	return offset;
}
