#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "client/channel.h"
#include "client/locks.h"

/*
 * The wait must be the lock manager's, which detects deadlocks: a holder may wait for one of our
 * locks, if an index's expression or predicate reads a table.  lock_timeout is turned off, so that
 * a build or an insert never fails merely because others run.
 */
void
vamana_lock_await(const LOCKTAG *tag, LOCKMODE mode, const char *wait_event)
{
	int nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", "0", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
							 0, false);
	pgstat_report_wait_start(vamana_wait_event(wait_event));
	pgstat_reset_wait_event_storage();
	PG_TRY();
	{
		(void) LockAcquire(tag, mode, false, false);
	}
	PG_FINALLY();
	{
		pgstat_set_wait_event_storage(&MyProc->wait_event_info);
		pgstat_report_wait_end();
	}
	PG_END_TRY();
	AtEOXact_GUC(true, nest_level);
}

/*
 * Citus builds a table's shards in one distributed transaction, and cancels that as a deadlock if
 * one build waits for another's advisory lock.  It ignores a wait for a page lock, as one that is
 * released before the transaction ends.  Citus must be preloaded, so all backends take the same.
 */
static void
set_gpu_tag(VamanaGpuLock *gpu_lock, uint32 gpu_id)
{
	if (strstr(shared_preload_libraries_string, "citus"))
		SET_LOCKTAG_PAGE(gpu_lock->tag, InvalidOid, VAMANA_GPU_KEY, gpu_id);
	else
		SET_LOCKTAG_ADVISORY(gpu_lock->tag, InvalidOid, VAMANA_GPU_KEY, gpu_id, 0);
}

void
vamana_gpu_lock_acquire(VamanaGpuLock *gpu_lock, uint32 gpu_id, bool alone)
{
	LOCKMODE mode = alone ? ExclusiveLock : ShareLock;

	set_gpu_tag(gpu_lock, gpu_id);
	vamana_lock_await(&gpu_lock->tag, mode, "VamanaGpuQueue");
	gpu_lock->mode = mode;
}

bool
vamana_gpu_lock_try(VamanaGpuLock *gpu_lock, uint32 gpu_id)
{
	set_gpu_tag(gpu_lock, gpu_id);
	if (LockAcquire(&gpu_lock->tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL)
		gpu_lock->mode = ShareLock;
	return gpu_lock->mode != NoLock;
}

void
vamana_gpu_lock_release(VamanaGpuLock *gpu_lock)
{
	if (gpu_lock->mode != NoLock)
		LockRelease(&gpu_lock->tag, gpu_lock->mode, false);
	gpu_lock->mode = NoLock;
}
