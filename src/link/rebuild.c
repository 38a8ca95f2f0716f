/*
 * Making a job's graph afresh in the engine, as a build does, and writing it over the old edges.
 *
 * The engine gets the points that the codes stand for, so the table is seldom read.  It also codes
 * each point from centres of its own.  If that shows stored codes to be coarse, it runs a second
 * time with those rows' exact points, and they take its codes.  A code from the origin counts as
 * coarse from the start.  A run with no exact points can leave them rotated, as the codes are.
 *
 * Nodes are written in the members' order.  Pending nodes come first, so that no new edge leads to
 * a node without edges.  The oldest segment comes next, and the others are searched by their own
 * graphs until it leads to their nodes.  Old and new edges are both good, so any mix can be
 * searched.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "storage/ipc.h"

#include "client/build_engine.h"
#include "client/progress.h"
#include "core/space.h"
#include "link/give_way.h"
#include "link/job.h"
#include "pg/compat.h"
#include "storage/centre.h"
#include "storage/change.h"
#include "storage/options.h"
#include "storage/patch.h"
#include "wire/audit.h"

/* Work in the background takes one in this many of the cores. */
#define BACKGROUND_SHARE 4

/* Up to this many vertices for each thread, the CPU is done before the GPU has opened. */
#define CPU_VERTICES_PER_THREAD 2048

/* A code is coarse if the engine's centre is this many times nearer to its point than its own. */
#define LEAST_RECODING_GAIN 2.0

/* The engine runs again only if at least one vertex in this many is coarse. */
#define LEAST_COARSE_SHARE 1024

/* Each centre costs a scan a rotation.  Past twice the engine's and this many, all are replaced. */
#define SPARE_CENTRES 4

typedef struct Rebuild
{
	VamanaJob *job;
	VamanaEngine engine;
	VamanaLayout layout; /* of the engine's records, which have no filter values */
	VamanaBuildSummary summary;
	char *records; /* a slot's, in memory that the engine cannot change */
	float *scratch;

	/* By the engine's numbers. */
	uint32 *nodes;
	uint32 *centres; /* their numbers in the index, or VAMANA_NONE for one that is not wanted */

	/* If `base` is set, points are sent less that centre, and rotated.  So is the last centre met.
	 */
	float *base;
	float *rotated;
	uint32 rotated_centre;

	bool replaces_centres;
	uint32 coarse_count;
} Rebuild;

static VamanaMember *
member_of(const Rebuild *rebuild, uint32 number)
{
	return &rebuild->job->members[rebuild->job->kept[number]];
}

static VamanaNode *
record_at(const Rebuild *rebuild, uint32 place)
{
	return (VamanaNode *) (rebuild->records + place * vamana_node_size(&rebuild->layout));
}

/* What the engine takes for a vertex's row, and sorts it by. */
static uint64
row_of_number(uint32 number)
{
	return (uint64) number << 16 | 1;
}

static bool
connection_failed(Rebuild *rebuild)
{
	return vamana_engine_fail(&rebuild->engine, &rebuild->engine.connection.fault);
}

/*
 * Rotating a point back takes a third of a job's time, and changes no distance.  Return the centre
 * about which the points may stay rotated, or NULL.
 */
static float *
choose_base(const Rebuild *rebuild)
{
	const VamanaJob *job = rebuild->job;
	VamanaStore *store = &job->linker->graph->store;
	uint32 dims = rebuild->layout.dims;
	float least_radius = FLT_MAX;
	float *base = NULL;

	if (!vamana_layout_rotates(&rebuild->layout) || vamana_padded_dims(&rebuild->layout) != dims)
		return NULL;
	for (uint32 number = 0; number < vamana_kept_vertices(job); number++)
	{
		const VamanaMember *member = member_of(rebuild, number);

		if (member->is_coarse || member->is_at_origin ||
			member->radius > FLT_MAX / (4 * VAMANA_FARTHEST_CENTRE))
			return NULL;
		least_radius = Min(least_radius, member->radius);
	}
	for (uint32 slot = 0; slot < 1U << job->centres.bits; slot++)
	{
		const float *centre;

		if (job->centres.slots[slot] == VAMANA_NONE)
			continue;
		centre = store->centre(store, job->centres.slots[slot]);
		if (base == NULL)
			base = memcpy(palloc(dims * sizeof(float)), centre, dims * sizeof(float));
		if (sqrt(vamana_point_distance(base, centre, dims)) > VAMANA_FARTHEST_CENTRE * least_radius)
			return NULL;
	}
	return base;
}

static void
form_rotated_point(Rebuild *rebuild, const VamanaCode *code, float *restrict point)
{
	VamanaStore *store = &rebuild->job->linker->graph->store;
	float *restrict centre = rebuild->rotated;
	size_t dims = rebuild->layout.dims;
	float scale = code->scale;

	if (code->centre != rebuild->rotated_centre)
	{
		double unit = vamana_rotated_difference(
			&store->rotation, store->centre(store, code->centre), rebuild->base, centre);

		for (size_t i = 0; i < dims; i++)
			centre[i] = (float) (centre[i] * unit);
		rebuild->rotated_centre = code->centre;
	}
	vamana_unpack(&rebuild->layout, code, rebuild->scratch);
	for (size_t i = 0; i < dims; i++)
		point[i] = centre[i] + scale * rebuild->scratch[i];
}

/* A member that is to be exact stays so only while its row can be read. */
static VamanaRowTag
form_row(Rebuild *rebuild, uint32 number, float *point)
{
	VamanaJob *job = rebuild->job;
	VamanaStore *store = &job->linker->graph->store;
	VamanaMember *member = member_of(rebuild, number);
	VamanaRowTag tag = {.row = row_of_number(number)};
	VamanaRecordRoom record;
	const VamanaCode *code = &record.node.code;

	store->read(store, &member->node, 1, vamana_filters_offset(&rebuild->layout), &record.node);
	member->is_exact = member->is_exact && vamana_table_point(job, member->node, point);
	if (rebuild->base)
		form_rotated_point(rebuild, code, point);
	else if (!member->is_exact)
		vamana_read_point(store, code, rebuild->scratch, point);
	tag.length = code->length;
	for (uint32 above = member->above; above != VAMANA_NONE; above = job->members[above].above)
		tag.top_level++;
	return tag;
}

/* Points that are stored whole need no mean, but the engine still checks its room for them. */
static bool
send_sample(Rebuild *rebuild)
{
	VamanaBuildConnection *connection = &rebuild->engine.connection;
	uint64 vertices = vamana_kept_vertices(rebuild->job);
	uint32 most = vamana_layout_is_exact(&rebuild->layout) ? 0 : VAMANA_SAMPLE_POINTS;
	uint32 count = Min(vertices, Min(vamana_slot_rows(&rebuild->layout), most));
	float *point = (float *) vamana_connection_next_slot(connection);

	for (uint32 i = 0; i < count; i++, point += vamana_row_floats(&rebuild->layout))
		(void) form_row(rebuild, i * vertices / count, point);
	return vamana_connection_request(connection, VAMANA_BUILD_SAMPLE, vertices, count) ||
		   connection_failed(rebuild);
}

static bool
send_points(Rebuild *rebuild)
{
	VamanaBuildConnection *connection = &rebuild->engine.connection;
	uint32 vertices = vamana_kept_vertices(rebuild->job);
	uint32 per_slot = vamana_slot_rows(&rebuild->layout);
	VamanaRingBatch batch;

	rebuild->base = choose_base(rebuild);
	rebuild->rotated_centre = VAMANA_NONE;
	for (uint32 number = 0; number < vertices; number++)
		member_of(rebuild, number)->is_exact = member_of(rebuild, number)->is_coarse;
	if (!send_sample(rebuild))
		return false;
	for (uint32 first = 0; first < vertices; first += per_slot)
	{
		char *slot = vamana_connection_next_slot(connection);
		uint32 count = Min(per_slot, vertices - first);

		for (uint32 i = 0; i < count; i++)
			vamana_slot_tags(&rebuild->layout, slot)[i] =
				form_row(rebuild, first + i,
						 (float *) slot + (Size) i * vamana_row_floats(&rebuild->layout));
		vamana_give_way();
		vamana_report_stage(VAMANA_STAGE_READ, first + count, vertices);

		if (!vamana_connection_request(connection, VAMANA_BUILD_ROWS, 0, count))
			return connection_failed(rebuild);
		while (vamana_connection_pending(connection) >
			   (first + count < vertices ? VAMANA_RING_SLOTS - 1 : 0))
			if (!vamana_engine_await_open(&rebuild->engine) ||
				!vamana_connection_await(connection, &batch))
				return connection_failed(rebuild);
	}
	return true;
}

static void
report_phase(VamanaPhase phase, uint64 done, uint64 total)
{
	vamana_give_way();
	vamana_report_phase(phase, done, total);
}

static bool
form_again(void *context, uint64 row, float *point)
{
	Rebuild *rebuild = context;

	if (row >> 16 >= vamana_kept_vertices(rebuild->job))
		return false;
	(void) form_row(rebuild, row >> 16, point);
	return true;
}

static bool
send_wanted(Rebuild *rebuild)
{
	uint32 wanted = rebuild->summary.wanted;
	uint32 per_slot = vamana_slot_rows(&rebuild->layout);

	for (uint32 first = 0; first < wanted; first += per_slot)
	{
		vamana_give_way();
		if (!vamana_connection_give(&rebuild->engine.connection, &rebuild->layout, first,
									Min(per_slot, wanted - first), form_again, rebuild))
			return connection_failed(rebuild);
	}
	return true;
}

static bool
build_graph(Rebuild *rebuild)
{
	VamanaJob *job = rebuild->job;
	bool is_sent;

	if (!vamana_engine_start(&rebuild->engine))
		return false;
	rebuild->engine.connection.poll = vamana_give_way;
	is_sent = send_points(rebuild);
	for (;;)
	{
		vamana_table_close(job);
		if (!is_sent || !vamana_engine_run(&rebuild->engine, vamana_kept_vertices(job),
										   report_phase, &rebuild->summary))
			return false;
		if (rebuild->summary.wanted == 0)
			return vamana_audit_levels(&rebuild->summary, job->level_starts,
									   &rebuild->engine.connection.fault) ||
				   connection_failed(rebuild);
		is_sent = send_wanted(rebuild);
	}
}

/* Fetch and check the engine's first `count` records, and pass them to `take` a slot at a time. */
static bool
fetch_records(Rebuild *rebuild, uint32 count,
			  void (*take)(Rebuild *rebuild, uint32 first, uint32 count))
{
	VamanaBuildConnection *connection = &rebuild->engine.connection;
	Size size = vamana_node_size(&rebuild->layout);
	uint32 per_slot = VAMANA_SLOT_BYTES / size;
	VamanaRingBatch batch;

	for (uint64 requested = 0; requested < count || vamana_connection_pending(connection) > 0;)
	{
		for (; requested < count && vamana_connection_pending(connection) < VAMANA_RING_SLOTS;
			 requested += per_slot)
			if (!vamana_connection_request(connection, VAMANA_BUILD_NODES, requested,
										   Min(per_slot, count - requested)))
				return connection_failed(rebuild);
		if (!vamana_connection_await(connection, &batch))
			return connection_failed(rebuild);
		memcpy(rebuild->records, vamana_ring_slot(connection->ring.base, batch.slot),
			   batch.count * size);
		for (uint32 i = 0; i < batch.count; i++)
			if (!vamana_audit_kept_node(&rebuild->layout, &rebuild->summary,
										rebuild->job->level_starts, batch.first + i,
										record_at(rebuild, i), &connection->fault))
				return connection_failed(rebuild);
		vamana_give_way();
		take(rebuild, batch.first, batch.count);
	}
	return true;
}

/* Decide which exact vertices take the engine's codes, and which others should be exact. */
static void
compare_codes(Rebuild *rebuild, uint32 first, uint32 count)
{
	VamanaMember *members = rebuild->job->members;

	for (uint32 i = 0; i < count; i++)
	{
		VamanaMember *member = member_of(rebuild, first + i);
		const VamanaCode *code = &record_at(rebuild, i)->code;
		double tolerance = member->is_at_origin ? LEAST_RECODING_GAIN : 1;
		bool is_recoded = member->is_exact &&
						  (rebuild->replaces_centres || code->radius < tolerance * member->radius);

		if (is_recoded)
			rebuild->centres[code->centre] = VAMANA_ORIGIN;

		/* Where the table cannot be read, at least the later rows are coded from the mean. */
		if (!member->is_exact && member->is_at_origin && code->radius < member->radius &&
			rebuild->job->index->meta.insert_centre == VAMANA_ORIGIN)
			rebuild->centres[0] = VAMANA_ORIGIN;
		for (uint32 place = rebuild->job->kept[first + i]; place != VAMANA_NONE;
			 place = members[place].above)
			members[place].is_recoded = is_recoded;

		if (!member->is_coarse &&
			(rebuild->replaces_centres || LEAST_RECODING_GAIN * code->radius < member->radius))
		{
			member->is_coarse = true;
			rebuild->coarse_count++;
		}
	}
}

/* Whether enough of the vertices that were found coarse have live rows for a second run to pay. */
static bool
is_worth_running_again(Rebuild *rebuild)
{
	uint32 vertices = vamana_kept_vertices(rebuild->job);
	uint32 wanted = 1 + vertices / LEAST_COARSE_SHARE;

	for (uint32 number = 0; number < vertices && wanted > 0 && rebuild->coarse_count >= wanted;
		 number++)
		if (member_of(rebuild, number)->is_coarse && !member_of(rebuild, number)->is_at_origin)
		{
			vamana_give_way();
			wanted -= vamana_table_point(rebuild->job, rebuild->nodes[number], rebuild->scratch);
			rebuild->coarse_count--;
		}
	vamana_table_close(rebuild->job);
	return wanted == 0;
}

/* Store the centres of the recoded vertices.  The first is the mean, from which inserts go on. */
static bool
add_centres(Rebuild *rebuild)
{
	VamanaBuildConnection *connection = &rebuild->engine.connection;
	VamanaIndex *index = rebuild->job->index;
	uint32 dims = rebuild->layout.dims;
	VamanaMetaChange change;
	VamanaRingBatch batch;

	for (uint32 centre = 0; centre < rebuild->summary.centres; centre++)
	{
		if (rebuild->centres[centre] == VAMANA_NONE)
			continue;
		if (!vamana_connection_request(connection, VAMANA_BUILD_CENTRES, centre, 1) ||
			!vamana_connection_await(connection, &batch))
			return connection_failed(rebuild);
		memcpy(rebuild->scratch, vamana_ring_slot(connection->ring.base, batch.slot),
			   dims * sizeof(float));
		if (!vamana_audit_centres(rebuild->scratch, dims, &connection->fault))
			return connection_failed(rebuild);
		if (vamana_squared_length(rebuild->scratch, dims) > 0)
			rebuild->centres[centre] = vamana_centre_add(index, rebuild->scratch);
	}
	if (rebuild->centres[0] != VAMANA_NONE)
	{
		vamana_meta_begin(index, &change)->insert_centre = rebuild->centres[0];
		vamana_meta_end(index, &change);
	}
	return true;
}

/* Give a record, whose edges are the index's nodes by now, an edge to the member's joiner. */
static void
lead_to_joiner(const VamanaLayout *layout, VamanaMember *member, VamanaNode *built)
{
	uint32 *edges = vamana_node_edges(layout, built);

	if (built->edge_count == layout->degree)
		member->displaced = edges[--built->edge_count];
	edges[built->edge_count++] = member->joiner;
}

/* A node that has died since it was listed takes its edges too, since others lead to it. */
static void
write_node(const Rebuild *rebuild, VamanaPatch *patch, uint32 number, VamanaNode *built)
{
	VamanaIndex *index = rebuild->job->index;
	const VamanaLayout *layout = &index->meta.layout;
	const VamanaNode *stored =
		vamana_page_checked_node(index, BufferGetPage(patch->buffer), rebuild->nodes[number]);
	uint32 *edges = vamana_node_edges(&rebuild->layout, built);

	for (uint32 i = 0; i < built->edge_count; i++)
		edges[i] = rebuild->nodes[edges[i]];
	if (member_of(rebuild, number)->joiner != VAMANA_NONE)
		lead_to_joiner(&rebuild->layout, member_of(rebuild, number), built);
	built->flags = stored->flags & ~VAMANA_DIGEST_FLAG;
	vamana_patch_put(patch, &stored->flags, &built->flags,
					 offsetof(VamanaNode, version) - offsetof(VamanaNode, flags));
	vamana_patch_put(patch, vamana_node_edges(layout, stored), edges,
					 layout->degree * sizeof(uint32));
	if (member_of(rebuild, number)->is_recoded)
	{
		built->code.centre = rebuild->centres[built->code.centre];
		vamana_patch_put(patch, &stored->code, &built->code,
						 sizeof(VamanaCode) + vamana_code_bytes(layout));
	}
}

static void
write_nodes(Rebuild *rebuild, uint32 first, uint32 count)
{
	VamanaIndex *index = rebuild->job->index;
	const uint32 *nodes = rebuild->nodes + first;
	VamanaPatch patch;

	for (uint32 i = 0; i < count;)
	{
		BlockNumber block = vamana_node_block(index, nodes[i]);

		vamana_give_way();
		vamana_patch_begin(&patch,
						   vamana_page_read(index, block, VAMANA_NODE_PAGE, BUFFER_LOCK_EXCLUSIVE));
		for (; i < count && vamana_node_block(index, nodes[i]) == block; i++)
			write_node(rebuild, &patch, first + i, record_at(rebuild, i));
		vamana_patch_end(&patch, index->rel);
		UnlockReleaseBuffer(patch.buffer);
	}
	vamana_report_stage(VAMANA_STAGE_WRITE, first + count, rebuild->summary.nodes);
}

static bool
write_graph(Rebuild *rebuild)
{
	vamana_job_claim(rebuild->job);
	return fetch_records(rebuild, rebuild->summary.nodes, write_nodes);
}

typedef enum Outcome
{
	OUTCOME_FAILED,
	OUTCOME_COARSE, /* nothing was written, and the engine is to run again */
	OUTCOME_WRITTEN
} Outcome;

/* Whether the job may add centres.  A mean of fewer points would be a poor one. */
static bool
may_recode(const VamanaJob *job)
{
	return vamana_centres_change(job->index) &&
		   vamana_kept_vertices(job) >= VAMANA_SAMPLED_NEIGHBOURS;
}

static Outcome
run_engine(Rebuild *rebuild, bool is_last)
{
	const VamanaJob *job = rebuild->job;
	bool is_written;

	if (!build_graph(rebuild))
		return OUTCOME_FAILED;
	if (!may_recode(job))
		return write_graph(rebuild) ? OUTCOME_WRITTEN : OUTCOME_FAILED;

	rebuild->centres =
		MemoryContextAllocHuge(CurrentMemoryContext, rebuild->summary.centres * sizeof(uint32));
	memset(rebuild->centres, 0xFF, rebuild->summary.centres * sizeof(uint32));
	rebuild->replaces_centres |=
		!is_last && job->centres.count > 2 * rebuild->summary.centres + SPARE_CENTRES;
	if (!fetch_records(rebuild, vamana_kept_vertices(job), compare_codes))
		return OUTCOME_FAILED;
	if (!is_last && is_worth_running_again(rebuild))
		return OUTCOME_COARSE;

	vamana_enter_recoding(job->index);
	is_written = add_centres(rebuild) && write_graph(rebuild);
	vamana_leave_recoding(job->index);
	return is_written ? OUTCOME_WRITTEN : OUTCOME_FAILED;
}

static void
stop_engine(int code, Datum engine)
{
	vamana_engine_stop((VamanaEngine *) DatumGetPointer(engine));
}

static Outcome
attempt(Rebuild *rebuild, const VamanaBuildPlan *plan, VamanaPlacement placement, bool is_last)
{
	VamanaEngine *engine = &rebuild->engine;
	Outcome outcome;

	vamana_engine_init_for_linking(
		engine, pstrdup(RelationGetRelationName(rebuild->job->index->rel)), plan, placement);
	PG_ENSURE_ERROR_CLEANUP(stop_engine, PointerGetDatum(engine));
	outcome = run_engine(rebuild, is_last);
	PG_END_ENSURE_ERROR_CLEANUP(stop_engine, PointerGetDatum(engine));
	vamana_engine_stop(engine);
	vamana_gpu_lock_release(&engine->gpu_lock);
	return outcome;
}

static VamanaBuildPlan
make_plan(const Rebuild *rebuild)
{
	VamanaOptions options = vamana_options_of(rebuild->job->index->rel);
	int threads = vamana_build_threads ? vamana_build_threads : vamana_usable_cores();

	if (vamana_is_link_worker() || vamana_is_autovacuum())
		threads = Max(threads / BACKGROUND_SHARE, 1);
	return (VamanaBuildPlan){.layout = rebuild->layout,
							 .expected_rows = vamana_kept_vertices(rebuild->job),
							 .threads = threads,
							 .list_size = options.build_list_size,
							 .alpha = (float) options.alpha,
							 .passes = (float) options.passes,
							 .keeps_vertices = true};
}

static VamanaPlacement
first_placement(const VamanaBuildPlan *plan)
{
	bool is_small = plan->expected_rows <= (uint64) plan->threads * CPU_VERTICES_PER_THREAD;

	return vamana_build_device == VAMANA_CHOICE_CPU ||
				   (vamana_build_device == VAMANA_CHOICE_AUTO && is_small)
			   ? VAMANA_ON_CPU
			   : VAMANA_ON_SHARED_GPU;
}

bool
vamana_rebuild_graph(VamanaJob *job, VamanaEntry *entry)
{
	Rebuild *rebuild = palloc0(sizeof(Rebuild));
	uint32 count = job->level_starts[VAMANA_MAX_LEVEL + 1];
	Outcome outcome = OUTCOME_FAILED;
	VamanaPlacement placement;
	VamanaBuildPlan plan;

	rebuild->job = job;
	rebuild->layout = job->index->meta.layout;
	rebuild->layout.filter_bytes = 0;
	rebuild->records = palloc(VAMANA_SLOT_BYTES);
	rebuild->scratch = palloc(vamana_padded_dims(&rebuild->layout) * sizeof(float));
	rebuild->rotated = palloc(vamana_padded_dims(&rebuild->layout) * sizeof(float));
	rebuild->nodes = MemoryContextAllocHuge(CurrentMemoryContext, (Size) count * sizeof(uint32));
	for (uint32 number = 0; number < count; number++)
	{
		VamanaMember *member = member_of(rebuild, number);

		rebuild->nodes[number] = member->node;
		member->is_coarse = member->is_at_origin && may_recode(job);
	}

	plan = make_plan(rebuild);
	placement = first_placement(&plan);
	for (bool is_last = false; outcome != OUTCOME_WRITTEN; is_last |= outcome == OUTCOME_COARSE)
	{
		if (placement == VAMANA_NOWHERE)
			return false;
		outcome = attempt(rebuild, &plan, placement, is_last);
		placement = rebuild->engine.placement;
	}
	elog(DEBUG1, "linked %u vertices on the %s", vamana_kept_vertices(job),
		 rebuild->engine.contact.on_gpu ? "GPU" : "CPU");
	*entry = (VamanaEntry){rebuild->nodes[rebuild->summary.entry], rebuild->summary.entry_level};
	return true;
}
