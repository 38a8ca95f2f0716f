/*
 * What a build needs of memory and of its temporary file, and how it fits the memory that it has.
 *
 * Each vertex needs its code, its working row, its edges and a few words throughout.  nn-descent
 * and the reverse edges need several times the edges' size as scratch, so with little memory they
 * take a part of the vertices at a time.
 */
#include "engine/graph/phases.h"

/* A part has at least this share of the vertices, since each part's turn reads all the edges. */
#define MOST_PARTS 32
#define LEAST_PART 2048

/* For each vertex: its lists, its order, its norm, error, limit and marks. */
#define SMALL_BYTES 44

/* And the most that is added to those for a partition with its sort, a search for lost nodes or a
 * repair. */
#define PASSING_BYTES 28
#define SORT_BYTES 16

#define INBOX_BYTES (VAMANA_INBOX_KEYS * sizeof(uint64_t))
#define GROUP_BYTES (VAMANA_NEAR_GROUP * sizeof(uint32_t))

static uint64_t
least_part(uint64_t vertices)
{
	return VAMANA_MAX(VAMANA_DIVIDE_UP(vertices, MOST_PARTS), VAMANA_MIN(vertices, LEAST_PART));
}

static VamanaWorkingType
least_type(const VamanaBuildPlan *plan)
{
	return VAMANA_MAX(plan->working_type, VAMANA_WORKING_BYTE);
}

static uint64_t
lasting_bytes(const VamanaBuildPlan *plan, uint64_t vertices, VamanaWorkingType type)
{
	uint64_t edges = plan->layout.degree * sizeof(uint32_t);

	return vertices * (vamana_working_stride(&plan->layout, type) + edges +
					   edges / (VAMANA_LEVEL_FANOUT - 1) + SMALL_BYTES);
}

/* The scratch that does not depend on the size of a part. */
static uint64_t
passing_bytes(const VamanaBuildPlan *plan, uint64_t vertices)
{
	uint64_t found =
		(VAMANA_MAX(vamana_search_width(plan), VAMANA_INBOX_KEYS) + 3) * sizeof(uint32_t);

	return vertices * PASSING_BYTES + VAMANA_MIN(vertices, VAMANA_MAX_BATCH) * found;
}

/* For each vertex of a window, which has a working copy of its own. */
static uint64_t
window_bytes(const VamanaBuildPlan *plan, VamanaWorkingType type)
{
	return vamana_working_stride(&plan->layout, type) + INBOX_BYTES + GROUP_BYTES + SMALL_BYTES;
}

uint64_t
vamana_changing_bytes(const VamanaBuildPlan *plan, uint64_t vertices)
{
	return vertices * (INBOX_BYTES + GROUP_BYTES) + passing_bytes(plan, vertices);
}

uint64_t
vamana_graph_array_bytes(const VamanaBuildPlan *plan, uint64_t vertices, VamanaWorkingType type)
{
	return lasting_bytes(plan, vertices, type) + vamana_changing_bytes(plan, vertices) +
		   vertices * vamana_sketch_stride(&plan->layout, type);
}

uint64_t
vamana_graph_memory(const VamanaBuildPlan *plan, uint64_t vertices, VamanaWorkingType type)
{
	return VAMANA_CHUNK_BYTES + vertices * SORT_BYTES +
		   vamana_graph_array_bytes(plan, vertices, type);
}

static uint64_t
least_array_bytes(const VamanaBuildPlan *plan, uint64_t rows)
{
	return lasting_bytes(plan, rows, least_type(plan)) + passing_bytes(plan, rows) +
		   least_part(rows) * window_bytes(plan, least_type(plan));
}

uint64_t
vamana_least_memory(const VamanaBuildPlan *plan, uint64_t rows)
{
	return VAMANA_CHUNK_BYTES + rows * (vamana_edges_offset(&plan->layout) + SORT_BYTES) +
		   least_array_bytes(plan, rows);
}

uint64_t
vamana_least_file_bytes(const VamanaBuilder *builder, uint64_t rows, uint64_t vertices)
{
	const VamanaBuildPlan *plan = &builder->plan;
	uint64_t capacity = builder->device->capacity;
	uint64_t arrays = lasting_bytes(plan, vertices, least_type(plan));

	if (capacity > 0 && vamana_least_memory(plan, rows) <= capacity)
		return 0;

	/* For shards the host also holds the groups.  The CPU alone makes a sketch instead. */
	arrays += vertices * (capacity > 0 || builder->shard_device
							  ? GROUP_BYTES
							  : vamana_sketch_stride(&plan->layout, least_type(plan)));
	return rows * vamana_edges_offset(&plan->layout) + arrays -
		   VAMANA_MIN(arrays, vamana_host_memory(plan));
}

/* The room that is left for the parts of so many vertices. */
static uint64_t
room_for_parts(const VamanaBuilder *builder, uint64_t vertices)
{
	uint64_t room = vamana_device_room(builder->device);

	return room - VAMANA_MIN(room, passing_bytes(&builder->plan, vertices));
}

/* The size of each of the fewest equal parts that are no larger than `most`. */
static uint32_t
part_size(uint64_t vertices, uint64_t most)
{
	uint64_t parts = VAMANA_DIVIDE_UP(vertices, VAMANA_MAX(most, least_part(vertices)));

	return VAMANA_DIVIDE_UP(vertices, parts);
}

uint32_t
vamana_window_size(const VamanaBuilder *builder)
{
	uint32_t vertices = builder->levels[0].graph.count;
	uint64_t room = room_for_parts(builder, vertices);

	if (room >= vertices * (INBOX_BYTES + GROUP_BYTES))
		return vertices;
	return part_size(vertices,
					 room / window_bytes(&builder->plan, builder->conversion.working.type));
}

uint32_t
vamana_inbox_count(const VamanaBuilder *builder, uint32_t nodes)
{
	return part_size(nodes, room_for_parts(builder, nodes) / INBOX_BYTES);
}

bool
vamana_has_room_for_copy(const VamanaBuilder *builder, uint64_t stride)
{
	uint32_t vertices = builder->levels[0].graph.count;

	return builder->device->capacity == 0 ||
		   room_for_parts(builder, vertices) >=
			   vertices * stride + least_part(vertices) * INBOX_BYTES;
}
