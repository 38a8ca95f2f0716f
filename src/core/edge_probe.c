#include "core/edge_probe.h"

#include "core/dot.h"
#include "core/simd.h"

/* The mean size of a normal value, in standard deviations. */
#define MEAN_SIZE 0.79788

/* The steps into which t's root mean square is quantised. */
#define STEPS 32

/* A code's own error makes t at least this many of its levels in each dimension. */
#define LEAST_LEVELS 0.3

struct VamanaEdgeProbe
{
	const VamanaLayout *layout;
	VamanaSignedSum signed_sum;
	int8_t values[]; /* t, quantised */
};

VamanaEdgeProbe *
vamana_edge_probe_create(VamanaStore *store)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaEdgeProbe *edge_probe =
		vamana_allocate(store, sizeof(VamanaEdgeProbe) + layout->edge_bits);

	edge_probe->layout = layout;
	edge_probe->signed_sum = vamana_dot_fastest()->signs;
	return edge_probe;
}

/*
 * Write query_unit * query - code_unit * y, rounded and clipped to the limit, and return its sum.
 * With a constant limit, GCC would clip by comparing and blending, which is slower.
 */
VAMANA_WIDELY_VECTORISED static int32_t
quantise_offset(const VamanaLayout *layout, const float *restrict query, float query_unit,
				const uint8_t *restrict packed, float code_unit, float limit,
				int8_t *restrict values)
{
	uint32_t bits = layout->code_bits;
	size_t bytes = vamana_code_bytes(layout);
	size_t left = layout->edge_bits;
	int mask = vamana_level_mask(layout);
	float bias = 0.5F * (float) mask * code_unit;
	int32_t total = 0;

	for (int shift = 0; left > 0; shift += (int) bits, query += bytes, values += bytes)
	{
		size_t count = left < bytes ? left : bytes;

		for (size_t j = 0; j < count; j++)
		{
			float value =
				query[j] * query_unit - (float) (packed[j] >> shift & mask) * code_unit + bias;
			int32_t level;

			value = value > -limit ? value : -limit;
			value = value < limit ? value : limit;
			level = (int32_t) nearbyintf(value);
			values[j] = (int8_t) level;
			total += level;
		}
		left -= count;
	}
	return total;
}

void
vamana_edge_probe_distances(VamanaEdgeProbe *edge_probe, VamanaProbe *probe,
							const VamanaNode *record, const uint8_t *places, uint32_t count,
							double *squares)
{
	const VamanaLayout *layout = edge_probe->layout;
	const VamanaCode *code = &record->code;
	const char *codes = (const char *) vamana_node_edge_code(layout, record, 0);
	size_t size = vamana_edge_code_size(layout);
	double root = sqrt(vamana_padded_dims(layout));
	double squared = vamana_probe_point_distance(probe, code);
	double step = fmax(fmax(sqrt(squared) / root, LEAST_LEVELS * code->scale), DBL_MIN) / STEPS;
	double unit;
	const float *query = vamana_probe_difference(probe, code->centre, &unit);
	int32_t total = quantise_offset(layout, query, (float) fmin(unit / step, FLT_MAX),
									(const uint8_t *) (code + 1), (float) (code->scale / step),
									INT8_MAX, edge_probe->values);

	/* This turns a sum of signed values into 2 <t, e> / |e|. */
	double factor = 2 * step * root / (MEAN_SIZE * layout->edge_bits);

	for (uint32_t i = 0; i < count; i++)
	{
		const VamanaEdgeCode *edge = (const VamanaEdgeCode *) (codes + places[i] * size);
		int32_t set = edge_probe->signed_sum((const uint8_t *) (edge + 1), edge_probe->values,
											 layout->edge_bits);

		squares[i] = squared + edge->apart * (edge->apart - factor * (2 * set - total));
	}
}
