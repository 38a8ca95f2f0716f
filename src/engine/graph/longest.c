/*
 * Under inner product, a few rows that are much longer than the rest are most queries' answers.
 * They have edges to each other, so a search that meets one finds the others.  But a shorter row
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

/* The ring of the longest rows has at most this many times the degree. */
#define RING_PER_DEGREE 4

static void
order_by_length(VamanaDevice *device, VamanaLongest *longest)
{
	uint32_t count = longest->graph.count;

	longest->order = vamana_device_alloc(device, count, sizeof(uint32_t));
	longest->keys = vamana_device_alloc(device, count, sizeof(uint64_t));
	VAMANA_EACH(device, key_by_length, longest, count);
	VAMANA_DO(device, sort, longest->keys, longest->order, count, 32);
}

static float
length_at(VamanaDevice *device, const VamanaLongest *longest, uint32_t rank)
{
	uint64_t key = 0;

	VAMANA_DO(device, copy, &key, longest->keys + rank, sizeof(key));
	return vamana_bits_float(~(uint32_t) key);
}

/* Give a vertex these edges, and then as many of its own as still have room. */
static void
prepend_edges(VamanaDevice *device, const VamanaAdjacency *graph, uint32_t vertex, uint32_t *edges,
			  uint32_t count)
{
	uint32_t own[VAMANA_MAX_DEGREE] = {0};
	size_t bytes = graph->degree * sizeof(uint32_t);

	VAMANA_DO(device, copy, own, vamana_edges(graph, vertex), bytes);
	for (uint32_t at = 0, made = count; at < graph->degree && made < graph->degree; at++)
		if (!has_edge(edges, count, own[at]))
			edges[made++] = own[at];
	VAMANA_DO(device, copy, vamana_edges(graph, vertex), edges, bytes);
}

/*
 * Long rows that are very few lie too far apart to be neighbours.  So the longest, if they are
 * longer than the median row, form a ring in which each has edges to those that follow it.
 */
static void
join_longest(VamanaDevice *device, const VamanaLongest *longest)
{
	const VamanaAdjacency *graph = &longest->graph;
	float least = VAMANA_LONGER_RATIO * length_at(device, longest, graph->count / 2);
	uint32_t ring[RING_PER_DEGREE * VAMANA_MAX_DEGREE] = {0};
	uint32_t count = 0;

	while (count < RING_PER_DEGREE * graph->degree && length_at(device, longest, count) > least)
		count++;
	if (count < 2)
		return;
	VAMANA_DO(device, copy, ring, longest->order, count * sizeof(*ring));
	for (uint32_t i = 0; i < count; i++)
	{
		uint32_t following = VAMANA_MIN(count - 1, graph->degree / 2);
		uint32_t edges[VAMANA_MAX_DEGREE];

		for (uint32_t j = 0; j < following; j++)
			edges[j] = ring[(i + 1 + j) % count];
		prepend_edges(device, graph, ring[i], edges, following);
	}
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
	join_longest(device, &longest);
	vamana_device_release(device, longest.keys);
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
