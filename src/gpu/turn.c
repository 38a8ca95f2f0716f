#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"

#include "gpu/channel.h"
#include "gpu/turn.h"

/* The locks are advisory ones of no database, which SQL cannot take.  This is "vama". */
#define LOCK_KEY 0x76616D61

/* A build passes the gate on its way to the GPU, and holds it while it waits. */
enum
{
	GATE = 1,
	GPU
};

#define RETRY_MS 20

/* The lock manager's own wait could not show an event of ours. */
static void
await_lock(const LOCKTAG *tag, LOCKMODE mode)
{
	while (LockAcquire(tag, mode, false, true) == LOCKACQUIRE_NOT_AVAIL)
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, RETRY_MS,
						 vamana_wait_event("VamanaGpuQueue"));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

void
vamana_turn_take(VamanaTurn *turn, uint32 gpu_id, bool alone)
{
	LOCKMODE mode = alone ? ExclusiveLock : ShareLock;
	LOCKTAG gate;

	SET_LOCKTAG_ADVISORY(gate, InvalidOid, LOCK_KEY, gpu_id, GATE);
	SET_LOCKTAG_ADVISORY(turn->tag, InvalidOid, LOCK_KEY, gpu_id, GPU);
	await_lock(&gate, ExclusiveLock);
	await_lock(&turn->tag, mode);
	turn->mode = mode;
	LockRelease(&gate, ExclusiveLock, false);
}

void
vamana_turn_end(VamanaTurn *turn)
{
	if (turn->mode != NoLock)
		LockRelease(&turn->tag, turn->mode, false);
	turn->mode = NoLock;
}
