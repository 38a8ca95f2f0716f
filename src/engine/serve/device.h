/*
 * The service's table of operations, which a GPU or the CPU carries out.
 */
#ifndef VAMANA_ENGINE_SERVE_DEVICE_H
#define VAMANA_ENGINE_SERVE_DEVICE_H

#include "vamana_cuda.h"

/* What these allocate lasts as long as the process. */
typedef struct VamanaRerankDevice
{
	bool (*start)(uint32_t gpu_id, VamanaGpuInfo *info, VamanaFault *fault);

	/* Allocate a launch's buffers. */
	bool (*open)(VamanaLaunch *launch, VamanaFault *fault);

	/* Memory for resident vectors, or 0 if there is not that much. */
	VamanaLocation (*reserve)(size_t bytes);

	/* Returns once the results are there.  After a failure the device is of no more use. */
	bool (*run)(const VamanaLaunch *launch, VamanaFault *fault);

	const VamanaKnnDevice *knn_device;
	const VamanaGraphDevice *graph_device;
} VamanaRerankDevice;

extern const VamanaKnnDevice vamana_cpu_knn_device;
extern const VamanaGraphDevice vamana_cpu_graph_device;
extern const VamanaRerankDevice vamana_rerank_cpu;

/* Without CUDA, its start() fails and says so. */
extern const VamanaRerankDevice vamana_rerank_gpu;

#endif
