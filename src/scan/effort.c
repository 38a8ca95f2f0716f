/*
 * Reading the index's calibration for the goal of a search (core/goal.h), and holding a scan's
 * search to that.  docs/internals/recall.md says where the constants come from.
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

/* The list that gives a recall on most data is this one, divided by this power of the misses. */
#define SAFE_LIST 25
#define SAFE_LIST_POWER 0.4

/* A query among harder rows needs this overlap, and this much for each halving of the misses. */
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
	bool is_small =
		vamana_longest_list(slots - meta->pending_slots, &meta->layout) <= VAMANA_SMALL_INDEX_LIST;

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

VamanaGoal
vamana_effort_goal(const VamanaEffort *effort, double rank)
{
	const VamanaCalibration *calibration = &effort->calibration;
	double miss = effort->miss;
	VamanaCurvePoint point;

	if (miss == 0)
		return (VamanaGoal){0};
	point = point_for(effort, rank);
	return (VamanaGoal){
		.miss = miss,
		.overlap = point.overlap,
		.hard_overlap = HARD_OVERLAP - HARD_OVERLAP_PER_HALVING * log2(miss),
		.usual_list = expf(point.log_list),
		.safe_list = vamana_list_for_rank(SAFE_LIST / pow(miss, SAFE_LIST_POWER), rank),
		.usual_ratio = fmax(calibration->distance_ratio, 1),
		.lost_ratio = calibration->lost_share > miss ? calibration->lost_ratio : NAN};
}

double
vamana_effort_next_list(const VamanaEffort *effort, VamanaConvergence *convergence,
						VamanaSearch *search, double list_size, double rank)
{
	VamanaGoal goal = vamana_effort_goal(effort, rank);
	VamanaSigns signs;
	double next;

	if (goal.miss == 0)
		return 0;
	vamana_convergence_inspect(convergence, search);
	signs.overlap = vamana_overlap(convergence, (uint32) rank);
	next = vamana_list_for_overlap(list_size, signs.overlap, vamana_goal_overlap(&goal, list_size));
	if (next > 0 || !vamana_goal_heeds_ratio(&goal, list_size))
		return next;
	signs.ratio = vamana_distance_ratio(convergence);
	if (signs.ratio >= goal.lost_ratio)
		return INFINITY;
	if (!(signs.ratio > goal.usual_ratio))
		return 0;
	signs.ruggedness = vamana_ruggedness(convergence);
	signs.late_share = vamana_late_share(convergence, (uint32) Max(rank, 2 * VAMANA_FIRST_ROWS));
	return vamana_list_out_of_distribution(&goal, list_size, signs);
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
