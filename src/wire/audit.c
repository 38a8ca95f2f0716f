#include "wire/audit.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "core/simd.h"
#include "core/sparse.h"
#include "core/token_code.h"

/* A build has about one router for every 31 rows, but a few rows may have several each. */
#define SPARE_ROUTERS 64

void
vamana_row_sum_add(VamanaRowSum *sum, const VamanaLayout *layout, uint64_t row, const void *filters)
{
	uint64_t hash = vamana_hash(0, row);
	uint32_t word;

	for (size_t at = 0; at < layout->filter_bytes; at += sizeof(word))
	{
		memcpy(&word, (const char *) filters + at, sizeof(word));
		hash = vamana_hash(hash, word);
	}
	sum->count++;
	sum->hash += hash;
}

bool
vamana_audit_summary(const VamanaLayout *layout, const VamanaBuildSummary *summary, uint64_t rows,
					 VamanaFault *fault)
{
	if (summary->wanted > 0)
		return summary->wanted <= rows ||
			   vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine wants %u of %" PRIu64 " rows again.", summary->wanted, rows);
	if (summary->nodes < rows || summary->nodes > 2 * rows + SPARE_ROUTERS)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine made %u nodes of %" PRIu64 " rows.", summary->nodes, rows);
	if ((summary->centres == 0) != vamana_layout_is_exact(layout) ||
		summary->centres > summary->nodes + 1ULL)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE, "The engine made %u centres for %u nodes.",
						   summary->centres, summary->nodes);
	if (summary->entry >= summary->nodes || summary->entry_level > VAMANA_MAX_LEVEL)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine chose node %u of %u, on level %u, as the entry.",
						   summary->entry, summary->nodes, summary->entry_level);
	if (summary->working_type > VAMANA_WORKING_FLOAT ||
		summary->precise_type > VAMANA_WORKING_FLOAT)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE, "The engine names an unknown working type.");
	return true;
}

VAMANA_VECTORISED static bool
all_finite(const float *values, size_t count)
{
	int finite = 1;

	for (size_t i = 0; i < count; i++)
		finite &= fabsf(values[i]) <= FLT_MAX;
	return finite;
}

bool
vamana_audit_centres(const float *values, size_t count, VamanaFault *fault)
{
	return all_finite(values, count) ||
		   vamana_fail(fault, VAMANA_BAD_MESSAGE, "A centre from the engine is not finite.");
}

/* Each check_ function returns what is wrong with a record, or NULL. */

static const char *
check_header(const VamanaBuildSummary *summary, uint32_t number, const VamanaNode *node)
{
	uint32_t level = vamana_node_level(node);
	bool is_router = level > 0;

	if (node->flags != vamana_live_flags(level) &&
		node->flags != (VAMANA_LIVE | VAMANA_DUPLICATE_FLAG | VAMANA_DIGEST_FLAG))
		return "invalid flags";
	if (level > summary->entry_level)
		return "a level above the entry's";
	if (number == summary->entry &&
		(level != summary->entry_level || vamana_node_is_duplicate(node)))
		return "flags that do not fit the entry";
	if (node->version != 1)
		return "a version other than 1";
	if (is_router ? vamana_node_row(node) != VAMANA_NO_ROW : node->row_low == 0)
		return "an invalid row";
	if (node->next == VAMANA_NONE ? is_router
								  : node->next >= summary->nodes || node->next == number)
		return "an invalid next node";
	return NULL;
}

/* Check the code.  This runs last, when nothing else could make the record unsound. */
static const char *
check_code(const VamanaLayout *layout, const VamanaBuildSummary *summary, const VamanaNode *node)
{
	const VamanaCode *code = &node->code;
	bool exact = vamana_layout_is_exact(layout);

	if (exact ? code->centre != VAMANA_NONE : code->centre >= summary->centres)
		return "an invalid centre";
	if (!vamana_node_is_sound(layout, node))
		return "an invalid radius, scale or length";
	if (layout->code_bits == VAMANA_EXACT_BITS &&
		!all_finite((const float *) (code + 1), layout->dims))
		return "a point that is not finite";
	if (vamana_layout_is_sparse(layout) && !vamana_sparse_is_sound(layout, vamana_node_terms(node)))
		return "invalid terms";
	if (layout->metric == VAMANA_MAXSIM &&
		!vamana_token_code_is_sound(layout, (const VamanaTokenCode *) (code + 1)))
		return "invalid token vectors";
	return NULL;
}

VAMANA_VECTORISED static bool
has_repeats(const uint32_t *edges, uint32_t count)
{
	uint32_t equal = 0;

	/* Comparing all pairs both ways fills the vector registers. */
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < count; j++)
			equal += edges[i] == edges[j];
	return equal > count;
}

static const char *
check_edges(const VamanaLayout *layout, const VamanaBuildSummary *summary, uint32_t number,
			const VamanaNode *node)
{
	const uint32_t *edges = vamana_node_edges(layout, node);
	const VamanaDuplicate *duplicate = vamana_node_duplicate(layout, node);
	bool is_duplicate = vamana_node_is_duplicate(node);
	uint32_t used = is_duplicate ? sizeof(*duplicate) / sizeof(*edges) : node->edge_count;

	if (node->edge_count > (is_duplicate ? 0 : layout->degree))
		return "too many edges";
	if (is_duplicate && (duplicate->vertex >= summary->nodes || duplicate->vertex == number ||
						 duplicate->vertex_version != 1))
		return "an invalid vertex";
	for (uint32_t i = 0; i < node->edge_count; i++)
		if (edges[i] >= summary->nodes || edges[i] == number)
			return "an edge to itself or to no node";
	for (uint32_t i = used; i < layout->degree; i++)
		if (edges[i] != 0)
			return "data after its edges";
	return has_repeats(edges, node->edge_count) ? "a repeated edge" : NULL;
}

static bool
all_zero(const char *bytes, size_t count)
{
	return count == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0);
}

static const char *
check_filters(const VamanaLayout *layout, const VamanaNode *node)
{
	return vamana_node_level(node) > 0 &&
				   !all_zero(vamana_node_filters(layout, node), layout->filter_bytes)
			   ? "filter values but no row"
			   : NULL;
}

/*
 * Add a vertex or duplicate to the sums.  A `next` adds a hash of (vertex, target), and a duplicate
 * subtracts that of (vertex, itself).  If they cancel, no walk from a vertex can loop.
 */
static void
add_to_sums(const VamanaLayout *layout, uint32_t number, const VamanaNode *node,
			VamanaAuditSums *sums)
{
	bool is_duplicate = vamana_node_is_duplicate(node);
	uint64_t vertex = is_duplicate ? vamana_node_duplicate(layout, node)->vertex : number;

	vamana_row_sum_add(&sums->rows, layout, vamana_node_row(node),
					   vamana_node_filters(layout, node));
	sums->vertices += !is_duplicate;
	if (node->next != VAMANA_NONE)
		sums->duplicate_lists += vamana_hash(0, vertex << 32 | node->next);
	if (is_duplicate)
		sums->duplicate_lists -= vamana_hash(0, vertex << 32 | number);
}

bool
vamana_audit_node(const VamanaLayout *layout, const VamanaBuildSummary *summary, uint32_t number,
				  const VamanaNode *node, VamanaAuditSums *sums, VamanaFault *fault)
{
	const char *flaw = check_header(summary, number, node);

	if (!flaw)
		flaw = check_edges(layout, summary, number, node);
	if (!flaw)
		flaw = check_filters(layout, node);
	if (!flaw)
		flaw = check_code(layout, summary, node);
	if (flaw)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE, "Node %u from the engine has %s.", number,
						   flaw);
	if (vamana_node_level(node) == 0)
		add_to_sums(layout, number, node, sums);
	return true;
}

static bool
is_on_level(const uint32_t *level_starts, uint32_t level, uint32_t number)
{
	return number >= level_starts[level] && number < level_starts[level + 1];
}

bool
vamana_audit_levels(const VamanaBuildSummary *summary, const uint32_t *level_starts,
					VamanaFault *fault)
{
	return (summary->nodes == level_starts[VAMANA_MAX_LEVEL + 1] &&
			is_on_level(level_starts, summary->entry_level, summary->entry)) ||
		   vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "The engine made other levels than it was asked for.");
}

bool
vamana_audit_kept_node(const VamanaLayout *layout, const VamanaBuildSummary *summary,
					   const uint32_t *level_starts, uint32_t number, const VamanaNode *node,
					   VamanaFault *fault)
{
	const uint32_t *edges = vamana_node_edges(layout, node);
	uint32_t level = vamana_node_level(node);
	VamanaAuditSums sums = {0};
	bool fits;

	if (!vamana_audit_node(layout, summary, number, node, &sums, fault))
		return false;
	fits = !vamana_node_is_duplicate(node) && is_on_level(level_starts, level, number) &&
		   (level > 0 || node->row_high == number);
	for (uint32_t i = 0; i < node->edge_count; i++)
		fits &= is_on_level(level_starts, level, edges[i]);
	return fits ||
		   vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "Node %u from the engine is out of place, or has an edge to another level.",
					   number);
}

bool
vamana_audit_sums(const VamanaAuditSums *sums, const VamanaRowSum *sent, VamanaFault *fault)
{
	if (sums->rows.count != sent->count)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine was sent %" PRIu64 " rows, but returned %" PRIu64 ".",
						   sent->count, sums->rows.count);
	if (sums->rows.hash != sent->hash)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine returned other rows or filter values than it was sent.");
	if (sums->duplicate_lists != 0)
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine returned a broken duplicate list.");
	return true;
}
