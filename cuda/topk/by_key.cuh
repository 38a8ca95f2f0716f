/*
 * Top-k by key: each run of equal labels is a segment.  Call find_runs(), and then batched() on the
 * same stream with the same Runs.
 */
#pragma once

#include <cub/device/device_select.cuh>
#include <thrust/iterator/counting_iterator.h>

#include "segments.cuh"

namespace topk
{

struct Runs : Extent
{
	uint64_t *starts; /* [most] */
	uint32_t *found;

	/* The caller knows that there are at most `most` runs, and none longer than max_length. */
	Runs(uint64_t *starts, uint32_t *found, uint32_t most, uint64_t total, uint32_t max_length)
		: Extent{total, most, 0, max_length}, starts(starts), found(found)
	{
	}

	__device__ Span operator()(uint32_t run) const
	{
		if (run >= *found)
			return {0, 0};
		return {starts[run], uint32_t((run + 1 < *found ? starts[run + 1] : total) - starts[run])};
	}
};

template <typename Label>
struct StartsRun
{
	const Label *labels;

	__device__ bool operator()(uint64_t index) const
	{
		return index == 0 || !(labels[index] == labels[index - 1]);
	}
};

/* Fill in runs.starts and *runs.found.  With no scratch memory, only sets scratch_bytes. */
template <typename Label>
cudaError_t
find_runs(void *scratch_memory, size_t &scratch_bytes, const Label *labels, const Runs &runs,
		  cudaStream_t stream = nullptr)
{
	return cub::DeviceSelect::If(scratch_memory, scratch_bytes,
								 thrust::counting_iterator<uint64_t>(0), runs.starts, runs.found,
								 int64_t(runs.total), StartsRun<Label>{labels}, stream);
}

} /* namespace topk */
