/*
 * A build that has outgrown the GPU.  It goes on with the CPU back end, whose arrays can be read
 * here directly, but for the bulk of its work: the edges of level 0 are made on the GPU, a shard at
 * a time.  Several partitions each cut the heads into shards, so that neighbours which one of them
 * parts meet in another, and a prune merges the edges that a head was given in each.
 */
#include "helper/build/phases.h"

#define OVERLAP 3

/* Shards smaller than these allow would part too many neighbours. */
#define LEAST_SHARD 2048
#define MOST_SHARDS 32

typedef struct Shard
{
	VamanaBuilder builder; /* on the GPU, with its own numbers for the nodes */
	VamanaNear near;
	uint32_t *heads; /* each node's head, rising, so that routers still come first */
	uint32_t count;
} Shard;

static void
pass_on_fault(VamanaBuilder *builder)
{
	if (vamana_is_sound(builder->back_end))
		builder->back_end->fault = builder->shard_device->fault;
}

/* The most heads that a shard can have; fails if that is too few. */
static uint32_t
shard_room(VamanaBuilder *builder, uint32_t heads, VamanaWorkingType type)
{
	VamanaBackEnd *device = builder->shard_device;
	uint32_t room = VAMANA_MAX(LEAST_SHARD, heads / MOST_SHARDS);

	vamana_require(device, vamana_graph_memory(&builder->plan, room, type));
	pass_on_fault(builder);
	for (uint32_t step = 1U << 30; step > 0; step /= 2)
		if (room + step <= heads &&
			vamana_graph_memory(&builder->plan, room + step, type) <= device->capacity)
			room += step;
	return room;
}

void
vamana_move_to_host(VamanaBuilder *builder, uint32_t rows)
{
	VamanaBackEnd *device = builder->back_end;
	VamanaBackEnd *host = vamana_cpu_back_end(&builder->plan, builder->scratch_fd, &device->fault);

	if (!host)
		return;
	builder->back_end = host;
	builder->shard_device = device;
	device->fault.status = VAMANA_OK;
	vamana_return_to(device, 0);
	VAMANA_DO(device, evict, host, rows);
	shard_room(builder, 0, VAMANA_MAX(builder->plan.working_type, VAMANA_WORKING_BYTE));
}

/* Copy to the GPU the items of a host array that belong to a shard's heads. */
static void *
upload(VamanaBuilder *builder, const Shard *shard, const void *items, size_t size)
{
	VamanaBackEnd *host = builder->back_end;
	uint32_t loans = host->loan_count;
	size_t batch = VAMANA_DIVIDE_UP(1U << 20, size);
	char *buffer = vamana_borrow(host, batch, size);
	char *copy = vamana_borrow(builder->shard_device, shard->count, size);

	for (size_t first = 0; buffer && first < shard->count; first += batch)
	{
		size_t count = VAMANA_MIN(batch, shard->count - first);

		for (size_t i = 0; i < count; i++)
			memcpy(buffer + i * size, (const char *) items + shard->heads[first + i] * size, size);
		VAMANA_DO(builder->shard_device, copy, copy + first * size, buffer, count * size);
	}
	vamana_return_to(host, loans);
	return copy;
}

static void
load_shard(VamanaBuilder *builder, Shard *shard)
{
	const VamanaConversion *whole = &builder->conversion;
	VamanaBuilder *part = &shard->builder;
	VamanaConversion *conversion = &part->conversion;

	*part = (VamanaBuilder){.plan = builder->plan, .back_end = builder->shard_device};
	for (uint32_t count = shard->count; count > 0;)
	{
		part->levels[part->level_count++].graph.count = count;
		while (count > 0 &&
			   shard->heads[count - 1] >= builder->levels[part->level_count].graph.count)
			count--;
	}
	vamana_borrow_levels(part);
	conversion->count = shard->count;
	conversion->working = whole->working;
	conversion->working.rows = upload(builder, shard, whole->working.rows, whole->working.stride);
	conversion->working.norms = upload(builder, shard, whole->working.norms, sizeof(uint32_t));
	conversion->errors = upload(builder, shard, whole->errors, sizeof(float));
	conversion->blurred = vamana_borrow_filled(part->back_end, 1, sizeof(uint32_t), 0);
}

/* Copy nodes, or mentions if shift is 1, to the host, and give them their heads' numbers. */
static void
download(VamanaBuilder *builder, const Shard *shard, uint32_t *to, const uint32_t *from,
		 size_t count, int shift)
{
	if (vamana_is_sound(builder->back_end))
		VAMANA_DO(builder->shard_device, copy, to, from, count * sizeof(uint32_t));
	pass_on_fault(builder);
	if (!vamana_is_sound(builder->back_end))
		return;
	for (size_t i = 0; i < count; i++)
		if (to[i] != VAMANA_NONE)
			to[i] = shard->heads[to[i] >> shift] << shift;
}

/* The first edges that a head is given need no prune. */
static void
merge_edges(VamanaBuilder *builder, const Shard *shard, bool first)
{
	VamanaBackEnd *host = builder->back_end;
	uint32_t loans = host->loan_count;
	const VamanaGraph *graph = &builder->levels[0].graph;
	size_t count = (size_t) shard->count * graph->degree;
	uint32_t *edges = vamana_borrow(host, count, sizeof(uint32_t));
	VamanaPrune job = {.working = builder->conversion.working,
					   .graph = *graph,
					   .nodes = shard->heads,
					   .candidates = edges,
					   .count = shard->count,
					   .width = graph->degree,
					   .alpha = builder->plan.alpha};

	download(builder, shard, edges, shard->builder.levels[0].graph.edges, count, 0);
	for (size_t i = 0; vamana_is_sound(host) && i < count; i++)
		if (first)
			vamana_edges(graph, shard->heads[i / graph->degree])[i % graph->degree] = edges[i];
		else if (edges[i] != VAMANA_NONE)
			edges[i] *= 2;
	if (!first)
		VAMANA_DO(host, prune, &job);
	vamana_return_to(host, loans);
}

/* Take as many whole cells as fit, from a place of the partition on. */
static void
cut_shard(VamanaBackEnd *host, const VamanaSplit *split, uint32_t first, Shard *shard)
{
	uint32_t end = first + VAMANA_MIN(split->cell_limit, split->count - first);

	if (end < split->count && split->cells[end].first > first)
		end = split->cells[end].first;
	shard->heads = split->order + first;
	shard->count = end - first;
	for (uint32_t i = 0; i < shard->count; i++)
		split->keys[i] = shard->heads[i];
	VAMANA_DO(host, sort, split->keys, shard->heads, shard->count, 32);
}

/* The first partition also gives the heads their order, and the neighbours that centres need. */
static bool
link_partition(VamanaBuilder *builder, const VamanaSplit *split, uint32_t number, uint32_t of,
			   const VamanaNear *near)
{
	Shard shard;

	for (uint32_t first = 0; first < split->count && vamana_is_sound(builder->back_end);
		 first += shard.count)
	{
		vamana_return_to(builder->shard_device, 0);
		cut_shard(builder->back_end, split, first, &shard);
		load_shard(builder, &shard);
		shard.builder.plan.layout.seed += number;
		if (number > 0)
			shard.builder.plan.working_type = builder->conversion.working.type;
		if (!vamana_make_graphs(&shard.builder, &shard.near))
			return false;
		merge_edges(builder, &shard, number == 0);
		if (number == 0)
		{
			download(builder, &shard, near->order + first, shard.near.order, shard.count, 0);
			download(builder, &shard, near->groups + (size_t) first * VAMANA_NEAR_GROUP,
					 shard.near.groups, (size_t) shard.count * VAMANA_NEAR_GROUP, 1);
		}
		builder->summary.shards++;
		vamana_report(builder, 0, (number + (double) (first + shard.count) / split->count) / of);
	}
	return true;
}

bool
vamana_link_in_shards(VamanaBuilder *builder, VamanaNear *near)
{
	VamanaBackEnd *host = builder->back_end;
	const VamanaLevel *level = &builder->levels[0];
	VamanaSplit split = {.working = builder->conversion.working, .count = level->graph.count};
	bool fine_enough = true;
	uint32_t partitions;

	*near = (VamanaNear){.order = level->order, .ranks = level->ranks, .count = split.count};
	near->groups = vamana_borrow(host, split.count, VAMANA_NEAR_GROUP * sizeof(uint32_t));
	split.order = vamana_borrow(host, split.count, sizeof(uint32_t));
	split.cells = vamana_borrow(host, split.count, sizeof(VamanaCell));
	split.keys = vamana_borrow(host, split.count, sizeof(uint64_t));
	split.cell_limit = shard_room(builder, split.count, split.working.type);
	partitions = split.count <= split.cell_limit ? 1 : OVERLAP;
	builder->summary.shards = 0;
	for (uint32_t i = 0; i < partitions && fine_enough; i++)
	{
		split.seed = vamana_hash(~builder->plan.layout.seed, i);
		vamana_partition(host, &split);
		fine_enough = link_partition(builder, &split, i, partitions, near);
	}
	vamana_return_to(builder->shard_device, 0);
	if (fine_enough)
		VAMANA_EACH(host, rank_node, near, near->count);
	return fine_enough;
}
