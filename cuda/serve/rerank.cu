/*
 * The rerank's CUDA device.  A launch is one upload and one wait: results are written straight to
 * the host's memory.
 */
#include "distance.cuh"
#include "maxsim.cuh"
#include "topk/short.cuh"

static_assert(topk::Warp::THREADS == WARP_SIZE);

constexpr size_t LAUNCH_ROWS = size_t(VAMANA_LAUNCH_JOBS) * VAMANA_JOB_ROWS;

/* The keys follow the input on the device. */
static double *
keys_of(const VamanaLaunch *launch)
{
	return (double *) (launch->input_at + VAMANA_LAUNCH_BYTES);
}

/* A segment of keys for each job that has a query. */
struct JobSegments : topk::Extent
{
	const VamanaJob *jobs;

	__device__ topk::Span operator()(uint32_t job) const
	{
		return {uint64_t(job) * VAMANA_JOB_ROWS, jobs[job].query ? jobs[job].count : 0};
	}
};

bool
vamana_cuda_rerank_open(VamanaLaunch *launch, VamanaFault *fault)
{
	void *input_at;

	CUDA_TRY(cudaMalloc(&input_at, VAMANA_LAUNCH_BYTES + LAUNCH_ROWS * sizeof(double)));
	CUDA_TRY(cudaMallocHost(&launch->input, VAMANA_LAUNCH_BYTES));
	CUDA_TRY(cudaMallocHost(&launch->distances, LAUNCH_ROWS * sizeof(*launch->distances)));
	CUDA_TRY(cudaMallocHost(&launch->order, LAUNCH_ROWS * sizeof(*launch->order)));
	launch->input_at = (VamanaLocation) input_at;

	/* A device that we have no code for is refused here, and not at the first request. */
	cudaFuncAttributes attributes;

	CUDA_TRY(cudaFuncGetAttributes(&attributes, distance_kernel));
	return true;
}

VamanaLocation
vamana_cuda_rerank_reserve(size_t bytes)
{
	VamanaFault fault;
	void *memory;

	return vamana_cuda_check(cudaMalloc(&memory, bytes), __func__, &fault) ? (VamanaLocation) memory
																		   : 0;
}

static dim3
grid_for(uint32_t rows, const VamanaLaunch *launch)
{
	return dim3(divide_up<uint32_t>(rows, RERANK_WARPS), launch->job_count);
}

static cudaError_t
measure(const VamanaLaunch *launch, const JobSegments &segments)
{
	using Ranking = topk::ByRadix<double>;

	Ranking ranking(topk::Select::SMALLEST);
	const VamanaJob *jobs = (const VamanaJob *) launch->input;
	uint32_t of_tokens = std::count_if(jobs, jobs + launch->job_count, [](const VamanaJob &job) {
		return job.metric == VAMANA_MAXSIM;
	});

	if (of_tokens < launch->job_count)
		distance_kernel<<<grid_for(segments.max_length, launch), RERANK_WARPS * WARP_SIZE>>>(
			segments.jobs, launch->distances, keys_of(launch));
	if (of_tokens > 0)
		maxsim::kernel<<<dim3(segments.max_length, launch->job_count), maxsim::WARPS * WARP_SIZE>>>(
			segments.jobs, launch->distances, keys_of(launch));
	return topk::select_short(topk::KeySource<double, Ranking>{keys_of(launch), ranking},
							  ranking.order, segments, VAMANA_JOB_ROWS,
							  {launch->order, VAMANA_JOB_ROWS}, nullptr);
}

bool
vamana_cuda_rerank_run(const VamanaLaunch *launch, VamanaFault *fault)
{
	const VamanaJob *jobs = (const VamanaJob *) launch->input;
	JobSegments segments = {{LAUNCH_ROWS, launch->job_count, VAMANA_JOB_ROWS, 0},
							(const VamanaJob *) launch->input_at};
	uint32_t most_kept = 0;

	for (const VamanaJob *job = jobs; job < jobs + launch->job_count; job++)
	{
		if (job->homes)
			most_kept = std::max(most_kept, job->count);
		if (job->query && job->count > 0)
		{
			segments.min_length = std::min(segments.min_length, job->count);
			segments.max_length = std::max(segments.max_length, job->count);
		}
	}

	CUDA_TRY(cudaMemcpyAsync((void *) launch->input_at, launch->input, launch->input_bytes,
							 cudaMemcpyHostToDevice));
	if (most_kept > 0)
		keep_kernel<<<grid_for(most_kept, launch), RERANK_WARPS * WARP_SIZE>>>(segments.jobs);
	CUDA_TRY(segments.max_length > 0 ? measure(launch, segments) : cudaGetLastError());
	CUDA_TRY(cudaStreamSynchronize(nullptr));
	return true;
}
