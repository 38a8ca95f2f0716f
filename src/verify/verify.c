/*
 * Checking an index's structure, in one sweep of its pages.
 *
 * Each invariant holds after every WAL record, but two pages are not read at one moment.  So a
 * reference that looks wrong is damage only if, read again, it is still there and still wrong.
 */
#include "postgres.h"

#include "core/edges.h"
#include "core/idset.h"
#include "core/sparse.h"
#include "core/token_code.h"
#include "storage/centre.h"
#include "storage/duplicates.h"
#include "storage/pending.h"
#include "storage/side_list.h"
#include "storage/sweep.h"
#include "verify/verify.h"

typedef struct Check
{
	VamanaGraph *graph;
	VamanaIndex *index;
	const VamanaLayout *layout;
	VamanaIdSet centres;	/* those found good */
	VamanaIdSet duplicates; /* those found in their duplicate lists */
	VamanaDirectory directory;
	VamanaNode *record;
	float *point;
	BlockNumber list_pages[VAMANA_SIDE_LIST_COUNT];
} Check;

#define DAMAGED(check, node, ...) \
	vamana_corrupt((check)->index, vamana_node_block((check)->index, node), __VA_ARGS__)

static VamanaNode
read_header(Check *check, uint32 node)
{
	VamanaNode header;

	check->graph->store.read(&check->graph->store, &node, 1, sizeof(header), &header);
	return header;
}

/* Read a node into check->record, and return whether it has the version and role that it had. */
static bool
is_unchanged(Check *check, uint32 node, const VamanaNode *before)
{
	vamana_read_node(&check->graph->store, node, check->record);
	return check->record->version == before->version && check->record->flags == before->flags;
}

static void
check_in_range(Check *check, uint32 node, uint32 target)
{
	BlockNumber block = vamana_node_block(check->index, target);

	if (block == VAMANA_META_BLOCK || !vamana_block_exists(check->index, block))
		DAMAGED(check, node, "Node %u refers to node %u, which is out of range.", node, target);
}

static bool
refers_to(Check *check, const VamanaNode *record, uint32 target)
{
	return vamana_lists_node(vamana_node_edges(check->layout, record), record->edge_count,
							 target) ||
		   (vamana_node_level(record) > 0 && record->next == target);
}

/*
 * Check that an edge, or a router's `next`, leads to a node of the right level.  A dead node's
 * references may outlive their targets.
 */
static void
check_target(Check *check, uint32 node, const VamanaNode *record, uint32 target, uint32 level)
{
	VamanaNode found;

	check_in_range(check, node, target);
	found = read_header(check, target);
	if (vamana_node_state(record) == VAMANA_LIVE && !vamana_node_routes(&found, level) &&
		is_unchanged(check, node, record) && refers_to(check, check->record, target) &&
		is_unchanged(check, target, &found))
		DAMAGED(check, node, "Node %u leads to %s %u, and not to a node of level %u.", node,
				vamana_node_state(&found) == VAMANA_FREE ? "free slot" : "node", target, level);
}

static void
check_edges(Check *check, uint32 node, const VamanaNode *record)
{
	const uint32 *edges = vamana_node_edges(check->layout, record);
	uint32 level = vamana_node_level(record);

	for (uint32 i = 0; i < record->edge_count; i++)
	{
		if (edges[i] == node)
			DAMAGED(check, node, "Node %u has an edge to itself.", node);
		if (vamana_lists_node(edges, i, edges[i]))
			DAMAGED(check, node, "Node %u has two edges to node %u.", node, edges[i]);
		check_target(check, node, record, edges[i], level);
	}
	if (level > 0)
		check_target(check, node, record, record->next, level - 1);
}

/* Check that a node's centre is stored.  One is freed only after no node uses it. */
static void
check_centre(Check *check, uint32 node, const VamanaNode *record)
{
	uint32 centre = record->code.centre;

	if (!vamana_block_exists(check->index, centre / check->index->centres_per_page))
		DAMAGED(check, node, "The centre of node %u is out of range.", node);
	if (vamana_idset_has(&check->centres, centre))
		return;
	if (vamana_centre_read(check->index, centre, check->point))
		(void) vamana_idset_add(&check->graph->store, &check->centres, centre);
	else if (is_unchanged(check, node, record) && check->record->code.centre == centre &&
			 !vamana_centre_read(check->index, centre, check->point))
		DAMAGED(check, node, "The centre of node %u is free.", node);
}

static void
check_code(Check *check, uint32 node, const VamanaNode *record)
{
	const VamanaCode *code = &record->code;

	if (vamana_layout_is_sparse(check->layout) &&
		!vamana_sparse_is_sound(check->layout, vamana_node_terms(record)))
		DAMAGED(check, node, "The terms of node %u are not valid.", node);
	if (check->layout->metric == VAMANA_MAXSIM &&
		!vamana_token_code_is_sound(check->layout, (const VamanaTokenCode *) (code + 1)))
		DAMAGED(check, node, "The code of the token vectors of node %u is not valid.", node);
	if (vamana_layout_is_packed(check->layout))
		return;
	if (vamana_layout_is_exact(check->layout))
	{
		for (uint32 i = 0; i < check->layout->dims; i++)
			if (!isfinite(((const float *) (code + 1))[i]))
				DAMAGED(check, node, "The point of node %u is not finite.", node);
	}
	else
		check_centre(check, node, record);
}

/* Note a vertex's duplicates.  The cursor itself reports a loop, or a node of another list. */
static void
walk_duplicate_list(Check *check, uint32 vertex, uint32 version)
{
	VamanaDuplicateCursor cursor = vamana_duplicates_open(vertex, version);
	uint32 duplicate;

	while ((duplicate = vamana_duplicates_next(check->graph, &cursor, check->record)) !=
		   VAMANA_NONE)
		(void) vamana_idset_add(&check->graph->store, &check->duplicates, duplicate);
}

static void
check_vertex(Check *check, uint32 node, const VamanaNode *record)
{
	bool live = vamana_node_state(record) == VAMANA_LIVE;

	if (record->next != VAMANA_NONE)
		check_in_range(check, node, record->next);
	if (live && record->next != VAMANA_NONE)
		walk_duplicate_list(check, node, record->version);
	else if (live && vamana_node_row(record) == VAMANA_NO_ROW)
		DAMAGED(check, node, "Node %u is live, but has no row.", node);
}

static void
check_duplicate(Check *check, uint32 node, const VamanaNode *record)
{
	const VamanaDuplicate *duplicate = vamana_node_duplicate(check->layout, record);

	if (vamana_node_state(record) == VAMANA_LIVE && vamana_node_row(record) == VAMANA_NO_ROW)
		DAMAGED(check, node, "Node %u is live, but has no row.", node);
	if (vamana_idset_has(&check->duplicates, node))
		return;
	check_in_range(check, node, duplicate->vertex);
	walk_duplicate_list(check, duplicate->vertex, duplicate->vertex_version);
	if (!vamana_idset_has(&check->duplicates, node) && is_unchanged(check, node, record) &&
		vamana_node_duplicate(check->layout, check->record)->vertex == duplicate->vertex)
		DAMAGED(check, node, "Node %u is not in the duplicate list of node %u.", node,
				duplicate->vertex);
}

/* Whether scans can find a live node: flat if it is pending, and else in a segment's graph. */
static bool
can_be_found(const Check *check, uint32 node, const VamanaNode *record)
{
	const VamanaMeta *meta = &check->index->meta;

	if (record->version > check->directory.linked_generation)
		return record->version <= meta->generation &&
			   vamana_directory_has(&check->directory, vamana_node_block(check->index, node));
	return !vamana_node_is_unlinked(record) &&
		   vamana_segment_of(meta, record->version) < meta->segment_count;
}

static void
check_generation(Check *check, uint32 node, const VamanaNode *record)
{
	if (can_be_found(check, node, record))
		return;
	vamana_directory_read(check->index, &check->directory);
	if (is_unchanged(check, node, record) && !can_be_found(check, node, record))
		DAMAGED(check, node, "Node %u is neither linked nor listed as pending.", node);
}

static void
check_node(Check *check, uint32 node, const VamanaNode *record)
{
	if (vamana_node_state(record) == VAMANA_FREE)
		return;
	check_code(check, node, record);
	if (vamana_node_state(record) == VAMANA_LIVE && vamana_node_level(record) == 0)
		check_generation(check, node, record);
	if (vamana_node_is_duplicate(record))
		check_duplicate(check, node, record);
	else
	{
		check_edges(check, node, record);
		if (vamana_node_level(record) == 0)
			check_vertex(check, node, record);
	}
}

static bool
is_entry(const VamanaMeta *meta, uint32 node)
{
	for (uint32 i = 0; i < meta->segment_count; i++)
		if (meta->segments[i].entry.node == node)
			return true;
	return false;
}

static void
check_entry(Check *check, VamanaEntry entry)
{
	VamanaNode found;

	if (entry.node == VAMANA_NONE)
		return;
	found = read_header(check, entry.node);
	vamana_index_refresh(check->index);
	if (!vamana_node_routes(&found, entry.level) && is_entry(&check->index->meta, entry.node) &&
		is_unchanged(check, entry.node, &found))
		vamana_corrupt(check->index, VAMANA_META_BLOCK, "The entry is not a node of level %u.",
					   entry.level);
}

static void
check_insert_centre(Check *check)
{
	uint32 centre = check->index->meta.insert_centre;

	if (vamana_centre_read(check->index, centre, check->point))
		return;
	vamana_index_refresh(check->index);
	if (check->index->meta.insert_centre == centre &&
		!vamana_centre_read(check->index, centre, check->point))
		vamana_corrupt(check->index, VAMANA_META_BLOCK, "The centre for inserts is free.");
}

static void
check_list(Check *check, VamanaSideList list)
{
	VamanaSideListCursor cursor;
	BlockNumber with_room = check->index->meta.side_list_with_room[list];
	BlockNumber pages = 0;
	bool found_with_room = !BlockNumberIsValid(check->index->meta.side_list_first[list]) &&
						   !BlockNumberIsValid(with_room);

	for (vamana_side_list_open(check->index, list, &cursor);
		 vamana_side_list_next_page(check->index, &cursor); pages++)
		found_with_room |= cursor.block == with_room;
	if (!found_with_room || pages < check->list_pages[list])
		vamana_corrupt(check->index, VAMANA_META_BLOCK, "The side list of %s rows has lost a page.",
					   list == VAMANA_SIDE_LIST_NULL ? "NULL" : "zero");
}

void
vamana_check_structure(VamanaGraph *graph)
{
	VamanaIndex *index = &graph->index;
	Check check = {.graph = graph,
				   .index = index,
				   .layout = &index->meta.layout,
				   .record = palloc(index->slot_size),
				   .point = palloc(vamana_point_floats(&index->meta.layout) * sizeof(float))};
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	VamanaSweep sweep;

	vamana_directory_read(index, &check.directory);
	vamana_check_trees(graph);
	for (vamana_sweep_open(&sweep, index, strategy, VAMANA_SWEEP_PAGES); vamana_sweep_page(&sweep);)
	{
		if (sweep.kind == VAMANA_META_PAGE)
			vamana_corrupt(index, sweep.block, "The page is a second metapage.");
		check.list_pages[VAMANA_SIDE_LIST_NULL] += sweep.kind == VAMANA_NULL_PAGE;
		check.list_pages[VAMANA_SIDE_LIST_ZERO] += sweep.kind == VAMANA_ZERO_PAGE;
		if (sweep.kind == VAMANA_TREE_PAGE)
			vamana_check_tree_page(index, sweep.block, sweep.copy.data);
		for (uint32 node = sweep.first; node < sweep.limit; node++)
			check_node(&check, node, vamana_sweep_node(&sweep, node));
	}
	FreeAccessStrategy(strategy);

	vamana_index_refresh(index);
	for (uint32 i = 0; i < index->meta.segment_count; i++)
		check_entry(&check, index->meta.segments[i].entry);
	check_insert_centre(&check);
	for (int list = 0; list < VAMANA_SIDE_LIST_COUNT; list++)
		check_list(&check, list);
	if (BlockNumberIsValid(index->meta.last_centre_block))
		UnlockReleaseBuffer(vamana_page_read(index, index->meta.last_centre_block,
											 VAMANA_CENTRE_PAGE, BUFFER_LOCK_SHARE));
}
