/*
 * A row's postings lie all over a tree, so even a small batch would rewrite most leaves of a large
 * one.  As in an LSM tree, there are several, each far larger than the one before.  A batch goes to
 * the first that stays small beside the next, and takes the postings of the earlier ones with it.
 * Those are added before they are removed, so each posting is always in some tree.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "client/channel.h"
#include "core/posting.h"
#include "filter/entry_sort.h"
#include "filter/tree.h"
#include "link/give_way.h"
#include "link/postings.h"
#include "storage/change.h"
#include "storage/pending.h"

/* A tree has at most one posting for so many of the next. */
#define TREE_RATIO 8

/* Postings are added so many at a time, which fills many leaves. */
#define ADDED_AT_ONCE 16384

#define POLL_MS 10

typedef struct Batch
{
	VamanaIndex *index;
	VamanaEntrySort *sort;
	uint64 count;
} Batch;

/* A process that queued for the lock would have an autovacuum that holds it cancelled. */
void
vamana_lock_postings(const VamanaIndex *index)
{
	while (vamana_layout_is_sparse(&index->meta.layout) &&
		   !ConditionalLockPage(index->rel, VAMANA_POSTINGS_LOCK, ExclusiveLock))
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_MS,
						 vamana_wait_event("VamanaGpuLink"));
		ResetLatch(MyLatch);
		vamana_give_way();
	}
}

void
vamana_unlock_postings(const VamanaIndex *index)
{
	if (vamana_layout_is_sparse(&index->meta.layout))
		UnlockPage(index->rel, VAMANA_POSTINGS_LOCK, ExclusiveLock);
}

static void
gather_pending(Batch *batch, uint32 last_generation)
{
	VamanaIndex *index = batch->index;
	uint32 *keys = palloc(vamana_most_postings(&index->meta.layout) * sizeof(uint32));
	VamanaDirectory directory;
	PGAlignedBlock copy;

	vamana_directory_read(index, &directory);
	for (uint32 i = 0; i < directory.count; i++)
		for (BlockNumber block = directory.extents[i].first; block < directory.extents[i].end;
			 block++)
		{
			uint32 node = block * index->nodes_per_page;

			vamana_give_way();
			if (vamana_page_copy(index, block, copy.data) != VAMANA_NODE_PAGE)
				continue;
			for (; vamana_node_block(index, node) == block; node++)
			{
				const VamanaNode *record = vamana_page_node(index, copy.data, node);

				if (record->version > directory.linked_generation &&
					record->version <= last_generation)
					batch->count += vamana_put_postings(index, node, record, keys, batch->sort);
			}
		}
}

static void
gather_tree(Batch *batch, VamanaTree tree)
{
	VamanaPosting postings[VAMANA_TREE_PAGE_WORDS / VAMANA_POSTING_WORDS];
	VamanaTreeCursor cursor;

	for (vamana_tree_open(&cursor, tree, VAMANA_ALL_KEYS); cursor.has_more;)
	{
		uint32 count = vamana_tree_next_postings(&cursor, lengthof(postings), postings);

		for (uint32 i = 0; i < count; i++)
			memcpy(vamana_entry_sort_put(batch->sort), &postings[i], sizeof(VamanaPosting));
		batch->count += count;
		vamana_give_way();
	}
}

static void
add_batch(Batch *batch, VamanaTree tree)
{
	uint32 *entries = palloc(ADDED_AT_ONCE * sizeof(VamanaPosting));

	vamana_entry_sort_finish(batch->sort);
	while (batch->count > 0)
	{
		uint32 count = Min(batch->count, ADDED_AT_ONCE);

		for (Size i = 0; i < count; i++)
			vamana_entry_sort_get(batch->sort, entries + i * VAMANA_POSTING_WORDS);
		vamana_tree_add_sorted(&tree, entries, count);
		batch->count -= count;
		vamana_give_way();
	}
}

static void
post(VamanaIndex *index, uint32 last_generation)
{
	uint64 sizes[VAMANA_POSTING_TREES];
	uint64 most =
		(index->meta.pending_slots + UINT64CONST(1)) * vamana_most_postings(&index->meta.layout);
	Batch batch = {.index = index};
	int target = 0;

	for (int place = 0; place < VAMANA_POSTING_TREES; place++)
	{
		VamanaTree tree = vamana_posting_tree(index, place);

		sizes[place] = (uint64) vamana_tree_estimate(&tree, VAMANA_ALL_KEYS);
		most += place < VAMANA_POSTING_TREES - 1 ? 2 * sizes[place] : 0;
	}
	batch.sort = vamana_entry_sort_open(VAMANA_POSTING_WORDS, most, maintenance_work_mem);
	gather_pending(&batch, last_generation);
	for (; target < VAMANA_POSTING_TREES - 1 &&
		   TREE_RATIO * (batch.count + sizes[target]) > sizes[target + 1];
		 target++)
		gather_tree(&batch, vamana_posting_tree(index, target));
	add_batch(&batch, vamana_posting_tree(index, target));
	vamana_entry_sort_close(batch.sort);

	/* A scan that began before now may have passed the places to which the postings were added. */
	if (target > 0)
		vamana_raise_change_epoch(index);
	while (target-- > 0)
		vamana_tree_clear(vamana_posting_tree(index, target));
}

void
vamana_post_pending(VamanaIndex *index, uint32 last_generation)
{
	MemoryContext memory;
	MemoryContext outer;

	if (!vamana_layout_is_sparse(&index->meta.layout))
		return;
	memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu postings", ALLOCSET_DEFAULT_SIZES);
	outer = MemoryContextSwitchTo(memory);
	vamana_lock_postings(index);
	post(index, last_generation);
	vamana_unlock_postings(index);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}
