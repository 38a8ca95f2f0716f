/*
 * CREATE INDEX, in three stages.  collect.c sends the table's points to the engine, which encodes
 * them by RaBitQ.  The engine builds their graph by nn-descent and Vamana, and reread.c sends again
 * those that need more precision.  load.c writes its records to pages.  A table of few rows must
 * not need an engine, so they are inserted and linked.
 *
 * If the GPU fails at any stage, the index may be emptied and everything done again: with the GPU
 * to itself, or on the CPU.  docs/internals/engine.md has the rest.
 */
#include "postgres.h"

#include "catalog/storage.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "create/collect.h"
#include "create/create.h"
#include "create/load.h"
#include "create/reread.h"
#include "create/sample.h"
#include "client/progress.h"
#include "filter/tree.h"
#include "insert/insert.h"
#include "link/calibrate.h"
#include "link/link.h"
#include "storage/options.h"

/* Advice about settings is a notice from this many bytes of points, whose scan takes a while. */
#define LARGE_TABLE_BYTES ((uint64) 1 << 30)

/* More would only wait for the slowest query of each round. */
#define MOST_CALIBRATING_WORKERS 8

/* The seconds since *mark, which becomes now. */
static double
lap(TimestampTz *mark)
{
	TimestampTz start = *mark;

	*mark = GetCurrentTimestamp();
	return (double) (*mark - start) / USECS_PER_SEC;
}

/* The seconds spent waiting for the engine since the last call. */
static double
take_wait(VamanaBuild *build)
{
	double seconds = build->engine.connection.seconds_waited;

	build->engine.connection.seconds_waited = 0;
	return seconds;
}

static int
advice_level(const VamanaBuild *build, const VamanaRowSum *sent)
{
	uint64 bytes = sent->count * vamana_row_floats(&build->index.meta.layout) * sizeof(float);

	return bytes >= LARGE_TABLE_BYTES ? NOTICE : DEBUG1;
}

static void
advise_on_memory(const VamanaBuild *build, const VamanaRowSum *sent, uint32 shards)
{
	if (shards == 0)
		return;
	ereport(advice_level(build, sent),
			(errmsg("index \"%s\" did not fit in GPU memory", build->engine.index_name),
			 errdetail_plural("Its graph was built in %u shard.",
							  "Its graph was built in %u shards.", shards, shards),
			 vamana_gpu_memory_limit > 0
				 ? errhint("Raise vamana_gpu.gpu_memory_limit to build it faster.")
				 : errhint("Free memory on the GPU to build it faster.")));
}

static void
advise_on_workers(const VamanaBuild *build, const VamanaCollection *collection)
{
	int wanted = collection->workers_wanted;

	if (collection->workers >= wanted)
		return;
	ereport(
		advice_level(build, &collection->sent),
		(errmsg("the scan for index \"%s\" had %d of the %d parallel workers that it could use",
				build->engine.index_name, collection->workers, wanted),
		 collection->workers == max_parallel_maintenance_workers
			 ? errhint("Raise max_parallel_maintenance_workers to build it faster.")
			 : errhint("Raise max_parallel_workers and max_worker_processes to build it faster.")));
}

static void
insert_rows(const VamanaBuild *build, List *rows)
{
	VamanaInserter *inserter = vamana_inserter_create(build->index.rel);
	ListCell *cell;

	foreach (cell, rows)
	{
		const VamanaHeldRow *row = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		vamana_report_stage(VAMANA_STAGE_INSERT, foreach_current_index(cell), list_length(rows));
		vamana_insert_point(inserter, row->point, row->tag.length, row->tag.row,
							(uint32 *) vamana_row_filters(&build->index.meta.layout, row->point));
	}
	vamana_flush(build->index.rel);
}

static void
run_sample(VamanaParticipant *participant)
{
	vamana_sample_run(participant->job, participant->index);
}

void
vamana_calibrate_worker(dsm_segment *segment, shm_toc *toc)
{
	vamana_parallel_work(toc, false, run_sample);
}

/* A GPU takes a while to close, and the workers use that time. */
static void
stop_engine_and_calibrate(VamanaBuild *build, TimestampTz *mark)
{
	bool is_due = vamana_calibration_is_due(&build->index.meta);
	int wanted =
		is_due ? vamana_parallel_wanted(build->heap, vamana_index_blocks(&build->index)) : 0;
	VamanaParallel parallel;
	int workers;

	vamana_parallel_create(&parallel, build, "vamana_calibrate_worker",
						   Min(wanted, MOST_CALIBRATING_WORKERS), vamana_sample_size());
	vamana_sample_init(parallel.leader.job);
	workers = vamana_parallel_launch(&parallel);
	vamana_engine_stop(&build->engine);
	vamana_gpu_lock_release(&build->engine.gpu_lock);
	elog(DEBUG1, "stopping the engine took %.3f s", lap(mark));

	run_sample(&parallel.leader);
	(void) vamana_parallel_finish(&parallel);
	vamana_sample_store(parallel.leader.job, &build->index);
	vamana_parallel_destroy(&parallel);
	elog(DEBUG1, "calibrating took %.3f s more (%d workers)", lap(mark), workers);
}

static bool
build_graph(VamanaBuild *build, const VamanaRowSum *sent, TimestampTz *mark)
{
	VamanaBuildSummary summary;
	int workers;

	do
		if (!vamana_engine_run(&build->engine, sent->count, vamana_report_phase, &summary) ||
			(summary.wanted > 0 && !vamana_reread(build, summary.wanted)))
			return false;
	while (summary.wanted > 0);
	for (int phase = 0; phase < VAMANA_PHASE_COUNT; phase++)
		elog(DEBUG1, "%s took %.3f s", vamana_build_phase_name(VAMANA_STAGE_ENGINE + phase),
			 summary.seconds[phase]);
	elog(DEBUG1,
		 "building the graph on the %s took %.3f s (%s, %u nodes, %u centres, %u shards, %u "
		 "windows)",
		 build->engine.contact.on_gpu ? "GPU" : "CPU", lap(mark),
		 vamana_working_type_name(summary.working_type), summary.nodes, summary.centres,
		 summary.shards, summary.windows);
	if (summary.gpu_megabytes > 0)
		elog(DEBUG1, "the build held up to %u MB of GPU memory", summary.gpu_megabytes);
	if (summary.precise > 0)
		elog(DEBUG1, "%u vertices were linked again from their exact points (%s)", summary.precise,
			 vamana_working_type_name(summary.precise_type));
	advise_on_memory(build, sent, summary.shards);
	take_wait(build);

	if (!vamana_load(build, &summary, sent, &workers))
		return false;
	elog(DEBUG1, "writing pages took %.3f s (%d workers, %.3f s waiting for the engine)", lap(mark),
		 workers, take_wait(build));

	stop_engine_and_calibrate(build, mark);
	vamana_trees_build(&build->index);
	if (vamana_tree_count(&build->index) > 0)
		elog(DEBUG1, "building the trees took %.3f s", lap(mark));
	return true;
}

/* Run the three stages once.  Returns false if the engine was given up. */
static bool
run_stages(VamanaBuild *build, IndexBuildResult *result)
{
	TimestampTz mark = GetCurrentTimestamp();
	VamanaCollection collection;
	uint64 points;

	if (!vamana_collect(build, &collection))
		return false;
	points = collection.sent.count + list_length(collection.held);
	result->heap_tuples = collection.heap_rows;
	result->index_tuples = (double) (points + collection.side_list_rows);
	elog(DEBUG1,
		 "scanning table took %.3f s (%.0f rows, %d workers, %.3f s waiting for the engine)",
		 lap(&mark), result->index_tuples, collection.workers, take_wait(build));
	advise_on_workers(build, &collection);

	if (collection.held != NIL)
	{
		insert_rows(build, collection.held);
		elog(DEBUG1, "inserting rows took %.3f s", lap(&mark));
	}
	return collection.sent.count == 0 || build_graph(build, &collection.sent, &mark);
}

static VamanaBuildPlan
make_plan(const VamanaBuild *build)
{
	VamanaOptions options = vamana_options_of(build->index.rel);
	BlockNumber pages;
	double rows;
	double all_visible;

	estimate_rel_size(build->heap, NULL, &pages, &rows, &all_visible);
	return (VamanaBuildPlan){.layout = build->index.meta.layout,
							 .expected_rows = (uint64) Min(Max(rows, 0), PG_UINT32_MAX),
							 .list_size = options.build_list_size,
							 .alpha = (float) options.alpha,
							 .passes = (float) options.passes};
}

static void
stop_engine(int code, Datum engine)
{
	vamana_engine_stop((VamanaEngine *) DatumGetPointer(engine));
}

/* Fill the empty index.  Returns false if the build must start again, at engine.placement. */
static bool
attempt(VamanaBuild *build, Relation rel, VamanaPlacement placement, IndexBuildResult *result)
{
	VamanaBuildPlan plan;
	bool built;

	vamana_index_open(rel, &build->index);
	plan = make_plan(build);
	vamana_engine_init(&build->engine, pstrdup(RelationGetRelationName(rel)), &plan, placement);

	PG_ENSURE_ERROR_CLEANUP(stop_engine, PointerGetDatum(&build->engine));
	built = run_stages(build, result);
	PG_END_ENSURE_ERROR_CLEANUP(stop_engine, PointerGetDatum(&build->engine));
	vamana_engine_stop(&build->engine);
	vamana_gpu_lock_release(&build->engine.gpu_lock);
	return built;
}

static void
create_empty(Relation rel, ForkNumber fork, uint32 usual_terms)
{
	VamanaMeta meta;

	vamana_meta_choose(rel, usual_terms, &meta);
	vamana_meta_create(rel, fork, &meta);
	vamana_trees_create(rel, fork, &meta);
}

static PGAlignedBlock *
copy_pages(Relation rel, BlockNumber count)
{
	PGAlignedBlock *pages = palloc(count * sizeof(PGAlignedBlock));
	VamanaIndex index;

	vamana_index_open(rel, &index);
	for (BlockNumber block = 0; block < count; block++)
		(void) vamana_page_copy(&index, block, pages[block].data);
	return pages;
}

/*
 * Undo a failed attempt, given the pages of the empty index.  Only an AccessExclusiveLock makes it
 * safe to truncate, and under CONCURRENTLY that would stop every query of the table.  There the
 * added pages are blanked instead: the next attempt uses them, and VACUUM finds any that it leaves.
 */
static void
empty_again(VamanaBuild *build, const PGAlignedBlock *empty_pages)
{
	static const PGAlignedBlock blank;
	Relation rel = build->index.rel;

	if (!build->info->ii_Concurrent)
		RelationTruncate(rel, build->blank_first);
	build->blank_end = RelationGetNumberOfBlocks(rel);
	for (BlockNumber block = 0; block < build->blank_end; block++)
		vamana_page_write(rel, block, block < build->blank_first ? &empty_pages[block] : &blank);
}

IndexBuildResult *
vamana_build(Relation heap, Relation rel, IndexInfo *info)
{
	IndexBuildResult *result = palloc0(sizeof(IndexBuildResult));
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu build", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);
	VamanaBuild *build = palloc0(sizeof(VamanaBuild));
	VamanaPlacement placement =
		vamana_build_device == VAMANA_CHOICE_CPU ? VAMANA_ON_CPU : VAMANA_ON_SHARED_GPU;
	const PGAlignedBlock *empty_pages;

	if (RelationGetNumberOfBlocks(rel) != 0)
		elog(ERROR, "index \"%s\" already contains data", RelationGetRelationName(rel));
	build->heap = heap;
	build->info = info;
	create_empty(rel, MAIN_FORKNUM, vamana_sample_terms(heap, rel, info));
	build->blank_first = build->blank_end = RelationGetNumberOfBlocks(rel);
	empty_pages = copy_pages(rel, build->blank_first);

	/* On the CPU there is nothing to fall back to, so an attempt succeeds or raises an error. */
	while (!attempt(build, rel, placement, result))
	{
		empty_again(build, empty_pages);
		placement = build->engine.placement;
	}
	vamana_note_cleaned(&build->index, result->heap_tuples);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(context);
	return result;
}

void
vamana_build_empty(Relation rel)
{
	create_empty(rel, INIT_FORKNUM, 0);
}
