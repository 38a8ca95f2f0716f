#include "postgres.h"

#include "pgstat.h"
#include "port/pg_bitutils.h"
#include "storage/buf_internals.h"
#include "utils/hsearch.h"

#include "core/simd.h"
#include "pg/compat.h"
#include "pg/prefetch.h"
#include "storage/buffers.h"

/* The guesses for indexes cover all of shared buffers, and at least 8 GB of pages. */
#define LEAST_GUESSES (1 << 20)

/* Those for tables cover 2 GB. */
#define TABLE_GUESSES (1 << 18)

/* An index's range of guesses has this share to spare, so that it seldom has to move. */
#define SPARE_SHARE 8

/* Dropped indexes are not noticed, so all ranges are forgotten once there are this many. */
#define MOST_RANGES 65536

/* A page's usage count is raised no further than this, since that writes to shared memory. */
#define ENOUGH_USAGE 3

/* A lookup pays for reading this many buffers' headers, which takes about as long. */
#define HEADERS_PER_LOOKUP 128

/*
 * The buffer that a block was last seen in.  `checked` says that the page was found to be a node
 * page.  Checking costs two more cache misses, and a node page never becomes another kind.
 */
typedef struct Guess
{
	uint32 buffer : 31;
	uint32 checked : 1;
} Guess;

typedef struct Range
{
	Oid file;
	uint32 first;
	uint64 blocks;
} Range;

/*
 * Indexes take ranges of the guesses one after another, and so share none until the ranges wrap
 * round.  Each guess is compared with its buffer's tag.  The system backs only those that are used.
 */
static Guess *guesses;
static uint32 guess_mask;
static HTAB *ranges;
static uint32 next_range;

static Buffer table_guesses[TABLE_GUESSES];

static void
allocate_guesses(void)
{
	uint32 count = pg_nextpower2_32(Max(NBuffers + NBuffers / SPARE_SHARE, LEAST_GUESSES));

	guesses = calloc(count, sizeof(Guess)); /* palloc0() would touch them all */
	if (guesses == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	guess_mask = count - 1;
}

void
vamana_place_guesses(VamanaIndex *index)
{
	HASHCTL table = {.keysize = sizeof(Oid), .entrysize = sizeof(Range)};
	uint64 blocks = vamana_index_blocks(index);
	Range *range;
	bool found;

	if (guesses == NULL)
		allocate_guesses();
	if (ranges && hash_get_num_entries(ranges) >= MOST_RANGES)
	{
		hash_destroy(ranges);
		ranges = NULL;
	}
	if (ranges == NULL)
		ranges = hash_create("vamana_gpu ranges of guesses", 1, &table, HASH_ELEM | HASH_BLOBS);

	range = hash_search(ranges, &vamana_file_number(index->rel), HASH_ENTER, &found);
	if (!found || range->blocks < blocks)
	{
		range->first = next_range;
		range->blocks = blocks + blocks / SPARE_SHARE;
		next_range += (uint32) range->blocks;
	}
	index->first_guess = range->first;
}

static inline Guess *
guess_of(const VamanaIndex *index, BlockNumber block)
{
	return &guesses[(index->first_guess + block) & guess_mask];
}

static inline Buffer *
table_guess_of(Relation table, BlockNumber block)
{
	return &table_guesses[(vamana_file_number(table) * 0x9E3779B1U + block) % TABLE_GUESSES];
}

/* This reads the buffer's header unlocked, as does all that follows. */
static inline bool
is_guessed_right(const VamanaIndex *index, BlockNumber block)
{
	Buffer buffer = guess_of(index, block)->buffer;
	BufferTag tag;

	vamana_buffer_tag(&tag, index->rel, block);
	return buffer != InvalidBuffer &&
		   vamana_tags_equal(&GetBufferDescriptor(buffer - 1)->tag, &tag);
}

/*
 * Returns whether a buffer's page is valid, and if so raises its usage count as a pin would.  That
 * is what keeps the page from eviction.  Like a pin, this leaves a locked header alone.  If the
 * header changes meanwhile, the use goes uncounted.
 */
static inline bool
use_buffer(BufferAccessStrategy strategy, BufferDesc *header)
{
	uint32 enough = strategy ? 1 : ENOUGH_USAGE; /* a ring gives up a page that has more */
	uint64 state = vamana_buffer_state(header);

	if (!(state & BM_VALID))
		return false;
	if (BUF_STATE_GET_USAGECOUNT(state) < enough && !(state & BM_LOCKED))
		(void) vamana_swap_buffer_state(header, state, state + BUF_USAGECOUNT_ONE);
	return true;
}

/*
 * Remember what a lookup found, and the index's other pages in the buffers around that one.  So a
 * new backend makes one lookup for each such group of buffers, in whatever order they were filled.
 * A page that is still being read is left out, or an optimistic read might take its old bytes.
 */
static void
learn_from_lookup(const VamanaIndex *index, BlockNumber block, Buffer buffer)
{
	int first = (buffer - 1) / HEADERS_PER_LOOKUP * HEADERS_PER_LOOKUP;
	int end = Min(first + HEADERS_PER_LOOKUP, NBuffers);
	BufferTag tag;

	*guess_of(index, block) = (Guess){0};
	if (buffer == InvalidBuffer)
		return;
	vamana_buffer_tag(&tag, index->rel, 0);
	for (int id = first; id < end; id++)
	{
		BufferDesc *header = GetBufferDescriptor(id);
		BufferTag held = header->tag;

		tag.blockNum = held.blockNum;
		if (vamana_tags_equal(&held, &tag) && (vamana_buffer_state(header) & BM_VALID))
			*guess_of(index, held.blockNum) = (Guess){.buffer = id + 1};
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
	uint32 per_page = index->nodes_per_page;
	Size slot_size = index->slot_size;

	/* A temporary index may have the file number of a shared one, and so its buffers' tags. */
	uint32 mask = RelationUsesLocalBuffers(index->rel) ? 0 : PG_UINT32_MAX;

	/* The first loop's misses overlap, and feed the second. */
	for (uint32 i = 0; i < count; i++)
	{
		Size buffer = guess_of(index, nodes[i] / per_page)->buffer & mask;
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
			use_buffer(index->strategy, header_of(records[i])))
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
	Guess *guess = guess_of(index, block);

	if (RelationUsesLocalBuffers(rel) || !vamana_block_exists(index, block))
		return NULL;
	if (!is_guessed_right(index, block))
		learn_from_lookup(index, block, PrefetchBuffer(rel, MAIN_FORKNUM, block).recent_buffer);
	return guess->buffer != InvalidBuffer ? record_in(index, guess->buffer, node) : NULL;
}

void
vamana_prefetch_nodes(VamanaIndex *index, const uint32 *nodes, uint32 count)
{
	Relation rel = index->rel;
	BlockNumber blocks[VAMANA_MAX_READ];
	Buffer buffers[VAMANA_MAX_READ];
	uint32 unknown = 0;

	if (RelationUsesLocalBuffers(rel))
		return;
	for (uint32 i = 0; i < count; i++)
	{
		BlockNumber block = vamana_node_block(index, nodes[i]);

		if (!is_guessed_right(index, block) && (unknown == 0 || block != blocks[unknown - 1]) &&
			vamana_block_exists(index, block))
			blocks[unknown++] = block;
	}
	if (unknown == 0)
		return;
	vamana_prefetch_blocks(rel, index->strategy, blocks, unknown, buffers);
	for (uint32 i = 0; i < unknown; i++)
		if (!is_guessed_right(index, blocks[i]))
			learn_from_lookup(index, blocks[i], buffers[i]);
}

const char *
vamana_guess_table_page(Relation table, BlockNumber block)
{
	Buffer buffer = *table_guess_of(table, block);

	if (RelationUsesLocalBuffers(table) || buffer == InvalidBuffer)
		return NULL;
	__builtin_prefetch(GetBufferDescriptor(buffer - 1));
	return page_in(buffer);
}

void
vamana_remember_table_page(Relation table, BlockNumber block, Buffer buffer)
{
	if (!BufferIsLocal(buffer))
		*table_guess_of(table, block) = buffer;
}

/* Pin the buffer that a block was last seen in.  InvalidBuffer means to read it the usual way. */
static Buffer
pin_remembered(Relation rel, BufferAccessStrategy strategy, BlockNumber block, Buffer buffer)
{
	if (RelationUsesLocalBuffers(rel) || buffer == InvalidBuffer ||
		!ReadRecentBuffer(vamana_locator(rel), MAIN_FORKNUM, block, buffer))
		return InvalidBuffer;

	/* ReadRecentBuffer() leaves the usage count as it is. */
	(void) use_buffer(strategy, GetBufferDescriptor(buffer - 1));
	pgstat_count_buffer_read(rel);
	pgstat_count_buffer_hit(rel);
	return buffer;
}

Buffer
vamana_pin_table_page(Relation table, BlockNumber block)
{
	Buffer buffer = pin_remembered(table, NULL, block, *table_guess_of(table, block));

	if (buffer == InvalidBuffer)
		vamana_remember_table_page(table, block, buffer = ReadBuffer(table, block));
	return buffer;
}

static inline Buffer
lock_page(VamanaIndex *index, BlockNumber block, bool may_be_other)
{
	Guess *guess = guess_of(index, block);
	Buffer buffer = pin_remembered(index->rel, index->strategy, block, guess->buffer);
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
	if (!BufferIsLocal(buffer))
		*guess = (Guess){.buffer = buffer, .checked = true};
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
