/*
 * A level's approximate k-NN graph, from which Vamana starts.
 *
 * Several random partitions cut the nodes into small leaves, and a local join within each leaf
 * gives every node its first neighbours.  Rounds of nn-descent then join each node's neighbours and
 * reverse neighbours with each other, until a round changes few.
 */
#include "engine/graph/phases.h"

#define PARTITIONS 4
#define MAX_ROUNDS 8

/* The descent ends once a round has replaced less than this share of the neighbours. */
#define SETTLED_SHARE 0.3

#define LEAF_CELL 64

/* Leaders divide a cell unevenly, so a round is assumed to shrink cells only by this factor. */
#define SURE_PARTS 8

void
vamana_partition(VamanaDevice *device, VamanaSplit *split)
{
	int bits = 64 - __builtin_clzll((uint64_t) split->count * VAMANA_LEADERS);

	VAMANA_EACH(device, start_partition, split, split->count);
	for (uint32_t size = split->count; size > split->cell_limit / 2; size /= SURE_PARTS)
	{
		split->seed = vamana_hash(split->seed, size);
		VAMANA_DO(device, split, split);
		VAMANA_DO(device, sort, split->keys, split->order, split->count, bits);
		VAMANA_EACH(device, find_cell, split, split->count);
	}
}

static void
join(VamanaBuilder *builder, const VamanaNear *near, const uint32_t *groups, uint32_t count,
	 uint32_t width)
{
	VamanaJoin job = {.working = builder->conversion.working,
					  .groups = groups,
					  .limits = near->limits,
					  .inboxes = near->inboxes,
					  .count = count,
					  .width = width};

	VAMANA_DO(builder->device, join, &job);
	VAMANA_EACH(builder->device, set_limit, near, near->count);
}

static VamanaNear
open_near(VamanaBuilder *builder, uint32_t level)
{
	VamanaDevice *device = builder->device;
	VamanaNear near = {.order = builder->levels[level].order,
					   .ranks = builder->levels[level].ranks,
					   .seed = vamana_hash(builder->plan.layout.seed, level),
					   .count = builder->levels[level].graph.count};

	/* A float whose bytes are all 0x7F exceeds every distance, so at first there is no limit. */
	near.limits = vamana_device_alloc_filled(device, near.count, sizeof(float), 0x7F);
	near.groups = vamana_device_alloc(device, near.count, VAMANA_NEAR_GROUP * sizeof(uint32_t));
	near.inboxes =
		vamana_device_alloc_filled(device, near.count, VAMANA_INBOX_KEYS * sizeof(uint64_t), 0xFF);
	near.fresh = vamana_device_alloc(device, 1, sizeof(uint32_t));
	return near;
}

VamanaNear
vamana_join_leaves(VamanaBuilder *builder, uint32_t level)
{
	VamanaDevice *device = builder->device;
	VamanaNear near = open_near(builder, level);
	uint32_t allocations = device->allocation_count;
	uint32_t leaf_count = VAMANA_DIVIDE_UP(near.count, VAMANA_MAX_GROUP);
	uint32_t partitions = leaf_count == 1 ? 1 : PARTITIONS;
	VamanaSplit split = {.working = builder->conversion.working, .count = near.count};

	split.order = near.leaves =
		vamana_device_alloc(device, leaf_count, VAMANA_MAX_GROUP * sizeof(uint32_t));
	split.cells = vamana_device_alloc(device, near.count, sizeof(VamanaCell));
	split.keys = vamana_device_alloc(device, near.count, sizeof(uint64_t));
	for (uint32_t i = 0; i < partitions; i++)
	{
		split.seed = vamana_hash(near.seed, i);
		split.cell_limit = i == 0 ? VAMANA_PAGE_CELL : LEAF_CELL;
		vamana_partition(device, &split);
		if (i == 0)
			VAMANA_DO(device, copy, near.order, split.order, near.count * sizeof(uint32_t));
		VAMANA_EACH(device, fill_leaf, &near, leaf_count * VAMANA_MAX_GROUP);
		join(builder, &near, near.leaves, leaf_count, VAMANA_MAX_GROUP);
		vamana_report(builder, level, (i + 1.0) / partitions);
	}
	VAMANA_EACH(device, rank_node, &near, near.count);
	vamana_device_release_to(device, allocations);
	return near;
}

/* Fill in the groups for a local join, and return the share of neighbours that are fresh. */
static double
sample(VamanaDevice *device, VamanaNear *near)
{
	uint32_t counted = VAMANA_DIVIDE_UP(near->count, VAMANA_FRESH_SAMPLING);

	near->seed = vamana_hash(near->seed, 0);
	VAMANA_DO(device, fill, near->fresh, 0, sizeof(uint32_t));
	VAMANA_DO(device, fill, near->groups, 0xFF,
			  (size_t) near->count * VAMANA_NEAR_GROUP * sizeof(uint32_t));
	VAMANA_EACH(device, sample_near, near, near->count);
	return vamana_fetch(device, near->fresh) / ((double) counted * VAMANA_NEAR);
}

void
vamana_descend(VamanaBuilder *builder, uint32_t level, VamanaNear *near)
{
	bool wanted = near->count > VAMANA_MAX_GROUP && builder->plan.start == VAMANA_START_DESCENT;
	uint32_t rounds = wanted ? MAX_ROUNDS : 0;

	for (uint32_t round = 0; sample(builder->device, near) > SETTLED_SHARE && round < rounds;
		 round++)
	{
		join(builder, near, near->groups, near->count, VAMANA_NEAR_GROUP);
		vamana_report(builder, level, (round + 1.0) / rounds);
	}
	vamana_device_release(builder->device, near->inboxes);
}
