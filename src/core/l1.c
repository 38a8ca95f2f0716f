#include "core/l1.h"

#include <float.h>

#include "core/simd.h"

/* What the floats of a residual can lose, relative to its largest value. */
#define FLOAT_ERROR 4e-7F

VAMANA_VECTORISED double
vamana_l1_distance(const float *a, const float *b, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
		sum += fabs((double) a[i] - b[i]);
	return sum;
}

VAMANA_VECTORISED VamanaEstimate
vamana_l1_estimate(const VamanaLayout *layout, const float *difference, double unit,
				   const VamanaCode *code)
{
	const uint8_t *packed = (const uint8_t *) (code + 1);
	uint32_t bits = layout->code_bits;
	size_t bytes = vamana_code_bytes(layout);
	int mask = vamana_level_mask(layout);

	/* In these units nothing overflows. */
	double common = fmax(fmax(unit, code->scale), DBL_MIN);
	float query_unit = (float) (unit / common);
	float step = (float) (code->scale / common);
	float middle = 0.5F * (float) mask;
	float slack = 0.5F * step + FLOAT_ERROR * (query_unit + middle * step);
	float sum = 0;
	float least = 0;

	for (uint32_t shift = 0; shift < 8; shift += bits, difference += bytes)
#pragma omp simd reduction(+ : sum, least)
		for (size_t j = 0; j < bytes; j++)
		{
			float level = (float) (packed[j] >> shift & mask) - middle;
			float apart = fabsf(difference[j] * query_unit - level * step);

			sum += apart;
			least += (apart > slack ? apart : slack) - slack;
		}
	return (VamanaEstimate){sum * common, code->scale < FLT_MAX ? least * common : 0};
}
