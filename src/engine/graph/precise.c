/*
 * Precision where it is needed.  In a tight cluster, the codes or the working copy cannot tell a
 * vertex's neighbours apart.  The build asks for the exact points of such vertices alone, links
 * them as a graph of their own, and gives their clusters centres.  device/steps/precise.h has the
 * terms.
 */
#include "engine/graph/phases.h"

/* Marks spread along this many edges, less one. */
#define LAST_ROUND 3

void
vamana_open_marks(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaPrecise *precise = &builder->precise;
	uint32_t count = builder->source.count;

	*precise = (VamanaPrecise){.source = builder->source};
	precise->imprecise = vamana_device_alloc_filled(device, count, sizeof(uint8_t), 0);
	precise->imprecise_count = vamana_device_alloc_filled(device, 1, sizeof(uint32_t), 0);
	precise->marks = vamana_device_alloc_filled(device, count + 1, sizeof(uint32_t), 0);
}

void
vamana_mark_imprecise(VamanaBuilder *builder, const VamanaNear *near)
{
	VamanaPrecise *precise = &builder->precise;

	if (vamana_layout_is_exact(&builder->plan.layout))
		return;
	precise->near = *near;
	if (builder->plan.working_type == VAMANA_WORKING_AUTO)
		precise->errors = builder->conversion.errors;
	VAMANA_EACH(builder->device, mark_imprecise, precise, near->count);
}

/* Number the marked vertices, and return how many there are. */
static uint32_t
number_marked(VamanaDevice *device, const VamanaPrecise *precise)
{
	VAMANA_DO(device, scan, precise->marks, precise->source.count + 1);
	return vamana_is_sound(device) ? vamana_fetch(device, precise->marks + precise->source.count)
								   : 0;
}

void
vamana_list_wanted(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaPrecise *precise = &builder->precise;

	if (vamana_fetch(device, precise->imprecise_count) <= VAMANA_FEW_BLURRED)
		return;
	precise->graph = builder->levels[0].graph;
	for (precise->round = 2; precise->round <= LAST_ROUND; precise->round++)
		VAMANA_EACH(device, spread_imprecise, precise, precise->source.count);
	builder->wanted = number_marked(device, precise);

	/* A cluster holds at least one vertex's neighbours. */
	builder->most_centres = 1 + builder->wanted / VAMANA_SAMPLED_NEIGHBOURS;
	builder->recode = vamana_open_encode(builder, builder->most_centres);
	precise->wanted = vamana_device_alloc(device, builder->wanted, sizeof(uint32_t));
	VAMANA_EACH(device, list_wanted, precise, precise->source.count);
	precise->points.stride = vamana_row_floats(&builder->plan.layout);
	precise->points.values = vamana_device_alloc_rows(
		device, builder->wanted, precise->points.stride * sizeof(float),
		vamana_graph_array_bytes(&builder->plan, builder->wanted, VAMANA_WORKING_FLOAT));
	builder->summary.wanted = builder->wanted;
}

void
vamana_tag_wanted(VamanaBuilder *builder, uint32_t first, uint32_t count, VamanaRowTag *tags)
{
	VamanaDevice *device = builder->device;
	VamanaPrecise *precise = &builder->precise;

	precise->first = first;
	precise->tags = vamana_device_alloc(device, count, sizeof(VamanaRowTag));
	VAMANA_EACH(device, tag_wanted, precise, count);
	VAMANA_DO(device, copy, tags, precise->tags, count * sizeof(VamanaRowTag));
	vamana_device_release(device, precise->tags);
}

/* List the wanted vertices whose points came.  They keep their order, so routers still come first.
 */
static VamanaSource
list_members(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaPrecise *precise = &builder->precise;
	VamanaSource source = builder->source;

	VAMANA_DO(device, fill, precise->marks, 0, (source.count + 1) * sizeof(uint32_t));
	VAMANA_EACH(device, check_point, precise, builder->wanted);
	source.count = number_marked(device, precise);
	source.exact = precise->points;
	source.slots = precise->slots = vamana_device_alloc(device, source.count, sizeof(uint32_t));
	source.places = precise->places = vamana_device_alloc(device, source.count, sizeof(uint32_t));
	precise->members = vamana_device_alloc(device, source.count, sizeof(uint32_t));
	VAMANA_EACH(device, list_member, precise, builder->wanted);
	return source;
}

void
vamana_link_precisely(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaPrecise *precise = &builder->precise;
	VamanaBuilder members = {.plan = builder->plan,
							 .device = device,
							 .shard_device = builder->shard_device,
							 .staging = builder->staging,
							 .progress = builder->progress,
							 .phase = VAMANA_PHASE_PRECISE,
							 .source = list_members(builder)};
	uint32_t allocations;
	VamanaNear near;

	for (uint32_t count = members.source.count; count > 0 && vamana_is_sound(device);)
	{
		members.levels[members.level_count++].graph.count = count;
		count =
			vamana_fetch(device, precise->marks + builder->levels[members.level_count].graph.count);
	}
	if (members.level_count == 0)
		return;

	vamana_open_centres(builder, &members.source);
	allocations = device->allocation_count;
	vamana_allocate_levels(&members);
	near = vamana_make_graphs(&members);
	vamana_repair(&members, 0);
	for (uint32_t level = 0; level < members.level_count; level++)
	{
		precise->graph = builder->levels[level].graph;
		precise->member_graph = members.levels[level].graph;
		VAMANA_EACH(device, take_member_edges, precise, precise->member_graph.count);
	}
	vamana_choose_centres(builder, &near);
	vamana_device_release_to(device, allocations);
	builder->summary.precise = members.source.count;
	builder->summary.precise_type = members.summary.working_type;
}
