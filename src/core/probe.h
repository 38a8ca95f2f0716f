/*
 * A probe is a point made ready for estimating its distance to many codes.
 *
 * When it first meets a centre, it subtracts the centre from its point and quantises the rotated
 * difference.  So precision depends on the distance from the centre, and not from the origin.
 */
#ifndef VAMANA_CORE_PROBE_H
#define VAMANA_CORE_PROBE_H

#include "core/maxsim.h"
#include "core/sparse.h"
#include "core/store.h"

typedef struct VamanaProbe VamanaProbe;

extern VamanaProbe *vamana_probe_create(VamanaStore *store);

/* Set the probe to a point, or to the point that a code stands for.  Both copy their argument. */
extern void vamana_probe_set_point(VamanaProbe *probe, const float *point, float length);
extern void vamana_probe_set_code(VamanaProbe *probe, const VamanaCode *code);

/* Once a probe is set to a sparse vector's point, give it all the terms of that vector. */
extern const struct VamanaSparseQuery *vamana_probe_set_terms(VamanaProbe *probe,
															  const VamanaSparse *vector);

/*
 * Under MaxSim, a probe estimates the operator's result only once it has been given the vectors
 * whose point it is set to, or else an excerpt of that point (token_query.h).
 */
extern void vamana_probe_set_tokens(VamanaProbe *probe, const VamanaTokens *tokens);
extern void vamana_probe_set_excerpt(VamanaProbe *probe, uint64_t choice);

/* Keep the point, and read each centre again when it is next met. */
extern void vamana_probe_forget_centres(VamanaProbe *probe);

/* The estimated squared distance to a code's point. */
extern double vamana_probe_point_distance(VamanaProbe *probe, const VamanaCode *code);

/* The graph's distance: the squared distance, plus the squared difference in height (space.h). */
extern double vamana_probe_graph_distance(VamanaProbe *probe, const VamanaCode *code);

typedef struct VamanaEstimate
{
	double distance;
	double lower_bound;
} VamanaEstimate;

/*
 * For a probe set to a query's point: the estimated result of the metric's operator, and a lower
 * bound that lies `sigmas` standard errors, and the operator's own rounding, below it.  With sigmas
 * 0, only the graph's distance.
 */
extern VamanaEstimate vamana_probe_estimate(VamanaProbe *probe, const VamanaCode *code,
											double sigmas);

/*
 * vamana_probe_estimate() for records that are read optimistically, and so may hold anything.  The
 * distance is NaN where a record is NULL, or names a centre that the probe has not met.
 */
extern void vamana_probe_estimate_many(VamanaProbe *probe, const VamanaNode *const *records,
									   uint32_t count, double sigmas, VamanaEstimate *estimates);

#endif
