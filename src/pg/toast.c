#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/nbtree.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "catalog/pg_am_d.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "core/simd.h"
#include "pg/compat.h"
#include "pg/prefetch.h"
#include "pg/toast.h"

/* The columns of a TOAST table, of which its index has the first two. */
#define CHUNK_ID 1
#define CHUNK_SEQ 2
#define CHUNK_DATA 3

/*
 * A scan covers the ids up to `span` after the one it was started for.  Each costs a little even if
 * it is never asked for, so the span doubles while values come in order, and halves when they
 * don't.
 */
#define MAX_SPAN 4096

/* Passing over more ids than this costs more than starting again. */
#define MAX_GAP 32

/* Enough for that many values of 3,072 floats. */
#define PREFETCHED_PAGES (3 * VAMANA_TOAST_PREFETCH)

struct VamanaToastReader
{
	Oid table_id; /* InvalidOid if there is nothing that we can read */
	MemoryContext context;
	bool is_bulk;
	bool has_pins;

	/* Opened for the first value. */
	Relation table;
	Relation *indexes;
	int index_count;
	SnapshotData snapshot;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	BufferAccessStrategy ring; /* only for a table that shared buffers cannot hold */
	BlockNumber block;		   /* of the last chunk */
	BlockNumber blocks;		   /* in the table, when a long value was first read; or 0 */

	Oid previous; /* the last id that was read, or InvalidOid */
	Oid scan_end;
	uint32 span;

	struct varlena *value;
	Size capacity;
};

VamanaToastReader *
vamana_toast_open(Relation heap, bool is_bulk)
{
	VamanaToastReader *reader = palloc0(sizeof(VamanaToastReader));

	reader->context = CurrentMemoryContext;
	reader->is_bulk = is_bulk;
	if (heap->rd_rel->relam == HEAP_TABLE_AM_OID)
		reader->table_id = heap->rd_rel->reltoastrelid;
	return reader;
}

static void
begin_scan(VamanaToastReader *reader)
{
	int valid;

	reader->table = table_open(reader->table_id, AccessShareLock);
	valid =
		toast_open_indexes(reader->table, AccessShareLock, &reader->indexes, &reader->index_count);
	vamana_toast_snapshot(&reader->snapshot);
	reader->scan =
		vamana_index_beginscan(reader->table, reader->indexes[valid], &reader->snapshot, 2, 0);
	reader->scan->xs_want_itup = true;
	reader->slot = table_slot_create(reader->table, NULL);
	reader->block = InvalidBlockNumber;
	if (reader->is_bulk && RelationGetNumberOfBlocks(reader->table) > (BlockNumber) NBuffers)
		reader->ring = GetAccessStrategy(BAS_BULKREAD);
}

/* Make sure that the scan has the chunks of this id ahead of it. */
static void
seek(VamanaToastReader *reader, Oid id)
{
	bool in_order =
		OidIsValid(reader->previous) && id > reader->previous && id - reader->previous <= MAX_GAP;
	ScanKeyData keys[2];

	if (in_order && id <= reader->scan_end)
		return;
	reader->span = in_order ? Min(2 * reader->span + MAX_GAP, MAX_SPAN) : reader->span / 2;
	reader->scan_end = id + Min(reader->span, OID_MAX - id);
	ScanKeyInit(&keys[0], CHUNK_ID, BTGreaterEqualStrategyNumber, F_OIDGE, ObjectIdGetDatum(id));
	ScanKeyInit(&keys[1], CHUNK_ID, BTLessEqualStrategyNumber, F_OIDLE,
				ObjectIdGetDatum(reader->scan_end));
	index_rescan(reader->scan, keys, lengthof(keys), NULL, 0);
}

/*
 * Fetch the row that the scan is at.  An index fetch takes no strategy, so the page is brought into
 * the ring for it, or the build would evict everything else from shared buffers.  It stays pinned
 * meanwhile: a second first pin would raise its usage count, and the ring would then give it up.
 */
static bool
fetch(VamanaToastReader *reader)
{
	BlockNumber block = ItemPointerGetBlockNumber(&reader->scan->xs_heaptid);
	Buffer held = InvalidBuffer;
	bool found;

	if (reader->ring && block != reader->block)
		held = ReadBufferExtended(reader->table, MAIN_FORKNUM, block, RBM_NORMAL, reader->ring);
	reader->block = block;
	found = index_fetch_heap(reader->scan, reader->slot);
	if (BufferIsValid(held))
		ReleaseBuffer(held);
	return found;
}

/* The next chunk of this id, if it is the one numbered seq; otherwise NULL. */
static const struct varlena *
next_chunk(VamanaToastReader *reader, Oid id, int32 seq)
{
	IndexScanDesc scan = reader->scan;

	while (index_getnext_tid(scan, ForwardScanDirection))
	{
		TupleTableSlot *slot = reader->slot;
		bool is_null;
		Oid found =
			DatumGetObjectId(index_getattr(scan->xs_itup, CHUNK_ID, scan->xs_itupdesc, &is_null));

		if (found > id)
			break;
		if (found < id || !fetch(reader))
			continue;

		slot_getallattrs(slot);
		if (slot->tts_isnull[CHUNK_DATA - 1] ||
			DatumGetObjectId(slot->tts_values[CHUNK_ID - 1]) != id ||
			DatumGetInt32(slot->tts_values[CHUNK_SEQ - 1]) != seq)
			break;
		return (const struct varlena *) DatumGetPointer(slot->tts_values[CHUNK_DATA - 1]);
	}
	return NULL;
}

/*
 * A long value's chunks mostly fill consecutive pages, each of which would be a wait for memory. So
 * the page after the last chunk's is prefetched while that one is copied.
 */
static void
prefetch_next_page(VamanaToastReader *reader)
{
	Buffer buffer;

	if (reader->blocks == 0)
		reader->blocks = RelationGetNumberOfBlocks(reader->table);
	if (reader->ring || reader->block + 1 >= reader->blocks)
		return;
	buffer = PrefetchBuffer(reader->table, MAIN_FORKNUM, reader->block + 1).recent_buffer;
	if (buffer != InvalidBuffer)
		vamana_prefetch(BufferGetPage(buffer), BLCKSZ);
}

static bool
read_chunks(VamanaToastReader *reader, Oid id, Size size)
{
	if (!reader->scan)
		begin_scan(reader);
	if (reader->capacity < VARHDRSZ + size)
	{
		reader->capacity = VARHDRSZ + size;
		reader->value =
			reader->value ? repalloc(reader->value, reader->capacity) : palloc(reader->capacity);
	}
	SET_VARSIZE(reader->value, VARHDRSZ + size);

	reader->has_pins = true;
	seek(reader, id);
	for (Size done = 0; done < size; done += TOAST_MAX_CHUNK_SIZE)
	{
		BlockNumber last_block = reader->block;
		const struct varlena *chunk = next_chunk(reader, id, (int32) (done / TOAST_MAX_CHUNK_SIZE));
		Size expected = Min(size - done, TOAST_MAX_CHUNK_SIZE);

		if (!chunk || VARATT_IS_EXTERNAL(chunk) || VARATT_IS_COMPRESSED(chunk) ||
			VARSIZE_ANY_EXHDR(chunk) != expected)
			return false;
		if (reader->block != last_block && size - done > BLCKSZ)
			prefetch_next_page(reader);
		memcpy(VARDATA(reader->value) + done, VARDATA_ANY(chunk), expected);
	}
	return true;
}

Oid
vamana_toast_id(const VamanaToastReader *reader, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varatt_external pointer;

	if (!VARATT_IS_EXTERNAL_ONDISK(stored))
		return InvalidOid;
	VARATT_EXTERNAL_GET_POINTER(pointer, stored);
	return pointer.va_toastrelid == reader->table_id ? pointer.va_valueid : InvalidOid;
}

Datum
vamana_toast_read(VamanaToastReader *reader, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varatt_external pointer;
	MemoryContext outer;
	bool complete;

	if (!OidIsValid(vamana_toast_id(reader, value)))
		return value;
	VARATT_EXTERNAL_GET_POINTER(pointer, stored);

	outer = MemoryContextSwitchTo(reader->context);
	complete = read_chunks(reader, pointer.va_valueid, VARATT_EXTERNAL_GET_EXTSIZE(pointer));
	MemoryContextSwitchTo(outer);
	if (complete && VARATT_EXTERNAL_IS_COMPRESSED(pointer))
		SET_VARSIZE_COMPRESSED(reader->value, VARSIZE(reader->value));
	reader->previous = complete ? pointer.va_valueid : InvalidOid;
	return complete ? PointerGetDatum(reader->value) : value;
}

/* The child of an inner page of the index, under which an id's first chunk lies. */
static BlockNumber
child_for(Relation index, Page page, Oid id)
{
	OffsetNumber low = P_FIRSTDATAKEY(BTPageGetOpaque(page)); /* its key is minus infinity */
	OffsetNumber high = PageGetMaxOffsetNumber(page);

	while (low < high)
	{
		OffsetNumber middle = (low + high + 1) / 2;
		IndexTuple pivot = (IndexTuple) PageGetItem(page, PageGetItemId(page, middle));
		bool is_null;
		Oid key =
			DatumGetObjectId(index_getattr(pivot, CHUNK_ID, RelationGetDescr(index), &is_null));

		/* A pivot that has a sequence number lies among its id's chunks. */
		if (key < id || (key == id && BTreeTupleGetNAtts(pivot, index) < CHUNK_SEQ))
			low = middle;
		else
			high = middle - 1;
	}
	return BTreeTupleGetDownLink((IndexTuple) PageGetItem(page, PageGetItemId(page, low)));
}

/*
 * Replace each block of this level with its child for the id.  This only guesses, and so follows no
 * page that has split.  One that is no longer on the level gives the metapage, which is on none.
 */
static void
descend(Relation index, uint32 level, const Oid *ids, BlockNumber *blocks, uint32 count)
{
	for (uint32 i = 0; i < count; i++)
	{
		Buffer buffer = _bt_getbuf(index, blocks[i], BT_READ);
		Page page = BufferGetPage(buffer);
		BTPageOpaque opaque = BTPageGetOpaque(page);

		blocks[i] = !P_IGNORE(opaque) && opaque->btpo_level == level
						? child_for(index, page, ids[i])
						: BTREE_METAPAGE;
		_bt_relbuf(index, buffer);
	}
}

/* An index scan would wait for each leaf in turn, so the tree is descended a level at a time. */
static void
prefetch_leaves(Relation index, const Oid *ids, uint32 count)
{
	BlockNumber blocks[VAMANA_TOAST_PREFETCH];
	Buffer buffers[VAMANA_TOAST_PREFETCH];
	Buffer buffer = _bt_getbuf(index, BTREE_METAPAGE, BT_READ);
	BTMetaPageData meta = *BTPageGetMeta(BufferGetPage(buffer));

	_bt_relbuf(index, buffer);
	for (uint32 i = 0; i < count; i++)
		blocks[i] = meta.btm_fastroot;
	for (uint32 level = meta.btm_fastlevel; level > 0; level--)
	{
		CHECK_FOR_INTERRUPTS();
		descend(index, level, ids, blocks, count);
		vamana_prefetch_blocks(index, NULL, blocks, count, buffers);
	}
}

void
vamana_toast_prefetch(VamanaToastReader *reader, const Oid *ids, uint32 count)
{
	BlockNumber blocks[PREFETCHED_PAGES];
	Buffer buffers[PREFETCHED_PAGES];
	uint32 pages = 0;
	MemoryContext outer;

	if (count == 0)
		return;
	outer = MemoryContextSwitchTo(reader->context);
	if (!reader->scan)
		begin_scan(reader);
	prefetch_leaves(reader->scan->indexRelation, ids, count);

	reader->has_pins = true;
	reader->previous = InvalidOid;
	reader->span = 0;
	for (uint32 i = 0; i < count; i++)
	{
		seek(reader, ids[i]);
		while (pages < PREFETCHED_PAGES && index_getnext_tid(reader->scan, ForwardScanDirection))
		{
			BlockNumber block = ItemPointerGetBlockNumber(&reader->scan->xs_heaptid);

			if (pages == 0 || block != blocks[pages - 1])
				blocks[pages++] = block;
		}
	}
	vamana_prefetch_blocks(reader->table, NULL, blocks, pages, buffers);
	MemoryContextSwitchTo(outer);
}

void
vamana_toast_release(VamanaToastReader *reader)
{
	if (!reader->has_pins)
		return;
	ExecClearTuple(reader->slot);
	index_rescan(reader->scan, NULL, 2, NULL, 0);
	vamana_fetch_unpin(reader->scan->xs_heapfetch);
	reader->has_pins = false;
	reader->scan_end = InvalidOid;
}

void
vamana_toast_close(VamanaToastReader *reader)
{
	if (!reader->scan)
		return;
	ExecDropSingleTupleTableSlot(reader->slot);
	index_endscan(reader->scan);
	toast_close_indexes(reader->indexes, reader->index_count, AccessShareLock);
	table_close(reader->table, AccessShareLock);
}
