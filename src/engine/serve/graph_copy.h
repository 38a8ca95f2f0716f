/*
 * The service's copy of an index's graph: records in the order of their nodes, and centres, in
 * slabs that the cache holds for it.  Each request here has been checked.
 */
#ifndef VAMANA_ENGINE_SERVE_GRAPH_COPY_H
#define VAMANA_ENGINE_SERVE_GRAPH_COPY_H

#include "engine/serve/batch.h"
#include "wire/graph.h"

/* Begin an update, which ends any other.  Returns its number, or 0 if there is no room. */
extern uint64_t vamana_copy_update(VamanaCache *cache, const VamanaGraphRequest *request);

/* Take a later step of an update, unless that has ended.  Returns false if the device fails. */
extern bool vamana_copy_change(VamanaRequestBatch *batch, uint64_t update,
							   const VamanaGraphRequest *request,
							   VamanaRequestBuffer *request_buffer, bool *is_done,
							   VamanaFault *fault);

/* Returns false unless there is a copy that no update has left unfinished. */
extern bool vamana_copy_view(VamanaCache *cache, const VamanaGraphRequest *request,
							 VamanaGraphView *view);

/* All zeros if there is no copy. */
extern VamanaGraphStamp vamana_copy_stamp(VamanaCache *cache, const VamanaIndexKey *key);

#endif
