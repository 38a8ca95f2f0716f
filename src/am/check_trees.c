/*
 * A split gives a page its place in a parent at once, and its lower bound never changes.  So what
 * is checked here holds whatever happens between the reading of two pages.
 */
#include "postgres.h"

#include "am/check.h"
#include "am/tree.h"

typedef struct TreeCheck
{
	VamanaGraph *graph;
	VamanaTree tree;
	VamanaNode *record;
	BlockNumber block;
	PGAlignedBlock copy;
} TreeCheck;

#define DAMAGED(check, ...) vamana_corrupt((check)->tree.index, (check)->block, __VA_ARGS__)

static void
check_order(TreeCheck *check, const uint32 *low)
{
	const VamanaTree *tree = &check->tree;
	Page page = check->copy.data;
	const VamanaTreePage *contents = vamana_tree_page(page);
	const uint32 *before = low;

	for (int at = 0; at < vamana_tree_items(tree, page); at++)
	{
		const uint32 *item = vamana_tree_item(tree, page, at);
		int order = vamana_entry_compare(before, item, tree->words);

		if (at > 0 ? order >= 0 : order > 0 || (order < 0 && contents->level > 0))
			DAMAGED(check, "A tree's entries are out of order.");
		before = item;
	}
	if (BlockNumberIsValid(vamana_page_special(page)->next) &&
		vamana_entry_compare(before, contents->high, tree->words) >= 0)
		DAMAGED(check, "A tree's entry is not below its page's bound.");
}

/* The root may have passed its contents down since it was read. */
static void
check_parent(TreeCheck *check, const uint32 *low, int level)
{
	const VamanaTree *tree = &check->tree;
	Buffer parent;
	Page page;

	if (check->block == vamana_tree_root(tree->number))
		return;
	parent = vamana_tree_descend(tree, low, level + 1, BUFFER_LOCK_SHARE);
	page = BufferGetPage(parent);
	if (vamana_tree_child(tree, parent, low) != check->block ||
		vamana_entry_compare(vamana_tree_item(tree, page, vamana_tree_rank(tree, page, low) - 1),
							 low, tree->words) != 0)
		DAMAGED(check, "A tree's page is not where its parent says.");
	UnlockReleaseBuffer(parent);
}

/* Read an entry's node into check->record, and return whether it has a row with that key. */
static bool
leads_to_row(TreeCheck *check, const uint32 *entry)
{
	const VamanaTree *tree = &check->tree;
	VamanaStore *store = &check->graph->store;
	const uint32 *node = entry + tree->words - 1;
	const uint32 *values = vamana_node_values(tree->index, check->record);
	uint32 expected[VAMANA_MAX_ENTRY_WORDS];

	if (!vamana_block_exists(tree->index, vamana_node_block(tree->index, *node)))
		DAMAGED(check, "A tree refers to node %u, which is out of range.", *node);
	store->read(store, node, 1, vamana_edges_offset(vamana_store_layout(store)), check->record);
	vamana_tree_entry(tree, values, *node, expected);
	return vamana_node_row(check->record) != VAMANA_NO_ROW &&
		   vamana_tree_of(tree->index, tree->number / 2, values).number == tree->number &&
		   vamana_entry_compare(entry, expected, tree->words) == 0;
}

/* VACUUM removes an entry before its row, and a slot gets a new version with a new row. */
static void
check_entry(TreeCheck *check, const uint32 *entry)
{
	uint32 version;

	if (leads_to_row(check, entry))
		return;
	version = check->record->version;
	if (vamana_tree_has(&check->tree, entry) && !leads_to_row(check, entry) &&
		check->record->version == version)
		DAMAGED(check, "The tree of column %d leads to node %u, which has no row with that key.",
				check->tree.number / 2 + 2, entry[check->tree.words - 1]);
}

/* Check a level, which has at least *pages, and count its children there.  Returns its own count.
 */
static uint64
check_level(TreeCheck *check, int level, uint64 *pages)
{
	const VamanaTree *tree = &check->tree;
	uint32 low[VAMANA_MAX_ENTRY_WORDS] = {0};
	VamanaTreeCursor cursor;
	uint64 found = 0;
	uint64 children = 0;

	vamana_tree_open(&cursor, *tree, VAMANA_ALL_KEYS);
	for (cursor.level = level; BlockNumberIsValid(cursor.next); found++)
	{
		Buffer buffer = vamana_tree_next_page(&cursor, BUFFER_LOCK_SHARE);

		check->block = BufferGetBlockNumber(buffer);
		memcpy(check->copy.data, BufferGetPage(buffer), BLCKSZ);
		UnlockReleaseBuffer(buffer);

		check_order(check, low);
		check_parent(check, low, level);
		children += vamana_tree_items(tree, check->copy.data);
		for (int at = 0; level == 0 && at < vamana_tree_items(tree, check->copy.data); at++)
			check_entry(check, vamana_tree_item(tree, check->copy.data, at));
		memcpy(low, cursor.high, sizeof(low));
	}
	if (found < *pages)
		DAMAGED(check, "A level of a tree ends too soon.");
	*pages = children;
	return found;
}

void
vamana_check_trees(VamanaGraph *graph, uint64 pages)
{
	VamanaIndex *index = &graph->index;
	TreeCheck check = {.graph = graph, .record = palloc(index->node_size)};
	uint64 found = 0;

	for (int number = 0; number < vamana_tree_count(index); number++)
	{
		Buffer root;
		uint64 expected = 1;
		int top;

		check.tree = vamana_tree(index, number);
		root = vamana_tree_read(&check.tree, vamana_tree_root(number), VAMANA_ROOT_LEVEL,
								BUFFER_LOCK_SHARE);
		top = vamana_tree_page(BufferGetPage(root))->level;
		UnlockReleaseBuffer(root);
		for (int level = top; level >= 0; level--)
			found += check_level(&check, level, &expected);
	}
	if (found < pages)
		vamana_corrupt(index, VAMANA_META_BLOCK, "A tree has lost a page.");
}
