/*
 * Level 0's first edges, where memory has no room to run nn-descent on all the vertices at once.
 *
 * A random partition puts near vertices together, and its order is cut into equal *windows*.
 * nn-descent runs on a copy of each window, and RobustPrune adds the neighbours that it finds to
 * the edges so far.  Neighbours that one partition separates meet in another, or else in Vamana's
 * pass, which searches the whole graph.
 */
#include "engine/graph/phases.h"

/* With 16 windows, one partition made searches take 6 to 14% more distances, and two made that 3%.
 */
#define PARTITIONS 2

/* A later partition needs only cells that are small beside a window. */
#define CELLS_A_WINDOW 16

/* Make a builder with its own numbers for some vertices, and a copy of their rows. */
static VamanaBuilder
load_window(VamanaBuilder *builder, const uint32_t *vertices, uint32_t count)
{
	VamanaDevice *device = builder->device;
	VamanaBuilder window = {.plan = builder->plan, .device = device};

	window.levels[0].graph.count = count;
	window.levels[0].order = vamana_device_alloc(device, count, sizeof(uint32_t));
	window.levels[0].ranks = vamana_device_alloc(device, count, sizeof(uint32_t));
	vamana_copy_working_rows(builder, vertices, &window);
	return window;
}

/*
 * Give a window's vertices the edges to their neighbours in it, and judge their precision.  Returns
 * false if the working copy should be wider.
 */
static bool
link_window(VamanaBuilder *builder, const VamanaNear *whole, const uint32_t *vertices,
			uint32_t count, uint32_t partition)
{
	VamanaBuilder window = load_window(builder, vertices, count);
	VamanaRenaming renaming = {
		.vertices = vertices, .width = VAMANA_NEAR_GROUP, .stride = VAMANA_NEAR_GROUP};
	VamanaGather limits = {.vertices = vertices, .to = whole->limits};
	VamanaNear near;

	window.plan.layout.seed += partition;
	window.widens = builder->widens && partition == 0;
	near = vamana_join_leaves(&window, 0);
	if (!vamana_working_copy_will_do(&window, &near))
		return false;
	vamana_descend(&window, 0, &near);
	renaming.order = near.order;
	renaming.lists = near.groups;
	VAMANA_EACH(builder->device, rename_group, &renaming, count);
	vamana_prune_neighbours(builder, 0, &near);
	limits.from = near.limits;
	VAMANA_EACH(builder->device, scatter_word, &limits, count);
	near.limits = whole->limits;
	vamana_mark_imprecise(builder, &near);
	vamana_device_release(builder->device, window.levels[0].order);
	return true;
}

static void
order_vertices(VamanaDevice *device, VamanaSplit split)
{
	split.cells = vamana_device_alloc(device, split.count, sizeof(VamanaCell));
	split.keys = vamana_device_alloc(device, split.count, sizeof(uint64_t));
	vamana_partition(device, &split);
	vamana_device_release(device, split.cells);
}

bool
vamana_start_in_windows(VamanaBuilder *builder, uint32_t size, VamanaNear *whole)
{
	VamanaDevice *device = builder->device;
	const VamanaLevel *level = &builder->levels[0];
	uint32_t count = level->graph.count;
	VamanaSplit split = {.working = builder->conversion.working, .count = count};

	*whole = (VamanaNear){.order = level->order, .ranks = level->ranks, .count = count};
	whole->limits = vamana_device_alloc(device, count, sizeof(float));
	builder->summary.windows = 0;
	vamana_hash_edges(builder, 0);
	for (uint32_t partition = 0; partition < PARTITIONS; partition++)
	{
		/* The first order is the level's.  The others borrow the ranks' array. */
		split.order = partition == 0 ? whole->order : whole->ranks;
		split.cell_limit = partition == 0 ? VAMANA_PAGE_CELL : size / CELLS_A_WINDOW;
		split.seed = vamana_hash(~builder->plan.layout.seed, partition);
		order_vertices(device, split);
		for (uint32_t first = 0; first < count && vamana_is_sound(device); first += size)
		{
			if (!link_window(builder, whole, split.order + first, VAMANA_MIN(count - first, size),
							 partition))
				return false;
			builder->summary.windows++;
			vamana_report(builder, 0, (partition + (double) first / count) / PARTITIONS);
		}
	}
	VAMANA_EACH(device, rank_node, whole, count);
	return true;
}
