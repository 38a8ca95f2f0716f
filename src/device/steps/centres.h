/*
 * Steps that choose further centres from which RaBitQ takes residuals: a local mean for each
 * cluster whose codes would otherwise be too coarse.
 */
#ifndef VAMANA_DEVICE_STEPS_CENTRES_H
#define VAMANA_DEVICE_STEPS_CENTRES_H

#include "device/steps/codes.h"
#include "device/steps/near.h"

typedef struct VamanaCentres
{
	VamanaSource source; /* which has exact points */
	VamanaNear near;
	float *values;		  /* [centres][dims] the first is the mean of all */
	uint32_t *centres;	  /* [vertices] each one's centre */
	uint32_t *recoded;	  /* for each exact point, the slot of a row that is to be coded again */
	double *radii;		  /* [vertices] squared distance to the centre */
	double *coarse_radii; /* [vertices] the squared radius beyond which a code is coarse */
	uint32_t *clusters;	  /* [vertices] a union-find forest; a parent has the lower number */
	uint32_t *seeds;	  /* [vertices] for a root, its cluster's first coarsely coded vertex */
	uint32_t *marks;	  /* [vertices + 1] 1 for a root that gets a centre; then prefix sums */
	float coarse_ratio;
	uint32_t count; /* of centres so far */
} VamanaCentres;

VAMANA_INLINE const float *
vertex_point(const VamanaCentres *centres, uint32_t vertex)
{
	return vamana_point(&centres->source.exact, centres->source.places[vertex]);
}

VAMANA_INLINE double
vertex_distance(const VamanaCentres *centres, uint32_t vertex, const float *other)
{
	const float *point = vertex_point(centres, vertex);
	double sum = 0;

	VAMANA_SUMS(sum)
	for (size_t i = VAMANA_LANE; i < centres->source.layout.dims; i += VAMANA_LANES)
		sum += ((double) point[i] - other[i]) * ((double) point[i] - other[i]);
	return vamana_lane_sum(sum);
}

/*
 * Find a vertex's squared distance from the mean, and the radius beyond which its code is too
 * coarse to order its neighbours.  Later centres only shrink the radius, so the loop stops at the
 * first neighbour that is far enough away.
 */
VAMANA_INLINE void
step_measure_vertex(const VamanaCentres *centres, uint32_t vertex)
{
	const uint32_t *group = vamana_near_group(&centres->near, vertex);
	double factor = (double) centres->coarse_ratio * centres->coarse_ratio;
	double radius = vertex_distance(centres, vertex, centres->values);
	double coarse_radius = group[VAMANA_NEAR - 1] == VAMANA_NONE ? radius : 0;

	for (uint32_t i = VAMANA_NEAR; i-- > 0 && coarse_radius < radius;)
		coarse_radius =
			fmax(coarse_radius,
				 factor * vertex_distance(centres, vertex, vertex_point(centres, group[i] / 2)));
	if (VAMANA_LANE != 0)
		return;
	centres->radii[vertex] = radius;
	centres->coarse_radii[vertex] = coarse_radius;
}

VAMANA_INLINE void
step_start_cluster(const VamanaCentres *centres, uint32_t vertex)
{
	centres->clusters[vertex] = vertex;
	centres->seeds[vertex] = VAMANA_NONE;
}

VAMANA_INLINE uint32_t
cluster_root(uint32_t *clusters, uint32_t vertex)
{
	uint32_t parent;

	while ((parent = vamana_load_relaxed(&clusters[vertex])) != vertex)
	{
		uint32_t above = vamana_load_relaxed(&clusters[parent]);

		if (above != parent)
			vamana_atomic_min32(&clusters[vertex], above);
		vertex = above;
	}
	return vertex;
}

VAMANA_INLINE bool
is_coarse(const VamanaCentres *centres, uint32_t vertex)
{
	return centres->radii[vertex] > centres->coarse_radii[vertex];
}

/* Put a coarsely coded vertex in one cluster with those neighbours that share its centre. */
VAMANA_INLINE void
step_unite_coarse(const VamanaCentres *centres, uint32_t vertex)
{
	const uint32_t *group = vamana_near_group(&centres->near, vertex);

	if (!is_coarse(centres, vertex))
		return;
	for (uint32_t i = 0; i < VAMANA_NEAR; i++)
	{
		uint32_t a = vertex;
		uint32_t b = group[i] / 2;

		if (centres->centres[a] != centres->centres[b])
			continue;
		do
		{
			a = cluster_root(centres->clusters, a);
			b = cluster_root(centres->clusters, b);
		} while (a != b && !vamana_atomic_replace(&centres->clusters[VAMANA_MAX(a, b)],
												  VAMANA_MAX(a, b), VAMANA_MIN(a, b)));
	}
}

/*
 * Point a vertex straight at its cluster's root, mark that root if it is another vertex, and note
 * the cluster's first coarsely coded vertex.  The marks start as zeros.
 */
VAMANA_INLINE void
step_mark_cluster(const VamanaCentres *centres, uint32_t vertex)
{
	uint32_t root = cluster_root(centres->clusters, vertex);

	if (is_coarse(centres, vertex))
		vamana_atomic_min32(&centres->seeds[root], vertex);
	if (root == vertex)
		return;
	vamana_atomic_min32(&centres->clusters[vertex], root);
	if (vamana_load_relaxed(&centres->marks[root]) == 0)
		(void) vamana_atomic_replace(&centres->marks[root], 0U, 1U);
}

/* The centre that this round gives to root's cluster, or NULL if root is not marked for one. */
VAMANA_INLINE float *
new_centre(const VamanaCentres *centres, uint32_t root)
{
	if (centres->marks[root] == centres->marks[root + 1])
		return NULL;
	return centres->values +
		   (size_t) (centres->count + centres->marks[root]) * centres->source.layout.dims;
}

/* Make a cluster's centre: the mean of its first coarsely coded vertex and of its neighbours. */
VAMANA_INLINE void
step_average_cluster(const VamanaCentres *centres, uint32_t root)
{
	float *centre = new_centre(centres, root);
	const float *points[VAMANA_NEAR + 1];

	if (centre == NULL)
		return;
	points[VAMANA_NEAR] = vertex_point(centres, centres->seeds[root]);
	for (uint32_t j = 0; j < VAMANA_NEAR; j++)
		points[j] =
			vertex_point(centres, vamana_near_group(&centres->near, centres->seeds[root])[j] / 2);
	for (size_t i = VAMANA_LANE; i < centres->source.layout.dims; i += VAMANA_LANES)
	{
		double sum = 0;

		for (uint32_t j = 0; j <= VAMANA_NEAR; j++)
			sum += vamana_centre_weight(j, VAMANA_NEAR + 1) * points[j][i];
		centre[i] = (float) (sum / (VAMANA_NEAR + 1));
	}
}

/* Give a vertex its cluster's new centre, unless its present centre is nearer. */
VAMANA_INLINE void
step_adopt_centre(const VamanaCentres *centres, uint32_t vertex)
{
	uint32_t root = centres->clusters[vertex];
	const float *centre = new_centre(centres, root);
	double radius;

	if (centre == NULL)
		return;
	radius = vertex_distance(centres, vertex, centre);
	if (VAMANA_LANE != 0 || radius > centres->radii[vertex])
		return;
	centres->radii[vertex] = radius;
	centres->centres[vertex] = centres->count + centres->marks[root];
}

/* List a vertex that has left the mean, and give its row the new centre. */
VAMANA_INLINE void
step_recentre_row(const VamanaCentres *centres, uint32_t vertex)
{
	if (centres->centres[vertex] == 0)
		return;
	vamana_vertex_row(&centres->source, vertex)->code.centre = centres->centres[vertex];
	centres->recoded[centres->source.places[vertex]] = centres->source.slots[vertex];
}

#endif
