#include "postgres.h"

#include "miscadmin.h"

#include "batch/lists.h"
#include "client/service.h"
#include "pg/prefetch.h"

/* The queue holds 16 MB. */
#define QUEUE_ENTRIES (1 << 20)

/* About this many rows are visited at a time. */
#define ROWS_AT_ONCE 100

typedef struct Queued
{
	VamanaQuery *query;
	const VamanaFound *list;
	uint32 pass;
	uint32 rank;
} Queued;

struct VamanaLists
{
	VamanaBatchSearch *batch;
	VamanaWaiting *waiting;
	VamanaDiskWatch table;

	/* The queue starts again whenever it is empty. */
	Queued *queued;
	uint32 first;
	uint32 end;
	uint32 entry_count;
	VamanaFound entries[QUEUE_ENTRIES];
};

VamanaLists *
vamana_lists_open(VamanaBatchSearch *batch, VamanaWaiting *waiting)
{
	VamanaLists *lists = palloc(sizeof(VamanaLists));

	memset(lists, 0, offsetof(VamanaLists, entries));
	lists->batch = batch;
	lists->waiting = waiting;
	lists->queued = palloc((Size) batch->count * VAMANA_GRAPH_PASSES * sizeof(Queued));
	return lists;
}

VamanaFound *
vamana_lists_room(VamanaLists *lists, uint32 width)
{
	while (lists->entry_count + width > QUEUE_ENTRIES && vamana_lists_settle(lists))
		;
	if (lists->first == lists->end)
		lists->first = lists->end = lists->entry_count = 0;
	return lists->entries + lists->entry_count;
}

static void
search_again(VamanaLists *lists, VamanaQuery *query, uint32 last_pass, bool needs_only_room)
{
	uint32 pass = Max(last_pass + 1, needs_only_room ? 0 : VAMANA_FIRST_DEEPER_PASS);

	if (pass < VAMANA_GRAPH_PASSES)
		lists->waiting[pass].queries[lists->waiting[pass].count++] = query;
}

/* The copy may be newer than the table's size as it was last read. */
static bool
can_exist(VamanaBatchSearch *batch, uint64 row)
{
	if (!vamana_batch_can_exist(batch, row))
		batch->index.heap_blocks = RelationGetNumberOfBlocks(batch->table);
	return vamana_batch_can_exist(batch, row);
}

bool
vamana_lists_add(VamanaLists *lists, VamanaQuery *query, uint32 pass, uint32 rank,
				 VamanaFault *fault)
{
	const VamanaFound *list = lists->entries + lists->entry_count;
	uint32 k = lists->batch->k;
	uint32 length = 0;

	for (; !vamana_ends_list(list[length].tag); length++)
		if (!can_exist(lists->batch, list[length].tag & VAMANA_MAX_TAG))
			return vamana_fail(fault, VAMANA_BAD_MESSAGE,
							   "The engine named a row that is not in the table.");

	/* A list that cannot answer its query is known at once, so the next search starts early. */
	if (list[length].tag == VAMANA_LIST_END && length >= k && list[k - 1].key < list[length].key)
	{
		lists->queued[lists->end++] = (Queued){query, list, pass, rank};
		lists->entry_count += length + 1;
	}
	else if (list[length].tag != VAMANA_LIST_GIVEN_UP)
		search_again(lists, query, pass, list[length].tag == VAMANA_LIST_NO_ROOM);
	return true;
}

/* A list's first rows, which are sure to be visited.  Returns their number. */
static uint32
first_rows(const VamanaLists *lists, const VamanaFound *list, uint32 most, uint64 *rows)
{
	uint32 count = Min(lists->batch->k, most);

	for (uint32 i = 0; i < count; i++)
		rows[i] = list[i].tag & VAMANA_MAX_TAG;
	return count;
}

/* Where the table is on disk, have a list's rows read together. */
static void
read_ahead(const VamanaLists *lists, const VamanaFound *list)
{
	uint64 rows[VAMANA_MAX_READ_AHEAD];
	uint32 count = first_rows(lists, list, VAMANA_MAX_READ_AHEAD, rows);

	qsort(rows, count, sizeof(uint64), vamana_compare_rows);
	vamana_rows_read_ahead(lists->batch->measure.rows, rows, count, list->tag >= VAMANA_UNMEASURED);
}

/* A row may be found twice: as pending, and by an edge of a segment that is being merged. */
static void
offer_once(const VamanaBatchSearch *batch, VamanaQuery *query, double key, uint64 row)
{
	for (uint32 i = 0; i < batch->k && query->hits[i].key <= key; i++)
		if (query->hits[i].tag == vamana_batch_tag(batch, row))
			return;
	vamana_batch_offer(batch, query, key, row);
}

/* Whether the zero vectors, which are in no graph, could come as early as this. */
static bool
zeros_may_come(const VamanaMeta *meta, double key)
{
	return meta->layout.metric == VAMANA_INNER_PRODUCT && key >= 0 &&
		   BlockNumberIsValid(meta->side_list_first[VAMANA_SIDE_LIST_ZERO]);
}

/*
 * Take a query's hits from its list, and count the rows that either device measured.  Returns false
 * if the search should have gone further.
 */
static bool
settle(VamanaBatchSearch *batch, const Queued *queued, uint64 *on_gpu, uint64 *on_cpu)
{
	VamanaRows *rows = batch->measure.rows;
	VamanaQuery *query = queued->query;
	const VamanaFound *kth = &query->hits[batch->k - 1];
	const VamanaFound *entry = queued->list;
	uint32 may_drop = queued->rank - batch->k;

	vamana_hits_clear(query->hits, batch->k);
	batch->measure.query = query->value;
	for (; !vamana_ends_list(entry->tag); entry++)
	{
		uint64 row = entry->tag & VAMANA_MAX_TAG;
		bool is_measured = row == entry->tag;
		double key = entry->key;

		CHECK_FOR_INTERRUPTS();
		if (key > kth->key)
			continue;
		if (is_measured)
			row = vamana_rows_version(rows, row);
		else
			row = vamana_measure_row(&batch->measure, row, &key) ? vamana_rows_found(rows)
																 : VAMANA_NO_ROW;
		if (row != VAMANA_NO_ROW)
			offer_once(batch, query, key, row);
		else if (may_drop-- == 0)
			return false;
		++*(is_measured ? on_gpu : on_cpu);
	}
	query->is_done = kth->key < entry->key && !zeros_may_come(&batch->index.meta, kth->key);
	return kth->key < entry->key;
}

bool
vamana_lists_settle(VamanaLists *lists)
{
	VamanaBatchSearch *batch = lists->batch;
	uint32 end = Min(lists->first + Max(ROWS_AT_ONCE / batch->k, 1), lists->end);
	uint64 rows[VAMANA_MAX_K];
	uint32 count = 0;
	uint64 on_gpu = 0;
	uint64 on_cpu = 0;

	if (lists->first == end)
		return false;
	for (uint32 i = lists->first; i < end; i++)
		count += first_rows(lists, lists->queued[i].list, VAMANA_MAX_K, rows + count);
	vamana_rows_prefetch(batch->measure.rows, rows, count);
	for (; lists->first < end; lists->first++)
	{
		const Queued *queued = &lists->queued[lists->first];

		if (lists->table.is_on_disk)
			read_ahead(lists, queued->list);
		vamana_disk_watch_begin(&lists->table);
		if (!settle(batch, queued, &on_gpu, &on_cpu))
			search_again(lists, queued->query, queued->pass, false);
		vamana_disk_watch_end(&lists->table);
	}
	vamana_rows_release(batch->measure.rows);
	vamana_service_count(VAMANA_COUNT_GPU_ROWS, on_gpu);
	vamana_service_count(VAMANA_COUNT_CPU_ROWS, on_cpu);
	return true;
}
