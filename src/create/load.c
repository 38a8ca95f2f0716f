/*
 * Writing the engine's finished graph to the index's pages.
 *
 * The file is extended first, so that each participant can claim batches of pages and write them in
 * any order.  A page is formed in private memory, where the engine cannot change it after its
 * check, and then copied to a shared buffer and logged whole.  No one else uses the index yet.
 */
#include "postgres.h"

#include "core/space.h"
#include "storage/centre.h"
#include "create/load.h"
#include "client/progress.h"

#define FLOATS_PER_PAGE (VAMANA_PAGE_CAPACITY / sizeof(float))

/* These workers and the leader are as many processes as can insert WAL at once. */
#define MAX_WORKERS 7

/*
 * Batches requested at once: the engine makes one while the other is written.  More would leave
 * other participants idle.
 */
#define BATCHES_AHEAD 2

/* What the participants share. */
typedef struct Job
{
	VamanaBuildSummary summary;
	BlockNumber first_centre_block;
	uint32 centre_span; /* the pages of one centre */
	BlockNumber first_node_block;

	pg_atomic_uint64 nodes_claimed;
	pg_atomic_uint64 nodes_written;
	VamanaAuditSums sums;
} Job;

static uint64
divide_up(uint64 count, uint64 unit)
{
	return (count + unit - 1) / unit;
}

/* The index's numbers for what the engine counts from 0. */
static uint32
centre_number(const VamanaIndex *index, const Job *job, uint32 centre)
{
	return job->first_centre_block * index->centres_per_page + centre * job->centre_span;
}

static uint32
node_number(const VamanaIndex *index, const Job *job, uint32 node)
{
	return job->first_node_block * index->nodes_per_page + node;
}

/* Choose the blocks of centres and nodes: blank pages if they are enough, or else new ones. */
static void
reserve_pages(VamanaBuild *build, Job *job)
{
	VamanaIndex *index = &build->index;
	uint64 centre_pages;
	uint64 pages;

	job->centre_span = divide_up(index->meta.layout.dims, FLOATS_PER_PAGE);
	centre_pages = divide_up(job->summary.centres, index->centres_per_page) * job->centre_span;
	pages = centre_pages + divide_up(job->summary.nodes, index->nodes_per_page);
	job->first_centre_block = build->blank_first;
	if (pages > build->blank_end - build->blank_first)
	{
		job->first_centre_block = vamana_index_blocks(index);
		vamana_index_reserve(index, pages);
	}
	job->first_node_block = job->first_centre_block + centre_pages;
}

/* Write a page's worth of centres, or one wide centre, from this block on. */
static bool
write_centres(VamanaParticipant *participant, BlockNumber block, const float *values, Size count)
{
	PGAlignedBlock page;

	for (Size done = 0; done < count; done += FLOATS_PER_PAGE, block++)
	{
		Size part = Min(count - done, FLOATS_PER_PAGE);
		float *contents = (float *) PageGetContents(page.data);

		vamana_page_init(participant->index, page.data, VAMANA_CENTRE_PAGE);
		memcpy(contents, values + done, part * sizeof(float));
		if (!vamana_audit_centres(contents, part, &participant->connection->fault))
			return vamana_participant_fail(participant);
		vamana_page_set_used(page.data, part * sizeof(float));
		if (done + part < count)
			vamana_page_special(page.data)->next = block + 1;
		vamana_page_write(participant->index->rel, block, &page);
	}
	return true;
}

/* Centres are few, so the leader writes them all, a batch at a time. */
static bool
load_centres(VamanaParticipant *participant)
{
	const Job *job = participant->job;
	Size dims = vamana_point_floats(&participant->index->meta.layout);
	uint32 per_page = participant->index->centres_per_page;
	uint32 per_batch = VAMANA_SLOT_BYTES / (per_page * dims * sizeof(float)) * per_page;
	VamanaRingBatch batch;

	for (uint64 first = 0; first < job->summary.centres; first += per_batch)
	{
		const float *values = (const float *) vamana_connection_next_slot(participant->connection);

		if (!vamana_participant_request(participant, VAMANA_BUILD_CENTRES, first,
										Min(job->summary.centres - first, per_batch)) ||
			!vamana_participant_await(participant, &batch))
			return false;
		for (uint32 i = 0; i < batch.count; i += per_page)
			if (!write_centres(participant,
							   centre_number(participant->index, job, first + i) / per_page,
							   values + i * dims, Min(batch.count - i, per_page) * dims))
				return false;
	}
	return true;
}

/* Change a record's numbers of nodes and centres from the engine's to the index's. */
static void
renumber(const VamanaIndex *index, const Job *job, VamanaNode *node)
{
	const VamanaLayout *layout = &index->meta.layout;
	uint32 *edges = vamana_node_edges(layout, node);
	uint32 base = node_number(index, job, 0);
	uint32 edge_count = node->edge_count;

	for (uint32 i = 0; i < edge_count; i++)
		edges[i] += base;
	if (vamana_node_is_duplicate(node))
		vamana_node_duplicate(layout, node)->vertex += base;
	if (node->next != VAMANA_NONE)
		node->next += base;
	if (node->code.centre != VAMANA_NONE)
		node->code.centre = centre_number(index, job, node->code.centre);
}

/* Write one page, of the engine's records from number `first`. */
static bool
write_nodes(VamanaParticipant *participant, uint32 first, uint32 count, const char *records,
			VamanaAuditSums *sums)
{
	const VamanaIndex *index = participant->index;
	const Job *job = participant->job;
	PGAlignedBlock page;

	vamana_page_init(index, page.data, VAMANA_NODE_PAGE);
	memcpy(PageGetContents(page.data), records, count * index->slot_size);
	for (uint32 i = 0; i < count; i++)
	{
		VamanaNode *node = vamana_page_node(index, page.data, i);

		if (!vamana_audit_node(&index->meta.layout, &job->summary, first + i, node, sums,
							   &participant->connection->fault))
			return vamana_participant_fail(participant);
		renumber(index, job, node);
	}
	vamana_page_write(index->rel, vamana_node_block(index, node_number(index, job, first)), &page);
	return true;
}

static uint32
nodes_per_batch(const VamanaIndex *index)
{
	return VAMANA_SLOT_BYTES / (index->nodes_per_page * index->slot_size) * index->nodes_per_page;
}

/* Claim and request batches of nodes.  Returns whether this participant has one to wait for. */
static bool
claim_batches(VamanaParticipant *participant)
{
	Job *job = participant->job;
	uint32 per_batch = nodes_per_batch(participant->index);

	while (!vamana_participant_stopped(participant) &&
		   vamana_connection_pending(participant->connection) < BATCHES_AHEAD)
	{
		uint64 first = pg_atomic_fetch_add_u64(&job->nodes_claimed, per_batch);

		if (first >= job->summary.nodes)
			break;
		vamana_participant_request(participant, VAMANA_BUILD_NODES, first,
								   Min(job->summary.nodes - first, per_batch));
	}
	return !vamana_participant_stopped(participant) &&
		   vamana_connection_pending(participant->connection) > 0;
}

static void
load_nodes(VamanaParticipant *participant)
{
	Job *job = participant->job;
	const VamanaIndex *index = participant->index;
	VamanaAuditSums sums = {0};
	VamanaRingBatch batch;

	while (claim_batches(participant) && vamana_participant_await(participant, &batch))
	{
		const char *records = vamana_ring_slot(participant->connection->ring.base, batch.slot);
		uint64 written;

		for (uint32 i = 0; i < batch.count; i += index->nodes_per_page)
			if (!write_nodes(participant, batch.first + i,
							 Min(batch.count - i, index->nodes_per_page),
							 records + i * index->slot_size, &sums))
				return;
		written = pg_atomic_add_fetch_u64(&job->nodes_written, batch.count);
		if (participant->engine)
			vamana_report_stage(VAMANA_STAGE_WRITE, written, job->summary.nodes);
	}

	vamana_participant_lock(participant);
	vamana_row_sum_merge(&job->sums.rows, &sums.rows);
	job->sums.vertices += sums.vertices;
	job->sums.duplicate_lists += sums.duplicate_lists;
	vamana_participant_unlock(participant);
}

void
vamana_load_worker(dsm_segment *segment, shm_toc *toc)
{
	vamana_parallel_work(toc, true, load_nodes);
}

/* The first centre, or the origin if too few distinct rows have left that all zeros. */
static uint32
usable_mean(VamanaIndex *index, const Job *job)
{
	uint32 dims = index->meta.layout.dims;
	float *mean = palloc(dims * sizeof(float));

	(void) vamana_centre_read(index, centre_number(index, job, 0), mean);
	return vamana_squared_length(mean, dims) > 0 ? centre_number(index, job, 0) : VAMANA_ORIGIN;
}

/* Point the metapage at the graph that was written. */
static void
publish(VamanaIndex *index, const Job *job, bool on_gpu)
{
	const VamanaBuildSummary *summary = &job->summary;
	uint32 insert_centre = summary->centres > 0 ? usable_mean(index, job) : VAMANA_ORIGIN;
	VamanaMetaChange change;
	VamanaMeta *meta = vamana_meta_begin(index, &change);

	meta->built_by = on_gpu ? VAMANA_BUILT_BY_GPU : VAMANA_BUILT_BY_CPU;
	meta->segment_count = 1;
	meta->segments[0] =
		(VamanaSegment){.last_generation = VAMANA_BUILD_GENERATION,
						.vertices = job->sums.vertices,
						.entry = {node_number(index, job, summary->entry), summary->entry_level}};
	meta->insert_centre = insert_centre;
	meta->centre_count = summary->centres;
	if (summary->centres > 0)
		meta->last_centre_block =
			centre_number(index, job, summary->centres - 1) / index->centres_per_page;
	vamana_meta_end(index, &change);
}

static int
workers_wanted(const VamanaBuild *build, uint32 nodes)
{
	int wanted = vamana_parallel_wanted(build->heap, nodes / build->index.nodes_per_page);
	uint32 further_batches = (nodes - 1) / nodes_per_batch(&build->index);

	return (int) Min((uint32) Min(wanted, MAX_WORKERS), further_batches);
}

bool
vamana_load(VamanaBuild *build, const VamanaBuildSummary *summary, const VamanaRowSum *sent,
			int *workers)
{
	VamanaParallel parallel;
	VamanaParticipant *leader = &parallel.leader;
	Job *job;
	bool loaded;

	vamana_report_stage(VAMANA_STAGE_WRITE, 0, summary->nodes);
	vamana_parallel_create(&parallel, build, "vamana_load_worker",
						   workers_wanted(build, summary->nodes), sizeof(Job));
	job = leader->job;
	job->summary = *summary;
	pg_atomic_init_u64(&job->nodes_claimed, 0);
	pg_atomic_init_u64(&job->nodes_written, 0);
	reserve_pages(build, job);

	*workers = vamana_parallel_launch(&parallel);
	if (load_centres(leader))
		load_nodes(leader);
	loaded = vamana_parallel_finish(&parallel) &&
			 (vamana_audit_sums(&job->sums, sent, &leader->connection->fault) ||
			  vamana_participant_fail(leader));
	if (loaded)
		publish(&build->index, job, build->engine.contact.on_gpu);
	vamana_parallel_destroy(&parallel);
	return loaded;
}
