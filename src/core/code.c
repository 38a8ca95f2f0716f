/*
 * Encoding and decoding points.  code.h specifies a code.
 */
#include "core/code.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"

VAMANA_VECTORISED double
vamana_rotated_difference(const VamanaRotation *rotation, const float *a, const float *b,
						  float *difference)
{
	uint32_t dims = rotation->layout.dims;
	float largest = 0;
	int exponent;
	double factor;

#pragma omp simd reduction(max : largest)
	for (uint32_t i = 0; i < dims; i++)
	{
		difference[i] = a[i] * 0.5F - b[i] * 0.5F;
		largest = fabsf(difference[i]) > largest ? fabsf(difference[i]) : largest;
	}
	memset(difference + dims, 0, (vamana_padded_dims(&rotation->layout) - dims) * sizeof(float));
	if (largest == 0)
		return 0;

	/* The factor for a denormal difference is itself too large for a float. */
	(void) frexpf(largest, &exponent);
	factor = ldexp(1, -exponent);
	for (uint32_t i = 0; i < dims; i++)
		difference[i] = (float) (difference[i] * factor);
	if (vamana_layout_rotates(&rotation->layout))
		vamana_rotate(rotation, difference);
	return 2 / factor;
}

/* Replace each value with its level, and return the sum of value * y. */
static inline double
quantise(uint32_t bits, float inverse_step, float *values, uint32_t count)
{
	float half = (float) (1U << (bits - 1));
	double product = 0;

	/* This is vamana_code_level(), in a form that compilers vectorise. */
#pragma omp simd reduction(+ : product)
	for (uint32_t i = 0; i < count; i++)
	{
		float level = floorf(values[i] * inverse_step);

		level = level > -half ? level : -half;
		level = level < half - 1 ? level : half - 1;
		product += (double) values[i] * (level + 0.5F);
		values[i] = level + half;
	}
	return product;
}

VAMANA_VECTORISED void
vamana_encode(const VamanaRotation *rotation, const float *point, const float *centre,
			  float *scratch, VamanaCode *code)
{
	const VamanaLayout *layout = &rotation->layout;
	uint32_t bits = layout->code_bits;
	uint32_t bytes = vamana_code_bytes(layout);
	uint32_t padded = vamana_padded_dims(layout);
	uint8_t *packed = (uint8_t *) (code + 1);
	double unit;
	double squares = 0;
	double product;
	float largest = 0;
	float step;

	code->radius = code->scale = 0;
	if (vamana_layout_is_exact(layout))
	{
		memcpy(packed, point, bytes);
		return;
	}

	unit = vamana_rotated_difference(rotation, point, centre, scratch);
#pragma omp simd reduction(+ : squares) reduction(max : largest)
	for (uint32_t i = 0; i < padded; i++)
	{
		squares += (double) scratch[i] * scratch[i];
		largest = fabsf(scratch[i]) > largest ? fabsf(scratch[i]) : largest;
	}
	step = unit == 0 ? 1 : vamana_code_step(layout, largest, (float) sqrt(squares / padded));
	product = quantise(bits, 1 / step, scratch, padded);
	if (unit != 0)
	{
		code->radius = (float) fmin(sqrt(squares) * unit, FLT_MAX);
		code->scale =
			(float) fmin((layout->metric == VAMANA_L1 ? step : squares / product) * unit, FLT_MAX);
	}

	memset(packed, 0, bytes);
	for (uint32_t shift = 0; shift < 8; shift += bits, scratch += bytes)
		for (size_t j = 0; j < bytes; j++)
			packed[j] |= (uint8_t) ((int) scratch[j] << shift);
}

VAMANA_VECTORISED void
vamana_unpack(const VamanaLayout *layout, const VamanaCode *code, float *levels)
{
	uint32_t bits = layout->code_bits;
	uint32_t bytes = vamana_code_bytes(layout);
	const uint8_t *packed = (const uint8_t *) (code + 1);
	int mask = vamana_level_mask(layout);

	for (uint32_t shift = 0; shift < 8; shift += bits, levels += bytes)
		for (size_t j = 0; j < bytes; j++)
			levels[j] = (float) (packed[j] >> shift & mask) - 0.5F * (float) mask;
}

VAMANA_VECTORISED void
vamana_decode(const VamanaRotation *rotation, const VamanaCode *code, const float *centre,
			  float *scratch, float *point)
{
	const VamanaLayout *layout = &rotation->layout;
	uint32_t dims = layout->dims;
	float scale = code->scale;

	if (vamana_layout_is_exact(layout))
	{
		memcpy(point, code + 1, vamana_code_bytes(layout));
		return;
	}
	vamana_unpack(layout, code, scratch);
	if (vamana_layout_rotates(layout))
		vamana_rotate_back(rotation, scratch);

		/* The code's error can carry a huge value out of range. */
#pragma omp simd
	for (uint32_t i = 0; i < dims; i++)
	{
		float value = centre[i] + scale * scratch[i];

		value = value > -FLT_MAX ? value : -FLT_MAX;
		point[i] = value < FLT_MAX ? value : FLT_MAX;
	}
}
