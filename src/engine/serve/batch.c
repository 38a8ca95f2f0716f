#include "engine/serve/batch.h"

#define JOB_TABLE_BYTES (VAMANA_LAUNCH_JOBS * sizeof(VamanaJob))

/* A request buffer's vectors and query, the padding of each, and two lists of locations. */
#define MAX_JOB_BYTES \
	(sizeof(VamanaRequestBuffer) + \
	 VAMANA_JOB_ROWS * (VAMANA_VECTOR_ALIGNMENT + 2 * sizeof(VamanaLocation)))

_Static_assert(VAMANA_REQUEST_ROWS <= VAMANA_JOB_ROWS, "a request is one job");
_Static_assert(JOB_TABLE_BYTES % VAMANA_VECTOR_ALIGNMENT == 0, "vectors follow the jobs");
_Static_assert(JOB_TABLE_BYTES + MAX_JOB_BYTES <= VAMANA_LAUNCH_BYTES, "any request fits");

void
vamana_batch_clear(VamanaRequestBatch *batch)
{
	batch->launch.job_count = 0;
	batch->launch.input_bytes = JOB_TABLE_BYTES;
}

bool
vamana_batch_open(VamanaRequestBatch *batch, const VamanaRerankDevice *device,
				  uint64_t memory_limit, VamanaFault *fault)
{
	batch->device = device;
	vamana_batch_clear(batch);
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

/* The next of a request buffer's vectors to be staged. */
typedef struct Reader
{
	const VamanaIndexKey *key;
	const char *next;
	size_t left;
} Reader;

/*
 * Stage the next vector, and give its padded size.  Returns 0 for packed tokens whose count is out
 * of range.  The device trusts that count, so it gets the one that was checked.
 */
static VamanaLocation
stage_next(VamanaLaunch *launch, Reader *reader, uint32_t *padded_bytes)
{
	char *copy = launch->input + launch->input_bytes;
	uint32_t token_dims = reader->key->token_dims;
	uint32_t tokens = token_dims > 0 && reader->left >= sizeof(VamanaPacked)
						  ? ((const volatile VamanaPacked *) reader->next)->count
						  : 0;
	size_t bytes = token_dims > 0 ? vamana_request_packed_bytes(tokens, token_dims, reader->left)
								  : reader->key->dims * sizeof(float);
	VamanaLocation location;

	if (bytes == 0)
		return 0;
	location = stage(launch, reader->next, bytes);
	if (token_dims > 0)
		((VamanaPacked *) copy)->count = tokens;
	reader->next += bytes;
	reader->left -= bytes;
	*padded_bytes = launch->input + launch->input_bytes - copy;
	return location;
}

VamanaLocation
vamana_batch_stage(VamanaRequestBatch *batch, const void *data, size_t bytes)
{
	return stage(&batch->launch, data, bytes);
}

VamanaLocation
vamana_batch_stage_tokens(VamanaRequestBatch *batch, const VamanaIndexKey *key, const char *packed,
						  size_t room)
{
	return stage_next(&batch->launch, &(Reader){key, packed, room}, &(uint32_t){0});
}

/* Stage up to job->count vectors, and find them homes if they are to be kept. */
static void
stage_carried(VamanaRequestBatch *batch, Reader *reader, const VamanaVectorName *kept,
			  VamanaJob *job, VamanaLocation *rows)
{
	uint32_t bytes[VAMANA_REQUEST_ROWS];
	VamanaLocation homes[VAMANA_REQUEST_ROWS];
	uint32_t count = 0;

	while (count < job->count &&
		   (rows[count] = stage_next(&batch->launch, reader, &bytes[count])) != 0)
		count++;
	job->count = count;
	if (!kept)
		return;
	vamana_cache_admit(batch->cache, reader->key, kept, bytes, count, homes);
	job->homes = stage(&batch->launch, homes, count * sizeof(*homes));
}

uint32_t
vamana_batch_add(VamanaRequestBatch *batch, const VamanaRequest *request,
				 VamanaRequestBuffer *request_buffer)
{
	const VamanaIndexKey *key = &request->key;
	VamanaLaunch *launch = &batch->launch;
	VamanaPendingRequest *pending = &batch->pending[launch->job_count];
	VamanaJob job = {.metric = request->metric,
					 .dims = key->token_dims > 0 ? key->token_dims : key->dims,
					 .count = request->count,
					 .sum_order = request->sum_order};
	Reader reader = {key, (const char *) request_buffer->vectors, VAMANA_REQUEST_BUFFER_BYTES};
	VamanaVectorName names[VAMANA_REQUEST_ROWS];
	VamanaLocation rows[VAMANA_REQUEST_ROWS];

	pending->key = *key;
	pending->request_buffer = request_buffer;
	pending->reply = (VamanaReply){0};

	if (request->flags & VAMANA_REQUEST_FORGET)
		vamana_cache_forget(batch->cache, key);
	if (request->flags & VAMANA_REQUEST_MEASURE)
		job.query = key->token_dims > 0
						? stage_next(launch, &reader, &(uint32_t){0})
						: stage(launch, request_buffer->query, key->dims * sizeof(float));

	/* The cache reads each name more than once, so it must not read the backend's memory. */
	memcpy(names, request_buffer->names, request->count * sizeof(*names));
	if (request->flags & VAMANA_REQUEST_CARRIES)
		stage_carried(batch, &reader, request->flags & VAMANA_REQUEST_KEEP ? names : NULL, &job,
					  rows);
	else
		vamana_cache_find(batch->cache, key, names, request->count, rows);

	job.count = list_missing(pending, rows, job.count);
	job.rows = stage(launch, rows, job.count * sizeof(*rows));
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
	vamana_batch_clear(batch);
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
	vamana_batch_clear(batch);
	return is_stored;
}
