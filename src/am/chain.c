/*
 * A member joins its chain in the WAL record that fills its slot, and leaves in the one that frees
 * it.  So at any one moment, every link leads to a member that names the chain's head.
 */
#include "postgres.h"

#include "commands/vacuum.h"

#include "am/chain.h"
#include "am/change.h"
#include "am/compat.h"
#include "am/slots.h"

static bool
belongs(const VamanaGraph *graph, const VamanaChainCursor *cursor, const VamanaNode *record)
{
	const VamanaMembership *membership = vamana_node_membership(&graph->index.meta.layout, record);

	return vamana_node_is_member(record) && membership->head == cursor->head &&
		   membership->head_version == cursor->head_version;
}

uint32
vamana_chain_next(VamanaGraph *graph, VamanaChainCursor *cursor, VamanaNode *member)
{
	VamanaIndex *index = &graph->index;

	while (cursor->next != VAMANA_NONE)
	{
		uint32 node = cursor->next;

		vamana_read_node(&graph->store, node, member);
		if (cursor->steps == 0)
		{
			bool same = vamana_node_routes(member, 0) && member->version == cursor->head_version;

			cursor->next = same ? member->link : VAMANA_NONE;
			cursor->steps = 1;
		}
		else if (belongs(graph, cursor, member))
		{
			if (!vamana_block_exists(index, cursor->steps++ / index->nodes_per_page / 2))
				vamana_corrupt(index, vamana_node_block(index, node),
							   "The chain of node %u is a loop.", cursor->head);
			cursor->next = member->link;
			return node;
		}
		else
		{
			/* A slot that was taken away cannot be met again as it was. */
			if (node == cursor->stray && member->version == cursor->stray_version)
				vamana_corrupt(index, vamana_node_block(index, node),
							   "The chain of node %u leads to node %u, which is not its member.",
							   cursor->head, node);
			cursor->stray = node;
			cursor->stray_version = member->version;
			cursor->next = cursor->head;
			cursor->steps = 0;
		}
	}
	return VAMANA_NONE;
}

/* Returns false if an insert has put a new member between the two. */
static bool
unlink_member(VamanaIndex *index, uint32 previous, uint32 node)
{
	VamanaChange change;
	VamanaNode *before;
	VamanaNode *member;
	bool adjacent;

	vamana_change_begin(&change, index, vamana_node_block(index, previous),
						vamana_node_block(index, node));
	before = vamana_change_node(&change, previous);
	member = vamana_change_node(&change, node);
	adjacent = before->link == node;
	before->link = member->link;
	if (before->link == VAMANA_NONE && vamana_node_row(before) == VAMANA_NO_ROW)
		vamana_node_kill(before);
	vamana_free_slot(member);
	vamana_change_end(&change, adjacent);
	return adjacent;
}

void
vamana_chain_tidy(VamanaGraph *graph, VamanaMembership chain, VamanaNode *record)
{
	VamanaChainCursor cursor = vamana_chain_open(chain.head, chain.head_version);
	uint32 previous = chain.head;
	uint32 node;

	while ((node = vamana_chain_next(graph, &cursor, record)) != VAMANA_NONE)
	{
		if (vamana_node_state(record) == VAMANA_LIVE)
			previous = node;
		else if (!unlink_member(&graph->index, previous, node))
		{
			cursor = vamana_chain_open(chain.head, chain.head_version);
			previous = chain.head;
		}
		vamana_vacuum_delay();
	}
}
