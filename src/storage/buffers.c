#include "postgres.h"

#include "pgstat.h"
#include "storage/buf_internals.h"

#include "core/simd.h"
#include "pg/compat.h"
#include "storage/buffers.h"

/* Enough for 8 GB of pages.  The system backs only the parts that are used. */
#define REMEMBERED_BUFFERS (1 << 20)

/* ReadRecentBuffer() raises no usage count, so a page with less than this is read as usual. */
#define LEAST_USAGE 3

/* How far on either side of a buffer that was looked up the same file's next blocks are sought. */
#define RUN_BLOCKS 32

/*
 * The buffer that a block was last seen in.  `checked` says that the page was found to be a node
 * page.  Checking costs two more cache misses, and a node page never becomes another kind.
 */
typedef struct Guess
{
	uint32 buffer : 31;
	uint32 checked : 1;
} Guess;

/* Shared by all relations, so each guess is compared with its buffer's tag. */
static Guess remembered[REMEMBERED_BUFFERS];

/* The place of a file's first block. */
static inline uint32
first_guess(Relation rel)
{
	return vamana_file_number(rel) * 0x9E3779B1U;
}

static inline Guess *
remembered_guess(Relation rel, BlockNumber block)
{
	return &remembered[(first_guess(rel) + block) % REMEMBERED_BUFFERS];
}

/* Both of these read the buffer's header unlocked. */
static inline bool
seems_to_hold(Buffer buffer, Relation rel, BlockNumber block)
{
	BufferTag tag;

	vamana_buffer_tag(&tag, rel, block);
	return buffer != InvalidBuffer &&
		   vamana_tags_equal(&GetBufferDescriptor(buffer - 1)->tag, &tag);
}

static inline bool
is_much_used(BufferDesc *header)
{
	uint64 state = vamana_buffer_state(header);

	return (state & BM_VALID) && BUF_STATE_GET_USAGECOUNT(state) >= LEAST_USAGE;
}

/*
 * A build, a load or a prewarm leaves runs of blocks in neighbouring buffers.  Their headers lie
 * side by side, and reading them spares a new backend a lookup for each.
 */
static void
remember_run(Relation rel, BlockNumber block, Buffer buffer)
{
	for (int step = -1; step <= 1; step += 2)
		for (Buffer next = buffer + step;
			 next >= 1 && next <= NBuffers && abs(next - buffer) <= RUN_BLOCKS; next += step)
		{
			BlockNumber held = GetBufferDescriptor(next - 1)->tag.blockNum;
			Guess *guess = remembered_guess(rel, held);

			if (held - block + RUN_BLOCKS > 2 * RUN_BLOCKS || !seems_to_hold(next, rel, held) ||
				guess->buffer == next)
				break;
			*guess = (Guess){.buffer = next};
		}
}

static inline Page
page_in(Buffer buffer)
{
	return BufferBlocks + (Size) (buffer - 1) * BLCKSZ;
}

static inline BufferDesc *
header_of(const VamanaNode *record)
{
	return GetBufferDescriptor((Size) ((const char *) record - BufferBlocks) / BLCKSZ);
}

static inline const VamanaNode *
record_in(const VamanaIndex *index, Buffer buffer, uint32 node)
{
	return vamana_page_node(index, page_in(buffer), node);
}

void
vamana_guess_nodes(const VamanaIndex *index, const uint32 *nodes, uint32 count, Size bytes,
				   const VamanaNode **restrict records)
{
	const char *contents = PageGetContents(BufferBlocks);
	uint32 first = first_guess(index->rel);
	uint32 per_page = index->nodes_per_page;
	Size slot_size = index->slot_size;

	/* A temporary index may have the file number of a shared one, and so its buffers' tags. */
	uint32 mask = RelationUsesLocalBuffers(index->rel) ? 0 : PG_UINT32_MAX;

	/* The first loop's misses overlap, and feed the second. */
	for (uint32 i = 0; i < count; i++)
	{
		Size buffer = remembered[(first + nodes[i] / per_page) % REMEMBERED_BUFFERS].buffer & mask;
		Size offset = (buffer - 1) * BLCKSZ + nodes[i] % per_page * slot_size;

		records[i] = buffer != InvalidBuffer ? (const VamanaNode *) (contents + offset) : NULL;
	}
	for (uint32 i = 0; i < count; i++)
		if (records[i])
		{
			vamana_prefetch(records[i], bytes);
			__builtin_prefetch(header_of(records[i]));
		}
}

uint32
vamana_check_guesses(const VamanaIndex *index, const uint32 *nodes, uint32 count,
					 const VamanaNode **records)
{
	uint32 per_page = index->nodes_per_page;
	uint32 right = 0;
	BufferTag tag;

	/* A buffer's tag changes before its bytes do, so it is read after them. */
	pg_read_barrier();
	vamana_buffer_tag(&tag, index->rel, 0);
	for (uint32 i = 0; i < count; i++)
	{
		tag.blockNum = nodes[i] / per_page;
		if (records[i] && vamana_tags_equal(&header_of(records[i])->tag, &tag) &&
			is_much_used(header_of(records[i])))
			right++;
		else
			records[i] = NULL;
	}
	return right;
}

const VamanaNode *
vamana_locate_node(VamanaIndex *index, uint32 node)
{
	Relation rel = index->rel;
	BlockNumber block = vamana_node_block(index, node);
	Guess *guess = remembered_guess(rel, block);

	if (RelationUsesLocalBuffers(rel) || !vamana_block_exists(index, block))
		return NULL;
	if (!seems_to_hold(guess->buffer, rel, block))
		vamana_remember_buffer(rel, block, PrefetchBuffer(rel, MAIN_FORKNUM, block).recent_buffer);
	return guess->buffer != InvalidBuffer ? record_in(index, guess->buffer, node) : NULL;
}

const char *
vamana_guess_page(Relation rel, BlockNumber block)
{
	Buffer buffer = remembered_guess(rel, block)->buffer;

	if (RelationUsesLocalBuffers(rel) || buffer == InvalidBuffer)
		return NULL;
	__builtin_prefetch(GetBufferDescriptor(buffer - 1));
	return page_in(buffer);
}

/* Pin the buffer that a block was last seen in.  InvalidBuffer means to read it the usual way. */
static Buffer
pin_remembered(Relation rel, BlockNumber block)
{
	Buffer buffer = remembered_guess(rel, block)->buffer;

	if (RelationUsesLocalBuffers(rel) || buffer == InvalidBuffer ||
		!is_much_used(GetBufferDescriptor(buffer - 1)) ||
		!ReadRecentBuffer(vamana_locator(rel), MAIN_FORKNUM, block, buffer))
		return InvalidBuffer;
	pgstat_count_buffer_read(rel);
	pgstat_count_buffer_hit(rel);
	return buffer;
}

void
vamana_remember_buffer(Relation rel, BlockNumber block, Buffer buffer)
{
	Guess *guess = remembered_guess(rel, block);

	if (BufferIsLocal(buffer) || guess->buffer == buffer)
		return;
	*guess = (Guess){.buffer = buffer};
	if (buffer != InvalidBuffer)
		remember_run(rel, block, buffer);
}

static inline Buffer
lock_page(VamanaIndex *index, BlockNumber block, bool may_be_other)
{
	Guess *guess = remembered_guess(index->rel, block);
	Buffer buffer = pin_remembered(index->rel, block);
	bool is_checked = buffer != InvalidBuffer && guess->checked;

	if (buffer != InvalidBuffer)
		index->pages_read++;
	else
		buffer = vamana_page_pin(index, block);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	if (is_checked)
		return buffer;
	if (!may_be_other)
		vamana_page_expect(index, buffer, VAMANA_NODE_PAGE);
	else if (vamana_page_check(index, buffer) != VAMANA_NODE_PAGE)
	{
		UnlockReleaseBuffer(buffer);
		return InvalidBuffer;
	}
	vamana_remember_buffer(index->rel, block, buffer);
	if (!BufferIsLocal(buffer))
		guess->checked = true;
	return buffer;
}

Buffer
vamana_lock_node_page(VamanaIndex *index, BlockNumber block)
{
	return lock_page(index, block, false);
}

Buffer
vamana_lock_if_node_page(VamanaIndex *index, BlockNumber block)
{
	return lock_page(index, block, true);
}
