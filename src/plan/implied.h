/*
 * Clauses that an index can apply, and that follow from ones that it cannot.
 *
 * The planner turns no subquery of a policy, or under an OR, into a join.  But `key IN (SELECT
 * ...)`, and an EXISTS that it can hash, imply `key = ANY (ARRAY(SELECT ...))`.  And `clause OR
 * is_admin` implies the clause for as long as is_admin, its *guard*, is not true.
 */
#ifndef VAMANA_PLAN_IMPLIED_H
#define VAMANA_PLAN_IMPLIED_H

#include "nodes/pathnodes.h"

typedef struct VamanaImplied
{
	List *clauses; /* of RestrictInfo */
	List *guards;  /* for each, the condition that voids it */
	List *guarded; /* the clauses whose guard is not simply false */
	List *origins; /* the clauses that they follow from */
} VamanaImplied;

extern VamanaImplied vamana_imply_clauses(PlannerInfo *root, RelOptInfo *table);

#endif
