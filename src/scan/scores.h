/*
 * The rows that a scan has scored with no search of the graph, in the order of their lower bounds.
 *
 * Few of them are ever taken.  So they may be cut down to a shortlist as they come, at the price of
 * scoring them all again if that runs out.
 */
#ifndef VAMANA_SCAN_SCORES_H
#define VAMANA_SCAN_SCORES_H

#include "core/store.h"
#include "pg/sorter.h"

typedef struct VamanaScores VamanaScores;

/* Keep the `shortlist` least, or all if that is 0.  Those may go to temporary files. */
extern VamanaScores *vamana_scores_open(VamanaStore *store, uint32 shortlist);
extern void vamana_scores_put(VamanaScores *scores, VamanaSorted item);

/* Note that rows were left out, whose lower bounds are at least this.  None above it may be put. */
extern void vamana_scores_cut(VamanaScores *scores, double cutoff);

/* No row that was left out has a lower bound below this.  Infinite if none was. */
extern double vamana_scores_cutoff(const VamanaScores *scores);

/* Take the least row left.  No row may be put afterwards. */
extern bool vamana_scores_get(VamanaScores *scores, VamanaSorted *item);

/* How many rows were kept. */
extern uint64 vamana_scores_count(const VamanaScores *scores);

/* Free the scores, if there are any, and set *scores to NULL. */
extern void vamana_scores_close(VamanaScores **scores);

#endif
