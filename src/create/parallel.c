/*
 * Starting a stage's workers, connecting them to the engine, and stopping all of them at a fault.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "nodes/pathnodes.h"
#include "optimizer/clauses.h"
#include "optimizer/paths.h"
#include "storage/spin.h"
#include "tcop/tcopprot.h"
#include "utils/backend_status.h"

#include "client/library.h"
#include "create/parallel.h"

/* The engine's connections serve the leader, and the workers of the two stages that connect. */
#define MAX_WORKERS ((VAMANA_MAX_CONNECTIONS - 1) / 2)

enum
{
	KEY_SHARED = 1,
	KEY_JOB,
	KEY_QUERY
};

typedef struct Usage
{
	BufferUsage buffers;
	WalUsage wal;
} Usage;

typedef struct VamanaSharedState
{
	Oid heap;
	Oid index;
	bool concurrent;
	VamanaContact engine;

	slock_t mutex;
	pg_atomic_uint32 stopped;
	VamanaFault fault; /* the first; set with stopped, under the mutex */

	Usage usage[FLEXIBLE_ARRAY_MEMBER]; /* of each worker */
} VamanaSharedState;

bool
vamana_expressions_are_parallel_safe(const VamanaBuild *build)
{
	PlannerGlobal global = {.type = T_PlannerGlobal};
	PlannerInfo root = {.type = T_PlannerInfo, .glob = &global};

	return is_parallel_safe(&root, (Node *) build->info->ii_Expressions) &&
		   is_parallel_safe(&root, (Node *) build->info->ii_Predicate);
}

/* Workers grow in proportion to the pages, and not as a logarithm, as a query's do. */
int
vamana_parallel_wanted(Relation heap, uint64 pages)
{
	int asked = RelationGetParallelWorkers(heap, -1);
	uint64 by_size = pages / (2 * (uint64) Max(min_parallel_table_scan_size, 1));

	if (!IsUnderPostmaster || IsInParallelMode() || RelationUsesLocalBuffers(heap))
		return 0;
	if (asked < 0)
		asked = by_size == 0 ? 0 : (int) Min(by_size, (uint64) vamana_usable_cores() - 1);
	return Min(asked, MAX_WORKERS);
}

static void *
share(ParallelContext *context, uint64 key, Size size)
{
	void *memory = shm_toc_allocate(context->toc, size);

	shm_toc_insert(context->toc, key, memory);
	return memset(memory, 0, size);
}

static void
create_context(VamanaParallel *parallel, const char *worker_main, int workers, Size job_size)
{
	const char *query = debug_query_string ? debug_query_string : "";
	Size query_size = strlen(query) + 1;
	Size shared_size = offsetof(VamanaSharedState, usage) + workers * sizeof(Usage);
	ParallelContext *context;

	EnterParallelMode();
	context = CreateParallelContext(vamana_library_path(), worker_main, workers);
	shm_toc_estimate_chunk(&context->estimator, shared_size);
	shm_toc_estimate_chunk(&context->estimator, job_size);
	shm_toc_estimate_chunk(&context->estimator, query_size);
	shm_toc_estimate_keys(&context->estimator, 3);
	InitializeParallelDSM(context);

	parallel->context = context;
	parallel->leader.shared = share(context, KEY_SHARED, shared_size);
	parallel->leader.job = share(context, KEY_JOB, job_size);
	memcpy(share(context, KEY_QUERY, query_size), query, query_size);
}

void
vamana_parallel_create(VamanaParallel *parallel, VamanaBuild *build, const char *worker_main,
					   int wanted, Size job_size)
{
	int workers = Min(wanted, max_parallel_maintenance_workers);
	VamanaSharedState *shared;

	*parallel = (VamanaParallel){.leader = {.heap = build->heap,
											.index = &build->index,
											.concurrent = build->info->ii_Concurrent,
											.connection = &build->engine.connection,
											.engine = &build->engine}};
	if (workers > 0)
		create_context(parallel, worker_main, workers, job_size);
	else
	{
		parallel->leader.shared = palloc0(sizeof(VamanaSharedState));
		parallel->leader.job = palloc0(job_size);
	}

	shared = parallel->leader.shared;
	shared->heap = RelationGetRelid(build->heap);
	shared->index = RelationGetRelid(build->index.rel);
	shared->concurrent = build->info->ii_Concurrent;
	shared->engine = build->engine.contact;
	SpinLockInit(&shared->mutex);
	pg_atomic_init_u32(&shared->stopped, 0);
}

int
vamana_parallel_launch(VamanaParallel *parallel)
{
	if (!parallel->context)
		return 0;
	LaunchParallelWorkers(parallel->context);
	return parallel->context->nworkers_launched;
}

bool
vamana_parallel_finish(VamanaParallel *parallel)
{
	VamanaSharedState *shared = parallel->leader.shared;

	if (parallel->context)
	{
		WaitForParallelWorkersToFinish(parallel->context);
		for (int i = 0; i < parallel->context->nworkers_launched; i++)
			InstrAccumParallelQuery(&shared->usage[i].buffers, &shared->usage[i].wal);
	}
	return !vamana_participant_stopped(&parallel->leader);
}

void
vamana_parallel_destroy(VamanaParallel *parallel)
{
	if (parallel->context)
	{
		DestroyParallelContext(parallel->context);
		ExitParallelMode();
	}
	else
	{
		pfree(parallel->leader.shared);
		pfree(parallel->leader.job);
	}
}

/*
 * Connect a worker to the engine, and do its work.  One that cannot connect returns false, and
 * leaves the work to the others.  After an error, the worker's exit closes the connection.
 */
static bool
work_if_connected(VamanaParticipant *participant, void (*work)(VamanaParticipant *participant))
{
	const VamanaContact *engine = &participant->shared->engine;
	int socket = vamana_socket_connect(&engine->address, &participant->connection->fault);
	bool connected;

	if (socket == VAMANA_NO_FD)
		return false;
	ReserveExternalFD();
	vamana_connection_init(participant->connection, engine, socket);
	connected = vamana_connection_attach(participant->connection);
	if (connected)
		work(participant);
	vamana_connection_close(participant->connection);
	close(socket);
	ReleaseExternalFD();
	return connected;
}

void
vamana_parallel_work(shm_toc *toc, bool connects, void (*work)(VamanaParticipant *participant))
{
	VamanaSharedState *shared = shm_toc_lookup(toc, KEY_SHARED, false);
	Usage *usage = &shared->usage[ParallelWorkerNumber];
	LOCKMODE heap_lock = shared->concurrent ? ShareUpdateExclusiveLock : ShareLock;
	LOCKMODE index_lock = shared->concurrent ? RowExclusiveLock : AccessExclusiveLock;
	VamanaIndex index;
	VamanaBuildConnection connection;
	VamanaParticipant participant = {.index = &index,
									 .connection = &connection,
									 .concurrent = shared->concurrent,
									 .job = shm_toc_lookup(toc, KEY_JOB, false),
									 .shared = shared};

	debug_query_string = shm_toc_lookup(toc, KEY_QUERY, false);
	pgstat_report_activity(STATE_RUNNING, debug_query_string);
	participant.heap = table_open(shared->heap, heap_lock);
	vamana_index_open(index_open(shared->index, index_lock), &index);

	InstrStartParallelQuery();
	if (!connects)
		work(&participant);
	else if (!work_if_connected(&participant, work))
		ereport(DEBUG1, (errmsg_internal("a parallel worker could not join the build"),
						 errdetail_internal("%s", connection.fault.detail)));
	InstrEndParallelQuery(&usage->buffers, &usage->wal);

	index_close(index.rel, index_lock);
	table_close(participant.heap, heap_lock);
}

void
vamana_participant_lock(VamanaParticipant *participant)
{
	SpinLockAcquire(&participant->shared->mutex);
}

void
vamana_participant_unlock(VamanaParticipant *participant)
{
	SpinLockRelease(&participant->shared->mutex);
}

bool
vamana_participant_stopped(VamanaParticipant *participant)
{
	VamanaSharedState *shared = participant->shared;

	if (pg_atomic_read_u32(&shared->stopped) == 0)
		return false;
	pg_read_barrier();
	if (participant->engine)
		vamana_engine_fail(participant->engine, &shared->fault);
	return true;
}

bool
vamana_participant_fail(VamanaParticipant *participant)
{
	VamanaSharedState *shared = participant->shared;

	vamana_participant_lock(participant);
	if (pg_atomic_read_u32(&shared->stopped) == 0)
	{
		shared->fault = participant->connection->fault;
		pg_write_barrier();
		pg_atomic_write_u32(&shared->stopped, 1);
	}
	vamana_participant_unlock(participant);

	/* The engine tells only the leader why it failed, so a worker's earlier fault says less. */
	return participant->engine &&
		   vamana_engine_fail(participant->engine, &participant->connection->fault);
}

bool
vamana_participant_request(VamanaParticipant *participant, VamanaBuildMessage type, uint32 first,
						   uint32 count)
{
	return vamana_connection_request(participant->connection, type, first, count) ||
		   vamana_participant_fail(participant);
}

bool
vamana_participant_await(VamanaParticipant *participant, VamanaRingBatch *batch)
{
	return ((!participant->engine || vamana_engine_await_open(participant->engine)) &&
			vamana_connection_await(participant->connection, batch)) ||
		   vamana_participant_fail(participant);
}
