#include "core/edge_coder.h"

#include <string.h>

#include "core/simd.h"

/*
 * Where two codes of one centre have the same level, all that is left is that level times the
 * difference of their scales.  Such signs would point every short edge along the radius.  So a
 * value within this share of a level counts as below zero, which the rotation makes mere noise.
 */
#define SAME_LEVEL 0.4

/* The squared length by which a code's error exceeds its residual, given that of its levels. */
static double
excess(const VamanaCode *code, double level_squares)
{
	return level_squares * code->scale * code->scale - (double) code->radius * code->radius;
}

/* The difference is that between the centres, plus one residual, less the other. */
VAMANA_VECTORISED static void
code_edge(VamanaStore *store, const VamanaCode *from, const VamanaCode *to, float *scratch,
		  VamanaEdgeCode *code)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	size_t padded = vamana_padded_dims(layout);
	float *difference = scratch;
	float *from_levels = scratch + padded;
	float *to_levels = from_levels + padded;
	double centres = 0;
	double unit;
	float from_squares = 0;
	float to_squares = 0;
	float same = 0;
	double squared;

	if (from->centre == to->centre)
		memset(difference, 0, padded * sizeof(float));
	else
	{
		memcpy(to_levels, store->centre(store, to->centre), layout->dims * sizeof(float));
		centres = vamana_rotated_difference(&store->rotation, to_levels,
											store->centre(store, from->centre), difference);
	}
	unit = fmax(fmax(centres, DBL_MIN), fmaxf(from->scale, to->scale));
	if (from->centre == to->centre)
		same = (float) (SAME_LEVEL * fminf(from->scale, to->scale) / unit);
	vamana_unpack(layout, from, from_levels);
	vamana_unpack(layout, to, to_levels);

#pragma omp simd reduction(+ : from_squares, to_squares)
	for (size_t i = 0; i < padded; i++)
	{
		float value = difference[i] * (float) (centres / unit) +
					  to_levels[i] * (float) (to->scale / unit) -
					  from_levels[i] * (float) (from->scale / unit);

		difference[i] = value < same ? -fabsf(value) : value;
		from_squares += from_levels[i] * from_levels[i];
		to_squares += to_levels[i] * to_levels[i];
	}
	vamana_encode_edge(layout, difference, unit, to->length, code);

	squared =
		(double) code->apart * code->apart - excess(from, from_squares) - excess(to, to_squares);
	code->apart = squared > 0 ? (float) fmin(sqrt(squared), code->apart) : 0;
}

void
vamana_code_new_edges(VamanaStore *store, const VamanaCode *from, const VamanaEdit *edit,
					  float *scratch, char *codes)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaNode *target = (VamanaNode *) (scratch + 3 * (size_t) vamana_padded_dims(layout));

	for (uint32_t i = 0; i < edit->after.count; i++)
		if (!vamana_edges_have(&edit->before, edit->after.to[i]))
		{
			store->read(store, &edit->after.to[i], 1, vamana_filters_offset(layout), target);
			code_edge(store, from, &target->code, scratch,
					  (VamanaEdgeCode *) (codes + i * vamana_edge_code_size(layout)));
		}
}
