/*
 * Copies for a window or a shard.  Those between the host and the GPU pass through pinned memory,
 * which the GPU reads and writes several times as fast, and which all the host's threads fill or
 * empty.
 */
#include <stdlib.h>

#include "engine/graph/phases.h"

#define STAGING_BYTES (16U << 20)

void
vamana_open_staging(VamanaBuilder *builder)
{
	VamanaDevice *host = builder->device;

	if (builder->staging || !vamana_is_sound(host))
		return;
	builder->staging = malloc(STAGING_BYTES);
	if (!builder->staging)
		vamana_fail(&host->fault, VAMANA_HOST_MEMORY, "There is no memory for copies to the GPU.");
	else if (builder->shard_device->operations->pin)
		VAMANA_DO(builder->shard_device, pin, builder->staging, STAGING_BYTES);
}

bool
vamana_both_are_sound(VamanaBuilder *builder)
{
	if (vamana_is_sound(builder->device))
		builder->device->fault = builder->shard_device->fault;
	return vamana_is_sound(builder->device);
}

void *
vamana_upload(VamanaBuilder *builder, const void *items, size_t size, const uint32_t *vertices,
			  uint32_t count)
{
	size_t batch = STAGING_BYTES / size;
	VamanaGather job = {.from = items, .to = builder->staging, .size = size};
	char *copy = vamana_device_alloc(builder->shard_device, count, size);

	for (size_t first = 0; vamana_both_are_sound(builder) && first < count; first += batch)
	{
		size_t part = VAMANA_MIN(batch, count - first);

		job.vertices = vertices + first;
		VAMANA_EACH(builder->device, gather_item, &job, part);
		VAMANA_DO(builder->shard_device, copy, copy + first * size, job.to, part * size);
	}
	return copy;
}

/* As vamana_upload(), within the builder's own device. */
static void *
gather(VamanaBuilder *builder, const void *items, size_t size, const uint32_t *vertices,
	   uint32_t count)
{
	VamanaGather job = {vertices, items, vamana_device_alloc(builder->device, count, size), size};

	VAMANA_EACH(builder->device, gather_item, &job, count);
	return job.to;
}

void
vamana_copy_working_rows(VamanaBuilder *builder, const uint32_t *vertices, VamanaBuilder *part)
{
	__typeof__(&gather) copy = part->device == builder->device ? gather : vamana_upload;
	const VamanaConversion *whole = &builder->conversion;
	VamanaConversion *conversion = &part->conversion;
	VamanaWorking *working = &conversion->working;
	uint32_t count = part->levels[0].graph.count;

	*working = whole->working;
	working->rows = copy(builder, working->rows, working->stride, vertices, count);
	working->norms = copy(builder, working->norms, sizeof(uint32_t), vertices, count);
	conversion->errors = copy(builder, whole->errors, sizeof(float), vertices, count);
	conversion->blurred = vamana_device_alloc_filled(part->device, 1, sizeof(uint32_t), 0);
}

void
vamana_download(VamanaBuilder *builder, uint32_t *to, const uint32_t *from, size_t count)
{
	size_t batch = STAGING_BYTES / sizeof(uint32_t);

	for (size_t first = 0; vamana_both_are_sound(builder) && first < count; first += batch)
	{
		size_t bytes = VAMANA_MIN(batch, count - first) * sizeof(uint32_t);

		VAMANA_DO(builder->shard_device, copy, builder->staging, from + first, bytes);
		VAMANA_DO(builder->device, copy, to + first, builder->staging, bytes);
	}
}
