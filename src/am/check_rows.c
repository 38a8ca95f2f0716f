/*
 * The index's rows and the table's are sorted together.  Only rows that the snapshot sees are
 * judged: they were in the index before it was read, and stay there.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "am/aside.h"
#include "am/check.h"
#include "am/sorter.h"
#include "am/sweep.h"

/* Among equal keys the sort goes by `row`, so the table's copy follows the index's. */
#define IN_INDEX 0
#define IN_TABLE 1

static void
put(VamanaSorter *sorter, uint64 row, uint64 side, BlockNumber block)
{
	vamana_sorter_put(sorter, (VamanaSorted){.key = (double) row, .row = side, .node = block});
}

static void
put_index_rows(VamanaSorter *sorter, VamanaIndex *index)
{
	VamanaSweep sweep;
	VamanaAsideCursor cursor;
	ItemPointerData tid;
	uint32 node;

	vamana_index_refresh(index);
	for (vamana_sweep_open(&sweep, index, NULL); (node = vamana_sweep_row(&sweep)) != VAMANA_NONE;)
		put(sorter, vamana_node_row(vamana_sweep_node(&sweep, node)), IN_INDEX, sweep.block);
	for (int list = 0; list < VAMANA_ASIDE_COUNT; list++)
		for (vamana_aside_open(index, list, &cursor); vamana_aside_next(index, &cursor, &tid);)
			put(sorter, vamana_tid_to_row(&tid), IN_INDEX, cursor.block);
}

static void
put_table_row(Relation rel, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *sorter)
{
	put(sorter, vamana_tid_to_row(tid), IN_TABLE, InvalidBlockNumber);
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
		if (item.row == IN_INDEX)
			copies++;
		else if (copies > 1)
			vamana_corrupt(index, previous.node, "Row (%u,%u) is indexed more than once.", block,
						   offset);
		else if (copies == 0)
			ereport(ERROR, (errcode(ERRCODE_INDEX_CORRUPTED),
							errmsg("index \"%s\" lacks row (%u,%u)",
								   RelationGetRelationName(index->rel), block, offset),
							errhint("REINDEX it.")));
	}
}

void
vamana_check_rows(VamanaIndex *index, Relation heap)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	VamanaSorter *sorter = vamana_sorter_open(maintenance_work_mem);
	IndexInfo *info = BuildIndexInfo(index->rel);

	put_index_rows(sorter, index);

	/* As in a concurrent build, the scan then takes only what its snapshot sees. */
	info->ii_Concurrent = true;
	(void) table_index_build_scan(heap, index->rel, info, true, false, put_table_row, sorter,
								  table_beginscan_strat(heap, snapshot, 0, NULL, true, true));

	compare(sorter, index);
	vamana_sorter_close(&sorter);
	UnregisterSnapshot(snapshot);
}
