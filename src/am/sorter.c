#include "postgres.h"

#include "catalog/pg_operator_d.h"
#include "catalog/pg_type_d.h"
#include "executor/tuptable.h"
#include "utils/tuplesort.h"

#include "am/sorter.h"

/* The key, the row, and the node with its version. */
#define COLUMNS 3

struct VamanaSorter
{
	Tuplesortstate *sort;
	TupleDesc columns;
	TupleTableSlot *in;
	TupleTableSlot *out;
	bool sorted;
};

VamanaSorter *
vamana_sorter_open(int kilobytes)
{
	VamanaSorter *sorter = palloc0(sizeof(VamanaSorter));
	AttrNumber keys[] = {1, 2};
	Oid operators[] = {Float8LessOperator, Int8LessOperator};
	Oid collations[] = {InvalidOid, InvalidOid};
	bool nulls_first[] = {false, false};

	sorter->columns = CreateTemplateTupleDesc(COLUMNS);
	for (AttrNumber column = 1; column <= COLUMNS; column++)
		TupleDescInitEntry(sorter->columns, column, NULL, column == 1 ? FLOAT8OID : INT8OID, -1, 0);
	sorter->in = MakeSingleTupleTableSlot(sorter->columns, &TTSOpsVirtual);
	sorter->out = MakeSingleTupleTableSlot(sorter->columns, &TTSOpsMinimalTuple);
	sorter->sort = tuplesort_begin_heap(sorter->columns, lengthof(keys), keys, operators,
										collations, nulls_first, kilobytes, NULL, TUPLESORT_NONE);
	return sorter;
}

void
vamana_sorter_put(VamanaSorter *sorter, VamanaSorted item)
{
	TupleTableSlot *slot = ExecClearTuple(sorter->in);

	slot->tts_values[0] = Float8GetDatum(item.key);
	slot->tts_values[1] = UInt64GetDatum(item.row);
	slot->tts_values[2] = UInt64GetDatum((uint64) item.node << 32 | item.version);
	memset(slot->tts_isnull, 0, COLUMNS * sizeof(bool));
	tuplesort_puttupleslot(sorter->sort, ExecStoreVirtualTuple(slot));
}

bool
vamana_sorter_get(VamanaSorter *sorter, VamanaSorted *item)
{
	TupleTableSlot *slot = sorter->out;

	if (!sorter->sorted)
		tuplesort_performsort(sorter->sort);
	sorter->sorted = true;
	if (!tuplesort_gettupleslot(sorter->sort, true, false, slot, NULL))
		return false;
	slot_getallattrs(slot);
	*item = (VamanaSorted){.key = DatumGetFloat8(slot->tts_values[0]),
						   .row = DatumGetUInt64(slot->tts_values[1]),
						   .node = (uint32) (DatumGetUInt64(slot->tts_values[2]) >> 32),
						   .version = (uint32) DatumGetUInt64(slot->tts_values[2])};
	return true;
}

void
vamana_sorter_close(VamanaSorter **sorter)
{
	if (*sorter == NULL)
		return;
	ExecDropSingleTupleTableSlot((*sorter)->in);
	ExecDropSingleTupleTableSlot((*sorter)->out);
	tuplesort_end((*sorter)->sort);
	FreeTupleDesc((*sorter)->columns);
	pfree(*sorter);
	*sorter = NULL;
}
