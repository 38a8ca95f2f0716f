#include "core/sparse_query.h"

#include <string.h>

#include "core/bound.h"
#include "core/idset.h"

/* Most of a code's terms are not the query's, and an empty slot says so with no branch. */
#define SLOTS_PER_TERM 64
#define MOST_SLOT_BITS 16

/* The score of a code's terms, as they are estimated and at their most. */
typedef struct Score
{
	double estimate;
	double gain; /* from the terms whose signs agree, at their heaviest */
	double loss; /* from the others, at their lightest */
	uint32_t shared;
} Score;

static void
begin_terms(VamanaSparseQuery *query, uint32_t count)
{
	for (query->slot_bits = 1;
		 query->slot_bits < MOST_SLOT_BITS && 1U << query->slot_bits < SLOTS_PER_TERM * count;)
		query->slot_bits++;
	query->slots = vamana_reserve(query->store, query->slots, &query->slot_capacity,
								  1U << query->slot_bits, sizeof(uint16_t));
	memset(query->slots, 0, sizeof(uint16_t) << query->slot_bits);
	query->terms = vamana_reserve(query->store, query->terms, &query->capacity, count,
								  sizeof(VamanaQueryTerm));
	query->count = 0;
	query->squares = query->size = 0;
	query->rounding = (4.0 + count) * FLT_EPSILON;
}

/* The slot that holds a term, or else the empty one in which it belongs. */
static inline uint16_t *
slot_of(const VamanaSparseQuery *query, uint32_t term)
{
	uint32_t at = vamana_id_hash(term, query->slot_bits);

	while (query->slots[at] != 0 && query->terms[query->slots[at] - 1].term != term)
		at = (at + 1) & ((1U << query->slot_bits) - 1);
	return &query->slots[at];
}

static void
add_term(VamanaSparseQuery *query, uint32_t term, double weight)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);

	query->terms[query->count++] =
		(VamanaQueryTerm){weight, term, vamana_sparse_bit(layout, term, weight < 0)};
	*slot_of(query, term) = (uint16_t) query->count;
	query->squares += weight * weight;
	query->size = layout->metric == VAMANA_L1 ? query->size + fabs(weight) : sqrt(query->squares);
}

void
vamana_sparse_query_set(VamanaSparseQuery *query, const VamanaSparse *vector)
{
	begin_terms(query, vector->count);
	for (uint32_t i = 0; i < vector->count; i++)
		add_term(query, vector->terms[i], vector->weights[i]);
}

void
vamana_sparse_query_set_code(VamanaSparseQuery *query, const VamanaSparseCode *code)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	uint32_t count = vamana_sparse_count(layout, code);

	begin_terms(query, count);
	for (uint32_t i = 0; i < count; i++)
		add_term(query, vamana_sparse_terms(layout, code)[i],
				 vamana_level_weight(vamana_sparse_levels(code)[i], 1));
}

static inline Score
score_kept(const VamanaSparseQuery *query, const VamanaSparseCode *code, uint32_t metric)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	const uint32_t *terms = vamana_sparse_terms(layout, code);
	const uint16_t *slots = query->slots;
	uint32_t count = vamana_sparse_count(layout, code);
	uint32_t bits = query->slot_bits;
	uint16_t hits[VAMANA_MAX_CODE_TERMS];
	uint32_t hit_count = 0;
	Score score = {0};

	for (uint32_t i = 0; i < count; i++)
	{
		hits[hit_count] = (uint16_t) i;
		hit_count += slots[vamana_id_hash(terms[i], bits)] != 0 ? 1 : 0;
	}
	for (uint32_t i = 0; i < hit_count; i++)
	{
		uint32_t place = *slot_of(query, terms[hits[i]]);
		uint16_t level = vamana_sparse_levels(code)[hits[i]];
		uint16_t magnitude = level & ~VAMANA_LEVEL_SIGN;
		double own;

		if (place == 0)
			continue;
		own = query->terms[place - 1].weight;
		score.shared++;
		if ((own < 0) == (level >= VAMANA_LEVEL_SIGN))
		{
			score.estimate +=
				vamana_term_score(metric, fabs(own), vamana_level_weight(magnitude, 1));
			score.gain += vamana_term_score(metric, fabs(own), vamana_level_weight(magnitude, 2));
		}
		else if (metric != VAMANA_L1)
		{
			score.estimate -= fabs(own) * vamana_level_weight(magnitude, 1);
			score.loss += fabs(own) * vamana_level_weight(magnitude, 0);
		}
	}
	return score;
}

/* Add the most that the rest may gain: term by term, or else by Cauchy and Schwarz. */
static void
score_rest(const VamanaSparseQuery *query, const VamanaSparseCode *code, Score *score)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	const uint8_t *bitmap = vamana_sparse_bitmap(layout, code);
	double gain = 0;
	double squares = 0;

	for (const VamanaQueryTerm *own = query->terms; own < query->terms + query->count; own++)
		if (bitmap[own->bit / 8] >> own->bit % 8 & 1)
		{
			gain += vamana_term_score(layout->metric, fabs(own->weight), code->rest_largest);
			squares += own->weight * own->weight;
			score->shared++;
		}
	score->gain += fmin(gain, code->rest_size * (layout->metric == VAMANA_L1 ? 1 : sqrt(squares)));
}

double
vamana_sparse_point_distance(const VamanaSparseQuery *query, const VamanaSparseCode *code)
{
	uint32_t metric = vamana_store_layout(query->store)->metric;
	double squares = (double) code->kept_length * code->kept_length;
	double product = score_kept(query, code, VAMANA_L2).estimate;

	if (vamana_metric_is_of_directions(metric))
		return at_least_zero(2 - 2 * product / sqrt(query->squares * squares));
	return at_least_zero(query->squares + squares - 2 * product);
}

static double
distance_at(const VamanaSparseQuery *query, double size, double score)
{
	switch (vamana_store_layout(query->store)->metric)
	{
		case VAMANA_L2:
			return sqrt(at_least_zero(query->squares + size * size - 2 * score));
		case VAMANA_L1:
			return at_least_zero(query->size + size - 2 * score);
		case VAMANA_COSINE:
			return at_least_zero(1 - score / (query->size * size));
		default:
			return -score;
	}
}

double
vamana_sparse_score_at(const VamanaSparseQuery *query, double size, double distance)
{
	switch (vamana_store_layout(query->store)->metric)
	{
		case VAMANA_L2:
			return (query->squares + size * size - distance * fabs(distance)) / 2;
		case VAMANA_L1:
			return (query->size + size - distance) / 2;
		case VAMANA_COSINE:
			return (1 - distance) * query->size;
		default:
			return -distance;
	}
}

/*
 * Vectors that share no term have a bound that is their very distance under cosine and inner
 * product.  Most rows tie so, and a bound just below would have them all reranked.
 */
static double
lower_bound(const VamanaSparseQuery *query, const VamanaSparseCode *code, Score score)
{
	const VamanaLayout *layout = vamana_store_layout(query->store);
	double rounding = query->rounding + (code->count + code->rest_count) * (double) FLT_EPSILON;
	double most = score.gain * (1 + query->rounding) - score.loss * (1 - query->rounding) +
				  score.shared * (double) FLT_TRUE_MIN;
	double least;

	if (layout->metric == VAMANA_INNER_PRODUCT)
		return most + score.loss < FLT_MAX / 2 ? -most : -INFINITY;
	if (layout->metric == VAMANA_COSINE)
		return is_squarable(query->size) && is_squarable(code->size)
				   ? distance_at(query, code->size, most + fabs(most) * rounding)
				   : 0;
	least = distance_at(query, code->size, most) * (1 - rounding);
	return least > SHORTEST_SQUARABLE ? least : 0;
}

VamanaEstimate
vamana_sparse_estimate(const VamanaSparseQuery *query, const VamanaSparseCode *code)
{
	Score score = score_kept(query, code, vamana_store_layout(query->store)->metric);

	if (code->rest_count > 0)
		score_rest(query, code, &score);
	return (VamanaEstimate){distance_at(query, code->size, score.estimate),
							lower_bound(query, code, score)};
}
