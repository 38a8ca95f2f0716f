/*
 * The checks of what an engine returns, on a small graph that has every kind of record.
 */
#include <string.h>

#include "check.h"
#include "wire/audit.h"

enum
{
	VERTEX,
	DUPLICATE,
	LAST_DUPLICATE,
	OTHER_VERTEX,
	THIRD_VERTEX,
	ROUTER,
	NODES
};

#define ROWS ROUTER
#define DIMS 8
#define DEGREE 4
#define RECORD_WORDS (sizeof(VamanaNode) / 4 + DIMS + 1 + DEGREE)

static VamanaLayout layout;
static VamanaBuildSummary summary;
static uint32_t records[NODES][RECORD_WORDS];
static VamanaRowSum sent;
static VamanaFault fault;

static VamanaNode *
node(uint32_t number)
{
	return (VamanaNode *) records[number];
}

static uint32_t *
edges(uint32_t number)
{
	return vamana_node_edges(&layout, node(number));
}

static char *
filters(uint32_t number)
{
	return vamana_node_filters(&layout, node(number));
}

/* At DIMS dimensions, a quantised code and an exact one are the same size. */
static void
make_graph(uint32_t code_bits)
{
	bool exact = code_bits == VAMANA_EXACT_BITS;

	layout = (VamanaLayout){.seed = 1,
							.metric = VAMANA_L2,
							.dims = DIMS,
							.code_bits = code_bits,
							.degree = DEGREE,
							.filter_bytes = 4};
	summary = (VamanaBuildSummary){
		.nodes = NODES, .centres = exact ? 0 : 2, .entry = ROUTER, .entry_level = 1};
	sent = (VamanaRowSum){0};
	memset(records, 0, sizeof(records));
	for (uint32_t i = 0; i < NODES; i++)
	{
		*node(i) = (VamanaNode){.flags = VAMANA_LIVE,
								.version = 1,
								.next = VAMANA_NONE,
								.code = {exact ? VAMANA_NONE : i % 2, 0, 0, 1}};
		if (i == ROUTER)
			continue;
		vamana_node_set_row(node(i), 100 + i);
		*filters(i) = (char) i;
		vamana_row_sum_add(&sent, &layout, 100 + i, filters(i));
	}
	for (uint32_t i = DUPLICATE; i <= LAST_DUPLICATE; i++)
	{
		node(i - 1)->next = i;
		vamana_node_make_duplicate(&layout, node(i), VERTEX, 1, 1);
	}
	node(ROUTER)->flags = vamana_live_flags(1);
	node(ROUTER)->next = VERTEX;
	node(VERTEX)->edge_count = 2;
	edges(VERTEX)[0] = OTHER_VERTEX;
	edges(VERTEX)[1] = THIRD_VERTEX;
}

static bool
passes(void)
{
	VamanaAuditSums sums = {0};

	if (!vamana_audit_summary(&layout, &summary, ROWS, &fault))
		return false;
	for (uint32_t i = NODES; i-- > 0;)
		if (!vamana_audit_node(&layout, &summary, i, node(i), &sums, &fault))
			return false;
	return vamana_audit_sums(&sums, &sent, &fault);
}

static bool
fails_with(const char *detail)
{
	return !passes() && fault.status == VAMANA_BAD_MESSAGE && strstr(fault.detail, detail);
}

#define REFUSED(damage, detail) (make_graph(8), (damage), CHECK(fails_with(detail)))
#define REFUSED_IF_EXACT(damage, detail) \
	(make_graph(VAMANA_EXACT_BITS), (damage), CHECK(fails_with(detail)))

static void
sound_graph_passes(void)
{
	make_graph(8);
	CHECK(vamana_node_size(&layout) == sizeof(records[0]));
	CHECK(passes());
	make_graph(VAMANA_EXACT_BITS);
	CHECK(passes());
}

static void
impossible_summary_is_refused(void)
{
	REFUSED(summary.nodes = ROWS - 1, "nodes of");
	REFUSED(summary.nodes = UINT32_MAX, "nodes of");
	REFUSED(summary.centres = 0, "centres");
	REFUSED(summary.centres = UINT32_MAX, "centres");
	REFUSED_IF_EXACT(summary.centres = 1, "centres");
	REFUSED(summary.working_type = VAMANA_WORKING_FLOAT + 1, "working type");
	REFUSED(summary.entry = NODES, "as the entry");
	REFUSED(summary.entry_level = VAMANA_MAX_LEVEL + 1, "as the entry");
	REFUSED(summary.entry_level = 0, "above the entry");
	REFUSED(summary.entry = VERTEX, "fit the entry");
}

static void
damaged_header_is_refused(void)
{
	REFUSED(node(VERTEX)->flags = VAMANA_FREE, "flags");
	REFUSED(node(VERTEX)->flags = VAMANA_DEAD, "flags");
	REFUSED(node(VERTEX)->flags |= 0x08, "flags");
	REFUSED(node(ROUTER)->flags |= VAMANA_DUPLICATE_FLAG, "flags");
	REFUSED(node(VERTEX)->version = 0, "version");
	REFUSED(node(VERTEX)->row_low = 0, "invalid row");
	REFUSED(node(ROUTER)->row_high = 1, "invalid row");
	REFUSED(node(VERTEX)->next = NODES, "next node");
	REFUSED(node(VERTEX)->next = VERTEX, "next node");
	REFUSED(node(ROUTER)->next = VAMANA_NONE, "next node");
}

static void
damaged_code_is_refused(void)
{
	float centre[] = {1, -INFINITY};

	REFUSED(node(VERTEX)->code.centre = 2, "centre");
	REFUSED(node(VERTEX)->code.centre = VAMANA_NONE, "centre");
	REFUSED_IF_EXACT(node(VERTEX)->code.centre = 0, "centre");
	REFUSED(node(VERTEX)->code.radius = -1, "radius");
	REFUSED(node(DUPLICATE)->code.scale = NAN, "scale");
	REFUSED(node(ROUTER)->code.length = INFINITY, "length");
	REFUSED_IF_EXACT(edges(VERTEX)[-2] = 0x7FC00000, "not finite");
	CHECK(vamana_audit_centres(centre, 1, &fault) && !vamana_audit_centres(centre, 2, &fault));
}

static void
damaged_edges_are_refused(void)
{
	REFUSED(node(VERTEX)->edge_count = DEGREE + 1, "too many");
	REFUSED(node(DUPLICATE)->edge_count = 1, "too many");
	REFUSED(edges(VERTEX)[1] = NODES, "no node");
	REFUSED(edges(VERTEX)[1] = VERTEX, "itself");
	REFUSED(edges(VERTEX)[1] = OTHER_VERTEX, "repeated");
	REFUSED(edges(VERTEX)[DEGREE - 1] = 1, "after its edges");
	REFUSED(edges(DUPLICATE)[0] = NODES, "invalid vertex");
	REFUSED(edges(DUPLICATE)[1] = 2, "invalid vertex");
}

static void
lost_or_changed_row_is_noticed(void)
{
	REFUSED(vamana_row_sum_add(&sent, &layout, 1, filters(VERTEX)), "sent 6 rows, but returned 5");
	REFUSED(node(VERTEX)->row_high = 1, "other rows");
	REFUSED(node(VERTEX)->row_low = node(DUPLICATE)->row_low, "other rows");
	REFUSED((node(VERTEX)->row_low--, node(THIRD_VERTEX)->row_low++), "other rows");
	REFUSED(filters(DUPLICATE)[3] = 1, "filter values");
	REFUSED(((*filters(DUPLICATE))++, (*filters(LAST_DUPLICATE))--), "filter values");
	REFUSED(*filters(ROUTER) = 1, "filter values but no row");
}

static void
broken_duplicate_list_is_noticed(void)
{
	REFUSED(node(DUPLICATE)->next = VAMANA_NONE, "duplicate list");
	REFUSED(node(LAST_DUPLICATE)->next = DUPLICATE, "duplicate list");
	REFUSED(node(OTHER_VERTEX)->next = THIRD_VERTEX, "duplicate list");
	REFUSED(edges(LAST_DUPLICATE)[0] = OTHER_VERTEX, "duplicate list");
}

static bool
passes_as_kept(uint32_t number)
{
	static const uint32_t starts[] = {0, ROUTER, NODES, NODES, NODES, NODES, NODES, NODES, NODES};

	return vamana_audit_levels(&summary, starts, &fault) &&
		   vamana_audit_kept_node(&layout, &summary, starts, number, node(number), &fault);
}

static void
kept_vertices_must_be_in_their_places(void)
{
	make_graph(8);
	CHECK(passes_as_kept(VERTEX) && passes_as_kept(ROUTER));
	CHECK(!passes_as_kept(OTHER_VERTEX));
	node(DUPLICATE)->row_high = DUPLICATE;
	CHECK(!passes_as_kept(DUPLICATE));
	edges(VERTEX)[1] = ROUTER;
	CHECK(!passes_as_kept(VERTEX));
	summary.nodes++;
	CHECK(!passes_as_kept(ROUTER));
}

/* Whatever passes can be followed without leaving the index. */
static void
random_damage_never_passes_a_wild_number(void)
{
	Random random = {.seed = 3};
	int passed = 0;

	for (int trial = 0; trial < 100000; trial++)
	{
		uint32_t number = random_bits(&random) % NODES;
		const VamanaNode *damaged = node(number);

		make_graph(8);
		((uint8_t *) records[number])[random_bits(&random) % sizeof(records[0])] ^=
			random_bits(&random) % 255 + 1;
		if (!passes())
			continue;
		passed++;
		CHECK(vamana_node_row(damaged) == (number == ROUTER ? VAMANA_NO_ROW : 100 + number));
		CHECK(damaged->code.centre < summary.centres && damaged->edge_count <= DEGREE);
		CHECK(damaged->next < NODES || damaged->next == VAMANA_NONE);
		for (uint32_t i = 0; i < (vamana_node_is_duplicate(damaged) ? 1 : DEGREE); i++)
			CHECK(edges(number)[i] < NODES);
	}
	CHECK(passed > 0);
}

int
main(void)
{
	RUN(sound_graph_passes);
	RUN(impossible_summary_is_refused);
	RUN(damaged_header_is_refused);
	RUN(damaged_code_is_refused);
	RUN(damaged_edges_are_refused);
	RUN(lost_or_changed_row_is_noticed);
	RUN(broken_duplicate_list_is_noticed);
	RUN(kept_vertices_must_be_in_their_places);
	RUN(random_damage_never_passes_a_wild_number);
	return check_exit_status();
}
