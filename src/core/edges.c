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
	uint32_t taken = 0;
	bool dropped = false;
	VamanaEdges now;
	VamanaEdges added = {0};

	vamana_edges_get(layout, record, &now);
	for (uint32_t i = 0; i < edit->after.count; i++)
	{
		uint32_t to = edit->after.to[i];

		if (!vamana_edges_have(&edit->before, to) && !vamana_edges_have(&now, to))
			added.to[added.count++] = to;
	}

	for (uint32_t i = count; i-- > 0;)
		if (vamana_edges_have(&edit->before, edges[i]) &&
			!vamana_edges_have(&edit->after, edges[i]))
		{
			edges[i] = taken < added.count ? added.to[taken++] : edges[--count];
			dropped = true;
		}
	while (taken < added.count && count < layout->degree)
		edges[count++] = added.to[taken++];

	record->edge_count = (uint8_t) count;
	return dropped || taken > 0;
}
