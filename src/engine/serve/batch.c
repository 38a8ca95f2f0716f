#include "engine/serve/batch.h"

#define JOB_TABLE_BYTES (VAMANA_LAUNCH_JOBS * sizeof(VamanaJob))

/* A request buffer's vectors and query, the padding of each, and two lists of locations. */
#define MAX_JOB_BYTES \
	(sizeof(VamanaRequestBuffer) + \
	 VAMANA_JOB_ROWS * (VAMANA_VECTOR_ALIGNMENT + 2 * sizeof(VamanaLocation)))

_Static_assert(VAMANA_REQUEST_ROWS <= VAMANA_JOB_ROWS, "a request is one job");
_Static_assert(JOB_TABLE_BYTES % VAMANA_VECTOR_ALIGNMENT == 0, "vectors follow the jobs");
_Static_assert(JOB_TABLE_BYTES + MAX_JOB_BYTES <= VAMANA_LAUNCH_BYTES, "any request fits");

static void
clear(VamanaLaunch *launch)
{
	launch->job_count = 0;
	launch->input_bytes = JOB_TABLE_BYTES;
}

bool
vamana_batch_open(VamanaRequestBatch *batch, const VamanaRerankDevice *device,
				  uint64_t memory_limit, VamanaFault *fault)
{
	batch->device = device;
	clear(&batch->launch);
	if (!device->open(&batch->launch, fault))
		return false;
	batch->cache = vamana_cache_open(memory_limit, device->reserve);
	return batch->cache ||
		   vamana_fail(fault, VAMANA_HOST_MEMORY, "The engine has no memory for its cache.");
}

bool
vamana_batch_has_room(const VamanaRequestBatch *batch)
{
	return batch->launch.job_count < VAMANA_LAUNCH_JOBS &&
		   batch->launch.input_bytes + MAX_JOB_BYTES <= VAMANA_LAUNCH_BYTES;
}

/*
 * Add bytes to the launch's input, padded as a vector is, and say where the device will see them.
 */
static VamanaLocation
stage(VamanaLaunch *launch, const void *data, size_t bytes)
{
	size_t offset = launch->input_bytes;
	size_t padding = -bytes % VAMANA_VECTOR_ALIGNMENT;

	memcpy(launch->input + offset, data, bytes);
	memset(launch->input + offset + bytes, 0, padding);
	launch->input_bytes += bytes + padding;
	return launch->input_at + offset;
}

/* Leave in rows only those that have a location, and tell the backend of the others. */
static uint32_t
list_missing(VamanaPendingRequest *pending, VamanaLocation *rows, uint32_t count)
{
	uint32_t found = 0;

	for (uint32_t place = 0; place < count; place++)
	{
		if (rows[place])
		{
			pending->places[found] = place;
			rows[found++] = rows[place];
		}
		else
			pending->request_buffer->missing[pending->reply.missing++] = place;
	}
	return found;
}

uint32_t
vamana_batch_add(VamanaRequestBatch *batch, const VamanaRequest *request,
				 VamanaRequestBuffer *request_buffer)
{
	VamanaLaunch *launch = &batch->launch;
	VamanaPendingRequest *pending = &batch->pending[launch->job_count];
	VamanaJob job = {
		.metric = request->metric, .dims = request->key.dims, .sum_order = request->sum_order};
	size_t vector_bytes = job.dims * sizeof(float);
	VamanaVectorName names[VAMANA_REQUEST_ROWS];
	VamanaLocation rows[VAMANA_REQUEST_ROWS];

	pending->key = request->key;
	pending->request_buffer = request_buffer;
	pending->reply = (VamanaReply){0};

	if (request->flags & VAMANA_REQUEST_FORGET)
		vamana_cache_forget(batch->cache, &request->key);

	/* The cache reads each name more than once, so it must not read the backend's memory. */
	memcpy(names, request_buffer->names, request->count * sizeof(*names));
	if (request->flags & VAMANA_REQUEST_CARRIES)
	{
		if (request->flags & VAMANA_REQUEST_KEEP)
		{
			vamana_cache_admit(batch->cache, &request->key, names, request->count, rows);
			job.homes = stage(launch, rows, request->count * sizeof(*rows));
		}
		for (size_t row = 0; row < request->count; row++)
			rows[row] = stage(launch, request_buffer->vectors + row * job.dims, vector_bytes);
	}
	else
		vamana_cache_find(batch->cache, &request->key, names, request->count, rows);

	job.count = list_missing(pending, rows, request->count);
	job.rows = stage(launch, rows, job.count * sizeof(*rows));
	if (request->flags & VAMANA_REQUEST_MEASURE)
		job.query = stage(launch, request_buffer->query, vector_bytes);
	((VamanaJob *) launch->input)[launch->job_count] = job;
	return launch->job_count++;
}

static void
write_results(const VamanaLaunch *launch, size_t number, VamanaPendingRequest *pending)
{
	const VamanaJob *job = (const VamanaJob *) launch->input + number;
	const double *distances = launch->distances + number * VAMANA_JOB_ROWS;
	const uint32_t *order = launch->order + number * VAMANA_JOB_ROWS;
	uint32_t rank = 0;

	for (; job->query && rank < job->count && !isnan(distances[order[rank]]); rank++)
	{
		pending->request_buffer->measured[rank] = pending->places[order[rank]];
		pending->request_buffer->distances[rank] = distances[order[rank]];
	}
	pending->reply.measured = rank;
}

bool
vamana_batch_run(VamanaRequestBatch *batch, VamanaFault *fault)
{
	if (!batch->device->run(&batch->launch, fault))
		return false;

	vamana_cache_end_launch(batch->cache);
	for (uint32_t number = 0; number < batch->launch.job_count; number++)
	{
		VamanaPendingRequest *pending = &batch->pending[number];

		write_results(&batch->launch, number, pending);
		vamana_cache_report(batch->cache, &pending->key, &pending->reply);
	}
	clear(&batch->launch);
	return true;
}

bool
vamana_batch_store(VamanaRequestBatch *batch, const float *items, uint32_t floats,
				   const VamanaLocation *homes, uint32_t count, VamanaFault *fault)
{
	VamanaLaunch *launch = &batch->launch;
	VamanaJob job = {.dims = floats, .count = count};
	VamanaLocation rows[VAMANA_JOB_ROWS];
	bool is_stored;

	for (size_t row = 0; row < count; row++)
		rows[row] = stage(launch, items + row * floats, floats * sizeof(float));
	job.rows = stage(launch, rows, count * sizeof(*rows));
	job.homes = stage(launch, homes, count * sizeof(*homes));
	((VamanaJob *) launch->input)[launch->job_count++] = job;
	is_stored = batch->device->run(launch, fault);
	clear(launch);
	return is_stored;
}
