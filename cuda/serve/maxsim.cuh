/*
 * The rerank's kernel for packed tokens.
 *
 * An inner product is the same in any order of the dimensions, as long as both vectors take that
 * order.  So each lane feeds the tensor cores with 16 adjacent bytes of a vector, straight from
 * global memory, and no tile passes through shared memory.
 */
#pragma once

#include "common.cuh"
#include "vamana_rerank.h"

namespace maxsim
{

constexpr int WARPS = 4;

/* In a product, each group of QUAD lanes holds one vector of a *tile* of TILE. */
constexpr int QUAD = 4;
constexpr int TILE = WARP_SIZE / QUAD;

/* A warp multiplies this many tiles of the query by as many of the row. */
constexpr int TILES = WARP_SIZE / TILE;

static_assert(VAMANA_PACKED_UNIT * sizeof(uint16_t) == sizeof(uint4));

/* WARP_SIZE vectors.  The last of the packed ones repeats, which changes no maximum. */
struct Tiles
{
	const uint4 *vectors[TILES];

	__device__ Tiles(const VamanaPacked *packed, uint32_t count, uint32_t first, uint32_t units)
	{
#pragma unroll
		for (int i = 0; i < TILES; i++)
			vectors[i] = (const uint4 *) (packed + 1) +
						 min(first + i * TILE + warp_lane() / QUAD, count - 1) * units;
	}

	__device__ void load(uint4 (&to)[TILES], uint32_t unit, uint32_t units) const
	{
#pragma unroll
		for (int i = 0; i < TILES; i++)
			to[i] = unit < units ? __ldg(vectors[i] + unit) : uint4{};
	}
};

/*
 * Add the products of two tiles of the query with one of the row, over two halves from each lane.
 * A lane gets the sums of its own query vectors with two of the row's.  A GPU before sm_75 lacks
 * the instruction, and so bounds no row.
 */
static __device__ __forceinline__ void
multiply_add(float2 &upper_sums, float2 &lower_sums, uint32_t upper, uint32_t lower, uint32_t row)
{
#if __CUDA_ARCH__ >= 750
	asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
				 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
				 : "+f"(upper_sums.x), "+f"(upper_sums.y), "+f"(lower_sums.x), "+f"(lower_sums.y)
				 : "r"(upper), "r"(lower), "r"(row));
#endif
}

/* Raise best[i] to the lane's products of its vector in the query's tile i. */
static __device__ __forceinline__ void
raise(const Tiles &query, const Tiles &row, uint32_t units, float (&best)[TILES])
{
	float2 sums[TILES][TILES] = {};

#pragma unroll 2
	for (uint32_t first = 0; first < units; first += QUAD)
	{
		uint4 a[TILES];
		uint4 b[TILES];

		query.load(a, first + warp_lane() % QUAD, units);
		row.load(b, first + warp_lane() % QUAD, units);
#pragma unroll
		for (int i = 0; i < TILES; i += 2)
#pragma unroll
			for (int j = 0; j < TILES; j++)
			{
				multiply_add(sums[i][j], sums[i + 1][j], a[i].x, a[i + 1].x, b[j].x);
				multiply_add(sums[i][j], sums[i + 1][j], a[i].y, a[i + 1].y, b[j].y);
				multiply_add(sums[i][j], sums[i + 1][j], a[i].z, a[i + 1].z, b[j].z);
				multiply_add(sums[i][j], sums[i + 1][j], a[i].w, a[i + 1].w, b[j].w);
			}
	}
#pragma unroll
	for (int i = 0; i < TILES; i++)
#pragma unroll
		for (int j = 0; j < TILES; j++)
			best[i] = fmaxf(best[i], fmaxf(sums[i][j].x, sums[i][j].y));
}

/*
 * Bound the distance from each MaxSim job's query to each of its rows.
 *
 * Out:     as distance_kernel(); written by thread 0
 * Launch:  a grid of (rows, jobs), WARPS warps, which take the row's vectors WARP_SIZE at a time
 * Scratch: shared memory for each lane's maxima
 * Twin:    bound_rows() of the CPU device, equal up to the rounding of the sums
 */
static __global__ void
__launch_bounds__(WARPS *WARP_SIZE) kernel(const VamanaJob *jobs, double *distances, double *keys)
{
	__shared__ float maxima[WARPS * QUAD][WARP_SIZE + TILE]; /* padded across the banks */
	VamanaJob job = jobs[blockIdx.y];

	if (!job.query || job.metric != VAMANA_MAXSIM || blockIdx.x >= job.count)
		return;

	const VamanaPacked *query = (const VamanaPacked *) job.query;
	const VamanaPacked *row = ((const VamanaPacked *const *) job.rows)[blockIdx.x];
	uint32_t query_count = query->count;
	uint32_t row_count = row->count;
	uint32_t units = vamana_packed_depth(job.dims) / VAMANA_PACKED_UNIT;
	double sum = 0;

	for (uint32_t first = 0; first < query_count; first += WARP_SIZE)
	{
		Tiles query_tiles(query, query_count, first, units);
		float best[TILES] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};

		for (uint32_t at = warp_in_block() * WARP_SIZE; at < row_count; at += WARPS * WARP_SIZE)
			raise(query_tiles, Tiles(row, row_count, at, units), units, best);
#pragma unroll
		for (int i = 0; i < TILES; i++)
			maxima[warp_in_block() * QUAD + warp_lane() % QUAD][i * TILE + warp_lane() / QUAD] =
				best[i];
		__syncthreads();
		if (threadIdx.x < min(WARP_SIZE, query_count - first))
		{
			float largest = -INFINITY;

			for (int i = 0; i < WARPS * QUAD; i++)
				largest = fmaxf(largest, maxima[i][threadIdx.x]);
			sum += largest;
		}
		__syncthreads();
	}
	if (warp_in_block() > 0)
		return;
#if __CUDA_ARCH__ >= 750
	sum = warp_sum(sum);
#else
	sum = NAN;
#endif
	if (threadIdx.x == 0)
		distances[blockIdx.y * VAMANA_JOB_ROWS + blockIdx.x] =
			keys[blockIdx.y * VAMANA_JOB_ROWS + blockIdx.x] =
				vamana_packed_bound(*query, *row, job.dims, sum);
}

} /* namespace maxsim */
