/*
 * A scan's candidate rows, in the order of the lower bounds on their distances.
 *
 * They come from a greedy search whose list is lengthened as they are taken.  Once a longer list
 * would cost more than sweeping every node page, or than reading a filter's matches from its trees,
 * the remaining rows come from doing that.  No row comes twice.  Every row comes in the end, except
 * those that fail the filter or whose lower bounds lie beyond its limit on the distance.
 */
#ifndef VAMANA_SCAN_CANDIDATES_H
#define VAMANA_SCAN_CANDIDATES_H

#include "core/sparse.h"
#include "filter/filter.h"
#include "offload/offload.h"
#include "scan/effort.h"
#include "scan/source.h"
#include "scan/work.h"
#include "storage/graph.h"

typedef struct VamanaCandidates VamanaCandidates;

typedef struct VamanaCandidateQuery
{
	const float *point; /* see core/space.h */
	float length;
	VamanaSparse terms;			/* of a sparse vector */
	VamanaTokens tokens;		/* under MaxSim */
	const VamanaFilter *filter; /* must last until the next start */
	uint32 excluded;			/* a node to leave out, or VAMANA_NONE */
	uint32 expected;			/* how many rows are likely to be taken, or 0 */
	bool is_exact;				/* sweep at once, and give every row a bound of minus infinity */
	VamanaSharedEffort *shared; /* or NULL */

	/* For a scan that may be narrowed: see scan/source.h. */
	bool has_source;
	VamanaSource *first_source; /* narrow it at once, unless this is NULL */
	const VamanaMeasure *measure;
} VamanaCandidateQuery;

typedef struct VamanaCandidateRow
{
	uint64 row;
	uint64 digest;	 /* shared with any exact duplicates of the row, or 0 */
	double distance; /* the rerank service's, which may be a lower bound; or NaN */
	uint32 node;	 /* VAMANA_NONE if it is not known */
	uint32 version;
	bool was_peeked;
	bool counts; /* towards the rank in the graph: of a vertex's rows, only the first does */
} VamanaCandidateRow;

/* Lives in the graph's memory context. */
extern VamanaCandidates *vamana_candidates_create(VamanaGraph *graph);

/* Begin a query.  The caller has just read the index's metapage. */
extern void vamana_candidates_start(VamanaCandidates *candidates,
									const VamanaCandidateQuery *query);

/* From now on, give only those of a source's rows that were not yet taken, if that may be done. */
extern bool vamana_candidates_may_narrow(const VamanaCandidates *candidates);
extern void vamana_candidates_narrow(VamanaCandidates *candidates, VamanaSource *source);

/* Release what is not memory. */
extern void vamana_candidates_stop(VamanaCandidates *candidates);

/* Lengthen the search's list to suit a next row that has this many vertices before it. */
extern void vamana_candidates_keep_ahead(VamanaCandidates *candidates, uint64 passed);

/* No row that is yet to be taken is thought to be nearer than this. */
extern double vamana_candidates_lower_bound(const VamanaCandidates *candidates);

/* Find out which row is next, reading the index if need be.  Returns false if no row is left. */
extern bool vamana_candidates_prepare(VamanaCandidates *candidates);

/* Whether the next row is known without reading the index. */
extern bool vamana_candidates_is_prepared(const VamanaCandidates *candidates);

/* Take the next row, once either of those has returned true. */
extern VamanaCandidateRow vamana_candidates_take(VamanaCandidates *candidates);

/*
 * Report a taken row's distance, which becomes the lower bound of the others with its digest.  With
 * NaN, the row is measured if such another is met.
 */
extern void vamana_candidates_note_distance(VamanaCandidates *candidates,
											const VamanaCandidateRow *row, double distance);

/*
 * Write the rows among this many of the next that were not given by this function before, and
 * return their count.  They stay candidates.
 */
extern uint32 vamana_candidates_peek(VamanaCandidates *candidates, uint32 depth, uint64 *rows);

/* Whether the next row was never sent to the rerank service. */
extern bool vamana_candidates_need_offload(const VamanaCandidates *candidates);

/* Have the service measure about this many of the next rows.  Returns false if it failed. */
extern bool vamana_candidates_offload(VamanaCandidates *candidates, const VamanaMeasure *measure,
									  uint32 depth);

/* Whether the search is over and reading all the remaining rows in table order would be cheaper. */
extern bool vamana_candidates_suit_exhaustion(const VamanaCandidates *candidates, uint64 reranked,
											  Size bytes_held);

/* Fill in the figures of the work done in the index since the start. */
extern void vamana_candidates_report(const VamanaCandidates *candidates, VamanaScanWork *work);

#endif
