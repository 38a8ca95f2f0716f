/*
 * Rotation, codes, and the estimates made from them.
 */
#include "core/probe.h"
#include "core/space.h"
#include "memory_store.h"

#define MOST_DIMS 1025
#define TRIALS 400

static const uint32_t all_bits[] = {2, 4, 8};

static VamanaLayout
layout_of(VamanaMetric metric, uint32_t dims, uint32_t bits)
{
	return (VamanaLayout){
		.seed = 7, .metric = metric, .dims = dims, .code_bits = bits, .degree = 8};
}

/* A point that lies about `spread` from `around` in each dimension; around may be NULL. */
static void
draw(Random *random, const float *around, double spread, uint32_t dims, float *point)
{
	for (uint32_t i = 0; i < dims; i++)
		point[i] = (float) ((around ? around[i] : 0) + spread * random_normal(random));
}

static void
rotation_keeps_length_and_spreads_a_spike(void)
{
	static VamanaRotation rotation;
	static float values[MOST_DIMS + 128];
	static const float origin[MOST_DIMS + 128];

	for (uint32_t dims = 100; dims <= MOST_DIMS; dims += 37)
	{
		VamanaLayout layout = layout_of(VAMANA_L2, dims, 8);
		uint32_t padded = vamana_padded_dims(&layout);
		float largest = 0;

		vamana_rotation_init(&rotation, &layout);
		memset(values, 0, sizeof(values));
		values[dims % 2 ? dims - 1 : 0] = 1;
		vamana_rotate(&rotation, values);
		for (uint32_t i = 0; i < padded; i++)
			largest = fmaxf(largest, fabsf(values[i]));
		CHECK(fabs(vamana_point_distance(values, origin, padded) - 1) < 1e-5);
		CHECK(largest * sqrt(padded) < 5.5);
	}
}

static void
a_code_decodes_to_near_its_point(void)
{
	static const double most_error[] = {0.5, 0.16, 0.015};
	static VamanaRotation rotation;
	static float centre[MOST_DIMS];
	static float point[MOST_DIMS];
	static float decoded[MOST_DIMS];
	static float scratch[MOST_DIMS + 128];
	static uint32_t room[(sizeof(VamanaCode) + MOST_DIMS + 128) / sizeof(uint32_t)];
	VamanaCode *code = (VamanaCode *) room;
	Random random = {.seed = 5};

	for (uint32_t dims = 100; dims <= MOST_DIMS; dims += 37)
		for (int b = 0; b < 3; b++)
		{
			VamanaLayout layout =
				layout_of(b == 2 && dims % 2 ? VAMANA_L1 : VAMANA_L2, dims, all_bits[b]);

			vamana_rotation_init(&rotation, &layout);
			draw(&random, NULL, 50, dims, centre);
			draw(&random, centre, 1, dims, point);
			vamana_encode(&rotation, point, centre, scratch, code);
			vamana_decode(&rotation, code, centre, scratch, decoded);
			CHECK(sqrt(vamana_point_distance(point, decoded, dims)) < most_error[b] * code->radius);

			for (uint32_t i = 0; i < dims; i++)
				centre[i] = point[i] = FLT_MAX;
			point[0] = 0;
			vamana_encode(&rotation, point, centre, scratch, code);
			vamana_decode(&rotation, code, centre, scratch, decoded);
			CHECK(isfinite(vamana_squared_length(decoded, dims)));
		}
}

/* Stored indexes hold these bytes, so a change here needs a new format version. */
static void
codes_keep_their_bytes(void)
{
	static const uint64_t expected[] = {0xAE7ED0AF12BA9FFD, 0xF0AB2F41267BB1DB, 0x3D88D3E1C6AE5122};

	for (int b = 0; b < 3; b++)
	{
		MemoryStore memory;
		float point[200];
		const uint8_t *bytes;
		uint64_t digest = 0;

		for (int i = 0; i < 200; i++)
			point[i] = (float) (vamana_hash(3, i) % 256);
		memory_open(&memory, layout_of(VAMANA_L2, 200, all_bits[b]), 1);
		bytes = (const uint8_t *) &memory_put(&memory, 0, point, 1, 0)->code;
		for (size_t i = 0; i < sizeof(VamanaCode) + vamana_code_bytes(memory.layout); i++)
			digest = vamana_hash(digest, bytes[i]);
		if (!CHECK(digest == expected[b]))
			printf("# %u bits: 0x%llX\n", all_bits[b], (unsigned long long) digest);
		memory_close(&memory);
	}
}

/* What pgvector's operator returns: a sum in float. */
static double
operator_result(VamanaMetric metric, const float *a, const float *b, uint32_t dims)
{
	float squared = 0;
	float apart = 0;
	float product = 0;
	float norm_a = 0;
	float norm_b = 0;

	for (uint32_t i = 0; i < dims; i++)
	{
		squared += (a[i] - b[i]) * (a[i] - b[i]);
		apart += fabsf(a[i] - b[i]);
		product += a[i] * b[i];
		norm_a += a[i] * a[i];
		norm_b += b[i] * b[i];
	}
	if (metric == VAMANA_L1)
		return apart;
	if (metric == VAMANA_COSINE)
		return 1 - fmax(-1, fmin(1, product / sqrt((double) norm_a * norm_b)));
	return metric == VAMANA_L2 ? sqrt((double) squared) : -product;
}

typedef struct Misses
{
	int at_2_sigmas;
	int at_6_sigmas;
} Misses;

/*
 * Count the lower bounds that exceed the true distance.  The centre lies `offset` from the origin,
 * rows `spread` from the centre, and queries `gap` from their rows.
 */
static Misses
count_misses(VamanaLayout layout, double offset, double spread, double gap)
{
	static float centre[MOST_DIMS], row[MOST_DIMS], query[MOST_DIMS], point[MOST_DIMS];
	Random random = {layout.dims, 0};
	MemoryStore memory;
	VamanaProbe *probe;
	Misses misses = {0};
	float length;

	memory_open(&memory, layout, 1);
	probe = vamana_probe_create(&memory.store);
	draw(&random, NULL, offset, layout.dims, centre);
	(void) vamana_place(&layout, centre, memory.centres, &length);
	for (int trial = 0; trial < TRIALS; trial++)
	{
		const VamanaCode *code;
		double truth;

		draw(&random, centre, spread, layout.dims, row);
		draw(&random, row, gap, layout.dims, query);
		truth = operator_result(layout.metric, row, query, layout.dims);
		CHECK(vamana_place(&layout, row, point, &length));
		code = &memory_put(&memory, 0, point, length, 0)->code;
		CHECK(vamana_node_is_sound(&layout, memory_node(&memory, 0)));
		CHECK(vamana_place(&layout, query, point, &length));
		vamana_probe_set_point(probe, point, length);
		misses.at_2_sigmas += truth < vamana_probe_estimate(probe, code, 2).lower_bound;
		misses.at_6_sigmas += truth < vamana_probe_estimate(probe, code, 6).lower_bound;
		CHECK(!isnan(vamana_probe_estimate(probe, code, 6).lower_bound));
	}
	memory_close(&memory);
	return misses;
}

static void
lower_bounds_hold_at_every_scale(void)
{
	/* Offset, spread and gap. */
	static const double cases[][3] = {{0, 1, 0},		 {0, 1, 1e-3},		{0, 1, 0.2},
									  {0, 1, 30},		 {1e5, 1, 0.5},		{0, 1e-15, 1e-16},
									  {0, 1e-22, 1e-22}, {0, 1e-42, 1e-42}, {0, 1e15, 1e14},
									  {0, 1e19, 1e12},	 {3e37, 3e37, 1e30}};
	static const uint32_t shapes[][2] = {{3, 32}, {3, 8}, {127, 8}, {200, 4}, {200, 2}};

	for (VamanaMetric metric = VAMANA_L2; metric <= VAMANA_L1; metric++)
		for (size_t s = 0; s < sizeof(shapes) / sizeof(shapes[0]); s++)
			for (size_t c = 0; c < sizeof(cases) / sizeof(cases[0]); c++)
			{
				Misses misses = count_misses(layout_of(metric, shapes[s][0], shapes[s][1]),
											 cases[c][0], cases[c][1], cases[c][2]);

				if (!CHECK(misses.at_6_sigmas == 0 && misses.at_2_sigmas < TRIALS * 0.06))
					printf("# metric %d, shape %zu, case %zu: %d and %d\n", metric, s, c,
						   misses.at_2_sigmas, misses.at_6_sigmas);
			}
}

/* A lower bound that is never missed at two standard errors would make scans read too many rows. */
static void
lower_bounds_are_tight(void)
{
	for (int b = 0; b < 3; b++)
		CHECK(count_misses(layout_of(VAMANA_L2, MOST_DIMS, all_bits[b]), 0, 1, 0.5).at_2_sigmas >
			  0);
}

static void
codes_compare_across_centres(void)
{
	enum
	{
		DIMS = 384
	};
	static float a[DIMS], b[DIMS];
	Random random = {5, 0};
	MemoryStore memory;
	VamanaProbe *probe;

	memory_open(&memory, layout_of(VAMANA_L2, DIMS, 4), 2);
	probe = vamana_probe_create(&memory.store);
	draw(&random, NULL, 1e4, DIMS, memory.centres);
	draw(&random, memory.centres, 1, DIMS, memory.centres + DIMS);
	for (uint32_t centre = 0; centre < 2; centre++)
	{
		double mean = 0;

		for (int trial = 0; trial < TRIALS; trial++)
		{
			double ratio;

			draw(&random, memory.centres, 1, DIMS, a);
			draw(&random, a, 0.5, DIMS, b);
			vamana_probe_set_code(probe, &memory_put(&memory, 0, a, 1, 0)->code);
			ratio =
				vamana_probe_graph_distance(probe, &memory_put(&memory, 1, b, 1, centre)->code) /
				vamana_point_distance(a, b, DIMS);
			CHECK(fabs(ratio - 1) < 0.25);
			mean += ratio / TRIALS;
		}
		CHECK(fabs(mean - 1) < 0.01);
	}
	memory_close(&memory);
}

static void
every_finite_half_widens_exactly(void)
{
	for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
	{
		int exponent = (int) (bits >> 10 & 31);
		double size =
			exponent ? ldexp(1024 + (bits & 1023), exponent - 25) : ldexp(bits & 1023, -24);
		float value;

		vamana_widen_halves(&(uint16_t){bits}, 1, &value);
		CHECK(exponent == 31 || value == (bits >> 15 ? -size : size));
	}
}

static void
string_distances_count_every_bit(void)
{
	Random random = {3, 0};

	for (uint32_t trial = 0; trial < TRIALS; trial++)
	{
		uint32_t a[5] = {0}, b[5] = {0}, words = 1 + trial % 5, both = 0, either = 0;

		for (uint32_t i = 0; i < 32 * words && trial >= 5; i++)
		{
			uint64_t bits = random_bits(&random);

			a[i / 32] |= (bits & 1) << i % 32;
			b[i / 32] |= (bits >> 1 & 1) << i % 32;
			both += bits % 4 == 3;
			either += bits % 4 != 0;
		}
		CHECK(vamana_string_distance(VAMANA_HAMMING, (float *) a, (float *) b, words) ==
			  either - both);
		CHECK(vamana_string_distance(VAMANA_JACCARD, (float *) a, (float *) b, words) ==
			  (both ? 1 - (double) both / either : 1));
	}
}

int
main(void)
{
	RUN(rotation_keeps_length_and_spreads_a_spike);
	RUN(a_code_decodes_to_near_its_point);
	RUN(codes_keep_their_bytes);
	RUN(lower_bounds_hold_at_every_scale);
	RUN(lower_bounds_are_tight);
	RUN(codes_compare_across_centres);
	RUN(every_finite_half_widens_exactly);
	RUN(string_distances_count_every_bit);
	return check_exit_status();
}
