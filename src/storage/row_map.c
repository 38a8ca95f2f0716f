/*
 * Each block of a table has a run of entries.  Where memory is short, an entry serves a group of
 * neighbouring TIDs, whose nodes are neighbours too if they were built or loaded together.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "pg/compat.h"
#include "storage/buffers.h"
#include "storage/row_map.h"
#include "storage/sweep.h"

/* The system backs only the parts that are used, of 16 MB. */
#define ENTRIES (1 << 22)

/* A block may hold this many times the rows of the average one. */
#define ROOM_PER_ROW 1.25

#define CURSORS 256

/* Both are shared by all indexes.  An entry is the node of its group's first TID. */
static uint32 entries[ENTRIES];
static BlockNumber cursors[CURSORS];

typedef struct Shape
{
	uint32 first; /* the entry of the table's first block */
	uint32 per_block;
	uint32 per_group;
} Shape;

/* The sizes are powers of two, so that they seldom change as the table grows. */
static Shape
shape_of(const VamanaIndex *index)
{
	double blocks = Max(index->heap_blocks, 1);
	double rows = ROOM_PER_ROW * index->blocks * index->nodes_per_page / blocks;
	Shape shape = {.first = vamana_file_number(index->rel) * 0x9E3779B1U >> 10,
				   .per_block = pg_nextpower2_32((uint32) Min(rows + 1, MaxHeapTuplesPerPage)),
				   .per_group = 1};

	for (; shape.per_block > 1 && blocks * shape.per_block > ENTRIES; shape.per_block /= 2)
		shape.per_group *= 2;
	return shape;
}

static inline uint32 *
entry_of(Shape shape, uint64 row)
{
	return &entries[(shape.first + (row >> 16) * shape.per_block +
					 (uint16) (row - 1) / shape.per_group) %
					ENTRIES];
}

static inline uint32
place_in_group(Shape shape, uint64 row)
{
	return (uint16) (row - 1) % shape.per_group;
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
		nodes[i] = *entry_of(shape, rows[i]) + place_in_group(shape, rows[i]);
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
		uint64 row = vamana_node_row(vamana_sweep_node(&sweep, node));

		*entry_of(shape, row) = node - place_in_group(shape, row);
	}
	*cursor = sweep.block;
	FreeAccessStrategy(strategy);
}
