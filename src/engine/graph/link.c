/*
 * Vamana's construction of one level's edges.
 *
 * RobustPrune turns each node's k-NN neighbours into a first graph.  Then, a batch at a time,
 * GreedySearch looks for each node, RobustPrune chooses its edges from the nodes that the search
 * expanded, and the reverse edges are added.  Last, nodes that a search still misses are given an
 * edge.
 */
#include "engine/graph/phases.h"

/* A pass has this many batches.  Nodes of one batch do not see each other's new edges. */
#define BATCHES 2

/*
 * On level 0, one node in CHECK_STRIDE is searched for with a list of CHECK_LIST. Those that are
 * not found are given an edge and sought again, up to CHECK_ROUNDS times.
 */
#define CHECK_STRIDE 8
#define CHECK_LIST 16
#define CHECK_ROUNDS 4

/* Room for the nodes that a search expands on its way, beyond those that stay in its list. */
#define PATH_ROOM 32

uint32_t
vamana_search_width(const VamanaBuildPlan *plan)
{
	return VAMANA_MIN(plan->list_size + PATH_ROOM, VAMANA_MAX_CANDIDATES - plan->layout.degree);
}

static void
prune(VamanaBuilder *builder, const VamanaAdjacency *graph, VamanaPrune job)
{
	job.working = builder->conversion.working;
	job.graph = *graph;

	/* A scan passes through the routers, and their extra edges would only cost it distances. */
	job.alpha = job.graph.edges == builder->levels[0].graph.edges ? builder->plan.alpha : 1;
	if (job.count > 0)
		VAMANA_DO(builder->device, prune, &job);
}

void
vamana_hash_edges(VamanaBuilder *builder, uint32_t level)
{
	VamanaLinkStep link = {.graph = builder->levels[level].graph,
						   .seed = vamana_hash(builder->plan.layout.seed, level)};

	VAMANA_EACH(builder->device, hash_edges, &link, link.graph.count);
}

void
vamana_prune_neighbours(VamanaBuilder *builder, uint32_t level, const VamanaNear *near)
{
	prune(
		builder, &builder->levels[level].graph,
		(VamanaPrune){.nodes = near->order,
					  .candidates = near->groups,
					  .count = near->count,
					  .width = builder->plan.start == VAMANA_START_HASHED ? 0 : VAMANA_NEAR_GROUP});
}

/* Prune each node that has an inbox with the nodes that wait there. */
static void
take_offers(VamanaBuilder *builder, VamanaLinkStep link)
{
	uint32_t end = VAMANA_MIN(link.inbox_first + link.inbox_count, link.graph.count);

	for (link.first = link.inbox_first; link.first < end; link.first += VAMANA_MAX_BATCH)
	{
		uint32_t count = VAMANA_MIN(end - link.first, VAMANA_MAX_BATCH);

		VAMANA_EACH(builder->device, take_offers, &link, count);
		if (link.is_forced)
			VAMANA_EACH(builder->device, prepend_offers, &link, count);
		else
			prune(builder, &link.graph,
				  (VamanaPrune){.nodes = link.nodes,
								.candidates = link.candidates,
								.count = count,
								.width = VAMANA_INBOX_KEYS});
	}
}

/*
 * Make the offers of a step's `count` items, and prune the nodes that got any.  If there are fewer
 * inboxes than nodes, the nodes have them in turn.
 */
static void
add_reverse_edges(VamanaBuilder *builder, VamanaLinkStep link, VamanaStep offer, uint32_t count)
{
	for (link.inbox_first = 0; link.inbox_first < link.graph.count;
		 link.inbox_first += link.inbox_count)
	{
		VAMANA_DO(builder->device, each, offer, &link, count);
		take_offers(builder, link);
	}
}

/* Plan searches of a level, through the routers above it, that write to link->candidates. */
static VamanaSearchJob
plan_search(const VamanaBuilder *builder, uint32_t level, const VamanaLinkStep *link,
			uint32_t list_size)
{
	uint32_t width = vamana_search_width(&builder->plan);
	VamanaSearchJob search = {.working = builder->conversion.working,
							  .found = link->candidates,
							  .graph_count = builder->level_count - level,
							  .width = width,
							  .list_size =
								  VAMANA_MIN(VAMANA_MAX(list_size, VAMANA_ROUTER_LIST), width)};

	for (uint32_t i = 0; i < search.graph_count; i++)
		search.graphs[i] = builder->levels[level + i].graph;
	return search;
}

/* Run GreedySearch and RobustPrune for count nodes, from link->first at link->stride. */
static void
refine(VamanaBuilder *builder, const VamanaLinkStep *link, VamanaSearchJob search, uint32_t count)
{
	search.nodes = link->nodes;
	search.count = count;
	VAMANA_EACH(builder->device, pick_batch, link, count);
	VAMANA_DO(builder->device, search, &search);
	prune(builder, &link->graph,
		  (VamanaPrune){.nodes = link->nodes,
						.candidates = link->candidates,
						.count = count,
						.width = search.width});
}

/*
 * Run Vamana's passes over a level, of which the last may be a fraction.
 *
 * A batch takes nodes of the order at a stride, so that it is spread over the whole space, while
 * nodes that are searched for together read the same rows.  A fraction of a batch has a longer
 * stride.
 *
 * Batches alternate between descending through the routers, which lead to even the farthest
 * cluster, and crossing the level itself from the entry, which gives it long edges.
 */
static void
run_passes(VamanaBuilder *builder, uint32_t level, VamanaLinkStep link, VamanaWorking working)
{
	/* Routers get at least two passes: they are few, and a scan depends on their long edges. */
	double passes = level == 0 ? builder->plan.passes : VAMANA_MAX(builder->plan.passes, 2);
	uint32_t count = link.graph.count;
	uint32_t batches = VAMANA_MIN(BATCHES, count);

	for (uint32_t batch = 0; batch < passes * batches; batch++)
	{
		double share = VAMANA_MIN(passes * batches - batch, 1);
		VamanaSearchJob search = plan_search(builder, level, &link, builder->plan.list_size);

		search.working = working;
		if ((batch + batch / batches) % 2)
			search.graph_count = 1;
		link.stride = (uint32_t) VAMANA_MIN(round(batches / share), count);
		for (uint64_t first = batch % batches; first < count;
			 first += (uint64_t) link.stride * VAMANA_MAX_BATCH)
		{
			uint32_t left = VAMANA_DIVIDE_UP(count - first, link.stride);

			link.first = first;
			refine(builder, &link, search, VAMANA_MIN(left, VAMANA_MAX_BATCH));
		}
		link.first = batch % batches;
		add_reverse_edges(builder, link, VAMANA_STEP_offer_edges,
						  VAMANA_DIVIDE_UP(count - link.first, link.stride));
		vamana_report(builder, level, (batch + share) / (passes * batches));
	}
}

/* Search for count sought nodes, and list those that are missed.  Returns how many are. */
static uint32_t
find_lost_nodes(VamanaDevice *device, VamanaLinkStep link, VamanaSearchJob search, uint32_t count)
{
	uint32_t *sought = link.sought;

	search.nearest = link.nearest;
	VAMANA_DO(device, fill, link.lost_count, 0, sizeof(uint32_t));
	for (uint32_t first = 0; first < count && vamana_is_sound(device); first += search.count)
	{
		search.nodes = link.sought = sought + first;
		search.count = VAMANA_MIN(count - first, VAMANA_MAX_BATCH);
		VAMANA_DO(device, search, &search);
		VAMANA_EACH(device, find_lost, &link, search.count);
	}
	return vamana_fetch(device, link.lost_count);
}

/*
 * Search for some nodes with a short list, as a scan does.  Where a search ends without its node,
 * no edge leads any nearer, so a prune keeps an edge from there to the node.  This is what joins
 * clusters that are all about as far from each other.
 */
static void
link_lost_nodes(VamanaBuilder *builder, VamanaLinkStep link, VamanaSearchJob search,
				uint32_t stride)
{
	VamanaDevice *device = builder->device;
	VamanaLinkStep sample = {.order = link.order, .stride = stride};
	uint32_t count = VAMANA_DIVIDE_UP(link.graph.count, sample.stride);

	link.sought = sample.nodes = vamana_device_alloc(device, count, sizeof(uint32_t));
	link.lost = vamana_device_alloc(device, count, sizeof(uint32_t));
	link.ends = vamana_device_alloc(device, count, sizeof(uint32_t));
	link.lost_count = vamana_device_alloc(device, 1, sizeof(uint32_t));
	link.nearest =
		vamana_device_alloc(device, VAMANA_MIN(count, VAMANA_MAX_BATCH), sizeof(uint64_t));
	VAMANA_EACH(device, pick_batch, &sample, count);
	for (uint32_t round = 0; round < CHECK_ROUNDS; round++)
	{
		count = find_lost_nodes(device, link, search, count);
		if (count == 0)
			break;
		VAMANA_DO(device, copy, link.sought, link.lost, count * sizeof(uint32_t));
		add_reverse_edges(builder, link, VAMANA_STEP_offer_lost, count);
	}
}

/* Allocate the scratch for linking a level. */
static VamanaLinkStep
open_link(VamanaBuilder *builder, const VamanaLevel *level)
{
	VamanaDevice *device = builder->device;
	uint32_t batch = VAMANA_MIN(level->graph.count, VAMANA_MAX_BATCH);
	uint32_t width = VAMANA_MAX(vamana_search_width(&builder->plan), VAMANA_INBOX_KEYS);
	VamanaLinkStep link = {.graph = level->graph,
						   .order = level->order,
						   .ranks = level->ranks,
						   .stride = 1,
						   .inbox_count = vamana_inbox_count(builder, level->graph.count)};

	link.nodes = vamana_device_alloc(device, batch, sizeof(uint32_t));
	link.candidates = vamana_device_alloc(device, batch, width * sizeof(uint32_t));
	link.inboxes = vamana_device_alloc_filled(device, link.inbox_count,
											  VAMANA_INBOX_KEYS * sizeof(uint64_t), 0xFF);
	return link;
}

void
vamana_link(VamanaBuilder *builder, uint32_t level, const VamanaNear *near)
{
	uint32_t allocations = builder->device->allocation_count;
	VamanaWorking searched = level == 0 && builder->plan.passes > 0
								 ? vamana_make_sketch(builder, near)
								 : builder->conversion.working;
	VamanaLinkStep link = open_link(builder, &builder->levels[level]);

	add_reverse_edges(builder, link, VAMANA_STEP_offer_edges, near->count);
	run_passes(builder, level, link, searched);
	link_lost_nodes(
		builder, link,
		plan_search(builder, level, &link, level == 0 ? CHECK_LIST : VAMANA_ROUTER_LIST),
		level == 0 ? CHECK_STRIDE : 1);
	vamana_device_release_to(builder->device, allocations);
}

/*
 * A long row's edges come from rows about as long, but a scan for it goes by plain distances, and
 * ends among shorter rows.  A prune in log-polar coordinates would drop an edge from there.
 */
void
vamana_link_plainly_lost(VamanaBuilder *builder)
{
	uint32_t allocations = builder->device->allocation_count;
	VamanaWorking plain;
	VamanaLinkStep link;

	if (!builder->conversion.pole ||
		!vamana_has_room_for_copy(
			builder, vamana_working_stride(&builder->plan.layout, VAMANA_WORKING_HALF)))
		return;
	plain = vamana_make_plain_copy(builder);
	link = open_link(builder, &builder->levels[0]);
	link.is_forced = true;

	/* Searches with short and with longer lists end at different nodes. */
	for (uint32_t list_size = CHECK_LIST / 4; list_size <= CHECK_LIST; list_size *= 4)
	{
		VamanaSearchJob search = plan_search(builder, 0, &link, list_size);

		search.working = plain;
		link_lost_nodes(builder, link, search, 1);
	}
	vamana_device_release_to(builder->device, allocations);
}
