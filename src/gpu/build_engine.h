/*
 * A build's engine, as the backend that starts it sees it.
 *
 * Every failure ends in vamana_engine_fail().  So a function that returns false has stopped the
 * engine and told the user, and the build is to start again on the CPU.
 */
#ifndef VAMANA_GPU_BUILD_ENGINE_H
#define VAMANA_GPU_BUILD_ENGINE_H

#include "storage/fd.h"

#include "gpu/link.h"
#include "gpu/process.h"
#include "gpu/settings.h"

typedef enum VamanaEngineState
{
	VAMANA_ENGINE_UNSTARTED,
	VAMANA_ENGINE_OPENING,
	VAMANA_ENGINE_OPEN,
	VAMANA_ENGINE_GIVEN_UP
} VamanaEngineState;

typedef struct VamanaEngine
{
	const char *index_name;
	VamanaDeviceChoice choice;
	VamanaBuildPlan plan;

	VamanaEngineState state;
	VamanaProcess process;
	File scratch;
	VamanaContact contact;
	VamanaLink link;
} VamanaEngine;

/*
 * Fills in the plan's device from choice and the settings, and starts nothing.  From here on the
 * caller must reach vamana_engine_stop(), on ERROR and FATAL too.
 */
extern void vamana_engine_init(VamanaEngine *engine, const char *index_name,
							   const VamanaBuildPlan *plan, VamanaDeviceChoice choice);

/* Returns at once: requests may be sent while the engine opens its device. */
extern bool vamana_engine_start(VamanaEngine *engine);

/* Wait until it has.  This must come before any other wait on the engine's link. */
extern bool vamana_engine_await_open(VamanaEngine *engine);

/* Build the graph of the rows that were sent, and check the summary. */
extern bool vamana_engine_run(VamanaEngine *engine, uint64 rows,
							  void (*report)(VamanaPhase phase, uint64 done, uint64 total),
							  VamanaBuildSummary *summary);

/*
 * Stop the engine over a fault on any link to it.  Raises an error, unless the CPU might do better
 * and may be used: then it gives a notice, and returns false.
 */
extern bool vamana_engine_fail(VamanaEngine *engine, const VamanaFault *fault);

/* Leave no process, memory or file.  May be called again. */
extern void vamana_engine_stop(VamanaEngine *engine);

/* The cores that this process may run on. */
extern int vamana_usable_cores(void);

#endif
