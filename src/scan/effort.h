/*
 * How long a scan's search list must be.  Either the user sets its length, or each query lengthens
 * it until the signs of convergence promise the recall that is asked for.
 */
#ifndef VAMANA_SCAN_EFFORT_H
#define VAMANA_SCAN_EFFORT_H

#include "core/convergence.h"
#include "core/goal.h"
#include "storage/page.h"

typedef struct VamanaEffort
{
	double miss;	   /* the share of the nearest rows that may be missed, or 0 for a set length */
	double least_list; /* for ten rows: see core/beam.h */
	VamanaCalibration calibration;
} VamanaEffort;

/* Take the session's settings, for an index that has this many slots. */
extern void vamana_effort_choose(VamanaEffort *effort, const VamanaMeta *meta, double slots);

/*
 * The list with which a search for the rows up to this rank is expected to end, and that with which
 * it starts.
 */
extern double vamana_effort_usual_list(const VamanaEffort *effort, double rank);
extern double vamana_effort_first_list(const VamanaEffort *effort, double rank);

/* What the search for the rows up to this rank must reach. */
extern VamanaGoal vamana_effort_goal(const VamanaEffort *effort, double rank);

/*
 * Given a search that has converged with this list, return the one to try next, or 0 if it will do.
 * That is infinite if only a sweep will.
 */
extern double vamana_effort_next_list(const VamanaEffort *effort, VamanaConvergence *convergence,
									  VamanaSearch *search, double list_size, double rank);

/*
 * Where scans share a LIMIT, most have a row or none in the answer.  Each starts with a short list
 * that serves this rank, and goes on to the usual one only if it finds several of the best so far.
 */
#define VAMANA_SHORT_RANK 2
#define VAMANA_MOST_SHARED_ROWS 256

typedef struct VamanaSharedEffort
{
	uint32 rows;	 /* that the LIMIT takes */
	double expected; /* of the scans that have started */
	uint32 count;
	double nearest[VAMANA_MOST_SHARED_ROWS]; /* estimated distances, in order */
} VamanaSharedEffort;

/* Lower an effort to that of such a short search, unless the settings allow none. */
extern bool vamana_effort_shorten(VamanaEffort *effort);

/*
 * Add the nearest nodes of a short search to those of the others, and return whether it should go
 * on.
 */
extern bool vamana_effort_share(VamanaSharedEffort *shared, const VamanaSearch *search);

#endif
