/*
 * The rerank's kernels that compute distances and store vectors.  Its top-k is in rerank.cu.
 */
#pragma once

#include "measure.cuh"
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
 * Twin:    keep_rows() of the CPU device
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
	uint32_t quads = vamana_job_row_bytes(&job, from) / sizeof(float4);

	for (uint32_t i = threadIdx.x % WARP_SIZE; to && i < quads; i += WARP_SIZE)
		to[i] = from[i];
}

/*
 * Measure the distance from each job's query to each of its rows, but for MaxSim jobs.
 *
 * Out:     distances [job][VAMANA_JOB_ROWS] on the host, and keys likewise on the device; by lane 0
 * Launch:  a grid of (rows / RERANK_WARPS, jobs), a warp for each row
 * Twin:    measure_rows() of the CPU device
 */
static __global__ void
distance_kernel(const VamanaJob *jobs, double *distances, double *keys)
{
	VamanaJob job = jobs[blockIdx.y];
	uint32_t row = warp_row();

	if (!job.query || job.metric == VAMANA_MAXSIM || row >= job.count)
		return;

	double found = warp_distance(job.metric, job.sum_order, (const float *) job.query,
								 (const float *) vector_at(job.rows, row), job.dims);

	if (threadIdx.x % WARP_SIZE == 0)
	{
		distances[blockIdx.y * VAMANA_JOB_ROWS + row] = found;
		keys[blockIdx.y * VAMANA_JOB_ROWS + row] = found;
	}
}
