/*
 * CREATE INDEX: the access method's callbacks.
 */
#ifndef VAMANA_CREATE_CREATE_H
#define VAMANA_CREATE_CREATE_H

#include "access/parallel.h"
#include "access/genam.h"
#include "nodes/execnodes.h"

extern IndexBuildResult *vamana_build(Relation heap, Relation rel, IndexInfo *info);
extern void vamana_build_empty(Relation rel);

extern PGDLLEXPORT void vamana_calibrate_worker(dsm_segment *segment, shm_toc *toc);

#endif
