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
	for (OffsetNumber offset = FirstOffsetNumber;
		 offset <= Min(PageGetMaxOffsetNumber(page), MaxHeapTuplesPerPage); offset++)
		if (ItemIdIsNormal(PageGetItemId(page, offset)) ||
			ItemIdIsRedirected(PageGetItemId(page, offset)))
			offsets[count++] = offset;
	UnlockReleaseBuffer(buffer);
	return count;
}

static int
compare_offsets(const void *a, const void *b)
{
	return *(const OffsetNumber *) a - *(const OffsetNumber *) b;
}

void
vamana_block_roots(Relation heap, BlockNumber block, OffsetNumber *offsets, int count)
{
	Buffer buffer = ReadBuffer(heap, block);
	Page page = BufferGetPage(buffer);
	OffsetNumber roots[MaxHeapTuplesPerPage];
	bool has_chain = false;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (int i = 0; i < count && !has_chain; i++)
	{
		ItemId item = PageGetItemId(page, offsets[i]);

		has_chain = ItemIdIsNormal(item) &&
					HeapTupleHeaderIsHeapOnly((HeapTupleHeader) PageGetItem(page, item));
	}
	if (has_chain)
		heap_get_root_tuples(page, roots);
	UnlockReleaseBuffer(buffer);
	if (!has_chain)
		return;
	for (int i = 0; i < count; i++)
		offsets[i] = roots[offsets[i] - 1];
	qsort(offsets, count, sizeof(OffsetNumber), compare_offsets);
}
