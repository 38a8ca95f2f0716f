/*
 * Choosing jobs, by the leveled merging of an LSM tree.
 *
 * An edge into a graph rewrites a page of it, so a batch is not inserted into a large graph: it
 * gets a small graph of its own, and scans search each.  A job also takes the newer segments that
 * are not several times larger than what it has.  So there are few segments, and a node's edges are
 * made again only a logarithmic number of times.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/backend_progress.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "client/locks.h"
#include "client/progress.h"
#include "link/calibrate.h"
#include "link/give_way.h"
#include "link/job.h"
#include "link/link.h"
#include "link/postings.h"
#include "link/worker.h"
#include "storage/change.h"
#include "storage/pending.h"

/* A segment stays apart if it has this many times the vertices of the newer ones, and is not small.
 */
#define MERGE_RATIO 4
#define SMALL_SEGMENT 8192

/*
 * A worker's job of pending nodes takes at most this many times as many in all, so that it ends
 * soon.  What more is due becomes a merge, beside which the next rows are linked.
 */
#define MOST_TIMES_PENDING 8

/* The holder of the merge lock leaves at most this many segments, so that others can add theirs. */
#define MOST_CLAIMED (VAMANA_MAX_SEGMENTS / 2)

/* Fewer pending slots than this, where there is no graph yet, are linked without the engine. */
#define LEAST_FOR_ENGINE 32

/* No merge is tried for this long after one has failed. */
#define RETRY_MS 60000

/* Whether an unfinished job has given a segment edges to newer nodes. */
static bool
leads_on(const VamanaSegment *segment)
{
	return segment->claimed_to > segment->last_generation;
}

static bool
is_half_linked(const VamanaMeta *meta)
{
	return meta->segment_count > 0 &&
		   meta->segments[meta->segment_count - 1].claimed_to > meta->linked_generation;
}

/*
 * The first segment of a job that has this many vertices from `end` on, and may have `most` in all.
 * Unless it may take any, it takes a claimed segment only if that leads to its nodes.
 */
static uint32
first_to_take(const VamanaMeta *meta, uint32 end, uint64 vertices, uint64 most, bool takes_any)
{
	for (; end > 0; end--)
	{
		const VamanaSegment *segment = &meta->segments[end - 1];
		bool brings_others = end > 1 && leads_on(segment - 1);

		if (!leads_on(segment) &&
			(segment->vertices > Max(MERGE_RATIO * vertices, SMALL_SEGMENT) ||
			 vertices + segment->vertices > most || (brings_others && most != PG_UINT64_MAX) ||
			 (segment->claimed_to != 0 && !takes_any)))
			break;
		vertices += segment->vertices;
	}
	return end;
}

/* Find the newest run of segments that should be one.  Returns false if there is none. */
static bool
find_merge(const VamanaMeta *meta, uint32 *first, uint32 *end)
{
	TimestampTz now = GetCurrentTimestamp();

	if (meta->merge_failed_at <= now &&
		!TimestampDifferenceExceeds(meta->merge_failed_at, now, RETRY_MS))
		return false;
	for (*end = meta->segment_count; *end > 1; --*end)
	{
		*first =
			first_to_take(meta, *end - 1, meta->segments[*end - 1].vertices, PG_UINT64_MAX, true);
		if (*first < *end - 1)
			return true;
	}
	return false;
}

bool
vamana_linking_is_due(const VamanaMeta *meta)
{
	return meta->pending_slots >= VAMANA_LEAST_BATCH || is_half_linked(meta);
}

bool
vamana_merge_is_due(const VamanaIndex *index)
{
	uint32 first;
	uint32 end;

	if (!find_merge(&index->meta, &first, &end) ||
		!ConditionalLockPage(index->rel, VAMANA_MERGE_LOCK, ExclusiveLock))
		return false;
	UnlockPage(index->rel, VAMANA_MERGE_LOCK, ExclusiveLock);
	return true;
}

static void
await_lock(Relation rel, VamanaLock lock, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_PAGE(tag, rel->rd_lockInfo.lockRelId.dbId, RelationGetRelid(rel), lock);
	vamana_lock_await(&tag, mode, "VamanaGpuLink");
}

bool
vamana_lock_linking(Relation rel, bool waits)
{
	if (waits)
		await_lock(rel, VAMANA_LINK_LOCK, ExclusiveLock);
	return waits || ConditionalLockPage(rel, VAMANA_LINK_LOCK, ExclusiveLock);
}

void
vamana_unlock_linking(Relation rel)
{
	UnlockPage(rel, VAMANA_LINK_LOCK, ExclusiveLock);
}

typedef enum Method
{
	REBUILD,
	REBUILD_AND_KEEP_CLAIM,
	EXTEND
} Method;

/* Do a job, and free its memory.  Returns false if the engine failed. */
static bool
run(const VamanaJob *planned, Method method)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu job", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	bool shows_progress = vamana_progress_begin(planned->index->rel);
	VamanaJob job = *planned;
	bool is_done = true;

	job.linker = vamana_linker_create(planned->index->rel);
	job.index = &job.linker->graph->index;
	job.index->strategy = planned->index->strategy;
	if (method == EXTEND)
		vamana_job_extend(&job);
	else
		is_done = vamana_job_rebuild(&job, method == REBUILD_AND_KEEP_CLAIM);

	if (shows_progress)
		pgstat_progress_end_command();
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	vamana_index_refresh(planned->index);
	return is_done;
}

/* Link all that is pending, in a job of at most `most` vertices if a merge can do the rest. */
static void
link_pending(VamanaIndex *index, bool has_merge_lock, uint64 most)
{
	const VamanaMeta *meta = &index->meta;
	uint32 last = vamana_end_generation(index);
	uint32 first;
	VamanaJob job;

	vamana_post_pending(index, last);
	vamana_index_refresh(index);
	first = first_to_take(meta, meta->segment_count, meta->pending_slots,
						  has_merge_lock ? most : PG_UINT64_MAX, has_merge_lock);
	while (has_merge_lock && first >= MOST_CLAIMED)
		first = first_to_take(meta, first - 1, 0, 0, true);
	vamana_job_init(&job, index, first, meta->segment_count, last);
	if ((meta->segment_count > 0 || meta->pending_slots >= LEAST_FOR_ENGINE) && run(&job, REBUILD))
		return;

	/* One by one, a large graph takes a node as quickly as a small one. */
	first = meta->segment_count;
	if (first > 0 && (has_merge_lock || meta->segments[first - 1].claimed_to == 0))
		first--;
	vamana_job_init(&job, index, first_to_take(meta, first, 0, 0, false), meta->segment_count,
					last);
	(void) run(&job, EXTEND);
}

/* Release the link lock, and let a worker go on: inserts that found it taken have started none. */
static void
hand_over(VamanaIndex *index)
{
	vamana_unlock_linking(index->rel);
	vamana_index_refresh(index);
	if (vamana_linking_is_due(&index->meta))
		(void) vamana_start_worker(index->rel);
}

static void
merge(VamanaIndex *index, uint32 first, uint32 end)
{
	VamanaMetaChange change;
	VamanaJob job;

	vamana_job_init(&job, index, first, end, index->meta.segments[end - 1].last_generation);
	vamana_job_claim(&job);
	hand_over(index);
	if (run(&job, REBUILD))
		return;
	vamana_meta_begin(index, &change)->merge_failed_at = GetCurrentTimestamp();
	vamana_meta_end(index, &change);
}

static uint64
largest_job(VamanaLinkRole role, uint32 pending)
{
	if (role == VAMANA_LINK_PENDING_ALONE)
		return 0;
	return (uint64) MOST_TIMES_PENDING *
		   (role == VAMANA_LINK_ALL ? VAMANA_MOST_PENDING : Max(pending, SMALL_SEGMENT / 2));
}

void
vamana_link(Relation rel, VamanaLinkRole role, BufferAccessStrategy strategy)
{
	bool has_merge_lock = ConditionalLockPage(rel, VAMANA_MERGE_LOCK, ExclusiveLock);
	VamanaIndex index;
	uint32 slots;
	uint32 first;
	uint32 end;

	vamana_index_open(rel, &index);
	index.strategy = strategy;
	slots = index.meta.pending_slots;
	if (slots >= (role == VAMANA_LINK_AS_WORKER ? VAMANA_LEAST_BATCH : 1) ||
		is_half_linked(&index.meta))
		link_pending(&index, has_merge_lock, largest_job(role, slots));

	if (has_merge_lock && role != VAMANA_LINK_PENDING_ALONE &&
		find_merge(&index.meta, &first, &end))
		merge(&index, first, end);
	else if (role == VAMANA_LINK_AS_WORKER)
		vamana_unlock_linking(rel);
	else
		hand_over(&index);
	if (has_merge_lock && role != VAMANA_LINK_PENDING_ALONE)
		vamana_calibrate(&index);
	if (has_merge_lock)
		UnlockPage(rel, VAMANA_MERGE_LOCK, ExclusiveLock);
}

void
vamana_flush(Relation rel)
{
	await_lock(rel, VAMANA_WORKER_LOCK, ShareLock);
	(void) vamana_lock_linking(rel, true);
	UnlockPage(rel, VAMANA_WORKER_LOCK, ShareLock);
	vamana_link(rel, VAMANA_LINK_ALL, NULL);
}

uint32
vamana_claim_segments(VamanaIndex *index)
{
	VamanaMetaChange change;
	VamanaMeta *stored;
	uint32 last;

	await_lock(index->rel, VAMANA_MERGE_LOCK, ExclusiveLock);
	(void) vamana_lock_linking(index->rel, true);
	vamana_index_refresh(index);
	if (index->meta.pending_slots > 0)
		link_pending(index, true, largest_job(VAMANA_LINK_AS_WORKER, index->meta.pending_slots));

	stored = vamana_meta_begin(index, &change);
	last = stored->linked_generation;
	for (uint32 i = 0; i < stored->segment_count; i++)
		stored->segments[i].claimed_to =
			Max(stored->segments[i].claimed_to, stored->segments[i].last_generation);
	vamana_meta_end(index, &change);
	hand_over(index);
	return last;
}

bool
vamana_rebuild_claimed(VamanaIndex *index, uint32 last_generation)
{
	uint32 end = vamana_segment_of(&index->meta, last_generation + 1);
	VamanaJob job;

	if (end == 0)
		return true;
	vamana_job_init(&job, index, 0, end, index->meta.segments[end - 1].last_generation);
	return run(&job, REBUILD_AND_KEEP_CLAIM);
}

void
vamana_release_segments(VamanaIndex *index, uint32 last_generation, const uint32 *vertices,
						uint64 removed)
{
	VamanaMetaChange change;
	VamanaMeta *stored = vamana_meta_begin(index, &change);
	uint32 count = 0;

	for (uint32 i = 0; i < stored->segment_count; i++)
	{
		VamanaSegment segment = stored->segments[i];

		if (segment.last_generation <= last_generation)
		{
			segment.vertices = vertices[i];
			segment.may_be_unconnected = false;
			segment.claimed_to = leads_on(&segment) ? segment.claimed_to : 0;
		}
		if (segment.entry.node != VAMANA_NONE || segment.claimed_to != 0 ||
			(count > 0 && leads_on(&stored->segments[count - 1])))
			stored->segments[count++] = segment;
	}
	stored->segment_count = count;
	stored->calibration.removed = Min(stored->calibration.removed + removed, PG_UINT32_MAX);
	vamana_meta_end(index, &change);
	vamana_calibrate(index);
	UnlockPage(index->rel, VAMANA_MERGE_LOCK, ExclusiveLock);
}
