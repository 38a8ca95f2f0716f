/*
 * The driver: takes rows, and runs the phases of a build on whichever back end was asked for.
 */
#include <stdlib.h>
#include <time.h>

#include "helper/build/phases.h"

static bool
plan_is_valid(const VamanaBuildPlan *plan)
{
	return vamana_layout_is_valid(&plan->layout) && plan->device <= VAMANA_DEVICE_GPU &&
		   plan->list_size >= 1 && plan->list_size <= VAMANA_MAX_BUILD_LIST && plan->alpha >= 1 &&
		   plan->alpha <= 2 && plan->passes >= 0 && plan->passes <= 8 &&
		   plan->working_type <= VAMANA_WORKING_FLOAT;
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
	builder->back_end = vamana_back_end_open(plan, scratch_fd, fault);
	if (builder->back_end)
		return builder;
	free(builder);
	return NULL;
}

void
vamana_builder_close(VamanaBuilder *builder)
{
	if (!builder)
		return;
	vamana_back_end_close(builder->back_end);
	free(builder->tags);
	free(builder);
}

static bool
outcome(const VamanaBuilder *builder, VamanaFault *fault)
{
	if (!vamana_is_sound(builder->back_end))
		*fault = builder->back_end->fault;
	return vamana_is_sound(builder->back_end);
}

void
vamana_builder_pin(VamanaBuilder *builder, void *memory, size_t bytes)
{
	if (builder->back_end->operations->pin)
		VAMANA_DO(builder->back_end, pin, memory, bytes);
}

/*
 * About the most that a build holds on its device, if its rows all differ.  It lets one that
 * cannot fit fail early, and say how much would do.
 */
static uint64_t
memory_needed(const VamanaBuilder *builder, VamanaWorkingType type)
{
	const VamanaLayout *layout = &builder->plan.layout;
	uint64_t edges = layout->degree * sizeof(uint32_t);
	uint64_t small_arrays = 128;
	uint64_t each_row = layout->dims * sizeof(float) + vamana_working_stride(layout, type) + edges +
						edges / (VAMANA_LEVEL_FANOUT - 1) + VAMANA_INBOX_KEYS * sizeof(uint64_t) +
						VAMANA_NEAR_GROUP * sizeof(uint32_t) + small_arrays;
	uint64_t found = VAMANA_MAX(vamana_search_width(&builder->plan), VAMANA_INBOX_KEYS);

	return VAMANA_CHUNK_BYTES + builder->rows * each_row +
		   VAMANA_MIN(builder->rows, VAMANA_MAX_BATCH) * found * sizeof(uint32_t);
}

static bool
keep_tags(VamanaBuilder *builder, const VamanaRowTag *tags, uint32_t count, VamanaFault *fault)
{
	size_t rows = (size_t) builder->rows + count;

	if (rows > VAMANA_MAX_ROWS)
		return vamana_fail(fault, VAMANA_HOST_MEMORY, "A build takes at most %u rows.",
						   VAMANA_MAX_ROWS);
	if (rows > builder->tag_room)
	{
		VamanaRowTag *larger = realloc(builder->tags, 2 * rows * sizeof(VamanaRowTag));

		if (!larger)
			return vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory to list %zu rows.",
							   rows);
		builder->tags = larger;
		builder->tag_room = 2 * rows;
	}
	memcpy(builder->tags + builder->rows, tags, count * sizeof(VamanaRowTag));
	builder->rows = (uint32_t) rows;
	return true;
}

bool
vamana_builder_add(VamanaBuilder *builder, const float *points, const VamanaRowTag *tags,
				   uint32_t count, VamanaFault *fault)
{
	VamanaBackEnd *back_end = builder->back_end;

	if (count == 0)
		return true;
	if (!keep_tags(builder, tags, count, fault))
		return false;

	/* Rows that cannot fit are only counted, so that the run can say how much all of them need. */
	if (back_end->capacity == 0 ||
		memory_needed(builder, VAMANA_WORKING_BYTE) <= back_end->capacity)
		VAMANA_DO(back_end, store, points, count);
	return outcome(builder, fault);
}

static double
seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec * 1e-9;
}

/* Reading from the device waits for the work that it was given. */
static void
catch_up(VamanaBuilder *builder)
{
	double now;

	(void) vamana_fetch(builder->back_end, builder->heads.level_counts);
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

static void
begin_phase(VamanaBuilder *builder, VamanaPhase phase)
{
	catch_up(builder);
	builder->phase = phase;
	vamana_report(builder, 0, 0);
}

static void
prepare(VamanaBuilder *builder)
{
	VamanaBackEnd *back_end = builder->back_end;

	builder->phase_start = seconds_now();
	vamana_report(builder, 0, 0);
	vamana_require(back_end, memory_needed(builder, VAMANA_WORKING_BYTE));
	VAMANA_DO(back_end, seal, &builder->heads.points);
	builder->heads.points.dims = builder->plan.layout.dims;
	builder->heads.points.tags =
		vamana_borrow_copy(back_end, builder->tags, builder->rows * sizeof(VamanaRowTag));
	free(builder->tags);
	builder->tags = NULL;

	vamana_find_heads(builder);
	for (uint32_t i = 0; i < builder->level_count; i++)
	{
		VamanaLevel *level = &builder->levels[i];
		VamanaGraph *graph = &level->graph;

		graph->degree = builder->plan.layout.degree;
		graph->edges =
			vamana_borrow_filled(back_end, graph->count, graph->degree * sizeof(uint32_t), 0xFF);
		level->order = vamana_borrow(back_end, graph->count, sizeof(uint32_t));
		level->ranks = vamana_borrow(back_end, graph->count, sizeof(uint32_t));
	}
	vamana_reserve_centres(builder);
}

/* Find the first neighbours of level 0, with the narrowest working copy that tells them apart. */
static VamanaNear
start_graph(VamanaBuilder *builder)
{
	uint32_t loans = builder->back_end->loan_count;

	for (VamanaWorkingType type = vamana_first_working_type(builder);; type++)
	{
		VamanaNear near;

		vamana_require(builder->back_end, memory_needed(builder, type));
		vamana_make_working_copy(builder, type);
		begin_phase(builder, VAMANA_PHASE_START_GRAPH);
		near = vamana_join_leaves(builder, 0);
		if (vamana_working_copy_will_do(builder, &near))
			return near;
		vamana_return_to(builder->back_end, loans);
	}
}

static void
link_routers(VamanaBuilder *builder)
{
	uint32_t loans = builder->back_end->loan_count;

	for (uint32_t level = builder->level_count - 1; level > 0; level--)
	{
		VamanaNear near = vamana_join_leaves(builder, level);

		vamana_descend(builder, level, &near);
		vamana_link(builder, level, &near);
		vamana_repair(builder, level);
		vamana_return_to(builder->back_end, loans);
	}
}

bool
vamana_builder_run(VamanaBuilder *builder, const VamanaProgress *progress,
				   VamanaBuildSummary *summary, VamanaFault *fault)
{
	VamanaNear near;
	uint32_t loans;

	if (builder->rows == 0 || builder->level_count > 0)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE, "A build runs once, on one row or more.");
	builder->progress = progress;
	prepare(builder);
	if (!outcome(builder, fault))
		return false;

	loans = builder->back_end->loan_count;
	near = start_graph(builder);
	begin_phase(builder, VAMANA_PHASE_DESCENT);
	vamana_descend(builder, 0, &near);
	begin_phase(builder, VAMANA_PHASE_VAMANA);
	link_routers(builder);
	vamana_link(builder, 0, &near);
	begin_phase(builder, VAMANA_PHASE_REPAIR);
	vamana_repair(builder, 0);
	begin_phase(builder, VAMANA_PHASE_ARRANGE);
	vamana_choose_centres(builder, &near);
	vamana_return_to(builder->back_end, loans);
	vamana_arrange(builder);
	catch_up(builder);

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
vamana_builder_centres(VamanaBuilder *builder, uint32_t first, uint32_t count, float *centres,
					   VamanaFault *fault)
{
	if (!check_range(first, count, builder->summary.centres, fault))
		return false;
	vamana_emit_centres(builder, first, count, centres);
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
