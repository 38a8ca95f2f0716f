/*
 * Writing new records to free slots.
 *
 * The free space map says which pages have a free slot.  It is not logged, and may be wrong either
 * way: a page is looked at under its lock, and each VACUUM sets the map right.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/freespace.h"
#include "storage/smgr.h"

#include "storage/change.h"
#include "storage/patch.h"
#include "storage/pending.h"
#include "storage/slots.h"

/* What the map holds for a page with room. */
#define ROOM (BLCKSZ / 2)

void
vamana_note_room(VamanaIndex *index, BlockNumber block, bool has_room)
{
	RecordPageWithFreeSpace(index->rel, block, has_room ? ROOM : 0);
}

void
vamana_free_slot(const VamanaIndex *index, VamanaNode *record)
{
	uint32 version = record->version;

	memset(record, 0, index->slot_size);
	record->version = version;
}

/*
 * Format an exclusively locked page.  An image leaves out only a page's hole, so a blank page is
 * logged first, and its zeros then become the free slots.
 */
static void
format_node_page(VamanaIndex *index, Buffer buffer)
{
	GenericXLogState *xlog = GenericXLogStart(index->rel);
	Page page = BufferGetPage(buffer);
	LocationIndex lower = MAXALIGN(SizeOfPageHeaderData) + index->nodes_per_page * index->slot_size;
	uint16 kind = VAMANA_NODE_PAGE;
	VamanaPatch patch;

	vamana_page_init(index, GenericXLogRegisterBuffer(xlog, buffer, GENERIC_XLOG_FULL_IMAGE),
					 VAMANA_BLANK_PAGE);
	GenericXLogFinish(xlog);
	vamana_patch_begin(&patch, buffer);
	vamana_patch_put(&patch, &((PageHeader) page)->pd_lower, &lower, sizeof(lower));
	vamana_patch_put(&patch, &vamana_page_special(page)->kind, &kind, sizeof(kind));
	vamana_patch_end(&patch, index->rel);
}

static BlockNumber
add_node_page(VamanaIndex *index)
{
	Buffer buffer = vamana_page_extend(index);
	BlockNumber block = BufferGetBlockNumber(buffer);

	format_node_page(index, buffer);
	UnlockReleaseBuffer(buffer);
	vamana_note_room(index, block, true);
	FreeSpaceMapVacuumRange(index->rel, block, block + 1);
	return block;
}

/* Whether a block that the free space map named is a node page.  A blank page becomes one. */
static bool
adopt_page(VamanaIndex *index, BlockNumber block)
{
	Buffer buffer;
	int kind;

	if (!vamana_block_exists(index, block))
		return false;
	buffer = ReadBuffer(index->rel, block);
	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	kind = vamana_page_check(index, buffer);
	if (kind == VAMANA_BLANK_PAGE)
		format_node_page(index, buffer);
	UnlockReleaseBuffer(buffer);
	return kind == VAMANA_BLANK_PAGE || kind == VAMANA_NODE_PAGE;
}

/* A node page that probably has a free slot. */
static BlockNumber
page_with_room(VamanaIndex *index)
{
	BlockNumber block = RelationGetTargetBlock(index->rel);

	CHECK_FOR_INTERRUPTS();
	if (BlockNumberIsValid(block))
		return block;

	if (!vamana_directory_is_crowded(&index->meta))
		block = GetPageWithFreeSpace(index->rel, ROOM);
	while (BlockNumberIsValid(block) && !adopt_page(index, block))
		block = RecordAndGetPageWithFreeSpace(index->rel, block, 0, ROOM);
	if (!BlockNumberIsValid(block))
		block = add_node_page(index);
	RelationSetTargetBlock(index->rel, block);
	return block;
}

/* Count the free slots of a locked page, and find the first. */
static uint32
find_free_slots(const VamanaIndex *index, Buffer buffer, uint32 *node)
{
	uint32 first = BufferGetBlockNumber(buffer) * index->nodes_per_page;
	uint32 count = 0;

	for (uint32 slot = first + index->nodes_per_page; slot-- > first;)
		if (vamana_node_state(vamana_page_node(index, BufferGetPage(buffer), slot)) == VAMANA_FREE)
		{
			*node = slot;
			count++;
		}
	return count;
}

/* Copy a record to a free slot of an exclusively locked page, which is listed for its generation.
 */
static void
fill_slot(VamanaIndex *index, Buffer buffer, uint32 node, const VamanaNode *record)
{
	Page page = BufferGetPage(buffer);
	VamanaPatch patch;

	vamana_patch_begin(&patch, buffer);
	vamana_patch_put(&patch, vamana_page_node(index, page, node), record,
					 vamana_edges_offset(&index->meta.layout) + sizeof(VamanaDuplicate));
	vamana_patch_put(&patch, &vamana_page_special(page)->next, &record->version,
					 sizeof(record->version));
	vamana_patch_end(&patch, index->rel);
}

uint32
vamana_store_pending(VamanaIndex *index, const VamanaNode *record, uint32 *slots_before)
{
	for (BlockNumber listed = InvalidBlockNumber;;)
	{
		BlockNumber block = page_with_room(index);
		Buffer buffer = vamana_page_read(index, block, VAMANA_NODE_PAGE, BUFFER_LOCK_EXCLUSIVE);
		bool is_listed =
			block == listed || vamana_page_special(BufferGetPage(buffer))->next == record->version;
		uint32 node = VAMANA_NONE;
		uint32 free_slots = find_free_slots(index, buffer, &node);

		if (free_slots > 0 && is_listed)
			fill_slot(index, buffer, node, record);
		UnlockReleaseBuffer(buffer);

		if (free_slots == 0)
		{
			vamana_note_room(index, block, false);
			RelationSetTargetBlock(index->rel, InvalidBlockNumber);
		}
		else if (is_listed)
			return node;
		else
		{
			uint32 before = vamana_directory_add(index, block, record->version, free_slots);

			*slots_before = Min(*slots_before, before);
			listed = block;
		}
	}
}
