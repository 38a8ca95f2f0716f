/*
 * The engine's interface to CUDA: plain C, opaque handles, and a VamanaFault for every failure.
 *
 * Callers are compiled with VAMANA_WITH_CUDA defined where these functions exist.
 */
#ifndef VAMANA_CUDA_H
#define VAMANA_CUDA_H

#include <stddef.h>

#include "core/fault.h"
#include "vamana_graph_search.h"
#include "vamana_knn.h"
#include "vamana_rerank.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct VamanaGpuInfo
{
	char name[64];
	uint64_t free_bytes;
	uint64_t total_bytes;
} VamanaGpuInfo;

/* Make this process's context on a GPU and run a kernel there, or say exactly why that fails. */
extern bool vamana_cuda_start(uint32_t gpu_id, VamanaGpuInfo *info, VamanaFault *fault);

#ifdef __cplusplus
}
#endif

#endif
