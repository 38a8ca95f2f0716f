/*
 * What a plan and an index scan tell each other beyond the access method's interface.
 *
 * A scan is exact unless it is told otherwise here: it measures every row, and sorts them.  A scan
 * that searches the graph can find a row after a farther one was returned, and must then skip it.
 * So only a plan node that can make up for that allows a search; see plan/top_k.h.
 */
#ifndef VAMANA_SCAN_CONTROL_H
#define VAMANA_SCAN_CONTROL_H

#include "nodes/execnodes.h"

#include "scan/rerank.h"

typedef struct VamanaScanControl
{
	/* These are set by plan/search_node.c, which renews their values before each scan starts. */
	VamanaPushdown *pushdown; /* or NULL */
	VamanaSortKey sort;
	VamanaDistanceLimit limit;
	bool is_radius;			 /* the query has no order, and wants every row within the limit */
	bool is_empty;			 /* no row can be within the limit */
	Bitmapset *skipped_keys; /* the places of scan keys that do not hold for now */
	List *sources;			 /* of VamanaSource, the innermost first */

	bool may_search;
	List *limits; /* the LimitStates above the scan, innermost first; none for a cursor */
	double share; /* the rows expected of the scan, for each that the innermost reads */
	VamanaSharedEffort *shared; /* with the other scans under that Limit, if there are any */
	int repeats;				/* how often the plan was run again because this scan lost rows */

	uint64 list_size; /* the longest that the scan has had */
	bool lost_rows;	  /* set by a scan that has skipped a row, and has no other left in its graph */
} VamanaScanControl;

/* Whether an initialised plan node is an ordered scan of one of our indexes. */
extern bool vamana_is_ordered_scan(const PlanState *node);

/* The control of such a node.  The first call, before the node runs, allocates it. */
extern VamanaScanControl *vamana_control_of(IndexScanState *node);

/* Take the control, if any, out of a scan's own copy of its ordering key. */
extern VamanaScanControl *vamana_control_take(ScanKey order);

/* The control of a scan that has none of its own. */
extern const VamanaScanControl vamana_default_control;

/*
 * How a scan that starts now is to order its rows.  This also tells its sources how many are
 * needed.
 */
extern VamanaOrdering vamana_control_ordering(const VamanaScanControl *control);

/* OFFSET + LIMIT of a Limit that has begun to run, or infinity. */
static inline double
vamana_rows_needed(const LimitState *limit)
{
	return limit->noCount ? INFINITY : (double) limit->offset + (double) limit->count;
}

#endif
