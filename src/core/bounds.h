/*
 * An interval that is certain to hold what pgvector's operator returns.
 *
 * pgvector rounds each term to float and adds the terms in float, in an order that its compiler
 * chose, perhaps fused.  We add them in double, where nothing overflows or underflows and the error
 * is thousands of times below one float rounding, and then allow for the worst order.  What follows
 * the sums is done in double by both, and is monotone.
 */
#ifndef VAMANA_CORE_BOUNDS_H
#define VAMANA_CORE_BOUNDS_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/layout.h"

/* Both are NaN where the operator might overflow or divide by zero. */
typedef struct VamanaBounds
{
	double low;
	double high;
} VamanaBounds;

typedef struct VamanaSums
{
	double terms;	  /* squared or absolute differences, or products */
	double magnitude; /* the products' absolute values */
	double query;	  /* squares, under cosine */
	double row;
} VamanaSums;

VAMANA_INLINE void
vamana_sums_add(VamanaSums *sums, uint32_t metric, double query, double row)
{
	if (metric == VAMANA_L2 || metric == VAMANA_L1)
	{
		sums->terms += metric == VAMANA_L2 ? (query - row) * (query - row) : fabs(query - row);
		return;
	}
	sums->terms += query * row;
	sums->magnitude += fabs(query * row);
	if (metric == VAMANA_COSINE)
	{
		sums->query += query * query;
		sums->row += row * row;
	}
}

/* The largest power of two that is no more than a positive value. */
VAMANA_INLINE double
vamana_binade(double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	bits &= ~0ULL << (DBL_MANT_DIG - 1);
	memcpy(&value, &bits, sizeof(bits));
	return value;
}

/*
 * Bound a float sum of `dims` terms, given their true sum and that of their absolute values.
 *
 * A term suffers at most three roundings, and a fourth is allowed for our own.  It may also
 * underflow, by less than the smallest float.  No partial sum exceeds all the terms of one sign,
 * but for the errors so far, so each addition is out by at most half a unit in that last place.
 */
VAMANA_INLINE VamanaBounds
vamana_bound_sum(double sum, double magnitude, uint32_t dims)
{
	const double rounding = 0x1p-24;
	double term_errors = 4 * rounding * magnitude + dims * 0x1p-149;
	double peak = ((magnitude + fabs(sum)) / 2 + term_errors) * (1 + 2 * rounding * dims);
	double error = term_errors + (dims - 1) * rounding * vamana_binade(peak);
	VamanaBounds bounds = {sum - error, sum + error};

	if (!(peak < FLT_MAX))
		bounds.low = bounds.high = NAN;
	return bounds;
}

VAMANA_INLINE VamanaBounds
vamana_bound_cosine(const VamanaSums *sums, uint32_t dims)
{
	VamanaBounds product = vamana_bound_sum(sums->terms, sums->magnitude, dims);
	VamanaBounds query = vamana_bound_sum(sums->query, sums->query, dims);
	VamanaBounds row = vamana_bound_sum(sums->row, sums->row, dims);
	VamanaBounds bounds = {NAN, NAN};

	if (query.low > 0 && row.low > 0 && !isnan(product.low))
	{
		double shortest = sqrt(query.low * row.low);
		double longest = sqrt(query.high * row.high);
		double most = product.high / (product.high > 0 ? shortest : longest);
		double least = product.low / (product.low > 0 ? longest : shortest);

		bounds.low = 1 - fmax(fmin(most, 1.0), -1.0);
		bounds.high = 1 - fmax(fmin(least, 1.0), -1.0);
	}
	return bounds;
}

VAMANA_INLINE VamanaBounds
vamana_bound_distance(const VamanaSums *sums, uint32_t metric, uint32_t dims)
{
	VamanaBounds bounds;

	if (metric == VAMANA_COSINE)
		return vamana_bound_cosine(sums, dims);
	if (metric == VAMANA_INNER_PRODUCT)
		return vamana_bound_sum(-sums->terms, sums->magnitude, dims);

	bounds = vamana_bound_sum(sums->terms, sums->terms, dims);
	if (metric == VAMANA_L1)
		return bounds;
	bounds.low = bounds.low < 0 ? 0 : sqrt(bounds.low);
	bounds.high = sqrt(bounds.high);
	return bounds;
}

VAMANA_INLINE VamanaBounds
vamana_bound_exactly(double distance)
{
	VamanaBounds bounds = {distance, distance};

	if (!(fabs(distance) <= DBL_MAX))
		bounds.low = bounds.high = NAN;
	return bounds;
}

/* The distance between two strings, given how many bits are set in both and in either. */
VAMANA_INLINE double
vamana_bits_distance(uint32_t metric, uint32_t both, uint32_t either)
{
	if (metric == VAMANA_HAMMING)
		return either - both;
	return both == 0 ? 1 : 1 - both / (double) either;
}

#endif
