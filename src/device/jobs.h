/*
 * The arguments and contracts of a build's five heavy operations: the split of a random partition,
 * nn-descent's local join, Vamana's GreedySearch and RobustPrune, and RaBitQ encoding.
 *
 * Each device has its own code for them.  On a working copy of bytes, both give exactly the same
 * results.
 */
#ifndef VAMANA_DEVICE_JOBS_H
#define VAMANA_DEVICE_JOBS_H

#include "device/arrays.h"

/* A cell of a partition is split among at most this many leaders. */
#define VAMANA_LEADERS 32

/* A cell of a random partition: a range of places in an ordering of the nodes. */
typedef struct VamanaCell
{
	uint32_t first;
	uint32_t count;
} VamanaCell;

/*
 * One round of a random partition.  Each cell picks some of its nodes as *leaders*, and each node
 * goes to the nearest, or the first of those on a tie.  keys[place] becomes the cell's first place
 * * VAMANA_LEADERS + that leader, so sorting by key forms the new cells.
 */
typedef struct VamanaSplit
{
	VamanaWorking working;
	uint32_t *order;   /* [count] nodes */
	VamanaCell *cells; /* [count] the cell that each place lies in */
	uint64_t *keys;
	uint64_t seed;
	uint32_t count;
	uint32_t cell_limit; /* a cell of this size or less has one leader */
} VamanaSplit;

VAMANA_INLINE uint32_t
vamana_leader_count(const VamanaSplit *job, VamanaCell cell)
{
	uint32_t wanted = VAMANA_DIVIDE_UP(cell.count, job->cell_limit / 2);

	return cell.count <= job->cell_limit ? 1 : VAMANA_MIN(wanted, VAMANA_LEADERS);
}

VAMANA_INLINE uint32_t
vamana_leader(const VamanaSplit *job, VamanaCell cell, uint32_t leader)
{
	uint64_t draw = (uint64_t) cell.first * VAMANA_LEADERS + leader;

	return job->order[cell.first + vamana_pick(job->seed, draw, cell.count)];
}

/* The width of a join's groups is a multiple of VAMANA_TILE, up to VAMANA_MAX_GROUP. */
#define VAMANA_TILE 32
#define VAMANA_MAX_GROUP 128

/*
 * nn-descent's local join.  For every two distinct nodes in a group of which either is fresh (the
 * paper's "new"), offer each to the other's inbox, unless their distance exceeds the other's limit.
 */
typedef struct VamanaJoin
{
	VamanaWorking working;
	const uint32_t *groups; /* [count][width] mentions, or VAMANA_NONE */
	const float *limits;
	uint64_t *inboxes;
	uint32_t count;
	uint32_t width;
} VamanaJoin;

/* The length of a search's list while it is on the levels of routers. */
#define VAMANA_ROUTER_LIST 4

/* The most nodes that a prune can choose from, counting the node's present edges. */
#define VAMANA_MAX_CANDIDATES 512

/*
 * Vamana's GreedySearch for each of `nodes`, from node 0 of the last graph down to the first graph.
 * The nodes expanded in the first graph go to `found` in the order of their expansion, and a search
 * ends early if they fill its row.
 */
typedef struct VamanaSearchJob
{
	VamanaWorking working;
	VamanaAdjacency graphs[VAMANA_MAX_LEVEL + 1];
	const uint32_t *nodes; /* [count] */
	uint32_t *found;	   /* [count][width] mentions, filled up with VAMANA_NONE */
	uint64_t *nearest; /* unless NULL, [count] the key of the nearest node that each search met */
	uint32_t graph_count;
	uint32_t count;
	uint32_t width;
	uint32_t list_size; /* from VAMANA_ROUTER_LIST to width */
} VamanaSearchJob;

/*
 * Vamana's RobustPrune.  Choose each node's edges from its present ones and its candidates, and
 * write them nearest first.  If all fit the degree, all are kept.  Otherwise two rounds, with the
 * factors 1 and alpha, take each candidate that no nearer edge occludes, until the degree is
 * reached.
 */
typedef struct VamanaPrune
{
	VamanaWorking working;
	VamanaAdjacency graph;
	const uint32_t *nodes;		/* [count] all different, or VAMANA_NONE for none */
	const uint32_t *candidates; /* [count][width] mentions or VAMANA_NONE; any may repeat */
	uint32_t count;
	uint32_t width;
	float alpha;
} VamanaPrune;

/*
 * Whether an edge occludes a candidate, given the candidate's squared distances from the edge's
 * target (between) and from the node (direct).
 */
VAMANA_INLINE bool
vamana_occludes(float factor, float between, float direct)
{
	return (factor * between < direct) | (between == 0);
}

/* Write the RaBitQ codes of rows, as vamana_encode() does.  Each has its centre and length. */
typedef struct VamanaEncode
{
	VamanaLayout layout;
	VamanaPoints points; /* [count] */
	VamanaCodes codes;
	const uint32_t *slots; /* [count] each point's row, or VAMANA_NONE to leave it out */
	const VamanaRotation *rotation;
	float *centres; /* [centres][dims] */
	uint32_t count;
} VamanaEncode;

VAMANA_INLINE const float *
vamana_centre(const VamanaEncode *job, uint32_t centre)
{
	return centre == VAMANA_NONE ? NULL : job->centres + (size_t) centre * job->layout.dims;
}

#endif
