/*
 * The order in which a scan returns its rows, as keys that rise.
 */
#ifndef VAMANA_SCAN_ORDER_H
#define VAMANA_SCAN_ORDER_H

#include "filter/linear.h"
#include "heap/measure.h"

/* The query's first sort key.  All zeros is ORDER BY distance. */
typedef struct VamanaSortKey
{
	VamanaLinear form;
	bool is_descending; /* which puts NaN first */
	bool nulls_first;
} VamanaSortKey;

/*
 * Whether rows come nearest first, but for NaNs and NULLs.  The operands of a form may deny that.
 */
static inline bool
vamana_sorts_nearest_first(const VamanaSortKey *sort)
{
	return vamana_linear_direction(&sort->form) == (sort->is_descending ? -1 : 1);
}

/* Whether a distance's key (heap/measure.h) is within a limit. */
static inline bool
vamana_is_within(const VamanaDistanceLimit *limit, double key)
{
	return key == VAMANA_NAN_KEY ? limit->takes_nans : key <= limit->most;
}

/*
 * The key by which a row is sorted.  Where rows come nearest first, a finite distance is its own.
 */
static inline double
vamana_sort_key(const VamanaSortKey *sort, double key)
{
	double value = vamana_key_distance(key);

	if (!vamana_sorts_nearest_first(sort))
		value = vamana_linear_value(&sort->form, value) * (sort->is_descending ? -1 : 1);
	if (isnan(value))
		return sort->is_descending ? -INFINITY : VAMANA_NAN_KEY;
	return sort->is_descending ? Max(Min(value, DBL_MAX), -DBL_MAX)
							   : Min(value, VAMANA_INFINITY_KEY);
}

#endif
