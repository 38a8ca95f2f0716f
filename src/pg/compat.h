/*
 * The differences between PostgreSQL versions, in the terms of the newest.
 */
#ifndef VAMANA_PG_COMPAT_H
#define VAMANA_PG_COMPAT_H

#include "access/heapam.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define vamana_locator(rel) ((rel)->rd_locator)
#define vamana_file_number(rel) ((rel)->rd_locator.relNumber)
#define vamana_buffer_tag(tag, rel, block) \
	InitBufferTag(tag, &(rel)->rd_locator, MAIN_FORKNUM, block)
#define vamana_tags_equal(a, b) BufferTagsEqual(a, b)
#define vamana_uses_direct_io() ((io_direct_flags & IO_DIRECT_DATA) != 0)
#define vamana_guc_malloc(size) guc_malloc(LOG, size)
#define vamana_owns_relation(oid) object_ownercheck(RelationRelationId, oid, GetUserId())
#else
#define vamana_locator(rel) ((rel)->rd_node)
#define vamana_file_number(rel) ((rel)->rd_node.relNode)
#define vamana_buffer_tag(tag, rel, block) \
	INIT_BUFFERTAG(*(tag), (rel)->rd_node, MAIN_FORKNUM, block)
#define vamana_tags_equal(a, b) BUFFERTAGS_EQUAL(*(a), *(b))
#define vamana_uses_direct_io() false
#define vamana_guc_malloc(size) malloc(size)
#define vamana_owns_relation(oid) pg_class_ownercheck(oid, GetUserId())
#endif

#if PG_VERSION_NUM >= 170000
#define vamana_is_autovacuum() AmAutoVacuumWorkerProcess()
#else
#define vamana_is_autovacuum() IsAutoVacuumWorkerProcess()
#endif

#if PG_VERSION_NUM >= 180000
#define vamana_is_descending(key) ((key)->pk_cmptype == COMPARE_GT)
#define vamana_set_ascending(key) ((key)->pk_cmptype = COMPARE_LT)
#define vamana_vacuum_delay() vacuum_delay_point(false)
#define vamana_toast_snapshot(data) (*(data) = *get_toast_snapshot())
#else
#define vamana_is_descending(key) ((key)->pk_strategy == BTGreaterStrategyNumber)
#define vamana_set_ascending(key) ((key)->pk_strategy = BTLessStrategyNumber)
#define vamana_vacuum_delay() vacuum_delay_point()
#define vamana_toast_snapshot(data) init_toast_snapshot(data)
#endif

#if PG_VERSION_NUM >= 190000
#define vamana_index_beginscan(heap, index, snapshot, keys, orders) \
	index_beginscan(heap, index, snapshot, NULL, keys, orders, SO_NONE)
#elif PG_VERSION_NUM >= 180000
#define vamana_index_beginscan(heap, index, snapshot, keys, orders) \
	index_beginscan(heap, index, snapshot, NULL, keys, orders)
#else
#define vamana_index_beginscan index_beginscan
#endif

/*
 * vamana_cast_time() applies one of the server's casts between dates and timestamps.  A result that
 * is out of range becomes the infinity on its side, and raises no error.
 */
#if PG_VERSION_NUM >= 190000
#include "nodes/miscnodes.h"
#define vamana_cast_time(cast, value) \
	cast##_safe(value, (Node *) &(ErrorSaveContext){.type = T_ErrorSaveContext})
#define vamana_forget_unique_paths(rel) ((rel)->unique_rel = NULL)
#define vamana_buffer_state(header) pg_atomic_read_u64(&(header)->state)
#define vamana_swap_buffer_state(header, old, new) \
	pg_atomic_compare_exchange_u64(&(header)->state, &(uint64){old}, new)
#define vamana_beginscan_parallel(heap, shared) table_beginscan_parallel(heap, shared, SO_NONE)
#define vamana_fetch_begin(heap) table_index_fetch_begin(heap, SO_NONE)
#else
#define vamana_cast_time(cast, value) cast##_opt_overflow(value, &(int){0})
#define vamana_forget_unique_paths(rel) ((rel)->cheapest_unique_path = NULL)
#define vamana_buffer_state(header) pg_atomic_read_u32(&(header)->state)
#define vamana_swap_buffer_state(header, old, new) \
	pg_atomic_compare_exchange_u32(&(header)->state, &(uint32){old}, new)
#define vamana_beginscan_parallel table_beginscan_parallel
#define vamana_fetch_begin table_index_fetch_begin
#define TupleDescFinalize(columns) ((void) (columns))
#endif

/*
 * Drop a fetch's pin on the table's page, which would keep VACUUM from cleaning it.  Since 19, the
 * heap's fetch keeps that pin through a reset.
 */
static inline void
vamana_fetch_unpin(IndexFetchTableData *fetch)
{
	table_index_fetch_reset(fetch);
#if PG_VERSION_NUM >= 190000
	if (fetch->rel->rd_tableam == GetHeapamTableAmRoutine())
	{
		IndexFetchHeapData *heap = (IndexFetchHeapData *) fetch;

		if (heap->xs_cbuf != InvalidBuffer)
			ReleaseBuffer(heap->xs_cbuf);
		heap->xs_cbuf = InvalidBuffer;
		heap->xs_blk = InvalidBlockNumber;
	}
#endif
}

/* Make the file end after `count` blocks from `first`, which was its end.  Nothing is logged. */
#if PG_VERSION_NUM >= 160000
#define vamana_extend_with_zeros(rel, first, count) \
	smgrzeroextend(RelationGetSmgr(rel), MAIN_FORKNUM, first, count, false)
#else
#define vamana_extend_with_zeros(rel, first, count) \
	for (BlockNumber zeroed = 0; zeroed < (BlockNumber) (count); zeroed++) \
	smgrextend(RelationGetSmgr(rel), MAIN_FORKNUM, (first) + zeroed, \
			   (PGAlignedBlock){.data = {0}}.data, false)
#endif

#endif
