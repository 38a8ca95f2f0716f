#include "core/token_code.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"

#define SIGN_WORDS (VAMANA_MAX_TOKEN_BITS / 64)
#define SUMS 8

/* An entry that is nearly at right angles to a member has a huge error even with this cosine. */
#define LEAST_COSINE 0.05F

_Static_assert(sizeof(VamanaTokenCode) == VAMANA_TOKEN_HEADER_BYTES, "layout.h has the size");

/*
 * Flipping signs doubles the time of encoding, and pays only if the mean is this share of the
 * longest vector.  A sign may be flipped if its value is below a share of the mean magnitude.
 */
#define NARROW_COSINE 0.7F
#define FLIPPED_SHARE 0.3F

typedef struct Residual
{
	uint64_t signs[SIGN_WORDS];
	float length;
	float axial; /* its product with the axis */
	uint32_t entry;
	uint32_t apart; /* the Hamming distance from that entry's first member */
} Residual;

/* An entry's members. */
typedef struct Cluster
{
	uint32_t members;
	float longest;
	float squares; /* the sum of |r|^2 */
	float cosines; /* with the entry's signs, each times |r|^2 */
	float scale;
	float axial; /* the product of the signs with the axis */
} Cluster;

typedef struct Encoder
{
	uint32_t dims;
	uint32_t bits;
	uint32_t count;
	bool is_narrow; /* signs are to be flipped */
	Residual *residuals;
	float *values;	   /* [count][dims] */
	float *sums;	   /* [count][bits] by entry; at last, their signs as 1 and -1 */
	float *axis;	   /* [dims] of unit length, or zero */
	Cluster *clusters; /* [count] by entry */
} Encoder;

void
vamana_token_rotation_init(VamanaRotation *rotation, const VamanaLayout *layout)
{
	vamana_rotation_init(rotation, &(VamanaLayout){.seed = layout->seed,
												   .metric = VAMANA_L2,
												   .dims = vamana_rotated_dims(layout),
												   .code_bits = 8});
}

VAMANA_VECTORISED float
vamana_tokens_rotate(const VamanaLayout *layout, const VamanaTokens *tokens, float *rotated)
{
	size_t dims = vamana_rotated_dims(layout);
	size_t values = dims * tokens->count;
	VamanaRotation rotation;
	float largest = FLT_MIN;
	double inverse;

	for (uint32_t t = 0; t < tokens->count; t++)
	{
		float *row = rotated + t * dims;

		memmove(row, vamana_token(tokens, t, row), tokens->dims * sizeof(float));
		memset(row + tokens->dims, 0, (dims - tokens->dims) * sizeof(float));
	}
#pragma omp simd reduction(max : largest)
	for (size_t i = 0; i < values; i++)
		largest = fabsf(rotated[i]) > largest ? fabsf(rotated[i]) : largest;
	inverse = 1.0 / largest;
	for (size_t i = 0; i < values; i++)
		rotated[i] = (float) (rotated[i] * inverse);
	vamana_token_rotation_init(&rotation, layout);
	for (size_t i = 0; i < values; i += dims)
		vamana_rotate(&rotation, rotated + i);
	return largest;
}

/* The order of the sum is fixed, so that a row has the same code on every processor. */
static inline float
product(const float *a, const float *b, size_t count)
{
	float sums[SUMS] = {0};

	for (size_t first = 0; first < count; first += SUMS)
#pragma omp simd
		for (size_t i = 0; i < SUMS; i++)
			sums[i] += a[first + i] * b[first + i];
	return ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
		   ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

VAMANA_VECTORISED static void
hash_tokens(const VamanaLayout *layout, const VamanaTokens *tokens, VamanaTokenCode *code)
{
	size_t bytes = tokens->dims * (tokens->is_half ? sizeof(uint16_t) : sizeof(float));
	uint64_t hash = layout->seed;

	for (size_t t = 0; t < tokens->count; t++)
	{
		const char *values = tokens->values + t * tokens->stride;
		uint64_t word = 0;
		uint64_t sum;

		memcpy(&word, values + bytes / 8 * 8, bytes % 8);
		sum = vamana_hash(0, word);
		for (size_t at = 0; at < bytes / 8; at++)
		{
			memcpy(&word, values + 8 * at, 8);
			sum += vamana_hash(at + 1, word);
		}
		hash = vamana_hash(hash, sum);
	}
	memcpy(code->hash, &hash, sizeof(hash));
}

VAMANA_VECTORISED void
vamana_token_encode_mean(const VamanaLayout *layout, const float *rotated, uint32_t count,
						 VamanaTokenCode *code)
{
	size_t dims = vamana_rotated_dims(layout);
	float sum[VAMANA_MAX_TOKEN_DIMS];
	float largest = FLT_EPSILON;

	memset(sum, 0, dims * sizeof(float));
	for (size_t t = 0; t < count; t++)
		for (size_t i = 0; i < dims; i++)
			sum[i] += rotated[t * dims + i];
	for (size_t i = 0; i < dims; i++)
		largest = fabsf(sum[i]) > largest ? fabsf(sum[i]) : largest;
	for (size_t i = 0; i < dims; i++)
		vamana_token_mean(code)[i] = (int8_t) nearbyintf(sum[i] * (INT8_MAX / largest));
	code->mean_step = largest / INT8_MAX / (float) count;
}

static inline void
take_signs(const float *values, uint32_t bits, uint8_t *signs)
{
	for (size_t byte = 0; byte < bits / 8; byte++)
	{
		uint32_t some = 0;

		for (uint32_t bit = 0; bit < 8; bit++)
			some |= (uint32_t) (values[8 * byte + bit] > 0) << bit;
		signs[byte] = (uint8_t) some;
	}
}

VAMANA_VECTORISED static void
take_residuals(Encoder *encoder, VamanaTokenCode *code)
{
	const int8_t *mean = vamana_token_mean(code);
	size_t dims = encoder->dims;
	float step = code->mean_step;
	float *restrict axis = encoder->axis;
	float length;

	for (size_t i = 0; i < dims; i++)
		axis[i] = mean[i];
	length = fmaxf(sqrtf(product(axis, axis, dims)), 1);
	for (size_t i = 0; i < dims; i++)
		axis[i] /= length;
	for (uint32_t t = 0; t < encoder->count; t++)
	{
		float *restrict values = encoder->values + t * dims;

		code->longest = fmaxf(code->longest, sqrtf(product(values, values, dims)));
		for (size_t i = 0; i < dims; i++)
			values[i] -= step * (float) mean[i];
		encoder->residuals[t] = (Residual){.length = sqrtf(product(values, values, dims)),
										   .axial = product(values, axis, dims),
										   .entry = t};
	}
	encoder->is_narrow = step * length > NARROW_COSINE * code->longest;
}

/*
 * Put the vectors in at most so many clusters, and return their number.  This is a farthest-first
 * traversal by Hamming distance, so a vector that is unlike the others keeps an entry to itself.
 */
VAMANA_VECTORISED static uint32_t
cluster(const Encoder *encoder, uint32_t most)
{
	Residual *all = encoder->residuals;
	uint32_t farthest = 0;
	uint32_t entries = 0;

	for (size_t t = 0; t < encoder->count; t++)
	{
		take_signs(encoder->values + t * encoder->dims, encoder->bits, (uint8_t *) all[t].signs);
		all[t].apart = UINT32_MAX;
	}
	for (; entries < most && all[farthest].apart > 0; entries++)
	{
		Residual first = all[farthest];

		farthest = 0;
		for (uint32_t t = 0; t < encoder->count; t++)
		{
			uint32_t apart = 0;

			for (size_t word = 0; word < SIGN_WORDS; word++)
				apart += __builtin_popcountll(first.signs[word] ^ all[t].signs[word]);
			if (apart < all[t].apart)
			{
				all[t].apart = apart;
				all[t].entry = entries;
			}
			if (all[t].apart > all[farthest].apart)
				farthest = t;
		}
	}
	return entries;
}

/*
 * Turn values into signs, and return their product with the axis.  That is brought near to `wanted`
 * times their product with the values.
 */
static inline float
quantise(const Encoder *encoder, float *restrict values, float wanted)
{
	const float *axis = encoder->axis;
	size_t bits = encoder->bits;
	float signs[VAMANA_MAX_TOKEN_BITS] = {0};
	uint8_t weak[VAMANA_MAX_TOKEN_BITS] = {0};
	size_t weak_count = 0;
	float magnitudes;
	float limit;
	float axial;

	for (size_t i = 0; i < bits; i++)
		signs[i] = values[i] > 0 ? 1 : -1;
	magnitudes = product(signs, values, bits);
	axial = product(signs, axis, bits);
	wanted *= magnitudes;
	limit = FLIPPED_SHARE * magnitudes / (float) bits;
	for (size_t i = 0; encoder->is_narrow && i < bits; i++)
	{
		weak[weak_count] = (uint8_t) i;
		weak_count += fabsf(values[i]) < limit;
	}
	for (size_t i = 0; i < weak_count; i++)
	{
		float flipped = axial - 2 * signs[weak[i]] * axis[weak[i]];

		if (fabsf(flipped - wanted) < fabsf(axial - wanted))
		{
			signs[weak[i]] = -signs[weak[i]];
			axial = flipped;
		}
	}
	memcpy(values, signs, bits * sizeof(float));
	return axial;
}

/* For each member, <axis, y> should be <axis, r> <r, y> / |r|^2. */
VAMANA_VECTORISED static void
choose_signs(const Encoder *encoder, uint32_t entries)
{
	size_t bits = encoder->bits;
	float *restrict sums = encoder->sums;
	Cluster *clusters = encoder->clusters;

	memset(sums, 0, entries * bits * sizeof(float));
	memset(clusters, 0, entries * sizeof(Cluster));
	for (size_t t = 0; t < encoder->count; t++)
	{
		Residual residual = encoder->residuals[t];
		Cluster *own = &clusters[residual.entry];

		own->longest = fmaxf(own->longest, residual.length);
		own->squares += residual.length * residual.length;
		own->axial += residual.axial;
		own->members++;
		for (size_t i = 0, first = residual.entry * bits; i < bits; i++)
			sums[first + i] += encoder->values[t * encoder->dims + i];
	}
	for (size_t i = 0; i < entries; i++)
		clusters[i].axial = quantise(
			encoder, sums + i * bits,
			clusters[i].axial / fmaxf(clusters[i].squares * (float) clusters[i].members, FLT_MIN));
}

/*
 * An entry's error lies at right angles to the residual, and is spread over all the dimensions.
 * The code has a mean of these errors, weighted by their squares so that a few large ones prevail.
 */
VAMANA_VECTORISED static void
choose_scales(const Encoder *encoder, VamanaTokenCode *code)
{
	size_t bits = encoder->bits;
	float norm = sqrtf((float) bits);
	float largest = FLT_MIN * VAMANA_SCALE_LEVELS;
	double variances = DBL_MIN;
	double weighted = 0;

	for (size_t t = 0; t < encoder->count; t++)
	{
		Residual residual = encoder->residuals[t];
		Cluster *own = &encoder->clusters[residual.entry];
		float along = product(encoder->values + t * encoder->dims,
							  encoder->sums + residual.entry * bits, bits);
		float cosine = fminf(fmaxf(along / (norm * residual.length), LEAST_COSINE), 1);
		double reach = residual.length / cosine;
		double variance = reach * reach * (1 - cosine * cosine) / encoder->dims;

		own->cosines += cosine * residual.length * residual.length;
		variances += variance;
		weighted += variance * variance;
	}
	for (Cluster *each = encoder->clusters; each < encoder->clusters + code->count; each++)
	{
		each->scale = each->longest / norm * (each->squares / fmaxf(each->cosines, FLT_MIN));
		largest = fmaxf(largest, each->scale);
	}
	code->error = (float) sqrt(weighted / variances);
	code->scale_step = largest / VAMANA_SCALE_LEVELS;
}

/* This error is known for each vector.  The worst shortfall counts as two standard errors. */
static void
measure_axial_error(const Encoder *encoder, VamanaTokenCode *code)
{
	for (const Residual *each = encoder->residuals; each < encoder->residuals + encoder->count;
		 each++)
	{
		const Cluster *own = &encoder->clusters[each->entry];

		code->axial_error = fmaxf(code->axial_error, (each->axial - own->scale * own->axial) / 2);
	}
}

size_t
vamana_token_scratch_bytes(const VamanaLayout *layout, uint32_t count)
{
	return count * (sizeof(Residual) + sizeof(Cluster) +
					(vamana_rotated_dims(layout) + vamana_token_bits(layout)) * sizeof(float)) +
		   vamana_rotated_dims(layout) * sizeof(float);
}

void
vamana_token_encode(const VamanaLayout *layout, const VamanaTokens *tokens, void *scratch,
					VamanaTokenCode *code)
{
	Encoder encoder = {vamana_rotated_dims(layout), vamana_token_bits(layout), tokens->count,
					   .residuals = scratch};
	uint8_t *entry = vamana_token_entries(layout, code);
	uint32_t room = vamana_code_tokens(layout);

	memset(code, 0, vamana_code_bytes(layout));
	if (tokens->count == 0)
		return;
	encoder.values = (float *) (encoder.residuals + tokens->count);
	encoder.sums = encoder.values + (size_t) tokens->count * encoder.dims;
	encoder.axis = encoder.sums + (size_t) tokens->count * encoder.bits;
	encoder.clusters = (Cluster *) (encoder.axis + encoder.dims);

	hash_tokens(layout, tokens, code);
	code->unit = vamana_tokens_rotate(layout, tokens, encoder.values);
	vamana_token_encode_mean(layout, encoder.values, tokens->count, code);
	take_residuals(&encoder, code);
	code->count = tokens->count > room ? cluster(&encoder, room) : tokens->count;
	choose_signs(&encoder, code->count);
	choose_scales(&encoder, code);
	measure_axial_error(&encoder, code);
	for (size_t i = 0; i < code->count; i++, entry += vamana_token_entry_bytes(layout))
	{
		entry[0] = (uint8_t) nearbyintf(encoder.clusters[i].scale / code->scale_step);
		take_signs(encoder.sums + i * encoder.bits, encoder.bits, entry + 1);
	}
}

float
vamana_token_length(const VamanaTokenCode *code)
{
	return code->count == 0
			   ? 0
			   : (float) fmin(fmax((double) code->unit * code->longest, FLT_MIN), FLT_MAX);
}

VAMANA_VECTORISED double
vamana_token_point_distance(const VamanaLayout *layout, const VamanaTokenCode *a,
							const VamanaTokenCode *b)
{
	double own = vamana_mean_product(layout, a, a);
	double other = vamana_mean_product(layout, b, b);

	/* A mean of zero lies at the origin. */
	if (own == 0 || other == 0)
		return own != other;
	return 2 - 2 * vamana_mean_product(layout, a, b) / sqrt(own * other);
}

bool
vamana_token_code_is_sound(const VamanaLayout *layout, const VamanaTokenCode *code)
{
	const float floats[] = {code->unit,		  code->longest, code->mean_step,
							code->scale_step, code->error,	 code->axial_error};
	bool is_sound = code->count > 0 && code->count <= vamana_code_tokens(layout);

	for (size_t i = 0; i < sizeof(floats) / sizeof(*floats); i++)
		is_sound &= floats[i] >= 0 && floats[i] <= FLT_MAX;
	return is_sound;
}
