/*
 * The index's calibration gives the overlap at which a search may stop.  It was measured with rows
 * as queries, so a query that is out of distribution must meet further conditions.
 * docs/internals/recall.md says where their constants come from.
 */
#include "postgres.h"

#include "core/beam.h"
#include "scan/effort.h"
#include "storage/options.h"

/* A search starts with this share of the usual list, since many queries are easier. */
#define FIRST_SHARE 0.7

/*
 * A partition's row in the answer is about its nearest, which is missed this many times less often
 * than the first ten are.
 */
#define NEAREST_MISS_RATIO 4
#define LEAST_SHORT_LIST 5

/* The list is taken to grow as this power of the overlap, within these bounds for one step. */
#define LIST_POWER 1.5
#define LEAST_STEP 1.2
#define LONGEST_STEP 3.0

/*
 * An out-of-distribution query needs more overlap, by its distance ratio and its ruggedness
 * squared.
 */
#define OVERLAP_PER_RUGGEDNESS 30
#define HIGHEST_RATIO 2
#define MOST_ADDED_OVERLAP 6

/* From this many times the usual distance ratio, it must also have stopped finding near rows. */
#define REMOTE_RATIO 2
#define REMOTE_STEP 1.5
#define LATE_PER_MISS 0.5

/* The list that gives a recall on most data is this one, divided by this power of the misses. */
#define SAFE_LIST 25
#define SAFE_LIST_POWER 0.4

/* From this many times that list, a query is treated as any other, so that its time is bounded. */
#define MOST_SAFE_LISTS 32

/*
 * A query whose list is this many times the usual one lies among harder rows than the curve was
 * fitted to, and needs at least this overlap, and this much for each halving of the misses.
 */
#define HARD_LISTS 3
#define HARD_OVERLAP 3.1
#define HARD_OVERLAP_PER_HALVING 1.33

/* For an index that has learnt nothing yet: about the hardest curve among the benchmarks' data. */
static const VamanaCalibration UNCALIBRATED = {
	.distance_ratio = 1,
	.curves = {{{3, 2.8F}, {5, 3.3F}, {7, 4}, {10, 4.7F}, {13, 5.3F}, {17, 5.9F}},
			   {{3, 4.7F}, {5, 5}, {7, 5.5F}, {10, 6}, {13, 6.5F}, {17, 7}}}};

void
vamana_effort_choose(VamanaEffort *effort, const VamanaMeta *meta, double slots)
{
	bool is_small = vamana_longest_list(slots - meta->pending_slots, meta->layout.degree) <=
					VAMANA_SMALL_INDEX_LIST;

	effort->calibration = meta->calibration.vertices > 0 && vamana_suits_calibration(meta)
							  ? meta->calibration
							  : UNCALIBRATED;
	effort->miss = vamana_list_size_is_set() ? 0 : fmax(1 - vamana_recall, FLT_EPSILON);
	effort->least_list = vamana_least_list_size();
	if (effort->miss > 0 && is_small)
		effort->least_list = Max(effort->least_list, VAMANA_SMALL_INDEX_LIST);
}

/*
 * Interpolate a curve by the logarithm of the misses.  Past its end, it goes on as it ends or more
 * steeply.
 */
static VamanaCurvePoint
point_on(const VamanaCurvePoint *curve, double miss)
{
	double place = Max(log2(VAMANA_FIRST_MISS / miss), 0);
	int before = (int) Min(place, VAMANA_CURVE_POINTS - 2);
	const VamanaCurvePoint *from = &curve[before];
	double rise = from[1].overlap - from->overlap;
	double beyond = Max(place - (VAMANA_CURVE_POINTS - 1), 0);

	return (VamanaCurvePoint){
		(float) (from->overlap + rise * (place - before) +
				 beyond * Max(VAMANA_OVERLAP_PER_HALVING - rise, 0)),
		(float) (from->log_list + (from[1].log_list - from->log_list) * (place - before))};
}

/*
 * Interpolate between the curves by the logarithm of the rank.  Past the last, the list follows the
 * beam schedule.
 */
static VamanaCurvePoint
point_for(const VamanaEffort *effort, double rank)
{
	double deepest = VAMANA_CURVE_RANK(1);
	VamanaCurvePoint first = point_on(effort->calibration.curves[0], effort->miss);
	VamanaCurvePoint last = point_on(effort->calibration.curves[1], effort->miss);
	float share =
		(float) log10(Min(Max(rank, VAMANA_CURVE_RANK(0)), deepest) / VAMANA_CURVE_RANK(0));
	VamanaCurvePoint point = {first.overlap + share * (last.overlap - first.overlap),
							  first.log_list + share * (last.log_list - first.log_list)};

	if (rank > deepest)
		point.log_list =
			(float) log(rank + fmax(expf(last.log_list) - deepest, 0) * sqrt(rank / deepest));
	return point;
}

static double
list_for(const VamanaEffort *effort, double rank, double share)
{
	double least = Max(effort->least_list, vamana_list_for_rank(effort->least_list, rank));

	if (effort->miss == 0)
		return rank <= VAMANA_FIRST_ROWS ? effort->least_list : least;
	return fmax(least, share * expf(point_for(effort, rank).log_list));
}

double
vamana_effort_usual_list(const VamanaEffort *effort, double rank)
{
	return list_for(effort, rank, 1);
}

double
vamana_effort_first_list(const VamanaEffort *effort, double rank)
{
	return list_for(effort, rank, FIRST_SHARE);
}

static double
list_for_overlap(double list_size, double overlap, double wanted)
{
	return overlap < wanted
			   ? list_size * fmin(fmax(pow(wanted / overlap, LIST_POWER), LEAST_STEP), LONGEST_STEP)
			   : 0;
}

/* The next list, or 0, for a search that has the overlap which queries like the rows need. */
static double
list_out_of_distribution(const VamanaEffort *effort, VamanaConvergence *convergence,
						 double list_size, double rank, double overlap, double wanted)
{
	double usual_ratio = fmax(effort->calibration.distance_ratio, 1);
	double safe_list = vamana_list_for_rank(SAFE_LIST / pow(effort->miss, SAFE_LIST_POWER), rank);
	double ratio = list_size < MOST_SAFE_LISTS * safe_list ? vamana_distance_ratio(convergence) : 0;
	double times = ratio / usual_ratio;
	double ruggedness;
	double next;

	if (effort->calibration.lost_share > effort->miss && ratio >= effort->calibration.lost_ratio)
		return INFINITY;
	if (!(times > 1))
		return 0;

	ruggedness = vamana_ruggedness(convergence);
	wanted += Min(OVERLAP_PER_RUGGEDNESS * Max(Min(ratio, HIGHEST_RATIO) - usual_ratio, 0) *
					  ruggedness * ruggedness,
				  MOST_ADDED_OVERLAP);

	next = safe_list * Min(times - 1, 1);
	next = Max(next > list_size ? Max(next, list_size * LEAST_STEP) : 0,
			   list_for_overlap(list_size, overlap, wanted));
	if (times >= REMOTE_RATIO &&
		vamana_late_share(convergence, (uint32) Max(rank, 2 * VAMANA_FIRST_ROWS)) >
			LATE_PER_MISS * effort->miss)
		next = Max(next, list_size * REMOTE_STEP);
	return next;
}

double
vamana_effort_next_list(const VamanaEffort *effort, VamanaConvergence *convergence,
						VamanaSearch *search, double list_size, double rank)
{
	VamanaCurvePoint point;
	double overlap;
	double wanted;
	double next;

	if (effort->miss == 0)
		return 0;
	vamana_convergence_inspect(convergence, search);
	overlap = vamana_overlap(convergence, (uint32) rank);
	point = point_for(effort, rank);
	wanted = point.overlap;
	if (list_size > HARD_LISTS * expf(point.log_list))
		wanted = Max(wanted, HARD_OVERLAP - HARD_OVERLAP_PER_HALVING * log2(effort->miss));
	next = list_for_overlap(list_size, overlap, wanted);
	return next > 0
			   ? next
			   : list_out_of_distribution(effort, convergence, list_size, rank, overlap, wanted);
}

bool
vamana_effort_shorten(VamanaEffort *effort)
{
	if (effort->miss == 0 || effort->least_list > VAMANA_FIRST_ROWS)
		return false;
	effort->miss = fmin(NEAREST_MISS_RATIO * effort->miss, fmax(effort->miss, VAMANA_FIRST_MISS));
	effort->least_list = LEAST_SHORT_LIST;
	return true;
}

/*
 * The scans so far are expected to give only some of the answer's rows, so only so many are best.
 */
bool
vamana_effort_share(VamanaSharedEffort *shared, const VamanaSearch *search)
{
	const VamanaSearchLevel *list = &search->levels[0];
	uint32 best = (uint32) Min(ceil(shared->expected) + 1, shared->rows);
	uint32 among_best = 0;

	for (uint32 i = 0; i < list->count; i++)
	{
		double distance = list->nearest[i].key;
		uint32 place;

		if (shared->count == shared->rows && !(distance < shared->nearest[shared->rows - 1]))
			break;
		shared->count += shared->count < shared->rows;
		for (place = shared->count - 1; place > 0 && shared->nearest[place - 1] > distance; place--)
			shared->nearest[place] = shared->nearest[place - 1];
		shared->nearest[place] = distance;
		among_best += place < best;
	}
	return among_best >= Min(VAMANA_SHORT_RANK, best);
}
