/*
 * Finding the nearest of many resident rows of token vectors, in one launch.
 */
#ifndef VAMANA_ENGINE_SERVE_NEAREST_H
#define VAMANA_ENGINE_SERVE_NEAREST_H

#include "engine/serve/batch.h"

/* The request has been checked, and the batch is empty.  Only the device's failure is returned. */
extern bool vamana_nearest_step(VamanaRequestBatch *batch, const VamanaNearestRequest *request,
								VamanaRequestBuffer *request_buffer, VamanaReply *reply,
								VamanaFault *fault);

#endif
