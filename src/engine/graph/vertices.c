/*
 * A build's first phase: turn rows, in any order, into numbered vertices, each with the duplicate
 * list of the rows that equal it.
 */
#include "engine/graph/phases.h"

/* Gather equal rows into duplicate lists, and return the number of lists. */
static uint32_t
find_duplicate_lists(VamanaDevice *device, const VamanaVertices *vertices)
{
	uint32_t rows = vertices->rows;

	VAMANA_EACH(device, key_by_row, vertices, rows);
	VAMANA_DO(device, sort, vertices->keys, vertices->list_slots, rows, VAMANA_ROW_BITS);
	VAMANA_EACH(device, key_by_point, vertices, rows);
	VAMANA_DO(device, sort, vertices->keys, vertices->list_slots, rows, 64);
	VAMANA_EACH(device, mark_duplicate_list, vertices, rows + 1);
	VAMANA_DO(device, scan, vertices->marks, rows + 1);
	VAMANA_EACH(device, start_duplicate_list, vertices, rows + 1);
	return vamana_fetch(device, vertices->marks + rows);
}

void
vamana_find_vertices(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaVertices *vertices = &builder->vertices;
	uint32_t rows = builder->rows;
	uint32_t allocations;
	uint32_t count;

	vertices->layout = builder->plan.layout;
	vertices->rows = rows;
	vertices->keeps_vertices = builder->plan.keeps_vertices;
	vertices->list_slots = vamana_device_alloc(device, rows, sizeof(uint32_t));
	vertices->list_starts = vamana_device_alloc(device, rows + 1, sizeof(uint32_t));
	vertices->lists = vamana_device_alloc(device, rows, sizeof(uint32_t));
	vertices->slots = vamana_device_alloc(device, rows, sizeof(uint32_t));
	vertices->level_counts =
		vamana_device_alloc_filled(device, VAMANA_MAX_LEVEL + 2, sizeof(uint32_t), 0);
	allocations = device->allocation_count;
	vertices->keys = vamana_device_alloc(device, rows, sizeof(uint64_t));
	vertices->marks = vamana_device_alloc(device, rows + 1, sizeof(uint32_t));

	count = find_duplicate_lists(device, vertices);
	VAMANA_EACH(device, key_by_level, vertices, count);
	VAMANA_DO(device, sort, vertices->keys, vertices->lists, count, VAMANA_ROW_BITS + 8);
	VAMANA_EACH(device, place_vertex, vertices, count);
	while (count > 0)
	{
		builder->levels[builder->level_count++].graph.count = count;
		count = vamana_fetch(device, vertices->level_counts + builder->level_count);
	}
	vamana_device_release_to(device, allocations);
}
