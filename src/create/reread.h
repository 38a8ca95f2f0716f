/*
 * Reading rows a second time, for an engine that wants their exact points.
 */
#ifndef VAMANA_CREATE_REREAD_H
#define VAMANA_CREATE_REREAD_H

#include "create/parallel.h"

/* Returns false if the engine was given up. */
extern bool vamana_reread(VamanaBuild *build, uint32 wanted);

extern PGDLLEXPORT void vamana_reread_worker(dsm_segment *segment, shm_toc *toc);

#endif
