/*
 * A *survey* measures every row against each of many queries, and keeps a list of the nearest for
 * each.  The rows come a few thousand at a time, and need not stay.
 */
#ifndef VAMANA_CORE_SURVEY_H
#define VAMANA_CORE_SURVEY_H

#include "core/recipe.h"

#define VAMANA_SURVEY_QUERIES 16384
#define VAMANA_SURVEY_QUERY_FLOATS (1 << 24)
#define VAMANA_SURVEY_WIDTH 1536
#define VAMANA_SURVEY_ENTRIES (1 << 22)

/* The most rows that are added at once. */
#define VAMANA_SURVEY_ROWS 16384

/* A tag stands for a row, and the lower one wins a tie. */
#define VAMANA_TAG_BITS 48
#define VAMANA_MAX_TAG ((1ULL << VAMANA_TAG_BITS) - 1)

typedef struct VamanaSurveyPlan
{
	uint32_t metric;
	uint32_t dims;
	VamanaRecipe recipe;
	uint32_t queries;
	uint32_t width; /* of each list */
} VamanaSurveyPlan;

/* An entry of a list. */
typedef struct VamanaFound
{
	double low; /* of vamana_bound(); minus infinity if it has none, and infinity for no row */
	uint64_t tag;
} VamanaFound;

VAMANA_INLINE double
vamana_found_low(VamanaBounds bounds)
{
	return isnan(bounds.low) ? -INFINITY : bounds.low;
}

VAMANA_INLINE bool
vamana_found_before(VamanaFound a, VamanaFound b)
{
	return a.low < b.low || (a.low == b.low && a.tag < b.tag);
}

/* Put an entry in its place in a sorted list, and let the last drop out. */
static inline void
vamana_found_insert(VamanaFound *list, uint32_t width, VamanaFound entry)
{
	uint32_t at = width - 1;

	if (!vamana_found_before(entry, list[at]))
		return;
	for (; at > 0 && vamana_found_before(entry, list[at - 1]); at--)
		list[at] = list[at - 1];
	list[at] = entry;
}

/* The most queries of one survey. */
static inline uint32_t
vamana_survey_capacity(uint32_t dims, uint32_t width)
{
	uint32_t by_floats = VAMANA_SURVEY_QUERY_FLOATS / dims;
	uint32_t by_entries = VAMANA_SURVEY_ENTRIES / width;
	uint32_t least = by_floats < by_entries ? by_floats : by_entries;

	return least < VAMANA_SURVEY_QUERIES ? least : VAMANA_SURVEY_QUERIES;
}

#endif
