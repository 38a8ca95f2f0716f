/*
 * Scoring rows with no search of the graph: all of the index, the matches of its filter columns, or
 * the rows of a source.  Each way puts those that pass the filter into `scores`.
 */
#ifndef VAMANA_SCAN_SCORING_H
#define VAMANA_SCAN_SCORING_H

#include "core/idset.h"
#include "core/probe.h"
#include "filter/matches.h"
#include "scan/scores.h"
#include "scan/source.h"

typedef struct VamanaScoring
{
	VamanaGraph *graph;
	VamanaProbe *probe;
	const VamanaFilter *filter;
	const VamanaIdSet *offered; /* nodes to leave out */
	bool is_exact;				/* give every row a lower bound of minus infinity */
	VamanaScores *scores;
	uint64 looked_up; /* raised for each row that the trees or a source lead to */
} VamanaScoring;

/* Whether a record's row fails the conditions on filter columns.  The context is a VamanaScoring.
 */
extern bool vamana_scoring_rejects(void *context, const VamanaNode *record);

extern void vamana_score_pages(VamanaScoring *scoring);
extern void vamana_score_matches(VamanaScoring *scoring, const VamanaMatches *matches);

/*
 * Open the scores, and put in the nearest rows as the rerank service finds them, with those that it
 * lacks.  The arguments and the result are as for vamana_offload_nearest().
 */
extern bool vamana_score_resident(VamanaScoring *scoring, Datum query, uint32 width,
								  double estimates);

/* The rows `taken` are left out, and get sorted. */
extern void vamana_score_source(VamanaScoring *scoring, VamanaSource *source,
								const VamanaMeasure *measure, uint64 *taken, uint32 taken_count);

#endif
