/*
 * Give every node that cannot be reached from the entry an edge from a near one that can.
 */
#include "helper/build/phases.h"

/* A seeker's search, which only has to find some near nodes. */
#define LIST_SIZE 16
#define SEARCH_WIDTH 64

/* How often in a round a seeker may lose its host to another before a far one will do. */
#define ATTEMPTS 8

/* Walk on from the queue's first place, and return how many nodes have been reached. */
static uint32_t
walk(VamanaBackEnd *back_end, VamanaRepair *repair)
{
	uint32_t reached;

	while ((reached = vamana_fetch(back_end, repair->reached)) > repair->first)
	{
		repair->time++;
		VAMANA_EACH(back_end, spread, repair, reached - repair->first);
		repair->first = reached;
	}
	return reached;
}

static void
attach_seekers(VamanaBuilder *builder, VamanaRepair *repair, uint32_t count)
{
	VamanaBackEnd *back_end = builder->back_end;
	uint32_t loans = back_end->loan_count;

	/* Without routers, a search meets only nodes that have been reached. */
	VamanaSearch search = {.working = builder->conversion.working,
						   .graphs = {repair->graph},
						   .nodes = repair->seekers,
						   .graph_count = 1,
						   .count = count,
						   .width = SEARCH_WIDTH,
						   .list_size = LIST_SIZE};

	search.found = repair->found = vamana_borrow(back_end, count, SEARCH_WIDTH * sizeof(uint32_t));
	repair->hosts = vamana_borrow(back_end, count, sizeof(uint32_t));
	VAMANA_DO(back_end, search, &search);
	VAMANA_DO(back_end, fill, repair->claims, 0xFF, repair->graph.count * sizeof(uint64_t));
	for (uint32_t attempt = 1; attempt <= ATTEMPTS; attempt++)
	{
		repair->time++;
		repair->anywhere = attempt == ATTEMPTS;
		VAMANA_EACH(back_end, claim_host, repair, count);
		VAMANA_EACH(back_end, join_host, repair, count);
		if (walk(back_end, repair) == repair->graph.count)
			break;
	}
	vamana_return_to(back_end, loans);
}

void
vamana_repair(VamanaBuilder *builder, uint32_t level)
{
	VamanaBackEnd *back_end = builder->back_end;
	uint32_t loans = back_end->loan_count;
	uint32_t count = builder->levels[level].graph.count;
	const uint64_t no_parent = VAMANA_NONE;
	const uint32_t one = 1;
	VamanaRepair repair = {.graph = builder->levels[level].graph,
						   .routers = builder->levels[level + 1].graph,
						   .seed = builder->plan.layout.seed,
						   .width = SEARCH_WIDTH};

	repair.parents = vamana_borrow_filled(back_end, count, sizeof(uint64_t), 0xFF);
	repair.claims = vamana_borrow(back_end, count, sizeof(uint64_t));
	repair.queue = vamana_borrow_filled(back_end, count, sizeof(uint32_t), 0);
	repair.reached = vamana_borrow_copy(back_end, &one, sizeof(one));
	repair.seekers = vamana_borrow(back_end, count, sizeof(uint32_t));
	repair.seeker_count = vamana_borrow(back_end, 1, sizeof(uint32_t));
	VAMANA_DO(back_end, copy, repair.parents, &no_parent, sizeof(no_parent));

	while (walk(back_end, &repair) < count && vamana_is_sound(back_end))
	{
		repair.seed = vamana_hash(repair.seed, repair.time);
		VAMANA_DO(back_end, fill, repair.seeker_count, 0, sizeof(uint32_t));
		VAMANA_EACH(back_end, find_seeker, &repair, count);
		attach_seekers(builder, &repair, vamana_fetch(back_end, repair.seeker_count));
	}
	vamana_return_to(back_end, loans);
}
