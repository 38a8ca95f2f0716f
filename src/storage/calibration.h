/*
 * What an index has learnt of the effort that a recall takes.  link/calibrate.c measures it, and
 * scan/effort.c uses it.
 */
#ifndef VAMANA_STORAGE_CALIBRATION_H
#define VAMANA_STORAGE_CALIBRATION_H

/* There is a curve for the first 10 rows, and one for the first 100. */
#define VAMANA_CURVES 2
#define VAMANA_CURVE_RANK(curve) ((curve) == 0 ? 10 : 100)

/*
 * A curve's first point is for this share of rows missed, and each other for half that of the one
 * before.
 */
#define VAMANA_CURVE_POINTS 6
#define VAMANA_FIRST_MISS 0.4

/* On any data, halving the misses takes at least this much more overlap. */
#define VAMANA_OVERLAP_PER_HALVING 1.1

/* An index that a list of this length would sweep is always swept, and is not calibrated. */
#define VAMANA_SMALL_INDEX_LIST 100

typedef struct VamanaCurvePoint
{
	float overlap;	/* at which a search may stop: see core/convergence.h */
	float log_list; /* the mean logarithm of the list that this takes */
} VamanaCurvePoint;

typedef struct VamanaCalibration
{
	uint32 vertices;	  /* of the largest segment then, or 0 if nothing is learnt yet */
	uint32 removed;		  /* nodes that VACUUM has freed since */
	float distance_ratio; /* which few queries exceed that are like the rows */
	float lost_ratio;	  /* from which the graph has often failed to lead to a row, or 0 */
	float lost_share;	  /* of all queries */
	VamanaCurvePoint curves[VAMANA_CURVES][VAMANA_CURVE_POINTS];
} VamanaCalibration;

#endif
