/*
 * Applying changes of edges to stored nodes.
 */
#include "postgres.h"

#include "link/edits.h"
#include "storage/change.h"

static bool
takes_edges(const VamanaNode *record)
{
	return vamana_node_state(record) == VAMANA_LIVE && !vamana_node_is_duplicate(record);
}

static uint32
apply_to_page(VamanaIndex *index, const VamanaEdit *edits, uint32 count, uint32 watched)
{
	const VamanaLayout *layout = &index->meta.layout;
	BlockNumber block = vamana_node_block(index, edits[0].node);
	VamanaChange change;
	bool changed = false;
	uint32 linked = 0;

	vamana_change_begin(&change, index, block, block);
	for (uint32 i = 0; i < count; i++)
	{
		VamanaNode *record = vamana_change_node(&change, edits[i].node);

		if (!takes_edges(record))
			continue;
		if (vamana_node_is_unlinked(record))
		{
			vamana_node_set_digest(layout, record, 0);
			changed = true;
		}
		changed |= vamana_edit_apply(layout, &edits[i], record);
		linked += vamana_lists_node(vamana_node_edges(layout, record), record->edge_count, watched);
	}
	vamana_change_end(&change, changed);
	return linked;
}

uint32
vamana_apply_edits(VamanaIndex *index, const VamanaEdit *edits, uint32 count, uint32 watched)
{
	uint32 linked = 0;

	for (uint32 first = 0, end = 0; first < count; first = end)
	{
		end = first + 1;
		while (end < count && vamana_node_block(index, edits[end].node) ==
								  vamana_node_block(index, edits[first].node))
			end++;
		linked += apply_to_page(index, edits + first, end - first, watched);
	}
	return linked;
}
