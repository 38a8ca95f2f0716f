/*
 * Tests of whole builds, which either device must pass.
 */
#ifndef VAMANA_TEST_GRAPH_SUITE_H
#define VAMANA_TEST_GRAPH_SUITE_H

#include "graph/invariants.h"
#include "wire/audit.h"

static VamanaDeviceKind suite_device;

static VamanaBuildPlan
suite_plan(uint32_t dims)
{
	return default_plan(suite_device, dims);
}

/* Recall for queries that lie between a row and the next, much nearer to the first. */
static double
recall_of(const Built *built, const Rows *rows)
{
	const uint32_t queries = 100;
	Walk walk = open_walk(built, rows);
	float *query = zeroed(rows->dims, sizeof(float));
	uint32_t hits = 0;
	double top = 0;

	for (uint32_t i = 0; i < queries; i++)
	{
		const float *point = row_point(rows, i * (rows->count - 1) / queries);

		memcpy(query, point, rows->dims * sizeof(float));
		if (rows->string_metric)
			memcpy(query, point + rows->dims, rows->dims * sizeof(float) * 3 / 10);
		else
			for (uint32_t j = 0; j < rows->dims; j++)
				query[j] = (float) (0.7 * point[j] + 0.3 * point[rows->dims + j]);
		top_distances(rows, query, 1, &top);
		hits += walk_hits(&walk, query, 40, top);
	}
	free(walk.stamps);
	free(query);
	return (double) hits / (queries * TOP);
}

/* Build, check every invariant and the recall unless least_recall is 0, and free the rows. */
static VamanaBuildSummary
check_build(const VamanaBuildPlan *plan, Rows rows, double least_recall)
{
	Built built = build_rows(plan, &rows);

	if (!CHECK(built.fault.status == VAMANA_OK))
		printf("# %s\n", built.fault.detail);
	else if (!check_invariants(&built, &rows))
		printf("# with %u rows of %u dimensions\n", rows.count, rows.dims);
	else if (least_recall > 0)
	{
		double recall = recall_of(&built, &rows);

		if (!CHECK(recall >= least_recall))
			printf("# recall %.3f with %u rows of %u dimensions\n", recall, rows.count, rows.dims);
	}
	free_built(&built);
	free_rows(&rows);
	return built.summary;
}

static void
row_counts_at_every_width_build(void)
{
	static const uint32_t widths[] = {2, 5, 16, 32, 64, 128, 256, 1024};
	VamanaBuildPlan plan = suite_plan(40);

	for (size_t i = 0; i < sizeof(widths) / sizeof(*widths); i++)
		for (uint32_t count = widths[i] - 1; count <= widths[i] + 1; count++)
			check_build(&plan, plain_rows(count, 40, count), count > TOP ? 0.98 : 0);
}

static void
odd_dimensions_build_in_every_type(void)
{
	static const uint32_t dims[] = {1, 3, 127, 1025};

	for (size_t i = 0; i < sizeof(dims) / sizeof(*dims); i++)
		for (uint32_t type = VAMANA_WORKING_BYTE; type <= VAMANA_WORKING_FLOAT; type++)
		{
			VamanaBuildPlan plan = suite_plan(dims[i]);
			bool too_coarse = dims[i] == 1 && type == VAMANA_WORKING_BYTE;

			plan.working_type = type;
			plan.layout.code_bits = dims[i] == 1 ? VAMANA_EXACT_BITS : 1U << type;
			CHECK(check_build(&plan, plain_rows(400, dims[i], 1), too_coarse ? 0 : 0.97)
					  .working_type == type);
		}
}

static void
the_widest_rows_build(void)
{
	VamanaBuildPlan plan = suite_plan(VAMANA_MAX_DIMS);

	plan.layout.code_bits = 2;
	plan.layout.degree = 8;
	for (plan.working_type = VAMANA_WORKING_BYTE; plan.working_type <= VAMANA_WORKING_FLOAT;
		 plan.working_type++)
		check_build(&plan, plain_rows(40, VAMANA_MAX_DIMS, 1), 0.99);
}

static void
every_option_builds_at_its_limits(void)
{
	static const struct
	{
		uint32_t degree;
		uint32_t list_size;
		float alpha;
		float passes;
		double recall;
	} cases[] = {{4, 1, 1, 1, 0.3},		  {4, 1000, 2, 0.5F, 0.3}, {200, 1, 1.2F, 1, 0.99},
				 {200, 1000, 2, 1, 0.99}, {33, 64, 1.2F, 0, 0.97}, {32, 64, 1.2F, 0.001F, 0.97},
				 {16, 20, 1, 8, 0.9}};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
	{
		VamanaBuildPlan plan = suite_plan(48);

		plan.layout.degree = cases[i].degree;
		plan.list_size = cases[i].list_size;
		plan.alpha = cases[i].alpha;
		plan.passes = cases[i].passes;
		check_build(&plan, plain_rows(700, 48, i), cases[i].recall);
	}
}

static void
ordinary_rows_get_bytes_and_one_centre(void)
{
	VamanaBuildPlan plan = suite_plan(96);
	VamanaBuildSummary summary = check_build(&plan, plain_rows(6000, 96, 2), 0.97);

	CHECK(summary.working_type == VAMANA_WORKING_BYTE);
	CHECK(summary.centres == 1);
	CHECK(summary.entry_level >= 1);
}

/* Bytes tell the rows of each cluster apart, but four bits would not. */
static void
wide_rows_are_sketched_unless_that_blurs_them(void)
{
	VamanaBuildPlan plan = suite_plan(321);

	for (int clustered = 0; clustered <= 1; clustered++)
	{
		Rows rows = plain_rows(900, 321, 1);
		VamanaBuildSummary summary;

		scatter_rows(&rows, clustered ? 100 : 1, 1);
		summary = check_build(&plan, rows, 0.9);
		CHECK(summary.working_type == VAMANA_WORKING_BYTE && summary.sketched == !clustered);
	}
}

static void
rows_of_any_size_and_place_keep_their_recall(void)
{
	static const double moves[][2] = {{1, 1e5}, {1e-30, 0}, {1e-42, 0}, {1e37, 0}, {3e38, 0}};
	VamanaBuildPlan plan = suite_plan(48);

	for (size_t i = 0; i < sizeof(moves) / sizeof(*moves); i++)
	{
		Rows rows = plain_rows(1000, 48, i);

		move_rows(&rows, 0, rows.count, moves[i][0], moves[i][1]);
		CHECK(check_build(&plan, rows, 0.97).centres == 1);
	}
}

static void
wild_rows_spoil_no_others(void)
{
	VamanaBuildPlan plan = suite_plan(48);

	for (uint32_t type = VAMANA_WORKING_AUTO; type <= VAMANA_WORKING_FLOAT; type++)
	{
		Rows rows = plain_rows(1500, 48, 3);

		move_rows(&rows, 700, 3, 1e38, 0);
		move_rows(&rows, 0, 2, 1e9, 0);
		plan.working_type = type;
		CHECK(check_build(&plan, rows, 0.95).centres == 1);
	}
}

static void
repeated_rows_form_one_duplicate_list(void)
{
	VamanaBuildPlan plan = suite_plan(48);
	Rows rows = plain_rows(4500, 48, 4);
	Built built;
	uint32_t duplicates = 0;

	move_rows(&rows, 500, 1500, 0, 0);
	move_rows(&rows, 2000, 1500, -0.0, -0.0);
	built = build_rows(&plan, &rows);
	for (uint32_t i = 0; i < built.summary.nodes; i++)
		duplicates += vamana_node_is_duplicate(built_node(&built, i));
	CHECK(duplicates == 2999);
	free_built(&built);
	CHECK(check_build(&plan, rows, 0.97).centres == 1);
	CHECK(check_build(&plan, zero_rows(300, 48), 0.99).nodes <= 300 + VAMANA_MAX_LEVEL);
}

static void
only_a_tight_cluster_is_linked_from_exact_points(void)
{
	VamanaBuildPlan plan = suite_plan(48);
	Rows rows = plain_rows(2000, 48, 5);
	VamanaBuildSummary summary;

	move_rows(&rows, 1000, 400, 1e-5, 0.5);
	summary = check_build(&plan, rows, 0.95);
	CHECK(summary.working_type == VAMANA_WORKING_BYTE);
	CHECK(summary.precise >= 400 && summary.precise < 500);
	CHECK(summary.centres == 2);
}

static void
small_groups_of_near_copies_need_no_exact_points(void)
{
	static const double noises[] = {1e-6, 1e-3, 5e-3};
	VamanaBuildPlan plan = suite_plan(96);

	for (size_t i = 0; i < sizeof(noises) / sizeof(*noises); i++)
	{
		Rows rows = plain_rows(2000, 96, i);
		Rows places = plain_rows(50, 96, 9);
		VamanaBuildSummary summary;

		move_rows(&rows, 0, 1000, noises[i], 0);
		for (uint32_t j = 0; j < 1000 * rows.dims; j++)
			rows.points[j] += row_point(&places, j / rows.dims / 20)[j % rows.dims];
		summary = check_build(&plan, rows, 0.97);
		CHECK(summary.working_type == VAMANA_WORKING_BYTE && summary.precise == 0);
		free_rows(&places);
	}
}

static void
rows_that_are_gone_keep_their_first_codes(void)
{
	VamanaBuildPlan plan = suite_plan(48);

	for (uint32_t percent = 20; percent <= 100; percent += 80)
	{
		Rows rows = plain_rows(2000, 48, 5);
		VamanaBuildSummary summary;

		scatter_rows(&rows, 200, 1e4);
		rows.percent_gone = percent;
		summary = check_build(&plan, rows, 0);
		CHECK(summary.precise == 20 * (100 - percent));
		CHECK(summary.centres == (percent == 100 ? 1 : 11));
	}
}

static void
stored_points_take_a_wider_type_instead(void)
{
	VamanaBuildPlan plan = suite_plan(40);
	Rows rows = plain_rows(2000, 40, 5);

	plan.layout.code_bits = VAMANA_EXACT_BITS;
	move_rows(&rows, 1000, 400, 1e-5, 0.5);
	CHECK(check_build(&plan, rows, 0.95).working_type == VAMANA_WORKING_FLOAT);
}

static void
far_clusters_get_a_centre_each(void)
{
	static const uint32_t sizes[] = {20, 50, 300};
	VamanaBuildPlan plan = suite_plan(48);

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++)
	{
		Rows rows = plain_rows(3000, 48, i);
		uint32_t coarse = sizes[i] > VAMANA_SAMPLED_NEIGHBOURS ? rows.count / sizes[i] : 0;

		scatter_rows(&rows, sizes[i], i == 0 ? 1e3 : 1e6);
		CHECK(check_build(&plan, rows, 0.95).centres == 1 + coarse);
	}
}

/* Clusters too small to have routers, in which a list of their own size gets stuck. */
static void
small_far_clusters_are_found(void)
{
	VamanaBuildPlan plan = suite_plan(64);
	Rows rows = plain_rows(8000, 64, 1);
	uint32_t lost = 0;
	Built built;
	Walk walk;

	/* Only then does a walk by exact distances see what a scan sees. */
	plan.layout.code_bits = VAMANA_EXACT_BITS;
	plan.layout.degree = 12;
	plan.passes = 0;
	scatter_rows(&rows, 16, 1e3);
	built = build_rows(&plan, &rows);
	walk = open_walk(&built, &rows);
	for (uint32_t i = 0; built.records && i < rows.count; i += 16)
		lost += walk_hits(&walk, row_point(&rows, i), 16, 1e3) == 0;
	CHECK(built.records && lost <= 15);
	free(walk.stamps);
	free_built(&built);
	free_rows(&rows);
}

/* Without log-polar coordinates, the shortest rows would take most edges, and bytes would blur. */
static void
rows_of_uneven_length_make_no_hubs(void)
{
	VamanaBuildPlan plan = suite_plan(200);
	Rows rows = zero_rows(3000, 200);
	uint32_t *incoming = zeroed(rows.count, sizeof(uint32_t));
	Random random = {1, 0};
	uint32_t most = 0;
	Built built;

	for (uint32_t i = 0; i < rows.count; i++)
	{
		double length = expf(random_normal(&random));

		for (uint32_t j = 0; j < rows.dims; j++)
			row_point(&rows, i)[j] = (float) (5 + length * random_normal(&random));
	}
	built = build_rows(&plan, &rows);
	for (uint32_t i = 0; built.records && i < rows.count; i++)
		for (uint32_t j = 0; j < built_node(&built, i)->edge_count; j++)
			incoming[vamana_node_edges(&plan.layout, built_node(&built, i))[j]]++;
	for (uint32_t i = 0; i < rows.count; i++)
		most = incoming[i] > most ? incoming[i] : most;
	if (!CHECK(most > 0 && most < 10 * plan.layout.degree))
		printf("# %u edges lead to one node\n", most);
	CHECK(built.records && check_invariants(&built, &rows));
	CHECK(built.summary.working_type == VAMANA_WORKING_BYTE);
	free(incoming);
	free_built(&built);
	free_rows(&rows);
}

static void
inner_product_tells_lengths_apart(void)
{
	VamanaBuildPlan plan = suite_plan(63);
	Rows rows = plain_rows(1200, 63, 6);
	Built built;
	uint32_t edges = 0;
	uint32_t level_edges = 0;

	/* Each direction comes in two lengths. */
	plan.layout.metric = VAMANA_INNER_PRODUCT;
	for (uint32_t i = 0; i < rows.count; i++)
	{
		vamana_place(&plan.layout, row_point(&rows, i), row_point(&rows, i), &rows.tags[i].length);
		rows.tags[i].length = i % 2 ? 1000 : 1;
		if (i % 2)
			memcpy(row_point(&rows, i), row_point(&rows, i - 1), rows.dims * sizeof(float));
	}
	built = build_rows(&plan, &rows);
	for (uint32_t i = 0; built.records && i < rows.count; i++)
	{
		const VamanaNode *node = built_node(&built, i);

		CHECK(!vamana_node_is_duplicate(node));
		for (uint32_t j = 0; j < node->edge_count; j++, edges++)
			level_edges +=
				built_node(&built, vamana_node_edges(&plan.layout, node)[j])->code.length ==
				node->code.length;
	}
	CHECK(level_edges > 0.9 * edges);
	free_built(&built);
	check_build(&plan, rows, 0);
}

static void
l1_codes_are_not_rotated(void)
{
	VamanaBuildPlan plan = suite_plan(77);

	plan.layout.metric = VAMANA_L1;
	for (plan.layout.code_bits = 2; plan.layout.code_bits <= 8; plan.layout.code_bits *= 2)
		check_build(&plan, plain_rows(300, 77, 1), 0.97);
}

static void
strings_of_any_length_keep_their_recall(void)
{
	static const uint32_t shapes[][2] = {{1, 100},
										 {13, 1000},
										 {32, 600},
										 {203, 1500},
										 {VAMANA_MAX_DIMS + 9, 60},
										 {VAMANA_MAX_STRING_BITS, 270}};

	for (size_t i = 0; i < sizeof(shapes) / sizeof(*shapes); i++)
		for (uint32_t metric = VAMANA_HAMMING; metric <= VAMANA_JACCARD; metric++)
		{
			VamanaBuildPlan plan = suite_plan(shapes[i][0]);
			Rows rows = string_rows(shapes[i][1], shapes[i][0], metric, metric == VAMANA_JACCARD);

			/* An empty string, and one that a float's two zeros would not tell from it. */
			memset(rows.points, 0, 2 * sizeof(float) * rows.dims);
			rows.points[0] = shapes[i][0] >= 32 ? -0.0F : 0;
			plan.layout.metric = metric;
			plan.layout.code_bits = VAMANA_STRING_BITS;
			plan.layout.degree = shapes[i][0] > VAMANA_MAX_DIMS ? 8 : 16;
			plan.passes = shapes[i][0] > VAMANA_MAX_DIMS ? 0 : 1;
			CHECK(check_build(&plan, rows, 0.95).centres == 0);
		}
}

/* Some rows are equal but for their filter bytes, and some but for their lengths. */
static void
records_have_their_filter_bytes(void)
{
	static const uint32_t shapes[][3] = {
		{3, 8, 4}, {70, 8, 0}, {200, 8, 20}, {9, VAMANA_EXACT_BITS, 512}};

	for (size_t i = 0; i < sizeof(shapes) / sizeof(*shapes); i++)
	{
		VamanaBuildPlan plan = suite_plan(shapes[i][0]);
		Rows rows = plain_rows(2100, shapes[i][0] + shapes[i][2] / sizeof(float), i);

		plan.layout.metric = VAMANA_INNER_PRODUCT;
		plan.layout.degree = 9;
		plan.layout.code_bits = shapes[i][1];
		plan.layout.filter_bytes = shapes[i][2];
		plan.list_size = 12;
		if (i % 2 == 0)
			plan.gpu_memory_limit = vamana_graph_memory(&plan, 2048, VAMANA_WORKING_FLOAT);
		for (uint32_t j = 1; j < 100; j++)
		{
			memcpy(row_point(&rows, j), rows.points, plan.layout.dims * sizeof(float));
			rows.tags[j].length = (float) (1 + j % 3);
		}
		check_build(&plan, rows, 0);
	}
}

static void
the_memory_that_a_refusal_names_is_enough(void)
{
	VamanaBuildPlan plan = suite_plan(96);
	Rows rows = plain_rows(6000, 96, 1);
	const char *need;
	Built built;

	plan.gpu_memory_limit = 9 << 20;
	built = build_rows(&plan, &rows);
	CHECK(built.fault.status == VAMANA_OVER_LIMIT && strstr(built.fault.detail, "has 9 MB"));
	need = strpbrk(built.fault.detail, "123456789");
	plan.gpu_memory_limit = need ? strtoull(need, NULL, 10) << 20 : 1;
	free_built(&built);
	CHECK(check_build(&plan, rows, 0.97).shards > 3);
}

static void
shards_widen_their_type_and_keep_far_clusters(void)
{
	VamanaBuildPlan plan = suite_plan(48);
	Rows rows = plain_rows(5000, 48, 2);
	VamanaBuildSummary summary;

	scatter_rows(&rows, 250, 1e5);
	plan.gpu_memory_limit = vamana_graph_memory(&plan, 2500, VAMANA_WORKING_FLOAT);
	summary = check_build(&plan, rows, 0.95);
	CHECK(summary.shards > 3 && summary.precise_type == VAMANA_WORKING_FLOAT);
	CHECK(summary.centres == 21);
}

static bool
same_records(const Built *a, const Built *b)
{
	return a->records && b->records && a->summary.nodes == b->summary.nodes &&
		   a->summary.entry == b->summary.entry &&
		   memcmp(a->records, b->records, a->summary.nodes * vamana_node_size(&a->layout)) == 0;
}

/* The CPU's work between shards overlaps the GPU's, in a different way each time. */
static void
shards_give_the_same_graph_with_any_threads(void)
{
	VamanaBuildPlan plan = suite_plan(24);
	Rows rows = plain_rows(4500, 24, 3);
	Built first;
	Built second;

	plan.layout.degree = plan.list_size = 8;
	plan.working_type = VAMANA_WORKING_BYTE;
	plan.gpu_memory_limit = vamana_graph_memory(&plan, 2048, VAMANA_WORKING_BYTE);
	plan.threads = 1;
	first = build_rows(&plan, &rows);
	shuffle_rows(&rows, 1);
	plan.threads = 5;
	second = build_rows(&plan, &rows);
	CHECK(first.summary.shards >= 9 && same_records(&first, &second));
	free_built(&first);
	free_built(&second);
	free_rows(&rows);
}

static void
only_the_rows_and_the_seed_decide_the_graph(void)
{
	for (uint32_t type = VAMANA_WORKING_BYTE; type <= VAMANA_WORKING_FLOAT; type++)
	{
		VamanaBuildPlan plan = suite_plan(48);
		Rows rows = plain_rows(2500, 48, 7);
		Built first;
		Built second;

		plan.working_type = type;
		plan.layout.degree = 8;
		scatter_rows(&rows, 250, 10);
		move_rows(&rows, 100, 50, 0, 1);
		first = build_rows(&plan, &rows);
		shuffle_rows(&rows, 1);
		plan.threads = 5;
		second = build_rows(&plan, &rows);
		CHECK(same_records(&first, &second));
		free_built(&second);
		plan.layout.seed++;
		second = build_rows(&plan, &rows);
		CHECK(!same_records(&first, &second));
		free_built(&first);
		free_built(&second);
		free_rows(&rows);
	}
}

/* Give rows the tags that linking does, with this share of them on each further level. */
static void
tag_as_vertices(Rows *rows, uint32_t share, uint32_t *level_starts)
{
	uint32_t counts[VAMANA_MAX_LEVEL + 1] = {0};

	for (uint32_t i = 0; i < rows->count; i++)
	{
		rows->tags[i].row = (uint64_t) i << 16 | 1;
		rows->tags[i].top_level = (i % share == 3) + (i % (share * share) == 3);
		for (uint32_t level = 0; level <= rows->tags[i].top_level; level++)
			counts[level]++;
	}
	level_starts[0] = 0;
	for (uint32_t level = 0; level <= VAMANA_MAX_LEVEL; level++)
		level_starts[level + 1] = level_starts[level] + counts[level];
}

static void
kept_vertices_keep_their_order_and_levels_even_if_equal(void)
{
	VamanaBuildPlan plan = suite_plan(48);
	Rows rows = plain_rows(3000, 48, 9);
	uint32_t starts[VAMANA_MAX_LEVEL + 2];
	Built built;

	plan.keeps_vertices = true;
	move_rows(&rows, 100, 50, 0, 1);
	tag_as_vertices(&rows, 20, starts);
	shuffle_rows(&rows, 1);
	built = build_rows(&plan, &rows);
	if (CHECK(built.fault.status == VAMANA_OK &&
			  vamana_audit_levels(&built.summary, starts, &built.fault)))
		for (uint32_t number = 0; number < built.summary.nodes; number++)
		{
			const VamanaNode *node = built_node(&built, number);

			CHECK(vamana_audit_kept_node(&plan.layout, &built.summary, starts, number, node,
										 &built.fault));
			CHECK(node->edge_count > 0);
			if (vamana_node_level(node) == 1)
				CHECK(node->next == 20 * (number - starts[1]) + 3);
			if (vamana_node_level(node) == 2)
				CHECK(node->next == starts[1] + 20 * (number - starts[2]));
		}
	free_built(&built);
	free_rows(&rows);
}

static void
run_build_suite(VamanaDeviceKind device)
{
	suite_device = device;
	RUN(row_counts_at_every_width_build);
	RUN(odd_dimensions_build_in_every_type);
	RUN(the_widest_rows_build);
	RUN(every_option_builds_at_its_limits);
	RUN(ordinary_rows_get_bytes_and_one_centre);
	RUN(wide_rows_are_sketched_unless_that_blurs_them);
	RUN(rows_of_any_size_and_place_keep_their_recall);
	RUN(wild_rows_spoil_no_others);
	RUN(repeated_rows_form_one_duplicate_list);
	RUN(only_a_tight_cluster_is_linked_from_exact_points);
	RUN(small_groups_of_near_copies_need_no_exact_points);
	RUN(rows_that_are_gone_keep_their_first_codes);
	RUN(stored_points_take_a_wider_type_instead);
	RUN(far_clusters_get_a_centre_each);
	RUN(small_far_clusters_are_found);
	RUN(rows_of_uneven_length_make_no_hubs);
	RUN(inner_product_tells_lengths_apart);
	RUN(l1_codes_are_not_rotated);
	RUN(strings_of_any_length_keep_their_recall);
	RUN(records_have_their_filter_bytes);
	RUN(the_memory_that_a_refusal_names_is_enough);
	RUN(shards_widen_their_type_and_keep_far_clusters);
	RUN(shards_give_the_same_graph_with_any_threads);
	RUN(kept_vertices_keep_their_order_and_levels_even_if_equal);
	RUN(only_the_rows_and_the_seed_decide_the_graph);
}

#endif
