/*
 * What a scan's keys ask of a row: for some filter columns a set of keys, and a distance limit.
 */
#ifndef VAMANA_FILTER_FILTER_H
#define VAMANA_FILTER_FILTER_H

#include "access/skey.h"

#include "filter/linear.h"
#include "storage/page.h"

typedef struct VamanaCondition
{
	int column;
	bool takes_null;
	int count;
	VamanaRange *ranges; /* ascending, and with no key in common */
} VamanaCondition;

typedef struct VamanaFilter
{
	const VamanaColumns *columns;
	int count;
	VamanaCondition conditions[VAMANA_MAX_COLUMNS];
	bool hashed; /* text is hashed, so a row that passes needs a recheck */

	/* What is asked of the first column. */
	bool takes_vectors;
	VamanaDistanceLimit limit;
} VamanaFilter;

/*
 * Compile scan keys, but for those in the places `skipped`, in the current memory context.  Returns
 * false if no row can pass.
 */
extern bool vamana_filter_compile(VamanaFilter *filter, const VamanaIndex *index,
								  const ScanKeyData *keys, int count, const Bitmapset *skipped,
								  VamanaDistanceLimit limit);

static inline bool
vamana_condition_takes(const VamanaCondition *condition, VamanaKey key)
{
	const VamanaRange *range = condition->ranges;

	for (int left = condition->count; left > 1; left -= left / 2)
		if (range[left / 2].low <= key)
			range += left / 2;
	return condition->count > 0 && range->low <= key && key <= range->high;
}

static inline bool
vamana_filter_passes(const VamanaFilter *filter, const uint32 *values)
{
	for (int i = 0; i < filter->count; i++)
	{
		const VamanaCondition *condition = &filter->conditions[i];
		const VamanaColumn *column = &filter->columns->items[condition->column];

		if (vamana_value_is_null(values, condition->column)
				? !condition->takes_null
				: !vamana_condition_takes(condition,
										  vamana_key_read(values + column->first, column->words)))
			return false;
	}
	return true;
}

#endif
