/*
 * Gathering requests into one launch, and sharing out its results.
 */
#ifndef VAMANA_HELPER_SERVE_BATCH_H
#define VAMANA_HELPER_SERVE_BATCH_H

#include "helper/serve/cache.h"
#include "helper/serve/device.h"

/* A request in the batch; its job has the same number. */
typedef struct VamanaTicket
{
	VamanaIndexKey key;
	VamanaDesk *desk;
	VamanaReply reply;
	uint32_t places[VAMANA_JOB_ROWS]; /* where each of the job's rows was in the request */
} VamanaTicket;

typedef struct VamanaBatch
{
	const VamanaRerankDevice *device;
	VamanaCache *cache;
	VamanaLaunch launch;
	VamanaTicket tickets[VAMANA_LAUNCH_JOBS];
} VamanaBatch;

/* The device has been started. */
extern bool vamana_batch_open(VamanaBatch *batch, const VamanaRerankDevice *device,
							  uint64_t memory_limit, VamanaFault *fault);

/* Whether a request of any size could be added. */
extern bool vamana_batch_has_room(const VamanaBatch *batch);

/* Add a request that has been checked, and return the number of its ticket. */
extern uint32_t vamana_batch_add(VamanaBatch *batch, const VamanaRequest *request,
								 VamanaDesk *desk);

/* Launch, write each request's results to its desk and its ticket, and start an empty batch. */
extern bool vamana_batch_run(VamanaBatch *batch, VamanaFault *fault);

#endif
