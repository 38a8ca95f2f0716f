/*
 * The threads that select together: a warp, or a whole one-dimensional block.
 */
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_merge_sort.cuh>
#include <cub/warp/warp_merge_sort.cuh>

namespace topk
{

struct Warp
{
	/* The size of a warp, for which CUB has no public name. */
	static constexpr int THREADS = 32;

	template <typename Item, int ITEMS>
	using Sort = cub::WarpMergeSort<Item, ITEMS, THREADS>;

	__device__ static uint32_t rank()
	{
		return threadIdx.x % THREADS;
	}

	__device__ static void sync()
	{
		__syncwarp();
	}

	/* Count the group's flags that are set.  All threads call this, and all get the count. */
	template <int FLAGS>
	__device__ static uint32_t count(const bool (&flags)[FLAGS])
	{
		return cooperative_groups::reduce(tile(), own_count(flags),
										  cooperative_groups::plus<uint32_t>());
	}

	/* The same count, of the threads before this one. */
	template <int FLAGS>
	__device__ static uint32_t count_before(const bool (&flags)[FLAGS])
	{
		return cooperative_groups::exclusive_scan(tile(), own_count(flags));
	}

	__device__ static uint32_t highest(uint32_t own)
	{
		return cooperative_groups::reduce(tile(), own, cooperative_groups::greater<uint32_t>());
	}

private:
	__device__ static cooperative_groups::thread_block_tile<THREADS> tile()
	{
		return cooperative_groups::tiled_partition<THREADS>(
			cooperative_groups::this_thread_block());
	}

	template <int FLAGS>
	__device__ static uint32_t own_count(const bool (&flags)[FLAGS])
	{
		uint32_t own = 0;

#pragma unroll
		for (int i = 0; i < FLAGS; i++)
			own += flags[i];
		return own;
	}
};

template <int BLOCK_THREADS>
struct Block
{
	static constexpr int THREADS = BLOCK_THREADS;

	template <typename Item, int ITEMS>
	using Sort = cub::BlockMergeSort<Item, THREADS, ITEMS>;

	__device__ static uint32_t rank()
	{
		return threadIdx.x;
	}

	__device__ static void sync()
	{
		__syncthreads();
	}

	template <int FLAGS>
	__device__ static uint32_t count(const bool (&flags)[FLAGS])
	{
		uint32_t all = 0;

#pragma unroll
		for (int i = 0; i < FLAGS; i++)
			all += __syncthreads_count(flags[i]);
		return all;
	}
};

} /* namespace topk */
