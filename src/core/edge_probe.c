#include "core/edge_probe.h"

#include "core/dot.h"

/* The mean size of a normal value, in standard deviations. */
#define MEAN_SIZE 0.79788

/* The steps into which t's root mean square is quantised. */
#define STEPS 32

/* A code's own error makes t at least this many of its levels in each dimension. */
#define LEAST_LEVELS 0.3

_Static_assert(VAMANA_MAX_DEGREE % VAMANA_SIGN_GROUP == 0, "a node's edges fill whole groups");

struct VamanaEdgeProbe
{
	const VamanaLayout *layout;
	const VamanaDotKernels *kernels;
	int8_t values[]; /* t, quantised */
};

VamanaEdgeProbe *
vamana_edge_probe_create(VamanaStore *store)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaEdgeProbe *edge_probe =
		vamana_allocate(store, sizeof(VamanaEdgeProbe) + layout->edge_bits);

	edge_probe->layout = layout;
	edge_probe->kernels = vamana_dot_fastest();
	return edge_probe;
}

/* Quantise query_unit * query - code_unit * y, a plane of the code at a time.  Returns the sum. */
static int32_t
quantise_offset(VamanaEdgeProbe *edge_probe, const float *query, float query_unit,
				const VamanaCode *code, float code_unit)
{
	const VamanaLayout *layout = edge_probe->layout;
	uint32_t bytes = vamana_code_bytes(layout);
	VamanaOffset offset = {.packed = (const uint8_t *) (code + 1),
						   .unit = query_unit,
						   .level_unit = code_unit,
						   .bias = 0.5F * (float) vamana_level_mask(layout) * code_unit,
						   .mask = vamana_level_mask(layout)};
	int32_t total = 0;

	for (uint32_t done = 0; done < layout->edge_bits; done += bytes)
	{
		uint32_t left = layout->edge_bits - done;

		offset.floats = query + done;
		total += edge_probe->kernels->quantise(&offset, left < bytes ? left : bytes,
											   edge_probe->values + done);
		offset.shift += (int) layout->code_bits;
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
	int32_t total = quantise_offset(edge_probe, query, (float) fmin(unit / step, FLT_MAX), code,
									(float) (code->scale / step));

	/* This turns a sum of signed values into 2 <t, e> / |e|. */
	double factor = 2 * step * root / (MEAN_SIZE * layout->edge_bits);
	const uint8_t *signs[VAMANA_MAX_DEGREE];
	int32_t sums[VAMANA_MAX_DEGREE];
	uint32_t strings = 0;

	for (; strings < count; strings++)
		signs[strings] =
			(const uint8_t *) (codes + places[strings] * size + sizeof(VamanaEdgeCode));
	for (; strings % VAMANA_SIGN_GROUP != 0; strings++)
		signs[strings] = signs[0];
	edge_probe->kernels->signs(signs, strings, edge_probe->values, layout->edge_bits, sums);

	for (uint32_t i = 0; i < count; i++)
	{
		double apart = ((const VamanaEdgeCode *) signs[i] - 1)->apart;

		squares[i] = squared + apart * (apart - factor * (2 * sums[i] - total));
	}
}
