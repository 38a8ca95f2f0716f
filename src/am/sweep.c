#include "postgres.h"

#include "miscadmin.h"

#include "am/sweep.h"

void
vamana_sweep_open(VamanaSweep *sweep, VamanaIndex *index, BufferAccessStrategy strategy)
{
	sweep->index = index;
	sweep->strategy = strategy;
	sweep->end = vamana_index_blocks(index);
	sweep->block = VAMANA_META_BLOCK;
	sweep->next = sweep->limit = 0;
}

bool
vamana_sweep_page(VamanaSweep *sweep)
{
	uint32 per_page = sweep->index->nodes_per_page;

	if (sweep->block + 1 >= sweep->end)
		return false;
	CHECK_FOR_INTERRUPTS();
	sweep->block++;
	sweep->kind = vamana_page_copy(sweep->index, sweep->block, sweep->strategy, sweep->copy.data);
	sweep->next = sweep->first = sweep->block * per_page;
	sweep->limit = sweep->first + (sweep->kind == VAMANA_NODE_PAGE ? per_page : 0);
	return true;
}

uint32
vamana_sweep_row(VamanaSweep *sweep)
{
	do
	{
		while (sweep->next < sweep->limit)
			if (vamana_node_row(vamana_sweep_node(sweep, sweep->next++)) != VAMANA_NO_ROW)
				return sweep->next - 1;
	} while (vamana_sweep_page(sweep));
	return VAMANA_NONE;
}
