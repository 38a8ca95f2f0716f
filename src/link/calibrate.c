/*
 * Sampled vertices of the largest segment serve as queries (trial.c).  Each step of a query's
 * search has an overlap, and misses a share of the nearest nodes.  The curves are fitted to those.
 *
 * Queries run in rounds.  Before a process starts one, it tallies all the earlier rounds, which
 * decide how far the searches go, and whether more are needed.
 */
#include "postgres.h"

#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "core/heap.h"
#include "link/calibrate.h"
#include "link/trial.h"
#include "storage/change.h"

/* A calibration holds until this share of the segment has come or gone. */
#define STALE_SHARE 0.2

/*
 * Unless they are cheap, a round's first queries also serve the deeper curve, whose queries differ
 * less.
 */
#define ROUND_QUERIES 16
#define DEEP_QUERIES 4

/*
 * The first queries search as far as the curves go: at least the least, and up to the usual while
 * they take under half the budget of estimates.  Later ones are much cheaper, since they stop soon
 * after the default recall.  They end with the budget, or once that is known to within
 * WANTED_ERROR.
 */
#define LEAST_QUERIES 32
#define USUAL_QUERIES 128
#define MOST_QUERIES 1024
#define LEAST_BUDGET 2e6
#define BUDGET_PER_VERTEX 0.7
#define MAXSIM_BUDGET_PER_VERTEX 128 /* each of its queries estimates them all */
#define DEFAULT_MISS 0.05
#define CHEAP_MISS 0.03
#define WANTED_ERROR 0.004

#define BINS 256

/*
 * Searches go on to a *top* bin.  After each round that is moved, so that at TRUSTED_SHARE of it
 * they miss about TRUSTED_MISS.  Even the answers at the top lack some UNSEEN_SHARE of what is
 * missed there.
 */
#define FIRST_TOP 48
#define LEAST_TOP 44
#define TOP_GROWTH 1.3
#define TRUSTED_SHARE 0.7
#define TRUSTED_MISS 0.015
#define UNSEEN_SHARE 0.3

/*
 * A mean recall may be this much lower than is asked.  At 0.99, a margin against that would double
 * the time.
 */
#define HARMLESS_ERROR 0.004

/*
 * The overlap that rows with no structure take, at no miss and for each halving of the misses.  No
 * curve lies below that, since a filter or a new topic may bring only the hardest of a table's
 * rows.
 */
#define LEAST_OVERLAP 1.8
#define LEAST_OVERLAP_PER_HALVING 1.25

/*
 * A scan sweeps from a distance ratio of at least this many times the median, if this many of the
 * queries from that ratio on, and this share of them, were lost.
 */
#define LEAST_LOST_RATIO 2
#define LEAST_LOST 4
#define LOST_RATIO_MARGIN 0.75 /* since the sample has few of the least */
#define LEAST_LOST_SHARE 0.25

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

typedef struct Tally
{
	Bin bins[VAMANA_CURVES][BINS];
	uint32 tops[VAMANA_CURVES];
	uint32 cheap_top; /* 0 until the queries are cheap ones */
	uint32 full_queries;
	uint32 trials;
	uint32 queries; /* the trials that found a vertex */
	double estimates;
} Tally;

struct VamanaSample
{
	pg_atomic_uint32 claimed;
	pg_atomic_uint32 finished; /* no round starts before the last has ended */
	ConditionVariable round_ended;
	VamanaTrial trials[MOST_QUERIES];
};

static void
add_to_bin(Bin *bin, double miss, double list_size)
{
	bin->queries++;
	bin->misses += miss;
	bin->squared_misses += miss * miss;
	bin->log_lists += log(list_size);
}

/* Beyond the last step a scan sweeps, or else its misses are taken to fall as fast as they can. */
static void
add_steps(Bin *bins, uint32 top, const VamanaTrialStep *steps, uint32 count)
{
	double miss = count < VAMANA_TRIAL_STEPS ? 0 : steps[count - 1].miss + TRUSTED_MISS;
	uint32 bin = 0;

	for (uint32 step = 0; step < count; step++)
		for (double list_size = vamana_trial_list(step); bin < Min(steps[step].bins, top); bin++)
			add_to_bin(&bins[bin], steps[step].miss, list_size);
	for (; bin < top; bin++)
	{
		miss *= exp2(-1 / (VAMANA_BINS_PER_OVERLAP * VAMANA_OVERLAP_PER_HALVING));
		add_to_bin(&bins[bin], miss, vamana_trial_list(count));
	}
}

static double
trusted_miss(const Bin *bins, uint32 top)
{
	const Bin *bin = &bins[(uint32) (top * TRUSTED_SHARE)];

	return bin->misses / Max(bin->queries, 1);
}

static uint32
moved_top(const Bin *bins, uint32 top)
{
	double miss = trusted_miss(bins, top);

	if (miss > TRUSTED_MISS)
		return (uint32) Min(top * TOP_GROWTH * (miss > 2 * TRUSTED_MISS ? TOP_GROWTH : 1), BINS);
	return miss < TRUSTED_MISS / 4 ? (uint32) Max(top / TOP_GROWTH, LEAST_TOP) : top;
}

static Tally *
create_tally(void)
{
	Tally *tally = palloc0(sizeof(Tally));

	for (uint32 i = 0; i < VAMANA_CURVES; i++)
		tally->tops[i] = FIRST_TOP;
	return tally;
}

/* How far the next round's searches go, for each curve that they serve. */
static const uint32 *
tops_of(const Tally *tally)
{
	return tally->cheap_top > 0 ? &tally->cheap_top : tally->tops;
}

static double
budget_of(const VamanaMeta *meta)
{
	double vertices = vamana_largest_segment(meta)->vertices;

	return meta->layout.metric == VAMANA_MAXSIM ? MAXSIM_BUDGET_PER_VERTEX * vertices
												: Max(LEAST_BUDGET, BUDGET_PER_VERTEX * vertices);
}

/* The first bin of the first curve that misses no more than this share, or else its last. */
static uint32
first_bin_within(const Tally *tally, double miss)
{
	const Bin *bins = tally->bins[0];
	uint32 place = 0;

	while (place + 1 < BINS && bins[place + 1].queries > 0 &&
		   bins[place].misses > miss * bins[place].queries)
		place++;
	return place;
}

/* Wait for the next round to end, and add it. */
static void
tally_round(Tally *tally, VamanaSample *sample, const VamanaMeta *meta)
{
	uint32 end = tally->trials + ROUND_QUERIES;

	while (pg_atomic_read_u32(&sample->finished) < end)
		ConditionVariableSleep(&sample->round_ended, PG_WAIT_EXTENSION);
	ConditionVariableCancelSleep();
	pg_read_barrier();

	for (; tally->trials < end; tally->trials++)
	{
		const VamanaTrial *trial = &sample->trials[tally->trials];

		for (uint32 i = 0; i < trial->curves; i++)
			add_steps(tally->bins[i], tops_of(tally)[i], trial->steps[i], trial->step_count);
		tally->queries += trial->curves > 0;
		tally->estimates += trial->estimates;
	}
	if (tally->cheap_top == 0)
	{
		for (uint32 i = 0; i < VAMANA_CURVES; i++)
			tally->tops[i] = moved_top(tally->bins[i], tally->tops[i]);
		tally->full_queries = tally->queries;
	}
	if (tally->full_queries >= USUAL_QUERIES ||
		(tally->full_queries >= LEAST_QUERIES && tally->estimates > budget_of(meta) / 2))
		tally->cheap_top = first_bin_within(tally, CHEAP_MISS) + 1;
}

/* The standard error of a bin's mean miss. */
static double
error_of(const Bin *bin)
{
	double mean = bin->misses / bin->queries;

	return sqrt(Max(bin->squared_misses / bin->queries - mean * mean, 0) / bin->queries);
}

static bool
wants_round(const Tally *tally, const VamanaMeta *meta)
{
	/* Where most draws find no vertex, the index is nearly all duplicates or free slots. */
	if (tally->trials >= MOST_QUERIES || 2 * tally->queries < tally->trials)
		return false;
	return tally->cheap_top == 0 ||
		   (tally->estimates < budget_of(meta) &&
			error_of(&tally->bins[0][first_bin_within(tally, DEFAULT_MISS)]) > WANTED_ERROR);
}

Size
vamana_sample_size(void)
{
	return sizeof(VamanaSample);
}

void
vamana_sample_init(VamanaSample *sample)
{
	pg_atomic_init_u32(&sample->claimed, 0);
	pg_atomic_init_u32(&sample->finished, 0);
	ConditionVariableInit(&sample->round_ended);
}

static void
run_trials(VamanaSample *sample, VamanaGraph *graph)
{
	VamanaTrialRunner *runner = vamana_trial_runner_create(graph);
	Tally *tally = create_tally();

	for (;;)
	{
		uint32 number = pg_atomic_fetch_add_u32(&sample->claimed, 1);
		bool is_deep;

		while (wants_round(tally, &graph->index.meta) && tally->trials + ROUND_QUERIES <= number)
			tally_round(tally, sample, &graph->index.meta);
		if (!wants_round(tally, &graph->index.meta))
			return;
		is_deep = tally->cheap_top == 0 && number % ROUND_QUERIES < DEEP_QUERIES;
		vamana_trial_run(runner, number, is_deep ? VAMANA_CURVES : 1, tops_of(tally),
						 &sample->trials[number]);
		if (pg_atomic_add_fetch_u32(&sample->finished, 1) % ROUND_QUERIES == 0)
			ConditionVariableBroadcast(&sample->round_ended);
	}
}

void
vamana_sample_run(VamanaSample *sample, const VamanaIndex *index)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu calibration",
												 ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	VamanaGraph *graph = vamana_graph_open(index->rel);

	graph->index.strategy = index->strategy;
	if (vamana_calibration_is_due(&graph->index.meta))
		run_trials(sample, graph);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

/* Each point takes the first bin that is good enough with a standard error to spare. */
static void
fit_curve(const Bin *bins, uint32 top, double least_queries, VamanaCurvePoint *points)
{
	double unseen = UNSEEN_SHARE * Min(trusted_miss(bins, top), TRUSTED_MISS);
	uint32 place = 0;

	for (uint32 i = 0; i < VAMANA_CURVE_POINTS; i++)
	{
		const Bin *bin = &bins[place];
		double miss = ldexp(VAMANA_FIRST_MISS, -(int) i);
		double least =
			(LEAST_OVERLAP - LEAST_OVERLAP_PER_HALVING * log2(miss)) * VAMANA_BINS_PER_OVERLAP;

		for (; place + 1 < BINS && bin[1].queries >= least_queries; bin = &bins[++place])
		{
			double mean = bin->misses / bin->queries;

			if (place >= least && mean + Max(error_of(bin) - HARMLESS_ERROR, 0) + unseen <= miss)
				break;
		}
		points[i] = (VamanaCurvePoint){(float) (place / VAMANA_BINS_PER_OVERLAP),
									   (float) (bin->log_lists / bin->queries)};
	}
}

/* Note the least ratio from which queries are often lost.  `ratios` are sorted, and name trials. */
static void
fit_lost(const VamanaSample *sample, const VamanaKeyed *ratios, uint32 count,
		 VamanaCalibration *made)
{
	uint32 lost = 0;

	for (uint32 i = count; i-- > 0 && ratios[i].key > LEAST_LOST_RATIO * ratios[count / 2].key;)
		if (sample->trials[ratios[i].id].is_lost && ++lost >= LEAST_LOST &&
			lost >= LEAST_LOST_SHARE * (count - i))
		{
			made->lost_ratio = (float) (ratios[i].key * LOST_RATIO_MARGIN);
			made->lost_share = (float) lost / (float) count;
		}
}

bool
vamana_calibration_is_due(const VamanaMeta *meta)
{
	const VamanaCalibration *last = &meta->calibration;
	double vertices = meta->segment_count > 0 ? vamana_largest_segment(meta)->vertices : 0;

	return vamana_suits_calibration(meta) &&
		   fabs(vertices - last->vertices) + last->removed > STALE_SHARE * last->vertices;
}

void
vamana_sample_store(VamanaSample *sample, VamanaIndex *index)
{
	Tally *tally = create_tally();
	VamanaKeyed ratios[MOST_QUERIES];
	uint32 queries = 0;
	VamanaCalibration made;
	VamanaMetaChange change;

	while (tally->trials < pg_atomic_read_u32(&sample->finished))
		tally_round(tally, sample, &index->meta);
	for (uint32 i = 0; i < tally->trials; i++)
		if (sample->trials[i].curves > 0)
			ratios[queries++] = (VamanaKeyed){sample->trials[i].distance_ratio, i};
	if (queries < LEAST_QUERIES || tally->bins[VAMANA_CURVES - 1][0].queries == 0)
	{
		pfree(tally);
		return;
	}

	vamana_keyed_sort(ratios, queries);
	made = (VamanaCalibration){.vertices = vamana_largest_segment(&index->meta)->vertices,

							   .distance_ratio =
								   (float) ratios[(uint32) (queries * USUAL_RATIOS)].key};
	fit_lost(sample, ratios, queries, &made);
	for (uint32 i = 0; i < VAMANA_CURVES; i++)
		fit_curve(tally->bins[i], tally->tops[i],
				  Min(tally->bins[i][0].queries, tally->full_queries) / 4, made.curves[i]);
	pfree(tally);
	vamana_meta_begin(index, &change)->calibration = made;
	vamana_meta_end(index, &change);
	elog(DEBUG1,
		 "calibrated with %u queries: a recall of %.2f takes an overlap of %.2f, and a list of "
		 "about %.0f",
		 queries, 1 - ldexp(VAMANA_FIRST_MISS, -3), made.curves[0][3].overlap,
		 expf(made.curves[0][3].log_list));
}

void
vamana_calibrate(VamanaIndex *index)
{
	VamanaSample *sample;

	vamana_index_refresh(index);
	if (!vamana_calibration_is_due(&index->meta))
		return;
	sample = palloc(sizeof(VamanaSample));
	vamana_sample_init(sample);
	vamana_sample_run(sample, index);
	vamana_sample_store(sample, index);
	pfree(sample);
}
