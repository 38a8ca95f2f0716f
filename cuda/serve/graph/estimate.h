/*
 * Estimates from a resident graph's codes, as core/estimate.c makes them.
 *
 * A scan rotates and quantises its query's difference from each centre.  Here the query is rotated
 * once, and a rotated centre is subtracted from it in floats.  So a change of centre is cheap, and
 * a search needs no table for each.
 */
#ifndef VAMANA_SERVE_GRAPH_ESTIMATE_H
#define VAMANA_SERVE_GRAPH_ESTIMATE_H

#include "core/beam.h"
#include "core/bound.h"
#include "serve/graph/job.h"

/* What a rotation's floats can lose, relative to a length; and a sum's, relative to its terms. */
#define ROTATION_ERROR 1e-6
#define SUM_ERROR 2e-6

/* Lanes read this many codes together, which shares the probe's loads and overlaps the codes'. */
#define CODES_AT_ONCE (VAMANA_LANES > 1 ? 4 : 1)
#define FETCHED_BYTES 64

typedef struct Estimate
{
	float distance; /* within FLT_MAX of 0, and FLT_MAX for NaN */
	float bound;
} Estimate;

typedef struct Quad
{
	float values[4];
} __attribute__((aligned(16), may_alias)) Quad;

typedef struct Sums
{
	float first;
	float second;
} Sums;

/* What is summed over a code's dimensions. */
typedef enum Summed
{
	PRODUCTS,	   /* level * s */
	LEVELS_APART,  /* under L1: the difference from s, and that less its largest error */
	SQUARES_APART, /* of an exact point */
	VALUES_APART,
	SHARED_BITS /* those in both strings, and in either */
} Summed;

IN_LINE void
mix_pairs(float *values, uint32_t count, uint32_t stride, float factor)
{
	FOR_LANES (pair, count / 2)
	{
		float *at = values + pair + pair / stride * stride;
		float a = at[0];
		float b = at[stride];

		at[0] = (a + b) * factor;
		at[stride] = (a - b) * factor;
	}
	lanes_sync();
}

/* As vamana_rotate(). */
IN_LINE void
rotate(const GraphJob *job, float *values)
{
	uint32_t window = 1;

	while (2 * window <= job->padded)
		window *= 2;
	for (uint32_t round = 0; round < VAMANA_ROTATION_ROUNDS; round++)
	{
		FOR_LANES (i, job->padded)
		{
			if (vamana_rotation_signs(&job->graph.meta.layout, round, i / 64) >> i % 64 & 1)
				values[i] = -values[i];
		}
		lanes_sync();
		for (uint32_t stride = 1; stride < window; stride *= 2)
			mix_pairs(values + (round % 2 ? job->padded - window : 0), window, stride,
					  2 * stride < window ? 1 : 1 / sqrtf((float) window));
		if (window < job->padded)
			mix_pairs(values, job->padded, job->padded / 2, (float) M_SQRT1_2);
	}
}

IN_LINE void
restart_probe(Probe *probe, float length, float offset, float excess)
{
	lanes_sync();
	if (VAMANA_LANE == 0)
	{
		probe->centre = VAMANA_NONE;
		probe->length = length;
		probe->offset = offset;
		probe->excess = excess;
	}
	lanes_sync();
}

/* Set a probe to a value, as vamana_place() makes a point of it.  Returns false if that fails. */
OUT_OF_LINE bool
set_probe_to_value(const GraphJob *job, Probe *probe, const float *value)
{
	const VamanaLayout *layout = &job->graph.meta.layout;
	const float *base = (const float *) (uintptr_t) job->graph.base;
	bool is_direction = layout->metric == VAMANA_COSINE || layout->metric == VAMANA_INNER_PRODUCT;
	float *point = probe->point;
	double squares = 0;
	double length;
	float offset = 0;

	FOR_LANES (i, is_direction ? job->floats : 0)
	{
		squares += (double) value[i] * value[i];
	}
	length = is_direction ? sqrt(vamana_lane_sum(squares)) : 1;
	if (length == 0)
		return false;

	FOR_LANES (i, probe_floats(job))
	{
		if (i >= job->floats)
			point[i] = 0;
		else if (is_direction)
			point[i] = (float) (value[i] / length);
		else
			memcpy(&point[i], &value[i], sizeof(float));
		if (i < job->floats && vamana_layout_rotates(layout))
		{
			point[i] -= base[i];
			offset += point[i] * point[i];
		}
	}
	restart_probe(probe, (float) fmin(length, (double) FLT_MAX), sqrtf(vamana_lane_sum(offset)), 0);
	if (vamana_layout_rotates(layout))
		rotate(job, point);
	return true;
}

/* A code's centre.  The copy has that of every record that is not free. */
IN_LINE const float *
centre_at(const GraphJob *job, uint32_t place)
{
	return (const float *) (uintptr_t)
		job->graph.centres[place < job->graph.centre_count ? place : 0];
}

/* Set a probe to the point that a record's code stands for. */
OUT_OF_LINE void
set_probe_to_code(const GraphJob *job, Probe *probe, const VamanaNode *record)
{
	const VamanaLayout *layout = &job->graph.meta.layout;
	const uint8_t *packed = (const uint8_t *) (record + 1);
	const VamanaCode *code = &record->code;
	float squares = 0;

	lanes_sync();
	if (vamana_layout_is_exact(layout))
	{
		FOR_LANES (i, job->floats)
		{
			memcpy(&probe->point[i], (const float *) (record + 1) + i, sizeof(float));
		}
	}
	else
	{
		const float *centre = centre_at(job, code->centre);
		uint32_t mask = (1U << layout->code_bits) - 1;

		FOR_LANES (i, job->padded)
		{
			uint32_t level =
				packed[i % job->code_bytes] >> i / job->code_bytes * layout->code_bits & mask;
			float residual = code->scale * ((float) level - 0.5F * (float) mask);

			probe->point[i] = centre[i] + residual;
			squares += residual * residual;
		}
	}
	restart_probe(probe, code->length, 0, vamana_lane_sum(squares) - code->radius * code->radius);
}

IN_LINE void
subtract_centre(const GraphJob *job, Probe *probe, uint32_t place)
{
	const float *centre = centre_at(job, place);
	const float *point = probe->point;
	float *difference = probe->difference;
	float squared = 0;
	float sum = 0;

	lanes_sync();
	FOR_LANES (i, job->padded)
	{
		float value = point[i] - centre[i];

		difference[i] = value;
		squared += value * value;
		sum += value;
	}
	squared = vamana_lane_sum(squared);
	sum = vamana_lane_sum(sum);
	if (VAMANA_LANE == 0)
	{
		probe->centre = place;
		probe->squared = squared;
		probe->sum = sum;
	}
	lanes_sync();
}

/* A level less half their number.  Its bits are put in a float's, which is quicker than a cast. */
IN_LINE float
signed_level(uint32_t word, uint32_t shift, uint32_t bits)
{
	return vamana_bits_float(0x4B000000U | (word >> shift & ((1U << bits) - 1))) -
		   (0x1p23F + (float) (1U << (bits - 1)));
}

IN_LINE void
add_exact_word(Sums *sums, Summed summed, uint32_t word, uint32_t own)
{
	float apart = vamana_bits_float(word) - vamana_bits_float(own);

	if (summed == SHARED_BITS)
	{
		sums->first += (float) vamana_count_ones(word & own);
		sums->second += (float) vamana_count_ones(word | own);
	}
	else
		sums->first += summed == SQUARES_APART ? apart * apart : fabsf(apart);
}

/* Add each lane's share of some codes' sums. */
IN_LINE void
sum_words(const GraphJob *job, const Probe *probe, Summed summed, uint32_t bits,
		  const VamanaNode *const *records, Sums *sums)
{
	const float *own = summed <= LEVELS_APART ? probe->difference : probe->point;
	uint32_t words = job->code_bytes / 4;
	float reach = summed == LEVELS_APART ? sqrtf(probe->squared) : 0;

	FOR_LANES (at, words)
	{
		uint32_t packed[CODES_AT_ONCE];

		UNROLLED
		for (int i = 0; i < CODES_AT_ONCE; i++)
		{
			packed[i] = ((const uint32_t *) (records[i] + 1))[at];
			if (summed > LEVELS_APART)
				add_exact_word(&sums[i], summed, packed[i], vamana_float_bits(own[at]));
		}
		for (uint32_t plane = 0; summed <= LEVELS_APART && plane < 8 / bits; plane++)
		{
			Quad s = ((const Quad *) own)[plane * words + at];

			UNROLLED
			for (int i = 0; i < CODES_AT_ONCE * 4; i++)
			{
				float level = signed_level(packed[i / 4], i % 4 * 8 + plane * bits, bits);
				float step = summed == PRODUCTS ? 0 : records[i / 4]->code.scale;
				float apart = fabsf(s.values[i % 4] - (level + 0.5F) * step);
				float slack = 0.5F * step + L1_FLOAT_ERROR * (reach + (float) (1U << bits) * step);
				float sure = fmaxf(apart - slack, 0);

				sums[i / 4].first +=
					summed == PRODUCTS ? level * s.values[i % 4] : fminf(apart, 2 * sure);
				if (summed == LEVELS_APART)
					sums[i / 4].second += sure;
			}
		}
	}
}

/* Give each lane of a ballot the sums of its record. */
IN_LINE Sums
sum_codes_as(const GraphJob *job, const Probe *probe, Summed summed, uint32_t bits,
			 const VamanaNode *record, uint32_t ballot)
{
	Sums own = {0, 0};

	while (ballot != 0)
	{
		const VamanaNode *records[CODES_AT_ONCE];
		uint32_t owners[CODES_AT_ONCE];
		Sums sums[CODES_AT_ONCE];

		UNROLLED
		for (int i = 0; i < CODES_AT_ONCE; i++)
		{
			owners[i] = i == 0 || ballot != 0 ? lowest_lane(ballot) : owners[0];
			records[i] = (const VamanaNode *) lane_value((uintptr_t) record, owners[i]);
			sums[i].first = sums[i].second = 0;
			ballot &= ballot - 1;
		}
		sum_words(job, probe, summed, bits, records, sums);
		UNROLLED
		for (int i = 0; i < CODES_AT_ONCE; i++)
		{
			sums[i].first = vamana_lane_sum(sums[i].first);
			if (summed == LEVELS_APART || summed == SHARED_BITS)
				sums[i].second = vamana_lane_sum(sums[i].second);
			if (owners[i] == VAMANA_LANE)
				own = sums[i];
		}
	}
	return own;
}

/* Each case is compiled with its own constants. */
IN_LINE Sums
sum_codes(const GraphJob *job, const Probe *probe, Summed summed, const VamanaNode *record,
		  uint32_t ballot)
{
	uint32_t bits = job->graph.meta.layout.code_bits;

	switch (summed)
	{
		case PRODUCTS:
			return bits == 4   ? sum_codes_as(job, probe, PRODUCTS, 4, record, ballot)
				   : bits == 8 ? sum_codes_as(job, probe, PRODUCTS, 8, record, ballot)
							   : sum_codes_as(job, probe, PRODUCTS, 2, record, ballot);
		case LEVELS_APART:
			return sum_codes_as(job, probe, LEVELS_APART, bits, record, ballot);
		case SQUARES_APART:
			return sum_codes_as(job, probe, SQUARES_APART, 8, record, ballot);
		case VALUES_APART:
			return sum_codes_as(job, probe, VALUES_APART, 8, record, ballot);
		default:
			return sum_codes_as(job, probe, SHARED_BITS, 8, record, ballot);
	}
}

IN_LINE Estimate
in_floats(double distance, double bound)
{
	Estimate estimate = {FLT_MAX, -FLT_MAX};

	/* An inner product that may overflow has no bound, but its distance still steers the search. */
	if (distance < FLT_MAX)
		estimate.distance = (float) fmax(distance, (double) -FLT_MAX);

	/* The bound may not be rounded up. */
	if (fabs(distance) < FLT_MAX && fabs(bound) < FLT_MAX / 2)
		estimate.bound = (float) (bound - fabs(bound) * FLT_EPSILON);
	return estimate;
}

/* One lane's estimate from its sums.  `own` is |s|^2 for its centre. */
IN_LINE Estimate
finish(const GraphJob *job, const Probe *probe, Summed summed, bool by_operator,
	   const VamanaCode *code, Sums sums, float own)
{
	const VamanaLayout *layout = &job->graph.meta.layout;
	double rounding = operator_rounding(layout);
	double squared = sums.first;
	double least = squared * (1 - rounding);

	if (summed == SHARED_BITS)
	{
		squared =
			vamana_bits_distance(layout->metric, (uint32_t) sums.first, (uint32_t) sums.second);
		return in_floats(squared, squared);
	}
	if (summed == LEVELS_APART || summed == VALUES_APART)
	{
		least = (summed == LEVELS_APART ? sums.second : sums.first) * (1 - 2 * rounding);
		return in_floats(sums.first, least > SHORTEST_SUMMABLE ? least : 0);
	}
	if (summed == PRODUCTS)
	{
		double squares = (double) code->radius * code->radius + own;
		double reach = sqrtf(own);
		double drift = ROTATION_ERROR * (2 * probe->offset + reach);
		Terms terms = {0, 0, VAMANA_SEARCH_SIGMAS * code_error_of(layout) * code->scale, reach, 0};

		squared = squares - probe->excess - 2.0 * code->scale * sums.first;
		terms.rest = squared - SUM_ERROR * squares - 2 * drift * (reach + code->radius);
		least = squared_lower_bound(terms);
	}
	if (!(fabs(squared) < FLT_MAX))
		return in_floats(INFINITY, 0);
	if (!by_operator)
		return in_floats(at_least_zero(squared), 0);
	return in_floats(
		operator_value(layout->metric, probe->length, squared, code->length),
		operator_lower_bound(layout->metric, probe->length, rounding, least, code->length));
}

/*
 * Each lane gives a record, or NULL, and gets its estimate.  That is of the operator's result, or
 * else of the squared distance between the points.
 */
OUT_OF_LINE Estimate
estimate(const GraphJob *job, Probe *probe, const VamanaNode *record, bool by_operator)
{
	const VamanaLayout *layout = &job->graph.meta.layout;
	bool is_exact = vamana_layout_is_exact(layout);
	bool is_l1 = by_operator && layout->metric == VAMANA_L1;
	Summed summed = vamana_metric_is_of_bits(layout->metric) ? SHARED_BITS
					: is_exact ? (is_l1 ? VALUES_APART : SQUARES_APART)
					: is_l1	   ? LEVELS_APART
							   : PRODUCTS;
	VamanaCode code = {0, 0, 0, 1};
	Sums sums = {0, 0};
	float own = 0;

	if (record)
		code = record->code;
	for (uint32_t left = lanes_ballot(record != NULL); left != 0;)
	{
		uint32_t centre = lane_value(code.centre, lowest_lane(left));
		bool takes_part = record && (is_exact || code.centre == centre);
		uint32_t ballot = lanes_ballot(takes_part);
		Sums found;

		if (!is_exact && centre != probe->centre)
			subtract_centre(job, probe, centre);
		found = sum_codes(job, probe, summed, record, ballot);
		if (takes_part)
			sums = found;
		if (takes_part && summed == PRODUCTS)
		{
			sums.first += 0.5F * probe->sum;
			own = probe->squared;
		}
		left &= ~ballot;
	}
	return finish(job, probe, summed, by_operator, &code, sums, own);
}

/* A record that is about to be estimated, or NULL if its slot is not in use on this level. */
IN_LINE const VamanaNode *
fetch_record(const GraphJob *job, uint32_t node, uint32_t level)
{
	const VamanaNode *record = record_of(job, node);

	for (uint32_t at = 0; record && at < job->code_bytes + FETCHED_BYTES; at += FETCHED_BYTES)
		fetch_soon((const char *) record + VAMANA_MIN(at, job->record_bytes - 1));
	return record && vamana_node_state(record) != VAMANA_FREE && vamana_node_level(record) == level
			   ? record
			   : NULL;
}

#endif
