/*
 * With s the probe less the centre, and r the coded residual, the squared distance is
 * |r|^2 + |s|^2 - 2 <r, s>, and scale * <y, s> estimates the product.
 */
#include "core/probe.h"

#include <float.h>
#include <string.h>

#include "core/dot.h"
#include "core/l1.h"
#include "core/simd.h"
#include "core/space.h"

/* Tables are a cache, in which a centre has one place. */
#define TABLE_PLACES 256

/* The standard deviation of rounding to whole numbers: the square root of 1/12. */
#define ROUNDING_ERROR 0.289

/* What the floats of a code and of a rotation can lose, relative to |r| |s|. */
#define FLOAT_ERROR 3e-7

/* Outside these lengths, the float in which an operator sums squares underflows or overflows. */
#define SHORTEST_SQUARABLE 1e-17
#define LONGEST_SQUARABLE 1e19

/* Below this, a code's scale may have underflowed. */
#define SHORTEST_SUMMABLE 1e-30

/* The probe as seen from one centre; its quantised values follow. */
typedef struct Table
{
	uint64_t epoch;
	uint32_t centre;
	double squared; /* |s|^2 */
	double reach;	/* |s| */
	double step;	/* s is about step * values */
	double middle;	/* what the product would be if every y were 0 */
	double unit;	/* under L1, s is unit * floats, which follow the values */
	int16_t values[];
} Table;

struct VamanaProbe
{
	VamanaStore *store;
	const VamanaLayout *layout;
	VamanaDot dot;
	uint32_t code_bytes;
	uint32_t padded;
	double code_error; /* of one dimension, relative to the scale */
	double rounding;   /* of the operator, relative to the sum of its terms */

	uint64_t epoch; /* counts the times that the probe was set */
	float length;
	float height;
	bool from_code;
	VamanaCode *code;
	float *point; /* for a probe set to a quantised code, that code's centre */
	float *difference;
	float *levels;
	Table *tables[TABLE_PLACES];
};

VamanaProbe *
vamana_probe_create(VamanaStore *store)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaProbe *probe = vamana_allocate(store, sizeof(VamanaProbe));

	*probe = (VamanaProbe){
		.store = store,
		.layout = layout,
		.dot = vamana_dot_choose(layout->code_bits),
		.code_bytes = vamana_code_bytes(layout),
		.padded = vamana_padded_dims(layout),
		/* Narrow codes also clip. */
		.code_error = layout->code_bits == 8 ? ROUNDING_ERROR : 1.1 * ROUNDING_ERROR,
		.rounding = (8 + layout->dims / 8.0) * FLT_EPSILON,
	};
	probe->code = vamana_allocate(store, sizeof(VamanaCode) + probe->code_bytes);
	probe->point = vamana_allocate(store, 3 * sizeof(float) * probe->padded);
	probe->difference = probe->point + probe->padded;
	probe->levels = probe->difference + probe->padded;
	return probe;
}

static void
start_afresh(VamanaProbe *probe, float length, bool from_code)
{
	probe->epoch++;
	probe->length = length;
	probe->height = vamana_height(probe->layout, length);
	probe->from_code = from_code;
}

void
vamana_probe_set_point(VamanaProbe *probe, const float *point, float length)
{
	start_afresh(probe, length, false);
	memcpy(probe->point, point, vamana_point_floats(probe->layout) * sizeof(float));
}

void
vamana_probe_set_code(VamanaProbe *probe, const VamanaCode *code)
{
	if (vamana_layout_is_exact(probe->layout))
	{
		vamana_probe_set_point(probe, (const float *) (code + 1), code->length);
		return;
	}
	start_afresh(probe, code->length, true);
	memcpy(probe->code, code, sizeof(VamanaCode) + probe->code_bytes);
}

static double
middle_level(const VamanaProbe *probe)
{
	return ((1 << probe->layout->code_bits) - 1) / 2.0;
}

/* Fill a table from s = unit * probe->difference. */
VAMANA_VECTORISED static void
quantise_difference(const VamanaProbe *probe, double unit, Table *table)
{
	const float *difference = probe->difference;
	size_t count = probe->padded;
	double squares = 0;
	float largest = FLT_MIN * INT16_MAX;
	float inverse_step;
	int32_t sum = 0;

#pragma omp simd reduction(+ : squares) reduction(max : largest)
	for (size_t i = 0; i < count; i++)
	{
		squares += (double) difference[i] * difference[i];
		largest = fabsf(difference[i]) > largest ? fabsf(difference[i]) : largest;
	}
	inverse_step = (float) vamana_query_limit(probe->layout) / largest;

	if (probe->layout->code_bits == 8)
		for (size_t i = 0; i < count; i++)
			sum += table->values[i] = (int16_t) nearbyintf(difference[i] * inverse_step);
	else
		for (size_t i = 0; i < count; i++)
			sum += ((int8_t *) table->values)[i] =
				(int8_t) nearbyintf(difference[i] * inverse_step);

	table->squared = squares * unit * unit;
	table->step = unit / inverse_step;
	table->middle = sum * middle_level(probe);
}

/* From its own centre, a code is already quantised: the values are 2y. */
VAMANA_VECTORISED static void
copy_own_code(const VamanaProbe *probe, Table *table)
{
	const uint8_t *restrict packed = (const uint8_t *) (probe->code + 1);
	int8_t *restrict narrow = (int8_t *) table->values;
	uint32_t bits = probe->layout->code_bits;
	size_t bytes = probe->code_bytes;
	int mask = (1 << bits) - 1;
	int32_t sum = 0;

	if (bits == 8)
		for (size_t j = 0; j < bytes; j++)
			sum += table->values[j] = (int16_t) (2 * packed[j] - mask);
	else
		for (uint32_t shift = 0; shift < 8; shift += bits, narrow += bytes)
			for (size_t j = 0; j < bytes; j++)
				sum += narrow[j] = (int8_t) (2 * (packed[j] >> shift & mask) - mask);

	table->squared = (double) probe->code->radius * probe->code->radius;
	table->step = probe->code->scale / 2.0;
	table->middle = sum * middle_level(probe);
}

/* From another centre, s is the difference between the centres plus the code's residual. */
VAMANA_VECTORISED static void
shift_own_code(VamanaProbe *probe, uint32_t centre, Table *table)
{
	VamanaStore *store = probe->store;
	const VamanaCode *code = probe->code;
	double apart;
	double unit;
	double squares = 0;

	memcpy(probe->point, store->centre(store, code->centre), probe->layout->dims * sizeof(float));
	apart = vamana_rotated_difference(&store->rotation, probe->point, store->centre(store, centre),
									  probe->difference);
	unit = fmax(fmax(apart, code->scale), DBL_MIN);
	vamana_unpack(probe->layout, code, probe->levels);

#pragma omp simd reduction(+ : squares)
	for (size_t i = 0; i < probe->padded; i++)
	{
		probe->difference[i] = probe->difference[i] * (float) (apart / unit) +
							   probe->levels[i] * (float) (code->scale / unit);
		squares += (double) probe->levels[i] * probe->levels[i];
	}
	quantise_difference(probe, unit, table);

	/* The code's own error lengthens s by a known amount. */
	table->squared -= squares * code->scale * code->scale - (double) code->radius * code->radius;
}

static inline float *
table_floats(const VamanaProbe *probe, const Table *table)
{
	return (float *) (table->values + probe->padded);
}

static void
fill_table(VamanaProbe *probe, uint32_t centre, Table *table)
{
	VamanaStore *store = probe->store;

	if (!probe->from_code)
	{
		table->unit = vamana_rotated_difference(&store->rotation, probe->point,
												store->centre(store, centre), probe->difference);
		quantise_difference(probe, table->unit, table);
		if (probe->layout->metric == VAMANA_L1)
			memcpy(table_floats(probe, table), probe->difference, probe->padded * sizeof(float));
	}
	else if (centre == probe->code->centre)
		copy_own_code(probe, table);
	else
		shift_own_code(probe, centre, table);
	table->reach = sqrt(fabs(table->squared));
	table->centre = centre;
	table->epoch = probe->epoch;
}

static inline const Table *
table_for(VamanaProbe *probe, uint32_t centre)
{
	Table **place = &probe->tables[(centre * 0x9E3779B1U) / (UINT32_MAX / TABLE_PLACES + 1)];

	if (*place == NULL)
	{
		size_t each = sizeof(int16_t) + (probe->layout->metric == VAMANA_L1 ? sizeof(float) : 0);

		*place = vamana_allocate(probe->store, sizeof(Table) + probe->padded * each);
		(*place)->epoch = 0;
	}
	if ((*place)->epoch != probe->epoch || (*place)->centre != centre)
		fill_table(probe, centre, *place);
	return *place;
}

/* Also turns NaN, which only a damaged page can cause, into 0. */
static inline double
at_least_zero(double value)
{
	return value > 0 ? value : 0;
}

static inline double
estimate_squared(const VamanaProbe *probe, const Table *table, const VamanaCode *code)
{
	double product = probe->dot((const uint8_t *) (code + 1), table->values, probe->code_bytes);

	return (double) code->radius * code->radius + table->squared -
		   2 * table->step * code->scale * (product - table->middle);
}

static inline double
exact_squared(const VamanaProbe *probe, const VamanaCode *code)
{
	const float *point = (const float *) (code + 1);
	uint32_t metric = probe->layout->metric;

	/* Hamming distance is squared L2 distance, and Jaccard's is close to that of the directions. */
	if (vamana_metric_is_of_bits(metric))
		return memcmp(probe->point, point, probe->code_bytes) == 0
				   ? 0
				   : vamana_string_distance(metric, probe->point, point,
											vamana_point_floats(probe->layout));
	return vamana_point_distance(probe->point, point, probe->layout->dims);
}

double
vamana_probe_point_distance(VamanaProbe *probe, const VamanaCode *code)
{
	return at_least_zero(vamana_layout_is_exact(probe->layout)
							 ? exact_squared(probe, code)
							 : estimate_squared(probe, table_for(probe, code->centre), code));
}

double
vamana_probe_graph_distance(VamanaProbe *probe, const VamanaCode *code)
{
	double rise = vamana_height(probe->layout, code->length) - probe->height;

	return vamana_probe_point_distance(probe, code) + rise * rise;
}

/*
 * A floor under the squared distance d^2.
 *
 * The code's error is at right angles to r, so it meets only the part of s that is too, and that
 * part is no longer than d or than |s|.  The error of the quantised probe meets all of r.
 */
static inline double
squared_floor(const VamanaProbe *probe, const Table *table, const VamanaCode *code, double squared,
			  double sigmas)
{
	double slope = sigmas * probe->code_error * code->scale;
	double fixed =
		code->radius * (sigmas * ROUNDING_ERROR * table->step + FLOAT_ERROR * table->reach);
	double rest = at_least_zero(squared - 2 * fixed);
	double least = sqrt(slope * slope + rest) - slope;

	return least < table->reach ? least * least : rest - 2 * slope * table->reach;
}

static inline bool
is_squarable(double length)
{
	return length > SHORTEST_SQUARABLE && length < LONGEST_SQUARABLE;
}

static VamanaEstimate
estimate_l1(VamanaProbe *probe, const VamanaCode *code)
{
	VamanaEstimate estimate;

	if (vamana_layout_is_exact(probe->layout))
		estimate.floor = estimate.distance =
			vamana_l1_distance(probe->point, (const float *) (code + 1), probe->layout->dims);
	else
	{
		const Table *table = table_for(probe, code->centre);

		estimate = vamana_l1_estimate(probe->layout, table_floats(probe, table), table->unit, code);
	}
	estimate.floor *= 1 - probe->rounding;
	return (VamanaEstimate){at_least_zero(estimate.distance),
							estimate.floor > SHORTEST_SUMMABLE ? estimate.floor : 0};
}

VamanaEstimate
vamana_probe_estimate(VamanaProbe *probe, const VamanaCode *code, double sigmas)
{
	uint32_t metric = probe->layout->metric;
	double squared;
	double least;
	double lengths = (double) probe->length * code->length;

	if (metric == VAMANA_L1)
		return estimate_l1(probe, code);
	if (vamana_metric_is_of_bits(metric))
	{
		least = vamana_string_distance(metric, probe->point, (const float *) (code + 1),
									   vamana_point_floats(probe->layout));
		return (VamanaEstimate){least, least};
	}
	if (vamana_layout_is_exact(probe->layout))
		least = squared = at_least_zero(exact_squared(probe, code));
	else
	{
		const Table *table = table_for(probe, code->centre);

		squared = at_least_zero(estimate_squared(probe, table, code));

		/* A radius that was capped says nothing. */
		least = code->radius < FLT_MAX
					? at_least_zero(squared_floor(probe, table, code, squared, sigmas))
					: 0;
	}

	if (probe->layout->metric == VAMANA_L2)
	{
		least = sqrt(least) * (1 - probe->rounding);
		return (VamanaEstimate){sqrt(squared), least > SHORTEST_SQUARABLE ? least : 0};
	}

	/* Between directions, half the squared distance is 1 - cosine. */
	least = least / 2 - probe->rounding;
	if (probe->layout->metric == VAMANA_COSINE)
	{
		bool trusted = is_squarable(probe->length) && is_squarable(code->length);

		return (VamanaEstimate){squared / 2, trusted ? at_least_zero(least) : 0};
	}
	if (lengths > FLT_MAX / 2 || fmaxf(probe->length, code->length) == FLT_MAX)
		return (VamanaEstimate){lengths * (squared / 2 - 1), -INFINITY};
	return (VamanaEstimate){lengths * (squared / 2 - 1), lengths * (least - 1) - FLT_MIN};
}
