/*
 * Exact answers would take a pass over the index for each query.  Instead, the search goes on well
 * past the overlaps that matter, and is at last given the vertex's own edges.  Those lead to its
 * neighbours even where no search finds them.  Under MaxSim they do not, since a row may be near
 * for one token's sake, so there the pass is made.
 */
#include "postgres.h"

#include "core/beam.h"
#include "core/convergence.h"
#include "link/give_way.h"
#include "link/trial.h"

/* The lists start below a scan's shortest, so that even an easy index shows what is too little. */
#define FIRST_LIST 5
#define STEP_GROWTH 1.26

/*
 * A vertex's *group* is those of its nearest nodes after which the squared distance jumps by this
 * factor, as a document's chunks or its revisions are.  It is sought with this list.
 */
#define GROUP_GAP 1.6
#define GROUP_LIST 12

/* How many slots are tried for a vertex of the segment. */
#define MOST_DRAWS 2048

struct VamanaTrialRunner
{
	VamanaGraph *graph;
	VamanaSegment segment;
	uint32 segment_place;
	uint64 slots;
	double longest; /* the list from which a scan sweeps */

	VamanaSearch *search;
	VamanaConvergence convergence;
	float *point;
	float *scratch;

	/* By candidate: the first step that had it in the list. */
	uint8 *found_at;
	uint32 found_count;
	uint32 found_capacity;
};

uint32
vamana_trial_list(uint32 step)
{
	return (uint32) rint(FIRST_LIST * pow(STEP_GROWTH, step));
}

VamanaTrialRunner *
vamana_trial_runner_create(VamanaGraph *graph)
{
	VamanaTrialRunner *runner = palloc0(sizeof(VamanaTrialRunner));
	const VamanaMeta *meta = &graph->index.meta;

	runner->graph = graph;
	runner->segment = *vamana_largest_segment(meta);
	runner->segment_place = vamana_segment_of(meta, runner->segment.last_generation);
	runner->slots = (uint64) vamana_index_blocks(&graph->index) * graph->index.nodes_per_page;
	runner->longest =
		vamana_longest_list((double) runner->slots - meta->pending_slots, &meta->layout);
	runner->search = vamana_search_create(&graph->store, VAMANA_SEARCH_SIGMAS);
	runner->point = palloc(vamana_point_floats(&meta->layout) * sizeof(float));
	runner->scratch = palloc(vamana_padded_dims(&meta->layout) * sizeof(float));
	return runner;
}

static bool
is_own_vertex(const VamanaTrialRunner *runner, const VamanaNode *record)
{
	return record->flags == vamana_live_flags(0) &&
		   vamana_segment_of(&runner->graph->index.meta, record->version) == runner->segment_place;
}

/* Draw a vertex of the segment, and copy its page.  Returns VAMANA_NONE if none turns up. */
static uint32
draw_vertex(const VamanaTrialRunner *runner, uint32 number, Page copy)
{
	VamanaIndex *index = &runner->graph->index;

	for (uint64 draw = 0; draw < MOST_DRAWS; draw++)
	{
		uint32 node = vamana_hash(index->meta.layout.seed, draw << 32 | number) % runner->slots;
		const VamanaNode *record = vamana_page_node(index, copy, node);

		vamana_give_way();
		if (vamana_page_copy(index, vamana_node_block(index, node), copy) == VAMANA_NODE_PAGE &&
			is_own_vertex(runner, record) && node != runner->segment.entry.node)
			return node;
	}
	return VAMANA_NONE;
}

/*
 * The squared distance within which a vertex's group lies, or 0 if it has none.  A real query has
 * no such company, which would lead a search straight to its neighbours.
 */
static double
group_radius(VamanaTrialRunner *runner, uint32 node)
{
	VamanaSearch *search = runner->search;
	VamanaStore *store = search->store;
	VamanaKeyed nearest[2 * GROUP_LIST];
	uint32 count;

	search->excluded = VAMANA_NONE;
	search->excluded_within = 0;
	vamana_search_start(search, node, 0);
	(void) vamana_search_rows(search, GROUP_LIST, PG_UINT32_MAX);
	count = vamana_search_nearest(search, 0, nearest);
	for (uint32 i = 0; i < count; i++)
	{
		store->read(store, &nearest[i].id, 1, vamana_filters_offset(vamana_store_layout(store)),
					search->records);
		nearest[i].key = nearest[i].id == node
							 ? 0
							 : vamana_probe_point_distance(search->probe,
														   &((VamanaNode *) search->records)->code);
	}
	vamana_keyed_sort(nearest, count);
	while (count-- > 2)
		if (nearest[count].key > GROUP_GAP * nearest[count - 1].key)
			return (nearest[count].key + nearest[count - 1].key) / 2;
	return 0;
}

/* Resume the search, and note which nodes it has found.  Returns false if it runs out of nodes. */
static bool
take_step(VamanaTrialRunner *runner, uint32 step, uint32 list_size)
{
	VamanaSearch *search = runner->search;
	VamanaConvergence *convergence = &runner->convergence;
	bool is_full = vamana_search_rows(search, list_size, PG_UINT32_MAX);

	vamana_give_way();
	vamana_convergence_inspect(convergence, search);
	runner->found_at = vamana_reserve(search->store, runner->found_at, &runner->found_capacity,
									  search->estimates, 1);
	while (runner->found_count < search->estimates)
		runner->found_at[runner->found_count++] = VAMANA_TRIAL_STEPS;
	for (uint32 i = 0; i < convergence->count; i++)
		runner->found_at[convergence->nearest[i].id] =
			Min(runner->found_at[convergence->nearest[i].id], step);
	return is_full;
}

/* Note what a step has reached, and return whether some curve is still below its top. */
static bool
gauge_step(VamanaTrialRunner *runner, const uint32 *tops, VamanaTrial *trial)
{
	bool goes_on = false;

	for (uint32 i = 0; i < trial->curves; i++)
	{
		uint32 rank = VAMANA_CURVE_RANK(i);
		uint32 bins = 0;

		if (runner->convergence.count >= rank)
			bins =
				1 + (uint32) (vamana_overlap(&runner->convergence, rank) * VAMANA_BINS_PER_OVERLAP);
		trial->steps[i][trial->step_count].bins = bins;
		goes_on |= bins < tops[i];
	}
	trial->step_count++;
	return goes_on;
}

/* Estimate every vertex, and have the search expand those that belong among its first `rank`. */
static void
enter_nearest(VamanaTrialRunner *runner, uint32 rank)
{
	VamanaIndex *index = &runner->graph->index;
	VamanaSearch *search = runner->search;
	double edge = vamana_level_edge(&search->levels[0], rank);
	BlockNumber end = vamana_index_blocks(index);
	PGAlignedBlock copy;

	for (BlockNumber block = 1; block < end; block++)
	{
		vamana_give_way();
		if (vamana_page_copy(index, block, copy.data) != VAMANA_NODE_PAGE)
			continue;
		for (uint32 slot = 0; slot < index->nodes_per_page; slot++)
		{
			uint32 node = block * index->nodes_per_page + slot;
			const VamanaNode *record = vamana_page_node(index, copy.data, node);

			if (is_own_vertex(runner, record) && !vamana_idset_has(&search->seen, node) &&
				vamana_probe_estimate(search->probe, &record->code, search->sigmas).distance < edge)
				vamana_search_enter(search, node);
		}
	}
}

/* A node that ties with the last of the nearest counts as one of them. */
static float
miss_at(const VamanaTrialRunner *runner, uint32 rank, uint32 step)
{
	const VamanaConvergence *convergence = &runner->convergence;
	uint32 wanted = Min(rank, convergence->count);
	uint32 found = 0;

	for (uint32 i = 0; found < wanted && i < convergence->count &&
					   convergence->nearest[i].key <= convergence->nearest[wanted - 1].key;
		 i++)
		found += runner->found_at[convergence->nearest[i].id] <= step;
	return 1 - (float) found / (float) rank;
}

void
vamana_trial_run(VamanaTrialRunner *runner, uint32 number, uint32 curves, const uint32 *tops,
				 VamanaTrial *trial)
{
	VamanaStore *store = &runner->graph->store;
	VamanaSearch *search = runner->search;
	PGAlignedBlock copy;
	uint32 node = draw_vertex(runner, number, copy.data);
	const VamanaNode *record = vamana_page_node(&runner->graph->index, copy.data, node);
	uint32 list_size = vamana_trial_list(0);

	*trial = (VamanaTrial){.curves = node != VAMANA_NONE ? curves : 0};
	if (node == VAMANA_NONE)
		return;
	vamana_read_point(store, &record->code, runner->scratch, runner->point);
	vamana_probe_set_point(search->probe, runner->point, record->code.length);
	if (vamana_store_layout(store)->metric == VAMANA_MAXSIM)
		vamana_probe_set_excerpt(search->probe, number);
	search->excluded_within = group_radius(runner, node);
	search->excluded = node;
	trial->estimates = search->estimates;
	vamana_search_start(search, runner->segment.entry.node, runner->segment.entry.level);
	runner->found_count = 0;

	for (bool goes_on = true;
		 goes_on && trial->step_count < VAMANA_TRIAL_STEPS && list_size < runner->longest &&
		 take_step(runner, trial->step_count, list_size);
		 list_size = vamana_trial_list(trial->step_count))
		goes_on = gauge_step(runner, tops, trial);

	/* Under a product a row need not be the nearest to itself. */
	trial->is_lost = trial->step_count > 0 && !search->has_met_excluded &&
					 !vamana_metric_is_product(vamana_store_layout(store)->metric);
	if (trial->step_count > 0)
		trial->distance_ratio = (float) Min(vamana_distance_ratio(&runner->convergence), FLT_MAX);

	for (uint32 i = 0; i < record->edge_count; i++)
		vamana_search_enter(search, vamana_node_edges(vamana_store_layout(store), record)[i]);
	if (vamana_store_layout(store)->metric == VAMANA_MAXSIM)
	{
		enter_nearest(runner, VAMANA_CURVE_RANK(curves - 1));
		trial->estimates += runner->segment.vertices;
	}
	(void) take_step(runner, VAMANA_TRIAL_STEPS, list_size);
	trial->estimates += search->estimates;
	for (uint32 i = 0; i < curves; i++)
		for (uint32 step = 0; step < trial->step_count; step++)
			trial->steps[i][step].miss = miss_at(runner, VAMANA_CURVE_RANK(i), step);
}
