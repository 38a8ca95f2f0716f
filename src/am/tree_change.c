/*
 * A split is one WAL record, which covers the page, its new neighbour and their parent.  So no page
 * is ever without its place in a parent.  A parent is locked before its child, and one with no room
 * is split first.  Pages never leave a tree.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "commands/vacuum.h"

#include "am/compat.h"
#include "am/tree.h"

static bool
is_full(const VamanaTree *tree, Page page)
{
	return vamana_tree_items(tree, page) ==
		   vamana_tree_capacity(tree, vamana_tree_page(page)->level);
}

/* Put an item in its place on a page with room.  A leaf ignores the child. */
static void
put_item(const VamanaTree *tree, Page page, const uint32 *entry, BlockNumber child)
{
	int count = vamana_tree_items(tree, page);
	int rank = vamana_tree_rank(tree, page, entry);
	uint32 *item = vamana_tree_item(tree, page, rank);

	memmove(vamana_tree_item(tree, page, rank + 1), item,
			(vamana_tree_item(tree, page, count) - item) * sizeof(uint32));
	memcpy(item, entry, tree->words * sizeof(uint32));
	if (vamana_tree_page(page)->level > 0)
		item[tree->words] = child;
	vamana_tree_set_items(tree, page, count + 1);
}

/*
 * Move the upper part of a full page to a new one, which is returned locked, and enter that in the
 * parent.  Rising keys, such as times, leave the pages behind them full.
 */
static Buffer
divide(const VamanaTree *tree, GenericXLogState *xlog, Page parent, Page left, const uint32 *entry)
{
	Buffer added = vamana_page_extend(tree->index);
	Page right = GenericXLogRegisterBuffer(xlog, added, GENERIC_XLOG_FULL_IMAGE);
	int count = vamana_tree_items(tree, left);
	bool rising = !BlockNumberIsValid(vamana_page_special(left)->next) &&
				  vamana_tree_rank(tree, left, entry) == count;
	int kept = rising ? count - count / 16 : count / 2;
	const uint32 *moved = vamana_tree_item(tree, left, kept);

	memcpy(right, left, BLCKSZ);
	memcpy(vamana_tree_item(tree, right, 0), moved,
		   (vamana_tree_item(tree, left, count) - moved) * sizeof(uint32));
	vamana_tree_set_items(tree, right, count - kept);

	put_item(tree, parent, moved, BufferGetBlockNumber(added));
	memcpy(vamana_tree_page(left)->high, moved, tree->words * sizeof(uint32));
	vamana_page_special(left)->next = BufferGetBlockNumber(added);
	vamana_tree_set_items(tree, left, kept);
	return added;
}

/* Move all that the root holds to a new page, which becomes its only child. */
static void
deepen(const VamanaTree *tree, Buffer buffer)
{
	const uint32 least[VAMANA_MAX_ENTRY_WORDS] = {0};
	Buffer added = vamana_page_extend(tree->index);
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page root = GenericXLogRegisterBuffer(xlog, buffer, 0);

	memcpy(GenericXLogRegisterBuffer(xlog, added, GENERIC_XLOG_FULL_IMAGE), root, BLCKSZ);
	vamana_tree_page(root)->level++;
	vamana_tree_set_items(tree, root, 0);
	put_item(tree, root, least, BufferGetBlockNumber(added));
	GenericXLogFinish(xlog);
	UnlockReleaseBuffer(added);
}

/* Split the child that an entry belongs under, unless another backend has. */
static void
split_child(const VamanaTree *tree, Buffer parent, const uint32 *entry, int level)
{
	BlockNumber block = vamana_tree_child(tree, parent, entry);
	Buffer child;

	if (block == BufferGetBlockNumber(parent))
		vamana_corrupt(tree->index, block, "A tree's page is its own child.");
	child = vamana_tree_read(tree, block, level, BUFFER_LOCK_EXCLUSIVE);
	if (vamana_tree_is_before(tree, BufferGetPage(child), entry))
		vamana_corrupt(tree->index, block, "A tree's page ends below what its parent sends to it.");
	if (is_full(tree, BufferGetPage(child)))
	{
		GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
		Page parent_copy = GenericXLogRegisterBuffer(xlog, parent, 0);
		Buffer added =
			divide(tree, xlog, parent_copy, GenericXLogRegisterBuffer(xlog, child, 0), entry);

		GenericXLogFinish(xlog);
		UnlockReleaseBuffer(added);
	}
	UnlockReleaseBuffer(child);
}

/*
 * Lock the lowest page with room on an entry's way.  If that is the leaf, add the entry and return
 * true.  Otherwise make room on the level below it.
 */
static bool
try_to_add(const VamanaTree *tree, const uint32 *entry)
{
	Buffer buffer = vamana_tree_descend(tree, entry, 0, BUFFER_LOCK_EXCLUSIVE);
	int level = 0;
	bool full;

	while ((full = is_full(tree, BufferGetPage(buffer))) &&
		   BufferGetBlockNumber(buffer) != vamana_tree_root(tree->number))
	{
		UnlockReleaseBuffer(buffer);
		buffer = vamana_tree_descend(tree, entry, ++level, BUFFER_LOCK_EXCLUSIVE);
	}

	if (full)
		deepen(tree, buffer);
	else if (level > 0)
		split_child(tree, buffer, entry, level - 1);
	else
	{
		GenericXLogState *xlog = GenericXLogStart(tree->index->rel);

		put_item(tree, GenericXLogRegisterBuffer(xlog, buffer, 0), entry, InvalidBlockNumber);
		GenericXLogFinish(xlog);
	}
	UnlockReleaseBuffer(buffer);
	return !full && level == 0;
}

void
vamana_trees_add(VamanaIndex *index, const uint32 *values, uint32 node)
{
	for (int column = 0; column < index->columns.count; column++)
	{
		VamanaTree tree = vamana_tree_of(index, column, values);
		uint32 entry[VAMANA_MAX_ENTRY_WORDS];

		vamana_tree_entry(&tree, values, node, entry);
		while (!try_to_add(&tree, entry))
			continue;
	}
}

static int
compare_nodes(const void *a, const void *b)
{
	return vamana_entry_compare(a, b, 1);
}

static void
remove_from_leaf(const VamanaTree *tree, Buffer buffer, const uint32 *nodes, Size count)
{
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page page = GenericXLogRegisterBuffer(xlog, buffer, 0);
	int items = vamana_tree_items(tree, page);
	int kept = 0;

	for (int i = 0; i < items; i++)
	{
		const uint32 *entry = vamana_tree_item(tree, page, i);

		if (!bsearch(entry + tree->words - 1, nodes, count, sizeof(uint32), compare_nodes))
			memmove(vamana_tree_item(tree, page, kept++), entry, tree->words * sizeof(uint32));
	}
	vamana_tree_set_items(tree, page, kept);
	if (kept < items)
		GenericXLogFinish(xlog);
	else
		GenericXLogAbort(xlog);
}

/* A split moves entries either from a leaf that is done, or to one that is yet to come. */
void
vamana_trees_remove(VamanaIndex *index, const uint32 *nodes, Size count)
{
	for (int number = 0; number < vamana_tree_count(index); number++)
	{
		VamanaTree tree = vamana_tree(index, number);
		VamanaTreeCursor cursor;

		for (vamana_tree_open(&cursor, tree, VAMANA_ALL_KEYS); BlockNumberIsValid(cursor.next);)
		{
			Buffer buffer = vamana_tree_next_page(&cursor, BUFFER_LOCK_EXCLUSIVE);

			remove_from_leaf(&tree, buffer, nodes, count);
			UnlockReleaseBuffer(buffer);
			vamana_vacuum_delay();
		}
	}
}
