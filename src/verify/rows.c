/*
 * Checking that an index holds its table's rows, as amcheck's heapallindexed does.
 *
 * The index's rows and the table's are sorted together.  Only rows that the snapshot sees are
 * judged: they were in the index before it was read, and stay there.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/posting.h"
#include "filter/tree.h"
#include "pg/sorter.h"
#include "storage/side_list.h"
#include "storage/sweep.h"
#include "verify/verify.h"

/* Where a row was found.  Equal rows sort by this, so the table's copy follows the index's. */
#define IN_INDEX 0
#define IN_INDEX_UNLISTED 1 /* a tree lacks the row, as it may after a rollback */
#define IN_TABLE 2

typedef struct Rows
{
	VamanaIndex *index;
	VamanaSorter *sorter;
	MemoryContext row_memory;
} Rows;

static void
put(const Rows *rows, uint64 row, uint64 side, BlockNumber block, const uint32 *values)
{
	uint32 hash = hash_bytes((const unsigned char *) values, (int) rows->index->columns.bytes);

	vamana_sorter_put(
		rows->sorter,
		(VamanaSorted){.key = (double) row, .row = side, .node = block, .version = hash});
}

static bool
is_listed(VamanaIndex *index, uint32 node, const uint32 *values)
{
	for (int column = 0; column < index->columns.count; column++)
	{
		VamanaTree tree = vamana_tree_of(index, column, values);
		uint32 entry[VAMANA_MAX_ENTRY_WORDS];

		vamana_tree_entry(&tree, values, node, entry);
		if (!vamana_tree_has(&tree, entry))
			return false;
	}
	return true;
}

/* A pending row needs no postings.  They move only to later trees, so those are looked in last. */
static bool
is_posted(VamanaIndex *index, uint32 node, const VamanaNode *record, uint32 *keys)
{
	uint32 count = record->version <= index->meta.linked_generation
					   ? vamana_postings_of(&index->meta.layout, vamana_node_terms(record), keys)
					   : 0;

	for (int place = 0; place < VAMANA_POSTING_TREES; place++)
	{
		VamanaTree tree = vamana_posting_tree(index, place);

		for (uint32 i = vamana_tree_is_empty(&tree) ? 0 : count; i-- > 0;)
			if (vamana_tree_has(&tree, (uint32[]){keys[i], node}))
				keys[i] = keys[--count];
	}
	return count == 0;
}

static void
put_index_rows(const Rows *rows)
{
	VamanaIndex *index = rows->index;
	VamanaSweep sweep;
	VamanaSideListCursor cursor;
	ItemPointerData tid;
	uint32 node;
	uint32 *keys = vamana_layout_is_sparse(&index->meta.layout)
					   ? palloc(vamana_most_postings(&index->meta.layout) * sizeof(uint32))
					   : NULL;

	vamana_index_refresh(index);
	for (vamana_sweep_open(&sweep, index, NULL, VAMANA_SWEEP_PAGES);
		 (node = vamana_sweep_row(&sweep)) != VAMANA_NONE;)
	{
		const VamanaNode *record = vamana_sweep_node(&sweep, node);
		const uint32 *values = vamana_node_values(index, record);
		bool has_entries =
			is_listed(index, node, values) && (!keys || is_posted(index, node, record, keys));

		put(rows, vamana_node_row(record), has_entries ? IN_INDEX : IN_INDEX_UNLISTED, sweep.block,
			values);
	}
	for (int list = 0; list < VAMANA_SIDE_LIST_COUNT; list++)
		for (vamana_side_list_open(index, list, &cursor);
			 vamana_side_list_next(index, &cursor, &tid);)
			put(rows, vamana_tid_to_row(&tid), IN_INDEX, cursor.block, cursor.values);
}

static void
put_table_row(Relation rel, ItemPointer tid, Datum *datums, bool *nulls, bool alive, void *context)
{
	const Rows *rows = context;
	MemoryContext outer = MemoryContextSwitchTo(rows->row_memory);
	uint32 values[VAMANA_MAX_VALUE_WORDS];

	vamana_values_encode(&rows->index->columns, datums, nulls, values);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(rows->row_memory);
	put(rows, vamana_tid_to_row(tid), IN_TABLE, InvalidBlockNumber, values);
}

static void
compare(VamanaSorter *sorter, VamanaIndex *index)
{
	VamanaSorted item;
	VamanaSorted previous = {.key = -1};
	uint64 copies = 0;

	for (; vamana_sorter_get(sorter, &item); previous = item)
	{
		uint32 block = (uint32) ((uint64) item.key >> 16);
		uint16 offset = (uint16) (uint64) item.key;

		if (item.key != previous.key)
			copies = 0;
		if (item.row != IN_TABLE)
			copies++;
		else if (copies > 1)
			vamana_corrupt(index, previous.node, "Row (%u,%u) is indexed more than once.", block,
						   offset);
		else if (copies == 0)
			ereport(ERROR, (errcode(ERRCODE_INDEX_CORRUPTED),
							errmsg("index \"%s\" lacks row (%u,%u)",
								   RelationGetRelationName(index->rel), block, offset),
							errhint("REINDEX it.")));
		else if (item.version != previous.version)
			vamana_corrupt(index, previous.node, "Row (%u,%u) has other values in the table.",
						   block, offset);
		else if (previous.row == IN_INDEX_UNLISTED)
			vamana_corrupt(index, previous.node, "Row (%u,%u) is missing from a column's tree.",
						   block, offset);
	}
}

void
vamana_check_rows(VamanaIndex *index, Relation heap)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	Rows rows = {
		index, vamana_sorter_open(maintenance_work_mem),
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu row", ALLOCSET_DEFAULT_SIZES)};
	IndexInfo *info = BuildIndexInfo(index->rel);

	put_index_rows(&rows);

	/* As in a concurrent build, the scan then takes only what its snapshot sees. */
	info->ii_Concurrent = true;
	(void) table_index_build_scan(heap, index->rel, info, true, false, put_table_row, &rows,
								  table_beginscan_strat(heap, snapshot, 0, NULL, true, true));

	compare(rows.sorter, index);
	vamana_sorter_close(&rows.sorter);
	MemoryContextDelete(rows.row_memory);
	UnregisterSnapshot(snapshot);
}
