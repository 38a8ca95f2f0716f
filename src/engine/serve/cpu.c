/*
 * The rerank's CPU device: the twin of its kernels, and what stands in for a GPU in tests.  An
 * address is a pointer.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/serve/device.h"
#include "wire/cgroup.h"

static void *
follow(VamanaLocation address)
{
	return (void *) (uintptr_t) address;
}

static bool
cpu_start(uint32_t gpu_id, VamanaGpuInfo *info, VamanaFault *fault)
{
	uint64_t page = (uint64_t) sysconf(_SC_PAGESIZE);
	VamanaMemoryRoom memory = vamana_cgroup_memory();

	(void) gpu_id;
	(void) fault;
	(void) snprintf(info->name, sizeof(info->name), "emulated on the CPU");
	info->free_bytes = page * (uint64_t) sysconf(_SC_AVPHYS_PAGES);
	info->total_bytes = page * (uint64_t) sysconf(_SC_PHYS_PAGES);
	if (memory.room < info->free_bytes)
		info->free_bytes = memory.room;
	if (memory.limit < info->total_bytes)
		info->total_bytes = memory.limit;
	return true;
}

static bool
cpu_open(VamanaLaunch *launch, VamanaFault *fault)
{
	size_t rows = (size_t) VAMANA_LAUNCH_JOBS * VAMANA_JOB_ROWS;

	launch->input = malloc(VAMANA_LAUNCH_BYTES);
	launch->input_at = (uintptr_t) launch->input;
	launch->distances = malloc(rows * sizeof(*launch->distances));
	launch->order = malloc(rows * sizeof(*launch->order));
	if (!launch->input || !launch->distances || !launch->order)
		return vamana_fail(fault, VAMANA_HOST_MEMORY, "The engine has no memory for a launch.");
	return true;
}

static VamanaLocation
cpu_reserve(size_t bytes)
{
	VamanaFault fault;
	void *memory = vamana_cgroup_require(bytes, &fault) ? malloc(bytes) : NULL;

	/* Written, so that the cgroup is charged; not with zeros, which would compile to calloc(). */
	return memory ? (uintptr_t) memset(memory, 0xFF, bytes) : 0;
}

static void
keep_rows(const VamanaJob *job)
{
	const VamanaLocation *rows = follow(job->rows);
	const VamanaLocation *homes = follow(job->homes);

	for (uint32_t row = 0; row < job->count; row++)
		if (homes[row])
			memcpy(follow(homes[row]), follow(rows[row]),
				   vamana_job_row_bytes(job, follow(rows[row])));
}

static void
measure_rows(const VamanaJob *job, double *distances)
{
	const VamanaLocation *rows = follow(job->rows);
	const float *query = follow(job->query);

	for (uint32_t row = 0; row < job->count; row++)
		distances[row] = vamana_ordered_distance(job->metric, job->sum_order, query,
												 follow(rows[row]), job->dims);
}

static VamanaTokens
halves_of(const VamanaPacked *packed, uint32_t dims)
{
	return (VamanaTokens){(const char *) (packed + 1), vamana_packed_depth(dims) * sizeof(uint16_t),
						  packed->count, dims, true};
}

static bool
bound_rows(const VamanaJob *job, double *bounds, VamanaFault *fault)
{
	const VamanaLocation *rows = follow(job->rows);
	const VamanaPacked *query = follow(job->query);
	VamanaTokens halves = halves_of(query, job->dims);
	void *memory = malloc(vamana_maxsim_bytes(&halves));
	VamanaMaxSim prepared;

	if (!memory)
		return vamana_fail(fault, VAMANA_HOST_MEMORY, "The engine has no memory for a query.");
	prepared = vamana_maxsim_prepare(&halves, memory);
	for (uint32_t i = 0; i < job->count; i++)
	{
		const VamanaPacked *row = follow(rows[i]);

		halves = halves_of(row, job->dims);
		bounds[i] = vamana_packed_bound(*query, *row, job->dims,
										-vamana_maxsim_distance(&prepared, &halves, NULL));
	}
	free(memory);
	return true;
}

static int
compare_rows(const void *left, const void *right, void *distances)
{
	uint32_t a = *(const uint32_t *) left;
	uint32_t b = *(const uint32_t *) right;
	double one = ((const double *) distances)[a];
	double other = ((const double *) distances)[b];

	if (!isnan(one) != !isnan(other))
		return isnan(one) ? 1 : -1;
	if (islessgreater(one, other))
		return one < other ? -1 : 1;
	return (a > b) - (a < b);
}

static bool
cpu_run(const VamanaLaunch *launch, VamanaFault *fault)
{
	const VamanaJob *jobs = (const VamanaJob *) launch->input;

	for (size_t i = 0; i < launch->job_count; i++)
		if (jobs[i].homes)
			keep_rows(&jobs[i]);

	for (size_t i = 0; i < launch->job_count; i++)
	{
		double *distances = launch->distances + i * VAMANA_JOB_ROWS;
		uint32_t *order = launch->order + i * VAMANA_JOB_ROWS;

		if (!jobs[i].query)
			continue;
		if (jobs[i].metric != VAMANA_MAXSIM)
			measure_rows(&jobs[i], distances);
		else if (!bound_rows(&jobs[i], distances, fault))
			return false;
		for (uint32_t row = 0; row < jobs[i].count; row++)
			order[row] = row;
		qsort_r(order, jobs[i].count, sizeof(*order), compare_rows, distances);
	}
	return true;
}

const VamanaRerankDevice vamana_rerank_cpu = {.start = cpu_start,
											  .open = cpu_open,
											  .reserve = cpu_reserve,
											  .run = cpu_run,
											  .knn_device = &vamana_cpu_knn_device,
											  .graph_device = &vamana_cpu_graph_device};
