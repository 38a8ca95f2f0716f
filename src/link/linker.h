/*
 * Giving a node its edges, and others their edges to it.  VACUUM does so for a few nodes, and
 * linking for all where it has no engine.
 */
#ifndef VAMANA_LINK_LINKER_H
#define VAMANA_LINK_LINKER_H

#include "core/prune.h"
#include "core/search.h"
#include "link/edits.h"
#include "storage/graph.h"

/* What linking needs for any node of one index.  No field changes after it is created. */
typedef struct VamanaLinker
{
	VamanaGraph *graph;
	VamanaSearch *search;
	VamanaPruner *pruner;
	uint32 list_size;

	/* Scratch arrays, which carry nothing from one step to the next. */
	VamanaKeyed *nearest;
	uint32 *candidates;
	VamanaEdit *edits;
} VamanaLinker;

/* The linker lives in the current memory context. */
extern VamanaLinker *vamana_linker_create(Relation rel);

/* How a node gets its reverse edges. */
typedef enum VamanaLinking
{
	VAMANA_LINK_BY_PRUNING,
	VAMANA_LINK_SPARINGLY /* by one edge, which leaves every reachable node reachable */
} VamanaLinking;

/*
 * Search the graph of an entry for a live node's edges, and add reverse edges.  If the graph has no
 * other live node on its level, the node becomes the entry.
 */
extern void vamana_relink(VamanaLinker *linker, uint32 node, VamanaLinking linking,
						  VamanaEntry *entry);

#endif
