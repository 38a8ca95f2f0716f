/*
 * The trees that lead from a filter column's keys, or from a sparse vector's terms, to nodes.
 * docs/internals/storage.md describes them.
 *
 * Column i has two: tree 2i for its keys, and tree 2i + 1, whose keys have no words, for its NULLs.
 * An index of sparse vectors has three more, whose entries are postings (core/posting.h).
 * An *entry* is a key followed by a node's number, and is ordered as one number of that many words.
 *
 * Every way into a page is from its parent, whose lock is kept until the page's own is granted.  So
 * nobody arrives at a page that has meanwhile been split, merged or reused, on a standby either.
 *
 * The caller of any of these holds no buffer lock, unless it passes a buffer.
 */
#ifndef VAMANA_FILTER_TREE_H
#define VAMANA_FILTER_TREE_H

#include "filter/entry_sort.h"
#include "storage/page.h"

#define VAMANA_MAX_ENTRY_WORDS (VAMANA_MAX_KEY_WORDS + 1)

/* No tree reaches this level, even one that fills a whole file. */
#define VAMANA_MAX_TREE_LEVEL 8

#define VAMANA_POSTING_TREES 3
#define VAMANA_POSTING_WORDS 2

typedef struct VamanaPosting
{
	uint32 key;
	uint32 node;
} VamanaPosting;

typedef struct VamanaTree
{
	VamanaIndex *index;
	int number;
	int words; /* of an entry */
} VamanaTree;

/* The number of the tree in a page of the free list, which all trees share. */
#define VAMANA_FREE_TREE PG_UINT16_MAX

/* The contents of a page. */
typedef struct VamanaTreePage
{
	uint16 tree;
	uint16 level;						 /* 0 in a leaf */
	uint32 unused[VAMANA_MAX_KEY_WORDS]; /* zeros; in format 1, the key of the page's upper bound */
	uint32 last_added;					 /* the rank of the latest item, to guide a split */

	/*
	 * In a leaf, entries.  Above, a *separator* and a block for each child.  The separator is the
	 * least entry that belongs under the child.  The first is never read, so each is stored once.
	 */
	uint32 items[FLEXIBLE_ARRAY_MEMBER];
} VamanaTreePage;

#define VAMANA_TREE_PAGE_WORDS ((VAMANA_PAGE_CAPACITY - sizeof(VamanaTreePage)) / sizeof(uint32))

/* The entries that belong on a page: from low on, and below high unless the page is the last. */
typedef struct VamanaTreeBounds
{
	uint32 low[VAMANA_MAX_ENTRY_WORDS];
	uint32 high[VAMANA_MAX_ENTRY_WORDS];
	bool is_last;
} VamanaTreeBounds;

/* A place in a level, which holds no pin.  Entries added since it was opened may be missed. */
typedef struct VamanaTreeCursor
{
	VamanaTree tree;
	uint32 from[VAMANA_MAX_ENTRY_WORDS]; /* the least entry that is yet to be read */
	uint32 to[VAMANA_MAX_ENTRY_WORDS];
	int level; /* 0, unless it is changed before the first page is read */
	bool has_more;
	VamanaTreeBounds bounds; /* of the page read last */
} VamanaTreeCursor;

static inline int
vamana_tree_count(const VamanaIndex *index)
{
	return 2 * index->columns.count +
		   (vamana_layout_is_sparse(&index->meta.layout) ? VAMANA_POSTING_TREES : 0);
}

static inline bool
vamana_tree_has_postings(const VamanaTree *tree)
{
	return tree->number >= 2 * tree->index->columns.count;
}

/* The place in the index, counted from 1, of the column that a tree is of. */
static inline int
vamana_tree_column(const VamanaTree *tree)
{
	return vamana_tree_has_postings(tree) ? 1 : tree->number / 2 + 2;
}

/* The first of these trees is the smallest. */
static inline VamanaTree
vamana_posting_tree(VamanaIndex *index, int place)
{
	return (VamanaTree){index, 2 * index->columns.count + place, VAMANA_POSTING_WORDS};
}

static inline VamanaTree
vamana_tree(VamanaIndex *index, int number)
{
	if (number >= 2 * index->columns.count)
		return vamana_posting_tree(index, number - 2 * index->columns.count);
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

/* The block of a tree's root, which never moves. */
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

static inline int
vamana_tree_level(Buffer buffer)
{
	return vamana_tree_page(BufferGetPage(buffer))->level;
}

/* Reading: tree.c */

/* Format an empty page. */
extern void vamana_tree_page_init(Page page, int number, int level);

/* Make these a page's items.  They lie outside it, and the first separator is not copied. */
extern void vamana_tree_fill(const VamanaTree *tree, Page page, const uint32 *items, int count);

/* Lock a page of the free list exclusively.  The caller has locked the metapage. */
extern Buffer vamana_tree_lock_free_page(VamanaIndex *index, BlockNumber block);

extern Buffer vamana_tree_root_page(const VamanaTree *tree, int lock);

/* Lock a child of a locked page, which stays locked.  Children are counted from 0. */
extern Buffer vamana_tree_child(const VamanaTree *tree, Buffer parent, int at, int lock);

/* How many of a page's items are no greater than the entry.  Above a leaf, that is at least one. */
extern int vamana_tree_rank(const VamanaTree *tree, Page page, const uint32 *entry);

/*
 * Lock the page of a level that an entry belongs on, or the root if that is lower.  bounds may be
 * NULL.
 */
extern Buffer vamana_tree_descend(const VamanaTree *tree, const uint32 *entry, int level, int lock,
								  VamanaTreeBounds *bounds);

extern bool vamana_tree_has(const VamanaTree *tree, const uint32 *entry);

extern bool vamana_tree_is_empty(const VamanaTree *tree);

/* About how many entries have keys in the range.  It is exact if they are on two leaves or one. */
extern double vamana_tree_estimate(const VamanaTree *tree, VamanaRange range);

extern void vamana_tree_open(VamanaTreeCursor *cursor, VamanaTree tree, VamanaRange range);

/* Lock the next page that covers part of the range.  cursor->has_more must be true. */
extern Buffer vamana_tree_next_page(VamanaTreeCursor *cursor, int lock);

/* Read the next leaf's nodes in the range, at most VAMANA_TREE_PAGE_WORDS, and return how many. */
extern uint32 vamana_tree_next_nodes(VamanaTreeCursor *cursor, uint32 *nodes);

/* Read up to `most` of a leaf's next postings in the range, and return how many. */
extern uint32 vamana_tree_next_postings(VamanaTreeCursor *cursor, uint32 most,
										VamanaPosting *postings);

/* Adding: tree_insert.c */

/* Add the filter columns' entries of a node that was just stored. */
extern void vamana_trees_add(VamanaIndex *index, const uint32 *values, uint32 node);

/* Add entries that are in order.  Any that the tree has already is left out. */
extern void vamana_tree_add_sorted(const VamanaTree *tree, const uint32 *entries, uint32 count);

/* Removing: tree_remove.c.  Only one process at a time may do any of these to a tree. */

/* Remove the entries of these nodes, which are in ascending order. */
extern void vamana_trees_remove(VamanaIndex *index, const uint32 *nodes, Size count);

/* Free the pages that removed entries have left sparse, and the separators that hold their keys. */
extern void vamana_trees_compact(VamanaIndex *index);

/* Remove all of a tree's entries, and free its pages. */
extern void vamana_tree_clear(VamanaTree tree);

/* For an index that no one else uses yet: tree_build.c */

/* Add the trees' empty roots to a fork that has only its metapage. */
extern void vamana_trees_create(Relation rel, ForkNumber fork, const VamanaMeta *meta);

/* Fill the empty trees from the node pages. */
extern void vamana_trees_build(VamanaIndex *index);

/*
 * For a build or a batch: put the postings of a record's row, if it has one, and return their
 * count. keys has room for vamana_most_postings().
 */
extern uint32 vamana_put_postings(const VamanaIndex *index, uint32 node, const VamanaNode *record,
								  uint32 *keys, VamanaEntrySort *sort);

#endif
