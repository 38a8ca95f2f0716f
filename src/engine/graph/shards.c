/*
 * Linking a graph that has outgrown the GPU, in overlapping shards as DiskANN does.
 *
 * The build moves to the CPU device, called the host here, whose arrays this file reads directly.
 * The GPU still makes the edges, a shard at a time.  The routers are one shard.  Level 0 is cut
 * into shards by several random partitions, so that neighbours which one partition separates meet
 * in another, and RobustPrune merges the edges that a vertex got in each.  Only the first partition
 * runs Vamana's passes: the others supply near edges.
 *
 * While this thread drives the GPU, a background thread has the CPU device: it takes in the results
 * of the previous shard, and cuts the next.
 */
#include <pthread.h>

#include "engine/graph/phases.h"

/* How many partitions cut level 0, and so how many shards each vertex is in. */
#define OVERLAP 3

/* The fewest vertices that a shard must have room for.  Less would separate too many neighbours. */
#define LEAST_SHARD 2048

typedef struct Shard
{
	uint32_t *vertices; /* each node's vertex, rising, so that routers still come first */
	uint32_t count;		/* 0 for no shard */
	uint32_t partition;
	uint32_t first; /* its first place in that partition's order */
} Shard;

typedef struct Sharding
{
	VamanaDevice *host;
	VamanaNear *near;
	uint64_t seed;
	uint32_t partitions;
	VamanaSplit split;	  /* of the latest partition */
	uint32_t *orders;	  /* [partitions][vertices] */
	VamanaPrune merge;	  /* of the edges from the first partition with those from the others */
	uint32_t *merged;	  /* the merge's nodes */
	uint32_t *candidates; /* and its candidates */

	Shard before;
	uint32_t *edges; /* of the shard before, in its own numbers */
	uint32_t *limits;
	Shard now;
	Shard next;
} Sharding;

/* A task that the CPU device works on while this thread drives the GPU. */
typedef struct Background
{
	void (*task)(Sharding *sharding);
	Sharding *sharding;
	pthread_t thread;
	bool threaded;
} Background;

static void *
run_task(void *argument)
{
	const Background *background = argument;

	background->task(background->sharding);
	return NULL;
}

/* Run a task on a thread of its own, or here and now if no thread can be made. */
static void
start_background(Background *background, void (*task)(Sharding *sharding), Sharding *sharding)
{
	*background = (Background){.task = task, .sharding = sharding};
	background->threaded = pthread_create(&background->thread, NULL, run_task, background) == 0;
	if (!background->threaded)
		task(sharding);
}

static void
await_background(Background *background)
{
	if (background->threaded)
		pthread_join(background->thread, NULL);
}

/*
 * The most vertices that a shard can have; fails if that is too few, or the routers would not fit.
 * The device may still hold scratch from the larger shards of a narrower working type.
 */
static uint32_t
shard_room(VamanaBuilder *builder, uint32_t vertices, VamanaWorkingType type)
{
	VamanaDevice *device = builder->shard_device;
	const VamanaBuildPlan *plan = &builder->plan;
	uint32_t room = VAMANA_MAX(LEAST_SHARD, builder->levels[1].graph.count);

	vamana_require(device, device->used + vamana_graph_memory(plan, room, type));
	(void) vamana_both_are_sound(builder);
	for (uint32_t step = 1U << 30; step > 0; step /= 2)
		if (room + step <= vertices &&
			device->used + vamana_graph_memory(plan, room + step, type) <= device->capacity)
			room += step;
	return room;
}

void
vamana_move_to_host(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaDevice *host = vamana_cpu_device(&builder->plan, builder->scratch_fd, &device->fault);

	if (!host)
		return;
	*builder = (VamanaBuilder){.plan = builder->plan,
							   .device = host,
							   .shard_device = device,
							   .scratch_fd = builder->scratch_fd,
							   .rows = builder->rows,
							   .mean = builder->mean,
							   .progress = builder->progress};
	device->fault.status = VAMANA_OK;
	vamana_device_release_to(device, 0);
	VAMANA_DO(device, evict, host, builder->rows);
	shard_room(builder, 0, VAMANA_MAX(builder->plan.working_type, VAMANA_WORKING_BYTE));
}

/* Make a builder on the GPU, with its own numbers for the shard's nodes. */
static void
load_shard(VamanaBuilder *builder, const Shard *shard, VamanaBuilder *part)
{
	const uint32_t *vertices = shard->vertices;

	*part = (VamanaBuilder){.plan = builder->plan, .device = builder->shard_device};
	for (uint32_t count = shard->count; count > 0;)
	{
		part->levels[part->level_count++].graph.count = count;
		while (count > 0 && vertices[count - 1] >= builder->levels[part->level_count].graph.count)
			count--;
	}
	vamana_allocate_levels(part);
	vamana_copy_working_rows(builder, vertices, part);
}

/*
 * Cut the shard that follows `last`: as many whole cells as fit, from a new partition if the
 * present one is used up.  After the final shard, returns one with no vertices.
 */
static Shard
cut_after(Sharding *sharding, Shard last)
{
	VamanaSplit *split = &sharding->split;
	Shard shard = {.partition = last.partition, .first = last.first + last.count};
	uint32_t end;

	if (shard.first == split->count)
		shard = (Shard){.partition = last.partition + 1};
	if (shard.partition == sharding->partitions || !vamana_is_sound(sharding->host))
		return (Shard){0};
	if (shard.first == 0)
	{
		split->order = sharding->orders + (size_t) shard.partition * split->count;
		split->seed = vamana_hash(sharding->seed, shard.partition);
		vamana_partition(sharding->host, split);
		if (!vamana_is_sound(sharding->host))
			return (Shard){0};
	}

	end = shard.first + VAMANA_MIN(split->cell_limit, split->count - shard.first);
	if (end < split->count && split->cells[end].first > shard.first)
		end = split->cells[end].first;
	shard.vertices = split->order + shard.first;
	shard.count = end - shard.first;
	for (uint32_t i = 0; i < shard.count; i++)
		split->keys[i] = shard.vertices[i];
	VAMANA_DO(sharding->host, sort, split->keys, shard.vertices, shard.count, 32);
	return shard;
}

/*
 * Take the vertices' order, and their neighbours, from a first partition's shard.
 */
static void
take_neighbours(const Sharding *sharding, const Shard *shard)
{
	const VamanaNear *near = sharding->near;
	VamanaRenaming renaming = {.vertices = shard->vertices,
							   .order = near->order + shard->first,
							   .lists = near->groups + (size_t) shard->first * VAMANA_NEAR_GROUP,
							   .width = VAMANA_NEAR_GROUP,
							   .stride = VAMANA_NEAR_GROUP};
	VamanaGather limits = {
		.vertices = shard->vertices, .from = sharding->limits, .to = near->limits};

	VAMANA_EACH(sharding->host, scatter_word, &limits, shard->count);
	VAMANA_EACH(sharding->host, rename_group, &renaming, shard->count);
	if (shard->first + shard->count == near->count)
		VAMANA_EACH(sharding->host, rank_node, near, near->count);
}

static void
take_edges(const Sharding *sharding, const Shard *shard)
{
	VamanaRenaming renaming = {
		.vertices = shard->vertices,
		.graph = {sharding->edges, shard->count, sharding->merge.graph.degree}};

	if (shard->partition == 0)
	{
		renaming.lists = sharding->merge.graph.edges;
		renaming.width = renaming.stride = renaming.graph.degree;
	}
	else
	{
		renaming.stride = sharding->merge.width;
		renaming.width = renaming.stride / (sharding->partitions - 1);
		renaming.lists = sharding->candidates + (size_t) (shard->partition - 1) * renaming.width;
		renaming.ranks = sharding->near->ranks;
	}
	VAMANA_EACH(sharding->host, rename_edges, &renaming, shard->count);
}

/* Prune the vertices of a shard of the last partition, which now have all their candidates. */
static void
merge_edges(const Sharding *sharding, const Shard *shard)
{
	memset(sharding->merged, 0xFF, sharding->merge.count * sizeof(uint32_t));
	for (uint32_t i = 0; i < shard->count; i++)
		sharding->merged[sharding->near->ranks[shard->vertices[i]]] = shard->vertices[i];
	VAMANA_DO(sharding->host, prune, &sharding->merge);
}

static void
take_results(Sharding *sharding)
{
	const Shard *shard = &sharding->before;

	if (shard->count == 0 || !vamana_is_sound(sharding->host))
		return;
	take_edges(sharding, shard);
	if (shard->partition == 0)
		take_neighbours(sharding, shard);
	else if (shard->partition == sharding->partitions - 1)
		merge_edges(sharding, shard);
}

static void
take_results_and_cut(Sharding *sharding)
{
	take_results(sharding);
	sharding->next = cut_after(sharding, sharding->now);
}

/*
 * Link the present shard on the GPU, and download its results.  Returns false if the working copy
 * is too coarse, which only the first partition tests.
 */
static bool
link_shard(VamanaBuilder *builder, Sharding *sharding)
{
	const Shard *shard = &sharding->now;
	const VamanaNear *near = sharding->near;
	VamanaBuilder part;
	VamanaNear found;
	Background background;
	bool fine;

	load_shard(builder, shard, &part);
	part.plan.layout.seed += shard->partition;
	part.widens = builder->widens && shard->partition == 0;
	if (shard->partition > 0)
		part.plan.passes = 0;
	start_background(&background, take_results_and_cut, sharding);
	fine = vamana_link_levels(&part, &found);
	await_background(&background);
	if (!fine)
		return false;

	vamana_download(builder, sharding->edges, part.levels[0].graph.edges,
					(size_t) shard->count * part.levels[0].graph.degree);
	if (shard->partition == 0)
	{
		vamana_download(builder, near->groups + (size_t) shard->first * VAMANA_NEAR_GROUP,
						found.groups, (size_t) shard->count * VAMANA_NEAR_GROUP);
		vamana_download(builder, near->order + shard->first, found.order, shard->count);
		vamana_download(builder, sharding->limits, (uint32_t *) found.limits, shard->count);
	}
	return true;
}

/*
 * Link every shard of level 0, leaving the last one's results for take_results().  Returns false if
 * the working copy is too coarse.
 */
static bool
link_shards(VamanaBuilder *builder, Sharding *sharding)
{
	VamanaDevice *device = builder->shard_device;
	const VamanaSplit *split = &sharding->split;
	const Shard *shard = &sharding->now;
	uint32_t allocations;

	vamana_device_alloc_block(
		device, vamana_graph_array_bytes(&builder->plan, split->cell_limit, split->working.type));
	allocations = device->allocation_count;
	builder->summary.shards = 0;
	sharding->now = cut_after(sharding, (Shard){0});
	while (vamana_both_are_sound(builder) && shard->count > 0)
	{
		if (!link_shard(builder, sharding))
			return false;
		vamana_device_release_to(device, allocations);
		builder->summary.shards++;
		vamana_report(builder, 0,
					  (shard->partition + (double) (shard->first + shard->count) / split->count) /
						  sharding->partitions);
		sharding->before = sharding->now;
		sharding->now = sharding->next;
	}
	return true;
}

/* Link all levels of routers as one shard.  They are the first vertices, so keep their numbers. */
static void
link_routers_as_shard(VamanaBuilder *builder, Sharding *sharding)
{
	Shard shard = {.count = builder->levels[1].graph.count};
	VamanaBuilder part;
	Background background;

	shard.vertices = vamana_device_alloc(sharding->host, shard.count, sizeof(uint32_t));
	if (!shard.vertices)
		return;
	for (uint32_t i = 0; i < shard.count; i++)
		shard.vertices[i] = i;
	load_shard(builder, &shard, &part);
	start_background(&background, take_results, sharding);
	vamana_link_routers(&part);
	await_background(&background);
	for (uint32_t i = 1; i < builder->level_count; i++)
	{
		const VamanaLevel *made = &part.levels[i];
		const VamanaLevel *level = &builder->levels[i];
		size_t count = level->graph.count;

		vamana_download(builder, level->graph.edges, made->graph.edges,
						count * level->graph.degree);
		vamana_download(builder, level->order, made->order, count);
		vamana_download(builder, level->ranks, made->ranks, count);
	}
}

static Sharding
open_sharding(VamanaBuilder *builder, VamanaNear *near)
{
	VamanaDevice *host = builder->device;
	const VamanaAdjacency *graph = &builder->levels[0].graph;
	VamanaWorking working = builder->conversion.working;
	uint32_t count = graph->count;
	uint32_t room = shard_room(builder, count, working.type);
	uint32_t each =
		VAMANA_MIN(graph->degree, (VAMANA_MAX_CANDIDATES - graph->degree) / (OVERLAP - 1));
	Sharding sharding = {.host = host,
						 .near = near,
						 .seed = ~builder->plan.layout.seed,
						 .partitions = count <= room ? 1 : OVERLAP,
						 .split = {.working = working, .count = count, .cell_limit = room}};

	sharding.orders = vamana_device_alloc(host, count, sharding.partitions * sizeof(uint32_t));
	sharding.split.cells = vamana_device_alloc(host, count, sizeof(VamanaCell));
	sharding.split.keys = vamana_device_alloc(host, count, sizeof(uint64_t));
	sharding.edges = vamana_device_alloc(host, room, graph->degree * sizeof(uint32_t));
	sharding.limits = vamana_device_alloc(host, room, sizeof(float));
	sharding.merge = (VamanaPrune){.working = working,
								   .graph = *graph,
								   .count = count,
								   .width = each * (sharding.partitions - 1),
								   .alpha = builder->plan.alpha};
	sharding.merge.nodes = sharding.merged = vamana_device_alloc(host, count, sizeof(uint32_t));
	sharding.merge.candidates = sharding.candidates =
		vamana_device_alloc(host, (size_t) count * sharding.merge.width, sizeof(uint32_t));
	return sharding;
}

bool
vamana_link_in_shards(VamanaBuilder *builder, VamanaNear *near)
{
	VamanaDevice *host = builder->device;
	const VamanaLevel *level = &builder->levels[0];
	Sharding sharding;
	uint32_t allocations;
	bool fine;

	*near = (VamanaNear){.order = level->order, .ranks = level->ranks, .count = level->graph.count};
	near->limits = vamana_device_alloc(host, near->count, sizeof(float));
	near->groups = vamana_device_alloc(host, near->count, VAMANA_NEAR_GROUP * sizeof(uint32_t));
	allocations = host->allocation_count;
	vamana_open_staging(builder);
	sharding = open_sharding(builder, near);
	if (!vamana_is_sound(host))
		return true;
	fine = link_shards(builder, &sharding);

	/* The routers' arrays are of other sizes than the block was made for. */
	vamana_device_release_to(builder->shard_device, 0);
	if (fine && builder->level_count > 1)
		link_routers_as_shard(builder, &sharding);
	else if (fine)
		take_results(&sharding);
	vamana_device_release_to(builder->shard_device, 0);
	vamana_device_release_to(host, allocations);
	return fine;
}
