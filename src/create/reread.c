/*
 * Each participant claims batches of the wanted rows, and fetches them by TID.  A row that has died
 * to every snapshot since the scan is left out, since its TOAST may be gone.  The engine knows a
 * row's point by its digest, so it ignores whatever else comes in that row's place.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "client/progress.h"
#include "core/space.h"
#include "create/reread.h"
#include "heap/rows.h"

/* Each worker takes one of the engine's connections for good. */
#define MAX_WORKERS 7

typedef struct Job
{
	uint32 wanted;
	pg_atomic_uint64 claimed;
} Job;

typedef struct Reader
{
	const VamanaIndex *index;
	VamanaRows *rows;
	SnapshotData snapshot; /* that of rows */
	GlobalVisState *horizon;
	BlockNumber blocks;
} Reader;

/*
 * Find the row's live version, or else a deleted one that an old snapshot may see.  The scan
 * skipped the earlier versions of a HOT chain, on which the index's expression might fail.
 */
static bool
find_version(Reader *reader, uint64 row)
{
	InitDirtySnapshot(reader->snapshot);
	if (vamana_rows_visible(reader->rows, row))
		return true;
	InitNonVacuumableSnapshot(reader->snapshot, reader->horizon);
	return vamana_rows_visible(reader->rows, row) && !vamana_rows_superseded(reader->rows);
}

static bool
read_point(void *context, uint64 row, float *point)
{
	Reader *reader = context;
	Datum value;
	float length;

	if (row >> 16 >= reader->blocks || !OffsetNumberIsValid((OffsetNumber) row))
		return false;
	if (find_version(reader, row) && vamana_rows_value(reader->rows, &value))
		(void) vamana_place(&reader->index->meta.layout,
							vamana_rows_floats(reader->rows, reader->index, value), point, &length);
	return true;
}

static void
give_points(VamanaParticipant *participant)
{
	Job *job = participant->job;
	const VamanaLayout *layout = &participant->index->meta.layout;
	uint32 batch = vamana_slot_rows(layout);
	Reader reader = {.index = participant->index,
					 .horizon = GlobalVisTestFor(participant->heap),
					 .blocks = RelationGetNumberOfBlocks(participant->heap)};
	uint64 first;

	InitDirtySnapshot(reader.snapshot);
	reader.rows =
		vamana_rows_open(participant->index->rel, participant->heap, &reader.snapshot, true);
	while (!vamana_participant_stopped(participant) &&
		   (first = pg_atomic_fetch_add_u64(&job->claimed, batch)) < job->wanted)
	{
		if (participant->engine)
			vamana_report_phase(VAMANA_PHASE_PRECISE, first, job->wanted);
		if (!vamana_connection_give(participant->connection, layout, first,
									Min(job->wanted - first, batch), read_point, &reader))
			vamana_participant_fail(participant);
	}
	vamana_rows_close(reader.rows);
}

void
vamana_reread_worker(dsm_segment *segment, shm_toc *toc)
{
	vamana_parallel_work(toc, true, give_points);
}

bool
vamana_reread(VamanaBuild *build, uint32 wanted)
{
	uint32 further_batches = (wanted - 1) / vamana_slot_rows(&build->index.meta.layout);
	int workers = vamana_expressions_are_parallel_safe(build)
					  ? vamana_parallel_wanted(build->heap, wanted)
					  : 0;
	VamanaParallel parallel;
	Job *job;
	bool finished;

	vamana_parallel_create(&parallel, build, "vamana_reread_worker",
						   (int) Min((uint32) Min(workers, MAX_WORKERS), further_batches),
						   sizeof(Job));
	job = parallel.leader.job;
	job->wanted = wanted;
	pg_atomic_init_u64(&job->claimed, 0);
	(void) vamana_parallel_launch(&parallel);
	give_points(&parallel.leader);
	finished = vamana_parallel_finish(&parallel);
	vamana_parallel_destroy(&parallel);
	return finished;
}
