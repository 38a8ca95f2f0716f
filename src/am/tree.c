/*
 * A reader locks one page at a time.  A page may be split between the reading of its parent and its
 * own, but entries only ever move to a new page on the right, which the reader then follows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "am/tree.h"

/* A build fills pages, and splits leave them between half full and full. */
#define USUAL_FILL 0.85

void
vamana_tree_page_init(Page page, int number, int level)
{
	vamana_page_init(NULL, page, VAMANA_TREE_PAGE);
	vamana_tree_page(page)->tree = number;
	vamana_tree_page(page)->level = level;
	vamana_page_set_used(page, sizeof(VamanaTreePage));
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

Buffer
vamana_tree_read(const VamanaTree *tree, BlockNumber block, int level, int lock)
{
	Buffer buffer = vamana_page_read(tree->index, block, VAMANA_TREE_PAGE, lock);
	Page page = BufferGetPage(buffer);
	bool fits =
		block == vamana_tree_root(tree->number)
			? level == VAMANA_ROOT_LEVEL && !BlockNumberIsValid(vamana_page_special(page)->next)
			: level == vamana_tree_page(page)->level;

	if (!fits || !is_sound(tree, page))
		vamana_corrupt(tree->index, block,
					   "The page does not suit its place in the tree of column %d.",
					   tree->number / 2 + 2);
	return buffer;
}

int
vamana_tree_rank(const VamanaTree *tree, Page page, const uint32 *entry)
{
	int low = 0;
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

BlockNumber
vamana_tree_child(const VamanaTree *tree, Buffer buffer, const uint32 *entry)
{
	Page page = BufferGetPage(buffer);
	int rank = vamana_tree_rank(tree, page, entry);

	if (rank == 0)
		vamana_corrupt(tree->index, BufferGetBlockNumber(buffer),
					   "A tree's page begins above what its parent sends to it.");
	return vamana_tree_item(tree, page, rank - 1)[tree->words];
}

/* Read the page after one with this high bound.  Bounds that only rise cannot form a loop. */
static Buffer
read_next(const VamanaTree *tree, BlockNumber block, int level, int lock, const uint32 *low)
{
	Buffer buffer;

	CHECK_FOR_INTERRUPTS();
	buffer = vamana_tree_read(tree, block, level, lock);
	if (vamana_tree_is_before(tree, BufferGetPage(buffer), low))
		vamana_corrupt(tree->index, block, "A tree's pages are out of order.");
	return buffer;
}

static Buffer
step_right(const VamanaTree *tree, Buffer buffer, int lock)
{
	VamanaTreePage left = *vamana_tree_page(BufferGetPage(buffer));
	BlockNumber next = vamana_page_special(BufferGetPage(buffer))->next;

	UnlockReleaseBuffer(buffer);
	return read_next(tree, next, left.level, lock, left.high);
}

static int
level_of(Buffer buffer)
{
	return vamana_tree_page(BufferGetPage(buffer))->level;
}

/* Exchange a page for the one below it that an entry belongs on. */
static Buffer
step_down(const VamanaTree *tree, Buffer buffer, const uint32 *entry, int lock)
{
	BlockNumber child = vamana_tree_child(tree, buffer, entry);
	int level = level_of(buffer) - 1;

	UnlockReleaseBuffer(buffer);
	buffer = vamana_tree_read(tree, child, level, lock);
	while (vamana_tree_is_before(tree, BufferGetPage(buffer), entry))
		buffer = step_right(tree, buffer, lock);
	return buffer;
}

static Buffer
read_root(const VamanaTree *tree, int lock)
{
	return vamana_tree_read(tree, vamana_tree_root(tree->number), VAMANA_ROOT_LEVEL, lock);
}

Buffer
vamana_tree_descend(const VamanaTree *tree, const uint32 *entry, int level, int lock)
{
	Buffer buffer;

	CHECK_FOR_INTERRUPTS();
	buffer = read_root(tree, BUFFER_LOCK_SHARE);
	if (lock != BUFFER_LOCK_SHARE && level_of(buffer) <= level)
	{
		UnlockReleaseBuffer(buffer);
		buffer = read_root(tree, lock);
	}
	while (level_of(buffer) > level)
		buffer = step_down(tree, buffer, entry,
						   level_of(buffer) - 1 == level ? lock : BUFFER_LOCK_SHARE);
	return buffer;
}

bool
vamana_tree_has(const VamanaTree *tree, const uint32 *entry)
{
	Buffer buffer = vamana_tree_descend(tree, entry, 0, BUFFER_LOCK_SHARE);
	Page page = BufferGetPage(buffer);
	int rank = vamana_tree_rank(tree, page, entry);
	bool found = rank > 0 && vamana_entry_compare(vamana_tree_item(tree, page, rank - 1), entry,
												  tree->words) == 0;

	UnlockReleaseBuffer(buffer);
	return found;
}

/* No node has the number 0 or VAMANA_NONE, so no entry equals either of the cursor's bounds. */
void
vamana_tree_open(VamanaTreeCursor *cursor, VamanaTree tree, VamanaRange range)
{
	*cursor = (VamanaTreeCursor){.tree = tree, .next = vamana_tree_root(tree.number)};
	vamana_key_write(range.low, cursor->from, tree.words - 1);
	vamana_key_write(range.high, cursor->to, tree.words - 1);
	cursor->to[tree.words - 1] = VAMANA_NONE;
}

Buffer
vamana_tree_next_page(VamanaTreeCursor *cursor, int lock)
{
	const VamanaTree *tree = &cursor->tree;
	Buffer buffer = cursor->started
						? read_next(tree, cursor->next, cursor->level, lock, cursor->high)
						: vamana_tree_descend(tree, cursor->from, cursor->level, lock);
	Page page = BufferGetPage(buffer);

	cursor->started = true;
	cursor->next = vamana_tree_is_before(tree, page, cursor->to) ? vamana_page_special(page)->next
																 : InvalidBlockNumber;
	memcpy(cursor->high, vamana_tree_page(page)->high, sizeof(cursor->high));
	return buffer;
}

uint32
vamana_tree_next_nodes(VamanaTreeCursor *cursor, uint32 *nodes)
{
	const VamanaTree *tree = &cursor->tree;
	Buffer buffer = vamana_tree_next_page(cursor, BUFFER_LOCK_SHARE);
	Page page = BufferGetPage(buffer);
	int start = vamana_tree_rank(tree, page, cursor->from);
	int count = Max(vamana_tree_rank(tree, page, cursor->to) - start, 0);
	const uint32 *node = vamana_tree_item(tree, page, start) + tree->words - 1;

	for (int i = 0; i < count; i++, node += tree->words)
		nodes[i] = *node;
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

/* Fill in a passage for each level, and return the root's. */
static int
trace(const VamanaTree *tree, const uint32 *entry, Passage *passages)
{
	Buffer buffer = read_root(tree, BUFFER_LOCK_SHARE);
	int top = level_of(buffer);

	for (int level = top; level >= 0; level--)
	{
		Page page = BufferGetPage(buffer);

		passages[level] =
			(Passage){BufferGetBlockNumber(buffer), vamana_tree_rank(tree, page, entry),
					  vamana_tree_items(tree, page)};
		if (level > 0)
			buffer = step_down(tree, buffer, entry, BUFFER_LOCK_SHARE);
	}
	UnlockReleaseBuffer(buffer);
	return top;
}

/* Counts, level by level, what lies between the descents to the two ends. */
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
