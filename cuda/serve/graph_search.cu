/*
 * The search of a resident graph on the GPU.  All of it runs on the rerank's stream.
 */
#include <algorithm>

#include "graph/query.h"
#include "measure.cuh"
#include "topk/scratch.cuh"

constexpr int SEARCH_WARPS = 2;
constexpr int SEARCH_THREADS = SEARCH_WARPS * WARP_SIZE;
constexpr int SEARCH_BLOCKS = 12; /* on one multiprocessor, which leaves a thread 80 registers */

/* Searches take up to this share of the free memory between them.  With less, fewer run at once. */
constexpr size_t FREE_SHARE = 4;
constexpr size_t MOST_SCRATCH = size_t(4) << 30;
constexpr size_t LEAST_SCRATCH = size_t(128) << 20;

/*
 * Find each query's list.
 *
 * In:      job.queries [count][floats, padded]
 * Out:     job.lists [count][width]
 * Launch:  any number of blocks of SEARCH_THREADS; each warp takes the next query until none is
 * left Scratch: job.scratch.bytes for each warp; *taken is 0 Twin:    search_for_query() with one
 * lane, equal up to the order of summation
 */
static __global__ void
__launch_bounds__(SEARCH_THREADS, SEARCH_BLOCKS)
	graph_search_kernel(const __grid_constant__ GraphJob job, uint32_t count, uint32_t *taken,
						char *scratch)
{
	for (;;)
	{
		uint32_t query = __shfl_sync(FULL_WARP, warp_lane() == 0 ? atomicAdd(taken, 1) : 0, 0);

		if (query >= count)
			return;
		search_for_query(&job, query, scratch + warp_in_grid() * job.scratch.bytes);
	}
}

/*
 * Measure each pair of a query and a vector.
 *
 * Out:     distances [count], written by lane 0
 * Launch:  a warp for each pair
 * Twin:    vamana_ordered_distance(), to the last bit
 */
static __global__ void
pair_kernel(uint32_t metric, VamanaSumOrder sum_order, uint32_t floats, const char *queries,
			const VamanaGraphPair *pairs, uint32_t count, double *distances)
{
	size_t at = warp_in_grid();

	if (at >= count)
		return;

	double distance =
		warp_distance(metric, sum_order,
					  (const float *) (queries + pairs[at].query * vamana_vector_bytes(floats)),
					  (const float *) pairs[at].vector, floats);

	if (warp_lane() == 0)
		distances[at] = distance;
}

/* What a launch uses.  There is one for all the searches that are open. */
static struct
{
	uint32_t users;
	size_t bytes;
	void *memory;
} workspace;

struct GraphSearch
{
	GraphJob job;
	uint32_t metric;
	uint32_t most_blocks; /* that the GPU runs at once */
	void *memory;
	VamanaGraphPair *pairs;
	double *distances;

	void lay_out(topk::Scratch &scratch)
	{
		job.queries =
			(float *) scratch.take<char>(job.plan.queries * vamana_vector_bytes(job.floats));
		job.lists = scratch.take<VamanaGraphRow>(size_t(job.plan.queries) * job.plan.width);
		pairs = scratch.take<VamanaGraphPair>(VAMANA_GRAPH_PAIRS);
		distances = scratch.take<double>(VAMANA_GRAPH_PAIRS);
	}
};

static void *
try_to_allocate(size_t bytes)
{
	return (void *) vamana_cuda_rerank_reserve(bytes);
}

static uint32_t
blocks_at_once()
{
	int gpu = 0;
	int processors = 1;
	int blocks = 1;

	cudaGetDevice(&gpu);
	cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, gpu);
	cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, graph_search_kernel, SEARCH_THREADS, 0);
	return std::max(processors * blocks, 1);
}

/* The workspace keeps its size while any search is open. */
static bool
join_workspace(const GraphSearch &search)
{
	size_t searches = std::min(search.job.plan.queries, search.most_blocks * SEARCH_WARPS);
	size_t free_bytes = 0;
	size_t total_bytes;

	workspace.users++;
	if (!workspace.memory)
	{
		cudaMemGetInfo(&free_bytes, &total_bytes);
		workspace.bytes =
			std::min(LEAST_SCRATCH + searches * search.job.scratch.bytes,
					 std::clamp(free_bytes / FREE_SHARE, LEAST_SCRATCH, MOST_SCRATCH));
		workspace.memory = try_to_allocate(workspace.bytes);
	}
	return workspace.memory;
}

static void
close_search(void *handle)
{
	auto search = (GraphSearch *) handle;

	cudaFree(search->memory);
	if (--workspace.users == 0)
	{
		cudaFree(workspace.memory);
		workspace.memory = nullptr;
	}
	free(search);
}

/* An error of a call that is not checked here is reported by the next launch. */
static void *
open_search(const VamanaLayout *layout, const VamanaGraphPlan *plan)
{
	auto search = (GraphSearch *) calloc(1, sizeof(GraphSearch));
	topk::Scratch sizes = {nullptr};

	if (!search)
		return nullptr;
	graph_job_init(&search->job, layout, plan);
	search->metric = layout->metric;
	search->most_blocks = blocks_at_once();
	search->lay_out(sizes);
	search->memory = try_to_allocate(sizes.used);
	if (!join_workspace(*search) || !search->memory)
	{
		close_search(search);
		return nullptr;
	}

	topk::Scratch scratch = {search->memory};

	search->lay_out(scratch);
	cudaMemsetAsync(search->memory, 0, sizes.used);
	return search;
}

static bool
put_queries(void *handle, uint32_t first, uint32_t count, const float *queries, VamanaFault *fault)
{
	const GraphJob &job = ((GraphSearch *) handle)->job;
	size_t pitch = vamana_vector_bytes(job.floats);
	size_t bytes = job.floats * sizeof(float);

	CUDA_TRY(cudaMemcpy2D((char *) job.queries + first * pitch, pitch, queries, bytes, bytes, count,
						  cudaMemcpyHostToDevice));
	return true;
}

/* Copy an array of the host's into the workspace, and point to that. */
template <typename T>
static cudaError_t
upload(topk::Scratch &scratch, const T *&array, size_t count)
{
	const T *from = array;
	T *to = scratch.take<T>(count);

	array = to;
	return count ? cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyHostToDevice) : cudaSuccess;
}

/* The graph's tables take at most 10 MB and a block's searches 70 MB, so a block always fits. */
static bool
run_searches(void *handle, const VamanaGraphView *graph, uint32_t count, VamanaFault *fault)
{
	const GraphSearch &search = *(GraphSearch *) handle;
	GraphJob job = search.job;
	topk::Scratch scratch = {workspace.memory};
	uint32_t *taken = scratch.take<uint32_t>(1);

	job.graph = *graph;
	CUDA_TRY(upload(scratch, job.graph.slabs, graph->slab_count));
	CUDA_TRY(upload(scratch, job.graph.centres, graph->centre_count));
	CUDA_TRY(upload(scratch, job.graph.extents, graph->meta.extent_count));
	CUDA_TRY(cudaMemsetAsync(taken, 0, sizeof(*taken)));

	size_t blocks = std::min<size_t>(
		{search.most_blocks, divide_up<uint32_t>(count, SEARCH_WARPS),
		 (workspace.bytes - scratch.used) / (size_t(SEARCH_WARPS) * job.scratch.bytes)});

	graph_search_kernel<<<blocks, SEARCH_THREADS>>>(job, count, taken, scratch.take<char>(0));
	CUDA_TRY(cudaGetLastError());
	return true;
}

static bool
get_lists(void *handle, uint32_t first, uint32_t count, VamanaGraphRow *lists, VamanaFault *fault)
{
	const GraphJob &job = ((GraphSearch *) handle)->job;
	size_t width = job.plan.width;

	CUDA_TRY(cudaMemcpy(lists, job.lists + first * width, count * width * sizeof(*lists),
						cudaMemcpyDeviceToHost));
	return true;
}

static bool
measure_pairs(void *handle, VamanaSumOrder sum_order, const VamanaGraphPair *pairs, uint32_t count,
			  double *distances, VamanaFault *fault)
{
	const GraphSearch &search = *(GraphSearch *) handle;

	CUDA_TRY(cudaMemcpy(search.pairs, pairs, count * sizeof(*pairs), cudaMemcpyHostToDevice));
	pair_kernel<<<divide_up<uint32_t>(count, SEARCH_WARPS), SEARCH_THREADS>>>(
		search.metric, sum_order, search.job.floats, (const char *) search.job.queries,
		search.pairs, count, search.distances);
	CUDA_TRY(cudaGetLastError());
	CUDA_TRY(
		cudaMemcpy(distances, search.distances, count * sizeof(double), cudaMemcpyDeviceToHost));
	return true;
}

const VamanaGraphDevice vamana_cuda_graph_device = {open_search, put_queries,	run_searches,
													get_lists,	 measure_pairs, close_search};
