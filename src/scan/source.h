/*
 * A *source* is another plan, which finds the TIDs of all the rows that a filter or a join may
 * keep.  A scan whose rows are seldom kept runs it, and from then on considers only those: the scan
 * is *narrowed*.  The planner's estimate of the rows decides only which of the two is tried first.
 */
#ifndef VAMANA_SCAN_SOURCE_H
#define VAMANA_SCAN_SOURCE_H

#include "nodes/execnodes.h"

#include "heap/measure.h"

/* What the planner says of a source.  The times are in microseconds. */
typedef struct VamanaSourceCosts
{
	double tuples;		/* in the scans' tables */
	double rows;		/* that it is estimated to find */
	bool is_guess;		/* that estimate does not come from statistics */
	double fixed_share; /* of its time; the rest is in proportion to its rows */
	double source_us;	/* to run it, as estimated */
	double search_us;	/* of a search that drops no row */
	double row_us;		/* of each further row that a search finds, and the plan tests */
} VamanaSourceCosts;

typedef struct VamanaSource
{
	/*
	 * The source is this node's inner plan, which is initialised when first needed.  It either
	 * makes a bitmap, or returns rows of ctid and tableoid.
	 */
	PlanState *owner;
	int flags; /* for ExecInitNode() */
	bool is_bitmap;
	bool is_join;
	VamanaSourceCosts costs;
	int table_count;

	/* Since the owner's last start. */
	bool is_void;	 /* the plan would leave out rows that are wanted, so all blocks stand in */
	bool is_chosen;	 /* the scans are to be narrowed */
	bool was_tried;	 /* see vamana_source_goes_first() */
	double needed;	 /* rows that are expected of the owner */
	uint64 examined; /* rows that the scans have looked up in their tables */
	uint64 kept;	 /* of those, by the pushed-down clauses */
	uint64 returned; /* by the scans */
	uint64 passed;	 /* by the owner */
	uint64 listed;	 /* TIDs that the scans were narrowed to */

	/* What the plan has found, which lasts until its parameters change. */
	bool has_begun;
	bool is_done;
	List *tables;
} VamanaSource;

/* The rows that a scan is narrowed to. */
typedef struct VamanaTids
{
	TIDBitmap *bitmap; /* NULL stands for every block */
	bool are_versions; /* they are of visible versions, and not of HOT chains' roots */
} VamanaTids;

extern void vamana_source_init_plan(VamanaSource *source);

/* Call these whenever the owner starts to run, and is rescanned. */
extern void vamana_source_start(VamanaSource *source, bool is_void);
extern void vamana_source_rescan(VamanaSource *source);

/* Whether to narrow a scan before it searches.  It may test rows, or run the plan for a while. */
extern bool vamana_source_goes_first(VamanaSource *source, const VamanaMeasure *measure,
									 bool is_exact);

/* Whether narrowing now looks cheaper than searching on. */
extern bool vamana_source_is_due(VamanaSource *source);

/* Run the plan to its end if need be, and return a table's rows.  They last until a rescan. */
extern VamanaTids vamana_source_tids(VamanaSource *source, Relation table);

#endif
