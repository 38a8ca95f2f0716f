/*
 * A *resident graph* is the service's copy of an index's records and centres, which it searches for
 * many queries at once.  docs/internals/service.md describes it.
 */
#ifndef VAMANA_CORE_RESIDENT_H
#define VAMANA_CORE_RESIDENT_H

#include "core/goal.h"
#include "core/knn.h"
#include "core/node.h"

#define VAMANA_GRAPH_SEGMENTS 32
#define VAMANA_GRAPH_EXTENTS 512
#define VAMANA_GRAPH_CENTRES (1 << 20)
#define VAMANA_GRAPH_STEP_PAGES 8192

/* The most of a launch, and of one query's search. */
#define VAMANA_GRAPH_QUERIES 16384
#define VAMANA_GRAPH_ENTRIES (1 << 20)
#define VAMANA_GRAPH_WIDTH 8192
#define VAMANA_GRAPH_ESTIMATES (1 << 20)

typedef struct VamanaGraphSegment
{
	uint32_t entry;
	uint32_t level;
	uint32_t vertices;
} VamanaGraphSegment;

/* A run of slots among which some are pending. */
typedef struct VamanaGraphExtent
{
	uint32_t first;
	uint32_t end;
} VamanaGraphExtent;

/* What a search needs of the metapage. */
typedef struct VamanaGraphMeta
{
	VamanaLayout layout; /* records are copied without their filter values */
	uint32_t slots;
	uint32_t linked_generation;
	uint32_t segment_count;
	uint32_t extent_count;
	VamanaGraphSegment segments[VAMANA_GRAPH_SEGMENTS]; /* the largest first */
} VamanaGraphMeta;

/* The metapage that a copy was last brought up to: see offload/graph.c. */
typedef struct VamanaGraphStamp
{
	uint64_t number; /* of the copy, which is new after an eviction */
	uint64_t signature;
	uint32_t blocks;
	uint32_t change_epoch;
	uint32_t segment_ends[VAMANA_GRAPH_SEGMENTS]; /* last generations, or 0 for a claimed one */
} VamanaGraphStamp;

/* What a copy has of a page. */
typedef struct VamanaGraphPage
{
	uint64_t lsn;
	uint32_t generation; /* the latest of its nodes, or UINT32_MAX if it has room for another */
	uint32_t is_held;
} VamanaGraphPage;

typedef struct VamanaGraphPlan
{
	VamanaGoal goal;
	uint32_t rank;		   /* of the farthest row that is wanted */
	uint32_t first_list;   /* with which a search starts */
	uint32_t longest_list; /* from which a sweep is cheaper */
	uint32_t estimates;	   /* that one search of a segment has room for */
	uint32_t width;		   /* of each query's list, with the entry that ends it */
	uint32_t queries;	   /* the most of a launch */
} VamanaGraphPlan;

/*
 * A query's list has the rows that may be its nearest, as in core/knn.h, and then an entry with one
 * of these tags.  The key of VAMANA_LIST_END is a lower bound for the rows that the list left out.
 */
#define VAMANA_LIST_END (VAMANA_MAX_TAG - 2)
#define VAMANA_LIST_NO_ROOM (VAMANA_MAX_TAG - 1) /* the search needs more estimates */
#define VAMANA_LIST_GIVEN_UP VAMANA_MAX_TAG		 /* the query needs a scan */

/* Added to a tag whose key is only a lower bound. */
#define VAMANA_UNMEASURED (VAMANA_MAX_TAG + 1)

/* A record of the copy is padded to this size. */
VAMANA_INLINE uint32_t
vamana_resident_record_bytes(const VamanaLayout *layout)
{
	return (uint32_t) (vamana_node_size(layout) + 15) / 16 * 16;
}

/* The most queries of a launch. */
static inline uint32_t
vamana_graph_capacity(uint32_t floats, uint32_t width)
{
	uint32_t most = vamana_knn_capacity(floats, 1);

	most = most < VAMANA_GRAPH_QUERIES ? most : VAMANA_GRAPH_QUERIES;
	return most < VAMANA_GRAPH_ENTRIES / width ? most : VAMANA_GRAPH_ENTRIES / width;
}

#endif
