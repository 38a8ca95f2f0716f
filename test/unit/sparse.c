/*
 * The codes of sparse vectors, their bounds and their postings.
 */
#include "core/posting.h"
#include "core/sparse_query.h"
#include "memory_store.h"

#define TRIALS 4000
#define CODE_TERMS 16
#define MOST_TERMS 60

typedef struct Vector
{
	uint32_t terms[MOST_TERMS];
	float weights[MOST_TERMS];
	VamanaSparse view;
	union
	{
		VamanaSparseCode code;
		uint32_t words[(VAMANA_SPARSE_HEADER_BYTES + CODE_TERMS * VAMANA_TERM_BYTES) / 4];
	};
} Vector;

typedef struct Pair
{
	MemoryStore memory;
	VamanaSparseQuery query;
	Vector own;
	Vector row;
} Pair;

static void
encode(const VamanaLayout *layout, Vector *vector, uint32_t count)
{
	float scratch[MOST_TERMS];

	vector->view = (VamanaSparse){vector->terms, vector->weights, count};
	vamana_sparse_encode(layout, &vector->view, scratch, &vector->code);
}

/* The weights may be signed, equal or very uneven, and of any scale.  All terms share few lists. */
static void
draw_vector(const VamanaLayout *layout, Random *random, double scale, Vector *vector)
{
	uint32_t stride = layout->dims > VAMANA_TERM_LISTS ? VAMANA_TERM_LISTS : 1;
	double share = pow(random_uniform(random), 2);
	bool is_signed = random_bits(random) % 2;
	double spread = (double[]){0, 1, 10}[random_bits(random) % 3];
	uint32_t count = 0;

	for (uint32_t term = 0; term < MOST_TERMS; term++)
	{
		double magnitude = scale * exp(spread * random_normal(random));

		vector->terms[count] = term * stride;
		vector->weights[count] = (float) fmin(fmax(magnitude, FLT_TRUE_MIN), FLT_MAX) *
								 (is_signed && random_bits(random) % 2 ? -1.0F : 1.0F);
		count += random_uniform(random) < share || (count == 0 && term == MOST_TERMS - 1);
	}
	encode(layout, vector, count);
}

static void
open_pair(Pair *pair, uint32_t trial)
{
	static const double scales[] = {1, 1, 1, 1e-42, 1e-22, 1e-9, 1e18, 1e37};
	Random random = {trial, 0};

	memory_open(&pair->memory,
				(VamanaLayout){.metric = VAMANA_L2 + trial % 4,
							   .dims = trial / 4 % 2 ? MOST_TERMS : VAMANA_MAX_SPARSE_DIMS,
							   .code_bits = vamana_sparse_code_bits(CODE_TERMS),
							   .degree = 4},
				1);
	draw_vector(pair->memory.layout, &random, scales[trial / 8 % 8], &pair->own);
	if (trial % 5 == 0)
		random.drawn = 0;
	draw_vector(pair->memory.layout, &random, scales[trial / (trial % 3 ? 8 : 64) % 8], &pair->row);
	pair->query = (VamanaSparseQuery){.store = &pair->memory.store};
	vamana_sparse_query_set(&pair->query, &pair->own.view);
}

static float
weight_of(const Vector *vector, uint32_t term)
{
	for (uint32_t i = 0; i < vector->view.count; i++)
		if (vector->terms[i] == term)
			return vector->weights[i];
	return 0;
}

/* As pgvector computes it, with sums in float. */
static double
operator_result(const Pair *pair)
{
	uint32_t metric = pair->memory.layout->metric;
	uint32_t stride = pair->memory.layout->dims > VAMANA_TERM_LISTS ? VAMANA_TERM_LISTS : 1;
	float sum = 0;
	float own_squares = 0;
	float row_squares = 0;
	double similarity;

	for (uint32_t term = 0; term < MOST_TERMS; term++)
	{
		float a = weight_of(&pair->own, term * stride);
		float b = weight_of(&pair->row, term * stride);

		sum += metric == VAMANA_L2 ? (a - b) * (a - b) : metric == VAMANA_L1 ? fabsf(a - b) : a * b;
		own_squares += a * a;
		row_squares += b * b;
	}
	if (metric != VAMANA_COSINE)
		return metric == VAMANA_L2 ? sqrt((double) sum) : metric == VAMANA_L1 ? sum : -sum;
	similarity = sum / sqrt((double) own_squares * row_squares);
	return isnan(similarity) ? NAN : 1 - fmax(-1, fmin(similarity, 1));
}

static void
lower_bound_never_exceeds_the_operator(void)
{
	for (uint32_t trial = 0; trial < 10 * TRIALS; trial++)
	{
		Pair pair;
		double bound;

		open_pair(&pair, trial);
		bound = vamana_sparse_estimate(&pair.query, &pair.row.code).lower_bound;
		CHECK(vamana_sparse_is_sound(pair.memory.layout, &pair.row.code));
		CHECK(!isnan(bound) && !(bound > operator_result(&pair)));
		memory_close(&pair.memory);
	}
}

static void
inner_product_of_a_whole_row_is_bounded_within_a_hundredth(void)
{
	uint32_t tried = 0;

	for (uint32_t trial = VAMANA_INNER_PRODUCT - VAMANA_L2; trial < TRIALS; trial += 4)
	{
		Pair pair;
		double error = 0;

		open_pair(&pair, trial);
		for (uint32_t i = 0; i < pair.row.view.count; i++)
			error += fabs(0.01 * weight_of(&pair.own, pair.row.terms[i]) * pair.row.weights[i]);
		if (pair.row.code.rest_count == 0 && pair.row.code.size > 1e-20 &&
			pair.row.code.size < 1e30 && (error == 0 || (error > 1e-30 && error < 1e30)))
			tried += CHECK(vamana_sparse_estimate(&pair.query, &pair.row.code).lower_bound >=
						   operator_result(&pair) - error);
		memory_close(&pair.memory);
	}
	CHECK(tried > TRIALS / 20);
}

static void
code_keeps_the_heaviest_terms_and_tells_the_others_apart(void)
{
	for (uint32_t trial = 0; trial < TRIALS; trial++)
	{
		Pair pair;
		const VamanaLayout *layout;
		Vector *row = &pair.row;
		Vector before;

		open_pair(&pair, trial);
		layout = pair.memory.layout;
		before = *row;
		CHECK(row->code.count == fmin(row->view.count, CODE_TERMS));
		CHECK(row->code.count + row->code.rest_count == (int) row->view.count);
		for (uint32_t i = 0; i < row->code.count; i++)
			CHECK(fabsf(weight_of(row, vamana_sparse_terms(layout, &row->code)[i])) >=
				  row->code.rest_largest);

		row->weights[0] = nextafterf(row->weights[0], row->weights[0] > 1 ? 0 : 2);
		encode(layout, row, row->view.count);
		CHECK(memcmp(row->words, before.words, sizeof(row->words)) != 0);
		memory_close(&pair.memory);
	}
}

static void
postings_bound_every_weight_and_the_size(void)
{
	for (uint32_t trial = 0; trial < TRIALS; trial++)
	{
		Pair pair;
		const VamanaLayout *layout;
		uint32_t keys[9 * CODE_TERMS + 1];
		uint32_t count;
		double unit;

		open_pair(&pair, trial);
		layout = pair.memory.layout;
		count = vamana_postings_of(layout, &pair.row.code, keys);
		unit = layout->metric == VAMANA_COSINE ? pair.row.code.size : 1;
		CHECK(keys[count - 1] >= VAMANA_FIRST_SIZE_KEY &&
			  vamana_key_size(keys[count - 1]) <= pair.row.code.size);
		for (uint32_t i = 0; i < count; i++)
			for (uint32_t j = 0; j < i; j++)
				CHECK(keys[i] != keys[j]);
		for (uint32_t i = 0; i < pair.row.view.count; i++)
		{
			uint32_t term = pair.row.terms[i];
			float weight = pair.row.weights[i];
			uint32_t own = vamana_term_list(term, weight < 0);
			uint32_t rest = vamana_rest_list(vamana_sparse_bit(layout, term, weight < 0));
			float most = -1;

			for (uint32_t j = 0; j < count; j++)
				if (keys[j] >> VAMANA_WEIGHT_BITS == own || keys[j] >> VAMANA_WEIGHT_BITS == rest)
					most = fmaxf(most, vamana_key_weight(keys[j]));
			CHECK(most >= (float) (fabsf(weight) / unit));
		}
		memory_close(&pair.memory);
	}
}

/* The sanitizers judge the reads. */
static void
arbitrary_bytes_are_read_within_the_code(void)
{
	for (uint32_t trial = 0; trial < TRIALS; trial++)
	{
		Random random = {trial, 0};
		Pair pair;
		uint32_t *words;

		open_pair(&pair, trial);
		words = memory_zeroed(&pair.memory, sizeof(pair.row.words));
		for (size_t i = 0; i < sizeof(pair.row.words) / sizeof(*words); i++)
			words[i] = (uint32_t) random_bits(&random);
		(void) vamana_sparse_estimate(&pair.query, (VamanaSparseCode *) words);
		CHECK(vamana_sparse_point_distance(&pair.query, (VamanaSparseCode *) words) >= 0);
		CHECK(!vamana_sparse_is_sound(pair.memory.layout, (VamanaSparseCode *) words));
		memory_close(&pair.memory);
	}
}

int
main(void)
{
	RUN(lower_bound_never_exceeds_the_operator);
	RUN(inner_product_of_a_whole_row_is_bounded_within_a_hundredth);
	RUN(code_keeps_the_heaviest_terms_and_tells_the_others_apart);
	RUN(postings_bound_every_weight_and_the_size);
	RUN(arbitrary_bytes_are_read_within_the_code);
	return check_exit_status();
}
