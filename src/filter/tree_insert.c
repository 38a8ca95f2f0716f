/*
 * Adding entries to the trees.  A split is one WAL record, which covers the page,
 * its new neighbour and their parent.  So no page is ever without its place in a parent.  A parent
 * with no room is split first.
 */
#include "postgres.h"

#include "access/generic_xlog.h"

#include "filter/tree.h"

/* A page that a WAL record adds to a tree. */
typedef struct NewPage
{
	Buffer buffer;
	Buffer meta; /* invalid unless the free list was consulted */
	Page copy;
} NewPage;

static bool
is_full(const VamanaTree *tree, Page page)
{
	return vamana_tree_items(tree, page) ==
		   vamana_tree_capacity(tree, vamana_tree_page(page)->level);
}

/* Put a child and its separator in their place on a page with room. */
static void
put_child(const VamanaTree *tree, Page page, const uint32 *entry, BlockNumber child)
{
	int count = vamana_tree_items(tree, page);
	int rank = vamana_tree_rank(tree, page, entry);
	uint32 *item = vamana_tree_item(tree, page, rank);

	memmove(vamana_tree_item(tree, page, rank + 1), item,
			(vamana_tree_item(tree, page, count) - item) * sizeof(uint32));
	memcpy(item, entry, tree->words * sizeof(uint32));
	item[tree->words] = child;
	vamana_tree_set_items(tree, page, count + 1);
	vamana_tree_page(page)->last_added = rank + 1;
}

/* Take the first page of the free list, or else a new one, and format it. */
static NewPage
take_page(const VamanaTree *tree, GenericXLogState *xlog, int level)
{
	VamanaIndex *index = tree->index;
	NewPage added = {.buffer = InvalidBuffer, .meta = InvalidBuffer};

	if (BlockNumberIsValid(index->meta.free_tree_page))
	{
		VamanaMeta *meta = vamana_meta_register(index, xlog, &added.meta);

		if (BlockNumberIsValid(meta->free_tree_page))
		{
			added.buffer = vamana_tree_lock_free_page(index, meta->free_tree_page);
			meta->free_tree_page = vamana_page_special(BufferGetPage(added.buffer))->next;
		}
	}
	if (!BufferIsValid(added.buffer))
		added.buffer = vamana_page_extend(index);
	added.copy = GenericXLogRegisterBuffer(xlog, added.buffer, GENERIC_XLOG_FULL_IMAGE);
	vamana_tree_page_init(added.copy, tree->number, level);
	return added;
}

static void
finish_record(GenericXLogState *xlog, const NewPage *added)
{
	GenericXLogFinish(xlog);
	UnlockReleaseBuffer(added->buffer);
	if (BufferIsValid(added->meta))
		UnlockReleaseBuffer(added->meta);
}

/*
 * How many items a full page keeps.  Entries that arrive in order, such as times or one tenant's
 * new rows, split it where they go, and so leave the pages behind them nearly full.
 */
static int
split_point(const VamanaTree *tree, Page page, const uint32 *entry)
{
	int count = vamana_tree_items(tree, page);
	int rank = vamana_tree_rank(tree, page, entry);

	if (rank == count || (rank > 0 && (uint32) rank == vamana_tree_page(page)->last_added))
		return Min(rank, count - count / 16);
	return count / 2;
}

/* Move the upper part of a full page to a new one, and enter that in the parent. */
static void
split(const VamanaTree *tree, Buffer parent, Buffer child, const uint32 *entry)
{
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page above = GenericXLogRegisterBuffer(xlog, parent, 0);
	Page left = GenericXLogRegisterBuffer(xlog, child, 0);
	NewPage right = take_page(tree, xlog, vamana_tree_level(child));
	int kept = split_point(tree, left, entry);
	const uint32 *moved = vamana_tree_item(tree, left, kept);

	vamana_tree_fill(tree, right.copy, moved, vamana_tree_items(tree, left) - kept);
	put_child(tree, above, moved, BufferGetBlockNumber(right.buffer));
	vamana_tree_set_items(tree, left, kept);
	finish_record(xlog, &right);
}

/* Move all that the root holds to a new page, which becomes its only child. */
static void
deepen(const VamanaTree *tree, Buffer buffer)
{
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page root = GenericXLogRegisterBuffer(xlog, buffer, 0);
	NewPage child = take_page(tree, xlog, vamana_tree_level(buffer));
	uint32 item[VAMANA_MAX_ENTRY_WORDS + 1] = {0};

	vamana_tree_fill(tree, child.copy, vamana_tree_item(tree, root, 0),
					 vamana_tree_items(tree, root));
	vamana_tree_page_init(root, tree->number, vamana_tree_level(buffer) + 1);
	item[tree->words] = BufferGetBlockNumber(child.buffer);
	vamana_tree_fill(tree, root, item, 1);
	finish_record(xlog, &child);
}

/* Split the child that an entry belongs under, unless another backend has. */
static void
split_child(const VamanaTree *tree, Buffer parent, const uint32 *entry)
{
	int rank = vamana_tree_rank(tree, BufferGetPage(parent), entry);
	Buffer child = vamana_tree_child(tree, parent, rank - 1, BUFFER_LOCK_EXCLUSIVE);

	if (is_full(tree, BufferGetPage(child)))
		split(tree, parent, child, entry);
	UnlockReleaseBuffer(child);
}

/*
 * Merge sorted entries into a leaf with room, as far as they fit and lie within its bounds. Returns
 * how many it took.
 */
static uint32
fill_leaf(const VamanaTree *tree, Buffer buffer, const VamanaTreeBounds *bounds,
		  const uint32 *entries, uint32 count)
{
	GenericXLogState *xlog = GenericXLogStart(tree->index->rel);
	Page old = BufferGetPage(buffer);
	Page page = GenericXLogRegisterBuffer(xlog, buffer, 0);
	int words = tree->words;
	int items = vamana_tree_items(tree, old);
	int room = vamana_tree_capacity(tree, 0) - items;
	int passed = 0; /* of the old items, which now lie `added` places further on */
	int added = 0;
	uint32 taken = 0;

	for (; taken < count && added < room &&
		   (bounds->is_last || vamana_entry_compare(entries, bounds->high, words) < 0);
		 taken++, entries += words)
	{
		int rank = vamana_tree_rank(tree, old, entries);
		uint32 *place = vamana_tree_item(tree, page, rank + added);

		memcpy(vamana_tree_item(tree, page, passed + added), vamana_tree_item(tree, old, passed),
			   sizeof(uint32) * words * (rank - passed));
		passed = rank;
		if (rank + added > 0 && vamana_entry_compare(place - words, entries, words) == 0)
			continue;
		memcpy(place, entries, sizeof(uint32) * words);
		vamana_tree_page(page)->last_added = rank + ++added;
	}
	memcpy(vamana_tree_item(tree, page, passed + added), vamana_tree_item(tree, old, passed),
		   sizeof(uint32) * words * (items - passed));
	vamana_tree_set_items(tree, page, items + added);
	GenericXLogFinish(xlog);
	return taken;
}

/*
 * Lock the lowest page with room on the path to the first of some sorted entries.  If that is the
 * leaf, return how many it takes.  Otherwise make room on the level below it, and return 0.
 */
static uint32
try_to_add(const VamanaTree *tree, const uint32 *entry, uint32 count)
{
	VamanaTreeBounds bounds;
	Buffer buffer = vamana_tree_descend(tree, entry, 0, BUFFER_LOCK_EXCLUSIVE, &bounds);
	uint32 taken = 0;
	int level = 0;
	bool full;

	while ((full = is_full(tree, BufferGetPage(buffer))) &&
		   BufferGetBlockNumber(buffer) != vamana_tree_root(tree->number))
	{
		UnlockReleaseBuffer(buffer);
		buffer = vamana_tree_descend(tree, entry, level + 1, BUFFER_LOCK_EXCLUSIVE, &bounds);
		level = vamana_tree_level(buffer); /* VACUUM may have lowered the root */
	}

	if (full)
		deepen(tree, buffer);
	else if (level > 0)
		split_child(tree, buffer, entry);
	else
		taken = fill_leaf(tree, buffer, &bounds, entry, count);
	UnlockReleaseBuffer(buffer);
	return taken;
}

void
vamana_tree_add_sorted(const VamanaTree *tree, const uint32 *entries, uint32 count)
{
	for (uint32 taken = 0; taken < count;)
		taken += try_to_add(tree, entries + (Size) taken * tree->words, count - taken);
}

void
vamana_trees_add(VamanaIndex *index, const uint32 *values, uint32 node)
{
	for (int column = 0; column < index->columns.count; column++)
	{
		VamanaTree tree = vamana_tree_of(index, column, values);
		uint32 entry[VAMANA_MAX_ENTRY_WORDS];

		vamana_tree_entry(&tree, values, node, entry);
		vamana_tree_add_sorted(&tree, entry, 1);
	}
}
