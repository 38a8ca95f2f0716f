/*
 * Vamana's robust prune, on codes.
 *
 * A candidate c of node p is *hidden* by an edge to s if s is nearer to p than c is, and
 * a * d(s, c) < d(p, c), with d squared.  The nearest that are not hidden become edges: first with
 * a = 1, and then, while there is room, with a = alpha.
 */
#ifndef VAMANA_CORE_PRUNE_H
#define VAMANA_CORE_PRUNE_H

#include "core/edges.h"
#include "core/heap.h"
#include "core/probe.h"

typedef struct VamanaPruner VamanaPruner;

extern VamanaPruner *vamana_pruner_create(VamanaStore *store, double alpha);

/*
 * Choose the edges of the node whose record this is, from the nearest `most` of the candidates.
 * These are distinct, and are not the node itself; any that is not live on its level is ignored.
 */
extern void vamana_prune(VamanaPruner *pruner, const VamanaNode *record, const uint32_t *candidates,
						 uint32_t count, uint32_t most, VamanaEdges *chosen);

/*
 * Offer node `to` an edge to `from`, which has just taken one to it and which from_probe stands
 * for.  Returns true, and the edit to make, if there is room or a weaker edge can be spared.
 */
extern bool vamana_offer_edge(VamanaPruner *pruner, uint32_t from, VamanaProbe *from_probe,
							  uint32_t to, VamanaEdit *edit);

#endif
