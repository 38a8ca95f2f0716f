#include "postgres.h"

#include "miscadmin.h"

#include "core/space.h"
#include "heap/blocks.h"
#include "pg/tid_pages.h"
#include "scan/narrow.h"
#include "storage/row_map.h"

/* Each row whose node was not known pays for learning the nodes of this many pages. */
#define PAGES_PER_MISS 4

typedef struct Walk
{
	const VamanaNarrowing *narrowing;
	VamanaIndex *index;
	uint32 next_taken;
	uint64 listed;
	uint64 misses;
	float *point;

	/* The rows that wait to be looked up, and room for their records. */
	uint64 rows[VAMANA_ROWS_AT_ONCE];
	uint32 count;
	Size record_bytes;
	char *records;
} Walk;

/* Returns false for a row that is not wanted, or has its place in a side list. */
static bool
measure_in_table(Walk *walk, uint64 row)
{
	const VamanaMeasure *measure = walk->narrowing->measure;
	Datum value;
	float length;
	double key;

	if (!vamana_rows_visible(measure->rows, row) ||
		!vamana_pushdown_passes_all(measure->pushdown, vamana_rows_slot(measure->rows)) ||
		!vamana_rows_value(measure->rows, &value))
		return false;
	key = vamana_measure_value(measure, value);
	if ((key == 0 || key == VAMANA_NAN_KEY) &&
		!vamana_place(&walk->index->meta.layout,
					  vamana_rows_floats(measure->rows, walk->index, value), walk->point, &length))
		return false;
	walk->narrowing->measured(walk->narrowing->context, row, key);
	return true;
}

static void
look_up_rows(Walk *walk)
{
	const VamanaNarrowing *narrowing = walk->narrowing;
	uint32 nodes[VAMANA_ROWS_AT_ONCE];
	uint32 missed = 0;

	vamana_row_map_read(walk->index, walk->rows, walk->count, walk->record_bytes, nodes,
						walk->records);
	for (uint32 i = 0; i < walk->count; i++)
		if (nodes[i] == VAMANA_NONE)
			walk->rows[missed++] = walk->rows[i];
		else
			narrowing->score(narrowing->context, nodes[i],
							 (VamanaNode *) (walk->records + i * walk->record_bytes));
	vamana_rows_prefetch(narrowing->measure->rows, walk->rows, missed);
	for (uint32 i = 0; i < missed; i++)
		walk->misses += measure_in_table(walk, walk->rows[i]);
	walk->count = 0;
}

static bool
was_taken(Walk *walk, uint64 row)
{
	const VamanaNarrowing *narrowing = walk->narrowing;

	while (walk->next_taken < narrowing->taken_count && narrowing->taken[walk->next_taken] < row)
		walk->next_taken++;
	return walk->next_taken < narrowing->taken_count && narrowing->taken[walk->next_taken] == row;
}

/* Where a block's rows are not told apart, most are likely to fail, so they are tested first. */
static void
walk_block(Walk *walk, VamanaTidPage *page)
{
	Relation heap = walk->index->heap;
	bool is_whole = page->count < 0;

	CHECK_FOR_INTERRUPTS();
	if (is_whole)
		page->count = vamana_block_offsets(heap, page->block, page->offsets);
	else if (walk->narrowing->tids.are_versions)
		vamana_block_roots(heap, page->block, page->offsets, page->count);
	walk->listed += page->count;
	for (int i = 0; i < page->count; i++)
	{
		uint64 row = (uint64) page->block << 16 | page->offsets[i];

		if (was_taken(walk, row))
			continue;
		if (is_whole)
			(void) measure_in_table(walk, row);
		else
			walk->rows[walk->count++] = row;
		if (walk->count == VAMANA_ROWS_AT_ONCE)
			look_up_rows(walk);
	}
}

uint64
vamana_narrow(const VamanaNarrowing *narrowing, VamanaIndex *index)
{
	const VamanaLayout *layout = &index->meta.layout;
	Walk walk = {.narrowing = narrowing,
				 .index = index,
				 .point = palloc(vamana_point_floats(layout) * sizeof(float)),
				 .record_bytes = vamana_edges_offset(layout) + sizeof(VamanaDuplicate)};
	VamanaTidPage page;

	index->heap_blocks = RelationGetNumberOfBlocks(index->heap);
	walk.records = palloc(VAMANA_ROWS_AT_ONCE * walk.record_bytes);
	if (narrowing->tids.bitmap)
	{
		VamanaTidPages *pages = vamana_tid_pages_open(narrowing->tids.bitmap);

		while (vamana_tid_pages_next(pages, &page))
			walk_block(&walk, &page);
		vamana_tid_pages_close(pages);
	}
	else
		for (page.block = 0; page.block < index->heap_blocks; page.block++)
		{
			page.count = -1;
			walk_block(&walk, &page);
		}
	look_up_rows(&walk);
	if (walk.misses > 0)
		vamana_row_map_learn(index, walk.misses * PAGES_PER_MISS);
	pfree(walk.records);
	pfree(walk.point);
	return walk.listed;
}
