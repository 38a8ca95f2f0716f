/*
 * An update sends the pages whose LSNs differ from those in the copy.  The metapage says where
 * those can be.  Linking and VACUUM change its *signature* for good before they end, and mark it as
 * busy while they change edges.  Beside any new pages, an update looks at these:
 *
 * - Where the signature is that of the copy, the pages of pending nodes.
 * - After linking, the pages that had room or had a node of a segment that has changed.  A job
 *   writes only to its own segments' nodes, and the oldest segments, which are the largest, seldom
 *   take part.
 * - After VACUUM, which raises the change epoch, all.
 *
 * Pages are copied one by one.  If the signature changes meanwhile, the earlier ones may not suit
 * the later, and the update goes round again for what has changed since.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "offload/graph.h"
#include "offload/upload.h"
#include "storage/centre.h"
#include "storage/pending.h"
#include "storage/sweep.h"

StaticAssertDecl(VAMANA_MAX_SEGMENTS <= VAMANA_GRAPH_SEGMENTS, "the copy has every segment");

#define MOST_ROUNDS 4

/* While the index is busy, the last round must be short: it sends at most this share of pages. */
#define SHORT_ROUND_SHARE 0.125

/* No page has this LSN. */
#define SEND_AGAIN PG_UINT64_MAX

/* A kind of advisory lock that SQL cannot take, as vamana_gpu_prewarm() has.  The key is "vamg". */
#define LOCK_KEY 0x76616D67
#define LOCK_KIND 3

typedef struct Round
{
	VamanaResidentGraph *graph;
	VamanaGraphStamp held;
	BufferAccessStrategy strategy;
	XLogRecPtr start; /* every change after it began has a later LSN */
	HTAB *centres;	  /* the numbers of those that it has sent */
	uint32 count;	  /* records in the request buffer */
	BlockNumber pages_sent;
	PGAlignedBlock page;
	VamanaGraphPage pages[VAMANA_GRAPH_STEP_PAGES]; /* what the copy has of a run of them */
} Round;

bool
vamana_graph_may_be_resident(const VamanaIndex *index)
{
	return RelationNeedsWAL(index->rel) && index->meta.segment_count > 0 &&
		   !vamana_layout_is_summary(&index->meta.layout);
}

static bool
note_failure(VamanaResidentGraph *graph)
{
	graph->has_failed = true;
	return false;
}

bool
vamana_resident_open(VamanaResidentGraph *graph, VamanaIndex *index)
{
	*graph = (VamanaResidentGraph){.index = index,
								   .request = {.about = vamana_request_for(index),
											   .page_slots = index->nodes_per_page,
											   .meta = {.layout = index->meta.layout}}};
	graph->request.meta.layout.filter_bytes = graph->request.meta.layout.edge_bits = 0;
	if (!vamana_service_start(&graph->fault) ||
		(graph->connection = vamana_connection_open(&graph->fault)) == NULL)
		return note_failure(graph);
	graph->request_buffer = vamana_connection_request_buffer(graph->connection);
	return true;
}

bool
vamana_resident_step(VamanaResidentGraph *graph, VamanaGraphStep step, uint32 first, uint32 count)
{
	CHECK_FOR_INTERRUPTS();
	graph->request.step = step;
	graph->request.first = first;
	graph->request.about.count = count;
	if (!vamana_graph_ask(graph->connection, &graph->request, graph->meanwhile, &graph->reply,
						  &graph->fault))
		return note_failure(graph);
	return !graph->reply.is_refused;
}

static bool
is_busy(const VamanaMeta *meta)
{
	for (uint32 i = 0; i < meta->segment_count; i++)
		if (meta->segments[i].claimed_to != 0)
			return true;
	return false;
}

/* It leaves out the counts of vertices, which for format 1 are each reader's own estimate. */
static uint64
signature_of(const VamanaMeta *meta)
{
	uint64 hash =
		vamana_hash((uint64) meta->generation << 32 | meta->linked_generation, meta->change_epoch);

	for (uint32 i = 0; i < meta->segment_count; i++)
	{
		VamanaSegment segment = meta->segments[i];

		segment.vertices = 0;
		hash = hash_bytes_extended((const unsigned char *) &segment, sizeof(segment), hash);
	}
	return hash;
}

static VamanaGraphStamp
stamp_of(const VamanaIndex *index, uint64 number)
{
	const VamanaMeta *meta = &index->meta;
	VamanaGraphStamp stamp = {.number = number,
							  .signature = signature_of(meta),
							  .blocks = index->blocks,
							  .change_epoch = meta->change_epoch};

	for (uint32 i = 0; i < meta->segment_count; i++)
		if (meta->segments[i].claimed_to == 0)
			stamp.segment_ends[i] = meta->segments[i].last_generation;
	return stamp;
}

/* Whether the copy has the linked nodes as they are. */
static bool
has_graphs(const VamanaGraphStamp *stamp, const VamanaMeta *meta)
{
	return stamp->blocks > 0 && !is_busy(meta) && stamp->signature == signature_of(meta);
}

/* How many of the oldest segments the copy has as they are.  A job changes a segment's end. */
static uint32
segments_held(const VamanaGraphStamp *stamp, const VamanaMeta *meta)
{
	uint32 count = 0;

	while (stamp->change_epoch == meta->change_epoch && count < meta->segment_count &&
		   meta->segments[count].claimed_to == 0 &&
		   meta->segments[count].last_generation == stamp->segment_ends[count])
		count++;
	return count;
}

/* A service that is not running, or that fails, has no copy. */
static VamanaGraphStamp
find_stamp(VamanaIndex *index)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu stamp", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	VamanaResidentGraph graph;
	bool is_known = vamana_service_running() && vamana_resident_open(&graph, index) &&
					vamana_resident_step(&graph, VAMANA_GRAPH_ENQUIRE, 0, 0);

	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return is_known ? graph.reply.graph : (VamanaGraphStamp){0};
}

VamanaUpdateWork
vamana_resident_work(VamanaIndex *index)
{
	const VamanaMeta *meta = &index->meta;
	VamanaGraphStamp stamp = find_stamp(index);
	uint32 held = segments_held(&stamp, meta);
	double blocks = index->blocks;
	double sent =
		Max(blocks - stamp.blocks, 0) + (double) meta->pending_slots / index->nodes_per_page;
	double read = held == 0 ? blocks : sent;

	for (uint32 i = held; i < meta->segment_count; i++)
		read += (double) meta->segments[i].vertices / index->nodes_per_page;
	return (VamanaUpdateWork){Min(read, blocks), Min(sent, blocks)};
}

static bool
send_centre(Round *round, uint32 centre)
{
	VamanaResidentGraph *graph = round->graph;
	bool was_sent;

	if (vamana_layout_is_exact(&graph->index->meta.layout))
		return true;
	(void) hash_search(round->centres, &centre, HASH_ENTER, &was_sent);
	if (was_sent)
		return true;
	(void) vamana_centre_read(graph->index, centre, graph->request_buffer->query);
	return vamana_resident_step(graph, VAMANA_GRAPH_CENTRE, centre, 0);
}

static bool
send_records(Round *round)
{
	uint32 count = round->count;

	round->count = 0;
	return count == 0 || vamana_resident_step(round->graph, VAMANA_GRAPH_RECORDS, 0, count);
}

/* Add the record of a node, or NULL for a free slot. */
static bool
add_record(Round *round, uint32 node, const VamanaNode *record, VamanaGraphPage page)
{
	VamanaResidentGraph *graph = round->graph;
	const VamanaLayout *layout = &graph->request.meta.layout;
	Size bytes = vamana_resident_record_bytes(layout);
	VamanaNode *copy =
		(VamanaNode *) ((char *) graph->request_buffer->vectors + round->count * bytes);

	graph->request_buffer->tags[round->count] = page.lsn;
	graph->request_buffer->names[round->count++] = (VamanaVectorName){node, page.generation};
	if (record && vamana_node_state(record) != VAMANA_FREE)
	{
		memcpy(copy, record, vamana_filters_offset(layout));
		memcpy(vamana_node_edges(layout, copy),
			   vamana_node_edges(&graph->index->meta.layout, record),
			   layout->degree * sizeof(uint32));
		if (!send_centre(round, record->code.centre))
			return false;
	}
	else
		memset(copy, 0, bytes);
	return round->count < vamana_graph_step_records(layout) || send_records(round);
}

/* As in VamanaGraphPage.  Only a blank page becomes a node page. */
static uint32
generation_of(const VamanaIndex *index, int kind, Page page)
{
	uint32 latest = kind == VAMANA_BLANK_PAGE ? PG_UINT32_MAX : 0;

	for (uint32 slot = 0; kind == VAMANA_NODE_PAGE && slot < index->nodes_per_page; slot++)
	{
		const VamanaNode *record = vamana_page_node(index, page, slot);

		if (vamana_node_state(record) == VAMANA_FREE)
			return PG_UINT32_MAX;
		latest = Max(latest, record->version);
	}
	return latest;
}

/* Add the slots of round->page, which are free unless it is a node page. */
static bool
add_page(Round *round, BlockNumber block, int kind, XLogRecPtr lsn)
{
	const VamanaIndex *index = round->graph->index;
	Page page = round->page.data;
	VamanaGraphPage about = {.lsn = lsn, .generation = generation_of(index, kind, page)};

	for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
		if (!add_record(round, block * index->nodes_per_page + slot,
						kind == VAMANA_NODE_PAGE ? vamana_page_node(index, page, slot) : NULL,
						about))
			return false;
	return true;
}

/* Send a pinned page unless the copy has it, and release it. */
static bool
send_page(Round *round, Buffer buffer, const VamanaGraphPage *held)
{
	VamanaIndex *index = round->graph->index;
	BlockNumber block = BufferGetBlockNumber(buffer);
	XLogRecPtr lsn;
	int kind;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	lsn = BufferGetLSNAtomic(buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	if (held->is_held && held->lsn == lsn)
	{
		ReleaseBuffer(buffer);
		return true;
	}
	kind =
		vamana_buffer_copy(index, buffer, vamana_node_size(&index->meta.layout), round->page.data);
	round->pages_sent++;

	/* A centre that this round has sent may since have been freed and reused for this page. */
	return add_page(round, block, kind, lsn <= round->start ? lsn : SEND_AGAIN);
}

/* Look at `count` pages from `first`, of which the copy has `held`. */
static bool
send_run(Round *round, BlockNumber first, uint32 count, const VamanaGraphPage *held)
{
	VamanaSweep sweep;
	Buffer buffer;
	bool is_sent = true;

	vamana_sweep_open(&sweep, round->graph->index, round->strategy, VAMANA_SWEEP_PAGES);
	vamana_sweep_restrict(&sweep, first - 1, count);
	while (is_sent && (buffer = vamana_sweep_buffer(&sweep)) != InvalidBuffer)
		is_sent = send_page(round, buffer, held++);
	vamana_sweep_close(&sweep);
	return is_sent;
}

/* Look at the pages of a range that the copy lacks, or has with this generation or a later one. */
static bool
send_pages(Round *round, BlockNumber first, BlockNumber end, uint32 generation)
{
	const VamanaGraphPage *pages = round->pages;

	for (uint32 count; first < end; first += count)
	{
		count = Min(end - first, VAMANA_GRAPH_STEP_PAGES);
		if (!send_records(round) ||
			!vamana_resident_step(round->graph, VAMANA_GRAPH_PAGES, first, count))
			return false;
		memcpy(round->pages, round->graph->request_buffer->pages, count * sizeof(*pages));
		for (uint32 start = 0, at; start < count; start = at + 1)
		{
			at = start;
			while (at < count && (!pages[at].is_held || pages[at].generation >= generation))
				at++;
			if (at > start && !send_run(round, first + start, at - start, pages + start))
				return false;
		}
	}
	return true;
}

/* The largest segment comes first.  Segments that are being merged may share an entry. */
static void
describe(VamanaGraphMeta *copy, const VamanaIndex *index, const VamanaDirectory *directory)
{
	const VamanaMeta *meta = &index->meta;

	copy->slots = index->blocks * index->nodes_per_page;
	copy->linked_generation = directory->linked_generation;
	copy->extent_count = directory->count;
	copy->segment_count = 0;
	for (uint32 i = 0; i <= meta->segment_count; i++)
	{
		const VamanaSegment *segment =
			i == 0 ? vamana_largest_segment(meta) : &meta->segments[i - 1];
		bool is_new = i == 0 || segment->entry.node != VAMANA_NONE;

		for (uint32 j = 0; j < copy->segment_count; j++)
			is_new &= copy->segments[j].entry != segment->entry.node;
		if (is_new)
			copy->segments[copy->segment_count++] =
				(VamanaGraphSegment){segment->entry.node, segment->entry.level, segment->vertices};
	}
}

static bool
publish(VamanaResidentGraph *graph, const VamanaDirectory *directory)
{
	VamanaGraphExtent *extents = (VamanaGraphExtent *) graph->request_buffer->vectors;
	uint32 slots = graph->index->nodes_per_page;

	for (uint32 i = 0; i < directory->count; i++)
		extents[i] = (VamanaGraphExtent){directory->extents[i].first * slots,
										 directory->extents[i].end * slots};
	return vamana_resident_step(graph, VAMANA_GRAPH_PUBLISH, 0, 0);
}

static bool
send_changed_pages(Round *round, const VamanaDirectory *directory)
{
	const VamanaMeta *meta = &round->graph->index->meta;
	const VamanaGraphStamp *held = &round->held;
	BlockNumber blocks = round->graph->request.stamp.blocks;
	uint32 segments = segments_held(held, meta);

	if (!has_graphs(held, meta))
		return send_pages(round, VAMANA_META_BLOCK + 1, blocks,
						  segments == 0 ? 0 : meta->segments[segments - 1].last_generation + 1);
	for (uint32 i = 0; i < directory->count; i++)
		if (!send_pages(round, directory->extents[i].first,
						Min(directory->extents[i].end, held->blocks), 0))
			return false;
	return send_pages(round, held->blocks, blocks, 0);
}

/* Send what has changed, and leave the stamp of that in the request. */
static bool
send_round(Round *round, const VamanaDirectory *directory)
{
	VamanaResidentGraph *graph = round->graph;
	const VamanaMeta *meta = &graph->index->meta;

	(void) vamana_index_blocks(graph->index);
	describe(&graph->request.meta, graph->index, directory);

	/* The origin is a centre too. */
	if (!vamana_resident_step(graph, VAMANA_GRAPH_UPDATE, meta->centre_count + 1, 0))
		return false;
	if (graph->reply.graph.number != round->held.number)
		round->held = graph->reply.graph;
	graph->request.stamp = stamp_of(graph->index, round->held.number);
	if (round->held.blocks == 0 &&
		(!send_centre(round, meta->insert_centre) ||
		 !add_page(round, VAMANA_META_BLOCK, VAMANA_META_PAGE, InvalidXLogRecPtr)))
		return false;
	return send_changed_pages(round, directory) && send_records(round);
}

static bool
update(Round *round)
{
	VamanaResidentGraph *graph = round->graph;
	VamanaIndex *index = graph->index;
	HASHCTL table = {
		.keysize = sizeof(uint32), .entrysize = sizeof(uint32), .hcxt = CurrentMemoryContext};
	VamanaDirectory directory;

	for (int i = 0; i < MOST_ROUNDS; i++)
	{
		bool is_sent;

		round->start = RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : GetXLogInsertRecPtr();
		vamana_directory_read(index, &directory);
		if (index->meta.segment_count == 0 || directory.count > VAMANA_GRAPH_EXTENTS)
			return false;
		round->pages_sent = 0;
		round->centres =
			hash_create("vamana_gpu centres", 1, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		is_sent = send_round(round, &directory);
		hash_destroy(round->centres);
		if (!is_sent)
			return false;
		elog(DEBUG1, "sent %u of the graph's %u pages", round->pages_sent, index->blocks);

		vamana_index_refresh(index);
		if (signature_of(&index->meta) == graph->request.stamp.signature &&
			(!is_busy(&index->meta) || round->pages_sent <= SHORT_ROUND_SHARE * index->blocks))
			return publish(graph, &directory);
		round->held = graph->request.stamp;
	}
	return false;
}

static LOCKTAG
lock_graph(const VamanaResidentGraph *graph, LOCKMODE mode)
{
	LOCKTAG lock;

	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, LOCK_KEY, RelationGetRelid(graph->index->rel),
						 LOCK_KIND);
	(void) LockAcquire(&lock, mode, false, false);
	return lock;
}

bool
vamana_resident_update(VamanaResidentGraph *graph)
{
	LOCKTAG lock = lock_graph(graph, ExclusiveLock);
	Round *round = palloc0(sizeof(Round));
	bool is_updated;

	round->graph = graph;
	round->strategy = vamana_sweep_strategy(graph->index);
	is_updated = update(round);
	LockRelease(&lock, ExclusiveLock, false);
	FreeAccessStrategy(round->strategy);
	pfree(round);
	return is_updated;
}

bool
vamana_resident_run(VamanaResidentGraph *graph, uint32 count)
{
	LOCKTAG lock = lock_graph(graph, ShareLock);
	VamanaMeanwhile meanwhile = graph->meanwhile;
	bool has_started;

	graph->meanwhile.work = NULL;
	has_started = vamana_resident_step(graph, VAMANA_GRAPH_RUN, 0, count);
	graph->meanwhile = meanwhile;
	LockRelease(&lock, ShareLock, false);
	return has_started;
}
