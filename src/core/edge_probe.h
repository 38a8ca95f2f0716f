/*
 * Estimating the distance to where an edge leads, from the edge's code.
 *
 * With t the probe less the node, and e the edge, that is |t|^2 + |e|^2 - 2 <t, e> in squares.  The
 * rotation makes e's values nearly normal, so each is taken to be its sign times their mean size.
 */
#ifndef VAMANA_CORE_EDGE_PROBE_H
#define VAMANA_CORE_EDGE_PROBE_H

#include "core/probe.h"

typedef struct VamanaEdgeProbe VamanaEdgeProbe;

extern VamanaEdgeProbe *vamana_edge_probe_create(VamanaStore *store);

/*
 * Estimate the squared distance from the probe, which is set to a point, to where some of a whole
 * record's edges lead: those at these places.  Noise can make one negative.
 */
extern void vamana_edge_probe_distances(VamanaEdgeProbe *edge_probe, VamanaProbe *probe,
										const VamanaNode *record, const uint8_t *places,
										uint32_t count, double *squares);

#endif
