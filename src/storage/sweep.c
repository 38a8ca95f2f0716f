#include "postgres.h"

#include "miscadmin.h"
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"
#endif

#include "core/simd.h"
#include "storage/sweep.h"

void
vamana_sweep_open(VamanaSweep *sweep, VamanaIndex *index, BufferAccessStrategy strategy,
				  VamanaSweepMode mode)
{
	sweep->index = index;
	sweep->strategy = strategy;
	sweep->mode = mode;
	sweep->end = vamana_index_blocks(index);
	sweep->block = sweep->requested = VAMANA_META_BLOCK;
	sweep->next = sweep->limit = 0;
	sweep->stream = NULL;
	sweep->ahead = InvalidBuffer;
}

void
vamana_sweep_restrict(VamanaSweep *sweep, BlockNumber after, uint64 pages)
{
	sweep->block = sweep->requested = after;
	sweep->end = Min(sweep->end, after + 1 + pages);
}

BufferAccessStrategy
vamana_sweep_strategy(const VamanaIndex *index)
{
	return index->blocks > (BlockNumber) NBuffers / 4 ? GetAccessStrategy(BAS_BULKREAD) : NULL;
}

void
vamana_sweep_close(VamanaSweep *sweep)
{
	if (BufferIsValid(sweep->ahead))
		ReleaseBuffer(sweep->ahead);
	sweep->ahead = InvalidBuffer;
#if PG_VERSION_NUM >= 170000
	if (sweep->stream)
		read_stream_end(sweep->stream);
	sweep->stream = NULL;
#endif
}

/* The read stream's callback.  Returns InvalidBlockNumber after the last. */
static BlockNumber
next_block(struct ReadStream *stream, void *context, void *per_buffer)
{
	VamanaSweep *sweep = context;

	return sweep->requested + 1 < sweep->end ? ++sweep->requested : InvalidBlockNumber;
}

/* Pin the sweep's next page, which must exist. */
static Buffer
pin_next(VamanaSweep *sweep)
{
	Relation rel = sweep->index->rel;

#if PG_VERSION_NUM >= 170000
	if (sweep->stream == NULL && sweep->mode != VAMANA_SWEEP_UNPINNED)
		sweep->stream = read_stream_begin_relation(READ_STREAM_DEFAULT, sweep->strategy, rel,
												   MAIN_FORKNUM, next_block, sweep, 0);
	if (sweep->stream)
		return read_stream_next_buffer(sweep->stream, NULL);
#endif
	return ReadBufferExtended(rel, MAIN_FORKNUM, next_block(NULL, sweep, NULL), RBM_NORMAL,
							  sweep->strategy);
}

/*
 * Pin the next page, and prefetch the start of each record of the one after: each is a cache miss.
 */
static Buffer
pin_and_prefetch(VamanaSweep *sweep, Size record_bytes)
{
	const VamanaIndex *index = sweep->index;
	Buffer buffer = BufferIsValid(sweep->ahead) ? sweep->ahead : pin_next(sweep);
	const char *records;

	sweep->ahead = InvalidBuffer;
	if (sweep->block + 1 == sweep->end)
		return buffer;
	sweep->ahead = pin_next(sweep);
	records = PageGetContents(BufferGetPage(sweep->ahead));
	for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
		for (Size at = 0; at < record_bytes; at += VAMANA_CACHE_LINE)
			__builtin_prefetch(records + slot * index->slot_size + at, 0, 2);
	__builtin_prefetch(records + VAMANA_PAGE_CAPACITY, 0, 2);
	return buffer;
}

Buffer
vamana_sweep_buffer(VamanaSweep *sweep)
{
	if (sweep->block + 1 >= sweep->end)
	{
		vamana_sweep_close(sweep);
		return InvalidBuffer;
	}
	CHECK_FOR_INTERRUPTS();
	sweep->block++;
	sweep->index->pages_read++;
	if (sweep->mode == VAMANA_SWEEP_CODES)
		return pin_and_prefetch(sweep, vamana_edges_offset(&sweep->index->meta.layout));
	return sweep->mode == VAMANA_SWEEP_HEADERS ? pin_and_prefetch(sweep, sizeof(VamanaNode))
											   : pin_next(sweep);
}

bool
vamana_sweep_page(VamanaSweep *sweep)
{
	VamanaIndex *index = sweep->index;
	Buffer buffer = vamana_sweep_buffer(sweep);

	if (!BufferIsValid(buffer))
		return false;
	sweep->kind = vamana_buffer_copy(index, buffer,
									 sweep->mode == VAMANA_SWEEP_HEADERS
										 ? sizeof(VamanaNode)
										 : vamana_node_size(&index->meta.layout),
									 sweep->copy.data);
	sweep->next = sweep->first = sweep->block * index->nodes_per_page;
	sweep->limit = sweep->first + (sweep->kind == VAMANA_NODE_PAGE ? index->nodes_per_page : 0);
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
