/*
 * Coding rows as they arrive.  The device keeps their codes, and not their points.
 */
#include "engine/graph/phases.h"

VamanaEncode
vamana_open_encode(VamanaBuilder *builder, uint32_t most_centres)
{
	VamanaDevice *device = builder->device;
	const VamanaLayout *layout = &builder->plan.layout;
	size_t centre_bytes = vamana_point_floats(layout) * sizeof(float);
	float *centres = vamana_device_alloc(device, most_centres, centre_bytes);
	VamanaRotation rotation = {0};

	vamana_rotation_init(&rotation, layout);
	VAMANA_DO(device, copy, centres, builder->mean, centre_bytes);
	return (VamanaEncode){.layout = *layout,
						  .rotation = vamana_device_alloc_copy(device, &rotation, sizeof(rotation)),
						  .centres = centres};
}

/* Allocate buffers for batches of up to `room` rows.  They are all that the device has allocated.
 */
static void
open_arrival(VamanaBuilder *builder, uint32_t room)
{
	VamanaDevice *device = builder->device;
	VamanaArrival *arrival = &builder->arrival;
	VamanaEncode *encode = &arrival->encode;

	vamana_device_release_to(device, 0);
	*encode = vamana_open_encode(builder, 1);
	encode->points.stride = vamana_row_floats(&encode->layout);
	encode->points.values =
		vamana_device_alloc(device, room, encode->points.stride * sizeof(float));
	encode->codes.stride = vamana_edges_offset(&encode->layout);
	builder->arrived = vamana_device_alloc(device, room, encode->codes.stride);
	encode->codes.chunks =
		vamana_device_alloc_copy(device, &builder->arrived, sizeof(builder->arrived));
	encode->codes.chunk_shift = VAMANA_ONE_CHUNK;
	encode->slots = arrival->slots = vamana_device_alloc(device, room, sizeof(uint32_t));
	arrival->tags = vamana_device_alloc(device, room, sizeof(VamanaRowTag));
	builder->arrival_room = room;
}

void
vamana_store_rows(VamanaBuilder *builder, const float *points, const VamanaRowTag *tags,
				  uint32_t count)
{
	VamanaDevice *device = builder->device;
	VamanaArrival *arrival = &builder->arrival;
	VamanaEncode *encode = &arrival->encode;

	if (count > builder->arrival_room)
		open_arrival(builder, count);
	encode->count = count;
	VAMANA_DO(device, copy, encode->points.values, points,
			  sizeof(float) * count * encode->points.stride);
	VAMANA_DO(device, copy, arrival->tags, tags, count * sizeof(VamanaRowTag));
	VAMANA_EACH(device, describe_row, arrival, count);
	VAMANA_DO(device, encode, encode);
	VAMANA_DO(device, store, builder->arrived, count);
}
