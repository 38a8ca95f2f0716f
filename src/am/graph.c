/*
 * A search reads a thousand scattered records, so its time goes in waiting for memory.  Each
 * block's last buffer is remembered: that saves the buffer table's lookup, and tells where in
 * memory a whole step's records probably are before any of them is pinned.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/buf_internals.h"

#include "am/centre.h"
#include "am/compat.h"
#include "am/graph.h"

/* Enough for 2 GB of pages.  The system backs only the parts that are used. */
#define REMEMBERED_BUFFERS (1 << 18)

/* ReadRecentBuffer() does not raise a usage count, so one read in this many goes the long way. */
#define READS_PER_LOOKUP 16

#define CACHE_LINE 64

/* How many records are being fetched into the cache while one is copied. */
#define PREFETCH_AHEAD 4

/* Only guesses, shared by all indexes: ReadRecentBuffer() checks each. */
static Buffer remembered[REMEMBERED_BUFFERS];
static uint32 reads;

static inline Buffer *
remembered_buffer(Relation rel, BlockNumber block)
{
	return &remembered[(vamana_file_number(rel) * 0x9E3779B1U + block) % REMEMBERED_BUFFERS];
}

/* Make the guess for a block right, or else start reading it from disk. */
static inline void
locate(VamanaIndex *index, BlockNumber block, Buffer *guess)
{
	/* The tag is read unlocked: a wrong answer costs only time. */
	if (BufferIsValid(*guess) && GetBufferDescriptor(*guess - 1)->tag.blockNum == block)
		return;
	*guess = vamana_block_exists(index, block)
				 ? PrefetchBuffer(index->rel, MAIN_FORKNUM, block).recent_buffer
				 : InvalidBuffer;
}

static inline void
prefetch_record(const VamanaIndex *index, Buffer guess, uint32 node, size_t bytes)
{
	Page page;
	const char *record;

	if (!BufferIsValid(guess))
		return;
	page = BufferGetPage(guess);
	record = (const char *) vamana_page_node(index, page, node);
	__builtin_prefetch(page);
	__builtin_prefetch(vamana_page_special(page));
	for (size_t offset = 0; offset < bytes + CACHE_LINE - 1; offset += CACHE_LINE)
		__builtin_prefetch(record + offset);
}

static inline Buffer
lock_node_page(VamanaIndex *index, BlockNumber block, Buffer guess)
{
	Relation rel = index->rel;
	Buffer buffer;

	if (BufferIsValid(guess) && ++reads % READS_PER_LOOKUP != 0 &&
		ReadRecentBuffer(vamana_locator(rel), MAIN_FORKNUM, block, guess))
	{
		pgstat_count_buffer_read(rel);
		pgstat_count_buffer_hit(rel);
		LockBuffer(guess, BUFFER_LOCK_SHARE);
		vamana_page_expect(index, guess, VAMANA_NODE_PAGE);
		return guess;
	}
	buffer = vamana_page_read(index, block, VAMANA_NODE_PAGE, BUFFER_LOCK_SHARE);
	if (!BufferIsLocal(buffer))
		*remembered_buffer(rel, block) = buffer;
	return buffer;
}

/* Give each block a guess at its buffer.  Each loop's misses overlap, and feed the next loop. */
static inline void
guess_buffers(VamanaIndex *index, const BlockNumber *blocks, uint32 count, Buffer *guesses)
{
	if (RelationUsesLocalBuffers(index->rel))
	{
		memset(guesses, 0, count * sizeof(Buffer));
		return;
	}
	for (uint32 i = 0; i < count; i++)
	{
		Buffer guess = *remembered_buffer(index->rel, blocks[i]);

		if (BufferIsValid(guess))
			__builtin_prefetch(GetBufferDescriptor(guess - 1), 1);
	}
	for (uint32 i = 0; i < count; i++)
	{
		Buffer *guess = remembered_buffer(index->rel, blocks[i]);

		locate(index, blocks[i], guess);
		guesses[i] = *guess;
	}
}

static void
read_nodes(VamanaStore *store, const uint32_t *nodes, uint32_t count, size_t bytes, void *records)
{
	VamanaIndex *index = &((VamanaGraph *) store)->index;
	BlockNumber blocks[VAMANA_MAX_DEGREE];
	Buffer guesses[VAMANA_MAX_DEGREE];
	Buffer buffer = InvalidBuffer;

	CHECK_FOR_INTERRUPTS();
	for (uint32 i = 0; i < count; i++)
		blocks[i] = vamana_node_block(index, nodes[i]);
	guess_buffers(index, blocks, count, guesses);

	for (uint32 i = 0, fetched = 0; i < count; i++)
	{
		for (; fetched < Min(count, i + PREFETCH_AHEAD); fetched++)
			prefetch_record(index, guesses[fetched], nodes[fetched], bytes);
		if (!BufferIsValid(buffer))
			buffer = lock_node_page(index, blocks[i], guesses[i]);
		memcpy((char *) records + i * bytes,
			   vamana_page_checked_node(index, BufferGetPage(buffer), nodes[i]), bytes);
		if (i + 1 == count || blocks[i + 1] != blocks[i])
		{
			UnlockReleaseBuffer(buffer);
			buffer = InvalidBuffer;
		}
	}
}

static const float *
read_centre(VamanaStore *store, uint32_t centre)
{
	VamanaGraph *graph = (VamanaGraph *) store;

	if (centre != graph->centre || centre == VAMANA_NONE)
	{
		graph->centre = VAMANA_NONE;
		vamana_centre_read(&graph->index, centre, graph->centre_point);
		graph->centre = centre;
	}
	return graph->centre_point;
}

static void *
resize(VamanaStore *store, void *old, size_t bytes)
{
	return old ? repalloc_huge(old, bytes)
			   : MemoryContextAllocHuge(((VamanaGraph *) store)->memory, bytes);
}

VamanaGraph *
vamana_graph_open(Relation rel)
{
	VamanaGraph *graph = palloc(sizeof(VamanaGraph));

	vamana_index_open(rel, &graph->index);
	graph->store.resize = resize;
	graph->store.read = read_nodes;
	graph->store.centre = read_centre;
	vamana_rotation_init(&graph->store.rotation, &graph->index.meta.layout);
	graph->memory = CurrentMemoryContext;
	graph->centre = VAMANA_NONE;
	graph->centre_point = palloc(graph->index.meta.layout.dims * sizeof(float));
	return graph;
}
