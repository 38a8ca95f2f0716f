#include "core/recipe.h"

/* Each power of two of lanes, with each setting of three flags. */
#define RECIPES (6 * 8)

/* Trials cover about this many floats in all.  Short sums round less often, and so need more. */
#define TRIAL_FLOATS (1 << 17)
#define LEAST_TRIALS 64
#define MOST_TRIALS 2048

_Static_assert(1 << (RECIPES / 8 - 1) == VAMANA_MAX_LANES, "every width is tried");

/* Give each of the first lanes its next term, and return where the terms that are left begin. */
static inline uint32_t
deal(VamanaLane *lanes, uint32_t count, uint32_t metric, VamanaRecipe recipe, const float *query,
	 const float *row, uint32_t next)
{
	for (uint32_t lane = 0; lane < count; lane++, next++)
		vamana_lane_add(&lanes[lane], metric, recipe, query[next], row[next]);
	return next;
}

static VamanaBounds
follow(uint32_t metric, VamanaRecipe recipe, const float *query, const float *row, uint32_t dims)
{
	VamanaLane lanes[VAMANA_MAX_LANES] = {0};
	uint32_t next = 0;

	while (dims - next >= recipe.lanes)
		next = deal(lanes, recipe.lanes, metric, recipe, query, row, next);
	for (size_t half = recipe.lanes / 2; half > 0; half /= 2)
	{
		for (size_t i = 0; i < half; i++)
			lanes[i] = recipe.neighbours ? vamana_lanes_join(lanes[2 * i], lanes[2 * i + 1])
										 : vamana_lanes_join(lanes[i], lanes[i + half]);
		if (recipe.half_step && 2 * half == recipe.lanes && dims - next >= half)
			next = deal(lanes, half, metric, recipe, query, row, next);
	}
	while (next < dims)
		next = deal(lanes, 1, metric, recipe, query, row, next);
	return vamana_lane_distance(lanes[0], metric);
}

static VamanaBounds
count_bits(uint32_t metric, const float *query, const float *row, uint32_t words)
{
	uint32_t both = 0;
	uint32_t either = 0;

	for (uint32_t i = 0; i < words; i++)
	{
		uint32_t a;
		uint32_t b;

		memcpy(&a, &query[i], sizeof(a));
		memcpy(&b, &row[i], sizeof(b));
		both += __builtin_popcount(a & b);
		either += __builtin_popcount(a | b);
	}
	return vamana_bound_exactly(vamana_bits_distance(metric, both, either));
}

VamanaBounds
vamana_bound(uint32_t metric, VamanaRecipe recipe, const float *query, const float *row,
			 uint32_t floats)
{
	VamanaSums sums = {0};

	if (vamana_metric_is_of_bits(metric))
		return count_bits(metric, query, row, floats);
	if (recipe.lanes)
		return follow(metric, recipe, query, row, floats);
	for (uint32_t i = 0; i < floats; i++)
		vamana_sums_add(&sums, metric, query[i], row[i]);
	return vamana_bound_distance(&sums, metric, floats);
}

static VamanaRecipe
recipe_numbered(int number)
{
	return (VamanaRecipe){1 << (number / 8), number % 2, number / 2 % 2, number / 4 % 2};
}

/*
 * Values from 1 to 16 of either sign, after some zeros.  The last steps of a long sum show only if
 * little comes before them, so most trials have just a short tail.
 */
static void
draw_trial(uint64_t trial, float *a, float *b, uint32_t dims)
{
	uint32_t tail = trial % 4 == 0 ? dims : 1 + trial / 2 % (2UL * VAMANA_MAX_LANES);
	uint32_t zeros = tail < dims ? dims - tail : 0;

	memset(a, 0, zeros * sizeof(float));
	memset(b, 0, zeros * sizeof(float));
	for (uint32_t i = zeros; i < dims; i++)
	{
		uint64_t bits = vamana_hash(trial << 32, i) & 0x81FFFFFF81FFFFFF;
		uint32_t words[] = {(uint32_t) bits + 0x3F800000, (uint32_t) (bits >> 32) + 0x3F800000};

		memcpy(&a[i], &words[0], sizeof(float));
		memcpy(&b[i], &words[1], sizeof(float));
	}
}

VamanaRecipe
vamana_recipe_find(uint32_t metric, uint32_t dims, VamanaOperator call, void *context,
				   float *scratch)
{
	uint64_t left = (1ULL << RECIPES) - 1;
	float *a = scratch;
	float *b = scratch + dims;

	for (uint64_t trial = 0;
		 left && trial < MOST_TRIALS && (trial < LEAST_TRIALS || trial * dims < TRIAL_FLOATS);
		 trial++)
	{
		double distance;

		draw_trial(trial, a, b, dims);
		distance = call(context, a, b);
		for (int number = 0; number < RECIPES; number++)
			if (left >> number & 1 &&
				follow(metric, recipe_numbered(number), a, b, dims).low != distance)
				left &= ~(1ULL << number);
	}
	return left ? recipe_numbered(__builtin_ctzll(left)) : (VamanaRecipe){0};
}
