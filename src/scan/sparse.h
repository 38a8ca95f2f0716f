/*
 * A scan's search of the linked rows of an index of sparse vectors.
 */
#ifndef VAMANA_SCAN_SPARSE_H
#define VAMANA_SCAN_SPARSE_H

#include "core/sparse_query.h"
#include "scan/effort.h"
#include "scan/scoring.h"
#include "scan/work.h"

typedef struct VamanaSparseSearch VamanaSparseSearch;

/* What these point to must last until the next start. */
typedef struct VamanaSparseScan
{
	const VamanaSparseQuery *query;
	const VamanaEffort *effort;
	VamanaScoring *scoring; /* for its filter, and the nodes to leave out */

	/* Called once for each near row that passes the filter. */
	void (*take)(void *context, VamanaSorted row);
	void *context;
} VamanaSparseScan;

/* Lives in the graph's memory context. */
extern VamanaSparseSearch *vamana_sparse_search_create(VamanaGraph *graph);

/* Forget the last query.  Nothing is read yet. */
extern void vamana_sparse_search_start(VamanaSparseSearch *search, const VamanaSparseScan *scan);

/*
 * Go on until the nearest `wanted` rows were taken, and return a lower bound on the others.  That
 * is infinite if they lie beyond the filter's limit.  Returns NaN once the search has cost as much
 * as `budget` estimates in all, has used `memory` bytes, or has run out of rows.
 */
extern double vamana_sparse_search_run(VamanaSparseSearch *search, uint32 wanted, double budget,
									   uint64 memory);

/* Add to the counts of hops and estimates. */
extern void vamana_sparse_search_report(const VamanaSparseSearch *search, VamanaScanWork *work);

#endif
