/*
 * Times top-k of floats, with the winners' keys gathered.  test/bench/topk_beside_torch.py
 * puts it beside torch.topk.
 *
 *     topk [SEGMENTS LENGTH K LEVELS]...
 *
 * Keys are normal, and are rounded down to LEVELS steps a deviation unless that is 0.  For each
 * case it prints three medians, in microseconds: ours sorted, ours unordered, and CUB's unordered
 * top-k, or nan if it has none.
 */
#include <vector>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#if __has_include(<cub/device/device_topk.cuh>)
#include <cub/device/device_topk.cuh>
#define HAS_DEVICE_TOPK
#endif
#if __has_include(<cub/device/device_batched_topk.cuh>)
#include <cub/device/device_batched_topk.cuh>
#define HAS_BATCHED_TOPK
#endif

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

struct Case
{
	topk::FixedSegments segments;
	topk::Winners winners;
	float *keys;
	float *best;
};

template <topk::Output OUTPUT>
static cudaError_t
select_ours(const Case &is, void *scratch, size_t &bytes)
{
	cudaError_t error =
		topk::batched<OUTPUT>(scratch, bytes, is.keys, is.segments,
							  topk::ByRadix<float>(topk::Select::LARGEST), is.winners);

	return error || !scratch ? error : topk::gather(is.keys, is.segments, is.winners, is.best);
}

/* Gives the start of each segment. */
template <typename Iterator>
struct Starts
{
	Iterator first;
	size_t stride;

	__host__ __device__ Iterator operator()(int segment) const
	{
		return first + segment * stride;
	}
};

template <typename Iterator>
static auto
starts(Iterator first, size_t stride)
{
	return thrust::make_transform_iterator(thrust::counting_iterator<int>(0),
										   Starts<Iterator>{first, stride});
}

/* CUB takes one array, or segments that each fit a block. */
static cudaError_t
select_by_cub([[maybe_unused]] const Case &is, [[maybe_unused]] void *scratch,
			  [[maybe_unused]] size_t &bytes)
{
#ifdef HAS_DEVICE_TOPK
	namespace wish = cuda::execution;

	thrust::counting_iterator<uint32_t> places(0);
	int length = int(is.segments.max_length);
	int k = int(is.winners.k);

	if (is.segments.count == 1)
		return cub::DeviceTopK::MaxPairs(
			scratch, bytes, is.keys, is.best, places, is.winners.indices, length, k,
			wish::require(wish::determinism::not_guaranteed, wish::output_ordering::unsorted));
#endif
#ifdef HAS_BATCHED_TOPK
	auto select_up_to = [&](auto bounds) {
		return cub::DeviceBatchedTopK::MaxPairs(
			scratch, bytes, starts(is.keys, length), starts(is.best, k), starts(places, 0),
			starts(is.winners.indices, k), cuda::args::immediate{length, bounds},
			cuda::args::immediate{k, bounds}, cuda::args::immediate{int64_t(is.segments.count)},
			wish::require(wish::determinism::not_guaranteed, wish::tie_break::unspecified,
						  wish::output_ordering::unsorted));
	};

	if (length <= 1024)
		return length <= 256 ? select_up_to(cuda::args::bounds<1, 256>())
							 : select_up_to(cuda::args::bounds<1, 1024>());
#endif
	return cudaErrorNotSupported;
}

static bool
print_time(const Case &is, cudaError_t (*select)(const Case &, void *, size_t &),
		   VamanaFault *fault)
{
	void *scratch;
	size_t bytes = 0;
	cudaEvent_t start;
	cudaEvent_t stop;
	std::vector<float> times(WARM_UPS + REPEATS);

	if (select(is, nullptr, bytes) == cudaErrorNotSupported)
		return puts("nan") >= 0;
	CUDA_TRY(cudaMalloc(&scratch, bytes));
	CUDA_TRY(cudaEventCreate(&start));
	CUDA_TRY(cudaEventCreate(&stop));
	for (float &time : times)
	{
		CUDA_TRY(cudaEventRecord(start));
		CUDA_TRY(select(is, scratch, bytes));
		CUDA_TRY(cudaEventRecord(stop));
		CUDA_TRY(cudaEventSynchronize(stop));
		CUDA_TRY(cudaEventElapsedTime(&time, start, stop));
	}
	std::sort(times.begin() + WARM_UPS, times.end());
	printf("%.1f\n", 1000 * times[WARM_UPS + REPEATS / 2]);
	CUDA_TRY(cudaFree(scratch));
	return true;
}

static bool
time_case(topk::FixedSegments segments, uint32_t k, float levels, VamanaFault *fault)
{
	Case is = {segments, {nullptr, k}, nullptr, nullptr};
	size_t outputs = size_t(segments.count) * k;

	CUDA_TRY(cudaMalloc(&is.keys, (segments.total + outputs) * sizeof(float)));
	CUDA_TRY(cudaMalloc(&is.winners.indices, outputs * sizeof(uint32_t)));
	is.best = is.keys + segments.total;
	fill_kernel<<<1024, 256>>>(is.keys, segments.total, levels);
	if (!print_time(is, select_ours<topk::Output::SORTED>, fault) ||
		!print_time(is, select_ours<topk::Output::UNORDERED>, fault) ||
		!print_time(is, select_by_cub, fault))
		return false;
	CUDA_TRY(cudaFree(is.keys));
	CUDA_TRY(cudaFree(is.winners.indices));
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
