/*
 * Recognising a linear form of an index's distance in a query, such as 1 - (v <=> $1).
 * filter/linear.h has the form once its operands are known.
 */
#ifndef VAMANA_PLAN_LINEAR_H
#define VAMANA_PLAN_LINEAR_H

#include "nodes/pathnodes.h"

typedef struct VamanaLinearExpr
{
	OpExpr *distance;
	Node *query; /* its operand that is not the indexed value */

	/* The steps from the distance on: a VamanaArithmetic, and an expression of type float8. */
	List *operations;
	List *operands;
} VamanaLinearExpr;

/* Whether an expression has one value for a whole scan.  A subplan might be volatile. */
extern bool vamana_is_fixed(Node *node);

/* An expression of type real or double precision, as the latter. */
extern Node *vamana_as_float8(Node *value);

/*
 * Whether an expression is such a form with fixed operands.  One that adds a constant 0 is not:
 * that is how a user asks for an exact answer.
 */
extern bool vamana_match_linear(Node *expression, IndexOptInfo *index, VamanaLinearExpr *form);

/* Whether a form may rise with the distance (1) or fall (-1), as far as its operands are known. */
extern bool vamana_linear_may_go(PlannerInfo *root, const VamanaLinearExpr *form, int direction);

#endif
