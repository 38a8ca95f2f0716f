/*
 * Sorting the clauses of an index path's filter by who tests them first: see heap/pushdown.h.
 */
#ifndef VAMANA_PLAN_PUSHDOWN_H
#define VAMANA_PLAN_PUSHDOWN_H

#include "nodes/pathnodes.h"

/* Lists of RestrictInfo, but for `limits`. */
typedef struct VamanaClauses
{
	List *all;
	List *pushed;	 /* the scan tests these before it reads a vector */
	List *deferred;	 /* these read the vector, and are moved to the filter's end */
	List *limits;	 /* of VamanaLimitClause: those of the deferred that may end the scan */
	bool has_policy; /* among the pushed */
} VamanaClauses;

extern VamanaClauses vamana_sort_clauses(PlannerInfo *root, const IndexPath *path);

/* Whether a clause belongs to a row security policy. */
static inline bool
vamana_is_policy(const PlannerInfo *root, const RestrictInfo *clause)
{
	return clause->security_level < root->qual_security_level;
}

/* Whether a clause may be tested in two places of a plan, and gives the same result in both. */
extern bool vamana_may_repeat(PlannerInfo *root, Node *clause, bool is_policy);

/* The same for all of a table's own clauses. */
extern bool vamana_may_repeat_filter(PlannerInfo *root, const RelOptInfo *table);

#endif
