/*
 * The CPU device's search of a resident graph: the kernel's own source, run by a single lane.
 */
#include <stdlib.h>

#include "engine/serve/device.h"
#include "serve/graph/query.h"
#include "wire/cgroup.h"

typedef struct GraphSearch
{
	GraphJob job;
	uint32_t metric;
	Quad scratch[];
} GraphSearch;

static void *
open_search(const VamanaLayout *layout, const VamanaGraphPlan *plan)
{
	size_t list_bytes = (size_t) plan->queries * plan->width * sizeof(VamanaGraphRow);
	GraphSearch *search;
	VamanaFault fault;
	GraphJob job;
	size_t bytes;

	graph_job_init(&job, layout, plan);
	bytes = sizeof(GraphSearch) + job.scratch.bytes + list_bytes +
			plan->queries * vamana_vector_bytes(job.floats);
	search = vamana_cgroup_require(bytes, &fault) ? calloc(1, bytes) : NULL;
	if (!search)
		return NULL;
	job.lists = (VamanaGraphRow *) ((char *) search->scratch + job.scratch.bytes);
	job.queries = (const float *) ((char *) job.lists + list_bytes);
	search->job = job;
	search->metric = layout->metric;
	return search;
}

static float *
query_at(const GraphSearch *search, size_t query)
{
	return (float *) ((char *) search->job.queries +
					  query * vamana_vector_bytes(search->job.floats));
}

static bool
put_queries(void *handle, uint32_t first, uint32_t count, const float *queries, VamanaFault *fault)
{
	const GraphSearch *search = handle;
	size_t floats = search->job.floats;

	(void) fault;
	for (size_t i = 0; i < count; i++)
		memcpy(query_at(search, first + i), queries + i * floats, floats * sizeof(float));
	return true;
}

static bool
run_searches(void *handle, const VamanaGraphView *graph, uint32_t count, VamanaFault *fault)
{
	GraphSearch *search = handle;

	(void) fault;
	search->job.graph = *graph;
	for (uint32_t query = 0; query < count; query++)
		search_for_query(&search->job, query, search->scratch);
	return true;
}

static bool
get_lists(void *handle, uint32_t first, uint32_t count, VamanaGraphRow *lists, VamanaFault *fault)
{
	const GraphJob *job = &((GraphSearch *) handle)->job;
	size_t width = job->plan.width;

	(void) fault;
	memcpy(lists, job->lists + first * width, count * width * sizeof(*lists));
	return true;
}

static bool
measure_pairs(void *handle, VamanaSumOrder sum_order, const VamanaGraphPair *pairs, uint32_t count,
			  double *distances, VamanaFault *fault)
{
	const GraphSearch *search = handle;

	(void) fault;
	for (uint32_t i = 0; i < count; i++)
		distances[i] = vamana_ordered_distance(
			search->metric, sum_order, query_at(search, pairs[i].query),
			(const float *) (uintptr_t) pairs[i].vector, search->job.floats);
	return true;
}

const VamanaGraphDevice vamana_cpu_graph_device = {open_search, put_queries,   run_searches,
												   get_lists,	measure_pairs, free};
