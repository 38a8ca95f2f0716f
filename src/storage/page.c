/*
 * Formatting, checking and adding pages.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/smgr.h"

#include "pg/compat.h"
#include "storage/page.h"

/* Pages added to the file between checks for a cancel. */
#define EXTENSION_STEP 4096

void
vamana_corrupt(const VamanaIndex *index, BlockNumber block, const char *format, ...)
{
	char detail[256];
	va_list arguments;

	va_start(arguments, format);
	(void) vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	ereport(ERROR, (errcode(ERRCODE_INDEX_CORRUPTED),
					errmsg("index \"%s\" is damaged at block %u",
						   RelationGetRelationName(index->rel), block),
					errdetail_internal("%s", detail), errhint("REINDEX it.")));
	pg_unreachable();
}

BlockNumber
vamana_index_blocks(VamanaIndex *index)
{
	index->blocks = RelationGetNumberOfBlocks(index->rel);
	return index->blocks;
}

void
vamana_index_set_heap(VamanaIndex *index, Relation heap)
{
	/* Under another table access method, a TID need not name a block. */
	if (heap->rd_tableam == GetHeapamTableAmRoutine())
	{
		index->heap = heap;
		index->heap_blocks = 0;
	}
}

void
vamana_index_check_row(VamanaIndex *index, BlockNumber block, uint64 row)
{
	if (index->heap == NULL || row == VAMANA_NO_ROW)
		return;
	index->heap_blocks = RelationGetNumberOfBlocks(index->heap);
	if (row >> 16 >= index->heap_blocks || (uint16) row == InvalidOffsetNumber)
		vamana_corrupt(index, block, "Row (%u,%u) lies outside the table.", (uint32) (row >> 16),
					   (uint16) row);
}

void
vamana_index_check_size(const VamanaIndex *index, uint64 blocks)
{
	if (blocks * index->nodes_per_page > VAMANA_NONE)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("index \"%s\" is full", RelationGetRelationName(index->rel)),
						errdetail("An index has room for at most %u nodes.", VAMANA_NONE),
						errhint("Partition the table.")));
}

void
vamana_page_init(const VamanaIndex *index, Page page, VamanaPageKind kind)
{
	PageInit(page, BLCKSZ, sizeof(VamanaPageSpecial));
	*vamana_page_special(page) =
		(VamanaPageSpecial){.next = InvalidBlockNumber, .kind = kind, .page_id = VAMANA_PAGE_ID};
	if (kind == VAMANA_NODE_PAGE)
		vamana_page_set_used(page, index->nodes_per_page * index->slot_size);
}

static bool
may_use(const VamanaIndex *index, int kind, Size used)
{
	switch (kind)
	{
		case VAMANA_BLANK_PAGE:
			return used == 0;
		case VAMANA_META_PAGE:
			return used >= sizeof(VamanaMeta) || used == VAMANA_FORMAT_1_META_BYTES;
		case VAMANA_NODE_PAGE:
			return used == index->nodes_per_page * index->slot_size;
		case VAMANA_CENTRE_PAGE:
		case VAMANA_TREE_PAGE:
			return used % sizeof(uint32) == 0;
		case VAMANA_NULL_PAGE:
		case VAMANA_ZERO_PAGE:
			return used % vamana_side_row_size(index) == 0;
		default:
			return false;
	}
}

int
vamana_page_check(const VamanaIndex *index, Buffer buffer)
{
	Page page = BufferGetPage(buffer);
	PageHeader header = (PageHeader) page;
	const VamanaPageSpecial *special = vamana_page_special(page);

	if (PageIsNew(page) && special->kind == VAMANA_BLANK_PAGE)
		return VAMANA_BLANK_PAGE;
	if (special->page_id != VAMANA_PAGE_ID ||
		header->pd_special != BLCKSZ - sizeof(VamanaPageSpecial) ||
		header->pd_upper != header->pd_special || vamana_page_used(page) > VAMANA_PAGE_CAPACITY ||
		!may_use(index, special->kind, vamana_page_used(page)))
		vamana_corrupt(index, BufferGetBlockNumber(buffer), "The page's frame is not valid.");
	return special->kind;
}

void
vamana_page_expect(const VamanaIndex *index, Buffer buffer, VamanaPageKind kind)
{
	int found = vamana_page_check(index, buffer);

	if (found != (int) kind)
		vamana_corrupt(index, BufferGetBlockNumber(buffer),
					   "A page of kind %d was expected, but this one is of kind %d.", kind, found);
}

Buffer
vamana_page_pin(VamanaIndex *index, BlockNumber block)
{
	if (!vamana_block_exists(index, block))
		vamana_corrupt(index, block,
					   "The block is referred to, but lies past the end of the file.");
	index->pages_read++;
	return ReadBufferExtended(index->rel, MAIN_FORKNUM, block, RBM_NORMAL, index->strategy);
}

Buffer
vamana_page_read(VamanaIndex *index, BlockNumber block, VamanaPageKind kind, int lock)
{
	Buffer buffer = vamana_page_pin(index, block);

	LockBuffer(buffer, lock);
	vamana_page_expect(index, buffer, kind);
	return buffer;
}

int
vamana_buffer_copy(VamanaIndex *index, Buffer buffer, Size record_bytes, Page copy)
{
	Page page = BufferGetPage(buffer);
	BlockNumber block = BufferGetBlockNumber(buffer);
	int kind;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	kind = vamana_page_check(index, buffer);
	if (kind == VAMANA_NODE_PAGE && record_bytes < index->slot_size)
		for (Size at = 0; at < index->nodes_per_page * index->slot_size; at += index->slot_size)
			memcpy(PageGetContents(copy) + at, PageGetContents(page) + at, record_bytes);
	else
		memcpy(copy, page, BLCKSZ);
	UnlockReleaseBuffer(buffer);

	if (kind == VAMANA_NODE_PAGE)
		for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
			(void) vamana_page_checked_node(index, copy, block * index->nodes_per_page + slot);
	return kind;
}

int
vamana_page_copy(VamanaIndex *index, BlockNumber block, Page copy)
{
	return vamana_buffer_copy(index, vamana_page_pin(index, block), index->slot_size, copy);
}

Buffer
vamana_page_extend(VamanaIndex *index)
{
	Buffer buffer;

#if PG_VERSION_NUM >= 160000
	buffer = ExtendBufferedRel(BMR_REL(index->rel), MAIN_FORKNUM, NULL, EB_LOCK_FIRST);
#else
	LockRelationForExtension(index->rel, ExclusiveLock);
	buffer = ReadBufferExtended(index->rel, MAIN_FORKNUM, P_NEW, RBM_ZERO_AND_LOCK, NULL);
	UnlockRelationForExtension(index->rel, ExclusiveLock);
#endif
	vamana_index_check_size(index, (uint64) BufferGetBlockNumber(buffer) + 1);
	index->blocks = BufferGetBlockNumber(buffer) + 1;
	return buffer;
}

void
vamana_index_reserve(VamanaIndex *index, uint64 pages)
{
	uint64 blocks = vamana_index_blocks(index);
	uint64 end = blocks + pages;

	vamana_index_check_size(index, end);
	for (; blocks < end; blocks += EXTENSION_STEP)
	{
		CHECK_FOR_INTERRUPTS();
		vamana_extend_with_zeros(index->rel, blocks, (int) Min(end - blocks, EXTENSION_STEP));
	}
}

static void
write_page(Relation rel, ForkNumber fork, BlockNumber block, const PGAlignedBlock *page)
{
	Buffer buffer;

	CHECK_FOR_INTERRUPTS();
	buffer = ReadBufferExtended(rel, fork, block, RBM_ZERO_AND_LOCK, NULL);
	START_CRIT_SECTION();
	memcpy(BufferGetPage(buffer), page->data, BLCKSZ);
	MarkBufferDirty(buffer);
	if (fork == INIT_FORKNUM || RelationNeedsWAL(rel))
		log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
	UnlockReleaseBuffer(buffer);
}

void
vamana_page_write(Relation rel, BlockNumber block, const PGAlignedBlock *page)
{
	write_page(rel, MAIN_FORKNUM, block, page);
}

void
vamana_page_append(Relation rel, ForkNumber fork, const PGAlignedBlock *page)
{
	write_page(rel, fork, P_NEW, page);
}
