/*
 * The page format, and an open index.  docs/internals/storage.md describes both.
 */
#ifndef VAMANA_STORAGE_PAGE_H
#define VAMANA_STORAGE_PAGE_H

#include "access/generic_xlog.h"
#include "datatype/timestamp.h"
#include "storage/bufmgr.h"
#include "storage/itemptr.h"
#include "utils/rel.h"

#include "core/beam.h"
#include "core/node.h"
#include "storage/calibration.h"
#include "storage/columns.h"

#define VAMANA_MAGIC 0x56414D47
#define VAMANA_FORMAT_VERSION 2
#define VAMANA_META_BLOCK 0

/* Tells our pages from those of other access methods, in the place where they keep theirs. */
#define VAMANA_PAGE_ID 0xFF97

typedef enum VamanaPageKind
{
	VAMANA_BLANK_PAGE = 0, /* it holds nothing, and may be all zeros */
	VAMANA_META_PAGE = 1,
	VAMANA_NODE_PAGE = 2,	/* nodes_per_page records */
	VAMANA_CENTRE_PAGE = 3, /* floats, up to pd_lower */
	VAMANA_NULL_PAGE = 4,	/* TIDs with their rows' values, up to pd_lower */
	VAMANA_ZERO_PAGE = 5,	/* the same, for zero vectors */
	VAMANA_TREE_PAGE = 6	/* see filter/tree.h */
} VamanaPageKind;

typedef struct VamanaPageSpecial
{
	/*
	 * The rest of a list, or of a centre wider than a page.  On a node page, the generation for
	 * which the page was last listed as pending.
	 */
	BlockNumber next;
	uint16 kind;
	uint16 page_id;
} VamanaPageSpecial;

#define VAMANA_PAGE_CAPACITY (BLCKSZ - MAXALIGN(SizeOfPageHeaderData) - sizeof(VamanaPageSpecial))

/* The rows that have no place in the graph. */
typedef enum VamanaSideList
{
	VAMANA_SIDE_LIST_NULL,
	VAMANA_SIDE_LIST_ZERO, /* no direction, under cosine or inner product; no vectors, under MaxSim
							*/
	VAMANA_SIDE_LIST_COUNT
} VamanaSideList;

/* The type of the indexed value.  Stored in the metapage: add values, never renumber. */
typedef enum VamanaType
{
	VAMANA_TYPE_VECTOR = 1,
	VAMANA_TYPE_HALFVEC = 2,
	VAMANA_TYPE_BIT = 3,
	VAMANA_TYPE_SPARSEVEC = 4,
	VAMANA_TYPE_VECTOR_ARRAY = 5,
	VAMANA_TYPE_HALFVEC_ARRAY = 6
} VamanaType;

typedef enum VamanaBuiltBy
{
	VAMANA_BUILT_BY_INSERTS,
	VAMANA_BUILT_BY_CPU,
	VAMANA_BUILT_BY_GPU
} VamanaBuiltBy;

/* Where a search of a graph starts. */
typedef struct VamanaEntry
{
	uint32 node; /* VAMANA_NONE in an empty graph */
	uint32 level;
} VamanaEntry;

/*
 * Inserts stamp their records with the present *generation*, as their version.  Linking ends a
 * generation, and gives its nodes edges.  Until then they are *pending*.
 *
 * Versions up to this one are those of a build, and of format 1.
 */
#define VAMANA_BUILD_GENERATION (1U << 24)

/* A *segment* is one graph: that of the nodes from the generations after the last segment's. */
typedef struct VamanaSegment
{
	uint32 last_generation;

	/*
	 * 0, or else a job or a VACUUM has begun to change its edges, and has not ended.  If this
	 * exceeds last_generation, they may lead to any node up to this generation.
	 */
	uint32 claimed_to;
	uint32 vertices; /* as of its linking, or the last cleanup */
	VamanaEntry entry;
	uint32 may_be_unconnected; /* it was extended with no engine, since the last cleanup */
} VamanaSegment;

#define VAMANA_MAX_SEGMENTS 32

/* A run of blocks among which are all the pending nodes of some pages.  These follow VamanaMeta. */
typedef struct VamanaExtent
{
	BlockNumber first;
	BlockNumber end;
	uint32 generation; /* the latest for which it is listed */
	uint32 slots;	   /* how many of its slots were free when they were listed */
} VamanaExtent;

typedef struct VamanaMeta
{
	uint32 magic;
	uint32 format_version;
	VamanaLayout layout;
	uint64 build_id; /* random, since file numbers are reused */
	uint32 type;	 /* a VamanaType */
	uint32 built_by; /* a VamanaBuiltBy */

	/* The rest changes after the build. */
	VamanaEntry format_1_entry;
	uint32 centre_count;
	BlockNumber last_centre_block;
	BlockNumber side_list_first[VAMANA_SIDE_LIST_COUNT];
	BlockNumber side_list_with_room[VAMANA_SIDE_LIST_COUNT]; /* earlier pages are full */

	/* Format 1 ends here. */
	BlockNumber free_tree_page; /* the first of the free list */
	uint32 free_centre;			/* the first of the free list, or VAMANA_NONE */
	uint32 change_epoch;		/* raised when VACUUM changes nodes or centres, or postings move */
	uint32 format_1_centres;	/* how many the index had in that format, until all are freed */
	uint32 needs_cleanup;		/* set before VACUUM removes a row, and cleared when it is done */
	float cleaned_heap_rows;	/* the table's rows at the build, or at the last cleanup */
	uint64 removed_dead_items;	/* a hash of what vacuum/bypass.c removed, or 0 */
	uint32 insert_centre;		/* the one from which inserts take their codes */
	uint32 generation;
	uint32 linked_generation; /* a node of any later one is pending */
	uint32 pending_slots;	  /* the sum over the extents, which bounds the pending nodes */
	uint32 extent_count;
	uint32 segment_count;
	VamanaSegment segments[VAMANA_MAX_SEGMENTS]; /* the oldest first */
	TimestampTz merge_failed_at;
	VamanaCalibration calibration;
} VamanaMeta;

#define VAMANA_MAX_EXTENTS ((VAMANA_PAGE_CAPACITY - sizeof(VamanaMeta)) / sizeof(VamanaExtent))

#define VAMANA_FORMAT_1_META_BYTES offsetof(VamanaMeta, free_tree_page)

/* An index, as one operation sees it. */
typedef struct VamanaIndex
{
	Relation rel;
	VamanaMeta meta; /* as of the last vamana_index_refresh() */
	VamanaColumns columns;
	Size slot_size;
	uint32 nodes_per_page;
	uint32 centres_per_page; /* 1 for a centre that spans pages */
	BlockNumber blocks;		 /* the file has at least this many */
	uint32 first_guess;		 /* see vamana_place_guesses() */

	/* If set, pages that are not in shared buffers are read into this ring. */
	BufferAccessStrategy strategy;

	/* Pages visited since the index was opened, but for the metapage at the start of a scan. */
	uint64 pages_read;

	/* Where the table is set, rows are checked to lie within it. */
	Relation heap;
	BlockNumber heap_blocks;
} VamanaIndex;

/*
 * The metapage of a new index, from its column, operator class and options.  Raises an error if
 * they allow no index.  usual_terms is how many terms nearly all of the table's sparse vectors stay
 * within, or 0.
 */
extern void vamana_meta_choose(Relation rel, uint32 usual_terms, VamanaMeta *meta);

/* Add the metapage to an empty fork. */
extern void vamana_meta_create(Relation rel, ForkNumber fork, const VamanaMeta *meta);

/* Read and check the metapage. */
extern void vamana_index_open(Relation rel, VamanaIndex *index);
extern void vamana_index_refresh(VamanaIndex *index);

/* Refresh the index, and copy the extents as of the same moment. */
extern void vamana_index_refresh_extents(VamanaIndex *index, VamanaExtent *extents);

/*
 * Lock the metapage exclusively, add it to a WAL record, and return the copy to change, which is in
 * the present format.  The caller releases *buffer once the record has ended.
 */
extern VamanaMeta *vamana_meta_register(VamanaIndex *index, GenericXLogState *xlog, Buffer *buffer);

/* A WAL record of the metapage alone.  Its end refreshes the index. */
typedef struct VamanaMetaChange
{
	GenericXLogState *xlog;
	Buffer buffer;
} VamanaMetaChange;

extern VamanaMeta *vamana_meta_begin(VamanaIndex *index, VamanaMetaChange *change);
extern void vamana_meta_end(VamanaIndex *index, VamanaMetaChange *change);

/* Before anything is written: put an index of format 1 in the present format. */
extern void vamana_index_upgrade(VamanaIndex *index);

/* Note in the metapage that VACUUM is removing rows, or that a cleanup or build has ended. */
extern void vamana_note_cleanup_needed(VamanaIndex *index);
extern void vamana_note_cleaned(VamanaIndex *index, double heap_rows);

/* Set the metapage's removed_dead_items. */
extern void vamana_note_removed_items(VamanaIndex *index, uint64 hash);

/* This tells a resident graph that any page may differ, and a scan that postings may have moved. */
extern void vamana_raise_change_epoch(VamanaIndex *index);

/* From now on, raise an error for a row that lies past the end of this table. */
extern void vamana_index_set_heap(VamanaIndex *index, Relation heap);

/* Raise an error if a row, found on this block of the index, lies outside the table. */
extern void vamana_index_check_row(VamanaIndex *index, BlockNumber block, uint64 row);

/* Return the file's present size in blocks, and remember it. */
extern BlockNumber vamana_index_blocks(VamanaIndex *index);

/* Raise an error if the index may not grow to this many blocks. */
extern void vamana_index_check_size(const VamanaIndex *index, uint64 blocks);

/* Format a page.  A node page gets free slots; any other is empty. */
extern void vamana_page_init(const VamanaIndex *index, Page page, VamanaPageKind kind);

/* Pin a page, which must exist. */
extern Buffer vamana_page_pin(VamanaIndex *index, BlockNumber block);

/* Read and lock a page, which must exist and be of this kind. */
extern Buffer vamana_page_read(VamanaIndex *index, BlockNumber block, VamanaPageKind kind,
							   int lock);

/* Check a locked page's frame and return its kind. */
extern int vamana_page_check(const VamanaIndex *index, Buffer buffer);

/* Check a locked page's frame, and raise an error unless the page is of this kind. */
extern void vamana_page_expect(const VamanaIndex *index, Buffer buffer, VamanaPageKind kind);

/* Copy a page that exists, check it and any nodes on it, and return its kind. */
extern int vamana_page_copy(VamanaIndex *index, BlockNumber block, Page copy);

/* As vamana_page_copy(), but of a pinned buffer, which it releases, and record_bytes a node. */
extern int vamana_buffer_copy(VamanaIndex *index, Buffer buffer, Size record_bytes, Page copy);

/* Add a page to the file, and return it zeroed and exclusively locked. */
extern Buffer vamana_page_extend(VamanaIndex *index);

/* For a build: add pages of zeros to the file, and later fill and log each of them. */
extern void vamana_index_reserve(VamanaIndex *index, uint64 pages);
extern void vamana_page_write(Relation rel, BlockNumber block, const PGAlignedBlock *page);

/* For a new index: add one page to a fork, and log it. */
extern void vamana_page_append(Relation rel, ForkNumber fork, const PGAlignedBlock *page);

/* Raise ERRCODE_INDEX_CORRUPTED; the format gives a full sentence. */
extern void vamana_corrupt(const VamanaIndex *index, BlockNumber block, const char *format, ...)
	pg_attribute_printf(3, 4) __attribute__((noreturn));

static inline bool
vamana_block_exists(VamanaIndex *index, BlockNumber block)
{
	return block < index->blocks || block < vamana_index_blocks(index);
}

static inline VamanaPageSpecial *
vamana_page_special(Page page)
{
	return (VamanaPageSpecial *) (page + BLCKSZ - sizeof(VamanaPageSpecial));
}

static inline VamanaMeta *
vamana_page_meta(Page page)
{
	return (VamanaMeta *) PageGetContents(page);
}

static inline VamanaExtent *
vamana_meta_extents(VamanaMeta *stored)
{
	return (VamanaExtent *) (stored + 1);
}

/* The place of the segment that holds a generation's nodes, or segment_count if none does. */
static inline uint32
vamana_segment_of(const VamanaMeta *meta, uint32 generation)
{
	uint32 place = 0;

	while (place < meta->segment_count && meta->segments[place].last_generation < generation)
		place++;
	return place;
}

/* The first of the segments with the most vertices.  There must be one. */
static inline const VamanaSegment *
vamana_largest_segment(const VamanaMeta *meta)
{
	const VamanaSegment *largest = meta->segments;

	for (uint32 i = 1; i < meta->segment_count; i++)
		if (meta->segments[i].vertices > largest->vertices)
			largest = &meta->segments[i];
	return largest;
}

/* Whether the largest segment is too large to be always swept.  Sparse vectors need none. */
static inline bool
vamana_suits_calibration(const VamanaMeta *meta)
{
	return meta->segment_count > 0 && !vamana_layout_is_sparse(&meta->layout) &&
		   vamana_longest_list(vamana_largest_segment(meta)->vertices, &meta->layout) >
			   VAMANA_SMALL_INDEX_LIST;
}

/* A page's bytes in use.  They end at pd_lower, since WAL leaves out what follows. */
static inline Size
vamana_page_used(Page page)
{
	return ((PageHeader) page)->pd_lower - MAXALIGN(SizeOfPageHeaderData);
}

/* Zero a range of bytes, and return whether any was not zero. */
static inline bool
vamana_wipe(void *start, const void *end)
{
	char *bytes = start;
	Size count = (const char *) end - bytes;

	if (count == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0))
		return false;
	memset(bytes, 0, count);
	return true;
}

/* Set a page's bytes in use.  Any that are given up become zeros, in an unlogged page too. */
static inline void
vamana_page_set_used(Page page, Size bytes)
{
	if (bytes < vamana_page_used(page))
		memset(PageGetContents(page) + bytes, 0, vamana_page_used(page) - bytes);
	((PageHeader) page)->pd_lower = MAXALIGN(SizeOfPageHeaderData) + bytes;
}

/* A node's number is block * nodes_per_page + slot, and a centre's is made in the same way. */
static inline BlockNumber
vamana_node_block(const VamanaIndex *index, uint32 node)
{
	return node / index->nodes_per_page;
}

/* For qsort() and bsearch() of nodes' numbers, or of structures that begin with one. */
static inline int
vamana_compare_nodes(const void *a, const void *b)
{
	return (*(const uint32 *) a > *(const uint32 *) b) -
		   (*(const uint32 *) a < *(const uint32 *) b);
}

/* The record of a node, given its page. */
static inline VamanaNode *
vamana_page_node(const VamanaIndex *index, Page page, uint32 node)
{
	return (VamanaNode *) (PageGetContents(page) + node % index->nodes_per_page * index->slot_size);
}

/* The record of a node, given its page.  Raises an error if the record is damaged. */
static inline VamanaNode *
vamana_page_checked_node(VamanaIndex *index, Page page, uint32 node)
{
	VamanaNode *record = vamana_page_node(index, page, node);

	if (unlikely(!vamana_node_is_sound(&index->meta.layout, record)))
		vamana_corrupt(index, vamana_node_block(index, node), "The record of node %u is not valid.",
					   node);
	if (unlikely(record->row_high >= index->heap_blocks))
		vamana_index_check_row(index, vamana_node_block(index, node), vamana_node_row(record));
	return record;
}

/* The values of a node's row: see columns.h. */
static inline uint32 *
vamana_node_values(const VamanaIndex *index, const VamanaNode *record)
{
	return (uint32 *) vamana_node_filters(&index->meta.layout, record);
}

/* The size of a row in a side list: its TID, and then any values, aligned. */
static inline Size
vamana_side_row_size(const VamanaIndex *index)
{
	return index->columns.count == 0 ? sizeof(ItemPointerData)
									 : INTALIGN(sizeof(ItemPointerData)) + index->columns.bytes;
}

/* A row is a TID as one number, which sorts as the TID does. */
static inline uint64
vamana_tid_to_row(const ItemPointerData *tid)
{
	return (uint64) ItemPointerGetBlockNumberNoCheck(tid) << 16 |
		   ItemPointerGetOffsetNumberNoCheck(tid);
}

/* For qsort() and bsearch() of rows. */
static inline int
vamana_compare_rows(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

static inline ItemPointerData
vamana_row_to_tid(uint64 row)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, (BlockNumber) (row >> 16), (OffsetNumber) row);
	return tid;
}

#endif
