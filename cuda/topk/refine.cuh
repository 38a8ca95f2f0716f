/*
 * A survey's second stage: measure the rows that passed a query's screen, and merge them into its
 * list.
 */
#pragma once

#include "screen.cuh"
#include "tuning.cuh"

/* Items are entries whose tags are joined to their places, so that no two are equal. */
struct FoundOrder
{
	using Item = VamanaFound;

	static constexpr int PLACE_BITS = 64 - VAMANA_TAG_BITS;

	static_assert(VAMANA_SURVEY_ROWS + VAMANA_SURVEY_WIDTH < 1 << PLACE_BITS);

	__device__ bool operator()(Item a, Item b) const
	{
		return vamana_found_before(a, b);
	}

	__device__ static Item last()
	{
		return {INFINITY, ~0ULL};
	}
};

/* The rows that passed, and then a list. */
struct FoundSource
{
	const Passed *passed;
	uint32_t count;
	const VamanaFound *list;

	__device__ VamanaFound operator()(uint32_t place) const
	{
		VamanaFound entry = place < count ? passed[place].found : list[place - count];

		return {entry.low, entry.tag << FoundOrder::PLACE_BITS | place};
	}
};

/* Launch:  a thread for each entry; there are no fewer of them than of queries */
static __global__ void
empty_lists_kernel(VamanaSurveyPlan plan, VamanaFound *lists, float *limits)
{
	uint32_t entry = blockIdx.x * blockDim.x + threadIdx.x;

	if (entry < plan.queries * plan.width)
		lists[entry] = {INFINITY, VAMANA_MAX_TAG};
	if (entry < plan.queries)
		limits[entry] = INFINITY;
}

/* Replace each row that passed by its entry, or by an empty one if its score is above the limit. */
static __device__ void
measure_passed(const Screen &screen, Passed *passed, uint32_t count, float limit)
{
	uint32_t warps = blockDim.x / WARP_SIZE;

	/* The warps take the places in turn, so that all have work when few rows passed. */
	for (uint32_t first = 0; first < count; first += blockDim.x)
	{
		uint32_t place = first + warp_lane() * warps + threadIdx.x / WARP_SIZE;
		bool is_wanted = place < count && !(passed[place].least() > limit);
		VamanaSurveyRow row = is_wanted ? screen.rows[passed[place].row()] : VamanaSurveyRow{};
		VamanaFound entry = {INFINITY, VAMANA_MAX_TAG};

		for (uint32_t left = __ballot_sync(FULL_WARP, is_wanted); left; left &= left - 1)
		{
			uint32_t lane = __ffs(int(left)) - 1;
			auto vector = (const float *) __shfl_sync(FULL_WARP, row.vector, lane);
			double low =
				vamana_found_low(warp_bound(screen.plan.metric, screen.plan.recipe,
											screen.query(blockIdx.x), vector, screen.plan.dims));

			low = __shfl_sync(FULL_WARP, low, 0);
			if (lane == warp_lane())
				entry = {low, row.tag};
		}
		if (place < count)
			passed[place].found = entry;
	}
}

/*
 * Where more rows passed than the list has room for, their own bounds first lower the limit.  So
 * the work does not depend on the order in which rows come.
 *
 * Out:     lists [query][width], and the screen's limits; its counts are zero again
 * Launch:  a block of Top's threads for each query
 * Twin:    with either screening kernel, the CPU back end's add()
 */
template <typename Top>
__global__ void
__launch_bounds__(Top::Group::THREADS) refine_kernel(Screen screen, VamanaFound *lists)
{
	__shared__ typename Top::Storage storage;
	Top top(storage, FoundOrder());
	uint32_t width = screen.plan.width;
	uint32_t count = screen.counts[blockIdx.x];
	float limit = screen.limits[blockIdx.x];
	Passed *passed = screen.passed + size_t(blockIdx.x) * screen.row_count;
	VamanaFound *list = lists + size_t(blockIdx.x) * width;
	FoundSource source = {passed, count, list};

	if (count == 0)
		return;
	if (count > width)
	{
		top.run(source, count, width);
		limit = fminf(limit, float(top[width - 1].low));
	}
	measure_passed(screen, passed, count, limit);
	top.run(source, count + width, width);

	for (uint32_t rank = threadIdx.x; rank < width; rank += blockDim.x)
		list[rank] = {top[rank].low, top[rank].tag >> FoundOrder::PLACE_BITS};
	if (threadIdx.x == 0)
	{
		double last = top[width - 1].low;

		screen.limits[blockIdx.x] =
			__double2float_ru(screen.plan.metric == VAMANA_L2 ? last * fabs(last) : last);
		screen.counts[blockIdx.x] = 0;
	}
}
