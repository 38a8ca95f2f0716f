/*
 * Checking the trees.  A page is judged against the bounds that the descent to it
 * found, and those were its bounds at the moment when it was copied.
 */
#include "postgres.h"

#include "core/posting.h"
#include "filter/tree.h"
#include "verify/verify.h"

typedef struct TreeCheck
{
	VamanaGraph *graph;
	VamanaTree tree;
	VamanaNode *record;
	uint32 *keys; /* room for a code's postings */
	BlockNumber block;
	PGAlignedBlock copy;
} TreeCheck;

#define DAMAGED(check, ...) vamana_corrupt((check)->tree.index, (check)->block, __VA_ARGS__)

static void
check_order(TreeCheck *check, const VamanaTreeBounds *bounds)
{
	const VamanaTree *tree = &check->tree;
	Page page = check->copy.data;
	const uint32 *before = bounds->low;

	for (int at = vamana_tree_page(page)->level > 0; at < vamana_tree_items(tree, page); at++)
	{
		const uint32 *item = vamana_tree_item(tree, page, at);
		int order = vamana_entry_compare(before, item, tree->words);

		if (order > 0 || (order == 0 && at > 0))
			DAMAGED(check, "A tree's entries are out of order.");
		before = item;
	}
	if (!bounds->is_last && vamana_entry_compare(before, bounds->high, tree->words) >= 0)
		DAMAGED(check, "A tree's entry is not below its page's bound.");
}

static bool
has_posting(const TreeCheck *check, uint32 key)
{
	uint32 count = vamana_postings_of(&check->tree.index->meta.layout,
									  vamana_node_terms(check->record), check->keys);

	while (count > 0 && check->keys[count - 1] != key)
		count--;
	return count > 0;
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
	if (vamana_node_row(check->record) == VAMANA_NO_ROW)
		return false;
	if (vamana_tree_has_postings(tree))
		return has_posting(check, entry[0]);
	vamana_tree_entry(tree, values, *node, expected);
	return vamana_tree_of(tree->index, tree->number / 2, values).number == tree->number &&
		   vamana_entry_compare(entry, expected, tree->words) == 0;
}

/*
 * Check that an entry leads to a row with its key.  A mismatch may be a race, so it is read again:
 * VACUUM removes an entry before its row, and a reused slot has a new version.
 */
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
				vamana_tree_column(&check->tree), entry[check->tree.words - 1]);
}

/* Check every page of one level, and return whether that level is the root's. */
static bool
check_level(TreeCheck *check, int level)
{
	const VamanaTree *tree = &check->tree;
	Page page = check->copy.data;
	VamanaTreeCursor cursor;

	vamana_tree_open(&cursor, *tree, VAMANA_ALL_KEYS);
	for (cursor.level = level; cursor.has_more;)
	{
		Buffer buffer = vamana_tree_next_page(&cursor, BUFFER_LOCK_SHARE);

		check->block = BufferGetBlockNumber(buffer);
		memcpy(page, BufferGetPage(buffer), BLCKSZ);
		UnlockReleaseBuffer(buffer);

		check_order(check, &cursor.bounds);
		for (int at = 0; level == 0 && at < vamana_tree_items(tree, page); at++)
			check_entry(check, vamana_tree_item(tree, page, at));
	}
	return check->block == vamana_tree_root(tree->number);
}

void
vamana_check_trees(VamanaGraph *graph)
{
	VamanaIndex *index = &graph->index;
	TreeCheck check = {.graph = graph, .record = palloc(index->slot_size)};

	if (vamana_layout_is_sparse(&index->meta.layout))
		check.keys = palloc(vamana_most_postings(&index->meta.layout) * sizeof(uint32));
	for (int number = 0; number < vamana_tree_count(index); number++)
	{
		check.tree = vamana_tree(index, number);
		for (int level = 0; !check_level(&check, level);)
			level++;
	}
}

/* Whether a descent to a page's last entry or separator ends at that page. */
static bool
is_in_place(const VamanaTree *tree, BlockNumber block, Page page)
{
	const uint32 *last = vamana_tree_item(tree, page, vamana_tree_items(tree, page) - 1);
	Buffer buffer =
		vamana_tree_descend(tree, last, vamana_tree_page(page)->level, BUFFER_LOCK_SHARE, NULL);
	bool found = BufferGetBlockNumber(buffer) == block;

	UnlockReleaseBuffer(buffer);
	return found;
}

/* A page that no descent finds is lost only if it is unchanged: its entries may have moved. */
void
vamana_check_tree_page(VamanaIndex *index, BlockNumber block, Page page)
{
	const VamanaTreePage *contents = vamana_tree_page(page);
	VamanaTree tree;
	PGAlignedBlock again;

	if (contents->tree == VAMANA_FREE_TREE)
		return;
	if (contents->tree >= vamana_tree_count(index))
		vamana_corrupt(index, block, "The page belongs to no tree.");
	tree = vamana_tree(index, contents->tree);
	if (vamana_tree_items(&tree, page) <= (contents->level > 0) || is_in_place(&tree, block, page))
		return;
	(void) vamana_page_copy(index, block, again.data);
	if (memcmp(again.data, page, BLCKSZ) == 0 && !is_in_place(&tree, block, page))
		vamana_corrupt(index, block, "A tree has lost a page.");
}
