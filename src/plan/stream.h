/*
 * Finding the scans of ours whose rows stream up to a node.
 *
 * There are two walks, one of paths and one of the executor's nodes.  Both go down only where rows
 * come up one by one, and where a rescan reads its input again.  The first decides, so the second
 * must reach no scan that the first does not.
 */
#ifndef VAMANA_PLAN_STREAM_H
#define VAMANA_PLAN_STREAM_H

#include "nodes/execnodes.h"
#include "nodes/pathnodes.h"

/*
 * The paths at which the streams into this one start: those of our scans, and the custom paths of
 * other kinds.  NIL if one of the scans must be exact.
 */
extern List *vamana_streamed_paths(PlannerInfo *root, Path *path);

/* `share` is the estimated rows of the node, for each row of the one at which the walk began. */
typedef void (*VamanaStreamVisit)(PlanState *node, double share, void *context);

/* Visit a node, and each that streams into it. */
extern void vamana_visit_stream(PlanState *node, double share, VamanaStreamVisit visit,
								void *context);

#endif
