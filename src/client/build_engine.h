/*
 * A build's engine, as the backend that starts it sees it.
 *
 * Every failure ends in vamana_engine_fail().  So a function that returns false has stopped the
 * engine, and the build is to start again at another placement.
 */
#ifndef VAMANA_CLIENT_BUILD_ENGINE_H
#define VAMANA_CLIENT_BUILD_ENGINE_H

#include "storage/fd.h"

#include "client/build_connection.h"
#include "client/locks.h"
#include "client/process.h"
#include "client/settings.h"

typedef enum VamanaEngineState
{
	VAMANA_ENGINE_UNSTARTED,
	VAMANA_ENGINE_OPENING,
	VAMANA_ENGINE_OPEN,
	VAMANA_ENGINE_GIVEN_UP
} VamanaEngineState;

/* Where a build is tried.  Each failure moves it down this list. */
typedef enum VamanaPlacement
{
	VAMANA_ON_SHARED_GPU,
	VAMANA_ON_GPU_ALONE,
	VAMANA_ON_CPU,
	VAMANA_NOWHERE /* only in linking */
} VamanaPlacement;

typedef struct VamanaEngine
{
	const char *index_name;
	VamanaDeviceChoice choice;
	VamanaPlacement placement; /* once the engine is given up, that of the next attempt */
	VamanaBuildPlan plan;	   /* with 0 threads, it gets every usable core */
	bool is_for_linking;

	VamanaEngineState state;
	VamanaGpuLock gpu_lock;
	VamanaProcess process;
	File scratch; /* 0 while there is none */
	int runs;
	uint32 least_rows; /* as the sample estimates them, or 0 */
	VamanaContact contact;
	VamanaBuildConnection connection;
} VamanaEngine;

/*
 * Fill in the plan's device from the placement and the settings, and start nothing.  From here on
 * the caller must reach vamana_engine_stop(), on ERROR and FATAL too, and then release the GPU
 * lock.
 */
extern void vamana_engine_init(VamanaEngine *engine, const char *index_name,
							   const VamanaBuildPlan *plan, VamanaPlacement placement);

/*
 * The same for linking, which can do without an engine.  So it never waits for the GPU, and its
 * failures are only logged.
 */
extern void vamana_engine_init_for_linking(VamanaEngine *engine, const char *index_name,
										   const VamanaBuildPlan *plan, VamanaPlacement placement);

/* Start the engine.  Waits only for the GPU lock: requests may be sent while the device opens. */
extern bool vamana_engine_start(VamanaEngine *engine);

/* Wait until the engine has opened its device.  This must precede any other wait for it. */
extern bool vamana_engine_await_open(VamanaEngine *engine);

/*
 * Build the graph of the rows that were sent, and check the summary.  If that wants points, give
 * them and run again.
 */
extern bool vamana_engine_run(VamanaEngine *engine, uint64 rows,
							  void (*report)(VamanaPhase phase, uint64 done, uint64 total),
							  VamanaBuildSummary *summary);

/*
 * Stop the engine over a fault on any connection to it.  Raises an error, unless another placement
 * might do better and may be used: then it returns false, with a notice if that is the CPU.
 */
extern bool vamana_engine_fail(VamanaEngine *engine, const VamanaFault *fault);

/* Stop the engine, and free its memory and files.  May be called again. */
extern void vamana_engine_stop(VamanaEngine *engine);

/* The cores that this process may run on, and that its cgroup has the time and the memory for. */
extern int vamana_usable_cores(void);

#endif
