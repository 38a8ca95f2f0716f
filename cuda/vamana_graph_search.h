/*
 * The C interface of the kernels that search a resident graph.  The CPU device implements the same
 * table.
 */
#ifndef VAMANA_GRAPH_SEARCH_H
#define VAMANA_GRAPH_SEARCH_H

#include "core/resident.h"
#include "vamana_rerank.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Where a graph is.  A record's `centre` is a place in `centres`.  Under a layout that rotates,
 * each centre is the rotated difference from `base`, which keeps far-off data precise.
 */
typedef struct VamanaGraphView
{
	VamanaGraphMeta meta;
	uint32_t slab_records;
	uint32_t slab_count;
	uint32_t centre_count;
	VamanaLocation base;
	const VamanaLocation *slabs;
	const VamanaLocation *centres; /* each of vamana_padded_dims() floats */
	const VamanaGraphExtent *extents;
} VamanaGraphView;

/* An entry of a list as a search leaves it, with the key a lower bound. */
typedef struct VamanaGraphRow
{
	uint64_t tag;
	uint32_t node;
	uint32_t version;
	float key;
	uint32_t unused;
} VamanaGraphRow;

typedef struct VamanaGraphPair
{
	VamanaLocation vector;
	uint64_t query;
} VamanaGraphPair;

/* The most pairs that are measured at once. */
#define VAMANA_GRAPH_PAIRS 65536

/* Pointers are to the host's memory.  After a failure the device is of no more use. */
typedef struct VamanaGraphDevice
{
	/* Room for a launch's queries and lists, or NULL if there is no memory for it. */
	void *(*open)(const VamanaLayout *layout, const VamanaGraphPlan *plan);

	/* Set some of the queries, from [count][floats]. */
	bool (*put)(void *search, uint32_t first, uint32_t count, const float *queries,
				VamanaFault *fault);

	/* Search for the first queries.  May return early, but any later launch comes after it. */
	bool (*run)(void *search, const VamanaGraphView *graph, uint32_t count, VamanaFault *fault);

	/* Copy out some of the lists, to [count][width]. */
	bool (*get)(void *search, uint32_t first, uint32_t count, VamanaGraphRow *lists,
				VamanaFault *fault);

	/* As vamana_ordered_distance(), for each pair. */
	bool (*measure)(void *search, VamanaSumOrder sum_order, const VamanaGraphPair *pairs,
					uint32_t count, double *distances, VamanaFault *fault);

	void (*close)(void *search);
} VamanaGraphDevice;

extern const VamanaGraphDevice vamana_cuda_graph_device;

#ifdef __cplusplus
}
#endif

#endif
