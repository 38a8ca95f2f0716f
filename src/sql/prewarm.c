/*
 * vamana_gpu_prewarm(): making an index's vectors resident.  Its graph has a function of its own.
 *
 * The index says which node each row is.  The leader lists a round of nodes and sorts them by TID,
 * so that the table is read in order.  It and its workers then claim stretches of the list, and
 * each sends what it reads over a connection of its own.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/parallel.h"
#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "client/library.h"
#include "client/process.h"
#include "offload/graph.h"
#include "offload/offload.h"
#include "offload/upload.h"
#include "sql/open.h"
#include "storage/sweep.h"

PG_FUNCTION_INFO_V1(vamana_gpu_prewarm);
PG_FUNCTION_INFO_V1(vamana_gpu_prewarm_graph);
PGDLLEXPORT void vamana_prewarm_worker(dsm_segment *segment, shm_toc *toc);

#define ROUND_KEY 1

/* A kind of advisory lock that SQL cannot take: its own are 1 and 2.  The key is "vama". */
#define LOCK_KEY 0x76616D61
#define LOCK_KIND 3

/* A round is copied to dynamic shared memory, of which a container may have only 64 MB. */
#define MAX_ROUND_BYTES ((Size) 32 << 20)

#define MEMORY_HINT \
	"Free memory on the GPU, or raise vamana_gpu.gpu_memory_limit and call " \
	"vamana_gpu_stop_service()."

#define STRETCH_ROWS 1024

/* A worker is worth starting for this much of vectors, or for a stretch of rows of tokens. */
#define BYTES_PER_WORKER ((Size) 8 << 20)

typedef struct Listed
{
	uint64 row;
	VamanaVectorName name;
} Listed;

typedef struct Round
{
	Oid heap;
	Oid index;
	uint32 count;
	pg_atomic_uint32 taken;
	pg_atomic_uint32 sent;
	pg_atomic_uint32 unsent; /* see VamanaUpload.unsent_rows */
	Listed nodes[FLEXIBLE_ARRAY_MEMBER];
} Round;

/* An index's visible rows. */
typedef struct Loaded
{
	uint64 rows;
	uint64 unsent; /* not among those, since no room would make them resident */
} Loaded;

#define ST_SORT sort_by_row
#define ST_ELEMENT_TYPE Listed
#define ST_COMPARE(a, b) (((a)->row > (b)->row) - ((a)->row < (b)->row))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void
report_failure(const VamanaIndex *index, const VamanaFault *fault)
{
	vamana_service_count(VAMANA_COUNT_FAILURES, 1);
	ereport(
		ERROR,
		(vamana_fault_errcode(fault),
		 errmsg("could not load index \"%s\" into GPU memory", RelationGetRelationName(index->rel)),
		 errdetail("%s", fault->detail), vamana_fault_errhint(fault, "vamana_gpu.rerank_device")));
}

static void
send_upload(Round *round, VamanaUpload *upload, VamanaRows *rows)
{
	VamanaAnswer answer;
	VamanaFault fault;

	pg_atomic_fetch_add_u32(&round->sent, (int32) upload->question.request.count);
	if (!vamana_upload_send(upload, rows, &answer, &fault))
		report_failure(upload->index, &fault);
}

static void
add_row(Round *round, VamanaUpload *upload, VamanaRows *rows, const Listed *listed)
{
	for (bool is_added = false; !is_added;)
	{
		is_added = vamana_upload_add(upload, rows, listed->row, listed->name);
		if (!vamana_upload_is_full(upload))
			return;
		send_upload(round, upload, rows);
	}
}

static void
send_stretches(Round *round, const VamanaIndex *index, Relation heap)
{
	VamanaRows *rows = vamana_rows_open(index->rel, heap, GetActiveSnapshot(), false);
	VamanaUpload *upload = vamana_upload_create(index, NULL, VAMANA_REQUEST_ROWS);
	uint32 first;

	while ((first = pg_atomic_fetch_add_u32(&round->taken, STRETCH_ROWS)) < round->count)
		for (uint32 i = first; i < Min(first + STRETCH_ROWS, round->count); i++)
			add_row(round, upload, rows, &round->nodes[i]);
	send_upload(round, upload, rows);
	pg_atomic_fetch_add_u32(&round->unsent, (int32) upload->unsent_rows);
	pfree(upload);
	vamana_rows_close(rows);
}

void
vamana_prewarm_worker(dsm_segment *segment, shm_toc *toc)
{
	Round *round = shm_toc_lookup(toc, ROUND_KEY, false);
	Relation heap = table_open(round->heap, AccessShareLock);
	VamanaIndex index;

	vamana_index_open(index_open(round->index, AccessShareLock), &index);
	send_stretches(round, &index, heap);
	index_close(index.rel, AccessShareLock);
	table_close(heap, AccessShareLock);
}

/* The workers for a round: none for an indexed expression, which may not be parallel safe. */
static int
workers_for(const VamanaIndex *index, uint32 count)
{
	Size bytes = (Size) count * vamana_point_floats(&index->meta.layout) * sizeof(float);
	Size worth = vamana_offload_bounds(index) ? count / STRETCH_ROWS : bytes / BYTES_PER_WORKER;

	if (RelationGetIndexExpressions(index->rel) != NIL)
		return 0;
	return (int) Min(worth, (Size) max_parallel_maintenance_workers);
}

static Size
round_size(uint32 count)
{
	return offsetof(Round, nodes) + count * sizeof(Listed);
}

static void
count_round(Round *round, Loaded *loaded)
{
	loaded->rows += pg_atomic_read_u32(&round->sent);
	loaded->unsent += pg_atomic_read_u32(&round->unsent);
}

/* Send a round's visible rows to the service, and count them. */
static void
send_round(Round *round, const VamanaIndex *index, Relation heap, Loaded *loaded)
{
	int workers = workers_for(index, round->count);
	ParallelContext *context;
	Round *shared;

	sort_by_row(round->nodes, round->count);
	pg_atomic_init_u32(&round->taken, 0);
	pg_atomic_init_u32(&round->sent, 0);
	pg_atomic_init_u32(&round->unsent, 0);
	if (workers == 0)
	{
		send_stretches(round, index, heap);
		count_round(round, loaded);
		return;
	}

	EnterParallelMode();
	context = CreateParallelContext(vamana_library_path(), "vamana_prewarm_worker", workers);
	shm_toc_estimate_chunk(&context->estimator, round_size(round->count));
	shm_toc_estimate_keys(&context->estimator, 1);
	InitializeParallelDSM(context);
	shared = shm_toc_allocate(context->toc, round_size(round->count));
	memcpy(shared, round, round_size(round->count));
	shm_toc_insert(context->toc, ROUND_KEY, shared);

	LaunchParallelWorkers(context);
	ereport(DEBUG1, (errmsg_internal("loading %u rows with %d parallel workers", round->count,
									 context->nworkers_launched)));
	send_stretches(shared, index, heap);
	WaitForParallelWorkersToFinish(context);
	count_round(shared, loaded);
	DestroyParallelContext(context);
	ExitParallelMode();
}

static bool
list_next(VamanaSweep *sweep, Listed *listed)
{
	uint32 node = vamana_sweep_row(sweep);
	const VamanaNode *record;

	if (node == VAMANA_NONE)
		return false;
	record = vamana_sweep_node(sweep, node);
	*listed = (Listed){vamana_node_row(record), {node, record->version}};
	return true;
}

static uint64
count_visible(VamanaSweep *sweep, Relation heap)
{
	VamanaRows *rows = vamana_rows_open(sweep->index->rel, heap, GetActiveSnapshot(), false);
	uint64 count = 0;
	Listed listed;

	while (list_next(sweep, &listed))
		count += vamana_rows_visible(rows, listed.row);
	vamana_rows_close(rows);
	return count;
}

/* What the service holds of this index, and could hold. */
static VamanaReply
enquire(const VamanaIndex *index, uint32 flags)
{
	VamanaVectorName none = {0};
	VamanaQuestion question = {.request = vamana_request_for(index), .names = &none};
	VamanaAnswer answer = {0};
	VamanaFault fault;

	question.request.flags = flags;
	if (!vamana_service_start(&fault) || !vamana_service_ask(&question, &answer, &fault))
		report_failure(index, &fault);
	return answer.reply;
}

/*
 * How many rows the next round may have, after this many.  The capacity for rows of tokens is only
 * an estimate from those that were sent, so it is approached by halves.
 */
static uint64
room_for_round(const VamanaIndex *index, uint64 rows)
{
	uint64 capacity = enquire(index, 0).capacity;
	uint64 room = capacity - Min(rows, capacity);

	return vamana_offload_bounds(index) ? (room + 1) / 2 : room;
}

/* Send as many vectors as the service has room for. */
static Loaded
load(VamanaIndex *index, Relation heap)
{
	Size memory = Min((Size) maintenance_work_mem * 1024 / 2, MAX_ROUND_BYTES);
	VamanaSweep sweep;
	uint32 round_rows;
	Round *round;
	Loaded loaded = {0};
	uint64 room;
	bool more = true;

	vamana_sweep_open(&sweep, index, GetAccessStrategy(BAS_BULKREAD), VAMANA_SWEEP_HEADERS);
	round_rows = (uint32) Min(memory / sizeof(Listed), (uint64) sweep.end * index->nodes_per_page);
	round = palloc(round_size(round_rows));
	round->heap = RelationGetRelid(heap);
	round->index = RelationGetRelid(index->rel);
	while (more && (room = room_for_round(index, loaded.rows)) > 0)
	{
		round->count = 0;
		while (round->count < Min(round_rows, room) &&
			   (more = list_next(&sweep, &round->nodes[round->count])))
			round->count++;
		if (round->count > 0)
			send_round(round, index, heap, &loaded);
	}
	loaded.rows += count_visible(&sweep, heap);
	pfree(round);
	FreeAccessStrategy(sweep.strategy);
	return loaded;
}

/*
 * Whether the index may not fit beside what is resident.  If so, its vectors are evicted before the
 * load.  Those of dead rows would take room, and would make their slabs seem the least used, so
 * that the live ones beside them were lost during the load.
 */
static bool
room_may_be_short(VamanaIndex *index, const VamanaReply *held)
{
	uint64 slots = (uint64) vamana_index_blocks(index) * index->nodes_per_page;

	return held->totals.resident_bytes / Max(held->vector_bytes, 1) + slots > held->capacity;
}

static void
open_to_load(const VamanaOpened *opened, VamanaIndex *index)
{
	vamana_index_open(opened->rel, index);
	vamana_index_set_heap(index, opened->heap);
	if (vamana_layout_is_sparse(&index->meta.layout))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("cannot load index \"%s\" into GPU memory",
							   RelationGetRelationName(opened->rel)),
						errdetail("Sparse vectors are searched on the CPU."),
						errhint("Use pg_prewarm to read the index into shared buffers.")));
	if (!vamana_may_be_resident(index))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("cannot load index \"%s\" into GPU memory",
							   RelationGetRelationName(opened->rel)),
						errdetail("Unlogged and temporary indexes are never resident."),
						errhint("Use a logged table.")));
}

/*
 * Returns how many of the index's rows are resident.  Calls for one index run one at a time, since
 * one might evict the vectors that another has loaded and is about to count.
 */
Datum
vamana_gpu_prewarm(PG_FUNCTION_ARGS)
{
	VamanaOpened opened = vamana_sql_open(PG_GETARG_OID(0));
	VamanaIndex index;
	VamanaRequest request;
	VamanaReply held;
	LOCKTAG lock;
	Loaded loaded;
	uint64 rows;
	uint64 resident;

	open_to_load(&opened, &index);
	SET_LOCKTAG_ADVISORY(lock, MyDatabaseId, LOCK_KEY, RelationGetRelid(opened.rel), LOCK_KIND);
	(void) LockAcquire(&lock, ExclusiveLock, false, false);
	held = enquire(&index, 0);
	if (room_may_be_short(&index, &held))
		(void) enquire(&index, VAMANA_REQUEST_FORGET);
	loaded = load(&index, opened.heap);
	rows = loaded.rows + loaded.unsent;
	resident = enquire(&index, 0).resident;
	resident = Min(resident, loaded.rows);
	request = vamana_request_for(&index);
	vamana_service_note_residence(&request.key, rows ? (double) resident / (double) rows : 1, 1);
	LockRelease(&lock, ExclusiveLock, false);
	if (resident < loaded.rows)
		ereport(WARNING, (errcode(ERRCODE_OUT_OF_MEMORY),
						  errmsg("index \"%s\" does not fit in GPU memory",
								 RelationGetRelationName(opened.rel)),
						  errdetail("Of its %llu rows, %llu are resident.",
									(unsigned long long) rows, (unsigned long long) resident),
						  errhint(MEMORY_HINT)));
	vamana_sql_close(&opened);
	PG_RETURN_INT64((int64) resident);
}

/* Returns whether the graph is resident.  An index that has none gives no warning. */
Datum
vamana_gpu_prewarm_graph(PG_FUNCTION_ARGS)
{
	VamanaOpened opened = vamana_sql_open(PG_GETARG_OID(0));
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu graph", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	VamanaResidentGraph graph = {0};
	VamanaIndex index;
	bool is_loaded;

	open_to_load(&opened, &index);
	is_loaded = vamana_graph_may_be_resident(&index) && vamana_resident_open(&graph, &index) &&
				vamana_resident_update(&graph);
	if (graph.has_failed)
		report_failure(&index, &graph.fault);
	if (!is_loaded && vamana_graph_may_be_resident(&index))
		ereport(WARNING,
				(errcode(graph.reply.is_refused ? ERRCODE_OUT_OF_MEMORY : ERRCODE_OBJECT_IN_USE),
				 errmsg("could not load the graph of index \"%s\" into GPU memory",
						RelationGetRelationName(opened.rel)),
				 graph.reply.is_refused ? errdetail("It does not fit.")
										: errdetail("It kept changing while it was read."),
				 graph.reply.is_refused ? errhint(MEMORY_HINT)
										: errhint("Try again after VACUUM or linking has ended.")));
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	vamana_sql_close(&opened);
	PG_RETURN_BOOL(is_loaded);
}
