/*
 * Steps that make the working copy and its sketch, and judge whether each is precise enough.
 *
 * The working copy holds each vertex, shifted and scaled, as bytes, halves or floats.  A *sketch*
 * copies wide rows of bytes at four bits a value.  A search spends its time fetching rows, and
 * needs only their rough order, so it may read the sketch instead.
 *
 * Where points lie at very uneven distances from their middle, those near it are *hubs*: they are
 * everyone's nearest neighbours, and no edges lead out from them.  Such points are copied in
 * log-polar coordinates, in which there are no hubs, and which keep the order of close neighbours.
 */
#ifndef VAMANA_DEVICE_STEPS_WORKING_H
#define VAMANA_DEVICE_STEPS_WORKING_H

#include "device/steps/codes.h"
#include "device/steps/near.h"

/*
 * A vertex is *blurred* if its squared rounding error exceeds VAMANA_BLUR_SHARE of the squared
 * distance to its neighbour of rank VAMANA_BLUR_NEIGHBOUR.
 */
#define VAMANA_BLUR_SHARE 0.01F
#define VAMANA_BLUR_NEIGHBOUR 8

/* The weight of the radius's binary logarithm, against a direction of length 1. */
#define VAMANA_LOG_RADIUS_WEIGHT 0.35F

typedef struct VamanaConversion
{
	VamanaSource source;
	VamanaPoints batch; /* decoded: the samples, or else the vertices from `first` on */
	VamanaWorking working;
	float *samples;	   /* [sample_count][width] */
	float *origin;	   /* [width], and then room for the pole */
	float *errors;	   /* [count] squared, in the working copy's units */
	uint64_t *inboxes; /* the neighbours found with this copy */
	uint32_t *blurred;
	const float *pole; /* [width] of log-polar coordinates, or NULL */
	double least_radius;
	double scale;
	uint32_t first;
	uint32_t sample_count;
	uint32_t width; /* the dimensions of the graph's space */
	bool is_plain;	/* whether log-polar coordinates are ruled out */
} VamanaConversion;

/*
 * The dimensions of the space in which the graph is built: those of a decoded point, and one more
 * for a height.  A bit string has one for each bit, up to VAMANA_MAX_DIMS.
 */
VAMANA_INLINE uint32_t
vamana_graph_width(const VamanaLayout *layout)
{
	uint32_t dims = vamana_metric_is_of_bits(layout->metric)
						? VAMANA_MIN(layout->dims, VAMANA_MAX_DIMS)
						: vamana_decoded_floats(layout);

	return dims + vamana_metric_is_product(layout->metric);
}

/*
 * A bit string's coordinate is its bit * weight + offset.  A log-polar one is its difference from
 * the pole * weight, plus or minus the offset.
 */
typedef struct RowScale
{
	double weight;
	float offset;
} RowScale;

/*
 * Choose the scale of a bit string.  Unscaled bits have Hamming's distance as their squared
 * distance.  For Jaccard a string is scaled to length 1, and the empty string, which is as far as
 * can be from all others, points away from them.
 */
VAMANA_INLINE RowScale
string_scale(const VamanaConversion *conversion, const uint32_t *words)
{
	RowScale scale = {1, 0};
	uint32_t ones = 0;

	if (conversion->source.layout.metric == VAMANA_HAMMING)
		return scale;
	for (uint32_t i = VAMANA_LANE; i < conversion->batch.stride; i += VAMANA_LANES)
		ones += vamana_count_ones(words[i]);
	ones = vamana_lane_sum(ones);
	if (ones > 0)
		scale.weight = 1 / sqrtf((float) ones);
	else
		scale.offset = -1 / sqrtf((float) conversion->width);
	return scale;
}

/*
 * A bit string's ith coordinate.  In a string wider than the graph's space several bits share one,
 * with hashed signs, which keeps distances right on average.
 */
VAMANA_INLINE float
string_coordinate(const VamanaConversion *conversion, const uint32_t *words, RowScale scale,
				  uint32_t i)
{
	const uint8_t *bytes = (const uint8_t *) words;
	int sum = bytes[i / 8] >> (7 - i % 8) & 1;

	while ((i += conversion->width) < conversion->source.layout.dims)
		if (bytes[i / 8] >> (7 - i % 8) & 1)
			sum += vamana_pick(conversion->source.layout.seed, i, 2) ? 1 : -1;
	return (float) sum * (float) scale.weight + scale.offset;
}

/*
 * The logarithm takes no coordinate of its own.  It is added along a diagonal with hashed signs,
 * which in many dimensions is nearly at right angles to every direction.  It is read from a float's
 * bits, so that it is the same on every device.
 */
VAMANA_INLINE RowScale
polar_scale(const VamanaConversion *conversion, const float *point)
{
	double squares = 0;
	float radius;
	float logarithm;
	RowScale scale;

	VAMANA_SUMS(squares)
	for (size_t i = VAMANA_LANE; i < conversion->width; i += VAMANA_LANES)
		squares +=
			((double) point[i] - conversion->pole[i]) * ((double) point[i] - conversion->pole[i]);
	radius = (float) fmin(1 + sqrt(vamana_lane_sum(squares)) / conversion->least_radius,
						  (double) FLT_MAX);
	logarithm = (float) (vamana_float_bits(radius) - vamana_float_bits(1)) * 0x1p-23F;
	scale.weight = 1 / (radius * conversion->least_radius);
	scale.offset = VAMANA_LOG_RADIUS_WEIGHT * logarithm / sqrtf((float) conversion->width);
	return scale;
}

/* Whether a working row's coordinates are not simply those of the point. */
VAMANA_INLINE bool
is_mapped(const VamanaConversion *conversion)
{
	return conversion->pole != NULL || vamana_metric_is_of_bits(conversion->source.layout.metric);
}

VAMANA_INLINE RowScale
row_scale(const VamanaConversion *conversion, const float *point)
{
	return conversion->pole ? polar_scale(conversion, point)
							: string_scale(conversion, (const uint32_t *) point);
}

VAMANA_INLINE float
mapped_coordinate(const VamanaConversion *conversion, const float *point, RowScale scale,
				  uint32_t i)
{
	if (conversion->pole == NULL)
		return string_coordinate(conversion, (const uint32_t *) point, scale, i);
	return (float) (((double) point[i] - conversion->pole[i]) * scale.weight) +
		   (i * 0x9E3779B1U >> 31 ? scale.offset : -scale.offset);
}

VAMANA_INLINE float
extra_coordinate(const VamanaConversion *conversion, uint32_t vertex)
{
	return vamana_height(&conversion->source.layout,
						 vamana_vertex_row(&conversion->source, vertex)->code.length);
}

VAMANA_INLINE uint32_t
sampled_vertex(const VamanaConversion *conversion, uint32_t item)
{
	uint32_t count = conversion->source.count;

	return count == conversion->sample_count
			   ? item
			   : vamana_pick(conversion->source.layout.seed, item, count);
}

VAMANA_INLINE void
step_decode_sample(const VamanaConversion *conversion, uint32_t item)
{
	vamana_decode_vertex(&conversion->source, sampled_vertex(conversion, item),
						 vamana_point(&conversion->batch, item));
}

VAMANA_INLINE void
step_decode_vertex(const VamanaConversion *conversion, uint32_t item)
{
	vamana_decode_vertex(&conversion->source, conversion->first + item,
						 vamana_point(&conversion->batch, item));
}

VAMANA_INLINE void
step_sample_vertex(const VamanaConversion *conversion, uint32_t item)
{
	const float *point = vamana_point(&conversion->batch, item);
	float *sample = conversion->samples + (size_t) item * conversion->width;

	if (is_mapped(conversion))
	{
		RowScale scale = row_scale(conversion, point);

		for (uint32_t i = VAMANA_LANE; i < conversion->width; i += VAMANA_LANES)
			sample[i] = mapped_coordinate(conversion, point, scale, i);
		return;
	}
	for (uint32_t i = VAMANA_LANE; i < conversion->width; i += VAMANA_LANES)
		sample[i] = i < conversion->batch.stride
						? point[i]
						: extra_coordinate(conversion, sampled_vertex(conversion, item));
}

typedef struct ConversionSums
{
	float error;
	float half_norm;
	uint32_t byte_norm;
} ConversionSums;

/* Shift and scale a value, clamped so that even the widest row's squared distances stay finite. */
VAMANA_INLINE float
scaled(float value, float origin, double scale)
{
	return clamped((float) (((double) value - origin) * scale), 0x1p54F);
}

/* Write count values to a working row from coordinate `first` on, and add to the row's sums. */
VAMANA_INLINE void
convert_values(const VamanaConversion *conversion, const float *values, uint32_t first,
			   uint32_t count, uint8_t *row, ConversionSums *sums)
{
	const float *origin = conversion->origin + first;
	double scale = conversion->scale;
	float error = 0;
	float half_norm = 0;
	uint32_t byte_norm = 0;

	if (conversion->working.type == VAMANA_WORKING_BYTE)
	{
		VAMANA_SUMS(error, byte_norm)
		for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		{
			float value = scaled(values[i], origin[i], scale);
			float level = floorf(clamped(value, 127.5F) + 128);

			row[first + i] = (uint8_t) level;
			error += (level - 127.5F - value) * (level - 127.5F - value);
			byte_norm += (uint32_t) (int32_t) (level * level);
		}
	}
	else if (conversion->working.type == VAMANA_WORKING_HALF)
	{
		VAMANA_SUMS(error, half_norm)
		for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
		{
			float value = scaled(values[i], origin[i], scale);
			uint16_t half = vamana_to_half(clamped(value, 65504.0F));
			float rounded = vamana_from_half(half);

			((uint16_t *) row)[first + i] = half;
			error += (rounded - value) * (rounded - value);
			half_norm += rounded * rounded;
		}
	}
	else
		for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
			((float *) row)[first + i] = scaled(values[i], origin[i], scale);
	sums->error += error;
	sums->half_norm += half_norm;
	sums->byte_norm += byte_norm;
}

/*
 * Write mapped coordinates to a working row, a piece at a time.  A lane reads only those values of
 * a piece that it wrote, so the piece need not be shared.
 */
VAMANA_INLINE void
convert_mapped(const VamanaConversion *conversion, const float *point, uint8_t *row,
			   ConversionSums *sums)
{
	RowScale scale = row_scale(conversion, point);
	float piece[VAMANA_ROW_UNIT];

	for (uint32_t first = 0; first < conversion->width; first += VAMANA_ROW_UNIT)
	{
		uint32_t count = VAMANA_MIN(conversion->width - first, VAMANA_ROW_UNIT);

		for (uint32_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
			piece[i] = mapped_coordinate(conversion, point, scale, first + i);
		convert_values(conversion, piece, first, count, row, sums);
	}
}

/* Write a vertex's working row, with its norm and its rounding error.  The row starts as zeros. */
VAMANA_INLINE void
step_convert_vertex(const VamanaConversion *conversion, uint32_t item)
{
	uint32_t vertex = conversion->first + item;
	uint32_t dims = conversion->batch.stride;
	uint8_t *row = vamana_working_row(&conversion->working, vertex);
	const float *point = vamana_point(&conversion->batch, item);
	float extra = extra_coordinate(conversion, vertex);
	ConversionSums sums = {0, 0, 0};

	if (is_mapped(conversion))
		convert_mapped(conversion, point, row, &sums);
	else
		convert_values(conversion, point, 0, dims, row, &sums);
	if (vamana_metric_is_product(conversion->source.layout.metric))
		convert_values(conversion, &extra, dims, 1, row, &sums);
	sums.error = vamana_lane_sum(sums.error);
	sums.half_norm = vamana_lane_sum(sums.half_norm);
	sums.byte_norm = vamana_lane_sum(sums.byte_norm);
	if (VAMANA_LANE != 0)
		return;

	/* Tensor cores take a distance from norms and a product, which cancel for close rows. */
	conversion->errors[vertex] = sums.error + sums.half_norm * 0x1p-18F;
	conversion->working.norms[vertex] = conversion->working.type == VAMANA_WORKING_BYTE
											? sums.byte_norm
											: vamana_float_bits(sums.half_norm);
}

VAMANA_INLINE void
step_count_blurred(const VamanaConversion *conversion, uint32_t vertex)
{
	float distance = vamana_nth_distance(conversion->inboxes, vertex, VAMANA_BLUR_NEIGHBOUR);

	if (conversion->errors[vertex] > VAMANA_BLUR_SHARE * distance)
		vamana_atomic_add(conversion->blurred, 1U);
}

/*
 * A sketch blurs a vertex if its squared rounding error exceeds this share of the squared distance
 * to the vertex's last neighbour.
 */
#define VAMANA_SKETCH_SHARE 0.06F

typedef struct VamanaSketching
{
	VamanaWorking working;
	VamanaWorking sketch;
	const float *limits; /* the squared distance of each vertex's last neighbour */
	uint32_t *blurred;	 /* counts the vertices that are blurred */
	uint32_t width;		 /* the bytes of a row that are not padding */
	int shift;			 /* each of the 16 values stands for 2^shift byte values */
} VamanaSketching;

/*
 * Quantise a byte to four bits.  The origin, 128, lies in the middle of an interval, so values that
 * hardly vary from it get the same nibble.
 */
VAMANA_INLINE int
nibble_of(int byte, int shift)
{
	int level = ((byte + (1 << shift) / 2) >> shift) - (128 >> shift) + 8;

	return VAMANA_MAX(0, VAMANA_MIN(level, 15));
}

VAMANA_INLINE int
nibble_error(int byte, int shift)
{
	int error = (nibble_of(byte, shift) - 8) * (1 << shift) + 128 - byte;

	return error * error;
}

/* Write a vertex's row of the sketch, which starts as zeros, and count the vertex if blurred. */
VAMANA_INLINE void
step_sketch_vertex(const VamanaSketching *sketching, uint32_t vertex)
{
	uint32_t count = sketching->working.stride / 2;
	const uint8_t *bytes = vamana_working_row(&sketching->working, vertex);
	uint8_t *row = vamana_working_row(&sketching->sketch, vertex);
	int shift = sketching->shift;
	uint32_t norm = 0;
	uint32_t error = 0;

	VAMANA_SUMS(norm)
	for (size_t i = VAMANA_LANE; i < count; i += VAMANA_LANES)
	{
		int low = nibble_of(bytes[i], shift);
		int high = nibble_of(bytes[count + i], shift);

		row[i] = (uint8_t) (low + 16 * high);
		norm += low * low + high * high;
	}
	VAMANA_SUMS(error)
	for (size_t i = VAMANA_LANE; i < sketching->width; i += VAMANA_LANES)
		error += nibble_error(bytes[i], shift);
	norm = vamana_lane_sum(norm);
	error = vamana_lane_sum(error);
	if (VAMANA_LANE != 0)
		return;
	sketching->sketch.norms[vertex] = norm;
	if ((float) error > VAMANA_SKETCH_SHARE * sketching->limits[vertex])
		vamana_atomic_add(sketching->blurred, 1U);
}

#endif
