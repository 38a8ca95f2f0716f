/*
 * The builder's entry points: they check their arguments, take rows, and run the phases of run.c.
 * If the rows outgrow the GPU, they move to the CPU device and are linked in shards.
 */
#include <stdlib.h>

#include "engine/graph/cpu/scratch.h"
#include "engine/graph/phases.h"

static bool
plan_is_valid(const VamanaBuildPlan *plan)
{
	return vamana_layout_is_valid(&plan->layout) && plan->device <= VAMANA_DEVICE_GPU &&
		   plan->list_size >= 1 && plan->list_size <= VAMANA_MAX_BUILD_LIST && plan->alpha >= 1 &&
		   plan->alpha <= 2 && plan->passes >= 0 && plan->passes <= 8 &&
		   plan->working_type <= VAMANA_WORKING_FLOAT && plan->start <= VAMANA_START_HASHED;
}

VamanaBuilder *
vamana_builder_open(const VamanaBuildPlan *plan, int scratch_fd, VamanaFault *fault)
{
	VamanaBuilder *builder;

	if (!plan_is_valid(plan))
	{
		vamana_fail(fault, VAMANA_BAD_MESSAGE, "An option of the build is out of range.");
		return NULL;
	}
	builder = calloc(1, sizeof(VamanaBuilder));
	if (!builder)
	{
		vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory to start a build.");
		return NULL;
	}
	builder->plan = *plan;
	builder->scratch_fd = scratch_fd;
	builder->device = vamana_device_open(plan, scratch_fd, fault);
	if (builder->device)
		return builder;
	free(builder);
	return NULL;
}

void
vamana_builder_close(VamanaBuilder *builder)
{
	if (!builder)
		return;
	vamana_device_close(builder->device);
	vamana_device_close(builder->shard_device);
	free(builder->staging);
	free(builder->mean);
	free(builder);
}

static bool
outcome(const VamanaBuilder *builder, VamanaFault *fault)
{
	if (!vamana_is_sound(builder->device))
		*fault = builder->device->fault;
	return vamana_is_sound(builder->device);
}

void
vamana_builder_pin(VamanaBuilder *builder, void *memory, size_t bytes)
{
	if (builder->device->operations->pin)
		VAMANA_DO(builder->device, pin, memory, bytes);
}

/* Whether the GPU ran out of memory while the codes are still those that a new start needs. */
static bool
has_outgrown_gpu(const VamanaBuilder *builder)
{
	uint32_t status = builder->device->fault.status;

	return (status == VAMANA_DEVICE_MEMORY || status == VAMANA_OVER_LIMIT) &&
		   !builder->shard_device && builder->summary.centres <= 1;
}

static bool
out_of_turn(VamanaFault *fault)
{
	return vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "A build takes a sample, then one row or more, and then runs once.");
}

uint32_t
vamana_builder_most_rows(const VamanaBuilder *builder)
{
	uint64_t room = vamana_scratch_room(builder->scratch_fd);
	uint32_t rows = 0;

	for (uint32_t step = 1U << 30; step > 0; step /= 2)
		if (vamana_least_file_bytes(builder, rows + step, rows + step) <= room)
			rows += step;
	return rows;
}

bool
vamana_builder_sample(VamanaBuilder *builder, const float *points, uint32_t count,
					  uint32_t least_rows, VamanaFault *fault)
{
	if (builder->mean)
		return out_of_turn(fault);
	if (!vamana_scratch_require(builder->scratch_fd,
								vamana_least_file_bytes(builder, least_rows, 1), fault))
		return false;
	builder->mean = vamana_sample_mean(&builder->plan.layout, points, count);
	return builder->mean ||
		   vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory for a sample.");
}

/* Store rows if the device has room to link all so far, assuming that none is a duplicate. */
static void
add_rows(VamanaBuilder *builder, const float *points, const VamanaRowTag *tags, uint32_t count)
{
	if (vamana_require(builder->device, vamana_least_memory(&builder->plan, builder->rows + count)))
		vamana_store_rows(builder, points, tags, count);
}

bool
vamana_builder_add(VamanaBuilder *builder, const float *points, const VamanaRowTag *tags,
				   uint32_t count, VamanaFault *fault)
{
	if (builder->level_count > 0)
		return out_of_turn(fault);
	if (count > VAMANA_MAX_ROWS - builder->rows)
		return vamana_fail(fault, VAMANA_HOST_MEMORY, "A build takes at most %u rows.",
						   VAMANA_MAX_ROWS);
	if (count == 0)
		return true;
	if (!builder->mean && !vamana_builder_sample(builder, points, count, 0, fault))
		return false;
	add_rows(builder, points, tags, count);
	if (has_outgrown_gpu(builder))
	{
		vamana_move_to_host(builder);
		add_rows(builder, points, tags, count);
	}
	builder->rows += count;
	return outcome(builder, fault);
}

bool
vamana_builder_run(VamanaBuilder *builder, const VamanaProgress *progress,
				   VamanaBuildSummary *summary, VamanaFault *fault)
{
	const VamanaDevice *gpu;

	if (builder->rows == 0 || builder->summary.nodes > 0)
		return out_of_turn(fault);
	builder->progress = progress;
	vamana_run_phases(builder);

	/* Start again in shards if exact points, or another process, used up the GPU's memory. */
	if (has_outgrown_gpu(builder))
	{
		vamana_move_to_host(builder);
		vamana_run_phases(builder);
	}
	gpu = builder->shard_device ? builder->shard_device : builder->device;
	builder->summary.gpu_megabytes = gpu->capacity > 0 ? gpu->peak >> 20 : 0;
	*summary = builder->summary;
	return outcome(builder, fault);
}

static bool
check_range(uint32_t first, uint32_t count, uint32_t total, VamanaFault *fault)
{
	if (first <= total && count <= total - first)
		return true;
	return vamana_fail(fault, VAMANA_BAD_MESSAGE, "The build has %u items, not %u from number %u.",
					   total, count, first);
}

bool
vamana_builder_wanted(VamanaBuilder *builder, uint32_t first, uint32_t count, VamanaRowTag *tags,
					  VamanaFault *fault)
{
	if (!check_range(first, count, builder->summary.wanted, fault))
		return false;
	vamana_tag_wanted(builder, first, count, tags);
	return outcome(builder, fault);
}

bool
vamana_builder_give(VamanaBuilder *builder, uint32_t first, uint32_t count, const float *points,
					VamanaFault *fault)
{
	const VamanaPoints *held = &builder->precise.points;

	if (!check_range(first, count, builder->summary.wanted, fault))
		return false;
	if (count > 0)
		VAMANA_DO(builder->device, copy, vamana_point(held, first), points,
				  sizeof(float) * count * held->stride);
	return outcome(builder, fault);
}

bool
vamana_builder_centres(VamanaBuilder *builder, uint32_t first, uint32_t count, float *centres,
					   VamanaFault *fault)
{
	size_t dims = builder->plan.layout.dims;

	if (!check_range(first, count, builder->summary.centres, fault))
		return false;
	if (count > 0)
		VAMANA_DO(builder->device, copy, centres,
				  builder->wanted > 0 ? builder->recode.centres + first * dims : builder->mean,
				  count * dims * sizeof(float));
	return outcome(builder, fault);
}

bool
vamana_builder_nodes(VamanaBuilder *builder, uint32_t first, uint32_t count, void *nodes,
					 VamanaFault *fault)
{
	if (!check_range(first, count, builder->summary.nodes, fault))
		return false;
	vamana_emit_nodes(builder, first, count, nodes);
	return outcome(builder, fault);
}
