/*
 * The rerank service's steps for resident graphs: one backend at a time brings an index's copy up
 * to date, and any may search it.
 */
#ifndef VAMANA_WIRE_GRAPH_H
#define VAMANA_WIRE_GRAPH_H

#include "core/resident.h"
#include "wire/service.h"

/*
 * The comment on each step says what it takes from the request buffer.  Any but PUT and GET may be
 * refused, for want of memory or because the copy has been evicted.
 */
typedef enum VamanaGraphStep
{
	VAMANA_GRAPH_ENQUIRE = 1,

	/* No search runs from the first of these steps until the last. */
	VAMANA_GRAPH_UPDATE,  /* makes room for meta.slots, and for `first` centres */
	VAMANA_GRAPH_PAGES,	  /* what the copy has of `count` pages from `first` goes into its pages */
	VAMANA_GRAPH_CENTRE,  /* the centre numbered `first`, in its query */
	VAMANA_GRAPH_RECORDS, /* `count` records in its vectors: see below */
	VAMANA_GRAPH_PUBLISH, /* meta.extent_count extents in its vectors */

	VAMANA_GRAPH_PLAN, /* replaces the connection's plan */
	VAMANA_GRAPH_PUT,  /* `count` queries from `first`, in its vectors */
	VAMANA_GRAPH_RUN,  /* starts the search for the first `count` */
	VAMANA_GRAPH_GET   /* `count` lists from `first` go into its lists */
} VamanaGraphStep;

/*
 * A page's records are sent in order.  Each has its node and its page's generation as its name, and
 * the page's LSN as its tag.
 */

typedef struct VamanaGraphRequest
{
	VamanaRequest about; /* with VAMANA_REQUEST_MEASURE, GET measures the rows that are resident */
	uint32_t step;
	uint32_t first;
	uint32_t page_slots;
	uint32_t unused;
	VamanaGraphMeta meta;	/* its layout in every step, and all of it to publish */
	VamanaGraphStamp stamp; /* to publish */
	VamanaGraphPlan plan;
} VamanaGraphRequest;

/* planned is the connection's last PLAN, or zeros. */
extern bool vamana_graph_check(const VamanaGraphRequest *request, const VamanaGraphRequest *planned,
							   VamanaFault *fault);

/*
 * Copy a list out of the request buffer, up to the entry that ends it.  Fails unless its rows are
 * in order and in range.
 */
extern bool vamana_graph_list_read(VamanaFound *list, const VamanaRequestBuffer *request_buffer,
								   uint32_t number, uint32_t width, VamanaFault *fault);

static inline bool
vamana_ends_list(uint64_t tag)
{
	return tag >= VAMANA_LIST_END && tag <= VAMANA_LIST_GIVEN_UP;
}

/* The most records of one step. */
static inline uint32_t
vamana_graph_step_records(const VamanaLayout *layout)
{
	return vamana_request_buffer_capacity(vamana_resident_record_bytes(layout) / sizeof(float));
}

#endif
