/*
 * Copies between the host and the GPU that links its shards.  They pass through pinned memory,
 * which the GPU reads and writes several times as fast, and which all the host's threads fill or
 * empty.
 */
#include "helper/build/phases.h"

#define STAGING_BYTES (16U << 20)

void
vamana_open_staging(VamanaBuilder *builder)
{
	VamanaBackEnd *host = builder->back_end;

	if (builder->staging || !vamana_is_sound(host))
		return;
	builder->staging = host->operations->allocate(host, STAGING_BYTES);
	if (builder->staging && builder->shard_device->operations->pin)
		VAMANA_DO(builder->shard_device, pin, builder->staging, STAGING_BYTES);
}

bool
vamana_both_are_sound(VamanaBuilder *builder)
{
	if (vamana_is_sound(builder->back_end))
		builder->back_end->fault = builder->shard_device->fault;
	return vamana_is_sound(builder->back_end);
}

void *
vamana_upload(VamanaBuilder *builder, const void *items, size_t size, const uint32_t *heads,
			  uint32_t count)
{
	size_t batch = STAGING_BYTES / size;
	VamanaGather gather = {.from = items, .to = builder->staging, .size = size};
	char *copy = vamana_borrow(builder->shard_device, count, size);

	for (size_t first = 0; vamana_both_are_sound(builder) && first < count; first += batch)
	{
		size_t part = VAMANA_MIN(batch, count - first);

		gather.heads = heads + first;
		VAMANA_EACH(builder->back_end, gather_item, &gather, part);
		VAMANA_DO(builder->shard_device, copy, copy + first * size, gather.to, part * size);
	}
	return copy;
}

void
vamana_download(VamanaBuilder *builder, uint32_t *to, const uint32_t *from, size_t count)
{
	size_t batch = STAGING_BYTES / sizeof(uint32_t);

	for (size_t first = 0; vamana_both_are_sound(builder) && first < count; first += batch)
	{
		size_t bytes = VAMANA_MIN(batch, count - first) * sizeof(uint32_t);

		VAMANA_DO(builder->shard_device, copy, builder->staging, from + first, bytes);
		VAMANA_DO(builder->back_end, copy, to + first, builder->staging, bytes);
	}
}
