/*
 * Carrying out one backend's steps for resident graphs.
 */
#ifndef VAMANA_ENGINE_SERVE_GRAPH_H
#define VAMANA_ENGINE_SERVE_GRAPH_H

#include "engine/serve/batch.h"
#include "wire/graph.h"

typedef struct VamanaGraphClient
{
	uint64_t update; /* the number of the last one that it began */
	void *search;	 /* the device's, or NULL */
	VamanaGraphRequest planned;
	uint32_t searched; /* the queries whose lists are there */
} VamanaGraphClient;

/*
 * Take a step that has been checked.  The batch is empty, and is so again on return.  After a
 * failure the device is of no more use.
 */
extern bool vamana_graph_step(VamanaGraphClient *client, VamanaRequestBatch *batch,
							  const VamanaGraphRequest *request,
							  VamanaRequestBuffer *request_buffer, VamanaReply *reply,
							  VamanaFault *fault);

extern void vamana_graph_client_end(VamanaGraphClient *client, const VamanaRequestBatch *batch);

#endif
