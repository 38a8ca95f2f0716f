/*
 * The first centre: the mean of a sample's distinct points, less any outliers.
 */
#include <stdlib.h>

#include "engine/graph/phases.h"

/*
 * A point is an outlier if its squared distance from the medians is this many times that within
 * which nine in ten stay.  With outliers, the mean could be little more than a scaled copy of one
 * row.
 */
#define OUTLIER_SQUARES 64

typedef struct Sampled
{
	const float *point;
	uint64_t digest;
	double squares;
} Sampled;

static int
compare_digests(const void *a, const void *b)
{
	uint64_t x = ((const Sampled *) a)->digest;
	uint64_t y = ((const Sampled *) b)->digest;

	return (x > y) - (x < y);
}

/* List the distinct points, in an order that does not depend on theirs.  Returns their number. */
static uint32_t
list_distinct(const VamanaLayout *layout, const float *points, uint32_t count, Sampled *sample)
{
	uint32_t distinct = 0;

	for (size_t i = 0; i < count; i++)
	{
		sample[i].point = points + i * vamana_row_floats(layout);
		sample[i].digest = vamana_point_digest(layout, sample[i].point, 1);
	}
	qsort(sample, count, sizeof(Sampled), compare_digests);
	for (uint32_t i = 0; i < count; i++)
		if (distinct == 0 || sample[i].digest != sample[distinct - 1].digest)
			sample[distinct++] = sample[i];
	return VAMANA_MIN(distinct, VAMANA_SAMPLE_POINTS);
}

void
vamana_find_medians(const float *const *points, uint32_t count, uint32_t dims, float *medians)
{
	double column[VAMANA_MEDIAN_SAMPLES] = {0};

	for (uint32_t i = 0; i < dims; i++)
	{
		for (uint32_t j = 0; j < count; j++)
			vamana_insert_sorted(column, j, points[j][i]);
		medians[i] = (float) column[count / 2];
	}
}

/* Returns how many points are left.  `medians` is scratch for one point. */
static uint32_t
drop_outliers(uint32_t dims, Sampled *sample, uint32_t count, float *medians)
{
	uint32_t few = VAMANA_MIN(count, VAMANA_MEDIAN_SAMPLES);
	const float *points[VAMANA_MEDIAN_SAMPLES] = {0};
	double sorted[VAMANA_SAMPLE_POINTS] = {0};
	uint32_t kept = 0;

	for (uint32_t j = 0; j < few; j++)
		points[j] = sample[j].point;
	vamana_find_medians(points, few, dims, medians);
	for (uint32_t j = 0; j < count; j++)
	{
		sample[j].squares = vamana_point_distance(sample[j].point, medians, dims);
		vamana_insert_sorted(sorted, j, sample[j].squares);
	}
	for (uint32_t j = 0; j < count; j++)
		if (sample[j].squares <= OUTLIER_SQUARES * sorted[(count - 1) * 9 / 10])
			sample[kept++] = sample[j];
	return kept;
}

static void
average(uint32_t dims, const Sampled *sample, uint32_t count, float *mean)
{
	double sums[VAMANA_MAX_DIMS] = {0};

	for (uint32_t j = 0; j < count && count >= VAMANA_LEAST_CENTRE_POINTS; j++)
	{
		double weight = vamana_centre_weight(j, count);

		for (uint32_t i = 0; i < dims; i++)
			sums[i] += weight * sample[j].point[i];
	}
	for (uint32_t i = 0; i < dims; i++)
		mean[i] = (float) (sums[i] / count);
}

float *
vamana_sample_mean(const VamanaLayout *layout, const float *points, uint32_t count)
{
	float *mean = calloc(vamana_point_floats(layout), sizeof(float));
	Sampled *sample;

	if (!mean || count == 0 || vamana_layout_is_exact(layout))
		return mean;
	sample = malloc(count * sizeof(Sampled));
	if (!sample)
	{
		free(mean);
		return NULL;
	}
	count = list_distinct(layout, points, count, sample);
	count = drop_outliers(layout->dims, sample, count, mean);
	average(layout->dims, sample, count, mean);
	free(sample);
	return mean;
}
