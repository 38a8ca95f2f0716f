#include "core/packed.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"

/* The largest value is scaled to just under 2 to this power, which rounding cannot overflow. */
#define TOP_EXPONENT 15

/* The bits of floats: of the least normal half, and of the difference of the exponents' biases. */
#define LEAST_HALF 0x38800000U
#define BIAS 0x38000000U
#define DROPPED_BITS 13

/* A sum of squares in floats may be short by this share, and by the squares that underflow. */
#define LENGTH_SHARE 0x1p-9F
#define LENGTH_UNDERFLOW 0x1p-60F

/* The magnitudes of finite floats order as their bits do. */
VAMANA_WIDELY_VECTORISED static uint32_t
largest_magnitude(const float *vector, uint32_t dims, uint32_t largest)
{
	for (uint32_t i = 0; i < dims; i++)
	{
		uint32_t bits;

		memcpy(&bits, &vector[i], sizeof(bits));
		bits &= INT32_MAX;
		largest = bits > largest ? bits : largest;
	}
	return largest;
}

/*
 * Round a scaled vector to halves, and raise the header's figures to the squares of its own.  What
 * would be subnormal becomes zero, since tensor cores add such products less precisely.
 */
VAMANA_WIDELY_VECTORISED static void
round_vector(const float *vector, uint32_t dims, float scale, uint16_t *halves,
			 VamanaPacked *squares)
{
	float length = 0;
	float error = 0;

#pragma omp simd reduction(+ : length, error)
	for (uint32_t i = 0; i < dims; i++)
	{
		union
		{
			float value;
			uint32_t bits;
		} exact = {fabsf(vector[i] * scale)}, rounded, original = {vector[i]};
		uint32_t nearest = (exact.bits + (1U << (DROPPED_BITS - 1))) >> DROPPED_BITS;
		uint32_t kept = -(uint32_t) (exact.bits >= LEAST_HALF);

		rounded.bits = nearest << DROPPED_BITS & kept;
		halves[i] = ((original.bits >> 16 & 0x8000) | (nearest - (BIAS >> DROPPED_BITS))) & kept;
		length += rounded.value * rounded.value;
		error += (exact.value - rounded.value) * (exact.value - rounded.value);
	}
	squares->longest = length > squares->longest ? length : squares->longest;
	squares->error = error > squares->error ? error : squares->error;
}

static int
choose_exponent(const VamanaTokens *tokens, float *scratch)
{
	uint32_t bits = 0;
	float largest;
	int exponent;

	for (uint32_t i = 0; i < tokens->count; i++)
		bits = largest_magnitude(vamana_token(tokens, i, scratch), tokens->dims, bits);
	memcpy(&largest, &bits, sizeof(largest));
	(void) frexpf(largest, &exponent);
	exponent -= TOP_EXPONENT;

	/* The scale must itself be a float. */
	return exponent > FLT_MIN_EXP ? exponent : FLT_MIN_EXP;
}

void
vamana_pack(const VamanaTokens *tokens, VamanaPacked *packed, float *scratch)
{
	uint32_t dims = tokens->dims;
	uint32_t depth = vamana_packed_depth(dims);
	uint16_t *halves = (uint16_t *) (packed + 1);
	float scale;

	*packed = (VamanaPacked){.count = tokens->count, .exponent = choose_exponent(tokens, scratch)};
	scale = ldexpf(1, -packed->exponent);
	for (uint32_t i = 0; i < tokens->count; i++, halves += depth)
	{
		round_vector(vamana_token(tokens, i, scratch), dims, scale, halves, packed);
		memset(halves + dims, 0, (depth - dims) * sizeof(*halves));
	}
	packed->error = sqrtf(packed->error) * (1 + LENGTH_SHARE) + LENGTH_UNDERFLOW;
	packed->longest = sqrtf(packed->longest) * (1 + LENGTH_SHARE) + packed->error;
}
