/*
 * Reading the trees.  A cursor descends from the root for each page, by the upper
 * bound of the page before.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "filter/tree.h"

/* A page's assumed fill.  A build fills pages, and splits leave them at least half full. */
#define USUAL_FILL 0.85

void
vamana_tree_page_init(Page page, int number, int level)
{
	vamana_page_init(NULL, page, VAMANA_TREE_PAGE);
	vamana_tree_page(page)->tree = number;
	vamana_tree_page(page)->level = level;
	vamana_page_set_used(page, sizeof(VamanaTreePage));
}

void
vamana_tree_fill(const VamanaTree *tree, Page page, const uint32 *items, int count)
{
	uint32 *first = vamana_tree_item(tree, page, 0);

	memcpy(first, items, (vamana_tree_item(tree, page, count) - first) * sizeof(uint32));
	if (vamana_tree_page(page)->level > 0)
		memset(first, 0, tree->words * sizeof(uint32));
	vamana_tree_set_items(tree, page, count);
}

/* The page is checked before it is locked: in a damaged list, the caller may hold its lock. */
Buffer
vamana_tree_lock_free_page(VamanaIndex *index, BlockNumber block)
{
	Buffer buffer = vamana_page_pin(index, block);

	if (vamana_tree_page(BufferGetPage(buffer))->tree != VAMANA_FREE_TREE)
		vamana_corrupt(index, block, "The page is in the list of free pages, but is in use.");
	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	vamana_page_expect(index, buffer, VAMANA_TREE_PAGE);
	return buffer;
}

static bool
is_sound(const VamanaTree *tree, Page page)
{
	const VamanaTreePage *contents = vamana_tree_page(page);
	Size used = vamana_page_used(page);

	return used >= sizeof(VamanaTreePage) + (contents->level > 0) &&
		   contents->tree == tree->number && contents->level <= VAMANA_MAX_TREE_LEVEL &&
		   (used - sizeof(VamanaTreePage)) %
				   (vamana_tree_item_words(tree, contents->level) * sizeof(uint32)) ==
			   0;
}

static void
report_misplaced(const VamanaTree *tree, BlockNumber block)
{
	vamana_corrupt(tree->index, block, "The page does not suit its place in the tree of column %d.",
				   vamana_tree_column(tree));
}

static Buffer
read_page(const VamanaTree *tree, BlockNumber block, int lock)
{
	Buffer buffer = vamana_page_read(tree->index, block, VAMANA_TREE_PAGE, lock);

	if (!is_sound(tree, BufferGetPage(buffer)))
		report_misplaced(tree, block);
	return buffer;
}

Buffer
vamana_tree_root_page(const VamanaTree *tree, int lock)
{
	return read_page(tree, vamana_tree_root(tree->number), lock);
}

Buffer
vamana_tree_child(const VamanaTree *tree, Buffer parent, int at, int lock)
{
	BlockNumber block = vamana_tree_item(tree, BufferGetPage(parent), at)[tree->words];
	Buffer buffer;

	/* A page that is locked twice would wait for ever. */
	if (block == BufferGetBlockNumber(parent) || block == vamana_tree_root(tree->number))
		report_misplaced(tree, block);
	buffer = read_page(tree, block, lock);
	if (vamana_tree_level(buffer) != vamana_tree_level(parent) - 1)
		report_misplaced(tree, block);
	return buffer;
}

int
vamana_tree_rank(const VamanaTree *tree, Page page, const uint32 *entry)
{
	int low = vamana_tree_page(page)->level > 0;
	int high = vamana_tree_items(tree, page);

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (vamana_entry_compare(vamana_tree_item(tree, page, middle), entry, tree->words) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Go from a locked page to the child that an entry belongs under, and narrow any bounds. */
static Buffer
step_down(const VamanaTree *tree, Buffer parent, const uint32 *entry, int lock,
		  VamanaTreeBounds *bounds)
{
	Page page = BufferGetPage(parent);
	int rank = vamana_tree_rank(tree, page, entry);
	Buffer child = vamana_tree_child(tree, parent, rank - 1, lock);

	if (bounds && rank > 1)
		memcpy(bounds->low, vamana_tree_item(tree, page, rank - 1), tree->words * sizeof(uint32));
	if (bounds && rank < vamana_tree_items(tree, page))
	{
		memcpy(bounds->high, vamana_tree_item(tree, page, rank), tree->words * sizeof(uint32));
		bounds->is_last = false;
	}
	UnlockReleaseBuffer(parent);
	return child;
}

Buffer
vamana_tree_descend(const VamanaTree *tree, const uint32 *entry, int level, int lock,
					VamanaTreeBounds *bounds)
{
	Buffer buffer;

	CHECK_FOR_INTERRUPTS();
	if (bounds)
		*bounds = (VamanaTreeBounds){.is_last = true};
	buffer = vamana_tree_root_page(tree, BUFFER_LOCK_SHARE);
	if (lock != BUFFER_LOCK_SHARE && vamana_tree_level(buffer) <= level)
	{
		UnlockReleaseBuffer(buffer);
		buffer = vamana_tree_root_page(tree, lock);
	}
	while (vamana_tree_level(buffer) > level)
		buffer =
			step_down(tree, buffer, entry,
					  vamana_tree_level(buffer) - 1 == level ? lock : BUFFER_LOCK_SHARE, bounds);
	return buffer;
}

bool
vamana_tree_has(const VamanaTree *tree, const uint32 *entry)
{
	Buffer buffer = vamana_tree_descend(tree, entry, 0, BUFFER_LOCK_SHARE, NULL);
	Page page = BufferGetPage(buffer);
	int rank = vamana_tree_rank(tree, page, entry);
	bool found = rank > 0 && vamana_entry_compare(vamana_tree_item(tree, page, rank - 1), entry,
												  tree->words) == 0;

	UnlockReleaseBuffer(buffer);
	return found;
}

bool
vamana_tree_is_empty(const VamanaTree *tree)
{
	Buffer buffer = vamana_tree_root_page(tree, BUFFER_LOCK_SHARE);
	bool is_empty = vamana_tree_items(tree, BufferGetPage(buffer)) == 0;

	UnlockReleaseBuffer(buffer);
	return is_empty;
}

/* No node has the number 0 or VAMANA_NONE, so no entry equals either of the cursor's bounds. */
void
vamana_tree_open(VamanaTreeCursor *cursor, VamanaTree tree, VamanaRange range)
{
	*cursor = (VamanaTreeCursor){.tree = tree, .has_more = true};
	vamana_key_write(range.low, cursor->from, tree.words - 1);
	vamana_key_write(range.high, cursor->to, tree.words - 1);
	cursor->to[tree.words - 1] = VAMANA_NONE;
}

Buffer
vamana_tree_next_page(VamanaTreeCursor *cursor, int lock)
{
	const VamanaTree *tree = &cursor->tree;
	VamanaTreeBounds *bounds = &cursor->bounds;
	Buffer buffer = vamana_tree_descend(tree, cursor->from, cursor->level, lock, bounds);

	cursor->has_more =
		!bounds->is_last && vamana_entry_compare(bounds->high, cursor->to, tree->words) <= 0;
	memcpy(cursor->from, bounds->high, sizeof(cursor->from));
	return buffer;
}

/*
 * Lock the next leaf, and find its entries in the range.  After a merge, a leaf also holds entries
 * that the cursor has passed.
 */
static Buffer
next_leaf(VamanaTreeCursor *cursor, const uint32 **entries, uint32 *count)
{
	const VamanaTree *tree = &cursor->tree;
	uint32 from[VAMANA_MAX_ENTRY_WORDS];
	Buffer buffer;
	Page page;
	int start;

	memcpy(from, cursor->from, sizeof(from));
	buffer = vamana_tree_next_page(cursor, BUFFER_LOCK_SHARE);
	page = BufferGetPage(buffer);
	start = vamana_tree_rank(tree, page, from);
	if (start > 0 &&
		vamana_entry_compare(vamana_tree_item(tree, page, start - 1), from, tree->words) == 0)
		start--;
	*count = Max(vamana_tree_rank(tree, page, cursor->to) - start, 0);
	*entries = vamana_tree_item(tree, page, start);
	return buffer;
}

uint32
vamana_tree_next_nodes(VamanaTreeCursor *cursor, uint32 *nodes)
{
	const uint32 *entries;
	uint32 count;
	Buffer buffer = next_leaf(cursor, &entries, &count);

	for (Size i = 0; i < count; i++)
		nodes[i] = entries[(i + 1) * cursor->tree.words - 1];
	UnlockReleaseBuffer(buffer);
	return count;
}

uint32
vamana_tree_next_postings(VamanaTreeCursor *cursor, uint32 most, VamanaPosting *postings)
{
	const uint32 *entries;
	uint32 count;
	Buffer buffer = next_leaf(cursor, &entries, &count);

	if (count > most)
	{
		count = most;
		memcpy(cursor->from, entries + (Size) count * VAMANA_POSTING_WORDS, sizeof(VamanaPosting));
		cursor->has_more = true;
	}
	memcpy(postings, entries, count * sizeof(VamanaPosting));
	UnlockReleaseBuffer(buffer);
	return count;
}

/* Where a descent passed through one level. */
typedef struct Passage
{
	BlockNumber block;
	int rank;
	int items;
} Passage;

/* Descend to an entry, note the passage through each level, and return the root's level. */
static int
trace(const VamanaTree *tree, const uint32 *entry, Passage *passages)
{
	Buffer buffer = vamana_tree_root_page(tree, BUFFER_LOCK_SHARE);
	int top = vamana_tree_level(buffer);

	for (int level = top; level >= 0; level--)
	{
		Page page = BufferGetPage(buffer);

		passages[level] =
			(Passage){BufferGetBlockNumber(buffer), vamana_tree_rank(tree, page, entry),
					  vamana_tree_items(tree, page)};
		if (level > 0)
			buffer = step_down(tree, buffer, entry, BUFFER_LOCK_SHARE, NULL);
	}
	UnlockReleaseBuffer(buffer);
	return top;
}

/* The estimate counts, level by level, the items between the descents to the range's two ends. */
double
vamana_tree_estimate(const VamanaTree *tree, VamanaRange range)
{
	VamanaTreeCursor ends;
	Passage left[VAMANA_MAX_TREE_LEVEL + 1];
	Passage right[VAMANA_MAX_TREE_LEVEL + 1];
	double between = 0;
	int top;

	vamana_tree_open(&ends, *tree, range);
	do
		top = trace(tree, ends.from, left);
	while (trace(tree, ends.to, right) != top);

	for (int level = top; level >= 0; level--)
	{
		between *= USUAL_FILL * vamana_tree_capacity(tree, level);
		between += right[level].rank - left[level].rank - (level > 0);
		if (left[level].block != right[level].block)
			between += left[level].items;
		between = Max(between, 0);
	}
	return between;
}
