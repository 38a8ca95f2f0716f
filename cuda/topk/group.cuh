/*
 * The threads that select together: a warp, or a whole one-dimensional block.
 */
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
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
		uint32_t own = 0;

#pragma unroll
		for (int i = 0; i < FLAGS; i++)
			own += flags[i];
		return reduce(own, cooperative_groups::plus<uint32_t>());
	}

	__device__ static uint32_t highest(uint32_t own)
	{
		return reduce(own, cooperative_groups::greater<uint32_t>());
	}

private:
	template <typename Operation>
	__device__ static uint32_t reduce(uint32_t own, Operation operation)
	{
		namespace groups = cooperative_groups;

		return groups::reduce(groups::tiled_partition<THREADS>(groups::this_thread_block()), own,
							  operation);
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
