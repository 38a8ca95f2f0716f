#include "core/edges.h"

#include <string.h>

void
vamana_edges_get(const VamanaLayout *layout, const VamanaNode *record, VamanaEdges *edges)
{
	edges->count = record->edge_count;
	memcpy(edges->to, vamana_node_edges(layout, record), edges->count * sizeof(uint32_t));
}

void
vamana_edit_begin(const VamanaLayout *layout, uint32_t node, const VamanaNode *record,
				  VamanaEdit *edit)
{
	edit->node = node;
	vamana_edges_get(layout, record, &edit->before);
	vamana_edges_get(layout, record, &edit->after);
}

bool
vamana_edit_apply(const VamanaLayout *layout, const VamanaEdit *edit, VamanaNode *record)
{
	uint32_t *edges = vamana_node_edges(layout, record);
	uint32_t count = record->edge_count;
	uint32_t added[VAMANA_MAX_DEGREE];
	uint32_t added_count = 0;
	uint32_t taken = 0;
	bool dropped = false;

	for (uint32_t i = 0; i < edit->after.count; i++)
		if (!vamana_edges_have(&edit->before, edit->after.to[i]) &&
			!vamana_lists_node(edges, count, edit->after.to[i]))
			added[added_count++] = edit->after.to[i];

	for (uint32_t i = count; i-- > 0;)
	{
		if (!vamana_edges_have(&edit->before, edges[i]) ||
			vamana_edges_have(&edit->after, edges[i]))
			continue;
		dropped = true;
		edges[i] = taken < added_count ? added[taken++] : edges[--count];
	}
	while (taken < added_count && count < layout->degree)
		edges[count++] = added[taken++];

	record->edge_count = (uint8_t) count;
	return dropped || taken > 0;
}
