/*
 * Turns at a GPU, among the builds of one cluster.  Builds share it, until one of them finds too
 * little memory there.  That one asks to have it alone, and those that come later wait behind it.
 */
#ifndef VAMANA_GPU_TURN_H
#define VAMANA_GPU_TURN_H

#include "storage/lock.h"

typedef struct VamanaTurn
{
	LOCKTAG tag;
	LOCKMODE mode; /* NoLock if it is not held */
} VamanaTurn;

/* Waits, and may raise a cancel or a deadlock.  An error ends the turn with the transaction. */
extern void vamana_turn_take(VamanaTurn *turn, uint32 gpu_id, bool alone);

/* May be called again. */
extern void vamana_turn_end(VamanaTurn *turn);

#endif
