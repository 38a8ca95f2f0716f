#include "core/convergence.h"

#include "core/search_tuning.h"

static size_t
record_bytes(const VamanaSearch *search)
{
	return vamana_node_size(vamana_store_layout(search->store));
}

void
vamana_convergence_inspect(VamanaConvergence *convergence, VamanaSearch *search)
{
	VamanaStore *store = search->store;
	const VamanaSearchLevel *level = &search->levels[0];

	if (convergence->records == NULL)
		convergence->records = vamana_allocate(store, SAMPLED_NODES * record_bytes(search));
	convergence->search = search;
	convergence->nearest = level->nearest;
	convergence->count = vamana_list_length(level);

	vamana_idset_clear(&convergence->expanded);
	vamana_idset_expect(store, &convergence->expanded, search->hops);
	for (uint32_t id = 0; id < search->estimates; id++)
		if (search->candidates[id].state >= VAMANA_CANDIDATE_VOTED)
			(void) vamana_idset_add(store, &convergence->expanded, search->candidates[id].node);
}

static const VamanaNode *
record_at(const VamanaConvergence *convergence, uint32_t place)
{
	return (const VamanaNode *) (convergence->records + place * record_bytes(convergence->search));
}

/* Read at most `most` nodes, spread evenly up to a rank, and return how many. */
static uint32_t
read_sample(VamanaConvergence *convergence, uint32_t rank, uint32_t most)
{
	const VamanaSearch *search = convergence->search;
	uint64_t span = rank < convergence->count ? rank : convergence->count;
	uint64_t count = most < span ? most : span;
	uint32_t nodes[SAMPLED_NODES];

	for (uint64_t i = 0; i < count; i++)
		nodes[i] =
			search->candidates[convergence->nearest[(2 * i + 1) * span / (2 * count)].id].node;
	search->store->read(search->store, nodes, (uint32_t) count, record_bytes(search),
						convergence->records);
	return (uint32_t) count;
}

/* The count cannot pass the degree.  So it is turned into the number of random draws among the
 * edges that would hit that many. */
double
vamana_overlap(VamanaConvergence *convergence, uint32_t rank)
{
	const VamanaLayout *layout = vamana_store_layout(convergence->search->store);
	uint32_t count = read_sample(convergence, rank, SAMPLED_NODES);
	double edges = count;
	uint32_t expanded = 0;

	for (uint32_t i = 0; i < count; i++)
	{
		const VamanaNode *record = record_at(convergence, i);

		edges += record->edge_count;
		for (uint32_t edge = 0; edge < record->edge_count; edge++)
			expanded +=
				vamana_idset_has(&convergence->expanded, vamana_node_edges(layout, record)[edge]);
	}
	return count == 0 ? 0 : -edges / count * log1p(-(double) expanded / edges);
}

/* Read some of a record's neighbours to search->records, and return how many. */
static uint32_t
read_neighbours(VamanaSearch *search, const VamanaNode *record)
{
	const VamanaLayout *layout = vamana_store_layout(search->store);
	uint32_t nodes[VAMANA_MAX_DEGREE];
	uint32_t count = 0;

	for (uint32_t edge = 0; edge < record->edge_count; edge += EDGE_STRIDE)
		nodes[count++] = vamana_node_edges(layout, record)[edge];
	search->store->read(search->store, nodes, count, vamana_filters_offset(layout),
						search->records);
	return count;
}

static const VamanaNode *
neighbour_at(const VamanaSearch *search, uint32_t place)
{
	return (const VamanaNode *) (search->records +
								 place * vamana_filters_offset(vamana_store_layout(search->store)));
}

double
vamana_distance_ratio(VamanaConvergence *convergence)
{
	VamanaSearch *search = convergence->search;
	uint32_t count = read_sample(convergence, NEAREST_NODES, NEAREST_NODES);
	double from_query = 0;
	double from_neighbours = DBL_MIN;

	for (uint32_t i = 0; i < count; i++)
	{
		const VamanaNode *record = record_at(convergence, i);
		uint32_t neighbours = read_neighbours(search, record);
		double distance;

		if (neighbours == 0)
			continue;
		distance = vamana_probe_point_distance(search->probe, &record->code);
		vamana_probe_set_code(search->found, &record->code);
		for (uint32_t j = 0; j < neighbours; j++)
			if (vamana_node_routes(neighbour_at(search, j), 0))
			{
				from_query += distance;
				from_neighbours +=
					vamana_probe_point_distance(search->found, &neighbour_at(search, j)->code);
			}
	}
	return from_query / from_neighbours;
}

static double
distance_of_any_row(const VamanaSearch *search)
{
	double sum = 0;
	uint32_t count = 0;

	for (uint32_t id = 1; id < search->estimates && count < SAMPLED_ROUTERS; id++)
		if (search->candidates[id].level > 0)
		{
			sum += search->candidates[id].distance;
			count++;
		}
	return sum / count;
}

double
vamana_ruggedness(VamanaConvergence *convergence)
{
	VamanaSearch *search = convergence->search;
	uint32_t count = read_sample(convergence, SAMPLED_NODES, SAMPLED_NODES);
	double any = distance_of_any_row(search);
	double undone = 0;
	double whole = 0;

	for (uint32_t i = 0; i < count; i++)
		for (uint32_t j = read_neighbours(search, record_at(convergence, i)); j-- > 0;)
			if (vamana_node_routes(neighbour_at(search, j), 0))
			{
				undone += vamana_probe_estimate(search->probe, &neighbour_at(search, j)->code,
												search->sigmas)
							  .distance -
						  convergence->nearest[i].key;
				whole += any - convergence->nearest[i].key;
			}

	/* With no router or no edge, the share is NaN, which fmax() makes 0. */
	return fmin(fmax(undone / whole, 0), 1);
}

/* Candidates are numbered in the order in which they were met. */
double
vamana_late_share(const VamanaConvergence *convergence, uint32_t rank)
{
	uint32_t count = rank < convergence->count ? rank : convergence->count;
	uint32_t late = 0;

	for (uint32_t i = 0; i < count; i++)
		late += convergence->nearest[i].id > convergence->search->estimates / 2;
	return (double) late / count;
}
