/*
 * Usually the kernel is advised to read the pages into its cache.  Direct I/O has no such cache, so
 * there they are read into shared buffers, by PostgreSQL 18's asynchronous reads.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/rel.h"
#if PG_VERSION_NUM >= 180000
#include "common/int.h"
#include "lib/qunique.h"
#include "storage/aio.h"
#include "storage/read_stream.h"
#endif

#include "pg/compat.h"
#include "pg/prefetch.h"

/* A page takes under 10 microseconds from the kernel's cache, and over 50 from a quick SSD. */
#define LEAST_DISK_SECONDS 40e-6

/* One step in this many must be slow, since any may be interrupted. */
#define SLOW_SHARE 4

/* Pages that took more than this share of shared buffers, or of a ring, might evict each other. */
#define BUFFER_SHARE 4

#if PG_VERSION_NUM >= 180000
typedef struct Missing
{
	BlockNumber *blocks;
	uint32 count;
	uint32 next;
} Missing;

/* The read stream's callback. */
static BlockNumber
next_missing(ReadStream *stream, void *context, void *per_buffer)
{
	Missing *missing = context;

	return missing->next < missing->count ? missing->blocks[missing->next++] : InvalidBlockNumber;
}

static int
compare_blocks(const void *a, const void *b)
{
	return pg_cmp_u32(*(const BlockNumber *) a, *(const BlockNumber *) b);
}

/* A stream combines the reads of adjacent blocks, and would stall at one that came twice. */
static void
read_missing(Relation rel, BufferAccessStrategy strategy, const BlockNumber *blocks, uint32 count,
			 const Buffer *buffers)
{
	Missing missing = {.blocks = palloc(count * sizeof(BlockNumber))};
	uint32 most = (strategy ? GetAccessStrategyBufferCount(strategy) : NBuffers) / BUFFER_SHARE;
	ReadStream *stream;
	Buffer buffer;

	for (uint32 i = 0; i < count && missing.count < most; i++)
		if (buffers[i] == InvalidBuffer)
			missing.blocks[missing.count++] = blocks[i];
	qsort(missing.blocks, missing.count, sizeof(BlockNumber), compare_blocks);
	missing.count = qunique(missing.blocks, missing.count, sizeof(BlockNumber), compare_blocks);

	stream = read_stream_begin_relation(READ_STREAM_FULL | READ_STREAM_USE_BATCHING, strategy, rel,
										MAIN_FORKNUM, next_missing, &missing, 0);
	while ((buffer = read_stream_next_buffer(stream, NULL)) != InvalidBuffer)
	{
		ReleaseBuffer(buffer);
		CHECK_FOR_INTERRUPTS();
	}
	read_stream_end(stream);
	pfree(missing.blocks);
}
#endif

void
vamana_prefetch_blocks(Relation rel, BufferAccessStrategy strategy, const BlockNumber *blocks,
					   uint32 count, Buffer *buffers)
{
	uint32 missing = 0;

	for (uint32 i = 0; i < count; i++)
	{
		buffers[i] = PrefetchBuffer(rel, MAIN_FORKNUM, blocks[i]).recent_buffer;
		missing += buffers[i] == InvalidBuffer;
	}
#if PG_VERSION_NUM >= 180000
	if (missing > 1 && vamana_uses_direct_io() && io_method != IOMETHOD_SYNC &&
		!RelationUsesLocalBuffers(rel))
		read_missing(rel, strategy, blocks, count, buffers);
#endif
}

void
vamana_disk_watch_begin(VamanaDiskWatch *watch)
{
	watch->reads = pgBufferUsage.shared_blks_read;
	INSTR_TIME_SET_CURRENT(watch->start);
}

void
vamana_disk_watch_end(VamanaDiskWatch *watch)
{
	int64 reads = pgBufferUsage.shared_blks_read - watch->reads;
	instr_time taken;

	watch->steps++;
	if (reads == 0 || watch->is_on_disk)
		return;
	INSTR_TIME_SET_CURRENT(taken);
	INSTR_TIME_SUBTRACT(taken, watch->start);
	watch->slow_steps += vamana_uses_direct_io() ||
						 INSTR_TIME_GET_DOUBLE(taken) > (double) reads * LEAST_DISK_SECONDS;
	watch->is_on_disk = watch->slow_steps * SLOW_SHARE >= watch->steps;
}
