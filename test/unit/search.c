/*
 * Search, prune, edits of edges, and the containers under them.
 */
#include "core/convergence.h"
#include "core/prune.h"
#include "core/search.h"
#include "memory_store.h"

#define DEGREE 4
#define LINE 300

/* Points are stored exactly, so that every expected answer is too. */
static void
open_plane(MemoryStore *memory, const float (*points)[2], uint32_t count)
{
	memory_open(
		memory,
		(VamanaLayout){
			.metric = VAMANA_L2, .dims = 2, .code_bits = VAMANA_EXACT_BITS, .degree = DEGREE},
		count + 2);
	for (uint32_t node = 0; node < count; node++)
		(void) memory_put(memory, node, points[node], 1, 0);
}

static void
add_edge(MemoryStore *memory, uint32_t from, uint32_t to)
{
	VamanaNode *record = memory_node(memory, from);

	vamana_node_edges(memory->layout, record)[record->edge_count++] = to;
}

/* Node i lies at (i, 0), and has edges to the two beside it. */
static VamanaSearch *
search_line(MemoryStore *memory, float x, uint32_t entry, uint32_t level)
{
	static float points[LINE][2];
	VamanaSearch *search;

	for (uint32_t i = 0; i < LINE; i++)
		points[i][0] = (float) i;
	open_plane(memory, points, LINE);
	for (uint32_t i = 1; i < LINE; i++)
	{
		add_edge(memory, i, i - 1);
		add_edge(memory, i - 1, i);
	}

	/* Two routers, over the ends. */
	for (uint32_t router = LINE; router < LINE + 2; router++)
	{
		uint32_t vertex = router == LINE ? 0 : LINE - 1;
		VamanaNode *record = memory_put(memory, router, points[vertex], 1, 0);

		record->flags = vamana_live_flags(1);
		record->next = vertex;
		add_edge(memory, router, 2 * LINE + 1 - router);
	}

	search = vamana_search_create(&memory->store, 0);
	vamana_probe_set_point(search->probe, (float[]){x, 0}, 1);
	vamana_search_start(search, entry, level);
	return search;
}

static bool
list_is(const VamanaSearch *search, const uint32_t *expected, uint32_t count)
{
	VamanaKeyed nearest[LINE];
	bool same = vamana_search_nearest(search, 0, nearest) == count;

	for (uint32_t i = 0; same && i < count; i++)
		same = nearest[i].id == expected[i];
	return same;
}

static void
search_resumes_without_repeating_work(void)
{
	MemoryStore memory;
	VamanaSearch *search = search_line(&memory, 100.2F, 0, 0);

	CHECK(vamana_search_run(search, 0, 2, UINT32_MAX));
	CHECK(list_is(search, (uint32_t[]){100, 101}, 2));
	CHECK(vamana_search_run(search, 0, 5, UINT32_MAX));
	CHECK(list_is(search, (uint32_t[]){100, 101, 99, 102, 98}, 5));
	CHECK(search->hops == 103);
	CHECK(!vamana_search_run(search, 0, LINE + 1, UINT32_MAX));
	CHECK(search->hops == LINE);
	memory_close(&memory);
}

/* The points of a chain lie at random, so its nodes go in all over a list that is thousands long.
 */
static void
a_long_list_is_whole_and_sorted_at_every_stop(void)
{
	enum
	{
		CHAIN = 9000
	};
	static float points[CHAIN][2];
	static VamanaKeyed nearest[CHAIN];
	Random random = {4, 0};
	MemoryStore memory;
	VamanaSearch *search;

	for (uint32_t i = 0; i < CHAIN; i++)
		points[i][0] = (float) (random_bits(&random) % 3000);
	open_plane(&memory, points, CHAIN);
	for (uint32_t i = 1; i < CHAIN; i++)
		add_edge(&memory, i - 1, i);
	search = vamana_search_create(&memory.store, 0);
	vamana_probe_set_point(search->probe, (float[]){0, 0}, 1);
	vamana_search_start(search, 0, 0);
	for (uint32_t most = 3000; most <= CHAIN; most += 3000)
	{
		uint64_t sum = 0;

		CHECK(vamana_search_run(search, 0, CHAIN, most) == (most == CHAIN));
		CHECK(vamana_search_nearest(search, 0, nearest) == most);
		for (uint32_t i = 0; i < most; i++)
		{
			CHECK(i == 0 || nearest[i - 1].key <= nearest[i].key);
			sum += nearest[i].id;
		}
		CHECK(sum == (uint64_t) most * (most - 1) / 2);
	}
	memory_close(&memory);
}

static void
dead_neighbours_count_towards_the_overlap(void)
{
	MemoryStore memory;
	VamanaSearch *search = search_line(&memory, 100, 100, 0);
	VamanaConvergence convergence = {0};

	for (uint32_t node = 1; node < LINE; node += 2)
	{
		vamana_node_kill(memory_node(&memory, node));
		vamana_node_set_row(memory_node(&memory, node), VAMANA_NO_ROW);
	}
	CHECK(vamana_search_run(search, 0, 20, UINT32_MAX));
	vamana_convergence_inspect(&convergence, search);
	CHECK(vamana_overlap(&convergence, 10) > 2);
	memory_close(&memory);
}

static void
search_stops_at_its_limit(void)
{
	MemoryStore memory;
	VamanaSearch *search = search_line(&memory, 200, 0, 0);

	CHECK(!vamana_search_run(search, 0, 2, 50));
	CHECK(search->estimates == 51);
	memory_close(&memory);
}

static void
routers_shorten_the_way(void)
{
	MemoryStore memory;
	VamanaSearch *search = search_line(&memory, LINE - 3, LINE, 1);

	CHECK(vamana_search_run(search, 0, 1, UINT32_MAX));
	CHECK(list_is(search, (uint32_t[]){LINE - 3}, 1));
	CHECK(search->hops == 5);
	memory_close(&memory);
}

static void
dead_nodes_are_expanded_but_are_not_listed(void)
{
	MemoryStore memory;
	VamanaSearch *search = search_line(&memory, 100.2F, 0, 0);

	for (uint32_t node = 50; node < 150; node++)
		vamana_node_kill(memory_node(&memory, node));
	CHECK(vamana_search_run(search, 0, 2, UINT32_MAX));
	CHECK(list_is(search, (uint32_t[]){150, 151}, 2));
	memory_close(&memory);
}

static void
slots_that_were_reused_are_passed_over(void)
{
	const uint8_t reuses[] = {VAMANA_FREE, VAMANA_LIVE | VAMANA_DUPLICATE_FLAG,
							  vamana_live_flags(1)};

	for (size_t i = 0; i < sizeof(reuses); i++)
	{
		MemoryStore memory;
		VamanaSearch *search = search_line(&memory, 100, 0, 0);

		memory_node(&memory, 50)->flags = reuses[i];
		CHECK(vamana_search_run(search, 0, 1, UINT32_MAX));
		CHECK(list_is(search, (uint32_t[]){49}, 1));
		memory_close(&memory);
	}
}

static void
note_vertex(void *context, const VamanaVisitedNode *vertex)
{
	((uint32_t *) context)[vertex->node]++;
}

/* On a line no node gets a second vote, and optimistic reads often fail. */
static void
search_for_rows_outlasts_its_votes_and_gives_each_vertex_once(void)
{
	uint32_t taken[LINE + 2] = {0};
	MemoryStore memory;
	VamanaSearch *search;

	(void) search_line(&memory, 0, 0, 0);
	search = vamana_search_create(&memory.store, 2);
	search->context = taken;
	search->excluded = 130;
	vamana_probe_set_point(search->probe, (float[]){100.2F, 0}, 1);
	vamana_search_start(search, 99, 0);

	CHECK(vamana_search_rows(search, 10, UINT32_MAX));
	CHECK(fabs(vamana_search_emit(search, 2, note_vertex) - 2.2) < 1e-3);
	for (uint32_t node = 0; node < LINE; node++)
		CHECK(taken[node] == (node >= 99 && node <= 102));

	CHECK(!vamana_search_rows(search, 100, UINT32_MAX));
	(void) vamana_search_emit(search, INFINITY, note_vertex);
	for (uint32_t node = 0; node < LINE; node++)
		CHECK(taken[node] == (node < 130));
	memory_close(&memory);
}

static uint32_t batches;
static uint32_t largest_batch;

/* As if no page were in memory. */
static void
count_batch(VamanaStore *store, const uint32_t *nodes, uint32_t count, const VamanaNode **records)
{
	(void) store;
	(void) nodes;
	batches += count > 0;
	largest_batch = count > largest_batch ? count : largest_batch;
	for (uint32_t i = 0; i < count; i++)
		records[i] = NULL;
}

/* Each batch is one wait for a disk.  The graph is random, so that most edges lead to new nodes. */
static void
a_long_search_for_rows_takes_few_batches_and_none_too_large(void)
{
	enum
	{
		NODES = 20000,
		LIST = 600
	};
	const uint32_t degrees[] = {32, VAMANA_MAX_DEGREE};
	Random random = {5, 0};

	for (int i = 0; i < 2; i++)
	{
		VamanaLayout layout = {
			.metric = VAMANA_L2, .dims = 2, .code_bits = VAMANA_EXACT_BITS, .degree = degrees[i]};
		static VamanaKeyed nearest[2][2 * LIST];
		MemoryStore memory;
		VamanaSearch *search;

		memory_open(&memory, layout, NODES);
		for (uint32_t node = 0; node < NODES; node++)
		{
			(void) memory_put(&memory, node, (float[]){(float) node, 0}, 1, 0);
			for (uint32_t edge = 0; edge < layout.degree; edge++)
				add_edge(&memory, node, random_bits(&random) % NODES);
		}
		search = vamana_search_create(&memory.store, 2);
		vamana_probe_set_point(search->probe, (float[]){0, 0}, 1);
		batches = largest_batch = 0;
		for (int is_cold = 0; is_cold < 2; is_cold++)
		{
			memory.store.validate = is_cold ? count_batch : memory_validate;
			vamana_search_start(search, NODES - 1, 0);
			CHECK(vamana_search_rows(search, LIST, UINT32_MAX));
			CHECK(vamana_search_nearest(search, 0, nearest[is_cold]) == 2 * LIST);
		}
		for (uint32_t rank = 0; rank < 2 * LIST; rank++)
			CHECK(nearest[0][rank].id == nearest[1][rank].id);
		CHECK(batches < search->estimates / 128);
		CHECK(largest_batch <= VAMANA_MAX_READ);
		memory_close(&memory);
	}
}

static bool
edges_are(const VamanaEdges *edges, const uint32_t *expected, uint32_t count)
{
	return edges->count == count && memcmp(edges->to, expected, count * sizeof(uint32_t)) == 0;
}

/* Node 2 lies right behind 1, and 4 only just behind it. */
static const float fan[][2] = {{0, 0}, {1, 0}, {2, 0}, {-3, 0}, {0.7F, 2}, {0, -1}, {0, 0.5F}};

static void
prune_keeps_what_no_nearer_edge_occludes(void)
{
	const uint32_t candidates[] = {4, 3, 2, 1};
	MemoryStore memory;
	VamanaEdges chosen;

	open_plane(&memory, fan, 7);
	vamana_prune(vamana_pruner_create(&memory.store, 1), memory_node(&memory, 0), candidates, 4, 4,
				 &chosen);
	CHECK(edges_are(&chosen, (uint32_t[]){1, 3}, 2));
	vamana_prune(vamana_pruner_create(&memory.store, 1.2), memory_node(&memory, 0), candidates, 4,
				 4, &chosen);
	CHECK(edges_are(&chosen, (uint32_t[]){1, 3, 4}, 3));

	vamana_node_kill(memory_node(&memory, 1));
	vamana_prune(vamana_pruner_create(&memory.store, 1), memory_node(&memory, 0), candidates, 4, 1,
				 &chosen);
	CHECK(edges_are(&chosen, (uint32_t[]){2}, 1));
	memory_close(&memory);
}

static void
a_full_node_takes_only_an_edge_that_survives(void)
{
	MemoryStore memory;
	VamanaPruner *pruner;
	VamanaProbe *probe;
	VamanaEdit edit;

	open_plane(&memory, fan, 7);
	pruner = vamana_pruner_create(&memory.store, 1.2);
	probe = vamana_probe_create(&memory.store);
	add_edge(&memory, 0, 1);
	add_edge(&memory, 0, 3);
	add_edge(&memory, 0, 4);

	vamana_probe_set_point(probe, fan[2], 1);
	CHECK(vamana_offer_edge(pruner, 2, probe, 0, &edit));
	add_edge(&memory, 0, 5);
	CHECK(!vamana_offer_edge(pruner, 2, probe, 0, &edit));

	vamana_probe_set_point(probe, fan[6], 1);

	/* Node 6 occludes 4, whose edge may go only once there is another way to it. */
	CHECK(!vamana_offer_edge(pruner, 6, probe, 0, &edit));
	add_edge(&memory, 6, 4);
	CHECK(vamana_offer_edge(pruner, 6, probe, 0, &edit));
	CHECK(edges_are(&edit.after, (uint32_t[]){6, 1, 5, 3}, 4));
	memory_close(&memory);
}

/* A random list of the nodes below 8, and the same as a mask. */
static uint32_t
draw_edges(Random *random, VamanaEdges *edges)
{
	uint32_t mask = 0;

	edges->count = 0;
	for (uint64_t tries = random_bits(random) % 8; tries > 0 && edges->count < DEGREE; tries--)
	{
		uint32_t to = random_bits(random) % 8;

		if (!(mask >> to & 1))
			edges->to[edges->count++] = to;
		mask |= 1U << to;
	}
	return mask;
}

static void
an_edit_respects_changes_made_meanwhile(void)
{
	Random random = {9, 0};
	MemoryStore memory;

	memory_open(&memory, (VamanaLayout){.dims = 2, .code_bits = 8, .degree = DEGREE}, 1);
	for (int trial = 0; trial < 20000; trial++)
	{
		VamanaNode *record = memory_node(&memory, 0);
		VamanaEdit edit;
		VamanaEdges edges;
		uint32_t before = draw_edges(&random, &edit.before);
		uint32_t after = draw_edges(&random, &edit.after);
		uint32_t now = draw_edges(&random, &edges);
		uint32_t kept = now & ~(before & ~after);
		uint32_t wanted = kept | (after & ~before);
		uint32_t result = 0;
		bool changed;

		record->edge_count = 0;
		for (uint32_t i = 0; i < edges.count; i++)
			add_edge(&memory, 0, edges.to[i]);
		changed = vamana_edit_apply(memory.layout, &edit, record);
		vamana_edges_get(memory.layout, record, &edges);
		for (uint32_t i = 0; i < edges.count; i++)
			result |= 1U << edges.to[i];

		CHECK((uint32_t) __builtin_popcount(result) == edges.count && edges.count <= DEGREE);
		CHECK((result & kept) == kept && (result & ~wanted) == 0);
		CHECK(result == wanted || edges.count == DEGREE);
		CHECK(changed == (result != now));
	}
	memory_close(&memory);
}

static void
heap_gives_keys_in_order_and_ties_by_id(void)
{
	Random random = {2, 0};
	MemoryStore memory;
	VamanaHeap heap = {0};
	VamanaKeyed last = {-1, 0};

	open_plane(&memory, fan, 1);
	for (uint32_t i = 0; i < 5000; i++)
		vamana_heap_push(&memory.store, &heap, (double) (random_bits(&random) % 50),
						 i * 7919 % 5000);
	for (uint32_t i = 0; i < 5000; i++)
	{
		double least = vamana_heap_least(&heap);
		VamanaKeyed next = vamana_heap_pop(&heap);

		CHECK(vamana_keyed_before(last, next));
		CHECK(next.key == least);
		last = next;
	}
	CHECK(vamana_heap_least(&heap) == INFINITY);
	memory_close(&memory);
}

/* A heap of the same items says which key is due.  Keys have both signs, and many are equal. */
static void
frontier_gives_each_item_once_in_the_order_of_a_heap(void)
{
	enum
	{
		GROUPS = 200
	};
	static double keys[GROUPS * VAMANA_FRONTIER_GROUP];
	Random random = {3, 0};
	MemoryStore memory;
	VamanaFrontier frontier = {0};
	VamanaHeap heap = {0};
	uint32_t id = 0;

	open_plane(&memory, fan, 1);
	for (uint32_t round = 0; round < GROUPS; round++)
	{
		uint32_t count = round == 1 ? VAMANA_FRONTIER_GROUP : random_bits(&random) % 40;
		VamanaQueued *group = vamana_frontier_room(&memory.store, &frontier, count);
		uint32_t takes = round == GROUPS - 1 ? UINT32_MAX : random_bits(&random) % 30;

		for (uint32_t i = 0; i < count; i++, id++)
		{
			keys[id] = id % 97 ? ((double) (random_bits(&random) % 200) - 100) / 3 : INFINITY;
			group[i] = (VamanaQueued){.key = keys[id], .id = id};
			vamana_heap_push(&memory.store, &heap, keys[id], id);
		}
		vamana_frontier_add(&memory.store, &frontier, count);
		for (; takes > 0 && heap.count > 0; takes--)
		{
			VamanaQueued next = vamana_frontier_take(&memory.store, &frontier);

			CHECK(next.key == vamana_heap_pop(&heap).key && next.key == keys[next.id]);
			keys[next.id] = NAN;
		}
	}
	CHECK(vamana_frontier_first(&frontier) == NULL);
	memory_close(&memory);
}

static void
idset_remembers_through_growth_and_forgets_when_cleared(void)
{
	MemoryStore memory;
	VamanaIdSet set = {0};

	open_plane(&memory, fan, 1);
	for (int round = 0; round < 2; round++)
	{
		for (uint32_t i = 0; i < 20000; i++)
			CHECK(vamana_idset_add(&memory.store, &set, i * 4096));
		for (uint32_t i = 0; i < 20000; i++)
			CHECK(!vamana_idset_add(&memory.store, &set, i * 4096) &&
				  !vamana_idset_has(&set, i * 4096 + 1));
		vamana_idset_clear(&set);
		CHECK(!vamana_idset_has(&set, 0));
	}
	memory_close(&memory);
}

int
main(void)
{
	RUN(search_resumes_without_repeating_work);
	RUN(a_long_list_is_whole_and_sorted_at_every_stop);
	RUN(dead_neighbours_count_towards_the_overlap);
	RUN(search_stops_at_its_limit);
	RUN(routers_shorten_the_way);
	RUN(dead_nodes_are_expanded_but_are_not_listed);
	RUN(slots_that_were_reused_are_passed_over);
	RUN(search_for_rows_outlasts_its_votes_and_gives_each_vertex_once);
	RUN(a_long_search_for_rows_takes_few_batches_and_none_too_large);
	RUN(prune_keeps_what_no_nearer_edge_occludes);
	RUN(a_full_node_takes_only_an_edge_that_survives);
	RUN(an_edit_respects_changes_made_meanwhile);
	RUN(heap_gives_keys_in_order_and_ties_by_id);
	RUN(frontier_gives_each_item_once_in_the_order_of_a_heap);
	RUN(idset_remembers_through_growth_and_forgets_when_cleared);
	return check_exit_status();
}
