/*
 * From the terms of an estimate to a lower bound under the operator's result.  estimate.c says what
 * the terms are.  A scan and the search of a resident graph both use these.
 */
#ifndef VAMANA_CORE_BOUND_H
#define VAMANA_CORE_BOUND_H

#include <float.h>
#include <math.h>

#include "core/layout.h"

/* The standard deviation of rounding to whole numbers: the square root of 1/12. */
#define ROUNDING_ERROR 0.289

/* Under L1, what the floats of a residual can lose, relative to its largest value. */
#define L1_FLOAT_ERROR 4e-7F

/* Outside these lengths, the float in which an operator sums squares underflows or overflows. */
#define SHORTEST_SQUARABLE 1e-17
#define LONGEST_SQUARABLE 1e19

/* An L1 lower bound below this becomes 0, since the code's scale may have underflowed. */
#define SHORTEST_SUMMABLE 1e-30

/* What a rotated code's estimate and lower bound are made of. */
typedef struct Terms
{
	double squared; /* the estimated squared distance */
	double rest;	/* `squared`, less the errors that do not grow with the distance */
	double slope;	/* half of the code's error, for each unit of distance up to `reach` */
	double reach;	/* |s| */
	double length;
} Terms;

/* Of one dimension, relative to the scale.  Codes of 2 and 4 bits also clip their largest values.
 */
VAMANA_INLINE double
code_error_of(const VamanaLayout *layout)
{
	return layout->code_bits == 8 ? ROUNDING_ERROR : 1.1 * ROUNDING_ERROR;
}

/* Relative to the sum of the operator's terms. */
VAMANA_INLINE double
operator_rounding(const VamanaLayout *layout)
{
	return (8 + layout->dims / 8.0) * FLT_EPSILON;
}

/* Clamp to 0 a negative value, or a NaN, which only a damaged page can cause. */
VAMANA_INLINE double
at_least_zero(double value)
{
	return value > 0 ? value : 0;
}

/* A lower bound under the squared distance d^2, from d^2 + 2 slope min(d, reach) >= rest. */
VAMANA_INLINE double
squared_lower_bound(Terms terms)
{
	double rest = at_least_zero(terms.rest);
	double least = sqrt(terms.slope * terms.slope + rest) - terms.slope;

	return at_least_zero(least < terms.reach ? least * least
											 : rest - 2 * terms.slope * terms.reach);
}

VAMANA_INLINE bool
is_squarable(double length)
{
	return (length > SHORTEST_SQUARABLE) & (length < LONGEST_SQUARABLE);
}

VAMANA_INLINE double
operator_value(uint32_t metric, double own_length, double squared, double length)
{
	if (metric == VAMANA_L2)
		return sqrt(at_least_zero(squared));

	/* Between directions, half the squared distance is 1 - cosine. */
	if (metric == VAMANA_COSINE)
		return squared / 2;
	return own_length * length * (squared / 2 - 1);
}

/* Turn `least`, a lower bound under the squared distance, into one under the operator's result. */
VAMANA_INLINE double
operator_lower_bound(uint32_t metric, double own_length, double rounding, double least,
					 double length)
{
	double lengths = own_length * length;

	if (metric == VAMANA_L2)
	{
		least = sqrt(least) * (1 - rounding);
		return least > SHORTEST_SQUARABLE ? least : 0;
	}
	least = least / 2 - rounding;
	if (metric == VAMANA_COSINE)
		return (is_squarable(own_length) & is_squarable(length)) ? at_least_zero(least) : 0;
	return ((lengths > FLT_MAX / 2) | (own_length == FLT_MAX) | (length == FLT_MAX))
			   ? -INFINITY
			   : lengths * (least - 1) - FLT_MIN;
}

#endif
