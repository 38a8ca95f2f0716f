/*
 * Steps that take rows as they arrive, and that give back the points which their codes stand for.
 */
#ifndef VAMANA_DEVICE_STEPS_CODES_H
#define VAMANA_DEVICE_STEPS_CODES_H

#include "core/space.h"
#include "core/sparse.h"
#include "core/token_code.h"
#include "device/jobs.h"

/* vamana_point_digest(), for every lane of a wide step. */
VAMANA_INLINE uint64_t
vamana_lane_digest(const VamanaLayout *layout, const uint32_t *words, float length)
{
	uint64_t count = vamana_point_floats(layout);
	uint64_t sum = 0;

	for (uint64_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		sum += vamana_digest_term(layout, i, words[i]);
	return vamana_digest_of_sum(vamana_lane_sum(sum), vamana_float_bits(length));
}

/* A batch of rows that has arrived, and the buffer in which it is coded. */
typedef struct VamanaArrival
{
	VamanaEncode encode;
	VamanaRowTag *tags;
	uint32_t *slots; /* the encode's, in which each point has the row of its own number */
} VamanaArrival;

/* Write all of a row but its code. */
VAMANA_INLINE void
step_describe_row(const VamanaArrival *arrival, uint32_t item)
{
	const VamanaLayout *layout = &arrival->encode.layout;
	const uint32_t *words = vamana_point_words(&arrival->encode.points, item);
	VamanaRowTag tag = arrival->tags[item];
	VamanaNode *row = vamana_coded_row(&arrival->encode.codes, item);
	uint64_t digest = vamana_lane_digest(layout, words, tag.length);

	if (VAMANA_LANE != 0)
		return;
	for (uint32_t i = 0; i < layout->filter_bytes / sizeof(uint32_t); i++)
		((uint32_t *) vamana_node_filters(layout, row))[i] = words[vamana_point_floats(layout) + i];
	vamana_node_set_row(row, tag.row);
	row->flags = vamana_live_flags(VAMANA_MIN(tag.top_level, (uint32_t) VAMANA_MAX_LEVEL));
	row->edge_count = 0;
	row->version = (uint32_t) digest;
	row->next = (uint32_t) (digest >> 32);
	row->code.centre = vamana_layout_is_exact(layout) ? VAMANA_NONE : 0;
	row->code.length = tag.length;
	arrival->slots[item] = item;
}

/*
 * Near copies can have the same code, and a prune keeps no edges among equal points.  So each value
 * of a decoded point is moved at random, by up to this share of its root mean square.
 */
#define VAMANA_DITHER 0.01F

/* The vertices of a graph, and where their points come from. */
typedef struct VamanaSource
{
	VamanaLayout layout;
	VamanaCodes codes;
	const uint32_t *slots;	/* [count] each vertex's row */
	VamanaPoints exact;		/* if it has no values, the codes stand for the points */
	const uint32_t *places; /* [count] each vertex's exact point */
	uint32_t count;
} VamanaSource;

VAMANA_INLINE VamanaNode *
vamana_vertex_row(const VamanaSource *source, uint32_t vertex)
{
	return vamana_coded_row(&source->codes, source->slots[vertex]);
}

/*
 * A sparse code is decoded to this many floats, which leaves a working row room for the height.
 * Each term is spread over several of them, so that no two terms are much alike.
 */
#define VAMANA_HASHED_DIMS 255
#define VAMANA_TERM_SPREAD 4

/* The floats of a decoded point. */
VAMANA_INLINE uint32_t
vamana_decoded_floats(const VamanaLayout *layout)
{
	if (vamana_layout_is_sparse(layout))
		return VAMANA_HASHED_DIMS;
	if (layout->metric == VAMANA_MAXSIM)
		return vamana_rotated_dims(layout);
	return vamana_layout_is_exact(layout) ? vamana_point_floats(layout)
										  : vamana_padded_dims(layout);
}

VAMANA_INLINE float
clamped(float value, float bound)
{
	return VAMANA_MAX(-bound, VAMANA_MIN(value, bound));
}

/*
 * Add a sparse code's terms to hashed coordinates, with hashed signs, which keeps distances right
 * on average.  Each lane writes only its own coordinates.  Weights are clamped so that no sum
 * overflows.
 */
VAMANA_INLINE void
hash_terms(const VamanaLayout *layout, const VamanaSparseCode *code, float *point)
{
	uint32_t count = vamana_sparse_count(layout, code);
	double unit = 1 / (sqrt((double) VAMANA_TERM_SPREAD) *
					   (vamana_metric_is_of_directions(layout->metric) ? code->kept_length : 1));

	for (uint32_t i = VAMANA_LANE; i < VAMANA_HASHED_DIMS; i += VAMANA_LANES)
		point[i] = 0;
	for (uint32_t at = 0; at < count; at++)
	{
		uint64_t bits = vamana_hash(layout->seed, vamana_sparse_terms(layout, code)[at]);
		float weight =
			clamped((float) (vamana_level_weight(vamana_sparse_levels(code)[at], 1) * unit),
					FLT_MAX / (2 * VAMANA_TERM_SPREAD * VAMANA_MAX_CODE_TERMS));

		for (int copy = 0; copy < VAMANA_TERM_SPREAD; copy++, bits >>= 16)
		{
			uint32_t i = ((uint32_t) bits & UINT16_MAX) * VAMANA_HASHED_DIMS >> 16;

			if (i % VAMANA_LANES == VAMANA_LANE)
				point[i] += bits & 1 ? weight : -weight;
		}
	}
}

/* A random number between -2^31 and 2^31. */
VAMANA_INLINE float
dither_of(uint32_t seed)
{
	uint32_t noise = seed * 0x9E3779B1U;

	return (float) (int32_t) ((noise ^ noise >> 15) * 0x85EBCA6BU);
}

/* The direction of the mean of token vectors.  Rows that differ may have the same mean. */
VAMANA_INLINE void
decode_mean(const VamanaLayout *layout, const VamanaTokenCode *code, float *point)
{
	uint32_t dims = vamana_rotated_dims(layout);
	float length = sqrtf((float) VAMANA_MAX(vamana_mean_product(layout, code, code), 1));
	float dither = VAMANA_DITHER * 0x1p-31F / sqrtf((float) dims);

	for (uint32_t i = VAMANA_LANE; i < dims; i += VAMANA_LANES)
		point[i] =
			(float) vamana_token_mean(code)[i] / length + dither * dither_of(code->hash[0] + i);
}

/*
 * Write a vertex's point.  A quantised code gives its rotated residual: all have the same centre,
 * so that changes no distance.
 */
VAMANA_INLINE void
vamana_decode_vertex(const VamanaSource *source, uint32_t vertex, float *point)
{
	const VamanaLayout *layout = &source->layout;
	const VamanaCode *code = &vamana_vertex_row(source, vertex)->code;
	const uint8_t *packed = (const uint8_t *) (code + 1);
	size_t bytes = vamana_code_bytes(layout);
	float scale = code->scale;
	float dither =
		code->radius * (VAMANA_DITHER * 0x1p-31F / sqrtf((float) vamana_padded_dims(layout)));
	uint32_t seed = (uint32_t) vamana_hash(layout->seed, vertex);

	if (vamana_layout_is_sparse(layout))
	{
		hash_terms(layout, (const VamanaSparseCode *) packed, point);
		return;
	}
	if (layout->metric == VAMANA_MAXSIM)
	{
		decode_mean(layout, (const VamanaTokenCode *) packed, point);
		return;
	}
	if (source->exact.values || vamana_layout_is_exact(layout))
	{
		const uint32_t *words = source->exact.values
									? vamana_point_words(&source->exact, source->places[vertex])
									: (const uint32_t *) packed;
		size_t count = vamana_point_floats(layout);
		size_t padded = vamana_decoded_floats(layout);

		for (size_t i = VAMANA_LANE; i < padded; i += VAMANA_LANES)
			((uint32_t *) point)[i] = i < count ? words[i] : 0;
		return;
	}
	for (uint32_t shift = 0; shift < 8; shift += layout->code_bits, point += bytes, seed += bytes)
	{
		int mask = vamana_level_mask(layout);

		for (size_t j = VAMANA_LANE; j < bytes; j += VAMANA_LANES)
		{
			float level = (float) (packed[j] >> shift & mask) - 0.5F * (float) mask;

			point[j] =
				clamped(fmaf(scale, level, dither * dither_of(seed + (uint32_t) j)), FLT_MAX);
		}
	}
}

#endif
