/*
 * Top-k by the whole device: one array, fixed and variable segments, and runs of a label.
 */
#include "topk.cuh"
#include "topk/by_key.cuh"

using Ranking = topk::ByRadix<float>;
using Offsets = std::vector<uint64_t>;

static Indices
expected_rows(const std::vector<float> &keys, const Offsets &offsets, uint32_t k, Rule rule)
{
	Indices rows;

	for (size_t i = 0; i + 1 < offsets.size(); i++)
		append_expected(rows, keys.data() + offsets[i], offsets[i + 1] - offsets[i], k, rule);
	return rows;
}

static void
check_fixed(const std::vector<float> &keys, uint32_t count, uint32_t k, Rule rule)
{
	uint32_t length = keys.size() / count;
	OnDevice<float> input(keys);
	Offsets offsets;

	for (uint64_t i = 0; i <= count; i++)
		offsets.push_back(i * length);
	if (!CHECK(run_batched(input.data, topk::FixedSegments(count, length),
						   Ranking(rule.select, rule.ties),
						   k) == expected_rows(keys, offsets, k, rule)))
		printf("# %u segments of %u, k = %u\n", count, length, k);
}

static void
short_segments_match_a_stable_sort_at_every_width(void)
{
	uint32_t turn = 0;

	for (uint32_t width : {1, 32, 64, 128, 256, 1024, 4096, 32768})
		for (uint32_t length = width - 1; length <= width + 1; length++)
			for (uint32_t k : {0, 1, 10, 33, 128, 513, 2048, 2049, 5000})
				if (turn++ % 5 == 0 || !is_quick)
					check_fixed(draw_keys<float>(turn % PATTERNS, 3 * length, turn), 3, k,
								RULES[turn / 2 % 4]);
}

static void
long_segments_match_a_stable_sort_on_every_pattern(void)
{
	uint32_t length = is_quick ? 100003 : 600011;
	uint32_t turn = 0;

	for (int pattern = 0; pattern < PATTERNS; pattern++)
		for (uint32_t k : {10, 2048, 3000, 700000})
			if (++turn % 7 == 1 || !is_quick)
				check_fixed(draw_keys<float>(pattern, 2 * length, turn), 2, k,
							RULES[(turn + pattern) % 4]);
}

static void
more_segments_than_blocks_are_all_done(void)
{
	if (!is_quick)
		check_fixed(draw_keys<float>(NORMAL, 70001 * 70, 1), 70001, 8, RULES[1]);
	check_fixed(draw_keys<float>(SPECIALS, 301 * 300, 2), 301, 40, RULES[0]);
}

static void
many_segments_take_a_warp_each_on_every_pattern(void)
{
	constexpr uint32_t SHAPES[][2] = {{128, 100}, {500, 50}, {256, 255}, {1024, 100}, {2047, 10}};
	uint32_t turn = 0;

	for (auto [length, k] : SHAPES)
		for (int pattern = 0; pattern < PATTERNS; pattern++)
			if (++turn % (is_quick ? 11 : 1) == 0)
				check_fixed(draw_keys<float>(pattern, topk::MANY_SEGMENTS * length, turn),
							topk::MANY_SEGMENTS, k, RULES[turn % 4]);
}

static void
a_sample_that_misleads_costs_only_time(void)
{
	for (double shift : {-100.0, 100.0})
	{
		std::vector<float> in_block = draw_keys<float>(NORMAL, 16384, 3);
		std::vector<float> on_device = draw_keys<float>(NORMAL, 200000, 4);

		mislead_sample(in_block, 256, shift);
		mislead_sample(on_device, topk::SAMPLES, shift);
		check_fixed(in_block, 1, 100, RULES[0]);
		check_fixed(on_device, 1, 1000, RULES[0]);
	}
}

/* Offsets of many empty or tiny segments, some of every size, and one that is huge. */
static Offsets
uneven_offsets(uint32_t huge)
{
	Random random = {5, 0};
	Offsets offsets = {0};

	for (int i = 0; i < 200; i++)
	{
		uint64_t length = random_bits(&random) % (i % 10 ? 4 : 1 << (random_bits(&random) % 18));

		offsets.push_back(offsets.back() + (i == 77 ? huge : length));
	}
	return offsets;
}

static void
one_huge_segment_among_tiny_and_empty_ones(void)
{
	uint32_t huge = is_quick ? 140000 : 1500000;
	Offsets offsets = uneven_offsets(huge);
	OnDevice<uint64_t> device_offsets(offsets);
	topk::OffsetSegments segments(device_offsets.data, offsets.size() - 1, offsets.back(), huge);
	uint32_t turn = 0;

	for (int pattern = is_quick ? SPECIALS : 0; pattern < PATTERNS; pattern++)
	{
		std::vector<float> keys = draw_keys<float>(pattern, offsets.back(), 6);
		OnDevice<float> input(keys);

		for (uint32_t k : {3, 200, 4000})
		{
			Rule rule = RULES[turn++ % 4];

			CHECK(run_batched(input.data, segments, Ranking(rule.select, rule.ties), k) ==
				  expected_rows(keys, offsets, k, rule));
		}
	}
}

static void
runs_of_a_label_are_segments_and_values_follow_their_keys(void)
{
	constexpr uint32_t K = 5;
	constexpr uint32_t MOST_RUNS = 300;
	Offsets offsets = uneven_offsets(140000);
	std::vector<int> labels;

	offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
	for (size_t run = 1; run < offsets.size(); run++)
		labels.resize(offsets[run], int(run % 2));

	std::vector<float> keys = draw_keys<float>(TWO_VALUES, labels.size(), 7);
	Indices expected = expected_rows(keys, offsets, K, RULES[0]);
	Indices places(keys.size());

	std::iota(places.begin(), places.end(), 0);

	OnDevice<int> device_labels(labels);
	OnDevice<float> input(keys);
	OnDevice<uint64_t> starts(MOST_RUNS);
	OnDevice<uint32_t> found(1);
	topk::Runs runs(starts.data, found.data, MOST_RUNS, keys.size(), keys.size());
	size_t bytes = 0;

	CHECK_CUDA(topk::find_runs(nullptr, bytes, device_labels.data, runs));

	OnDevice<char> scratch(bytes);

	CHECK_CUDA(topk::find_runs(scratch.data, bytes, device_labels.data, runs));
	CHECK(found.read()[0] == offsets.size() - 1);
	for (int pattern = is_quick ? SPECIALS : 0; pattern < PATTERNS; pattern++)
	{
		std::vector<float> drawn = draw_keys<float>(pattern, labels.size(), 8);
		OnDevice<float> device_drawn(drawn);
		Rule rule = RULES[pattern % 4];

		for (uint32_t k : {0, 40, 3000})
		{
			Indices rows = expected_rows(drawn, offsets, k, rule);

			rows.resize(MOST_RUNS * k, UNWRITTEN);
			CHECK(run_batched(device_drawn.data, runs, Ranking(rule.select, rule.ties), k) == rows);
		}
	}
	expected.resize(MOST_RUNS * K, UNWRITTEN);
	if (!CHECK(run_batched(input.data, runs, Ranking(Select::SMALLEST), K) == expected))
		return;

	OnDevice<uint32_t> winners(expected);
	OnDevice<uint32_t> values(places);
	OnDevice<uint32_t> gathered(expected.size());

	CHECK_CUDA(topk::gather(values.data, runs, {winners.data, K}, gathered.data));
	for (size_t i = 0; i < expected.size(); i++)
		if (expected[i] != UNWRITTEN)
			expected[i] += offsets[i / K];
	CHECK(gathered.read() == expected);
}

static void
no_keys_make_no_runs_and_no_winners(void)
{
	OnDevice<int> labels(0);
	OnDevice<float> input(0);
	OnDevice<uint64_t> starts(3);
	OnDevice<uint32_t> found(1);
	topk::Runs runs(starts.data, found.data, 3, 0, 100);
	size_t bytes = 0;

	CHECK_CUDA(topk::find_runs(nullptr, bytes, labels.data, runs));

	OnDevice<char> scratch(bytes);

	CHECK_CUDA(topk::find_runs(scratch.data, bytes, labels.data, runs));
	CHECK(found.read()[0] == 0);
	CHECK(run_batched(input.data, runs, Ranking(Select::SMALLEST), 2) == Indices(6, UNWRITTEN));
}

/* A capture fails if anything waits for the stream or allocates. */
template <Output OUTPUT, uint32_t K>
static void
check_captured(void)
{
	std::vector<float> keys = draw_keys<float>(NORMAL, 100000, 8);
	OnDevice<float> input(keys);
	OnDevice<uint32_t> indices(K);
	size_t bytes = 0;
	cudaStream_t stream;
	cudaGraph_t graph;
	cudaGraphExec_t replay;
	auto select = [&](void *scratch) {
		return topk::device<OUTPUT>(scratch, bytes, input.data, keys.size(),
									Ranking(Select::SMALLEST), {indices.data, K}, stream);
	};

	CHECK_CUDA(cudaStreamCreate(&stream));
	CHECK_CUDA(select(nullptr));

	OnDevice<char> scratch(bytes);

	CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	CHECK_CUDA(select(scratch.data));
	CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
	CHECK_CUDA(cudaGraphInstantiate(&replay, graph, 0));
	for (int i = 0; i < 2; i++)
		CHECK_CUDA(cudaGraphLaunch(replay, stream));
	CHECK(
		rows_match(OUTPUT, indices.read(), expected_rows(keys, {0, keys.size()}, K, RULES[0]), K));
	bytes--;
	CHECK(select(scratch.data) == cudaErrorInvalidValue);
	cudaGraphExecDestroy(replay);
	cudaGraphDestroy(graph);
	cudaStreamDestroy(stream);
}

static void
a_call_can_be_captured_in_a_graph_and_replayed(void)
{
	check_captured<Output::SORTED, 3000>();
	check_captured<Output::UNORDERED, 300>();
}

constexpr uint64_t HUGE_LENGTH = (1ULL << 31) + (1 << 20) + 1;

static_assert(HUGE_LENGTH % 25 == 0);

/* All are NaN but the last, so the answer is known without a sort. */
static void
more_than_two_billion_keys(void)
{
	OnDevice<float> input(HUGE_LENGTH);
	Indices expected = {uint32_t(HUGE_LENGTH - 1)};

	CHECK_CUDA(cudaMemset(input.data + HUGE_LENGTH - 1, 0, sizeof(float)));
	for (uint32_t i = 0; i < 4999; i++)
		expected.push_back(i);
	CHECK(run_batched(input.data, topk::FixedSegments(1, HUGE_LENGTH), Ranking(Select::SMALLEST),
					  5000) == expected);
	CHECK(run_batched(input.data, topk::FixedSegments(1, HUGE_LENGTH),
					  Ranking(Select::LARGEST, Ties::HIGHER_INDEX),
					  2) == (Indices{HUGE_LENGTH - 2, HUGE_LENGTH - 3}));

	/* The same keys as long segments, and as short ones. */
	for (uint32_t count : {5U, uint32_t(HUGE_LENGTH / 25)})
	{
		expected.assign(count, 0);
		expected.back() = HUGE_LENGTH / count - 1;
		CHECK(run_batched(input.data, topk::FixedSegments(count, HUGE_LENGTH / count),
						  Ranking(Select::SMALLEST), 1) == expected);
	}
}

int
main(void)
{
	size_t free_bytes = 0;
	size_t total_bytes;

	start_topk_tests();
	RUN(short_segments_match_a_stable_sort_at_every_width);
	RUN(long_segments_match_a_stable_sort_on_every_pattern);
	RUN(more_segments_than_blocks_are_all_done);
	RUN(many_segments_take_a_warp_each_on_every_pattern);
	RUN(a_sample_that_misleads_costs_only_time);
	RUN(one_huge_segment_among_tiny_and_empty_ones);
	RUN(runs_of_a_label_are_segments_and_values_follow_their_keys);
	RUN(no_keys_make_no_runs_and_no_winners);
	RUN(a_call_can_be_captured_in_a_graph_and_replayed);

	cudaMemGetInfo(&free_bytes, &total_bytes);
	if (!check_skip_reason && (is_quick || free_bytes < 2 * HUGE_LENGTH * sizeof(float)))
		check_skip_reason = "it needs a full run, and 17 GB free on the GPU";
	RUN(more_than_two_billion_keys);
	return check_exit_status();
}
