/*
 * Replacing the edges that lead to dead nodes.
 */
#ifndef VAMANA_AM_REPAIR_H
#define VAMANA_AM_REPAIR_H

#include "am/bitmap.h"
#include "am/link.h"

typedef struct VamanaStarved
{
	uint32 *nodes;
	uint32 count;
	uint32 capacity;
	uint32 most;
} VamanaStarved;

/*
 * Leave no live node with an edge to a dead one.  Every dead node is set in `dead`, and no running
 * insert takes one of them for live.  Up to starved->most of the nodes for which few replacements
 * were found are listed there.
 */
extern void vamana_repair_edges(VamanaLinker *linker, BufferAccessStrategy strategy,
								const VamanaBitmap *dead, VamanaStarved *starved);

#endif
