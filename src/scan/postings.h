/*
 * Reading the postings (core/posting.h) of a query's terms, from the heaviest on.
 *
 * Each node that is met has an *accumulator*, which sums the score (core/sparse_query.h) that its
 * postings give it.  A node's score is at most that, plus what the unread postings can add.  A node
 * is *claimed* once, by whoever is to estimate it, and then has no accumulator.
 */
#ifndef VAMANA_SCAN_POSTINGS_H
#define VAMANA_SCAN_POSTINGS_H

#include "core/heap.h"
#include "core/sparse_query.h"
#include "storage/graph.h"

typedef struct VamanaPostings VamanaPostings;

/* What the postings that were read so far say of the others, and what they took. */
typedef struct VamanaPostingsProgress
{
	double unread_score; /* the most that the unread postings can add to a node's */
	double tied_score;	 /* of that, from terms whose later half of read postings had one weight */
	double least_size; /* of the rows that the list of sizes has not given; NaN if there is none */
	uint64 cost;	   /* in postings */
	uint64 bytes;
} VamanaPostingsProgress;

/* Lives in the graph's memory context. */
extern VamanaPostings *vamana_postings_create(VamanaGraph *graph);

/* Forget the last query, and read the start of each list.  The query must last until the next. */
extern void vamana_postings_start(VamanaPostings *postings, const VamanaSparseQuery *query);

/* Whether postings may have left a tree unread, for one that was passed.  If so, start again. */
extern bool vamana_postings_may_have_moved(VamanaPostings *postings);

extern VamanaPostingsProgress vamana_postings_progress(VamanaPostings *postings);

/* Read on in the terms' lists, at about this cost. */
extern void vamana_postings_read(VamanaPostings *postings, uint64 cost);

/* Write up to `most` more nodes from the list of sizes, and return how many. */
extern uint32 vamana_postings_smallest(VamanaPostings *postings, uint32 most, uint32 *nodes);

/*
 * List the nodes whose accumulators exceed `least`, at most `most` of the highest, in rising order.
 * Returns a score that the other accumulators do not exceed.
 */
extern double vamana_postings_best(VamanaPostings *postings, double least, uint32 most,
								   VamanaHeap *best);

/* Returns false if the node was claimed before. */
extern bool vamana_postings_claim(VamanaPostings *postings, uint32 node);

#endif
