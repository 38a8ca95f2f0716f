/*
 * A table holds, for each value of four signs, their products with every vector of a panel, as
 * bytes.  So an entry's products with 32 vectors take one addition of a register for each four of
 * its signs.  The steps are such that no sum overflows.
 */
#include "core/token_query.h"

#include <float.h>
#include <string.h>

#include "core/bound.h"
#include "core/simd.h"

#define LANES 32
#define TABLE_ROWS 16

/* An excerpt has this many vectors, times 1, 2 or 4. */
#define LEAST_EXCERPT 2
#define EXCERPT_SIZES 3

/* A vector is compared with a sample of the query's others, lest the time grow as their square. */
#define MOST_COMPARED 64

/* From this cosine, the tables of two vectors have much the same rounding errors. */
#define ROUNDED_ALIKE 0.98

typedef uint8_t Lanes __attribute__((vector_size(LANES), may_alias));

static size_t
panel_bytes(const VamanaLayout *layout)
{
	return (size_t) vamana_token_bits(layout) / 4 * TABLE_ROWS * LANES;
}

static void
make_room(VamanaTokenQuery *query, uint32_t count)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	size_t dims = vamana_rotated_dims(layout);
	size_t panels = (count + LANES - 1) / LANES;
	size_t cleared = panels * (panel_bytes(layout) + LANES * sizeof(float)) + dims * sizeof(float);

	query->memory = vamana_reserve(query->store, query->memory, &query->capacity,
								   VAMANA_CACHE_LINE + cleared + count * dims * sizeof(float), 1);
	query->tables = (int8_t *) query->memory + -(uintptr_t) query->memory % VAMANA_CACHE_LINE;
	query->steps = (float *) (query->tables + panels * panel_bytes(layout));
	query->sum = query->steps + panels * LANES;
	query->rotated = query->sum + dims;
	query->count = count;
	memset(query->tables, 0, cleared);
}

/* Fill in one lane of the tables, and return their step. */
static float
fill_lane(const float *vector, uint32_t bits, int8_t *lane)
{
	double magnitudes = DBL_MIN;
	double step;

	for (size_t i = 0; i < bits; i++)
		magnitudes += fabsf(vector[i]);

	/* Rounding can add a half in each table. */
	step = magnitudes / (INT8_MAX - bits / 8.0);
	for (const float *four = vector; four < vector + bits; four += 4)
		for (uint32_t signs = 0; signs < TABLE_ROWS; signs++, lane += LANES)
		{
			double sum = 0;

			for (uint32_t i = 0; i < 4; i++)
				sum += signs >> i & 1 ? four[i] : -four[i];
			*lane = (int8_t) lrint(sum / step);
		}
	return (float) step;
}

static inline float
product_of(const float *a, const float *b, size_t dims)
{
	float product = 0;

#pragma omp simd reduction(+ : product)
	for (size_t i = 0; i < dims; i++)
		product += a[i] * b[i];
	return product;
}

static inline void
add_variance(VamanaTokenVariance *variance, double weight, double whole, double axial)
{
	variance->whole += weight * whole;
	variance->axial += weight * axial;
}

/*
 * Two vectors that match the same entry have errors as correlated as they are.  Among many entries,
 * the square of their cosine stands for the chance of that.
 */
VAMANA_VECTORISED static void
find_variances(VamanaTokenQuery *query, const double *lengths)
{
	size_t dims = vamana_rotated_dims(vamana_store_layout(query->store));
	size_t stride = (query->count + MOST_COMPARED - 1) / MOST_COMPARED;
	double weight = 2 * (double) stride;
	double axial[VAMANA_MAX_TOKENS];
	double steps = 0;

	query->variance = query->shared_variance = (VamanaTokenVariance){0};
	for (size_t a = 0; a < query->count; a++)
	{
		const float *one = query->rotated + a * dims;

		axial[a] = product_of(one, query->sum, dims) / sqrt(query->sum_squares);
		query->variance.whole += lengths[a] * lengths[a];
		query->variance.axial += axial[a] * axial[a];
		steps += (double) query->steps[a] * query->steps[a];
		for (size_t b = vamana_hash(0, a) % stride; b < a; b += stride)
		{
			double product = product_of(one, query->rotated + b * dims, dims);
			double along = fmin(fmax(axial[a] * axial[b], 0), product);
			double cosine;

			if (product <= 0)
				continue;
			cosine = fmin(product / (lengths[a] * lengths[b]), 1);
			add_variance(&query->variance, weight * cosine * cosine, product, along);
			add_variance(&query->shared_variance, weight * (1 - cosine * cosine), product, along);
			if (cosine > ROUNDED_ALIKE)
				steps += weight * query->steps[a] * query->steps[b];
		}
	}
	query->rounding_variance = steps * ROUNDING_ERROR * ROUNDING_ERROR *
							   vamana_token_bits(vamana_store_layout(query->store)) / 4;
}

/* Make the rest of a query from its rotated vectors. */
static void
prepare(VamanaTokenQuery *query)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	uint32_t dims = vamana_rotated_dims(layout);
	double lengths[VAMANA_MAX_TOKENS];

	query->lengths = 0;
	for (size_t t = 0; t < query->count; t++)
	{
		const float *vector = query->rotated + t * dims;

		for (size_t i = 0; i < dims; i++)
			query->sum[i] += vector[i];
		query->lengths += lengths[t] = sqrt(vamana_squared_length(vector, dims));
		query->steps[t] = fill_lane(vector, vamana_token_bits(layout),
									query->tables + t / LANES * panel_bytes(layout) + t % LANES);
	}
	query->sum_squares = fmax(vamana_squared_length(query->sum, dims), DBL_MIN);
	find_variances(query, lengths);
}

void
vamana_token_query_set(VamanaTokenQuery *query, const VamanaTokens *tokens)
{
	make_room(query, tokens->count);
	query->unit = vamana_tokens_rotate(vamana_store_layout(query->store), tokens, query->rotated);
	prepare(query);
}

void
vamana_token_query_set_excerpt(VamanaTokenQuery *query, VamanaTokenCode *code, uint64_t choice)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	uint32_t dims = vamana_rotated_dims(layout);
	uint32_t bits = vamana_token_bits(layout);
	uint32_t count = LEAST_EXCERPT << choice % EXCERPT_SIZES;
	uint32_t entries = vamana_token_count(layout, code);
	const uint8_t *entry = vamana_token_entries(layout, code);

	/* Of scale * y, this share lies along the residual, by its squared length. */
	float step = code->scale_step * (float) M_2_PI * (float) bits / (float) dims;

	count = count < entries ? count : entries;
	entry += vamana_hash(0, choice) % (entries - count + 1) * vamana_token_entry_bytes(layout);
	make_room(query, count);
	for (size_t t = 0; t < count; t++, entry += vamana_token_entry_bytes(layout))
		for (size_t i = 0; i < dims; i++)
		{
			int level = i >= bits ? 0 : entry[1 + i / 8] >> i % 8 & 1 ? entry[0] : -entry[0];

			query->rotated[t * dims + i] =
				code->mean_step * (float) vamana_token_mean(code)[i] + step * (float) level;
		}
	query->unit = code->unit;
	prepare(query);
	vamana_token_encode_mean(layout, query->rotated, count, code);
}

/* Over a panel's vectors, the sum of the largest products with an entry, in steps of the scales. */
static inline float
sum_of_best(const Lanes *tables, const float *steps, const uint8_t *entry, uint32_t count,
			size_t sign_bytes)
{
	int16_t best[LANES];
	float sum = 0;

	for (size_t lane = 0; lane < LANES; lane++)
		best[lane] = INT16_MIN;
	for (; count > 0; count--, entry += 1 + sign_bytes)
	{
		Lanes low = {0};
		Lanes high = {0};
		int8_t products[LANES];

		for (size_t first = 0; first < sign_bytes; first += 4)
#pragma GCC unroll 4
			for (size_t i = 0; i < 4; i++)
			{
				const Lanes *pair = tables + 2 * (first + i) * TABLE_ROWS;
				size_t signs = entry[1 + first + i];

				low += pair[signs % TABLE_ROWS];
				high += pair[TABLE_ROWS + signs / TABLE_ROWS];
			}
		low += high;
		memcpy(products, &low, LANES);
		for (size_t lane = 0; lane < LANES; lane++)
		{
			int16_t scaled = (int16_t) (products[lane] * entry[0]);

			best[lane] = (int16_t) (scaled > best[lane] ? scaled : best[lane]);
		}
	}
#pragma omp simd reduction(+ : sum)
	for (size_t lane = 0; lane < LANES; lane++)
		sum += steps[lane] * (float) best[lane];
	return sum;
}

/* The cosine is between the code's axis and the sum of the query's vectors. */
static inline double
standard_error(const VamanaTokenQuery *query, const VamanaTokenCode *header, uint32_t entries,
			   double squared_cosine)
{
	double shared = 1 / fmax(entries, 1);
	double whole = query->variance.whole + shared * query->shared_variance.whole;
	double axial = squared_cosine * (query->variance.axial + shared * query->shared_variance.axial);
	double scale = (double) header->scale_step * VAMANA_SCALE_LEVELS;

	return sqrt(fmax(whole - axial, 0) * header->error * header->error +
				axial * header->axial_error * header->axial_error +
				query->rounding_variance * scale * scale);
}

VAMANA_VECTORISED VamanaEstimate
vamana_token_estimate(const VamanaTokenQuery *query, const VamanaTokenCode *code, double sigmas)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	VamanaTokenCode header = *code;
	uint32_t entries = vamana_token_count(layout, &header);
	size_t dims = vamana_rotated_dims(layout);
	double unit = query->unit * header.unit;
	double most = query->lengths * header.longest;
	const float *sum = query->sum;
	float with_mean = 0;
	double best = 0;
	double error;
	double score;
	double margin;

#pragma omp simd reduction(+ : with_mean)
	for (size_t i = 0; i < dims; i++)
		with_mean += sum[i] * (float) vamana_token_mean(code)[i];
	for (size_t first = 0; first < query->count; first += LANES)
		best += sum_of_best((const Lanes *) (query->tables + first / LANES * panel_bytes(layout)),
							query->steps + first, vamana_token_entries(layout, code), entries,
							vamana_token_bits(layout) / 8);
	score = with_mean * (double) header.mean_step + best * header.scale_step;
	error = standard_error(query, &header, entries,
						   (double) with_mean * with_mean / query->sum_squares /
							   fmax(vamana_mean_product(layout, code, code), 1));
	if (!isfinite(score * unit))
		return (VamanaEstimate){0, -INFINITY};

	/* The operator's floats may overflow or underflow, and both its sums and ours are rounded. */
	margin = unit * most * (double) (dims + query->count) * FLT_EPSILON +
			 (double) dims * query->count * FLT_MIN;
	return (VamanaEstimate){-unit * score, unit * most < FLT_MAX / 2
											   ? -unit * fmin(score + sigmas * error, most) - margin
											   : -INFINITY};
}
