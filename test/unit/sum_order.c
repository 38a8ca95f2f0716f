/*
 * Finding an operator's order of summation, and following it.
 */
#include "serve/operator.h"

#define MOST_DIMS 1100

typedef struct Subject
{
	uint32_t metric;
	uint32_t dims;
	VamanaSumOrder sum_order;
	Summation summation;
	bool has_halves; /* whose products neither underflow nor overflow */
} Subject;

static Random draws = {1, 0};

static double
by_sum_order(void *context, float *a, float *b)
{
	const Subject *subject = context;

	return vamana_ordered_distance(subject->metric, subject->sum_order, a, b, subject->dims);
}

static double
by_summation(void *context, float *a, float *b)
{
	const Subject *subject = context;

	return float_distance(subject->metric, a, b, subject->dims, subject->summation);
}

/* Whatever order this file's compiler likes. */
static double
by_compiler(void *context, float *a, float *b)
{
	const Subject *subject = context;
	float sum = 0;

#pragma omp simd reduction(+ : sum)
	for (uint32_t i = 0; i < subject->dims; i++)
		sum += a[i] * b[i];
	return -sum;
}

/*
 * Returns whether a summation order was found.  One that was must hold on other kinds of vectors.
 */
static bool
is_found(Subject subject, VamanaOperator call)
{
	float a[2 * MOST_DIMS];
	float *b = a + MOST_DIMS;
	int kinds = subject.has_halves ? UNDERFLOWING : HARDNESSES;
	VamanaSumOrder found = vamana_sum_order_find(subject.metric, subject.dims, call, &subject, a);

	for (int pair = 0; found.lanes && pair < 10 * kinds; pair++)
	{
		double expected;
		double distance;

		draw_vector(&draws, pair % kinds, a, subject.dims);
		draw_vector(&draws, pair % kinds, b, subject.dims);
		expected = call(&subject, a, b);
		distance = vamana_ordered_distance(subject.metric, found, a, b, subject.dims);
		CHECK(isfinite(expected) ? distance == expected : isnan(distance));
	}
	return found.lanes;
}

static void
every_sum_order_is_told_from_the_others_at_every_length(void)
{
	for (uint32_t turn = 0; turn < 400; turn++)
	{
		Subject subject = {.metric = VAMANA_L2 + random_bits(&draws) % 4,
						   .dims = turn % 10 ? 1 + turn % 70 : 1 + random_bits(&draws) % MOST_DIMS,
						   .sum_order = draw_sum_order(&draws)};

		CHECK(is_found(subject, by_sum_order));
	}
}

static double
by_sum_order_of_halves(void *context, float *a, float *b)
{
	for (uint32_t i = 0; i < 2 * ((const Subject *) context)->dims; i++)
	{
		float *value = (i % 2 ? a : b) + i / 2;
		uint32_t bits;

		memcpy(&bits, value, sizeof(bits));
		bits &= ~0x1FFFU;
		memcpy(value, &bits, sizeof(bits));
	}
	return by_sum_order(context, a, b);
}

static void
an_order_is_told_from_values_that_have_a_halfs_precision(void)
{
	for (uint32_t turn = 0; turn < 200; turn++)
	{
		Subject subject = {.metric = VAMANA_L2 + turn % 4,
						   .dims = turn % 5 ? 1 + turn % 70 : 1 + random_bits(&draws) % MOST_DIMS,
						   .sum_order = draw_sum_order(&draws),
						   .has_halves = true};

		CHECK(is_found(subject, by_sum_order_of_halves));
	}
}

static void
lanes_that_are_folded_in_halves_are_found_and_a_sum_from_the_end_is_not(void)
{
	for (uint32_t metric = VAMANA_L2; metric <= VAMANA_L1; metric++)
		for (size_t i = 0; i < sizeof(summations) / sizeof(summations[0]); i++)
		{
			Summation how = summations[i];

			CHECK(is_found((Subject){.metric = metric, .dims = 768, .summation = how},
						   by_summation) == (!how.is_reversed && how.lanes <= VAMANA_MAX_LANES));
		}
}

static void
an_order_that_is_nearly_a_sum_order_is_not_taken_for_one(void)
{
	for (uint32_t dims = 1; dims <= 70; dims++)
	{
		Subject subject = {VAMANA_INNER_PRODUCT, dims, {0}, {8, true, false}, false};

		/* Its last terms go to the lanes before the fold. */
		CHECK(is_found(subject, by_summation) || dims % 8 != 0);
		(void) is_found(subject, by_compiler);
	}
}

static void
bit_strings_need_no_sum_order(void)
{
	const uint32_t words[][2] = {{0x7FC00001, 0xFFFFFFFF}, {0x7F800000, 0x0000FFFF}, {0, 0}};
	float strings[3][2];

	memcpy(strings, words, sizeof(words));
	CHECK(vamana_ordered_distance(VAMANA_HAMMING, (VamanaSumOrder){0}, strings[0], strings[1], 2) ==
		  18);
	CHECK(vamana_ordered_distance(VAMANA_JACCARD, (VamanaSumOrder){0}, strings[0], strings[1], 2) ==
		  1 - 24 / 42.0);
	CHECK(vamana_ordered_distance(VAMANA_JACCARD, (VamanaSumOrder){0}, strings[2], strings[2], 2) ==
		  1);
}

int
main(void)
{
	RUN(every_sum_order_is_told_from_the_others_at_every_length);
	RUN(an_order_is_told_from_values_that_have_a_halfs_precision);
	RUN(lanes_that_are_folded_in_halves_are_found_and_a_sum_from_the_end_is_not);
	RUN(an_order_that_is_nearly_a_sum_order_is_not_taken_for_one);
	RUN(bit_strings_need_no_sum_order);
	return check_exit_status();
}
