/*
 * The processes that share one stage of a build: the leader, and any parallel workers that it gets.
 * Each is a *hand*, with a link of its own to the engine.  The leader always takes part, so a stage
 * gets done with no workers at all.
 *
 * When a hand's link fails, the whole crew stops.  Workers only record why, since the leader may
 * yet build on the CPU.
 */
#ifndef VAMANA_AM_BUILD_CREW_H
#define VAMANA_AM_BUILD_CREW_H

#include "access/parallel.h"
#include "nodes/execnodes.h"

#include "am/page.h"
#include "gpu/build_engine.h"

/* A build, in the leader. */
typedef struct VamanaBuild
{
	Relation heap;
	IndexInfo *info;
	VamanaIndex index;
	VamanaEngine engine;	 /* of the attempt in hand */
	BlockNumber blank_first; /* the range of pages that failed attempts left blank */
	BlockNumber blank_end;
} VamanaBuild;

typedef struct VamanaHand
{
	Relation heap;
	VamanaIndex *index;
	bool concurrent;
	VamanaLink *link;
	void *job;				   /* the stage's own state, shared by all hands */
	struct VamanaBoard *board; /* the crew's */
	VamanaEngine *engine;	   /* NULL in a worker */
} VamanaHand;

typedef struct VamanaCrew
{
	VamanaHand leader;
	ParallelContext *parallel; /* NULL if no workers were asked for */
} VamanaCrew;

/* The workers that this many pages of work would keep busy, or that the table asks for. */
extern int vamana_crew_wanted(Relation heap, uint64 pages);

/*
 * Set up a crew and its zeroed job, with no more workers than the settings allow.  Workers need a
 * started engine, and begin in the exported function worker_main.
 */
extern void vamana_crew_create(VamanaCrew *crew, VamanaBuild *build, const char *worker_main,
							   int wanted, Size job_size);

/* Returns the number of workers that were started. */
extern int vamana_crew_launch(VamanaCrew *crew);

/* Wait for the workers.  Returns false if the crew stopped: see gpu/build_engine.h. */
extern bool vamana_crew_finish(VamanaCrew *crew);

/* Frees the job. */
extern void vamana_crew_destroy(VamanaCrew *crew);

/* The body of every worker_main. */
extern void vamana_crew_work(shm_toc *toc, void (*work)(VamanaHand *hand));

/* Held while a hand adds its results to the job, and for nothing that could fail. */
extern void vamana_hand_lock(VamanaHand *hand);
extern void vamana_hand_unlock(VamanaHand *hand);

/* Cheap.  Once this is true, the hand's ring may be gone. */
extern bool vamana_hand_stopped(VamanaHand *hand);

/* Stop the crew over the fault in this hand's link.  Always returns false. */
extern bool vamana_hand_fail(VamanaHand *hand);

/* As in gpu/link.h; a failure stops the crew. */
extern bool vamana_hand_request(VamanaHand *hand, VamanaBuildMessage type, uint32 first,
								uint32 count);
extern bool vamana_hand_await(VamanaHand *hand, VamanaBatch *batch);

#endif
