/*
 * The query's side of RaBitQ: setting a probe, and quantising its rotated difference from each
 * centre into a table.  estimate.c multiplies codes with these tables.
 */
#include "core/probe_table.h"

#include <float.h>
#include <string.h>

#include "core/simd.h"
#include "core/space.h"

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
		.code_error = code_error_of(layout),
		.rounding = operator_rounding(layout),
		.sparse = {.store = store},
		.tokens = {.store = store},
	};
	probe->code = vamana_allocate(store, sizeof(VamanaCode) + probe->code_bytes);
	probe->point = vamana_allocate(store, 3 * sizeof(float) * probe->padded);
	probe->difference = probe->point + probe->padded;
	probe->levels = probe->difference + probe->padded;
	return probe;
}

void
vamana_probe_forget_centres(VamanaProbe *probe)
{
	probe->epoch++;
}

static void
start_afresh(VamanaProbe *probe, float length, bool from_code)
{
	vamana_probe_forget_centres(probe);
	probe->length = length;
	probe->height = vamana_height(probe->layout, length);
	probe->from_code = from_code;
}

void
vamana_probe_set_point(VamanaProbe *probe, const float *point, float length)
{
	start_afresh(probe, length, false);
	memcpy(probe->point, point, vamana_point_floats(probe->layout) * sizeof(float));
	if (vamana_layout_is_sparse(probe->layout))
		vamana_sparse_query_set_code(&probe->sparse, (const VamanaSparseCode *) point);
}

const VamanaSparseQuery *
vamana_probe_set_terms(VamanaProbe *probe, const VamanaSparse *vector)
{
	vamana_sparse_query_set(&probe->sparse, vector);
	return &probe->sparse;
}

void
vamana_probe_set_tokens(VamanaProbe *probe, const VamanaTokens *tokens)
{
	vamana_token_query_set(&probe->tokens, tokens);
}

void
vamana_probe_set_excerpt(VamanaProbe *probe, uint64_t choice)
{
	vamana_token_query_set_excerpt(&probe->tokens, (VamanaTokenCode *) probe->point, choice);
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
	return vamana_level_mask(probe->layout) / 2.0;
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

/*
 * Fill the table for the centre of the probe's own code.  That is quantised already: values = 2y.
 */
VAMANA_VECTORISED static void
copy_own_code(const VamanaProbe *probe, Table *table)
{
	const uint8_t *restrict packed = (const uint8_t *) (probe->code + 1);
	int8_t *restrict narrow = (int8_t *) table->values;
	uint32_t bits = probe->layout->code_bits;
	size_t bytes = probe->code_bytes;
	int mask = vamana_level_mask(probe->layout);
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

/*
 * Fill a table for a probe set to a code of another centre: s is the difference between the
 * centres, plus the code's residual.
 */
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

static bool
keeps_floats(const VamanaProbe *probe)
{
	return probe->layout->metric == VAMANA_L1;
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
		if (keeps_floats(probe))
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

const Table *
vamana_probe_make_table(VamanaProbe *probe, uint32_t centre)
{
	Table **place = &probe->tables[table_place(centre)];

	if (*place == NULL)
	{
		size_t each = sizeof(int16_t) + (keeps_floats(probe) ? sizeof(float) : 0);

		*place = vamana_allocate(probe->store, sizeof(Table) + probe->padded * each);
		(*place)->epoch = 0;
	}
	fill_table(probe, centre, *place);
	return *place;
}
