/*
 * The codes of token vectors, against the operator's own MaxSim.
 */
#include "core/token_query.h"

#include <float.h>

#include "core/beam.h"
#include "memory_store.h"

typedef struct Case
{
	uint32_t dims;
	uint32_t room; /* the code's entries */
	uint32_t rows; /* the row's vectors */
	uint32_t queries;
	float scale;
	float offset; /* of every value, in units of the scale */
	float spread; /* of the lengths' logarithms */
	float noise;  /* between a query's vector and its match */
} Case;

typedef struct Outcome
{
	double exact;
	VamanaEstimate estimate;
} Outcome;

/* There is one store, which the next call opens again. */
static MemoryStore *
open_store(Case shape, uint64_t seed)
{
	static MemoryStore memory;
	VamanaLayout layout = {.seed = seed, .metric = VAMANA_MAXSIM, .dims = shape.dims, .degree = 4};

	layout.code_bits = vamana_token_code_bits(&layout, shape.room);
	CHECK(vamana_layout_is_valid(&layout));
	memory_open(&memory, layout, 1);
	return &memory;
}

/* Every other vector lies near one of `like`, as a query's matches do. */
static VamanaTokens
draw(MemoryStore *memory, Random *random, Case shape, uint32_t count, const VamanaTokens *like)
{
	size_t dims = shape.dims;
	float *values = memory_zeroed(memory, count * dims * sizeof(float));

	for (size_t t = 0; t < count; t++)
	{
		const float *near =
			like && t % 2 == 0 ? vamana_token(like, random_bits(random) % like->count, NULL) : NULL;
		float length = shape.scale * expf(shape.spread * random_normal(random));

		for (size_t i = 0; i < dims; i++)
			values[t * dims + i] = near ? near[i] + shape.noise * length * random_normal(random)
										: length * (shape.offset + random_normal(random));
	}
	return (VamanaTokens){(char *) values, dims * sizeof(float), count, dims, false};
}

static VamanaTokenCode *
encode(MemoryStore *memory, const VamanaTokens *row)
{
	VamanaTokenCode *code = vamana_allocate(&memory->store, vamana_code_bytes(memory->layout));

	vamana_token_encode(
		memory->layout, row,
		vamana_allocate(&memory->store, vamana_token_scratch_bytes(memory->layout, row->count)),
		code);
	return code;
}

static Outcome
try_case(Case shape, uint64_t seed, double sigmas)
{
	MemoryStore *memory = open_store(shape, seed);
	Random random = {seed, 0};
	VamanaTokens row = draw(memory, &random, shape, shape.rows, NULL);
	VamanaTokens asked = draw(memory, &random, shape, shape.queries, &row);
	VamanaMaxSim exact =
		vamana_maxsim_prepare(&asked, vamana_allocate(&memory->store, vamana_maxsim_bytes(&asked)));
	VamanaTokenCode *code = encode(memory, &row);
	VamanaTokenQuery query = {.store = &memory->store};
	Outcome outcome;

	CHECK(vamana_token_code_is_sound(memory->layout, code));
	vamana_token_query_set(&query, &asked);
	outcome = (Outcome){vamana_maxsim_distance(&exact, &row, NULL),
						vamana_token_estimate(&query, code, sigmas)};
	memory_close(memory);
	return outcome;
}

static void
a_bound_of_four_standard_errors_holds_for_all_shapes_and_magnitudes(void)
{
	static const uint32_t dims[] = {1, 3, 96, 128, 130, 384};
	static const float scales[] = {1, 1, 1e-42F, 1e-22F, 1e-10F, 1e17F, 1e30F};
	Random random = {1, 0};

	for (uint64_t seed = 0; seed < 1500; seed++)
	{
		Case shape = {dims[seed % 6],
					  4 * (1 + random_bits(&random) % 10),
					  1 + random_bits(&random) % (seed % 5 ? 40 : 4),
					  1 + random_bits(&random) % (seed % 11 ? 70 : 2),
					  scales[seed % 7],
					  (float) (random_bits(&random) % 3),
					  (float) (random_bits(&random) % 3),
					  0.3F};
		Outcome outcome = try_case(shape, seed, 4);

		CHECK(!(outcome.estimate.lower_bound > outcome.exact));
		CHECK(isfinite(outcome.estimate.distance) && !isnan(outcome.estimate.lower_bound));
	}
}

/* Two vectors are too few for the larger estimate to be often the wrong one. */
static void
estimates_are_unbiased_and_their_error_is_as_stated(void)
{
	for (uint32_t dims = 128; dims <= 512; dims *= 4)
	{
		double sum = 0;
		double squares = 0;

		for (uint64_t seed = 0; seed < 400; seed++)
		{
			Outcome outcome = try_case((Case){dims, 4, 2, 1, 1, 0, 0, 1.5F}, seed, 0.01);
			double error = (outcome.estimate.distance - outcome.exact) /
						   (100 * (outcome.estimate.distance - outcome.estimate.lower_bound));

			sum += error / 400;
			squares += error * error / 400;
		}
		CHECK(fabs(sum) < 0.15);
		CHECK(squares > 0.25 && squares < 1);
	}
}

/* Its vectors repeat 16 that are at right angles, which a sample with a fixed start would hit. */
static void
a_long_querys_variance_is_estimated_from_a_sample_of_its_pairs(void)
{
	Case shape = {128, 4, 1, 1024, 1, 0, 0, 0};
	MemoryStore *memory = open_store(shape, 1);
	float *values = memory_zeroed(memory, sizeof(float) * shape.queries * shape.dims);
	VamanaTokenQuery query = {.store = &memory->store};

	for (size_t t = 0; t < shape.queries; t++)
		values[t * shape.dims + t % 16] = 1;
	vamana_token_query_set(&query, &(VamanaTokens){(char *) values, shape.dims * sizeof(float),
												   shape.queries, shape.dims, false});
	CHECK(fabs(query.variance.whole / (query.lengths * query.lengths / 16) - 1) < 0.3);
	memory_close(memory);
}

/* With an offset of 3, unrelated vectors have a cosine of 0.9. */
static void
a_direction_that_all_vectors_share_adds_little_error(void)
{
	double errors[2] = {0};
	double margins[2] = {0};

	for (uint64_t seed = 0; seed < 100; seed++)
	{
		Outcome outcome =
			try_case((Case){128, 32, 32, 32, 1, 3 * (float) (seed % 2), 0, 1}, seed, 1);

		errors[seed % 2] += fabs(outcome.estimate.distance - outcome.exact);
		margins[seed % 2] += outcome.estimate.distance - outcome.estimate.lower_bound;
	}
	CHECK(errors[1] < 1.5 * errors[0] && margins[1] < 2.5 * margins[0]);
}

static void
a_row_of_one_vector_is_estimated_almost_exactly(void)
{
	Outcome outcome = try_case((Case){128, 4, 1, 32, 1, 0, 0, 0.3F}, 1, VAMANA_SEARCH_SIGMAS);

	CHECK(outcome.exact - outcome.estimate.lower_bound < 0.005 * fabs(outcome.exact));
}

static void
repeated_vectors_share_an_entry_and_the_odd_one_keeps_its_own(void)
{
	Case shape = {128, 8, 3, 1, 1, 0, 0, 0};
	MemoryStore *memory = open_store(shape, 1);
	VamanaTokens row = draw(memory, &(Random){1, 0}, shape, VAMANA_MAX_TOKENS, NULL);

	for (size_t t = 2; t + 1 < row.count; t++)
		memcpy((char *) row.values + t * row.stride, row.values + t % 2 * row.stride, row.stride);
	CHECK(encode(memory, &row)->count == 3);
	memory_close(memory);
}

/* An optimistic read may find anything. */
static void
arbitrary_bytes_are_harmless(void)
{
	Case shape = {40, 8, 8, 33, 1, 0, 0, 0};
	MemoryStore *memory = open_store(shape, 1);
	Random random = {1, 0};
	VamanaTokens asked = draw(memory, &random, shape, shape.queries, NULL);
	VamanaTokenCode *code = encode(memory, &asked);
	VamanaTokenQuery query = {.store = &memory->store};

	for (uint32_t trial = 0; trial < 2000; trial++)
	{
		for (size_t i = 0; i < vamana_code_bytes(memory->layout); i++)
			((uint8_t *) code)[i] = trial % 2 && i % 12 > 7 ? 0 : (uint8_t) random_bits(&random);
		vamana_token_query_set(&query, &asked);
		CHECK(isfinite(vamana_token_estimate(&query, code, 1).distance));
		vamana_token_query_set_excerpt(&query, code, trial);
		CHECK(isfinite(vamana_token_estimate(&query, code, 1).distance));
	}
	memory_close(memory);
}

int
main(void)
{
	RUN(a_bound_of_four_standard_errors_holds_for_all_shapes_and_magnitudes);
	RUN(estimates_are_unbiased_and_their_error_is_as_stated);
	RUN(a_long_querys_variance_is_estimated_from_a_sample_of_its_pairs);
	RUN(a_direction_that_all_vectors_share_adds_little_error);
	RUN(a_row_of_one_vector_is_estimated_almost_exactly);
	RUN(repeated_vectors_share_an_entry_and_the_odd_one_keeps_its_own);
	RUN(arbitrary_bytes_are_harmless);
	return check_exit_status();
}
