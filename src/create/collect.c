/*
 * A build's table scan.  Each participant writes points to the slots of its own ring, which it
 * shares with the engine.  The leader holds the first points back, since a small table needs no
 * engine.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/index.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/space.h"
#include "create/collect.h"
#include "create/sample.h"
#include "client/progress.h"
#include "pg/compat.h"
#include "pg/toast.h"
#include "storage/side_list.h"
#include "storage/value.h"

/* Up to this many points are inserted one by one, with no engine. */
#define FEW_ROWS 2000

/* What the participants share.  A parallel scan's descriptor follows it. */
typedef struct Job
{
	pg_atomic_uint64 rows_sent; /* so far, for the progress view */
	double heap_rows;
	uint64 side_list_rows;
	VamanaRowSum sent;
	bool broken_hot_chain;
} Job;

#define JOB_SIZE BUFFERALIGN(sizeof(Job))

/* One participant's part of the scan. */
typedef struct Collector
{
	VamanaParticipant *participant;
	const VamanaLayout *layout;
	VamanaToastReader *toast;
	MemoryContext row_context;

	const VamanaPointSample *sample; /* in the leader */
	List *held;
	uint32 slot_rows;
	uint32 filled; /* rows in the ring's next slot */
	VamanaRowSum sent;

	VamanaSideRows side_list[VAMANA_SIDE_LIST_COUNT];
	uint64 side_list_rows;
} Collector;

static ParallelTableScanDesc
job_scan(Job *job)
{
	return (ParallelTableScanDesc) ((char *) job + JOB_SIZE);
}

static void
flush_side_list(Collector *collector, VamanaSideList list)
{
	VamanaSideRows *buffer = &collector->side_list[list];

	if (buffer->count > 0)
		vamana_side_list_add(collector->participant->index, list, buffer);
	collector->side_list_rows += buffer->count;
	buffer->count = 0;
}

static void
add_to_side_list(Collector *collector, VamanaSideList list, const ItemPointerData *tid,
				 const Datum *values, const bool *is_null)
{
	MemoryContext outer = MemoryContextSwitchTo(collector->row_context);

	if (!vamana_side_rows_put(collector->participant->index, &collector->side_list[list], tid,
							  values, is_null))
		flush_side_list(collector, list);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(collector->row_context);
}

/* Send the filled slot to the engine, and wait until it holds at most `may_hold` slots. */
static void
flush_slot(Collector *collector, uint32 may_hold)
{
	VamanaParticipant *participant = collector->participant;
	Job *job = participant->job;
	uint32 count = collector->filled;
	uint64 total = pg_atomic_add_fetch_u64(&job->rows_sent, count);
	VamanaRingBatch batch;

	collector->filled = 0;
	if (participant->engine)
		vamana_report_stage(VAMANA_STAGE_SCAN, total, 0);
	if (count > 0 && !vamana_participant_request(participant, VAMANA_BUILD_ROWS, 0, count))
		return;
	while (vamana_connection_pending(participant->connection) > may_hold &&
		   vamana_participant_await(participant, &batch))
		continue;
}

static float *
next_point(const Collector *collector)
{
	return (float *) vamana_connection_next_slot(collector->participant->connection) +
		   (Size) collector->filled * vamana_row_floats(collector->layout);
}

/* Send the point and the filter bytes that were written at next_point(). */
static void
send_point(Collector *collector, const VamanaRowTag *tag)
{
	char *slot = vamana_connection_next_slot(collector->participant->connection);

	vamana_row_sum_add(&collector->sent, collector->layout, tag->row,
					   vamana_row_filters(collector->layout, next_point(collector)));
	vamana_slot_tags(collector->layout, slot)[collector->filled++] = *tag;
	if (collector->filled == collector->slot_rows)
		flush_slot(collector, VAMANA_RING_SLOTS - 1);
}

static bool
is_holding(const Collector *collector)
{
	return collector->participant->engine &&
		   collector->participant->engine->state == VAMANA_ENGINE_UNSTARTED;
}

static bool
start_engine(VamanaEngine *engine, const VamanaPointSample *sample)
{
	return vamana_engine_start(engine) && vamana_send_sample(engine, sample);
}

/* Keep a point back, until there are enough to start the engine for. */
static void
hold_point(Collector *collector, VamanaHeldRow *row)
{
	VamanaParticipant *participant = collector->participant;
	ListCell *cell;

	collector->held = lappend(collector->held, row);
	if (list_length(collector->held) <= FEW_ROWS &&
		participant->engine->choice != VAMANA_CHOICE_GPU)
		return;

	if (!start_engine(participant->engine, collector->sample))
		vamana_participant_fail(participant);
	foreach (cell, collector->held)
	{
		row = lfirst(cell);
		if (vamana_participant_stopped(participant))
			break;
		memcpy(next_point(collector), row->point,
			   vamana_row_floats(collector->layout) * sizeof(float));
		send_point(collector, &row->tag);
	}
	list_free_deep(collector->held);
	collector->held = NIL;
}

/* Write a row's point and values as the engine takes them.  Returns false if it has no point. */
static bool
form_row(Collector *collector, const Datum *values, const bool *is_null, float *point,
		 float *length)
{
	VamanaIndex *index = collector->participant->index;
	MemoryContext outer = MemoryContextSwitchTo(collector->row_context);
	const float *value = vamana_value_floats(index, vamana_toast_read(collector->toast, values[0]));
	bool placed = vamana_place(collector->layout, value, point, length);

	vamana_values_encode(&index->columns, values, is_null,
						 (uint32 *) vamana_row_filters(collector->layout, point));
	MemoryContextSwitchTo(outer);
	MemoryContextReset(collector->row_context);
	return placed;
}

/* Send a row to the engine, or hold it back.  Returns false for a value that has no point. */
static bool
collect_value(Collector *collector, const Datum *values, const bool *is_null, uint64 row)
{
	VamanaRowTag tag = {.row = row};
	VamanaHeldRow *held;

	if (!is_holding(collector))
	{
		if (!form_row(collector, values, is_null, next_point(collector), &tag.length))
			return false;
		send_point(collector, &tag);
		return true;
	}

	held = palloc(offsetof(VamanaHeldRow, point) +
				  vamana_row_floats(collector->layout) * sizeof(float));
	held->tag = tag;
	if (!form_row(collector, values, is_null, held->point, &held->tag.length))
	{
		pfree(held);
		return false;
	}
	hold_point(collector, held);
	return true;
}

/* The table scan's callback.  The scan cannot be left early, so after a failure it skips rows. */
static void
collect_row(Relation rel, ItemPointer tid, Datum *values, bool *is_null, bool is_alive, void *state)
{
	Collector *collector = state;

	if (vamana_participant_stopped(collector->participant))
		return;
	if (is_null[0])
		add_to_side_list(collector, VAMANA_SIDE_LIST_NULL, tid, values, is_null);
	else if (!collect_value(collector, values, is_null, vamana_tid_to_row(tid)))
		add_to_side_list(collector, VAMANA_SIDE_LIST_ZERO, tid, values, is_null);
}

/* Do one participant's share, and add it to the job.  Returns the points that were held back. */
static List *
scan_table(VamanaParticipant *participant, IndexInfo *info, const VamanaPointSample *sample,
		   bool parallel)
{
	Job *job = participant->job;
	Collector *collector = palloc0(sizeof(Collector));
	TableScanDesc scan =
		parallel ? vamana_beginscan_parallel(participant->heap, job_scan(job)) : NULL;
	double heap_rows;

	collector->participant = participant;
	collector->sample = sample;
	collector->layout = &participant->index->meta.layout;
	collector->slot_rows = vamana_slot_rows(collector->layout);
	collector->toast = vamana_toast_open(participant->heap, true);
	collector->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu row", ALLOCSET_DEFAULT_SIZES);

	heap_rows = table_index_build_scan(participant->heap, participant->index->rel, info, true,
									   participant->engine != NULL, collect_row, collector, scan);
	vamana_toast_close(collector->toast);
	for (int list = 0; list < VAMANA_SIDE_LIST_COUNT; list++)
		flush_side_list(collector, (VamanaSideList) list);
	if (!is_holding(collector) && !vamana_participant_stopped(participant))
		flush_slot(collector, 0);

	vamana_participant_lock(participant);
	job->heap_rows += heap_rows;
	job->side_list_rows += collector->side_list_rows;
	vamana_row_sum_merge(&job->sent, &collector->sent);
	job->broken_hot_chain |= info->ii_BrokenHotChain;
	vamana_participant_unlock(participant);
	return collector->held;
}

static void
scan_in_worker(VamanaParticipant *participant)
{
	IndexInfo *info = BuildIndexInfo(participant->index->rel);

	info->ii_Concurrent = participant->concurrent;
	scan_table(participant, info, NULL, true);
}

void
vamana_collect_worker(dsm_segment *segment, shm_toc *toc)
{
	vamana_parallel_work(toc, true, scan_in_worker);
}

/*
 * The scan's workers.  plan_create_index_workers() will not do: it ignores TOAST, and charges each
 * worker to maintenance_work_mem.
 */
static int
workers_wanted(const VamanaBuild *build)
{
	Relation heap = build->heap;
	uint64 pages = RelationGetNumberOfBlocks(heap);

	if (pages == 0 || build->engine.plan.expected_rows <= FEW_ROWS ||
		!vamana_expressions_are_parallel_safe(build))
		return 0;
	if (OidIsValid(heap->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(heap->rd_rel->reltoastrelid, AccessShareLock);

		pages += RelationGetNumberOfBlocks(toast);
		table_close(toast, AccessShareLock);
	}
	return vamana_parallel_wanted(heap, pages);
}

bool
vamana_collect(VamanaBuild *build, VamanaCollection *collection)
{
	int wanted = workers_wanted(build);
	bool needs_snapshot = wanted > 0 && build->info->ii_Concurrent;
	Snapshot snapshot = SnapshotAny;
	VamanaPointSample sample = {0};
	VamanaParallel parallel;
	Job *job;
	bool finished;

	vamana_report_stage(VAMANA_STAGE_SCAN, 0, 0);
	if (build->engine.plan.expected_rows > FEW_ROWS)
		sample = vamana_sample_points(build);
	if (wanted > 0 && !start_engine(&build->engine, &sample))
		return false;
	if (needs_snapshot)
		snapshot = RegisterSnapshot(GetTransactionSnapshot());

	vamana_parallel_create(&parallel, build, "vamana_collect_worker", wanted,
						   JOB_SIZE + table_parallelscan_estimate(build->heap, snapshot));
	job = parallel.leader.job;
	pg_atomic_init_u64(&job->rows_sent, 0);
	if (parallel.context)
		table_parallelscan_initialize(build->heap, job_scan(job), snapshot);

	collection->workers_wanted = wanted;
	collection->workers = vamana_parallel_launch(&parallel);
	collection->held = scan_table(&parallel.leader, build->info, &sample, parallel.context != NULL);
	finished = vamana_parallel_finish(&parallel);
	collection->heap_rows = job->heap_rows;
	collection->side_list_rows = job->side_list_rows;
	collection->sent = job->sent;
	build->info->ii_BrokenHotChain |= job->broken_hot_chain;

	if (needs_snapshot)
		UnregisterSnapshot(snapshot);
	vamana_parallel_destroy(&parallel);
	return finished;
}
