/*
 * Times stable top-k of floats, with the winners' keys gathered.  test/bench/topk_beside_torch.py
 * puts it beside torch.topk.
 *
 *     topk [SEGMENTS LENGTH K LEVELS]...
 *
 * Keys are normal, and are rounded down to LEVELS steps a deviation unless that is 0.  It prints
 * the median microseconds of each case.
 */
#include <vector>

#include "common.cuh"
#include "core/hash.h"
#include "topk/batched.cuh"

constexpr int WARM_UPS = 3;
constexpr int REPEATS = 21;

static __global__ void
fill_kernel(float *keys, uint64_t count, float levels)
{
	for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
	{
		float key = normcdfinv((double(vamana_hash(1, i) >> 12) + 0.5) / 0x1p52);

		keys[i] = levels > 0 ? floorf(key * levels) : key;
	}
}

static bool
time_case(topk::FixedSegments segments, uint32_t k, float levels, VamanaFault *fault)
{
	topk::ByRadix<float> ranking(topk::Select::LARGEST);
	topk::Winners winners = {nullptr, k};
	size_t outputs = size_t(segments.count) * k;
	float *keys;
	void *scratch;
	size_t bytes = 0;
	cudaEvent_t start;
	cudaEvent_t stop;
	std::vector<float> times(WARM_UPS + REPEATS);

	CUDA_TRY(cudaMalloc(&keys, (segments.total + outputs) * sizeof(float)));
	CUDA_TRY(cudaMalloc(&winners.indices, outputs * sizeof(uint32_t)));
	CUDA_TRY(topk::batched(nullptr, bytes, keys, segments, ranking, winners));
	CUDA_TRY(cudaMalloc(&scratch, bytes));
	CUDA_TRY(cudaEventCreate(&start));
	CUDA_TRY(cudaEventCreate(&stop));
	fill_kernel<<<1024, 256>>>(keys, segments.total, levels);

	for (float &time : times)
	{
		CUDA_TRY(cudaEventRecord(start));
		CUDA_TRY(topk::batched(scratch, bytes, keys, segments, ranking, winners));
		CUDA_TRY(topk::gather(keys, segments, winners, keys + segments.total));
		CUDA_TRY(cudaEventRecord(stop));
		CUDA_TRY(cudaEventSynchronize(stop));
		CUDA_TRY(cudaEventElapsedTime(&time, start, stop));
	}
	std::sort(times.begin() + WARM_UPS, times.end());
	printf("%.1f\n", 1000 * times[WARM_UPS + REPEATS / 2]);

	CUDA_TRY(cudaFree(keys));
	CUDA_TRY(cudaFree(winners.indices));
	CUDA_TRY(cudaFree(scratch));
	return true;
}

int
main(int argc, char **argv)
{
	VamanaFault fault;

	if (argc == 1 || argc % 4 != 1)
	{
		fputs("usage: topk [SEGMENTS LENGTH K LEVELS]...\n", stderr);
		return EXIT_FAILURE;
	}
	for (char **words = argv + 1; *words; words += 4)
		if (!time_case(topk::FixedSegments(atoi(words[0]), atoi(words[1])), atoi(words[2]),
					   atoi(words[3]), &fault))
		{
			fprintf(stderr, "%s\n", fault.detail);
			return EXIT_FAILURE;
		}
	return EXIT_SUCCESS;
}
