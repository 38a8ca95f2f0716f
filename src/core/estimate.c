/*
 * RaBitQ's estimator and its error bound: from a code, a distance and a lower bound under it.
 *
 * With s the probe less the centre, and r the point less the centre, the squared distance is |r|^2
 * + |s|^2 - 2 <r, s>.  The code has |r|, and scale * <y, s> estimates the product (code.h). The
 * lower bound lies `sigmas` standard errors below the estimate.  Both are then turned into the
 * operator's terms, with allowance for its rounding.
 *
 * Exact layouts, bit strings and L1 do not use RaBitQ's bound.  In an exact layout, every `table`
 * argument here is NULL.
 */
#include <float.h>
#include <string.h>

#include "core/bound.h"
#include "core/probe_table.h"
#include "core/simd.h"
#include "core/space.h"

/* What the floats of a code and of a rotation can lose, relative to |r| |s|. */
#define FLOAT_ERROR 3e-7

/* Codes' headers and their products with a table, as columns for vector instructions. */
typedef struct Products
{
	float radius[VAMANA_MAX_DEGREE];
	float scale[VAMANA_MAX_DEGREE];
	float length[VAMANA_MAX_DEGREE];
	int32_t product[VAMANA_MAX_DEGREE];
} Products;

static inline int32_t
product_of(const VamanaProbe *probe, const Table *table, const VamanaCode *code)
{
	return probe->dot((const uint8_t *) (code + 1), table->values, probe->code_bytes);
}

static inline double
estimate_squared(const Table *table, double radius, double scale, double product)
{
	return radius * radius + table->squared - 2 * table->step * scale * (product - table->middle);
}

static inline double
exact_squared(const VamanaProbe *probe, const VamanaCode *code)
{
	const float *point = (const float *) (code + 1);
	uint32_t metric = probe->layout->metric;

	if (!vamana_layout_is_packed(probe->layout))
		return vamana_point_distance(probe->point, point, probe->layout->dims);
	if (memcmp(probe->point, point, probe->code_bytes) == 0)
		return 0;
	if (vamana_layout_is_sparse(probe->layout))
		return vamana_sparse_point_distance(&probe->sparse, (const VamanaSparseCode *) point);
	if (metric == VAMANA_MAXSIM)
		return vamana_token_point_distance(probe->layout, (const VamanaTokenCode *) probe->point,
										   (const VamanaTokenCode *) point);

	/* Hamming distance is squared L2 distance, and Jaccard's is close to that of the directions. */
	return vamana_string_distance(metric, probe->point, point, vamana_point_floats(probe->layout));
}

static inline const Table *
table_of(VamanaProbe *probe, const VamanaCode *code)
{
	return vamana_layout_is_exact(probe->layout) ? NULL : table_for(probe, code->centre);
}

static inline double
point_distance(const VamanaProbe *probe, const Table *table, const VamanaCode *code)
{
	return at_least_zero(
		table ? estimate_squared(table, code->radius, code->scale, product_of(probe, table, code))
			  : exact_squared(probe, code));
}

static inline double
graph_distance(const VamanaProbe *probe, const Table *table, const VamanaCode *code)
{
	double rise = vamana_height(probe->layout, code->length) - probe->height;

	return point_distance(probe, table, code) + rise * rise;
}

double
vamana_probe_point_distance(VamanaProbe *probe, const VamanaCode *code)
{
	return point_distance(probe, table_of(probe, code), code);
}

double
vamana_probe_graph_distance(VamanaProbe *probe, const VamanaCode *code)
{
	return graph_distance(probe, table_of(probe, code), code);
}

/*
 * The terms of the error bound.  The code's error is at right angles to r, so it meets only the
 * part of s that is too, which is no longer than the distance or than |s|.  The error of the
 * quantised probe meets all of r.
 */
static inline Terms
quantised_terms(const VamanaProbe *probe, const Table *table, const VamanaCode *code,
				int32_t product, double sigmas)
{
	double squared = at_least_zero(estimate_squared(table, code->radius, code->scale, product));
	double fixed =
		code->radius * (sigmas * ROUNDING_ERROR * table->step + FLOAT_ERROR * table->reach);

	/* A radius that was capped at FLT_MAX gives no lower bound. */
	return (Terms){.squared = squared,
				   .rest = code->radius < FLT_MAX ? squared - 2 * fixed : 0,
				   .slope = sigmas * probe->code_error * code->scale,
				   .reach = table->reach,
				   .length = code->length};
}

VAMANA_VECTORISED static double
l1_distance(const float *a, const float *b, uint32_t dims)
{
	double sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < dims; i++)
		sum += fabs((double) a[i] - b[i]);
	return sum;
}

/*
 * The L1 distance to a code, from unit * difference, which is the query less the code's centre.
 * These codes are not rotated, so errors need not cancel: the lower bound allows for the worst in
 * every dimension.  The estimate discounts gaps of less than a step.  Dimensions that hardly vary
 * would each add half of one, and lead a search to the rows whose steps are smallest.
 */
VAMANA_VECTORISED static VamanaEstimate
l1_from_code(const VamanaLayout *layout, const float *difference, double unit,
			 const VamanaCode *code)
{
	const uint8_t *packed = (const uint8_t *) (code + 1);
	uint32_t bits = layout->code_bits;
	size_t bytes = vamana_code_bytes(layout);
	int mask = vamana_level_mask(layout);

	/* In these units nothing overflows. */
	double common = fmax(fmax(unit, code->scale), DBL_MIN);
	float query_unit = (float) (unit / common);
	float step = (float) (code->scale / common);
	float middle = 0.5F * (float) mask;
	float slack = 0.5F * step + L1_FLOAT_ERROR * (query_unit + middle * step);
	float sum = 0;
	float least = 0;

	for (uint32_t shift = 0; shift < 8; shift += bits, difference += bytes)
#pragma omp simd reduction(+ : sum, least)
		for (size_t j = 0; j < bytes; j++)
		{
			float level = (float) (packed[j] >> shift & mask) - middle;
			float apart = fabsf(difference[j] * query_unit - level * step);
			float sure = (apart > slack ? apart : slack) - slack;

			sum += apart < 2 * sure ? apart : 2 * sure;
			least += sure;
		}
	return (VamanaEstimate){sum * common, code->scale < FLT_MAX ? least * common : 0};
}

static VamanaEstimate
estimate_l1(const VamanaProbe *probe, const Table *table, const VamanaCode *code)
{
	VamanaEstimate estimate;

	if (table)
		estimate = l1_from_code(probe->layout, table_floats(probe, table), table->unit, code);
	else
		estimate.lower_bound = estimate.distance =
			l1_distance(probe->point, (const float *) (code + 1), probe->layout->dims);
	estimate.lower_bound *= 1 - probe->rounding;
	return (VamanaEstimate){at_least_zero(estimate.distance),
							estimate.lower_bound > SHORTEST_SUMMABLE ? estimate.lower_bound : 0};
}

static inline VamanaEstimate
by_operator(const VamanaProbe *probe, uint32_t metric, double squared, double least, double length)
{
	return (VamanaEstimate){
		operator_value(metric, probe->length, squared, length),
		operator_lower_bound(metric, probe->length, probe->rounding, least, length)};
}

static inline bool
has_terms(const VamanaProbe *probe, double sigmas)
{
	return sigmas > 0 && vamana_layout_rotates(probe->layout);
}

/* One code's estimate, by the method that suits the layout and `sigmas`. */
static inline VamanaEstimate
rank(const VamanaProbe *probe, const Table *table, const VamanaCode *code, double sigmas)
{
	uint32_t metric = probe->layout->metric;
	double exact;

	if (table && has_terms(probe, sigmas))
	{
		Terms terms = quantised_terms(probe, table, code, product_of(probe, table, code), sigmas);

		return by_operator(probe, metric, terms.squared, squared_lower_bound(terms), terms.length);
	}
	if (sigmas == 0)
		return (VamanaEstimate){.distance = graph_distance(probe, table, code)};
	if (vamana_layout_is_sparse(probe->layout))
		return vamana_sparse_estimate(&probe->sparse, (const VamanaSparseCode *) (code + 1));
	if (metric == VAMANA_MAXSIM)
		return vamana_token_estimate(&probe->tokens, (const VamanaTokenCode *) (code + 1), sigmas);
	if (metric == VAMANA_L1)
		return estimate_l1(probe, table, code);
	if (vamana_metric_is_of_bits(metric))
	{
		exact = vamana_string_distance(metric, probe->point, (const float *) (code + 1),
									   vamana_point_floats(probe->layout));
		return (VamanaEstimate){exact, exact};
	}
	exact = point_distance(probe, NULL, code);
	return by_operator(probe, metric, exact, exact, code->length);
}

VamanaEstimate
vamana_probe_estimate(VamanaProbe *probe, const VamanaCode *code, double sigmas)
{
	return rank(probe, table_of(probe, code), code, sigmas);
}

static inline void
finish_under(uint32_t metric, const VamanaProbe *restrict probe, const Table *restrict table,
			 const Products *restrict all, size_t count, double sigmas,
			 VamanaEstimate *restrict estimates)
{
	for (size_t i = 0; i < count; i++)
	{
		VamanaCode code = {0, all->radius[i], all->scale[i], all->length[i]};
		Terms terms = quantised_terms(probe, table, &code, all->product[i], sigmas);

		estimates[i] =
			by_operator(probe, metric, terms.squared, squared_lower_bound(terms), terms.length);
	}
}

/*
 * Turn products into estimates.  Each takes up to three square roots in a row, so the loop is
 * vectorised, once for each metric.
 */
VAMANA_WIDELY_VECTORISED static void
finish_all(const VamanaProbe *probe, const Table *table, const Products *all, size_t count,
		   double sigmas, VamanaEstimate *estimates)
{
	if (probe->layout->metric == VAMANA_L2)
		finish_under(VAMANA_L2, probe, table, all, count, sigmas, estimates);
	else if (probe->layout->metric == VAMANA_COSINE)
		finish_under(VAMANA_COSINE, probe, table, all, count, sigmas, estimates);
	else
		finish_under(VAMANA_INNER_PRODUCT, probe, table, all, count, sigmas, estimates);
}

void
vamana_probe_estimate_many(VamanaProbe *probe, const VamanaNode *const *records, uint32_t count,
						   double sigmas, VamanaEstimate *estimates)
{
	bool exact = vamana_layout_is_exact(probe->layout);
	const Table *table = NULL;
	Products products;

	if (!has_terms(probe, sigmas))
	{
		for (size_t i = 0; i < count; i++)
			if (records[i] && (exact || (table = known_table(probe, records[i]->code.centre))))
				estimates[i] = rank(probe, table, &records[i]->code, sigmas);
			else
				estimates[i].distance = NAN;
		return;
	}

	/* Take the records in runs of one centre, which are usually long. */
	for (size_t first = 0, end; first < count; first = end)
	{
		table = records[first] ? known_table(probe, records[first]->code.centre) : NULL;
		estimates[first].distance = NAN;
		for (end = first;
			 table && end < count && records[end] && records[end]->code.centre == table->centre;
			 end++)
		{
			const VamanaCode *code = &records[end]->code;

			products.radius[end - first] = code->radius;
			products.scale[end - first] = code->scale;
			products.length[end - first] = code->length;
			products.product[end - first] = product_of(probe, table, code);
		}
		if (end > first)
			finish_all(probe, table, &products, end - first, sigmas, estimates + first);
		else
			end++;
	}
}
