#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "heap/rows.h"
#include "pg/compat.h"
#include "pg/prefetch.h"
#include "storage/buffers.h"
#include "storage/value.h"

struct VamanaRows
{
	Snapshot snapshot;
	IndexFetchTableData *fetch;
	TupleTableSlot *slot;
	VamanaToastReader *toast;
	MemoryContext row_memory;
	Buffer visibility_map;

	/* The indexed column's number; or 0, and what evaluates the indexed expression. */
	AttrNumber column;
	ExprState *expression;
	EState *estate;
	Bitmapset *sources; /* the columns that it reads, as pull_varattnos() gives them */
};

VamanaRows *
vamana_rows_open(Relation rel, Relation heap, Snapshot snapshot, bool is_bulk)
{
	VamanaRows *rows = palloc0(sizeof(VamanaRows));

	rows->snapshot = snapshot;
	rows->fetch = vamana_fetch_begin(heap);
	rows->slot = table_slot_create(heap, NULL);
	rows->toast = vamana_toast_open(heap, is_bulk);
	rows->row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu row", ALLOCSET_DEFAULT_SIZES);
	rows->column = rel->rd_index->indkey.values[0];
	if (rows->column == 0)
	{
		Expr *expression = linitial(RelationGetIndexExpressions(rel));

		rows->estate = CreateExecutorState();
		rows->expression = ExecPrepareExpr(expression, rows->estate);
		pull_varattnos((Node *) expression, 1, &rows->sources);
		GetPerTupleExprContext(rows->estate)->ecxt_scantuple = rows->slot;
	}
	return rows;
}

static const ItemIdData *
guess_item(const VamanaRows *rows, uint64 row, const char **page)
{
	*page = vamana_guess_table_page(rows->fetch->rel, (BlockNumber) (row >> 16));
	return *page && OffsetNumberIsValid((OffsetNumber) row) &&
				   (OffsetNumber) row <= MaxHeapTuplesPerPage
			   ? PageGetItemId((Page) *page, (OffsetNumber) row)
			   : NULL;
}

/* A line pointer is read unlocked here, but only gives an address to prefetch. */
void
vamana_rows_prefetch(const VamanaRows *rows, const uint64 *list, uint32 count)
{
	const ItemIdData *item;
	const char *page;

	for (uint32 i = 0; i < count; i++)
		if ((item = guess_item(rows, list[i], &page)) != NULL)
		{
			__builtin_prefetch(page);
			__builtin_prefetch(item);
		}
	for (uint32 i = 0; i < count; i++)
		if ((item = guess_item(rows, list[i], &page)) != NULL)
			__builtin_prefetch(page + ItemIdGetOffset(item) % BLCKSZ);
}

bool
vamana_rows_visible(VamanaRows *rows, uint64 row)
{
	/* The fetch overwrites this with the TID of the version that it finds. */
	ItemPointerData tid = vamana_row_to_tid(row);
	bool call_again = false;

	if (!table_index_fetch_tuple(rows->fetch, &tid, rows->snapshot, rows->slot, &call_again, NULL))
		return false;
	if (TTS_IS_BUFFERTUPLE(rows->slot))
		vamana_remember_table_page(rows->fetch->rel, ItemPointerGetBlockNumber(&tid),
								   ((BufferHeapTupleTableSlot *) rows->slot)->buffer);
	return true;
}

bool
vamana_rows_seem_visible(VamanaRows *rows, uint64 row)
{
	Relation heap = rows->fetch->rel;

	return heap->rd_tableam == GetHeapamTableAmRoutine() &&
		   VM_ALL_VISIBLE(heap, (BlockNumber) (row >> 16), &rows->visibility_map);
}

uint64
vamana_rows_version(VamanaRows *rows, uint64 row)
{
	Relation heap = rows->fetch->rel;
	ItemPointerData tid = vamana_row_to_tid(row);
	HeapTupleData tuple;
	Buffer buffer;
	bool is_visible;

	if (heap->rd_tableam != GetHeapamTableAmRoutine())
		return vamana_rows_visible(rows, row) ? vamana_rows_found(rows) : VAMANA_NO_ROW;
	buffer = vamana_pin_table_page(heap, ItemPointerGetBlockNumber(&tid));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	is_visible = heap_hot_search_buffer(&tid, heap, buffer, rows->snapshot, &tuple, NULL, true);
	UnlockReleaseBuffer(buffer);
	return is_visible ? vamana_tid_to_row(&tid) : VAMANA_NO_ROW;
}

TupleTableSlot *
vamana_rows_slot(VamanaRows *rows)
{
	return rows->slot;
}

/* Whether the slot's value at this place is one that the index reads, and that may be in TOAST. */
static bool
may_be_toasted_source(const VamanaRows *rows, int place)
{
	const TupleTableSlot *slot = rows->slot;
	int column = place + 1;

	return !slot->tts_isnull[place] &&
		   TupleDescAttr(slot->tts_tupleDescriptor, place)->attlen == -1 &&
		   (column == rows->column ||
			bms_is_member(column - FirstLowInvalidHeapAttributeNumber, rows->sources) ||
			bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, rows->sources));
}

/* Add the TOAST ids of the columns that the index reads from the row in the slot, while they fit.
 */
static uint32
add_toast_ids(const VamanaRows *rows, Oid *ids, uint32 count)
{
	TupleTableSlot *slot = rows->slot;

	slot_getallattrs(slot);
	for (int i = 0; i < slot->tts_nvalid && count < VAMANA_TOAST_PREFETCH; i++)
		if (may_be_toasted_source(rows, i))
		{
			ids[count] = vamana_toast_id(rows->toast, slot->tts_values[i]);
			count += OidIsValid(ids[count]);
		}
	return count;
}

void
vamana_rows_read_ahead(VamanaRows *rows, const uint64 *list, uint32 count, bool with_values)
{
	Relation heap = rows->fetch->rel;
	BlockNumber blocks[VAMANA_MAX_READ_AHEAD];
	Buffer buffers[VAMANA_MAX_READ_AHEAD];
	Oid ids[VAMANA_TOAST_PREFETCH];
	uint32 pages = 0;
	uint32 values = 0;

	/* Under another table access method, a TID need not name a block. */
	if (heap->rd_tableam != GetHeapamTableAmRoutine())
		return;
	for (uint32 i = 0; i < count; i++)
		if (pages == 0 || list[i] >> 16 != blocks[pages - 1])
			blocks[pages++] = list[i] >> 16;
	vamana_prefetch_blocks(heap, NULL, blocks, pages, buffers);

	for (uint32 i = 0; with_values && i < count; i++)
		if (vamana_rows_visible(rows, list[i]))
			values = add_toast_ids(rows, ids, values);
	vamana_toast_prefetch(rows->toast, ids, values);
}

/*
 * A row that no MVCC snapshot holds, or that VACUUM reads, can lose its TOAST at any moment,
 * and then detoasting would raise an error.  So its values are first brought into the slot. Returns
 * false if one is gone.
 */
static bool
hold_values(VamanaRows *rows)
{
	TupleTableSlot *slot = rows->slot;

	slot_getallattrs(slot);
	for (int i = 0; i < slot->tts_nvalid; i++)
	{
		Datum *value = &slot->tts_values[i];

		if (!may_be_toasted_source(rows, i))
			continue;
		*value = datumCopy(vamana_toast_read(rows->toast, *value), false, -1);
		if (VARATT_IS_EXTERNAL(DatumGetPointer(*value)))
			return false;
	}
	return true;
}

bool
vamana_rows_value(VamanaRows *rows, Datum *value)
{
	bool is_null = true;
	MemoryContext outer;

	MemoryContextReset(rows->row_memory);
	outer = MemoryContextSwitchTo(rows->row_memory);
	if (rows->snapshot->snapshot_type == SNAPSHOT_MVCC || hold_values(rows))
		*value = rows->column != 0 ? slot_getattr(rows->slot, rows->column, &is_null)
								   : ExecEvalExpr(rows->expression,
												  GetPerTupleExprContext(rows->estate), &is_null);
	if (!is_null)
		*value = PointerGetDatum(PG_DETOAST_DATUM(vamana_toast_read(rows->toast, *value)));
	MemoryContextSwitchTo(outer);
	return !is_null;
}

const float *
vamana_rows_floats(VamanaRows *rows, const VamanaIndex *index, Datum value)
{
	MemoryContext outer = MemoryContextSwitchTo(rows->row_memory);
	const float *floats = vamana_value_floats(index, value);

	MemoryContextSwitchTo(outer);
	return floats;
}

uint64
vamana_rows_found(const VamanaRows *rows)
{
	return vamana_tid_to_row(&rows->slot->tts_tid);
}

bool
vamana_rows_superseded(VamanaRows *rows)
{
	/* The flag is read unlocked, but one that was set before the build stays set. */
	return TTS_IS_BUFFERTUPLE(rows->slot) &&
		   HeapTupleIsHotUpdated(ExecFetchSlotHeapTuple(rows->slot, false, NULL));
}

static void
unpin_visibility_map(VamanaRows *rows)
{
	if (BufferIsValid(rows->visibility_map))
		ReleaseBuffer(rows->visibility_map);
	rows->visibility_map = InvalidBuffer;
}

void
vamana_rows_release(VamanaRows *rows)
{
	unpin_visibility_map(rows);
	ExecClearTuple(rows->slot);
	vamana_fetch_unpin(rows->fetch);
	vamana_toast_release(rows->toast);
	MemoryContextReset(rows->row_memory);
}

void
vamana_rows_close(VamanaRows *rows)
{
	unpin_visibility_map(rows);
	ExecDropSingleTupleTableSlot(rows->slot);
	table_index_fetch_end(rows->fetch);
	vamana_toast_close(rows->toast);
	if (rows->estate)
		FreeExecutorState(rows->estate);
	MemoryContextDelete(rows->row_memory);
	pfree(rows);
}
