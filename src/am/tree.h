/*
 * The trees that lead from a filter column's keys to nodes.  docs/storage.md describes them.
 *
 * Column i has two: tree 2i for its keys, and tree 2i + 1, whose keys have no words, for its NULLs.
 * An *entry* is a key followed by a node's number, and is ordered as one number of that many words.
 *
 * The caller of any of these holds no buffer lock.
 */
#ifndef VAMANA_AM_TREE_H
#define VAMANA_AM_TREE_H

#include "am/page.h"

#define VAMANA_MAX_ENTRY_WORDS (VAMANA_MAX_KEY_WORDS + 1)

/* More than a tree that fills a whole file has. */
#define VAMANA_MAX_TREE_LEVEL 8

typedef struct VamanaTree
{
	VamanaIndex *index;
	int number;
	int words; /* of an entry */
} VamanaTree;

/* The contents of a page. */
typedef struct VamanaTreePage
{
	uint16 tree;
	uint16 level; /* 0 in a leaf */

	/* All entries here are below this one.  It means nothing if there is no next page. */
	uint32 high[VAMANA_MAX_ENTRY_WORDS];

	/* In a leaf, entries.  Above, each child's least possible entry and then its block. */
	uint32 items[FLEXIBLE_ARRAY_MEMBER];
} VamanaTreePage;

#define VAMANA_TREE_PAGE_WORDS ((VAMANA_PAGE_CAPACITY - sizeof(VamanaTreePage)) / sizeof(uint32))

/* A place in a level, which holds no pin.  Entries added since it was opened may be missed. */
typedef struct VamanaTreeCursor
{
	VamanaTree tree;
	uint32 from[VAMANA_MAX_ENTRY_WORDS];
	uint32 to[VAMANA_MAX_ENTRY_WORDS];
	int level; /* 0, unless it is changed before the first page is read */
	bool started;
	uint32 high[VAMANA_MAX_ENTRY_WORDS]; /* that of the page read last */
	BlockNumber next;					 /* invalid once the range has ended */
} VamanaTreeCursor;

static inline int
vamana_tree_count(const VamanaIndex *index)
{
	return 2 * index->columns.count;
}

static inline VamanaTree
vamana_tree(VamanaIndex *index, int number)
{
	return (VamanaTree){index, number,
						1 + (number % 2 ? 0 : index->columns.items[number / 2].words)};
}

/* The one of a column's two trees that a row with these values is in. */
static inline VamanaTree
vamana_tree_of(VamanaIndex *index, int column, const uint32 *values)
{
	return vamana_tree(index, 2 * column + vamana_value_is_null(values, column));
}

static inline void
vamana_tree_entry(const VamanaTree *tree, const uint32 *values, uint32 node, uint32 *entry)
{
	const uint32 *key = values + tree->index->columns.items[tree->number / 2].first;

	for (int i = 0; i < tree->words - 1; i++)
		entry[i] = key[i];
	entry[tree->words - 1] = node;
}

static inline int
vamana_entry_compare(const uint32 *a, const uint32 *b, int words)
{
	for (int i = 0; i < words; i++)
		if (a[i] != b[i])
			return a[i] < b[i] ? -1 : 1;
	return 0;
}

/* A root never moves. */
static inline BlockNumber
vamana_tree_root(int number)
{
	return VAMANA_META_BLOCK + 1 + number;
}

static inline VamanaTreePage *
vamana_tree_page(Page page)
{
	return (VamanaTreePage *) PageGetContents(page);
}

static inline int
vamana_tree_item_words(const VamanaTree *tree, int level)
{
	return tree->words + (level > 0);
}

static inline int
vamana_tree_capacity(const VamanaTree *tree, int level)
{
	return (int) VAMANA_TREE_PAGE_WORDS / vamana_tree_item_words(tree, level);
}

static inline uint32 *
vamana_tree_item(const VamanaTree *tree, Page page, int at)
{
	VamanaTreePage *contents = vamana_tree_page(page);

	return contents->items + (Size) at * vamana_tree_item_words(tree, contents->level);
}

static inline int
vamana_tree_items(const VamanaTree *tree, Page page)
{
	return (int) ((vamana_page_used(page) - sizeof(VamanaTreePage)) / sizeof(uint32)) /
		   vamana_tree_item_words(tree, vamana_tree_page(page)->level);
}

static inline void
vamana_tree_set_items(const VamanaTree *tree, Page page, int count)
{
	vamana_page_set_used(page,
						 (char *) vamana_tree_item(tree, page, count) - PageGetContents(page));
}

/* Whether an entry belongs on a later page of the level than this one. */
static inline bool
vamana_tree_is_before(const VamanaTree *tree, Page page, const uint32 *entry)
{
	return BlockNumberIsValid(vamana_page_special(page)->next) &&
		   vamana_entry_compare(entry, vamana_tree_page(page)->high, tree->words) >= 0;
}

/* Reading: tree.c */

/* Format an empty page. */
extern void vamana_tree_page_init(Page page, int number, int level);

/* Read and lock a page, which must be the tree's and of this level.  The root may be of any. */
#define VAMANA_ROOT_LEVEL (-1)
extern Buffer vamana_tree_read(const VamanaTree *tree, BlockNumber block, int level, int lock);

/* How many of a page's items are no greater than the entry. */
extern int vamana_tree_rank(const VamanaTree *tree, Page page, const uint32 *entry);

/* The child that an entry belongs under. */
extern BlockNumber vamana_tree_child(const VamanaTree *tree, Buffer buffer, const uint32 *entry);

/* Lock the page of a level that an entry belongs on, or the root if that is lower. */
extern Buffer vamana_tree_descend(const VamanaTree *tree, const uint32 *entry, int level, int lock);

extern bool vamana_tree_has(const VamanaTree *tree, const uint32 *entry);

/* About how many entries have keys in the range.  It is exact if they are on two leaves or one. */
extern double vamana_tree_estimate(const VamanaTree *tree, VamanaRange range);

extern void vamana_tree_open(VamanaTreeCursor *cursor, VamanaTree tree, VamanaRange range);

/* Lock the next page that covers part of the range.  cursor->next must be valid. */
extern Buffer vamana_tree_next_page(VamanaTreeCursor *cursor, int lock);

/* Or write that leaf's nodes in the range, at most VAMANA_TREE_PAGE_WORDS, and return their count.
 */
extern uint32 vamana_tree_next_nodes(VamanaTreeCursor *cursor, uint32 *nodes);

/* Changing: tree_change.c */

/* Add the entries of a node that was just stored. */
extern void vamana_trees_add(VamanaIndex *index, const uint32 *values, uint32 node);

/* For VACUUM: remove the entries of these nodes, which are in ascending order. */
extern void vamana_trees_remove(VamanaIndex *index, const uint32 *nodes, Size count);

/* Fill the empty trees of an index that no one else uses yet: tree_build.c */
extern void vamana_trees_build(VamanaIndex *index);

#endif
