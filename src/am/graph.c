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

/* ReadRecentBuffer() does not raise a usage count, so a page with less than this goes the long way.
 */
#define LEAST_USAGE 3

#define CACHE_LINE 64

/* How many records are on their way into the cache while one is copied. */
#define PREFETCH_AHEAD 4

/* The processor streams the rest of a longer record by itself. */
#define MOST_PREFETCHED 1024

/*
 * A page's frame is checked once for each guess, since it lies in two more cache lines and a node
 * page never becomes anything else.  A record is safe to read whatever the frame says.
 */
typedef struct Guess
{
	uint32 buffer : 31;
	uint32 checked : 1;
} Guess;

/* Shared by all indexes: ReadRecentBuffer() checks each guess. */
static Guess remembered[REMEMBERED_BUFFERS];

static inline Guess *
remembered_guess(Relation rel, BlockNumber block)
{
	return &remembered[(vamana_file_number(rel) * 0x9E3779B1U + block) % REMEMBERED_BUFFERS];
}

/* Make the guess for a block right, or else start reading it from disk. */
static inline void
locate(VamanaIndex *index, BlockNumber block, Guess *guess)
{
	/* The tag is read unlocked: a wrong answer costs only time. */
	if (guess->buffer != InvalidBuffer &&
		GetBufferDescriptor(guess->buffer - 1)->tag.blockNum == block)
		return;
	*guess = (Guess){.buffer = vamana_block_exists(index, block)
								   ? PrefetchBuffer(index->rel, MAIN_FORKNUM, block).recent_buffer
								   : InvalidBuffer};
}

static inline void
prefetch_record(const char *record, size_t bytes)
{
	if (record == NULL)
		return;
	for (size_t offset = CACHE_LINE; offset < Min(bytes, MOST_PREFETCHED); offset += CACHE_LINE)
		__builtin_prefetch(record + offset);
	__builtin_prefetch(record + bytes - 1);
}

static inline Buffer
lock_node_page(VamanaIndex *index, BlockNumber block, Guess guess)
{
	Relation rel = index->rel;
	Buffer buffer = guess.buffer;

	if (buffer != InvalidBuffer &&
		BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state)) >=
			LEAST_USAGE &&
		ReadRecentBuffer(vamana_locator(rel), MAIN_FORKNUM, block, buffer))
	{
		index->pages_read++;
		pgstat_count_buffer_read(rel);
		pgstat_count_buffer_hit(rel);
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		if (guess.checked)
			return buffer;
		vamana_page_expect(index, buffer, VAMANA_NODE_PAGE);
	}
	else
		buffer = vamana_page_read(index, block, VAMANA_NODE_PAGE, BUFFER_LOCK_SHARE);
	if (!BufferIsLocal(buffer))
		*remembered_guess(rel, block) = (Guess){.buffer = buffer, .checked = true};
	return buffer;
}

/* Give each block a guess at its buffer.  Each loop's misses overlap, and feed the next loop. */
static inline void
guess_buffers(VamanaIndex *index, const BlockNumber *blocks, uint32 count, Guess *guesses)
{
	if (RelationUsesLocalBuffers(index->rel))
	{
		memset(guesses, 0, count * sizeof(Guess));
		return;
	}
	for (uint32 i = 0; i < count; i++)
	{
		Buffer buffer = remembered_guess(index->rel, blocks[i])->buffer;

		if (buffer != InvalidBuffer)
			__builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
	}
	for (uint32 i = 0; i < count; i++)
	{
		Guess *guess = remembered_guess(index->rel, blocks[i]);

		locate(index, blocks[i], guess);
		guesses[i] = *guess;
	}
}

static void
read_nodes(VamanaStore *store, const uint32_t *nodes, uint32_t count, size_t bytes, void *records)
{
	VamanaIndex *index = &((VamanaGraph *) store)->index;
	BlockNumber blocks[VAMANA_MAX_DEGREE];
	Guess guesses[VAMANA_MAX_DEGREE];
	const char *places[VAMANA_MAX_DEGREE];
	Buffer buffer = InvalidBuffer;

	CHECK_FOR_INTERRUPTS();
	for (uint32 i = 0; i < count; i++)
		blocks[i] = vamana_node_block(index, nodes[i]);
	guess_buffers(index, blocks, count, guesses);

	/* A pin waits for any address translation before it, so those are all begun first. */
	for (uint32 i = 0; i < count; i++)
	{
		Buffer guess = guesses[i].buffer;

		places[i] = guess ? (char *) vamana_page_node(index, BufferGetPage(guess), nodes[i]) : NULL;
		__builtin_prefetch(places[i]);
	}

	for (uint32 i = 0, fetched = 0; i < count; i++)
	{
		for (; fetched < Min(count, i + PREFETCH_AHEAD); fetched++)
			prefetch_record(places[fetched], bytes);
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
