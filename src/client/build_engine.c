/*
 * Starting a build's engine, following its progress, and deciding what follows a failure: another
 * attempt with the GPU alone, an attempt on the CPU, or an error.
 */
#include "postgres.h"

#include <sched.h>
#include <unistd.h>

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "client/build_engine.h"
#include "wire/audit.h"
#include "wire/cgroup.h"

#define DEVICE_SETTING "vamana_gpu.build_device"

/* The memory allowed for each core: a thread with its scratch, and a worker with its ring. */
#define ROOM_FOR_A_CORE (4 * VAMANA_RING_BYTES)

/* A build's host memory is maintenance_work_mem, or this if it is more. */
#define LEAST_HOST_MEMORY (UINT64CONST(1) << 30)

/* Of that, so much goes to the engine's program and the GPU's driver, and so much to each thread.
 */
#define PROGRAM_MEMORY (UINT64CONST(160) << 20)
#define THREAD_MEMORY (UINT64CONST(4) << 20)

/* A run may want points once on the GPU, and once more if they make it start again in shards. */
#define MOST_RUNS 3

int
vamana_usable_cores(void)
{
	uint64 by_quota = vamana_cgroup_threads();
	uint64 by_memory = vamana_cgroup_memory().room / ROOM_FOR_A_CORE;
	cpu_set_t set;

	/* sched_getaffinity() fails only on a host with more cores than the set holds. */
	uint64 cores = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;

	return (int) Max(Min(cores, Min(by_quota, by_memory)), 1);
}

void
vamana_engine_init(VamanaEngine *engine, const char *index_name, const VamanaBuildPlan *plan,
				   VamanaPlacement placement)
{
	bool on_gpu = placement != VAMANA_ON_CPU;

	*engine = (VamanaEngine){.index_name = index_name, .placement = placement, .plan = *plan};
	engine->choice = on_gpu ? (VamanaDeviceChoice) vamana_build_device : VAMANA_CHOICE_CPU;
	engine->contact.on_gpu = on_gpu;
	engine->plan.device = on_gpu && !vamana_emulate_gpu ? VAMANA_DEVICE_GPU : VAMANA_DEVICE_CPU;
	engine->plan.working_type = vamana_build_working_type;
	engine->plan.gpu_id = vamana_gpu_id;
	engine->plan.gpu_memory_limit = (uint64) vamana_gpu_memory_limit * 1024;
}

void
vamana_engine_init_for_linking(VamanaEngine *engine, const char *index_name,
							   const VamanaBuildPlan *plan, VamanaPlacement placement)
{
	VamanaGpuLock gpu_lock = {0};
	bool on_gpu = placement != VAMANA_ON_CPU && vamana_gpu_lock_try(&gpu_lock, vamana_gpu_id);

	vamana_engine_init(engine, index_name, plan, on_gpu ? VAMANA_ON_SHARED_GPU : VAMANA_ON_CPU);
	engine->choice = on_gpu ? VAMANA_CHOICE_AUTO : VAMANA_CHOICE_CPU;
	engine->gpu_lock = gpu_lock;
	engine->is_for_linking = true;
}

void
vamana_engine_stop(VamanaEngine *engine)
{
	vamana_process_stop(&engine->process, NULL);
	vamana_connection_close(&engine->connection);
	if (engine->scratch > 0)
		FileClose(engine->scratch);
	engine->scratch = 0;
}

/* Find why a connection broke: from the engine's last message, or else from how it ended. */
static void
find_cause(VamanaEngine *engine, VamanaFault *fault)
{
	VamanaMessage message;
	VamanaFault last;

	/* Only the replies to a ring of requests, and to OPEN, can be in the way. */
	for (int i = 0; i < VAMANA_RING_SLOTS + 2; i++)
	{
		if (vamana_message_receive(engine->process.socket, &message, false, &last) ==
			VAMANA_TRANSFER_FAILED)
		{
			*fault = last;
			return;
		}
	}
	vamana_process_stop(&engine->process, fault);
}

/* Whether a fault might be the GPU's doing.  The CPU needs more of the host's memory and disk. */
static bool
cpu_might_succeed(const VamanaFault *fault)
{
	return fault->status != VAMANA_NO_ENGINE && fault->status != VAMANA_HOST_MEMORY &&
		   fault->status != VAMANA_DISK_FULL;
}

static bool
may_fall_back(const VamanaEngine *engine)
{
	return engine->choice == VAMANA_CHOICE_AUTO && engine->contact.on_gpu;
}

static void
announce_fallback(const VamanaEngine *engine, const VamanaFault *fault)
{
	ereport(engine->is_for_linking ? DEBUG1 : NOTICE,
			(errmsg("building index \"%s\" on the CPU instead of the GPU", engine->index_name),
			 errdetail("%s", fault->detail), vamana_fault_errhint(fault, DEVICE_SETTING)));
}

static void
fail_in_linking(VamanaEngine *engine, const VamanaFault *fault)
{
	ereport(LOG, (engine->contact.on_gpu
					  ? errmsg("could not link rows of index \"%s\" on the GPU", engine->index_name)
					  : errmsg("could not link rows of index \"%s\" with the engine",
							   engine->index_name),
				  errdetail("%s", fault->detail)));
	engine->placement =
		may_fall_back(engine) && cpu_might_succeed(fault) ? VAMANA_ON_CPU : VAMANA_NOWHERE;
}

bool
vamana_engine_fail(VamanaEngine *engine, const VamanaFault *fault)
{
	VamanaFault cause = *fault;

	if (engine->state == VAMANA_ENGINE_GIVEN_UP)
		return false;

	/* A cancel goes to the whole process group, so it may be why the engine is gone. */
	CHECK_FOR_INTERRUPTS();
	if (cause.status == VAMANA_ENGINE_LOST && engine->process.pid != 0)
		find_cause(engine, &cause);
	vamana_engine_stop(engine);
	engine->state = VAMANA_ENGINE_GIVEN_UP;

	if (engine->is_for_linking)
	{
		fail_in_linking(engine, &cause);
		return false;
	}
	if (cause.status == VAMANA_DEVICE_MEMORY && engine->placement == VAMANA_ON_SHARED_GPU &&
		engine->contact.on_gpu)
	{
		ereport(DEBUG1, (errmsg_internal("starting again once no other build uses the GPU"),
						 errdetail_internal("%s", cause.detail)));
		engine->placement = VAMANA_ON_GPU_ALONE;
		return false;
	}
	if (!may_fall_back(engine) || !cpu_might_succeed(&cause))
		ereport(ERROR,
				(vamana_fault_errcode(&cause),
				 engine->contact.on_gpu && cpu_might_succeed(&cause)
					 ? errmsg("could not build index \"%s\" on the GPU", engine->index_name)
					 : errmsg("could not build index \"%s\"", engine->index_name),
				 errdetail("%s", cause.detail), vamana_fault_errhint(&cause, DEVICE_SETTING)));
	announce_fallback(engine, &cause);
	engine->placement = VAMANA_ON_CPU;
	return false;
}

static bool
connection_failed(VamanaEngine *engine)
{
	return vamana_engine_fail(engine, &engine->connection.fault);
}

/* What is left for the engine's arrays.  A participant has a ring, and about as much of its own. */
static uint64
memory_for_arrays(const VamanaEngine *engine)
{
	uint64 all = Max((uint64) maintenance_work_mem * 1024, LEAST_HOST_MEMORY);
	uint64 participants = engine->is_for_linking
							  ? 1
							  : Min(max_parallel_maintenance_workers + 1, vamana_usable_cores());
	uint64 other = PROGRAM_MEMORY + engine->plan.threads * THREAD_MEMORY +
				   participants * 2 * VAMANA_RING_BYTES;

	return all - Min(other, all - PROGRAM_MEMORY);
}

/* Only the engine keeps the listener open, so that no one waits on it once the engine is gone. */
static bool
start_process(VamanaEngine *engine, VamanaFault *fault)
{
	int fds[2];
	bool started;

	PrepareTempTablespaces();
	engine->scratch = OpenTemporaryFile(false);
	fds[0] = FileGetRawDesc(engine->scratch);
	fds[1] = vamana_socket_listen(&engine->contact.address, fault);
	if (fds[1] == VAMANA_NO_FD)
		return false;
	started = vamana_process_start(&engine->process, "build", fds, lengthof(fds), fault);
	close(fds[1]);
	engine->contact.pid = engine->process.pid;
	return started;
}

bool
vamana_engine_start(VamanaEngine *engine)
{
	VamanaBuildOpen request = {.scratch_limit = (int64) temp_file_limit * 1024,
							   .may_fall_back = may_fall_back(engine)};
	VamanaFault fault;

	Assert(engine->state == VAMANA_ENGINE_UNSTARTED);
	if (engine->contact.on_gpu && !engine->is_for_linking)
		vamana_gpu_lock_acquire(&engine->gpu_lock, engine->plan.gpu_id,
								engine->placement == VAMANA_ON_GPU_ALONE);
	if (engine->plan.threads == 0)
		engine->plan.threads = vamana_build_threads ? vamana_build_threads : vamana_usable_cores();
	engine->plan.host_memory = memory_for_arrays(engine);
	request.plan = engine->plan;
	engine->state = VAMANA_ENGINE_OPENING;
	if (!start_process(engine, &fault))
		return vamana_engine_fail(engine, &fault);
	vamana_connection_init(&engine->connection, &engine->contact, engine->process.socket);
	return (vamana_connection_send(&engine->connection, VAMANA_BUILD_OPEN, &request,
								   sizeof(request)) &&
			vamana_connection_attach(&engine->connection)) ||
		   connection_failed(engine);
}

/* This is no error, since repeated vectors take less room, and no sample can tell how many there
 * are. */
static void
warn_of_scratch(const VamanaEngine *engine, uint32 most_rows)
{
	ereport(
		WARNING,
		(errcode(ERRCODE_DISK_FULL),
		 errmsg("the temporary file of index \"%s\" will not fit, unless many vectors are repeated",
				engine->index_name),
		 errdetail("There is room for about %u rows, and the table has more than %u.", most_rows,
				   engine->least_rows),
		 vamana_fault_errhint(&(VamanaFault){.status = VAMANA_DISK_FULL}, DEVICE_SETTING)));
}

bool
vamana_engine_await_open(VamanaEngine *engine)
{
	VamanaBuildConnection *connection = &engine->connection;
	VamanaMessage message;
	VamanaBuildOpened opened;

	if (engine->state != VAMANA_ENGINE_OPENING)
		return engine->state == VAMANA_ENGINE_OPEN;
	if (!vamana_connection_receive(connection, &message) ||
		!vamana_message_unpack(&message, VAMANA_BUILD_OPENED, &opened, sizeof(opened),
							   &connection->fault))
		return connection_failed(engine);

	if (opened.fell_back.status != VAMANA_OK)
	{
		vamana_fault_sanitise(&opened.fell_back);
		if (!may_fall_back(engine))
			return vamana_engine_fail(engine, &opened.fell_back);
		announce_fallback(engine, &opened.fell_back);
		engine->contact.on_gpu = false;
		vamana_gpu_lock_release(&engine->gpu_lock);
	}
	ereport(DEBUG1, errmsg_internal("waited %.3f s for the engine to open the %s, with %u threads",
									connection->seconds_waited,
									engine->contact.on_gpu ? "GPU" : "CPU", engine->plan.threads));
	if (engine->least_rows > opened.most_rows)
		warn_of_scratch(engine, opened.most_rows);
	connection->seconds_waited = 0;
	engine->state = VAMANA_ENGINE_OPEN;
	return true;
}

static bool
unpack_progress(const VamanaMessage *message, VamanaBuildProgress *progress, VamanaFault *fault)
{
	if (!vamana_message_unpack(message, VAMANA_BUILD_PROGRESS, progress, sizeof(*progress), fault))
		return false;
	return (progress->phase < VAMANA_PHASE_COUNT && progress->fraction >= 0 &&
			progress->fraction <= 1) ||
		   vamana_fail(fault, VAMANA_BAD_MESSAGE, "The engine reported impossible progress.");
}

bool
vamana_engine_run(VamanaEngine *engine, uint64 rows,
				  void (*report)(VamanaPhase phase, uint64 done, uint64 total),
				  VamanaBuildSummary *summary)
{
	VamanaBuildConnection *connection = &engine->connection;
	VamanaMessage message;
	VamanaBuildProgress progress;

	if (!vamana_engine_await_open(engine))
		return false;
	if (engine->runs == MOST_RUNS)
	{
		vamana_fail(&connection->fault, VAMANA_BAD_MESSAGE, "The engine keeps wanting rows again.");
		return connection_failed(engine);
	}
	if (engine->runs++ == 0)
		report(VAMANA_PHASE_PREPARE, 0, rows);
	if (!vamana_connection_send(connection, VAMANA_BUILD_RUN, NULL, 0))
		return connection_failed(engine);
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		if (!vamana_connection_receive(connection, &message))
			return connection_failed(engine);
		if (message.type == VAMANA_BUILD_BUILT)
			break;
		if (!unpack_progress(&message, &progress, &connection->fault))
			return connection_failed(engine);
		report((VamanaPhase) progress.phase, (uint64) (progress.fraction * (double) rows), rows);
	}
	return (vamana_message_unpack(&message, VAMANA_BUILD_BUILT, summary, sizeof(*summary),
								  &connection->fault) &&
			vamana_audit_summary(&engine->plan.layout, summary, rows, &connection->fault)) ||
		   connection_failed(engine);
}
