#include "core/sum_order.h"

#include "core/space.h"

/* Each power of two of lanes, with each setting of three flags. */
#define SUM_ORDERS (6 * 8)

/* Trials cover about this many floats in all.  Short sums round less often, and so need more. */
#define TRIAL_FLOATS (1 << 17)
#define LEAST_TRIALS 64
#define MOST_TRIALS 2048

_Static_assert(1 << (SUM_ORDERS / 8 - 1) == VAMANA_MAX_LANES, "every width is tried");

/* Give each of the first lanes its next term, and return where the terms that are left begin. */
static inline uint32_t
deal(VamanaLane *lanes, uint32_t count, uint32_t metric, VamanaSumOrder sum_order,
	 const float *query, const float *row, uint32_t next)
{
	for (uint32_t lane = 0; lane < count; lane++, next++)
		vamana_lane_add(&lanes[lane], metric, sum_order, query[next], row[next]);
	return next;
}

static double
follow(uint32_t metric, VamanaSumOrder sum_order, const float *query, const float *row,
	   uint32_t dims)
{
	VamanaLane lanes[VAMANA_MAX_LANES] = {0};
	uint32_t next = 0;

	while (dims - next >= sum_order.lanes)
		next = deal(lanes, sum_order.lanes, metric, sum_order, query, row, next);
	for (size_t half = sum_order.lanes / 2; half > 0; half /= 2)
	{
		for (size_t i = 0; i < half; i++)
			lanes[i] = sum_order.neighbours ? vamana_lanes_join(lanes[2 * i], lanes[2 * i + 1])
											: vamana_lanes_join(lanes[i], lanes[i + half]);
		if (sum_order.half_step && 2 * half == sum_order.lanes && dims - next >= half)
			next = deal(lanes, half, metric, sum_order, query, row, next);
	}
	while (next < dims)
		next = deal(lanes, 1, metric, sum_order, query, row, next);
	return vamana_lane_distance(lanes[0], metric);
}

double
vamana_ordered_distance(uint32_t metric, VamanaSumOrder sum_order, const float *query,
						const float *row, uint32_t floats)
{
	return vamana_metric_is_of_bits(metric) ? vamana_string_distance(metric, query, row, floats)
											: follow(metric, sum_order, query, row, floats);
}

static VamanaSumOrder
sum_order_numbered(int number)
{
	return (VamanaSumOrder){1 << (number / 8), number % 2, number / 2 % 2, number / 4 % 2};
}

/*
 * Values from 1 to 16 of either sign, after some zeros.  The last steps of a long sum show only if
 * little comes before them, so most trials have just a short tail.
 *
 * Differences of such halves are so short that any order adds them exactly.  So under L1 the second
 * vector is as small as halves can be at full precision.
 */
static void
draw_trial(uint32_t metric, uint64_t trial, float *a, float *b, uint32_t dims)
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
		b[i] *= metric == VAMANA_L1 ? 0x1p-14F : 1;
	}
}

VamanaSumOrder
vamana_sum_order_find(uint32_t metric, uint32_t dims, VamanaOperator call, void *context,
					  float *scratch)
{
	uint64_t left = (1ULL << SUM_ORDERS) - 1;
	float *a = scratch;
	float *b = scratch + dims;

	for (uint64_t trial = 0;
		 left && trial < MOST_TRIALS && (trial < LEAST_TRIALS || trial * dims < TRIAL_FLOATS);
		 trial++)
	{
		double distance;

		draw_trial(metric, trial, a, b, dims);
		distance = call(context, a, b);
		for (int number = 0; number < SUM_ORDERS; number++)
			if (left >> number & 1 &&
				follow(metric, sum_order_numbered(number), a, b, dims) != distance)
				left &= ~(1ULL << number);
	}
	return left ? sum_order_numbered(__builtin_ctzll(left)) : (VamanaSumOrder){0};
}
