/*
 * Taking dead duplicates out of their lists.  storage/duplicates.c explains what a concurrent walk
 * relies on.
 */
#include "postgres.h"

#include "commands/vacuum.h"

#include "pg/compat.h"
#include "storage/change.h"
#include "storage/duplicates.h"
#include "storage/slots.h"
#include "vacuum/duplicates.h"

static void
remove_duplicate(VamanaIndex *index, uint32 previous, uint32 node)
{
	VamanaChange change;
	VamanaNode *before;
	VamanaNode *duplicate;

	vamana_change_begin_nodes(&change, index, (uint32[]){previous, node}, 2);
	before = vamana_change_node(&change, previous);
	duplicate = vamana_change_node(&change, node);
	before->next = duplicate->next;
	if (before->next == VAMANA_NONE && vamana_node_row(before) == VAMANA_NO_ROW)
		vamana_node_kill(before);
	vamana_free_slot(index, duplicate);
	vamana_change_end(&change, true);
}

/*
 * Give a vertex's place in the graph to its only duplicate, if the vertex has no row.  An UPDATE
 * that keeps the vector would otherwise cost a second slot for good.  The row stays in its slot,
 * since a scan could miss one that moved.  repair.c later redirects the edges to the vertex.
 */
static void
promote_duplicate(VamanaIndex *index, uint32 vertex, uint32 node)
{
	const VamanaLayout *layout = &index->meta.layout;
	Size edges = vamana_edges_offset(layout);
	VamanaChange change;
	VamanaNode *old;
	VamanaNode *duplicate;
	bool alone;

	vamana_change_begin(&change, index, vamana_node_block(index, vertex),
						vamana_node_block(index, node));
	old = vamana_change_node(&change, vertex);
	duplicate = vamana_change_node(&change, node);
	alone = vamana_node_row(old) == VAMANA_NO_ROW && old->next == node &&
			duplicate->next == VAMANA_NONE;

	/* The vertex may have been recoded since the duplicate joined it. */
	memcpy(&duplicate->code, &old->code, sizeof(VamanaCode) + vamana_code_bytes(layout));
	memcpy((char *) duplicate + edges, (char *) old + edges, index->slot_size - edges);
	duplicate->edge_count = old->edge_count;
	duplicate->flags = vamana_live_flags(0);
	vamana_node_kill(old);
	vamana_change_end(&change, alone);
}

void
vamana_duplicates_tidy(VamanaGraph *graph, uint32 vertex, uint32 version)
{
	VamanaDuplicateCursor cursor = vamana_duplicates_open(vertex, version);
	uint32 previous = vertex;
	uint32 live = 0;
	VamanaRecordRoom record;
	uint32 node;

	while ((node = vamana_duplicates_next(graph, &cursor, &record.node)) != VAMANA_NONE)
	{
		if (vamana_node_state(&record.node) == VAMANA_LIVE)
		{
			previous = node;
			live++;
		}
		else
			remove_duplicate(&graph->index, previous, node);
		vamana_vacuum_delay();
	}
	if (live == 1)
		promote_duplicate(&graph->index, vertex, previous);
}
