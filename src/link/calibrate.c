/*
 * Sampled vertices of the largest segment serve as queries, each as if it were not in the graph.  A
 * query's search is resumed with longer and longer lists, and each step's overlap is set beside the
 * share of the nearest nodes that the step still missed.
 *
 * Exact answers would take a pass over the index for each query.  Instead, the search goes on well
 * past the overlaps that matter, and is at last given the vertex's own edges.  Those lead to its
 * neighbours even where no search finds them.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "core/beam.h"
#include "core/convergence.h"
#include "link/calibrate.h"
#include "link/give_way.h"
#include "storage/change.h"
#include "storage/graph.h"

/* A calibration holds until this share of the segment has come or gone. */
#define STALE_SHARE 0.2

/* One query in DEEP_SHARE also serves the deeper curve, whose queries differ less. */
#define DEEP_SHARE 4
#define MOST_DRAWS (1 << 16)

/*
 * Past the least queries, sampling ends after USUAL_BUDGET estimates or the usual queries.  In a
 * large index it goes on, for this many estimates for each vertex.
 */
#define LEAST_QUERIES 32
#define USUAL_QUERIES 128
#define MOST_QUERIES 1024
#define USUAL_BUDGET 2e6
#define BUDGET_PER_VERTEX 0.7

/* The ladder of lists.  It starts below a scan's shortest, so that even an easy index shows which
 * overlap is too little. */
#define FIRST_LIST 5
#define STEP_GROWTH 1.26
#define MOST_STEPS 29

/* Thresholds of overlap are tallied in bins. */
#define BINS 256
#define BINS_PER_OVERLAP 4.0

/*
 * Searches go on to a *top* bin.  Every few queries that is moved, so that at TRUSTED_SHARE of it
 * they miss about TRUSTED_MISS.  Even the answers at the top lack some UNSEEN_SHARE of what is
 * missed there.
 */
#define FIRST_TOP 48
#define LEAST_TOP 24
#define TOP_GROWTH 1.3
#define QUERIES_PER_MOVE 8
#define TRUSTED_SHARE 0.7
#define TRUSTED_MISS 0.015
#define UNSEEN_SHARE 0.3

/* A mean recall may be this much lower than is asked.  At 0.99, a margin against that would double
 * the time. */
#define HARMLESS_ERROR 0.004

/* The quantile of the sample's distance ratios that is stored. */
#define USUAL_RATIOS 0.8

/* Sums over the queries, of the first step at which each had a bin's overlap. */
typedef struct Bin
{
	double queries;
	double misses;
	double squared_misses;
	double log_lists;
} Bin;

typedef struct Curve
{
	Bin bins[BINS];
	uint32 top;

	/* Of the present query, by step: how many bins it has reached, or 0 while its list is too
	 * short. */
	uint32 reached[MOST_STEPS];
} Curve;

typedef struct Calibrator
{
	VamanaGraph *graph;
	VamanaSegment segment;
	VamanaSearch *search;
	VamanaConvergence convergence;
	float *point;
	float *scratch;
	double longest; /* the list from which a scan sweeps */

	/* By candidate: the first step that had it in the list. */
	uint8 *found_at;
	uint32 found_count;
	uint32 found_capacity;

	Curve curves[VAMANA_CURVES];
	VamanaKeyed ratios[MOST_QUERIES];
	uint32 queries;
} Calibrator;

static uint32
list_at(uint32 step)
{
	return (uint32) rint(FIRST_LIST * pow(STEP_GROWTH, step));
}

/* Resume the search, and note which nodes it has found.  Returns false if it runs out of nodes. */
static bool
take_step(Calibrator *calibrator, uint32 step, uint32 list_size)
{
	VamanaSearch *search = calibrator->search;
	VamanaConvergence *convergence = &calibrator->convergence;
	bool is_full = vamana_search_rows(search, list_size, PG_UINT32_MAX);

	vamana_give_way();
	vamana_convergence_inspect(convergence, search);
	calibrator->found_at = vamana_reserve(search->store, calibrator->found_at,
										  &calibrator->found_capacity, search->estimates, 1);
	while (calibrator->found_count < search->estimates)
		calibrator->found_at[calibrator->found_count++] = MOST_STEPS;
	for (uint32 i = 0; i < convergence->count; i++)
		calibrator->found_at[convergence->nearest[i].id] =
			Min(calibrator->found_at[convergence->nearest[i].id], step);
	return is_full;
}

/* The share of the nearest nodes that a step had not found.  A node that ties with the last of them
 * counts. */
static double
miss_at(const Calibrator *calibrator, uint32 rank, uint32 step)
{
	const VamanaConvergence *convergence = &calibrator->convergence;
	uint32 wanted = Min(rank, convergence->count);
	uint32 found = 0;

	for (uint32 i = 0; found < wanted && i < convergence->count &&
					   convergence->nearest[i].key <= convergence->nearest[wanted - 1].key;
		 i++)
		found += calibrator->found_at[convergence->nearest[i].id] <= step;
	return 1 - (double) found / rank;
}

static void
add_to_bin(Bin *bin, double miss, double list_size)
{
	bin->queries++;
	bin->misses += miss;
	bin->squared_misses += miss * miss;
	bin->log_lists += log(list_size);
}

/* Beyond the ladder a scan sweeps, or else its misses are taken to fall as fast as they can. */
static void
tally(Calibrator *calibrator, uint32 number, uint32 steps)
{
	Curve *curve = &calibrator->curves[number];
	double miss = 1;
	uint32 bin = 0;

	for (uint32 step = 0; step < steps; step++)
		for (miss = miss_at(calibrator, VAMANA_CURVE_RANK(number), step);
			 bin < Min(curve->reached[step], curve->top); bin++)
			add_to_bin(&curve->bins[bin], miss, list_at(step));
	for (miss = steps < MOST_STEPS ? 0 : miss + TRUSTED_MISS; bin < curve->top; bin++)
	{
		miss *= exp2(-1 / (BINS_PER_OVERLAP * VAMANA_OVERLAP_PER_HALVING));
		add_to_bin(&curve->bins[bin], miss, list_at(steps));
	}
}

static double
trusted_miss(const Curve *curve)
{
	const Bin *bin = &curve->bins[(uint32) (curve->top * TRUSTED_SHARE)];

	return bin->misses / Max(bin->queries, 1);
}

static void
move_top(Curve *curve)
{
	if (trusted_miss(curve) > TRUSTED_MISS)
		curve->top = (uint32) Min(curve->top * TOP_GROWTH, BINS);
	else if (trusted_miss(curve) < TRUSTED_MISS / 4)
		curve->top = (uint32) Max(curve->top / TOP_GROWTH, LEAST_TOP);
}

static void
run_query(Calibrator *calibrator, uint32 node, const VamanaNode *record)
{
	VamanaStore *store = &calibrator->graph->store;
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaSearch *search = calibrator->search;
	uint32 curves = calibrator->queries % DEEP_SHARE == 0 ? VAMANA_CURVES : 1;
	uint32 steps = 0;

	vamana_read_point(store, &record->code, calibrator->scratch, calibrator->point);
	vamana_probe_set_point(search->probe, calibrator->point, record->code.length);
	search->excluded = node;
	vamana_search_start(search, calibrator->segment.entry.node, calibrator->segment.entry.level);
	calibrator->found_count = 0;

	for (bool goes_on = true;
		 goes_on && steps < MOST_STEPS && list_at(steps) < calibrator->longest &&
		 take_step(calibrator, steps, list_at(steps));
		 steps++)
	{
		goes_on = false;
		for (uint32 i = 0; i < curves; i++)
		{
			Curve *curve = &calibrator->curves[i];

			curve->reached[steps] =
				calibrator->convergence.count < VAMANA_CURVE_RANK(i)
					? 0
					: 1 + (uint32) (vamana_overlap(&calibrator->convergence, VAMANA_CURVE_RANK(i)) *
									BINS_PER_OVERLAP);
			goes_on |= curve->reached[steps] < curve->top;
		}
	}

	for (uint32 i = 0; i < record->edge_count; i++)
		vamana_search_enter(search, vamana_node_edges(layout, record)[i]);
	(void) take_step(calibrator, MOST_STEPS, list_at(steps));
	calibrator->ratios[calibrator->queries++].key = vamana_distance_ratio(&calibrator->convergence);
	for (uint32 i = 0; i < curves; i++)
	{
		tally(calibrator, i, steps);
		if ((uint32) calibrator->curves[i].bins[0].queries % (QUERIES_PER_MOVE >> i) == 0)
			move_top(&calibrator->curves[i]);
	}
}

static bool
wants_query(const Calibrator *calibrator, double estimates)
{
	uint32 queries = calibrator->queries;

	return queries < LEAST_QUERIES || (queries < USUAL_QUERIES && estimates < USUAL_BUDGET) ||
		   (queries < MOST_QUERIES && estimates < BUDGET_PER_VERTEX * calibrator->segment.vertices);
}

static void
run_sample(Calibrator *calibrator)
{
	VamanaIndex *index = &calibrator->graph->index;
	uint32 place = vamana_segment_of(&index->meta, calibrator->segment.last_generation);
	uint64 slots = (uint64) vamana_index_blocks(index) * index->nodes_per_page;
	double estimates = 0;
	PGAlignedBlock copy;

	for (uint32 draw = 0; draw < MOST_DRAWS && wants_query(calibrator, estimates); draw++)
	{
		uint32 node = vamana_hash(index->meta.layout.seed, draw) % slots;
		const VamanaNode *record = vamana_page_node(index, copy.data, node);

		vamana_give_way();
		if (vamana_page_copy(index, vamana_node_block(index, node), copy.data) ==
				VAMANA_NODE_PAGE &&
			record->flags == vamana_live_flags(0) && node != calibrator->segment.entry.node &&
			vamana_segment_of(&index->meta, record->version) == place)
		{
			run_query(calibrator, node, record);
			estimates += calibrator->search->estimates;
		}
	}
}

/* Each point takes the first bin that is good enough with a standard error to spare. */
static void
fit_curve(const Curve *curve, VamanaCurvePoint *points)
{
	double unseen = UNSEEN_SHARE * Min(trusted_miss(curve), TRUSTED_MISS);
	uint32 place = 0;

	for (uint32 i = 0; i < VAMANA_CURVE_POINTS; i++)
	{
		const Bin *bin = &curve->bins[place];

		for (; place + 1 < BINS && bin[1].queries >= curve->bins[0].queries / 4;
			 bin = &curve->bins[++place])
		{
			double mean = bin->misses / bin->queries;
			double variance = Max(bin->squared_misses / bin->queries - mean * mean, 0);

			if (mean + Max(sqrt(variance / bin->queries) - HARMLESS_ERROR, 0) + unseen <=
				ldexp(VAMANA_FIRST_MISS, -(int) i))
				break;
		}
		points[i] = (VamanaCurvePoint){(float) (place / BINS_PER_OVERLAP),
									   (float) (bin->log_lists / bin->queries)};
	}
}

static bool
is_due(const VamanaMeta *meta)
{
	const VamanaCalibration *last = &meta->calibration;
	double vertices = meta->segment_count > 0 ? vamana_largest_segment(meta)->vertices : 0;

	return vamana_longest_list(vertices, meta->layout.degree) > VAMANA_SMALL_INDEX_LIST &&
		   fabs(vertices - last->vertices) + last->removed > STALE_SHARE * last->vertices;
}

static void
calibrate(Calibrator *calibrator)
{
	VamanaIndex *index = &calibrator->graph->index;
	const VamanaLayout *layout = &index->meta.layout;
	VamanaCalibration made;
	VamanaMetaChange change;

	calibrator->segment = *vamana_largest_segment(&index->meta);
	calibrator->search = vamana_search_create(&calibrator->graph->store, VAMANA_SEARCH_SIGMAS);
	calibrator->point = palloc(vamana_point_floats(layout) * sizeof(float));
	calibrator->scratch = palloc(vamana_padded_dims(layout) * sizeof(float));
	calibrator->longest = vamana_longest_list(
		(double) vamana_index_blocks(index) * index->nodes_per_page - index->meta.pending_slots,
		layout->degree);
	for (uint32 i = 0; i < VAMANA_CURVES; i++)
		calibrator->curves[i].top = FIRST_TOP;
	run_sample(calibrator);
	if (calibrator->queries < LEAST_QUERIES)
		return;

	vamana_keyed_sort(calibrator->ratios, calibrator->queries);
	made = (VamanaCalibration){
		.vertices = calibrator->segment.vertices,
		.distance_ratio = (float) Min(
			calibrator->ratios[(uint32) (calibrator->queries * USUAL_RATIOS)].key, FLT_MAX)};
	for (uint32 i = 0; i < VAMANA_CURVES; i++)
		fit_curve(&calibrator->curves[i], made.curves[i]);
	vamana_meta_begin(index, &change)->calibration = made;
	vamana_meta_end(index, &change);
	elog(DEBUG1,
		 "calibrated with %u queries: a recall of %.2f takes an overlap of %.2f, and a list of "
		 "about %.0f",
		 calibrator->queries, 1 - ldexp(VAMANA_FIRST_MISS, -3), made.curves[0][3].overlap,
		 expf(made.curves[0][3].log_list));
}

void
vamana_calibrate(VamanaIndex *index)
{
	MemoryContext memory;
	MemoryContext outer;
	Calibrator *calibrator;

	vamana_index_refresh(index);
	if (!is_due(&index->meta))
		return;
	memory = AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu calibration",
								   ALLOCSET_DEFAULT_SIZES);
	outer = MemoryContextSwitchTo(memory);
	calibrator = palloc0(sizeof(Calibrator));
	calibrator->graph = vamana_graph_open(index->rel);
	calibrator->graph->index.strategy = index->strategy;
	if (is_due(&calibrator->graph->index.meta))
		calibrate(calibrator);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}
