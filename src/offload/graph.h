/*
 * A backend's use of an index's resident graph: bringing the copy up to date, and taking steps.
 */
#ifndef VAMANA_OFFLOAD_GRAPH_H
#define VAMANA_OFFLOAD_GRAPH_H

#include "client/service.h"
#include "storage/page.h"
#include "wire/graph.h"

typedef struct VamanaResidentGraph
{
	VamanaIndex *index;
	VamanaConnection *connection;
	VamanaRequestBuffer *request_buffer;
	VamanaGraphRequest request; /* each step sends this, with its own step, first and count */
	VamanaReply reply;
	VamanaMeanwhile meanwhile; /* the caller's, which it sets after the update */

	/* A step that is not taken was only refused, unless has_failed. */
	bool has_failed;
	VamanaFault fault;
} VamanaResidentGraph;

/* Whether the index has a graph that may be resident.  Its pages' LSNs must show what changes. */
extern bool vamana_graph_may_be_resident(const VamanaIndex *index);

/* Start the service if need be, and connect.  The connection ends with the memory context. */
extern bool vamana_resident_open(VamanaResidentGraph *graph, VamanaIndex *index);

extern bool vamana_resident_step(VamanaResidentGraph *graph, VamanaGraphStep step, uint32 first,
								 uint32 count);

/* About how many pages an update would read, and send.  Finding out starts no service. */
typedef struct VamanaUpdateWork
{
	double read;
	double sent;
} VamanaUpdateWork;

extern VamanaUpdateWork vamana_resident_work(VamanaIndex *index);

/*
 * Make the copy as good as the index, for any snapshot that was taken before.  Returns false if it
 * does not fit, or if the index's graphs kept changing.
 */
extern bool vamana_resident_update(VamanaResidentGraph *graph);

/* Start the search for `count` queries, once no other backend is updating the copy. */
extern bool vamana_resident_run(VamanaResidentGraph *graph, uint32 count);

#endif
