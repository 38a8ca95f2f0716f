#include "postgres.h"

#include "miscadmin.h"

#include "core/space.h"
#include "heap/blocks.h"
#include "pg/prefetch.h"
#include "pg/tid_pages.h"
#include "scan/narrow.h"
#include "storage/row_map.h"

/* Each row whose node was not known pays for learning the nodes of this many pages. */
#define PAGES_PER_MISS 4

typedef struct Walk
{
	const VamanaNarrowing *narrowing;
	VamanaIndex *index;
	VamanaRowMap map;
	VamanaDiskWatch table;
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

static bool
was_taken(const Walk *walk, uint64 row)
{
	const VamanaNarrowing *narrowing = walk->narrowing;

	return narrowing->taken_count > 0 && bsearch(&row, narrowing->taken, narrowing->taken_count,
												 sizeof(row), vamana_compare_rows);
}

/* Score the waiting rows whose nodes are known, and leave the others waiting. */
static void
score_known(Walk *walk)
{
	const VamanaNarrowing *narrowing = walk->narrowing;
	uint32 nodes[VAMANA_ROWS_AT_ONCE];
	uint32 count = walk->count;

	vamana_row_map_read(&walk->map, walk->rows, count, walk->record_bytes, nodes, walk->records);
	walk->count = 0;
	for (uint32 i = 0; i < count; i++)
		if (nodes[i] == VAMANA_NONE)
			walk->rows[walk->count++] = walk->rows[i];
		else
			narrowing->score(narrowing->context, nodes[i],
							 (VamanaNode *) (walk->records + i * walk->record_bytes));
}

/* Replace the waiting versions with their chains' roots, and return whether any has changed. */
static bool
find_roots(Walk *walk)
{
	uint32 count = walk->count;
	bool has_changed = false;

	walk->count = 0;
	for (uint32 i = 0; i < count; i++)
	{
		uint64 version = walk->rows[i];
		uint64 root = version >> 16 << 16 |
					  vamana_block_root(walk->index->heap, version >> 16, (OffsetNumber) version);

		has_changed |= root != version;
		if (!was_taken(walk, root))
			walk->rows[walk->count++] = root;
	}
	return has_changed;
}

/* A version that the index has is a root itself, so only the others' pages need be read. */
static void
look_up_rows(Walk *walk)
{
	const VamanaNarrowing *narrowing = walk->narrowing;

	score_known(walk);
	if (walk->count == 0)
		return;
	if (walk->table.is_on_disk)
		vamana_rows_read_ahead(narrowing->measure->rows, walk->rows, walk->count, true);
	vamana_disk_watch_begin(&walk->table);
	if (narrowing->tids.are_versions && find_roots(walk))
		score_known(walk);
	vamana_rows_prefetch(narrowing->measure->rows, walk->rows, walk->count);
	for (uint32 i = 0; i < walk->count; i++)
		walk->misses += measure_in_table(walk, walk->rows[i]) &&
						vamana_row_map_covers(&walk->map, walk->rows[i]);
	vamana_disk_watch_end(&walk->table);
	walk->count = 0;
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
	walk.map = vamana_row_map_open(index);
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
		vamana_row_map_learn(&walk.map, walk.misses * PAGES_PER_MISS);
	pfree(walk.records);
	pfree(walk.point);
	return walk.listed;
}
