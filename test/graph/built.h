/*
 * Running a whole build, and searching what it wrote by exact distances.
 */
#ifndef VAMANA_TEST_GRAPH_BUILT_H
#define VAMANA_TEST_GRAPH_BUILT_H

#include "engine/graph/phases.h"
#include "graph/rows.h"

#define TOP 10
#define ROUTER_LIST 4
#define QUERIES_AT_ONCE 32

typedef struct Built
{
	VamanaLayout layout;
	VamanaBuildSummary summary;
	VamanaFault fault;
	uint8_t *records;
	float *centres;
	uint64_t peak_bytes; /* of the device */
} Built;

static inline VamanaBuildPlan
default_plan(VamanaDeviceKind device, uint32_t dims)
{
	return (VamanaBuildPlan){
		.layout = {.seed = 7, .metric = VAMANA_L2, .dims = dims, .code_bits = 4, .degree = 32},
		.device = device,
		.threads = 2,
		.list_size = 64,
		.alpha = 1.2F,
		.passes = 1};
}

static inline VamanaNode *
built_node(const Built *built, size_t number)
{
	return (VamanaNode *) (built->records + number * vamana_node_size(&built->layout));
}

static inline bool
read_results(VamanaBuilder *builder, Built *built)
{
	uint32_t nodes = built->summary.nodes;

	built->records = zeroed(nodes, vamana_node_size(&built->layout));
	built->centres = zeroed(built->summary.centres, built->layout.dims * sizeof(float));
	return vamana_builder_nodes(builder, nodes / 3, nodes - nodes / 3, built_node(built, nodes / 3),
								&built->fault) &&
		   vamana_builder_nodes(builder, 0, nodes / 3, built->records, &built->fault) &&
		   vamana_builder_centres(builder, 0, built->summary.centres, built->centres,
								  &built->fault);
}

/* So that shards can be tried on any host, a second CPU device stands in for a small GPU. */
static inline void
emulate_small_gpu(VamanaBuilder *builder)
{
	VamanaFault fault;

	builder->shard_device = vamana_cpu_device(&builder->plan, -1, &fault);
	builder->shard_device->capacity = builder->shard_device->limit = builder->plan.gpu_memory_limit;
}

/* Send the rows whose tags are drawn, so that their order makes no difference. */
static inline bool
send_sample(VamanaBuilder *builder, const Rows *rows, VamanaFault *fault)
{
	const uint32_t wanted = 600;
	float *points = zeroed(VAMANA_MIN(rows->count, 2 * wanted), rows->dims * sizeof(float));
	size_t count = 0;
	bool sound;

	for (uint32_t i = 0; i < rows->count && count < 2 * (size_t) wanted; i++)
		if (vamana_pick(1, rows->tags[i].row, rows->count) < wanted)
			memcpy(points + count++ * rows->dims, row_point(rows, i), rows->dims * sizeof(float));
	sound = vamana_builder_sample(builder, points, count, 0, fault);
	free(points);
	return sound;
}

/* The number of a row that tag_of() or linking has tagged. */
static inline uint32_t
number_in(const VamanaBuilder *builder, uint64_t tag)
{
	return builder->plan.keeps_vertices ? tag >> 16 : number_of(tag);
}

/* Give the points that the builder wants.  Those of the rows that are gone stay zeros. */
static inline bool
give_points(VamanaBuilder *builder, const Rows *rows, Built *built)
{
	const uint32_t batch = 700;
	uint32_t *places = zeroed(rows->count, sizeof(uint32_t));
	Rows wanted = zero_rows(batch, rows->dims);
	bool sound = true;

	for (uint32_t i = 0; i < rows->count; i++)
		places[number_in(builder, rows->tags[i].row)] = i;
	for (uint32_t first = 0; sound && first < built->summary.wanted; first += batch)
	{
		uint32_t count = VAMANA_MIN(built->summary.wanted - first, batch);

		sound = vamana_builder_wanted(builder, first, count, wanted.tags, &built->fault);
		memset(wanted.points, 0, sizeof(float) * count * rows->dims);
		for (uint32_t i = 0; sound && i < count; i++)
			if (number_in(builder, wanted.tags[i].row) % 100 >= rows->percent_gone)
				memcpy(row_point(&wanted, i),
					   row_point(rows, places[number_in(builder, wanted.tags[i].row)]),
					   rows->dims * sizeof(float));
		sound = sound && vamana_builder_give(builder, first, count, wanted.points, &built->fault);
	}
	free_rows(&wanted);
	free(places);
	return sound;
}

/* Add the rows to a builder, run it, read its results into *built, and close it. */
static inline void
finish_build(VamanaBuilder *builder, const Rows *rows, Built *built)
{
	const uint32_t batch = 1000;
	bool sound = builder != NULL && send_sample(builder, rows, &built->fault);

	for (uint32_t i = 0; sound && i < rows->count; i += batch)
		sound = vamana_builder_add(builder, row_point(rows, i), rows->tags + i,
								   VAMANA_MIN(rows->count - i, batch), &built->fault);
	do
		sound = sound && vamana_builder_run(builder, NULL, &built->summary, &built->fault) &&
				give_points(builder, rows, built);
	while (sound && built->summary.wanted > 0);
	if (sound)
	{
		built->peak_bytes = builder->device->peak;
		read_results(builder, built);
	}
	vamana_builder_close(builder);
}

/* The result's fault says whether the build worked. */
static inline Built
build_rows(const VamanaBuildPlan *plan, const Rows *rows)
{
	Built built = {.layout = plan->layout};
	FILE *scratch = tmpfile();
	VamanaBuilder *builder = vamana_builder_open(plan, fileno(scratch), &built.fault);

	if (builder && plan->device == VAMANA_DEVICE_CPU && plan->gpu_memory_limit > 0)
		emulate_small_gpu(builder);
	finish_build(builder, rows, &built);
	(void) fclose(scratch);
	return built;
}

static inline void
free_built(Built *built)
{
	free(built->records);
	free(built->centres);
}

/* The number of the row that a node holds or, for a router, repeats. */
static inline uint32_t
row_of_node(const Built *built, uint32_t number)
{
	while (vamana_node_level(built_node(built, number)) > 0)
		number = built_node(built, number)->next;
	return (uint32_t) number_of(vamana_node_row(built_node(built, number)));
}

typedef struct Met
{
	double distance;
	uint32_t node;
	bool expanded;
} Met;

/* Insert a node into a sorted list, which keeps only the nearest `room`. */
static inline void
keep_nearest(Met *list, uint32_t *count, uint32_t room, Met met)
{
	uint32_t place = *count;

	if (place == room && list[--place].distance <= met.distance)
		return;
	*count = place + 1;
	for (; place > 0 && list[place - 1].distance > met.distance; place--)
		list[place] = list[place - 1];
	list[place] = met;
}

typedef struct Walk
{
	const Built *built;
	const Rows *rows; /* in the order of their tags */
	const float *query;
	uint32_t *stamps; /* [nodes] the last query to meet each */
	uint32_t stamp;
	uint32_t router_list;
	uint64_t distances;
	uint32_t count;
	Met list[VAMANA_MAX_BUILD_LIST];
} Walk;

/* Prepare to search a built graph.  The caller frees the result's stamps. */
static inline Walk
open_walk(const Built *built, const Rows *rows)
{
	return (Walk){.built = built,
				  .rows = rows,
				  .stamps = zeroed(built->summary.nodes, sizeof(uint32_t)),
				  .router_list = ROUTER_LIST};
}

static inline void
walk_meet(Walk *walk, uint32_t node, uint32_t room)
{
	if (walk->stamps[node] == walk->stamp)
		return;
	walk->stamps[node] = walk->stamp;
	walk->distances++;
	keep_nearest(
		walk->list, &walk->count, room,
		(Met){distance_to(walk->rows, row_of_node(walk->built, node), walk->query), node, false});
}

static inline void
walk_prefetch(const Walk *walk, const VamanaNode *node)
{
	const uint32_t *edges = vamana_node_edges(&walk->built->layout, node);

	for (uint32_t j = 0; j < node->edge_count; j++)
		__builtin_prefetch(built_node(walk->built, edges[j]));
	for (uint32_t j = 0; j < node->edge_count; j++)
		for (size_t at = 0; walk->stamps[edges[j]] != walk->stamp && at < 128; at += 16)
			__builtin_prefetch(row_point(walk->rows, row_of_node(walk->built, edges[j])) +
							   at % walk->rows->dims);
}

/*
 * GreedySearch by exact distances, which leaves the nearest vertices in the list.  Each expanded
 * node is added to `told`, unless that is NULL.
 */
static inline uint32_t
walk_to(Walk *walk, const float *query, uint32_t list_size, Met *told)
{
	const Built *built = walk->built;
	uint32_t expanded = 0;

	walk->query = query;
	walk->stamp++;
	walk->count = 0;
	walk_meet(walk, built->summary.entry, 1);
	for (uint32_t level = built->summary.entry_level + 1; level-- > 0;)
	{
		for (uint32_t i = 0; i < walk->count; i++)
		{
			const VamanaNode *node = built_node(built, walk->list[i].node);

			if (walk->list[i].expanded)
				continue;
			walk->list[i].expanded = true;
			walk_prefetch(walk, node);
			if (told)
				told[expanded++] = walk->list[i];
			for (uint32_t j = 0; j < node->edge_count; j++)
				walk_meet(walk, vamana_node_edges(&built->layout, node)[j],
						  level > 0 ? walk->router_list : list_size);
			i = UINT32_MAX;
		}
		for (uint32_t i = 0; level > 0 && i < walk->count; i++)
		{
			walk->list[i].node = built_node(built, walk->list[i].node)->next;
			walk->list[i].expanded = false;
			walk->stamps[walk->list[i].node] = walk->stamp;
		}
	}
	return expanded;
}

/* Each query's exact distance to the last of its top rows. */
static inline void
top_distances(const Rows *rows, const float *queries, size_t count, double *tops)
{
	for (size_t first = 0; first < count; first += QUERIES_AT_ONCE)
	{
		Met lists[QUERIES_AT_ONCE][TOP];
		uint32_t counts[QUERIES_AT_ONCE] = {0};

		for (uint32_t i = 0; i < rows->count; i++)
			for (size_t j = 0; j < QUERIES_AT_ONCE && first + j < count; j++)
			{
				double distance = distance_to(rows, i, queries + (first + j) * rows->dims);

				keep_nearest(lists[j], &counts[j], TOP, (Met){distance, i, false});
				tops[first + j] = lists[j][counts[j] - 1].distance;
			}
	}
}

/* How many of the top rows a search finds.  Counting by distance is fair to ties. */
static inline uint32_t
walk_hits(Walk *walk, const float *query, uint32_t list_size, double top)
{
	uint32_t hits = 0;

	walk_to(walk, query, list_size, NULL);
	for (uint32_t i = 0; i < walk->count && walk->list[i].distance <= top; i++)
		for (uint32_t node = walk->list[i].node; node != VAMANA_NONE && hits < TOP; hits++)
			node = built_node(walk->built, node)->next;
	return hits;
}

#endif
