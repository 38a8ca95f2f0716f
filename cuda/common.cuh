/*
 * What every kernel file needs: the warp's size, and CUDA errors as faults.
 */
#pragma once

#include <cuda_runtime.h>

#include "core/fault.h"

/* vamana_cuda_start() refuses a device whose warp differs. */
constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_WARP = ~0U >> (8 * sizeof(unsigned) - WARP_SIZE);

/* Returns true for cudaSuccess; otherwise fills in fault, naming what was being done. */
bool vamana_cuda_check(cudaError_t error, const char *what, VamanaFault *fault);

/* Return false from the calling function, which has a `fault`, unless call succeeds. */
#define CUDA_TRY(call) \
	do \
	{ \
		if (!vamana_cuda_check((call), __func__, fault)) \
			return false; \
	} while (0)

template <typename T>
constexpr __host__ __device__ T
divide_up(T value, T unit)
{
	return (value + unit - 1) / unit;
}
