#include "core/space.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"

VAMANA_VECTORISED double
vamana_squared_length(const float *value, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
		sum += (double) value[i] * value[i];
	return sum;
}

bool
vamana_place(const VamanaLayout *layout, const float *value, float *point, float *length)
{
	double norm;
	double inverse;

	if (layout->metric == VAMANA_L2)
	{
		memmove(point, value, layout->dims * sizeof(float));
		*length = 1;
		return true;
	}

	norm = sqrt(vamana_squared_length(value, layout->dims));
	if (norm == 0)
		return false;
	inverse = 1 / norm;
	for (uint32_t i = 0; i < layout->dims; i++)
		point[i] = (float) (value[i] * inverse);
	*length = (float) fmin(norm, FLT_MAX);
	return true;
}

VAMANA_VECTORISED double
vamana_point_distance(const float *a, const float *b, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
	{
		double difference = (double) a[i] - b[i];

		sum += difference * difference;
	}
	return sum;
}
