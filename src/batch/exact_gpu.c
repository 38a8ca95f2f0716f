/*
 * An exact batch search, by the rerank service's k-NN search.
 *
 * Every visible row is named to the service, and those that are not resident are then read and
 * sent.  The service returns a list of the nearest rows for each query.  A list is somewhat longer
 * than k, and a query is answered once no row beyond its list could be among its first k.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "batch/batch.h"
#include "offload/upload.h"
#include "storage/sweep.h"

/* A first list has this many entries beyond k, and one more for every SPARE_SHARE. */
#define LEAST_SPARE 6
#define SPARE_SHARE 16

/* A second has room for a page of the table whose rows all tie. */
#define WIDE_SPARE (VAMANA_KNN_WIDTH - VAMANA_MAX_K)

StaticAssertDecl(VAMANA_NAMELESS == VAMANA_NONE, "a row with no node is never resident");

typedef struct Knn
{
	VamanaBatchSearch *batch;
	VamanaQuery **queries;
	uint32 count;
	uint32 width;

	VamanaConnection *connection;
	VamanaRequestBuffer *request_buffer;
	VamanaReply reply;
	VamanaFault fault;

	VamanaRowList row_list; /* a copy that the engine cannot change */
	VamanaSorter *missing;
	uint64 resident_rows;
	uint64 missing_rows;

	double seconds_waited; /* for the service, in this stage */
} Knn;

static bool
take_step(Knn *knn, VamanaKnnStep step, uint32 first, uint32 count, uint32 flags)
{
	const VamanaIndex *index = &knn->batch->index;
	VamanaKnnRequest request = {vamana_request_for(index), step, first, knn->width, 0};
	TimestampTz mark;
	bool answered;

	request.about.sum_order = vamana_index_sum_order(index);
	request.about.count = count;
	request.about.flags = flags;
	vamana_rows_release(knn->batch->measure.rows);
	CHECK_FOR_INTERRUPTS();
	mark = GetCurrentTimestamp();
	answered = vamana_knn_ask(knn->connection, &request, &knn->reply, &knn->fault);
	knn->seconds_waited += vamana_batch_lap(&mark);
	return answered &&
		   (!knn->reply.is_refused ||
			vamana_fail(&knn->fault, VAMANA_DEVICE_MEMORY,
						"The GPU has no memory left for a search of %u queries.", knn->count));
}

static void
fill_request_buffer(Knn *knn, uint32 place, Datum value)
{
	VamanaBatchSearch *batch = knn->batch;
	Size floats = vamana_point_floats(&batch->index.meta.layout);

	memcpy(knn->request_buffer->vectors + place * floats,
		   vamana_rows_floats(batch->measure.rows, &batch->index, value), floats * sizeof(float));
}

static uint32
request_buffer_capacity(const Knn *knn)
{
	return vamana_request_buffer_capacity(vamana_point_floats(&knn->batch->index.meta.layout));
}

static bool
put_queries(Knn *knn)
{
	for (uint32 first = 0; first < knn->count; first += request_buffer_capacity(knn))
	{
		uint32 count = Min(request_buffer_capacity(knn), knn->count - first);

		for (uint32 i = 0; i < count; i++)
			fill_request_buffer(knn, i, knn->queries[first + i]->value);
		if (!take_step(knn, VAMANA_KNN_PUT, first, count, 0))
			return false;
	}
	return true;
}

static bool
send_row_list(Knn *knn, uint32 count)
{
	const VamanaRowList *row_list = &knn->row_list;
	bool uses_names = vamana_may_be_resident(&knn->batch->index);

	memcpy(knn->request_buffer->row_list.names, row_list->names, count * sizeof(*row_list->names));
	memcpy(knn->request_buffer->row_list.tags, row_list->tags, count * sizeof(*row_list->tags));
	if (uses_names && !take_step(knn, VAMANA_KNN_NAME, 0, count, 0))
		return false;
	for (uint32 i = 0; i < count; i++)
	{
		if (uses_names && !knn->request_buffer->row_list.missing[i])
			knn->resident_rows++;
		else
		{
			vamana_put_by_row(knn->missing, vamana_batch_tag(knn->batch, row_list->tags[i]),
							  uses_names ? row_list->names[i].node : VAMANA_NAMELESS,
							  row_list->names[i].version);
			knn->missing_rows++;
		}
	}
	return true;
}

/*
 * With no pin on the index, a VACUUM may have removed a row and then marked its page all-visible.
 * Such a row only takes a spare place in some lists, since each hit is fetched.
 */
static bool
name_rows(Knn *knn)
{
	VamanaBatchSearch *batch = knn->batch;
	Buffer map = InvalidBuffer;
	VamanaSweep sweep;
	uint32 count = 0;
	uint32 node;
	bool answered = true;

	vamana_sweep_open(&sweep, &batch->index, GetAccessStrategy(BAS_BULKREAD), VAMANA_SWEEP_HEADERS);
	while (answered && (node = vamana_sweep_row(&sweep)) != VAMANA_NONE)
	{
		const VamanaNode *record = vamana_sweep_node(&sweep, node);
		uint64 row = vamana_node_row(record);

		if (!(batch->index.heap && VM_ALL_VISIBLE(batch->index.heap, record->row_high, &map)) &&
			!vamana_rows_visible(batch->measure.rows, row))
			continue;
		knn->row_list.names[count] = (VamanaVectorName){node, record->version};
		knn->row_list.tags[count] = vamana_batch_tag(batch, row);
		count = (count + 1) % VAMANA_KNN_ROWS;
		answered = count > 0 || send_row_list(knn, VAMANA_KNN_ROWS);
	}
	vamana_sweep_close(&sweep);
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return answered && send_row_list(knn, count);
}

/*
 * Send the rows that are not resident.  They become resident only if the whole index fits, since
 * each would otherwise evict one that is as useful.
 */
static bool
carry_missing(Knn *knn)
{
	VamanaBatchSearch *batch = knn->batch;
	uint64 rows = knn->resident_rows + knn->missing_rows;
	bool keeps = vamana_may_be_resident(&batch->index) && rows <= knn->reply.capacity;
	uint32 flags = VAMANA_REQUEST_CARRIES | (keeps ? VAMANA_REQUEST_KEEP : 0);
	VamanaRequest request = vamana_request_for(&batch->index);
	uint32 count = 0;
	VamanaSorted item;
	Datum value;

	while (vamana_sorter_get(knn->missing, &item))
	{
		CHECK_FOR_INTERRUPTS();
		if (!vamana_rows_fetch(batch->measure.rows, item.row, &value))
			continue;
		knn->request_buffer->names[count] = (VamanaVectorName){
			vamana_rows_superseded(batch->measure.rows) ? VAMANA_NAMELESS : item.node,
			item.version};
		knn->request_buffer->tags[count] = vamana_batch_tag(batch, item.row);
		fill_request_buffer(knn, count, value);
		count = (count + 1) % request_buffer_capacity(knn);
		if (count == 0 && !take_step(knn, VAMANA_KNN_CARRY, 0, request_buffer_capacity(knn), flags))
			return false;
	}
	if (count > 0 && !take_step(knn, VAMANA_KNN_CARRY, 0, count, flags))
		return false;
	if (rows > 0 && vamana_may_be_resident(&batch->index))
		vamana_service_note_residence(&request.key,
									  Min((double) knn->reply.resident / (double) rows, 1), 1);
	vamana_service_count(VAMANA_COUNT_GPU_ROWS, rows);
	return true;
}

/*
 * Whether a hit comes before every row that did not get into a list.  The tag in a list is that of
 * a row's first version, which is on the same page as the visible one.
 */
static bool
is_beyond_doubt(VamanaFound hit, VamanaFound last)
{
	return hit.key < last.key ||
		   (hit.key == last.key && hit.key < INFINITY && hit.tag >> 16 < last.tag >> 16);
}

/* The version of a row that the snapshot sees, or VAMANA_NO_ROW. */
static uint64
visible_version(const VamanaBatchSearch *batch, uint64 row)
{
	return vamana_rows_visible(batch->measure.rows, row) ? vamana_rows_found(batch->measure.rows)
														 : VAMANA_NO_ROW;
}

/* A row that is to be visited, in a bucket with those that are probably on its page. */
typedef struct Visit
{
	uint64 row;
	struct Visit *next;
} Visit;

/* Let the cache misses of the rows on the first one's page overlap. */
static void
prefetch_rows(Relation heap, const Visit *first)
{
	Buffer buffer = ReadBuffer(heap, (BlockNumber) (first->row >> 16));
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (const Visit *visit = first; visit; visit = visit->next)
		if (visit->row >> 16 == first->row >> 16 &&
			(OffsetNumber) visit->row <= PageGetMaxOffsetNumber(page))
			__builtin_prefetch(page +
							   ItemIdGetOffset(PageGetItemId(page, (OffsetNumber) visit->row)));
	UnlockReleaseBuffer(buffer);
}

/*
 * A list's first k rows are all needed, so they are visited a page at a time.  Each of the
 * count * k visits is left with its row's visible version.
 */
static void
find_versions(const Knn *knn, const VamanaFound *lists, uint32 count, Visit *visits)
{
	const VamanaBatchSearch *batch = knn->batch;
	uint32 total = count * batch->k;
	Visit **buckets = palloc0(total * sizeof(Visit *));
	Visit *visit = visits;

	for (Size i = 0; i < count; i++)
		for (uint32 rank = 0; rank < batch->k; rank++, visit++)
		{
			VamanaFound entry = lists[i * knn->width + rank];
			uint64 row = vamana_batch_tag(batch, entry.tag);
			Visit **bucket = &buckets[(BlockNumber) (row >> 16) % total];

			if (isinf(entry.key) || !vamana_batch_can_exist(batch, row))
				continue;
			*visit = (Visit){row, *bucket};
			*bucket = visit;
		}
	for (uint32 i = 0; i < total; i++)
	{
		if (batch->index.heap && buckets[i] && buckets[i]->next)
			prefetch_rows(batch->index.heap, buckets[i]);
		for (visit = buckets[i]; visit; visit = visit->next)
		{
			CHECK_FOR_INTERRUPTS();
			visit->row = visible_version(batch, visit->row);
		}
	}
	pfree((void *) buckets);
}

/* Take a query's hits from its list.  Returns false if the list names a row that cannot exist. */
static bool
settle(Knn *knn, VamanaQuery *query, const VamanaFound *list, const Visit *visits)
{
	VamanaBatchSearch *batch = knn->batch;
	const VamanaFound *kth = &query->hits[batch->k - 1];
	VamanaFound last = list[knn->width - 1];

	CHECK_FOR_INTERRUPTS();
	vamana_hits_clear(query->hits, batch->k);
	for (uint32 i = 0; i < knn->width && list[i].key < INFINITY && list[i].key <= kth->key &&
					   last.key > -INFINITY;
		 i++)
	{
		uint64 row = vamana_batch_tag(batch, list[i].tag);

		if (!vamana_batch_can_exist(batch, row))
			return vamana_fail(&knn->fault, VAMANA_BAD_MESSAGE,
							   "The engine named a row that it was not asked for.");
		if (list[i].key == -INFINITY)
		{
			vamana_batch_measure(batch, query, row);
			continue;
		}
		row = i < batch->k ? visits[i].row : visible_version(batch, row);
		if (row != VAMANA_NO_ROW)
			vamana_batch_offer(batch, query, list[i].key, row);
	}
	query->is_done = is_beyond_doubt(*kth, last);
	return true;
}

static bool
get_lists(Knn *knn)
{
	Size width = knn->width;
	uint32 most = Min(VAMANA_REQUEST_BUFFER_ENTRIES / width, knn->count);
	VamanaFound *lists = palloc(most * width * sizeof(VamanaFound));
	Size k = knn->batch->k;
	Visit *visits = palloc(most * k * sizeof(Visit));

	for (uint32 first = 0; first < knn->count; first += most)
	{
		uint32 count = Min(most, knn->count - first);

		if (!take_step(knn, VAMANA_KNN_GET, first, count, 0))
			return false;
		for (uint32 i = 0; i < count; i++)
			if (!vamana_list_read(lists + i * width, knn->request_buffer, i, width, &knn->fault))
				return vamana_connection_fail(knn->connection, &knn->fault);
		find_versions(knn, lists, count, visits);
		for (uint32 i = 0; i < count; i++)
			if (!settle(knn, knn->queries[first + i], lists + i * width, visits + i * k))
				return vamana_connection_fail(knn->connection, &knn->fault);
	}
	return true;
}

static bool
begin_knn(Knn *knn)
{
	knn->connection = vamana_connection_open(&knn->fault);
	if (!knn->connection)
		return false;
	knn->request_buffer = vamana_connection_request_buffer(knn->connection);
	return take_step(knn, VAMANA_KNN_BEGIN, 0, knn->count, 0);
}

static bool
run_stage(Knn *knn, bool (*stage)(Knn *knn), const char *name)
{
	TimestampTz mark = GetCurrentTimestamp();

	knn->seconds_waited = 0;
	if (!stage(knn))
		return false;
	elog(DEBUG1, "%s took %.3f s (%.3f s waiting for the service)", name, vamana_batch_lap(&mark),
		 knn->seconds_waited);
	return true;
}

/* Under cosine a zero vector is at NaN, and a query that reaches so far is never done here. */
static bool
run_knn(Knn *knn)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu k-NN", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	bool answered;

	knn->resident_rows = knn->missing_rows = 0;
	knn->missing = vamana_sorter_open(work_mem);
	if (knn->batch->index.meta.layout.metric != VAMANA_COSINE)
		vamana_batch_list_zeros(knn->batch, knn->missing);
	answered = run_stage(knn, begin_knn, "beginning a k-NN search") &&
			   run_stage(knn, put_queries, "sending queries") &&
			   run_stage(knn, name_rows, "naming rows") &&
			   run_stage(knn, carry_missing, "sending rows that are not resident") &&
			   run_stage(knn, get_lists, "fetching the nearest rows");
	vamana_sorter_close(&knn->missing);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return answered;
}

static bool
search_for_the_rest(Knn *knn, uint32 width)
{
	VamanaBatchSearch *batch = knn->batch;
	uint32 capacity = vamana_knn_capacity(vamana_point_floats(&batch->index.meta.layout), width);

	knn->width = width;
	for (uint32 next = 0; next < batch->count;)
	{
		for (knn->count = 0; next < batch->count && knn->count < capacity; next++)
			if (!batch->queries[next].is_done)
				knn->queries[knn->count++] = &batch->queries[next];
		if (knn->count > 0 && !run_knn(knn))
			return false;
	}
	return true;
}

void
vamana_batch_on_gpu(VamanaBatchSearch *batch)
{
	Knn *knn = palloc0(sizeof(Knn));

	knn->batch = batch;
	knn->queries = palloc(batch->count * sizeof(VamanaQuery *));
	batch->index.heap_blocks = RelationGetNumberOfBlocks(batch->table);
	if (vamana_service_start(&knn->fault) &&
		search_for_the_rest(knn, batch->k + LEAST_SPARE + batch->k / SPARE_SHARE) &&
		search_for_the_rest(knn, batch->k + WIDE_SPARE))
		return;
	vamana_batch_report_failure(batch, &knn->fault);
}
