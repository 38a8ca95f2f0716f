/*
 * What the searches of a table and of a join share: a source of rows, and the costs of a path that
 * has a source.
 */
#ifndef VAMANA_PLAN_ADAPTIVE_H
#define VAMANA_PLAN_ADAPTIVE_H

#include "plan/cost.h"
#include "plan/search.h"

/* A plan is made as if a search gave at least this many rows for each that is wanted. */
#define VAMANA_ROWS_PER_WANTED 10

/* A table, with its partitions or children at any depth if it is the topmost. */
extern List *vamana_with_children(const PlannerInfo *root, RelOptInfo *table);

/* The columns of a source's rows: a table's ctid and tableoid. */
extern List *vamana_row_identity(Index table);

/*
 * Give a search the cheaper of two paths as its source of the table's rows.  `partial` is for
 * parallel workers, and may be NULL.
 */
extern void vamana_add_row_source(PlannerInfo *root, VamanaSearchPath *search, RelOptInfo *table,
								  Path *serial, Path *partial, double more_us);

/* Whether a path uses a kind of plan that a setting has turned off. */
extern bool vamana_is_disabled(const Path *path);

/* Whether the planner can only guess how many rows one of these clauses keeps. */
extern bool vamana_is_guess(PlannerInfo *root, List *clauses);

/*
 * Whether a search is the safer plan, against a sort of the rows of `rival`.  It is, unless even
 * all the rows are quickly sorted, or the rival is known to have few.
 */
extern bool vamana_search_is_safer(const VamanaScanTimes *times, const Path *rival, bool is_guess);

/*
 * Make a search look cheaper than its rival, which may be NULL.  It takes little longer if it must
 * narrow.
 */
extern void vamana_prefer_search(VamanaSearchPath *search, const Path *rival, double wanted);

/*
 * For a search that is yet to be joined, and so may be read to its end: make only its start cheap.
 */
extern void vamana_hasten_search(VamanaSearchPath *search, double wanted);

#endif
