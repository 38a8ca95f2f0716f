/*
 * Under inner product, a few rows that are much longer than the rest are most queries' answers.
 * They are each other's neighbours, so a search that meets one finds the others.  But a shorter row
 * has no edge to them, and a search can end among those.  Every search enters level 0 at a vertex
 * that has a router, so such vertices get edges to long rows.  Rows of one length get none.
 */
#include "engine/graph/phases.h"

/* A vertex gets up to two such edges, and one more for this many of its degree. */
#define DEGREE_PER_EDGE 10

/*
 * The first edge is drawn from the 2^LEAST_BITS longest rows, and each other from several times as
 * many.  The last is drawn from about as many as there are routers: more have many of their own.
 */
#define LEAST_BITS 4

static void
order_by_length(VamanaDevice *device, VamanaLongest *longest)
{
	uint32_t count = longest->graph.count;

	longest->order = vamana_device_alloc(device, count, sizeof(uint32_t));
	longest->keys = vamana_device_alloc(device, count, sizeof(uint64_t));
	VAMANA_EACH(device, key_by_length, longest, count);
	VAMANA_DO(device, sort, longest->keys, longest->order, count, 32);
	vamana_device_release(device, longest->keys);
}

void
vamana_link_to_longest(VamanaBuilder *builder)
{
	VamanaDevice *device = builder->device;
	VamanaAdjacency graph = builder->levels[0].graph;
	VamanaLongest longest = {.source = builder->source, .graph = graph};
	VamanaPrune prune = {.working = builder->conversion.working,
						 .graph = {.count = graph.count, .degree = VAMANA_MIN_DEGREE},
						 .count = VAMANA_MAX(builder->levels[1].graph.count, 1),
						 .width = VAMANA_LONG_DRAWS,
						 .alpha = 1};
	uint32_t last = 1 + graph.degree / DEGREE_PER_EDGE;
	uint32_t more_bits = 0;

	if (builder->plan.layout.metric != VAMANA_INNER_PRODUCT)
		return;
	while (prune.count >> (LEAST_BITS + more_bits) > 1)
		more_bits++;
	order_by_length(device, &longest);
	prune.nodes = longest.nodes = vamana_device_alloc(device, prune.count, sizeof(uint32_t));
	prune.candidates = longest.candidates =
		vamana_device_alloc(device, prune.count, prune.width * sizeof(uint32_t));
	prune.graph.edges =
		vamana_device_alloc(device, prune.count, prune.graph.degree * sizeof(uint32_t));
	longest.chosen = prune.graph;
	for (uint32_t edge = 0; edge <= last; edge++)
	{
		longest.drawn_from = VAMANA_MIN(1U << (LEAST_BITS + edge * more_bits / last), graph.count);
		VAMANA_EACH(device, draw_longer, &longest, prune.count);
		VAMANA_DO(device, prune, &prune);
		VAMANA_EACH(device, lead_to_longer, &longest, prune.count);
	}
	vamana_device_release(device, longest.order);
}
