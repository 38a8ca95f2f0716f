/*
 * The rerank service, as a backend uses it.  Any of these may raise a cancel; other failures are
 * returned.
 */
#ifndef VAMANA_GPU_SERVICE_H
#define VAMANA_GPU_SERVICE_H

#include "gpu/service_state.h"

/* See that the service runs.  If it does not, it is started with this session's settings. */
extern bool vamana_service_start(VamanaFault *fault);

/* Have this run end, unless it is ending already.  Does not wait. */
extern void vamana_service_stop(uint32 run, const VamanaFault *reason);

/* Wait until this run has ended. */
extern bool vamana_service_await_end(uint32 run, VamanaFault *fault);

/* A request, and what goes on the desk with it. */
typedef struct VamanaQuestion
{
	VamanaRequest request;
	const VamanaVectorName *names;
	const float *query;	  /* if it measures */
	const float *vectors; /* if it carries them */
} VamanaQuestion;

/* One round trip to a service that runs.  An engine that fails it is stopped. */
extern bool vamana_service_ask(const VamanaQuestion *question, VamanaAnswer *answer,
							   VamanaFault *fault);

/* A connection that serves one survey.  It is closed with the memory context that it was made in.
 */
typedef struct VamanaConnection VamanaConnection;

/* The service runs.  Returns NULL on failure. */
extern VamanaConnection *vamana_survey_connect(VamanaFault *fault);

extern VamanaDesk *vamana_connection_desk(const VamanaConnection *connection);

/* One round trip, as above.  Nothing more may be asked after a failure or a cancel. */
extern bool vamana_survey_ask(VamanaConnection *connection, const VamanaSurveyRequest *request,
							  VamanaReply *reply, VamanaFault *fault);

/* Stop an engine whose answer made no sense.  Always returns false. */
extern bool vamana_connection_fail(VamanaConnection *connection, const VamanaFault *fault);

#endif
