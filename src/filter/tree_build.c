/*
 * A tree is built from the node pages: its entries are sorted, and then each level is written from
 * left to right, with full pages.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "core/posting.h"
#include "filter/tree.h"

/* The items of a level that is to be written. */
typedef struct Level
{
	int number;
	uint64 count;
	VamanaEntrySort *sort; /* those of the leaves */
	const uint32 *items;   /* those of any other */
	uint32 *keys;		   /* scratch for the leaves of postings, or NULL */
} Level;

uint32
vamana_put_postings(const VamanaIndex *index, uint32 node, const VamanaNode *record, uint32 *keys,
					VamanaEntrySort *sort)
{
	uint32 count = vamana_node_row(record) == VAMANA_NO_ROW
					   ? 0
					   : vamana_postings_of(&index->meta.layout, vamana_node_terms(record), keys);

	for (uint32 i = 0; i < count; i++)
		*(VamanaPosting *) vamana_entry_sort_put(sort) = (VamanaPosting){keys[i], node};
	return count;
}

/* Put a page's entries of one tree, and return how many of its rows are in the column's other. */
static uint32
gather_page(const VamanaTree *tree, Buffer buffer, Level *leaves)
{
	VamanaIndex *index = tree->index;
	const VamanaLayout *layout = &index->meta.layout;
	const char *first = PageGetContents(BufferGetPage(buffer));
	uint32 node = BufferGetBlockNumber(buffer) * index->nodes_per_page;
	uint32 others = 0;

	for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
	{
		__builtin_prefetch(first + slot * index->slot_size);
		__builtin_prefetch(first + slot * index->slot_size + vamana_filters_offset(layout));
	}
	for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
	{
		const VamanaNode *record = (const VamanaNode *) (first + slot * index->slot_size);
		const uint32 *values = vamana_node_values(index, record);

		if (leaves->keys)
			leaves->count +=
				vamana_put_postings(index, node + slot, record, leaves->keys, leaves->sort);
		if (leaves->keys || vamana_node_row(record) == VAMANA_NO_ROW)
			continue;
		if (vamana_value_is_null(values, tree->number / 2) != tree->number % 2)
		{
			others++;
			continue;
		}
		vamana_tree_entry(tree, values, node + slot, vamana_entry_sort_put(leaves->sort));
		leaves->count++;
	}
	return others;
}

/* Gather a tree's entries from all pages.  A pin is enough: no one else uses the index. */
static uint64
gather(const VamanaTree *tree, BlockNumber end, Level *leaves)
{
	uint64 others = 0;

	for (BlockNumber block = VAMANA_META_BLOCK; block < end; block++)
	{
		Buffer buffer;

		CHECK_FOR_INTERRUPTS();
		buffer = ReadBuffer(tree->index->rel, block);
		if (vamana_page_check(tree->index, buffer) == VAMANA_NODE_PAGE)
			others += gather_page(tree, buffer, leaves);
		ReleaseBuffer(buffer);
	}
	return others;
}

static void
take_item(const VamanaTree *tree, Level *level, uint32 *item)
{
	if (level->number == 0)
		vamana_entry_sort_get(level->sort, item);
	else
	{
		memcpy(item, level->items, (tree->words + 1) * sizeof(uint32));
		level->items += tree->words + 1;
	}
}

/* Write a level, and make it the one above.  A level of one page is the root. */
static void
write_level(const VamanaTree *tree, Level *level)
{
	Size entry_bytes = tree->words * sizeof(uint32);
	uint64 capacity = vamana_tree_capacity(tree, level->number);
	uint64 pages = (level->count + capacity - 1) / capacity;
	BlockNumber block =
		pages == 1 ? vamana_tree_root(tree->number) : vamana_index_blocks(tree->index);
	uint32 *above =
		palloc_extended(pages * (entry_bytes + sizeof(uint32)), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	uint32 first[VAMANA_MAX_ENTRY_WORDS + 1];
	PGAlignedBlock page;

	if (pages > 1)
		vamana_index_reserve(tree->index, pages);
	take_item(tree, level, first);
	for (uint64 i = 0; i < pages; i++, block++)
	{
		int count = (int) Min(capacity, level->count - i * capacity);
		uint32 *downlink = above + i * (tree->words + 1);

		vamana_tree_page_init(page.data, tree->number, level->number);
		memcpy(vamana_tree_item(tree, page.data, 0), first,
			   vamana_tree_item_words(tree, level->number) * sizeof(uint32));
		for (int at = 1; at < count; at++)
			take_item(tree, level, vamana_tree_item(tree, page.data, at));
		vamana_tree_set_items(tree, page.data, count);
		if (level->number > 0)
			memset(vamana_tree_item(tree, page.data, 0), 0, entry_bytes);

		downlink[tree->words] = block;
		if (i + 1 < pages)
		{
			take_item(tree, level, first);
			memcpy(downlink + tree->words + 1, first, entry_bytes);
		}
		vamana_page_write(tree->index->rel, block, &page);
	}
	*level = (Level){.number = level->number + 1, .count = pages > 1 ? pages : 0, .items = above};
}

/* Build a tree.  For one of a column's two, return whether any row belongs in the other. */
static bool
build_tree(VamanaIndex *index, int number, BlockNumber end)
{
	VamanaTree tree = vamana_tree(index, number);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu tree", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	bool has_postings = vamana_tree_has_postings(&tree);
	uint32 per_row = has_postings ? vamana_most_postings(&index->meta.layout) : 1;
	VamanaEntrySort *sort = vamana_entry_sort_open(
		tree.words, (uint64) end * index->nodes_per_page * per_row, maintenance_work_mem);
	Level level = {.sort = sort, .keys = has_postings ? palloc(per_row * sizeof(uint32)) : NULL};
	uint64 others = gather(&tree, end, &level);

	vamana_entry_sort_finish(sort);
	while (level.count > 0)
		write_level(&tree, &level);
	vamana_entry_sort_close(sort);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return others > 0;
}

void
vamana_trees_create(Relation rel, ForkNumber fork, const VamanaMeta *meta)
{
	VamanaIndex index = {.meta = *meta};
	PGAlignedBlock page;

	vamana_columns_describe(rel, &index.columns);
	for (int number = 0; number < vamana_tree_count(&index); number++)
	{
		vamana_tree_page_init(page.data, number, 0);
		vamana_page_append(rel, fork, &page);
	}
}

void
vamana_trees_build(VamanaIndex *index)
{
	BlockNumber end = vamana_index_blocks(index);

	for (int column = 0; column < index->columns.count; column++)
		if (build_tree(index, 2 * column, end))
			(void) build_tree(index, 2 * column + 1, end);
	if (vamana_layout_is_sparse(&index->meta.layout))
		(void) build_tree(index, vamana_tree_count(index) - 1, end);
}
