/*
 * The rerank's kernels, but for its top-k.
 */
#pragma once

#include <cub/warp/warp_reduce.cuh>

#include "common.cuh"
#include "vamana_rerank.h"

constexpr int RERANK_WARPS = 4;

/* The row of its job that this warp deals with. */
static __device__ uint32_t
warp_row()
{
	return blockIdx.x * RERANK_WARPS + threadIdx.x / WARP_SIZE;
}

static __device__ float4 *
vector_at(VamanaLocation list, uint32_t row)
{
	return (float4 *) ((const VamanaLocation *) list)[row];
}

/*
 * Copy each row that has a home to it.
 *
 * Launch:  a grid of (rows / RERANK_WARPS, jobs), a warp for each row
 * Twin:    keep_rows() of the CPU back end
 */
static __global__ void
keep_kernel(const VamanaJob *jobs)
{
	VamanaJob job = jobs[blockIdx.y];
	uint32_t row = warp_row();

	if (!job.homes || row >= job.count)
		return;

	const float4 *from = vector_at(job.rows, row);
	float4 *to = vector_at(job.homes, row);
	uint32_t quads = vamana_vector_bytes(job.dims) / sizeof(float4);

	for (uint32_t i = threadIdx.x % WARP_SIZE; to && i < quads; i += WARP_SIZE)
		to[i] = from[i];
}

template <uint32_t METRIC>
static __device__ VamanaSums
lane_sums(const float4 *query, const float4 *row, uint32_t quads)
{
	VamanaSums sums = {};

#pragma unroll 4
	for (uint32_t i = threadIdx.x % WARP_SIZE; i < quads; i += WARP_SIZE)
	{
		float4 a = query[i];
		float4 b = row[i];

		vamana_sums_add(&sums, METRIC, a.x, b.x);
		vamana_sums_add(&sums, METRIC, a.y, b.y);
		vamana_sums_add(&sums, METRIC, a.z, b.z);
		vamana_sums_add(&sums, METRIC, a.w, b.w);
	}
	return sums;
}

struct AddSums
{
	__device__ VamanaSums operator()(const VamanaSums &a, const VamanaSums &b) const
	{
		return {a.terms + b.terms, a.magnitude + b.magnitude, a.query + b.query, a.row + b.row};
	}
};

/*
 * Bound the distance from each job's query to each of its rows.
 *
 * Out:     bounds [job][VAMANA_JOB_ROWS], and their lows again in keys; written by lane 0
 * Launch:  a grid of (rows / RERANK_WARPS, jobs), a warp for each row
 * Twin:    measure_rows() of the CPU back end, equal up to the order of summation
 */
static __global__ void
distance_kernel(const VamanaJob *jobs, VamanaBounds *bounds, double *keys)
{
	using Reduce = cub::WarpReduce<VamanaSums>;

	__shared__ Reduce::TempStorage storage[RERANK_WARPS];
	VamanaJob job = jobs[blockIdx.y];
	uint32_t row = warp_row();

	if (!job.query || row >= job.count)
		return;

	const float4 *query = (const float4 *) job.query;
	const float4 *vector = vector_at(job.rows, row);
	uint32_t quads = vamana_vector_bytes(job.dims) / sizeof(float4);
	VamanaSums sums = job.metric == VAMANA_L2 ? lane_sums<VAMANA_L2>(query, vector, quads)
					  : job.metric == VAMANA_COSINE
						  ? lane_sums<VAMANA_COSINE>(query, vector, quads)
						  : lane_sums<VAMANA_INNER_PRODUCT>(query, vector, quads);

	sums = Reduce(storage[threadIdx.x / WARP_SIZE]).Reduce(sums, AddSums());
	if (threadIdx.x % WARP_SIZE == 0)
	{
		VamanaBounds found = vamana_bound_distance(&sums, job.metric, job.dims);

		bounds[blockIdx.y * VAMANA_JOB_ROWS + row] = found;
		keys[blockIdx.y * VAMANA_JOB_ROWS + row] = found.low;
	}
}
