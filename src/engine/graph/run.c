/*
 * The phases of a build, in order, with their times.  The rows have been coded as they arrived
 * (codes.c).
 *
 * 1. Gather equal rows into vertices, and make the working copy from the codes (vertices.c,
 *    working.c).
 * 2. Build an approximate k-NN graph, by random partitions and nn-descent (near.c).  With little
 *    memory, do that a window at a time (windows.c).
 * 3. Make Vamana's edges by GreedySearch and RobustPrune, the top level first (link.c).
 * 4. If any vertices need more precision, wait for their exact points.  Do 2 and 3 again for them
 *    alone, and choose further centres for them (precise.c, centres.c).
 * 5. Under inner product, add edges to the longest rows (longest.c).  Connect the nodes that the
 *    entry cannot reach (repair.c).
 * 6. Number the nodes for their records (emit.c), and code rows from the further centres.
 *
 * A build that outgrows the GPU does 2 and 3 a shard at a time (shards.c).
 */
#include <time.h>

#include "engine/graph/cpu/scratch.h"
#include "engine/graph/phases.h"

static double
seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec * 1e-9;
}

/* Wait for the device's queued work, by reading from it, and add the time to the phase's. */
static void
catch_up(VamanaBuilder *builder)
{
	double now;

	(void) vamana_fetch(builder->device, builder->levels[0].graph.edges);
	now = seconds_now();
	builder->summary.seconds[builder->phase] += (float) (now - builder->phase_start);
	builder->phase_start = now;
}

void
vamana_report(VamanaBuilder *builder, uint32_t level, double fraction)
{
	if (level == 0 && builder->progress && builder->progress->report)
		builder->progress->report(builder->progress->context, builder->phase, fraction);
}

/* Whether these are all the build's vertices, and not only a shard's or the members. */
static bool
is_whole(const VamanaBuilder *builder)
{
	return builder->precise.marks != NULL;
}

static void
begin_phase(VamanaBuilder *builder, VamanaPhase phase)
{
	if (!is_whole(builder))
		return;
	catch_up(builder);
	builder->phase = phase;
	vamana_report(builder, 0, 0);
}

void
vamana_allocate_levels(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;

	for (uint32_t i = 0; i < builder->level_count; i++)
	{
		VamanaLevel *level = &builder->levels[i];
		VamanaAdjacency *graph = &level->graph;

		graph->degree = builder->plan.layout.degree;
		graph->edges = vamana_device_alloc_filled(device, graph->count,
												  graph->degree * sizeof(uint32_t), 0xFF);
		level->order = vamana_device_alloc(device, graph->count, sizeof(uint32_t));
		level->ranks = vamana_device_alloc(device, graph->count, sizeof(uint32_t));
	}
}

static void
prepare(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaCodes *codes = &builder->vertices.codes;

	vamana_device_release_to(device, 0);
	VAMANA_DO(device, seal, codes);
	codes->stride = vamana_edges_offset(&builder->plan.layout);
	vamana_find_vertices(builder);
	if (vamana_is_sound(device) && device->capacity == 0)
		(void) vamana_scratch_require(
			builder->scratch_fd,
			vamana_least_file_bytes(builder, builder->rows, builder->levels[0].graph.count),
			&device->fault);
	vamana_allocate_levels(builder);
	builder->source = (VamanaSource){.layout = builder->plan.layout,
									 .codes = *codes,
									 .slots = builder->vertices.slots,
									 .count = builder->levels[0].graph.count};
	builder->summary.centres = !vamana_layout_is_exact(&builder->plan.layout);
}

static void
make_first_edges(VamanaBuilder *builder, uint32_t level, const VamanaNear *near)
{
	vamana_hash_edges(builder, level);
	vamana_prune_neighbours(builder, level, near);
}

void
vamana_link_routers(VamanaBuilder *builder)
{
	uint32_t allocations = builder->device->allocation_count;

	for (uint32_t level = builder->level_count - 1; level > 0; level--)
	{
		VamanaNear near = vamana_join_leaves(builder, level);

		vamana_descend(builder, level, &near);
		make_first_edges(builder, level, &near);
		vamana_link(builder, level, &near);
		vamana_repair(builder, level);
		vamana_device_release_to(builder->device, allocations);
	}
}

/* Give level 0 its first edges.  Returns false, early, if the working copy should be wider. */
static bool
start_graph(VamanaBuilder *builder, VamanaNear *near)
{
	uint32_t window = vamana_window_size(builder);

	if (is_whole(builder) && window < builder->source.count)
	{
		begin_phase(builder, VAMANA_PHASE_DESCENT);
		return vamana_start_in_windows(builder, window, near);
	}
	begin_phase(builder, VAMANA_PHASE_START_GRAPH);
	*near = vamana_join_leaves(builder, 0);
	if (!vamana_working_copy_will_do(builder, near))
		return false;
	begin_phase(builder, VAMANA_PHASE_DESCENT);
	vamana_descend(builder, 0, near);
	make_first_edges(builder, 0, near);
	if (is_whole(builder))
	{
		vamana_mark_imprecise(builder, near);
		vamana_device_release(builder->device, near->groups);
	}
	return true;
}

bool
vamana_link_levels(VamanaBuilder *builder, VamanaNear *near)
{
	if (builder->shard_device)
	{
		begin_phase(builder, VAMANA_PHASE_VAMANA);
		return vamana_link_in_shards(builder, near);
	}
	if (!start_graph(builder, near))
		return false;
	begin_phase(builder, VAMANA_PHASE_VAMANA);
	vamana_link_routers(builder);
	vamana_link(builder, 0, near);
	return true;
}

VamanaNear
vamana_make_graphs(VamanaBuilder *builder)
{
	uint32_t allocations = builder->device->allocation_count;
	VamanaNear near;

	for (VamanaWorkingType type = vamana_first_working_type(builder);; type++)
	{
		vamana_make_working_copy(builder, type);
		if (vamana_link_levels(builder, &near))
			return near;
		vamana_device_release_to(builder->device, allocations);
	}
}

static void
link_from_codes(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaNear near;

	builder->phase = VAMANA_PHASE_PREPARE;
	vamana_report(builder, 0, 0);
	prepare(builder);
	if (!vamana_is_sound(device))
		return;
	vamana_open_marks(builder);
	near = vamana_make_graphs(builder);
	if (builder->shard_device)
		vamana_mark_imprecise(builder, &near);
	vamana_device_release(device, near.limits);
	vamana_link_plainly_lost(builder);
	vamana_list_wanted(builder);
	if (builder->wanted > 0)
		begin_phase(builder, VAMANA_PHASE_PRECISE);
}

void
vamana_run_phases(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;

	builder->phase_start = seconds_now();
	if (builder->summary.wanted > 0)
		builder->summary.wanted = 0;
	else
		link_from_codes(builder);
	if (!vamana_is_sound(device) || builder->summary.wanted > 0)
		return;
	if (builder->wanted > 0)
		vamana_link_precisely(builder);
	vamana_link_to_longest(builder);

	/* The routers were repaired as they were linked, but the members' edges have replaced some. */
	begin_phase(builder, VAMANA_PHASE_REPAIR);
	for (uint32_t level = builder->wanted > 0 ? builder->level_count : 1; level-- > 0;)
		vamana_repair(builder, level);
	begin_phase(builder, VAMANA_PHASE_ARRANGE);

	/* Further centres lie above the working copy, and keep it from being released. */
	if (builder->wanted == 0)
		vamana_device_release(device, builder->precise.imprecise);
	vamana_arrange(builder);

	/* Shards could not start from these codes, so they are made once no allocation is left. */
	vamana_recode_members(builder);
	catch_up(builder);
}
