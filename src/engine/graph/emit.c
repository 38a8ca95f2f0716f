/*
 * A build's last phase: number the nodes, and then write their records as the backend asks for
 * them.
 */
#include "engine/graph/phases.h"

/* Records are made in a buffer of at most this size, and copied out. */
#define BUFFER_BYTES (8U << 20)

static uint32_t
buffer_room(size_t item_size, uint32_t items)
{
	return VAMANA_MIN(BUFFER_BYTES / item_size, items);
}

/* Order each level by its rows, in place of the order that keeps near vertices together. */
static void
order_by_rows(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	uint32_t allocations = device->allocation_count;
	VamanaRowOrder by_row = {.vertices = builder->vertices,
							 .keys = vamana_device_alloc(device, builder->rows, sizeof(uint64_t))};

	for (uint32_t i = 0; i < builder->level_count; i++)
	{
		uint32_t count = builder->levels[i].graph.count;

		by_row.level = builder->levels[i];
		VAMANA_EACH(device, key_vertex_by_row, &by_row, count);
		VAMANA_DO(device, sort, by_row.keys, by_row.level.order, count, VAMANA_ROW_BITS);
		VAMANA_EACH(device, rank_by_row, &by_row, count);
	}
	vamana_device_release_to(device, allocations);
}

static void
number_nodes(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaLevel *levels = builder->levels;
	VamanaEmit *emit = &builder->emit;
	uint32_t top = builder->level_count - 1;
	uint32_t entry_place = vamana_fetch(device, levels[top].ranks);

	for (uint32_t i = 0; i <= top; i++)
		levels[i + 1].first = i == 0 ? builder->rows : levels[i].first + levels[i].graph.count;
	emit->levels = vamana_device_alloc_copy(device, levels, sizeof(builder->levels));
	emit->numbers = vamana_device_alloc(device, levels[0].graph.count, sizeof(uint32_t));
	VAMANA_EACH(device, size_duplicate_list, emit, levels[0].graph.count);
	VAMANA_DO(device, scan, emit->numbers, levels[0].graph.count);

	builder->summary.nodes = levels[top + 1].first;
	builder->summary.entry_level = top;
	builder->summary.entry = top == 0 ? vamana_fetch(device, emit->numbers + entry_place)
									  : levels[top].first + entry_place;
}

void
vamana_arrange(VamanaBuilder *builder)
{
	size_t size = vamana_node_size(&builder->plan.layout);

	builder->emit.vertices = builder->vertices;
	if (builder->plan.keeps_vertices)
		order_by_rows(builder);
	number_nodes(builder);
	builder->emit.records =
		vamana_device_alloc(builder->device, buffer_room(size, builder->summary.nodes), size);
}

void
vamana_emit_nodes(VamanaBuilder *builder, uint32_t first, uint32_t count, void *nodes)
{
	VamanaDevice *device = builder->device;
	size_t size = vamana_node_size(&builder->plan.layout);
	VamanaEmit *emit = &builder->emit;

	for (uint32_t done = 0, part; done < count; done += part)
	{
		emit->first = first + done;
		part = buffer_room(size, count - done);
		VAMANA_DO(device, fill, emit->records, 0, part * size);
		VAMANA_EACH(device, describe_node, emit, part);
		VAMANA_DO(device, copy, (char *) nodes + done * size, emit->records, part * size);
	}
}
