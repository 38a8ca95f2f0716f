/*
 * The working copy: the vertices as bytes, halves or floats.  This file chooses its type, its
 * origin and its scale, and makes its four-bit sketch for searches.
 */
#include <stdlib.h>

#include "engine/graph/phases.h"

#define SAMPLES 256

/* Points are decoded, and then converted, in so many batches, or in batches of this size. */
#define BATCHES 64
#define BATCH_BYTES (16U << 20)

/* Up to this many vertices use floats: they are quick in any type, and too few to sample. */
#define FEW_VERTICES 256

/* A type's range is this many times the extent within which nine in ten rows lie. */
#define BYTE_HEADROOM 1.5
#define HALF_HEADROOM 1000

/* Rows of up to this many bytes cost a search little more than their sketches would. */
#define NARROW_ROW 256

/* A sketch will do if it blurs at most one vertex in so many. */
#define SKETCH_TOLERANCE 50

/*
 * Log-polar coordinates are taken if the quartiles of the distances from the pole are this many
 * times apart.  Points nearer to it than a share of the median are drawn together.
 */
#define UNEVEN_QUARTILES 1.4
#define LEAST_RADIUS_SHARE (1 / 64.0)
#define POLE_ROUNDS 8

uint32_t
vamana_working_stride(const VamanaLayout *layout, VamanaWorkingType type)
{
	uint32_t bytes = vamana_graph_width(layout) << (type - VAMANA_WORKING_BYTE);

	return VAMANA_DIVIDE_UP(bytes, VAMANA_ROW_UNIT) * VAMANA_ROW_UNIT;
}

VamanaWorkingType
vamana_first_working_type(const VamanaBuilder *builder)
{
	VamanaWorkingType type = VAMANA_WORKING_BYTE;

	if (builder->plan.working_type != VAMANA_WORKING_AUTO)
		return builder->plan.working_type;
	if (builder->levels[0].graph.count <= FEW_VERTICES)
		return VAMANA_WORKING_FLOAT;
	while (type < VAMANA_WORKING_FLOAT &&
		   vamana_working_stride(&builder->plan.layout, type + 1) == VAMANA_ROW_UNIT)
		type++;
	return type;
}

static void
find_medians(const VamanaConversion *conversion, const float *samples, float *medians)
{
	uint32_t count = VAMANA_MIN(conversion->sample_count, VAMANA_MEDIAN_SAMPLES);
	const float *points[VAMANA_MEDIAN_SAMPLES] = {0};

	for (size_t j = 0; j < count; j++)
		points[j] = samples + j * conversion->width;
	vamana_find_medians(points, count, conversion->width, medians);
}

/* How far from the origin, along any one axis, nine in ten rows stay. */
static double
find_extent(const VamanaConversion *conversion, const float *samples, const float *origin)
{
	double extents[SAMPLES] = {0};
	double extent;

	for (uint32_t j = 0; j < conversion->sample_count; j++, samples += conversion->width)
	{
		extent = 0;
		for (uint32_t i = 0; i < conversion->width; i++)
			extent = VAMANA_MAX(extent, fabs((double) samples[i] - origin[i]));
		vamana_insert_sorted(extents, j, extent);
	}
	extent = extents[conversion->sample_count * 9 / 10];
	return extent > 0 ? extent : 1;
}

static bool
are_bytes(const float *values, size_t count, float least)
{
	for (size_t i = 0; i < count; i++)
		if (values[i] < least || values[i] > least + UINT8_MAX || values[i] != floorf(values[i]))
			return false;
	return true;
}

/* Values that are all signed bytes, or all unsigned bytes, are kept exactly.  Returns whether. */
static bool
choose_byte_origin(const VamanaConversion *conversion, const float *samples, float *origin)
{
	size_t values = (size_t) conversion->sample_count * conversion->width;

	for (int least = 0; conversion->working.type == VAMANA_WORKING_BYTE && least >= INT8_MIN;
		 least += INT8_MIN)
		if (are_bytes(samples, values, (float) least))
		{
			for (uint32_t i = 0; i < conversion->width; i++)
				origin[i] = (float) least + 127.5F;
			return true;
		}
	return false;
}

static void
measure_radii(const VamanaConversion *conversion, const float *samples, const float *pole,
			  double *radii)
{
	for (size_t j = 0; j < SAMPLES; j++)
		radii[j] =
			sqrt(vamana_point_distance(samples + j * conversion->width, pole, conversion->width));
}

/*
 * Find the samples' geometric median, by Weiszfeld's method.  If log-polar coordinates about it are
 * wanted, return the least radius, and otherwise 0.  Floats are for points that need all their
 * precision, or that have too few dimensions for hubs.
 */
static double
choose_pole(const VamanaConversion *conversion, const float *samples, float *pole)
{
	uint32_t metric = conversion->source.layout.metric;
	double radii[SAMPLES];

	if ((metric != VAMANA_L2 && metric != VAMANA_L1) || conversion->sample_count < SAMPLES ||
		conversion->working.type == VAMANA_WORKING_FLOAT)
		return 0;
	find_medians(conversion, samples, pole);
	for (int round = 0; round < POLE_ROUNDS; round++)
	{
		double total = 0;

		measure_radii(conversion, samples, pole, radii);
		for (size_t j = 0; j < SAMPLES; j++)
		{
			double weight = 1 / fmax(radii[j], FLT_MIN);
			double share = weight / (total += weight);

			for (size_t i = 0; i < conversion->width; i++)
				pole[i] =
					(float) (pole[i] * (1 - share) + samples[j * conversion->width + i] * share);
		}
	}
	measure_radii(conversion, samples, pole, radii);
	for (uint32_t j = 0; j < SAMPLES; j++)
		vamana_insert_sorted(radii, j, radii[j]);
	return radii[SAMPLES * 3 / 4] > UNEVEN_QUARTILES * radii[SAMPLES / 4]
			   ? radii[SAMPLES / 2] * LEAST_RADIUS_SHARE
			   : 0;
}

/* Choose the working copy's origin from the samples, and return its scale. */
static double
choose_frame(const VamanaConversion *conversion, const float *samples, float *origin)
{
	VamanaWorkingType type = conversion->working.type;
	double extent;

	find_medians(conversion, samples, origin);
	extent = find_extent(conversion, samples, origin);
	if (type == VAMANA_WORKING_BYTE)
		return 127.5 / (BYTE_HEADROOM * extent);
	if (type == VAMANA_WORKING_HALF)
		return 65504 / (HALF_HEADROOM * extent);

	/*
	 * Floats stay exact, with a power of two as their scale and no shift.  Only a dimension that
	 * lies so far out that scaling could overflow it keeps its origin.
	 */
	for (uint32_t i = 0; i < conversion->width; i++)
		if (fabsf(origin[i]) < extent * 0x1p24)
			origin[i] = 0;
	return ldexp(1, -ilogb(extent));
}

static void
take_samples(VamanaDevice *device, const VamanaConversion *conversion, float *samples)
{
	VAMANA_EACH(device, sample_vertex, conversion, conversion->sample_count);
	VAMANA_DO(device, copy, samples, conversion->samples,
			  sizeof(float) * conversion->sample_count * conversion->width);
}

static void
set_frame(VamanaDevice *device, VamanaConversion *conversion)
{
	size_t row_bytes = conversion->width * sizeof(float);
	float *pole = conversion->origin + conversion->width;
	uint32_t allocations = device->allocation_count;
	float *origin = calloc(conversion->sample_count + 1, row_bytes);
	float *samples;

	if (!origin)
	{
		vamana_fail(&device->fault, VAMANA_HOST_MEMORY, "There is no memory for a sample.");
		return;
	}
	samples = origin + conversion->width;
	conversion->samples = vamana_device_alloc(device, conversion->sample_count, row_bytes);
	VAMANA_EACH(device, decode_sample, conversion, conversion->sample_count);
	take_samples(device, conversion, samples);
	conversion->scale = 1;
	if (!choose_byte_origin(conversion, samples, origin))
	{
		conversion->least_radius =
			conversion->is_plain ? 0 : choose_pole(conversion, samples, origin);
		if (conversion->least_radius > 0)
		{
			VAMANA_DO(device, copy, pole, origin, row_bytes);
			conversion->pole = pole;
			take_samples(device, conversion, samples);
		}
		conversion->scale = choose_frame(conversion, samples, origin);
	}
	VAMANA_DO(device, copy, conversion->origin, origin, row_bytes);
	vamana_device_release_to(device, allocations);
	free(origin);
}

static void
convert_vertices(VamanaDevice *device, VamanaConversion *conversion)
{
	uint32_t allocations = device->allocation_count;
	uint32_t count = conversion->source.count;
	size_t point_bytes = conversion->batch.stride * sizeof(float);
	uint32_t batch = VAMANA_MIN(
		VAMANA_MAX(VAMANA_MIN(count / BATCHES, BATCH_BYTES / point_bytes), SAMPLES), count);

	conversion->batch.values = vamana_device_alloc(device, batch, point_bytes);
	set_frame(device, conversion);
	for (conversion->first = 0; conversion->first < count; conversion->first += batch)
	{
		VAMANA_EACH(device, decode_vertex, conversion,
					VAMANA_MIN(count - conversion->first, batch));
		VAMANA_EACH(device, convert_vertex, conversion,
					VAMANA_MIN(count - conversion->first, batch));
	}
	vamana_device_release_to(device, allocations);
}

static void
convert(VamanaBuilder *builder, VamanaConversion *conversion, VamanaWorkingType type, bool is_plain)
{
	VamanaDevice *device = builder->device;
	const VamanaLayout *layout = &builder->plan.layout;
	VamanaWorking *working = &conversion->working;
	uint32_t count = builder->source.count;

	*conversion = (VamanaConversion){
		.source = builder->source,
		.batch.stride = vamana_decoded_floats(layout),
		.working = {.stride = vamana_working_stride(layout, type), .type = type},
		.sample_count = VAMANA_MIN(count, SAMPLES),
		.width = vamana_graph_width(layout),
		.is_plain = is_plain,
	};
	working->norms = vamana_device_alloc(device, count, sizeof(uint32_t));
	conversion->errors = vamana_device_alloc(device, count, sizeof(float));
	conversion->origin = vamana_device_alloc(device, conversion->width, 2 * sizeof(float));
	conversion->blurred = vamana_device_alloc_filled(device, 1, sizeof(uint32_t), 0);
	working->rows = vamana_device_alloc_rows(device, count, working->stride,
											 vamana_changing_bytes(&builder->plan, count));
	convert_vertices(device, conversion);
}

/* Bytes would not span rows whose lengths are uneven. */
VamanaWorking
vamana_make_plain_copy(VamanaBuilder *builder)
{
	VamanaConversion conversion;

	convert(builder, &conversion, VAMANA_WORKING_HALF, true);
	return conversion.working;
}

void
vamana_make_working_copy(VamanaBuilder *builder, VamanaWorkingType type)
{
	convert(builder, &builder->conversion, type, false);
	builder->summary.working_type = type;

	/* A wider copy of quantised codes would be no more precise, and nor would one of summaries. */
	builder->widens =
		builder->plan.working_type == VAMANA_WORKING_AUTO && type != VAMANA_WORKING_FLOAT &&
		!vamana_layout_is_summary(&builder->plan.layout) &&
		(builder->source.exact.values || vamana_layout_is_exact(&builder->plan.layout));
}

/* A few blurred vertices, such as outliers, do no harm: a search's list holds them all. */
bool
vamana_working_copy_will_do(VamanaBuilder *builder, const VamanaNear *near)
{
	VamanaConversion *conversion = &builder->conversion;

	if (!builder->widens)
		return true;
	conversion->inboxes = near->inboxes;
	VAMANA_EACH(builder->device, count_blurred, conversion, near->count);
	return vamana_fetch(builder->device, conversion->blurred) <=
		   VAMANA_FEW_BLURRED + near->count / 10000;
}

uint32_t
vamana_sketch_stride(const VamanaLayout *layout, VamanaWorkingType type)
{
	uint32_t stride = vamana_working_stride(layout, type);

	if (type != VAMANA_WORKING_BYTE || stride <= NARROW_ROW)
		return 0;
	return VAMANA_DIVIDE_UP(stride / 2, VAMANA_ROW_UNIT) * VAMANA_ROW_UNIT;
}

VamanaWorking
vamana_make_sketch(VamanaBuilder *builder, const VamanaNear *near)
{
	VamanaDevice *device = builder->device;
	VamanaSketching sketching = {.working = builder->conversion.working, .limits = near->limits};
	VamanaWorking *sketch = &sketching.sketch;
	uint32_t allocations = device->allocation_count;

	sketch->type = VAMANA_WORKING_NIBBLE;
	sketch->stride = vamana_sketch_stride(&builder->plan.layout, sketching.working.type);
	if (sketch->stride == 0 || !vamana_has_room_for_copy(builder, sketch->stride))
		return sketching.working;

	sketch->rows = vamana_device_alloc_rows(device, near->count, sketch->stride,
											vamana_changing_bytes(&builder->plan, near->count));
	sketch->norms = vamana_device_alloc(device, near->count, sizeof(uint32_t));
	sketching.blurred = vamana_device_alloc(device, 1, sizeof(uint32_t));
	sketching.width = vamana_graph_width(&builder->plan.layout);

	/* Try steps of 8, which suit values near the origin, and then of 16, which span a byte. */
	for (sketching.shift = 3; sketching.shift <= 4; sketching.shift++)
	{
		VAMANA_DO(device, fill, sketching.blurred, 0, sizeof(uint32_t));
		VAMANA_EACH(device, sketch_vertex, &sketching, near->count);
		builder->summary.sketched =
			vamana_fetch(device, sketching.blurred) <= near->count / SKETCH_TOLERANCE;
		if (builder->summary.sketched)
			return *sketch;
	}
	vamana_device_release_to(device, allocations);
	return sketching.working;
}
