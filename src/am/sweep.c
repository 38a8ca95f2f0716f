#include "postgres.h"

#include "miscadmin.h"

#include "am/sweep.h"

void
vamana_sweep_open(VamanaSweep *sweep, VamanaIndex *index, BufferAccessStrategy strategy)
{
	sweep->index = index;
	sweep->strategy = strategy;
	sweep->end = vamana_index_blocks(index);
	sweep->block = VAMANA_META_BLOCK;
	sweep->next = sweep->limit = 0;
	sweep->only_headers = false;
}

void
vamana_sweep_open_headers(VamanaSweep *sweep, VamanaIndex *index)
{
	vamana_sweep_open(sweep, index, GetAccessStrategy(BAS_BULKREAD));
	sweep->only_headers = true;
}

/* As vamana_page_copy(), but this touches a few of the page's cache lines and not all. */
static int
copy_headers(VamanaSweep *sweep)
{
	VamanaIndex *index = sweep->index;
	Buffer buffer =
		ReadBufferExtended(index->rel, MAIN_FORKNUM, sweep->block, RBM_NORMAL, sweep->strategy);
	char *from = PageGetContents(BufferGetPage(buffer));
	Size end = index->nodes_per_page * index->node_size;
	int kind;

	for (Size at = 0; at < end; at += index->node_size)
		__builtin_prefetch(from + at);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	kind = vamana_page_check(index, buffer);
	for (Size at = 0; at < end; at += index->node_size)
		memcpy(PageGetContents(sweep->copy.data) + at, from + at, sizeof(VamanaNode));
	UnlockReleaseBuffer(buffer);

	for (uint32 slot = 0; kind == VAMANA_NODE_PAGE && slot < index->nodes_per_page; slot++)
		(void) vamana_page_checked_node(index, sweep->copy.data,
										sweep->block * index->nodes_per_page + slot);
	return kind;
}

bool
vamana_sweep_page(VamanaSweep *sweep)
{
	uint32 per_page = sweep->index->nodes_per_page;

	if (sweep->block + 1 >= sweep->end)
		return false;
	CHECK_FOR_INTERRUPTS();
	sweep->block++;
	sweep->kind = sweep->only_headers ? copy_headers(sweep)
									  : vamana_page_copy(sweep->index, sweep->block,
														 sweep->strategy, sweep->copy.data);
	sweep->next = sweep->first = sweep->block * per_page;
	sweep->limit = sweep->first + (sweep->kind == VAMANA_NODE_PAGE ? per_page : 0);
	return true;
}

uint32
vamana_sweep_row(VamanaSweep *sweep)
{
	do
	{
		while (sweep->next < sweep->limit)
			if (vamana_node_row(vamana_sweep_node(sweep, sweep->next++)) != VAMANA_NO_ROW)
				return sweep->next - 1;
	} while (vamana_sweep_page(sweep));
	return VAMANA_NONE;
}
