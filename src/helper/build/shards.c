/*
 * A build that has outgrown the GPU.  It goes on with the CPU back end, whose arrays can be read
 * here directly, but for the bulk of its work: edges are made on the GPU, a shard at a time.  The
 * routers are one shard.  For level 0, several partitions each cut the heads into shards, so that
 * neighbours which one of them parts meet in another, and a prune merges the edges that a head was
 * given in each.  Only the first makes passes: the others are there for the near edges.
 */
#include <stdlib.h>

#include "helper/build/phases.h"

#define OVERLAP 3
#define STAGING_BYTES (16U << 20)

/* Smaller shards would part too many neighbours. */
#define LEAST_SHARD 2048

typedef struct Shard
{
	VamanaBuilder builder; /* on the GPU, with its own numbers for the nodes */
	VamanaNear near;
	uint32_t *heads; /* each node's head, rising, so that routers still come first */
	uint32_t count;
} Shard;

typedef struct Sharding
{
	VamanaSplit split;
	VamanaNear *near;
	VamanaPrune merge;	  /* of the edges from the first partition with those from the others */
	uint32_t *candidates; /* the merge's */
	uint32_t partitions;
	uint32_t number; /* of the partition in hand */
} Sharding;

static void
pass_on_fault(VamanaBuilder *builder)
{
	if (vamana_is_sound(builder->back_end))
		builder->back_end->fault = builder->shard_device->fault;
}

/* The most heads that a shard can have; fails if that is too few, or the routers would not fit. */
static uint32_t
shard_room(VamanaBuilder *builder, uint32_t heads, VamanaWorkingType type)
{
	VamanaBackEnd *device = builder->shard_device;
	uint32_t room = VAMANA_MAX(LEAST_SHARD, builder->levels[1].graph.count);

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

/* The GPU reads pinned memory several times as fast. */
static void
open_staging(VamanaBuilder *builder)
{
	VamanaBackEnd *host = builder->back_end;

	if (builder->staging || !vamana_is_sound(host))
		return;
	builder->staging = host->operations->allocate(host, STAGING_BYTES);
	if (builder->staging && builder->shard_device->operations->pin)
		VAMANA_DO(builder->shard_device, pin, builder->staging, STAGING_BYTES);
}

/* Copy to the GPU the items of a host array that belong to a shard's heads. */
static void *
upload(VamanaBuilder *builder, const Shard *shard, const void *items, size_t size)
{
	VamanaBackEnd *host = builder->back_end;
	size_t batch = STAGING_BYTES / size;
	VamanaGather gather = {.from = items, .to = builder->staging, .size = size};
	char *copy = vamana_borrow(builder->shard_device, shard->count, size);

	for (size_t first = 0; vamana_is_sound(host) && first < shard->count; first += batch)
	{
		size_t count = VAMANA_MIN(batch, shard->count - first);

		gather.heads = shard->heads + first;
		VAMANA_EACH(host, gather_item, &gather, count);
		VAMANA_DO(builder->shard_device, copy, copy + first * size, gather.to, count * size);
	}
	return copy;
}

static void
load_shard(VamanaBuilder *builder, Shard *shard)
{
	const VamanaConversion *whole = &builder->conversion;
	VamanaBuilder *part = &shard->builder;
	VamanaConversion *conversion = &part->conversion;

	vamana_return_to(builder->shard_device, 0);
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

static void
download(VamanaBuilder *builder, uint32_t *to, const uint32_t *from, size_t count)
{
	if (vamana_is_sound(builder->back_end))
		VAMANA_DO(builder->shard_device, copy, to, from, count * sizeof(uint32_t));
	pass_on_fault(builder);
}

/* The first partition also gives the heads their order, and the neighbours that centres need. */
static void
take_neighbours(VamanaBuilder *builder, const Shard *shard, const VamanaNear *near, size_t first)
{
	VamanaRenaming renaming = {
		.heads = shard->heads, .width = VAMANA_NEAR_GROUP, .stride = VAMANA_NEAR_GROUP};

	renaming.lists = near->groups + first * VAMANA_NEAR_GROUP;
	download(builder, renaming.lists, shard->near.groups,
			 (size_t) shard->count * VAMANA_NEAR_GROUP);
	download(builder, near->order + first, shard->near.order, shard->count);
	renaming.order = near->order + first;
	VAMANA_EACH(builder->back_end, rename_group, &renaming, shard->count);
}

static void
take_edges(VamanaBuilder *builder, const Shard *shard, const Sharding *sharding)
{
	VamanaBackEnd *host = builder->back_end;
	uint32_t loans = host->loan_count;
	VamanaRenaming renaming = {.heads = shard->heads, .graph = shard->builder.levels[0].graph};
	const uint32_t *edges = renaming.graph.edges;
	size_t count = (size_t) shard->count * renaming.graph.degree;

	renaming.graph.edges = vamana_borrow(host, count, sizeof(uint32_t));
	download(builder, renaming.graph.edges, edges, count);
	if (sharding->number == 0)
	{
		renaming.lists = sharding->merge.graph.edges;
		renaming.width = renaming.stride = renaming.graph.degree;
	}
	else
	{
		renaming.stride = sharding->merge.width;
		renaming.width = renaming.stride / (sharding->partitions - 1);
		renaming.lists = sharding->candidates + (size_t) (sharding->number - 1) * renaming.width;
		renaming.ranks = sharding->near->ranks;
	}
	VAMANA_EACH(host, rename_edges, &renaming, shard->count);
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

/* Returns false if the working copy is too coarse, which the first partition finds out. */
static bool
link_partition(VamanaBuilder *builder, Sharding *sharding)
{
	VamanaBackEnd *host = builder->back_end;
	VamanaSplit *split = &sharding->split;
	uint32_t number = sharding->number;
	Shard shard;

	split->seed = vamana_hash(~builder->plan.layout.seed, number);
	vamana_partition(host, split);
	for (uint32_t first = 0; first < split->count && vamana_is_sound(host); first += shard.count)
	{
		cut_shard(host, split, first, &shard);
		load_shard(builder, &shard);
		shard.builder.plan.layout.seed += number;
		if (number > 0)
		{
			shard.builder.plan.working_type = split->working.type;
			shard.builder.plan.passes = 0;
		}
		if (!vamana_make_graphs(&shard.builder, &shard.near))
			return false;
		take_edges(builder, &shard, sharding);
		if (number == 0)
			take_neighbours(builder, &shard, sharding->near, first);
		builder->summary.shards++;
		vamana_report(builder, 0,
					  (number + (double) (first + shard.count) / split->count) /
						  (sharding->partitions + 1));
	}
	if (number == 0)
		VAMANA_EACH(host, rank_node, sharding->near, split->count);
	return true;
}

/* The routers are the first heads, so they keep their numbers.  heads is scratch. */
static void
link_routers_as_shard(VamanaBuilder *builder, uint32_t *heads)
{
	Shard shard = {.heads = heads, .count = builder->levels[1].graph.count};

	if (shard.count == 0 || !vamana_is_sound(builder->back_end))
		return;
	for (uint32_t i = 0; i < shard.count; i++)
		heads[i] = i;
	load_shard(builder, &shard);
	vamana_link_routers(&shard.builder);
	for (uint32_t i = 1; i < builder->level_count; i++)
	{
		const VamanaLevel *made = &shard.builder.levels[i];
		const VamanaLevel *level = &builder->levels[i];
		size_t count = level->graph.count;

		download(builder, level->graph.edges, made->graph.edges, count * level->graph.degree);
		download(builder, level->order, made->order, count);
		download(builder, level->ranks, made->ranks, count);
	}
}

static Sharding
open_sharding(VamanaBuilder *builder, VamanaNear *near)
{
	VamanaBackEnd *host = builder->back_end;
	const VamanaGraph *graph = &builder->levels[0].graph;
	VamanaWorking working = builder->conversion.working;
	uint32_t count = graph->count;
	uint32_t each =
		VAMANA_MIN(graph->degree, (VAMANA_MAX_CANDIDATES - graph->degree) / (OVERLAP - 1));
	Sharding sharding = {.split = {.working = working, .count = count}, .near = near};

	sharding.split.order = vamana_borrow(host, count, sizeof(uint32_t));
	sharding.split.cells = vamana_borrow(host, count, sizeof(VamanaCell));
	sharding.split.keys = vamana_borrow(host, count, sizeof(uint64_t));
	sharding.split.cell_limit = shard_room(builder, count, working.type);
	sharding.partitions = count <= sharding.split.cell_limit ? 1 : OVERLAP;
	sharding.merge = (VamanaPrune){.working = working,
								   .graph = *graph,
								   .nodes = near->order,
								   .count = count,
								   .width = each * (sharding.partitions - 1),
								   .alpha = builder->plan.alpha};
	sharding.merge.candidates = sharding.candidates =
		vamana_borrow(host, (size_t) count * sharding.merge.width, sizeof(uint32_t));
	return sharding;
}

bool
vamana_link_in_shards(VamanaBuilder *builder, VamanaNear *near)
{
	VamanaBackEnd *host = builder->back_end;
	const VamanaLevel *level = &builder->levels[0];
	Sharding sharding;
	uint32_t loans;

	*near = (VamanaNear){.order = level->order, .ranks = level->ranks, .count = level->graph.count};
	near->groups = vamana_borrow(host, near->count, VAMANA_NEAR_GROUP * sizeof(uint32_t));
	loans = host->loan_count;
	open_staging(builder);
	sharding = open_sharding(builder, near);
	builder->summary.shards = 0;
	for (; sharding.number < sharding.partitions; sharding.number++)
		if (!link_partition(builder, &sharding))
			return false;
	link_routers_as_shard(builder, sharding.split.order);
	vamana_return_to(builder->shard_device, 0);
	if (sharding.partitions > 1)
		VAMANA_DO(host, prune, &sharding.merge);
	vamana_return_to(host, loans);
	return true;
}
