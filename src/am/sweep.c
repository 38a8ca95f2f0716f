#include "postgres.h"

#include "executor/instrument.h"
#include "miscadmin.h"
#include "pgstat.h"

#include "am/buffers.h"
#include "am/compat.h"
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
	memset(sweep->ahead, InvalidBuffer, sizeof(sweep->ahead));
}

/* Start the cache misses of a later page, and note where it seems to be. */
static void
look_ahead(VamanaSweep *sweep)
{
	VamanaIndex *index = sweep->index;
	BlockNumber block = sweep->block + VAMANA_SWEEP_AHEAD;
	const char *records;

	if (block >= sweep->end)
		return;
	records = (const char *) vamana_locate_node(index, block * index->nodes_per_page);
	if (!records)
		return;
	sweep->ahead[block % VAMANA_SWEEP_AHEAD] = (Buffer) ((records - BufferBlocks) / BLCKSZ + 1);
	for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
		__builtin_prefetch(records + slot * index->node_size, 0, 2);
	__builtin_prefetch(records + VAMANA_PAGE_CAPACITY, 0, 2);
}

/* While pages come from the file, the system's own read-ahead does better than ours. */
static Buffer
pin_page(VamanaSweep *sweep)
{
	Relation rel = sweep->index->rel;
	Buffer buffer = sweep->ahead[sweep->block % VAMANA_SWEEP_AHEAD];
	int64 reads = pgBufferUsage.shared_blks_read;

	sweep->ahead[sweep->block % VAMANA_SWEEP_AHEAD] = InvalidBuffer;
	if (buffer != InvalidBuffer &&
		ReadRecentBuffer(vamana_locator(rel), MAIN_FORKNUM, sweep->block, buffer))
	{
		pgstat_count_buffer_read(rel);
		pgstat_count_buffer_hit(rel);
	}
	else
		buffer = ReadBufferExtended(rel, MAIN_FORKNUM, sweep->block, RBM_NORMAL, sweep->strategy);
	if (pgBufferUsage.shared_blks_read == reads)
		look_ahead(sweep);
	return buffer;
}

/* As vamana_page_copy(), but this touches a few of the page's cache lines and not all. */
static int
copy_headers(VamanaSweep *sweep)
{
	VamanaIndex *index = sweep->index;
	Buffer buffer = pin_page(sweep);
	char *from = PageGetContents(BufferGetPage(buffer));
	Size end = index->nodes_per_page * index->node_size;
	int kind;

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
