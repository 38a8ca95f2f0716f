/*
 * Each block of a table has a run of entries, one for each TID.  The rows of a fuller block than
 * usual share entries with those of the next, and a table's blocks past the last entry have none.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "pg/compat.h"
#include "storage/buffers.h"
#include "storage/row_map.h"
#include "storage/sweep.h"

/* There may be this many entries, of 32 MB, even where work_mem is less. */
#define LEAST_ENTRIES (1 << 23)

/* A block's entries are a power of this, so that their number seldom changes as the table grows. */
#define ROOM_STEP 1.2

#define CURSORS 256

/* Both are shared by all indexes.  The system backs only the entries that are used. */
static uint32 *entries;
static uint64 entry_count; /* 0, or a power of two */
static BlockNumber cursors[CURSORS];

/* Start afresh with more entries, if that is wanted and allowed, and the memory can be had. */
static void
make_room(uint64 wanted)
{
	uint64 allowed = pg_prevpower2_64((uint64) work_mem * 1024 / sizeof(uint32));
	uint64 count = Max(Min(pg_nextpower2_64(wanted), allowed), LEAST_ENTRIES);
	uint32 *larger = count > entry_count ? calloc(count, sizeof(uint32)) : NULL;

	if (larger == NULL)
		return;
	free(entries);
	entries = larger;
	entry_count = count;
}

VamanaRowMap
vamana_row_map_open(VamanaIndex *index)
{
	uint64 heap_blocks = Max(index->heap_blocks, 1);
	double rows = (double) index->blocks * index->nodes_per_page / (double) heap_blocks;
	double room = pow(ROOM_STEP, ceil(log(rows + 1) / log(ROOM_STEP)));
	VamanaRowMap map = {.index = index,
						.first = vamana_file_number(index->rel) * 0x9E3779B1U >> 9,
						.per_block = (uint32) Min(room, MaxHeapTuplesPerPage)};

	make_room(heap_blocks * map.per_block + 1);
	return map;
}

/* NULL if the row has no entry. */
static inline uint32 *
entry_of(const VamanaRowMap *map, uint64 row)
{
	uint64 place = (row >> 16) * map->per_block + (uint16) row;

	return place < entry_count ? &entries[(map->first + place) & (entry_count - 1)] : NULL;
}

bool
vamana_row_map_covers(const VamanaRowMap *map, uint64 row)
{
	return entry_of(map, row) != NULL;
}

static bool
read_if_of_row(VamanaIndex *index, uint32 node, uint64 row, Size bytes, char *copy)
{
	BlockNumber block = vamana_node_block(index, node);
	Buffer buffer = block != VAMANA_META_BLOCK && block < index->blocks
						? vamana_lock_if_node_page(index, block)
						: InvalidBuffer;
	const VamanaNode *record;
	bool is_of_row;

	if (!BufferIsValid(buffer))
		return false;
	record = vamana_page_checked_node(index, BufferGetPage(buffer), node);
	is_of_row = vamana_node_row(record) == row;
	if (is_of_row)
		memcpy(copy, record, bytes);
	UnlockReleaseBuffer(buffer);
	return is_of_row;
}

void
vamana_row_map_read(const VamanaRowMap *map, const uint64 *rows, uint32 count, Size bytes,
					uint32 *nodes, char *records)
{
	VamanaIndex *index = map->index;
	const VamanaNode *places[VAMANA_ROWS_AT_ONCE];

	for (uint32 i = 0; i < count; i++)
		nodes[i] = entry_of(map, rows[i]) ? *entry_of(map, rows[i]) : 0;
	vamana_guess_nodes(index, nodes, count, bytes, places); /* only to prefetch */
	vamana_prefetch_nodes(index, nodes, count);
	for (uint32 i = 0; i < count; i++)
		if (!read_if_of_row(index, nodes[i], rows[i], bytes, records + i * bytes))
			nodes[i] = VAMANA_NONE;
}

void
vamana_row_map_learn(const VamanaRowMap *map, uint64 pages)
{
	VamanaIndex *index = map->index;
	BlockNumber *cursor = &cursors[vamana_file_number(index->rel) % CURSORS];
	BufferAccessStrategy strategy = vamana_sweep_strategy(index);
	VamanaSweep sweep;
	uint32 node;

	vamana_sweep_open(&sweep, index, strategy, VAMANA_SWEEP_HEADERS);
	vamana_sweep_restrict(&sweep, *cursor + 1 < sweep.end ? *cursor : VAMANA_META_BLOCK, pages);
	while ((node = vamana_sweep_row(&sweep)) != VAMANA_NONE)
	{
		uint32 *entry = entry_of(map, vamana_node_row(vamana_sweep_node(&sweep, node)));

		if (entry)
			*entry = node;
	}
	*cursor = sweep.block;
	FreeAccessStrategy(strategy);
}
