/*
 * Gathering requests into one launch, and sharing out its results.
 */
#ifndef VAMANA_ENGINE_SERVE_BATCH_H
#define VAMANA_ENGINE_SERVE_BATCH_H

#include "engine/serve/cache.h"
#include "engine/serve/device.h"

/* A request in the batch; its job has the same number. */
typedef struct VamanaPendingRequest
{
	VamanaIndexKey key;
	VamanaRequestBuffer *request_buffer;
	VamanaReply reply;
	uint32_t places[VAMANA_JOB_ROWS]; /* where each of the job's rows was in the request */
} VamanaPendingRequest;

typedef struct VamanaRequestBatch
{
	const VamanaRerankDevice *device;
	VamanaCache *cache;
	VamanaLaunch launch;
	VamanaPendingRequest pending[VAMANA_LAUNCH_JOBS];
} VamanaRequestBatch;

/* The device has been started. */
extern bool vamana_batch_open(VamanaRequestBatch *batch, const VamanaRerankDevice *device,
							  uint64_t memory_limit, VamanaFault *fault);

/* Whether a request of any size could be added. */
extern bool vamana_batch_has_room(const VamanaRequestBatch *batch);

/*
 * Add a request that has been checked, and return the number of its pending request.  Packed tokens
 * whose count is out of range are left out, with all that follow them.
 */
extern uint32_t vamana_batch_add(VamanaRequestBatch *batch, const VamanaRequest *request,
								 VamanaRequestBuffer *request_buffer);

/*
 * Launch, write each request's results to its request buffer and its pending request, and start an
 * empty batch.
 */
extern bool vamana_batch_run(VamanaRequestBatch *batch, VamanaFault *fault);

/*
 * Copy items of this many floats to their homes, in a launch of their own.  The batch is empty,
 * and the items would fit a request buffer.
 */
extern bool vamana_batch_store(VamanaRequestBatch *batch, const float *items, uint32_t floats,
							   const VamanaLocation *homes, uint32_t count, VamanaFault *fault);

/*
 * For a launch of one's own: add bytes to its input, or else packed tokens that lie within `room`,
 * and say where the device will see them.  That is 0 for tokens that do not.
 */
extern VamanaLocation vamana_batch_stage(VamanaRequestBatch *batch, const void *data, size_t bytes);
extern VamanaLocation vamana_batch_stage_tokens(VamanaRequestBatch *batch,
												const VamanaIndexKey *key, const char *packed,
												size_t room);

/* Start an empty batch after such a launch. */
extern void vamana_batch_clear(VamanaRequestBatch *batch);

#endif
