#include "engine/serve/device.h"

#ifdef VAMANA_WITH_CUDA

const VamanaRerankDevice vamana_rerank_gpu = {.start = vamana_cuda_start,
											  .open = vamana_cuda_rerank_open,
											  .reserve = vamana_cuda_rerank_reserve,
											  .run = vamana_cuda_rerank_run,
											  .knn_device = &vamana_cuda_knn_device,
											  .graph_device = &vamana_cuda_graph_device};

#else

static bool
refuse(uint32_t gpu_id, VamanaGpuInfo *info, VamanaFault *fault)
{
	(void) gpu_id;
	(void) info;
	return vamana_fail(fault, VAMANA_NO_CUDA, "The engine was compiled without CUDA.");
}

const VamanaRerankDevice vamana_rerank_gpu = {.start = refuse};

#endif
