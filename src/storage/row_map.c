/*
 * Each block of a table has a run of entries, one for each TID.  The rows of a fuller block than
 * usual share entries with those of the next, and a table's blocks past the last entry have none.
 */
#include "postgres.h"

#include "pg/compat.h"
#include "storage/buffers.h"
#include "storage/row_map.h"
#include "storage/sweep.h"

/* The system backs only the parts that are used, of 32 MB. */
#define ENTRIES (1 << 23)

/* A block's entries are a power of this, so that their number seldom changes as the table grows. */
#define ROOM_STEP 1.2

#define CURSORS 256

/* Both are shared by all indexes. */
static uint32 entries[ENTRIES];
static BlockNumber cursors[CURSORS];

typedef struct Shape
{
	uint32 first; /* the entry of the table's first block */
	uint32 per_block;
} Shape;

static Shape
shape_of(const VamanaIndex *index)
{
	double rows = (double) index->blocks * index->nodes_per_page / Max(index->heap_blocks, 1);
	double room = pow(ROOM_STEP, ceil(log(rows + 1) / log(ROOM_STEP)));

	return (Shape){vamana_file_number(index->rel) * 0x9E3779B1U >> 9,
				   (uint32) Min(room, MaxHeapTuplesPerPage)};
}

/* NULL if the row has no entry. */
static inline uint32 *
entry_of(Shape shape, uint64 row)
{
	uint64 place = (row >> 16) * shape.per_block + (uint16) row;

	return place < ENTRIES ? &entries[(shape.first + place) % ENTRIES] : NULL;
}

bool
vamana_row_map_covers(const VamanaIndex *index, uint64 row)
{
	return entry_of(shape_of(index), row) != NULL;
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
vamana_row_map_read(VamanaIndex *index, const uint64 *rows, uint32 count, Size bytes, uint32 *nodes,
					char *records)
{
	const VamanaNode *places[VAMANA_ROWS_AT_ONCE];
	Shape shape = shape_of(index);

	for (uint32 i = 0; i < count; i++)
		nodes[i] = entry_of(shape, rows[i]) ? *entry_of(shape, rows[i]) : 0;
	vamana_guess_nodes(index, nodes, count, bytes, places); /* only to prefetch */
	for (uint32 i = 0; i < count; i++)
		if (!read_if_of_row(index, nodes[i], rows[i], bytes, records + i * bytes))
			nodes[i] = VAMANA_NONE;
}

void
vamana_row_map_learn(VamanaIndex *index, uint64 pages)
{
	BlockNumber *cursor = &cursors[vamana_file_number(index->rel) % CURSORS];
	BufferAccessStrategy strategy = vamana_sweep_strategy(index);
	Shape shape = shape_of(index);
	VamanaSweep sweep;
	uint32 node;

	vamana_sweep_open(&sweep, index, strategy, VAMANA_SWEEP_HEADERS);
	vamana_sweep_restrict(&sweep, *cursor + 1 < sweep.end ? *cursor : VAMANA_META_BLOCK, pages);
	while ((node = vamana_sweep_row(&sweep)) != VAMANA_NONE)
	{
		uint32 *entry = entry_of(shape, vamana_node_row(vamana_sweep_node(&sweep, node)));

		if (entry)
			*entry = node;
	}
	*cursor = sweep.block;
	FreeAccessStrategy(strategy);
}
