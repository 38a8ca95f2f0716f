/*
 * The rerank: putting a scan's candidates in the order of the operator's own results.
 */
#ifndef VAMANA_SCAN_RERANK_H
#define VAMANA_SCAN_RERANK_H

#include "filter/filter.h"
#include "heap/pushdown.h"
#include "heap/rows.h"
#include "scan/effort.h"
#include "scan/order.h"
#include "scan/source.h"
#include "scan/work.h"
#include "storage/graph.h"

/* Stands for all the zero vectors, which have one distance and are not in the graph. */
#define VAMANA_ZERO_ROWS PG_UINT64_MAX

/* The most rows that a scan sorts in memory before it returns the first: 6 MB. */
#define VAMANA_MAX_PRESORTED (1 << 18)

/* What a scan does about *late* rows, which a search finds after farther ones. */
typedef struct VamanaOrdering
{
	bool is_exact;				/* measure every row and sort them, so that none is late */
	uint32 presorted;			/* or search for this many rows, late or not, and sort those */
	uint32 expected;			/* how many rows are likely to be taken, or 0 */
	VamanaSharedEffort *shared; /* or NULL */
	bool returns_late; /* after those, return a late row out of order instead of skipping it */
} VamanaOrdering;

typedef struct VamanaReranker VamanaReranker;

typedef struct VamanaScanQuery
{
	FmgrInfo *function; /* the ordering operator's */
	Datum value;		/* detoasted */
	const VamanaFilter *filter;
	VamanaPushdown *pushdown; /* or NULL */
	uint32 excluded;		  /* a node to leave out, or VAMANA_NONE */
	VamanaOrdering ordering;
	const VamanaSortKey *sort; /* unless it sorts the nearest first, the scan must be exact */
	List *sources;			   /* of VamanaSource, which need a pushdown */
} VamanaScanQuery;

/* Lives in the current memory context and the graph's. */
extern VamanaReranker *vamana_reranker_create(VamanaGraph *graph, VamanaRows *rows);

/*
 * Begin a query.  What it points to must last until the next start.  Returns false, and begins
 * nothing, if its vector has no direction and so orders no rows.
 */
extern bool vamana_reranker_start(VamanaReranker *reranker, const VamanaScanQuery *query);

/*
 * The next visible row within the filter's limit, or VAMANA_NO_ROW after the last.  Where rows are
 * sorted by distance, that is the operator's.  No pin is held on return.
 */
extern uint64 vamana_reranker_next(VamanaReranker *reranker, double *distance);

/* Whether a late row was skipped since the start. */
extern bool vamana_reranker_has_skipped(const VamanaReranker *reranker);

/* The least key that the next row can have, unless it comes late.  Not for a presorted scan. */
extern double vamana_reranker_lower_bound(const VamanaReranker *reranker);

/* The work done since the start. */
extern VamanaScanWork vamana_reranker_work(const VamanaReranker *reranker);

/* Release what is not memory. */
extern void vamana_reranker_stop(VamanaReranker *reranker);

#endif
