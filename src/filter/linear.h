/*
 * A linear form of the distance, such as the similarity 1 - d, once its operands have values.
 *
 * A form is kept as the query's own steps, and not as a slope and an intercept.  So it rounds as
 * the query does, and a row at a boundary falls on the same side.
 */
#ifndef VAMANA_FILTER_LINEAR_H
#define VAMANA_FILTER_LINEAR_H

#include "access/stratnum.h"

#define VAMANA_MAX_LINEAR_STEPS 16

typedef enum VamanaArithmetic
{
	VAMANA_ADD,
	VAMANA_SUBTRACT,
	VAMANA_MULTIPLY,
	VAMANA_DIVIDE
} VamanaArithmetic;

/* With no steps, it is the distance itself. */
typedef struct VamanaLinear
{
	int count;
	VamanaArithmetic operations[VAMANA_MAX_LINEAR_STEPS];
	double operands[VAMANA_MAX_LINEAR_STEPS];
} VamanaLinear;

/* The distances that may pass some comparisons. */
typedef struct VamanaDistanceLimit
{
	double most; /* infinite if any may */
	bool takes_nans;
	bool takes_nulls;
} VamanaDistanceLimit;

extern double vamana_linear_value(const VamanaLinear *form, double distance);

/*
 * 1 if the form rises with the distance, and -1 if it falls.  0 if it is constant, or not finite.
 */
extern int vamana_linear_direction(const VamanaLinear *form);

/* Tighten a limit by the comparison `form <strategy> bound`, which is no equality. */
extern void vamana_limit_tighten(VamanaDistanceLimit *limit, const VamanaLinear *form,
								 StrategyNumber strategy, double bound);

#endif
