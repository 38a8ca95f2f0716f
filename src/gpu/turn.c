#include "postgres.h"

#include "utils/guc.h"

#include "gpu/turn.h"

/* The locks are advisory ones of no database, which SQL cannot take.  This is "vama". */
#define LOCK_KEY 0x76616D61

/*
 * The wait must be the lock manager's, where a deadlock is detected: a build that has its turn may
 * wait for one of our locks, if its expression or predicate reads a table.  lock_timeout is set
 * aside, so that a build never fails merely because others run.
 */
void
vamana_turn_take(VamanaTurn *turn, uint32 gpu_id, bool alone)
{
	LOCKMODE mode = alone ? ExclusiveLock : ShareLock;
	int nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", "0", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
							 0, false);
	SET_LOCKTAG_ADVISORY(turn->tag, InvalidOid, LOCK_KEY, gpu_id, 0);
	(void) LockAcquire(&turn->tag, mode, false, false);
	turn->mode = mode;
	AtEOXact_GUC(true, nest_level);
}

void
vamana_turn_end(VamanaTurn *turn)
{
	if (turn->mode != NoLock)
		LockRelease(&turn->tag, turn->mode, false);
	turn->mode = NoLock;
}
