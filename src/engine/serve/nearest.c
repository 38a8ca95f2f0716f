/*
 * The rows are cut into jobs that share the query.  The device sorts each job, and the host merges
 * their first rows.
 */
#include "engine/serve/nearest.h"

_Static_assert(VAMANA_NEAREST_ROWS <= VAMANA_LAUNCH_JOBS * VAMANA_JOB_ROWS, "one launch will do");

/* Add a job for those of these rows that are resident, and mark the others as missing. */
static void
add_job(VamanaRequestBatch *batch, const VamanaIndexKey *key, VamanaJob job, uint32_t first,
		VamanaNearestRows *list)
{
	VamanaLaunch *launch = &batch->launch;
	uint32_t *places = batch->pending[launch->job_count].places;
	VamanaVectorName names[VAMANA_JOB_ROWS];
	VamanaLocation rows[VAMANA_JOB_ROWS];
	uint32_t found = 0;

	memcpy(names, list->names + first, job.count * sizeof(*names));
	vamana_cache_find(batch->cache, key, names, job.count, rows);
	for (uint32_t i = 0; i < job.count; i++)
		if (!(list->missing[first + i] = rows[i] == 0))
		{
			places[found] = first + i;
			rows[found++] = rows[i];
		}
	job.count = found;
	job.rows = vamana_batch_stage(batch, rows, found * sizeof(*rows));
	((VamanaJob *) launch->input)[launch->job_count++] = job;
}

static double
bound_at(const VamanaLaunch *launch, size_t job, uint32_t rank)
{
	size_t first = job * VAMANA_JOB_ROWS;

	return launch->distances[first + launch->order[first + rank]];
}

/* Write the least bounds of the launch, and return how many.  A row with no bound is missing. */
static uint32_t
merge_jobs(const VamanaRequestBatch *batch, uint32_t width, VamanaRequestBuffer *request_buffer)
{
	const VamanaLaunch *launch = &batch->launch;
	uint32_t next[VAMANA_LAUNCH_JOBS] = {0};
	uint32_t end[VAMANA_LAUNCH_JOBS] = {0};
	double heads[VAMANA_LAUNCH_JOBS] = {INFINITY};
	uint32_t count = 0;

	for (size_t job = 0; job < launch->job_count; job++)
	{
		const uint32_t *order = launch->order + job * VAMANA_JOB_ROWS;

		end[job] = ((const VamanaJob *) launch->input)[job].count;
		while (end[job] > 0 && isnan(bound_at(launch, job, end[job] - 1)))
			request_buffer->nearest.missing[batch->pending[job].places[order[--end[job]]]] = true;
		heads[job] = end[job] > 0 ? bound_at(launch, job, 0) : INFINITY;
	}
	for (; count < width; count++)
	{
		size_t least = 0;

		for (size_t job = 1; job < launch->job_count; job++)
			least = heads[job] < heads[least] ? job : least;
		if (heads[least] == INFINITY)
			break;
		request_buffer->distances[count] = heads[least];
		request_buffer->measured[count] =
			batch->pending[least].places[launch->order[least * VAMANA_JOB_ROWS + next[least]]];
		heads[least] = ++next[least] < end[least] ? bound_at(launch, least, next[least]) : INFINITY;
	}
	return count;
}

bool
vamana_nearest_step(VamanaRequestBatch *batch, const VamanaNearestRequest *request,
					VamanaRequestBuffer *request_buffer, VamanaReply *reply, VamanaFault *fault)
{
	const VamanaRequest *about = &request->about;
	VamanaNearestRows *list = &request_buffer->nearest;
	VamanaJob job = {
		.query = vamana_batch_stage_tokens(batch, &about->key, list->query, sizeof(list->query)),
		.metric = VAMANA_MAXSIM,
		.dims = about->key.token_dims};

	*reply = (VamanaReply){.is_refused = job.query == 0};
	for (uint32_t first = 0; job.query && first < about->count; first += job.count)
	{
		job.count = about->count - first < VAMANA_JOB_ROWS ? about->count - first : VAMANA_JOB_ROWS;
		add_job(batch, &about->key, job, first, list);
	}
	if (!batch->device->run(&batch->launch, fault))
		return false;
	reply->measured = merge_jobs(batch, request->width, request_buffer);
	vamana_batch_clear(batch);
	vamana_cache_end_launch(batch->cache);
	vamana_cache_report(batch->cache, &about->key, reply);
	return true;
}
