/*
 * A scan's approximate search of the whole index: a greedy search of each segment's graph, and a
 * flat read of the pending nodes.  It resumes and emits as one search does (core/search.h).
 */
#ifndef VAMANA_SCAN_SEARCHES_H
#define VAMANA_SCAN_SEARCHES_H

#include "core/search.h"
#include "scan/work.h"
#include "storage/graph.h"

typedef struct VamanaSearches VamanaSearches;

/* What a scan searches for.  The fields are those of VamanaSearch. */
typedef struct VamanaSearchQuery
{
	const float *point;
	float length;
	uint32 excluded;
	bool (*rejects)(void *context, const VamanaNode *record);
	void *context;
} VamanaSearchQuery;

extern VamanaSearches *vamana_searches_create(VamanaGraph *graph, double sigmas);

/* The probe, which all the searches share. */
extern VamanaProbe *vamana_searches_probe(const VamanaSearches *searches);

/* The search of the largest segment. */
extern VamanaSearch *vamana_searches_largest(const VamanaSearches *searches);

/* Set the probe, and forget the last query.  Nothing is read yet. */
extern void vamana_searches_start(VamanaSearches *searches, const VamanaSearchQuery *query);

/* In place of any run: read only the pending nodes, which can then be emitted. */
extern void vamana_searches_read_pending(VamanaSearches *searches);

/* As vamana_search_rows().  After false, only a sweep can find the remaining rows. */
extern bool vamana_searches_run(VamanaSearches *searches, uint32 list_size, uint32 max_estimates);

extern double vamana_searches_horizon(const VamanaSearches *searches);
extern double vamana_searches_near_limit(const VamanaSearches *searches);

/* As vamana_search_emit(). */
extern double vamana_searches_emit(VamanaSearches *searches, double limit,
								   void (*take)(void *context, const VamanaVisitedNode *vertex));

/* Set the counts of hops and estimates. */
extern void vamana_searches_report(const VamanaSearches *searches, VamanaScanWork *work);

/*
 * The searches that have the whole list, and so may hold the nearest rows: from *place, which
 * starts at 0, return the next, or NULL.
 */
extern VamanaSearch *vamana_searches_next_whole(const VamanaSearches *searches, uint32 list_size,
												uint32 *place);

#endif
