/*
 * Finding a limit on the distance in a clause, as in v <-> $1 < 0.3 or 1 - (v <=> $1) > 0.7.
 *
 * The clause stays in the plan's filter, and decides.  The limit only lets the scan end.
 */
#ifndef VAMANA_PLAN_LIMIT_H
#define VAMANA_PLAN_LIMIT_H

#include "access/stratnum.h"

#include "plan/linear.h"

/* The clause `form <strategy> bound`. */
typedef struct VamanaLimitClause
{
	RestrictInfo *clause;
	VamanaLinearExpr form;
	StrategyNumber strategy;
	Node *bound;
	Node *condition; /* true if the clause's distance is the scan's */
} VamanaLimitClause;

/* The limit that a clause may put on the distance `order`, or on any if that is NULL; or NULL. */
extern VamanaLimitClause *vamana_match_limit(PlannerInfo *root, RestrictInfo *clause,
											 IndexOptInfo *index, const OpExpr *order);

#endif
