/*
 * The processes that share one stage of a build: the leader, and any parallel workers that it gets.
 * Each is a *participant*, with its own connection to the engine if the stage needs one.  The
 * leader always takes part, so a stage gets done with no workers at all.
 *
 * When any participant's connection fails, they all stop.  Workers only record why, since the
 * leader may yet build on the CPU.
 */
#ifndef VAMANA_CREATE_PARALLEL_H
#define VAMANA_CREATE_PARALLEL_H

#include "access/parallel.h"
#include "nodes/execnodes.h"

#include "client/build_engine.h"
#include "storage/page.h"

/* A build, in the leader. */
typedef struct VamanaBuild
{
	Relation heap;
	IndexInfo *info;
	VamanaIndex index;
	VamanaEngine engine;	 /* of the present attempt */
	BlockNumber blank_first; /* the range of pages that failed attempts left blank */
	BlockNumber blank_end;
} VamanaBuild;

typedef struct VamanaParticipant
{
	Relation heap;
	VamanaIndex *index;
	bool concurrent;
	VamanaBuildConnection *connection;
	void *job;						  /* the stage's own state, shared by all participants */
	struct VamanaSharedState *shared; /* this module's, shared likewise */
	VamanaEngine *engine;			  /* NULL in a worker */
} VamanaParticipant;

typedef struct VamanaParallel
{
	VamanaParticipant leader;
	ParallelContext *context; /* NULL if no workers were asked for */
} VamanaParallel;

/* Whether workers may evaluate the index's expressions and its predicate. */
extern bool vamana_expressions_are_parallel_safe(const VamanaBuild *build);

/* The workers that this many pages of work would keep busy, or that the table asks for. */
extern int vamana_parallel_wanted(Relation heap, uint64 pages);

/*
 * Set up a parallel context and its zeroed job, with no more workers than the settings allow.
 * Workers begin in the exported function worker_main.
 */
extern void vamana_parallel_create(VamanaParallel *parallel, VamanaBuild *build,
								   const char *worker_main, int wanted, Size job_size);

/* Start the workers, and return how many started. */
extern int vamana_parallel_launch(VamanaParallel *parallel);

/* Wait for the workers.  Returns false if a fault stopped the stage. */
extern bool vamana_parallel_finish(VamanaParallel *parallel);

/* End the parallel context, and free the job. */
extern void vamana_parallel_destroy(VamanaParallel *parallel);

/* The body of every worker_main.  One that connects needs a started engine. */
extern void vamana_parallel_work(shm_toc *toc, bool connects,
								 void (*work)(VamanaParticipant *participant));

/* A spinlock, held while a participant adds its results to the job, and never over an error. */
extern void vamana_participant_lock(VamanaParticipant *participant);
extern void vamana_participant_unlock(VamanaParticipant *participant);

/* Whether a fault has stopped the stage, which is cheap to ask.  If so, the ring may be gone. */
extern bool vamana_participant_stopped(VamanaParticipant *participant);

/* Stop the stage for the fault in this participant's connection.  Always returns false. */
extern bool vamana_participant_fail(VamanaParticipant *participant);

/* Request and await a batch, as in client/build_connection.h.  A failure stops the stage. */
extern bool vamana_participant_request(VamanaParticipant *participant, VamanaBuildMessage type,
									   uint32 first, uint32 count);
extern bool vamana_participant_await(VamanaParticipant *participant, VamanaRingBatch *batch);

#endif
