/*
 * The calibration's curves are read as in scan/effort.c, which explains the constants.
 */
#include "postgres.h"

#include "batch/goal.h"
#include "core/beam.h"

#define SAFE_LIST 25
#define SAFE_LIST_POWER 0.4
#define HARD_OVERLAP 3.1
#define HARD_OVERLAP_PER_HALVING 1.33

static double
overlap_on(const VamanaCurvePoint *curve, double miss)
{
	double place = Max(log2(VAMANA_FIRST_MISS / miss), 0);
	int before = (int) Min(place, VAMANA_CURVE_POINTS - 2);
	double rise = curve[before + 1].overlap - curve[before].overlap;
	double beyond = Max(place - (VAMANA_CURVE_POINTS - 1), 0);

	return curve[before].overlap + rise * (place - before) +
		   beyond * Max(VAMANA_OVERLAP_PER_HALVING - rise, 0);
}

VamanaGoal
vamana_effort_goal(const VamanaEffort *effort, double rank)
{
	const VamanaCalibration *calibration = &effort->calibration;
	double miss = effort->miss;
	double share =
		log10(Min(Max(rank, VAMANA_CURVE_RANK(0)), VAMANA_CURVE_RANK(1)) / VAMANA_CURVE_RANK(0));

	if (miss == 0)
		return (VamanaGoal){0};
	return (VamanaGoal){
		.miss = miss,
		.overlap = (1 - share) * overlap_on(calibration->curves[0], miss) +
				   share * overlap_on(calibration->curves[1], miss),
		.hard_overlap = HARD_OVERLAP - HARD_OVERLAP_PER_HALVING * log2(miss),
		.usual_list = vamana_effort_usual_list(effort, rank),
		.safe_list = vamana_list_for_rank(SAFE_LIST / pow(miss, SAFE_LIST_POWER), rank),
		.usual_ratio = fmax(calibration->distance_ratio, 1),
		.lost_ratio = calibration->lost_share > miss ? calibration->lost_ratio : NAN};
}
