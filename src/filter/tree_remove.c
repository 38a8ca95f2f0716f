/*
 * Removing entries from the trees.  They are first taken out of their leaves.  Later each
 * sparse page is merged with a sibling, or takes some of its items, in one WAL record with their
 * parent.  A page that this empties joins the free list, from which any tree's splits take pages.
 *
 * A separator is a copy of an entry, and may outlive it.  One whose key no row has any more is
 * replaced, so that a deleted row's value is nowhere in the tree.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "commands/vacuum.h"

#include "filter/tree.h"
#include "pg/compat.h"

/* A page is sparse below the first share of its room.  Two are merged if they fit in the second. */
#define LEAST_FILL (1 / 3.0)
#define MOST_MERGED_FILL (7 / 8.0)

/* With no nodes, remove all entries. */
static void
remove_from_leaf(const VamanaTree *tree, Buffer buffer, const uint32 *nodes, Size count)
{
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page page = GenericXLogRegisterBuffer(xlog, buffer, 0);
	int items = vamana_tree_items(tree, page);
	int kept = 0;

	for (int i = 0; nodes && i < items; i++)
	{
		const uint32 *entry = vamana_tree_item(tree, page, i);

		if (!bsearch(entry + tree->words - 1, nodes, count, sizeof(uint32), vamana_compare_nodes))
			memmove(vamana_tree_item(tree, page, kept++), entry, tree->words * sizeof(uint32));
	}
	vamana_tree_set_items(tree, page, kept);
	if (kept < items)
		GenericXLogFinish(xlog);
	else
		GenericXLogAbort(xlog);
}

static void
remove_from_tree(VamanaTree tree, const uint32 *nodes, Size count)
{
	VamanaTreeCursor cursor;

	for (vamana_tree_open(&cursor, tree, VAMANA_ALL_KEYS); cursor.has_more;)
	{
		Buffer buffer = vamana_tree_next_page(&cursor, BUFFER_LOCK_EXCLUSIVE);

		remove_from_leaf(&tree, buffer, nodes, count);
		UnlockReleaseBuffer(buffer);
		vamana_vacuum_delay();
	}
}

void
vamana_trees_remove(VamanaIndex *index, const uint32 *nodes, Size count)
{
	for (int number = 0; number < vamana_tree_count(index); number++)
		remove_from_tree(vamana_tree(index, number), nodes, count);
}

static bool
is_root(const VamanaTree *tree, Buffer buffer)
{
	return BufferGetBlockNumber(buffer) == vamana_tree_root(tree->number);
}

static bool
is_sparse(const VamanaTree *tree, Buffer buffer)
{
	return !is_root(tree, buffer) &&
		   vamana_tree_items(tree, BufferGetPage(buffer)) <
			   LEAST_FILL * vamana_tree_capacity(tree, vamana_tree_level(buffer));
}

/* Put a page at the front of the free list, and finish the WAL record that covers it. */
static void
finish_by_freeing(const VamanaTree *tree, GenericXLogState *xlog, Buffer buffer, Page copy)
{
	Buffer meta_buffer;
	VamanaMeta *meta = vamana_meta_register(tree->index, xlog, &meta_buffer);

	vamana_tree_page_init(copy, VAMANA_FREE_TREE, 0);
	vamana_page_special(copy)->next = meta->free_tree_page;
	meta->free_tree_page = BufferGetBlockNumber(buffer);
	GenericXLogFinish(xlog);
	UnlockReleaseBuffer(meta_buffer);
}

/* Replace the contents of an exclusively locked root with those of its only child. */
static void
lower_root(const VamanaTree *tree, Buffer root)
{
	Buffer child = vamana_tree_child(tree, root, 0, BUFFER_LOCK_EXCLUSIVE);
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page above = GenericXLogRegisterBuffer(xlog, root, 0);
	Page below = GenericXLogRegisterBuffer(xlog, child, 0);

	vamana_tree_page_init(above, tree->number, vamana_tree_level(child));
	vamana_tree_fill(tree, above, vamana_tree_item(tree, below, 0), vamana_tree_items(tree, below));
	finish_by_freeing(tree, xlog, child, below);
	UnlockReleaseBuffer(child);
}

/* Append a page's items to `count` others, and return how many there then are. */
static int
append_items(const VamanaTree *tree, Page page, uint32 *items, int count)
{
	Size words = vamana_tree_item_words(tree, vamana_tree_page(page)->level);
	int more = vamana_tree_items(tree, page);

	memcpy(items + count * words, vamana_tree_item(tree, page, 0), more * words * sizeof(uint32));
	return count + more;
}

/* Merge the parent's children number at - 1 and at, or even them out.  All three are locked. */
static void
share_items(const VamanaTree *tree, Buffer parent, int at, const Buffer *children)
{
	int level = vamana_tree_level(children[0]);
	Size words = vamana_tree_item_words(tree, level);
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page above = GenericXLogRegisterBuffer(xlog, parent, 0);
	Page left = GenericXLogRegisterBuffer(xlog, children[0], 0);
	Page right = GenericXLogRegisterBuffer(xlog, children[1], 0);
	uint32 *separator = vamana_tree_item(tree, above, at);
	uint32 items[2 * VAMANA_TREE_PAGE_WORDS];
	int on_left = append_items(tree, left, items, 0);
	int count = append_items(tree, right, items, on_left);

	if (level > 0)
		memcpy(items + on_left * words, separator, tree->words * sizeof(uint32));
	if (count > MOST_MERGED_FILL * vamana_tree_capacity(tree, level))
	{
		on_left = count / 2;
		vamana_tree_fill(tree, left, items, on_left);
		vamana_tree_fill(tree, right, items + on_left * words, count - on_left);
		memcpy(separator, items + on_left * words, tree->words * sizeof(uint32));
		GenericXLogFinish(xlog);
		return;
	}
	vamana_tree_fill(tree, left, items, count);
	count = vamana_tree_items(tree, above) - 1;
	memmove(separator, vamana_tree_item(tree, above, at + 1),
			(vamana_tree_item(tree, above, count) - separator) * sizeof(uint32));
	vamana_tree_set_items(tree, above, count);
	finish_by_freeing(tree, xlog, children[1], right);
}

/* If the child that an entry belongs under is sparse, fill it from a sibling and return true. */
static bool
fill_child(const VamanaTree *tree, Buffer parent, const uint32 *entry)
{
	Page page = BufferGetPage(parent);
	int own = vamana_tree_rank(tree, page, entry) - 1;
	int at = Max(own, 1);
	Buffer children[2];
	bool sparse;

	if (vamana_tree_item(tree, page, at - 1)[tree->words] ==
		vamana_tree_item(tree, page, at)[tree->words])
		vamana_corrupt(tree->index, BufferGetBlockNumber(parent), "A tree's page repeats a child.");
	for (int i = 0; i < 2; i++)
		children[i] = vamana_tree_child(tree, parent, at - 1 + i, BUFFER_LOCK_EXCLUSIVE);
	sparse = is_sparse(tree, children[own == at]);
	if (sparse)
		share_items(tree, parent, at, children);
	for (int i = 0; i < 2; i++)
		UnlockReleaseBuffer(children[i]);
	return sparse;
}

/*
 * Leave no sparse page on the way to an entry, and no root with one child.  Each change is made as
 * high up as there is one to make, so that a sparse page's parent has given it a sibling.
 */
static void
rebalance(const VamanaTree *tree, const uint32 *entry)
{
	for (int level = VAMANA_MAX_TREE_LEVEL; level > 0;)
	{
		Buffer parent = vamana_tree_descend(tree, entry, level, BUFFER_LOCK_EXCLUSIVE, NULL);
		bool changed = true;

		level = vamana_tree_level(parent);
		if (level == 0)
			changed = false;
		else if (vamana_tree_items(tree, BufferGetPage(parent)) > 1)
			changed = fill_child(tree, parent, entry);
		else if (is_root(tree, parent))
			lower_root(tree, parent);
		UnlockReleaseBuffer(parent);
		level = changed ? VAMANA_MAX_TREE_LEVEL : level - 1;
		vamana_vacuum_delay();
	}
}

/*
 * Raise a leaf's lower bound to its first entry.  The page that holds the separator stays locked,
 * and the exclusive locks below it wait for any insert that has passed it on the way to the leaf.
 */
static void
raise_separator(const VamanaTree *tree, const uint32 *low)
{
	Size bytes = tree->words * sizeof(uint32);
	Buffer holder = InvalidBuffer;
	int held_at = 0;
	Buffer buffer = vamana_tree_root_page(tree, BUFFER_LOCK_EXCLUSIVE);

	while (vamana_tree_level(buffer) > 0)
	{
		Page page = BufferGetPage(buffer);
		int at = vamana_tree_rank(tree, page, low) - 1;
		Buffer parent = buffer;

		if (BufferIsValid(holder) &&
			vamana_tree_item(tree, page, at)[tree->words] == BufferGetBlockNumber(holder))
			vamana_corrupt(tree->index, BufferGetBlockNumber(holder),
						   "A tree's pages form a loop.");
		buffer = vamana_tree_child(tree, parent, at, BUFFER_LOCK_EXCLUSIVE);
		if (!BufferIsValid(holder) && at > 0 &&
			memcmp(vamana_tree_item(tree, page, at), low, bytes) == 0)
		{
			holder = parent;
			held_at = at;
		}
		else
			UnlockReleaseBuffer(parent);
	}
	if (BufferIsValid(holder))
	{
		GenericXLogState *xlog = GenericXLogStart(tree->index->rel);

		memcpy(vamana_tree_item(tree, GenericXLogRegisterBuffer(xlog, holder, 0), held_at),
			   vamana_tree_item(tree, BufferGetPage(buffer), 0), bytes);
		GenericXLogFinish(xlog);
		UnlockReleaseBuffer(holder);
	}
	UnlockReleaseBuffer(buffer);
}

/* Zero a page's unused bytes, where format 1 left separators and removed entries. */
static void
wipe_unused_bytes(const VamanaTree *tree, Buffer buffer)
{
	Page page = BufferGetPage(buffer);
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page copy = GenericXLogRegisterBuffer(xlog, buffer, 0);

	vamana_tree_page_init(copy, tree->number, vamana_tree_level(buffer));
	vamana_tree_fill(tree, copy, vamana_tree_item(tree, page, 0), vamana_tree_items(tree, page));
	vamana_tree_page(copy)->last_added = vamana_tree_page(page)->last_added;
	if (memcmp(PageGetContents(copy), PageGetContents(page), BLCKSZ - SizeOfPageHeaderData) != 0)
		GenericXLogFinish(xlog);
	else
		GenericXLogAbort(xlog);
}

/* Merge one level's sparse pages, and raise its outlived separators.  Returns true at the root. */
static bool
compact_level(const VamanaTree *tree, int level)
{
	VamanaTreeCursor cursor;
	bool at_root = false;

	vamana_tree_open(&cursor, *tree, VAMANA_ALL_KEYS);
	for (cursor.level = level; cursor.has_more;)
	{
		VamanaTreeCursor before = cursor;
		Buffer buffer = vamana_tree_next_page(&cursor, BUFFER_LOCK_EXCLUSIVE);
		const uint32 *low = cursor.bounds.low;
		bool sparse = is_sparse(tree, buffer);
		bool outlived = level == 0 && low[tree->words - 1] != 0 &&
						vamana_entry_compare(low, vamana_tree_item(tree, BufferGetPage(buffer), 0),
											 tree->words - 1) != 0;

		at_root = is_root(tree, buffer);
		wipe_unused_bytes(tree, buffer);
		UnlockReleaseBuffer(buffer);
		if (sparse)
		{
			/* The cursor goes back, to check the page that results. */
			rebalance(tree, before.from);
			cursor = before;
		}
		else if (outlived)
			raise_separator(tree, low);
		vamana_vacuum_delay();
	}
	return at_root;
}

static void
compact(VamanaTree tree)
{
	for (int level = 0; !compact_level(&tree, level);)
		level++;
}

void
vamana_trees_compact(VamanaIndex *index)
{
	for (int number = 0; number < vamana_tree_count(index); number++)
		compact(vamana_tree(index, number));
}

void
vamana_tree_clear(VamanaTree tree)
{
	remove_from_tree(tree, NULL, 0);
	compact(tree);
}
