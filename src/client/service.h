/*
 * The rerank service, as a backend uses it.  Any of these may raise a cancel; other failures are
 * returned.
 */
#ifndef VAMANA_CLIENT_SERVICE_H
#define VAMANA_CLIENT_SERVICE_H

#include "client/service_state.h"
#include "wire/graph.h"

/* See that the service runs.  If it does not, it is started with this session's settings. */
extern bool vamana_service_start(VamanaFault *fault);

/* Have this run end, unless it is ending already.  Does not wait. */
extern void vamana_service_stop(uint32 run, const VamanaFault *reason);

/* Wait until this run has ended. */
extern bool vamana_service_await_end(uint32 run, VamanaFault *fault);

/* A request, and the data that goes with it in the request buffer. */
typedef struct VamanaQuestion
{
	VamanaRequest request;
	const VamanaVectorName *names;
	const void *query;	 /* with VAMANA_REQUEST_MEASURE: floats, or packed tokens */
	const void *vectors; /* with VAMANA_REQUEST_CARRIES: likewise */
	Size carried_bytes;
} VamanaQuestion;

/* How much of the request buffer's room for vectors is taken by the query. */
static inline Size
vamana_question_shared_bytes(const VamanaQuestion *question)
{
	uint32 token_dims = question->request.key.token_dims;

	return token_dims > 0 && question->request.flags & VAMANA_REQUEST_MEASURE
			   ? vamana_packed_bytes(((const VamanaPacked *) question->query)->count, token_dims)
			   : 0;
}

/* One round trip to a service that runs.  An engine that fails it is stopped. */
extern bool vamana_service_ask(const VamanaQuestion *question, VamanaAnswer *answer,
							   VamanaFault *fault);

/* Likewise.  The query takes at most VAMANA_NEAREST_QUERY_BYTES. */
extern bool vamana_nearest_ask(const VamanaNearestRequest *request, const VamanaPacked *query,
							   const VamanaVectorName *names, VamanaNearestAnswer *answer,
							   VamanaFault *fault);

/* A connection for one batch search.  It closes with the memory context it was made in. */
typedef struct VamanaConnection VamanaConnection;

/* Connect to the service, which must be running.  Returns NULL on failure. */
extern VamanaConnection *vamana_connection_open(VamanaFault *fault);

extern VamanaRequestBuffer *vamana_connection_request_buffer(const VamanaConnection *connection);

/* One round trip of an exact k-NN search.  Nothing more may be asked after a failure or cancel. */
extern bool vamana_knn_ask(VamanaConnection *connection, const VamanaKnnRequest *request,
						   VamanaReply *reply, VamanaFault *fault);

/* Work for the time until a reply comes.  Each call does a little, and says if there is more. */
typedef struct VamanaMeanwhile
{
	bool (*work)(void *context); /* or NULL */
	void *context;
} VamanaMeanwhile;

/* Likewise for a resident graph. */
extern bool vamana_graph_ask(VamanaConnection *connection, const VamanaGraphRequest *request,
							 VamanaMeanwhile meanwhile, VamanaReply *reply, VamanaFault *fault);

/* Stop an engine whose answer made no sense.  Always returns false. */
extern bool vamana_connection_fail(VamanaConnection *connection, const VamanaFault *fault);

#endif
