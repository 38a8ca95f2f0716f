/*
 * The callbacks through which GreedySearch and RobustPrune, in src/core, read an index's nodes and
 * centres from shared buffers.
 */
#include "postgres.h"

#include "executor/instrument.h"
#include "miscadmin.h"
#include "pgstat.h"

#include "core/simd.h"
#include "storage/buffers.h"
#include "storage/centre.h"
#include "storage/graph.h"

static void
read_nodes(VamanaStore *store, const uint32_t *nodes, uint32_t count, size_t bytes, void *records)
{
	VamanaIndex *index = &((VamanaGraph *) store)->index;
	const VamanaNode *places[VAMANA_MAX_READ];
	Buffer buffer = InvalidBuffer;

	CHECK_FOR_INTERRUPTS();
	vamana_guess_nodes(index, nodes, count, bytes, places); /* only to prefetch */
	if (count > 1)
		vamana_prefetch_nodes(index, nodes, count);
	for (uint32 i = 0; i < count; i++)
	{
		BlockNumber block = vamana_node_block(index, nodes[i]);

		if (!BufferIsValid(buffer))
			buffer = vamana_lock_node_page(index, block);
		memcpy((char *) records + i * bytes,
			   vamana_page_checked_node(index, BufferGetPage(buffer), nodes[i]), bytes);
		if (i + 1 == count || vamana_node_block(index, nodes[i + 1]) != block)
		{
			UnlockReleaseBuffer(buffer);
			buffer = InvalidBuffer;
		}
	}
}

static void
locate_at_nodes(VamanaStore *store, const uint32_t *nodes, uint32_t count,
				const VamanaNode **records)
{
	vamana_guess_nodes(&((VamanaGraph *) store)->index, nodes, count,
					   vamana_filters_offset(vamana_store_layout(store)), records);
}

static void
validate_for_nodes(VamanaStore *store, const uint32_t *nodes, uint32_t count,
				   const VamanaNode **records)
{
	VamanaIndex *index = &((VamanaGraph *) store)->index;
	uint32 found = vamana_check_guesses(index, nodes, count, records);

	for (uint32 i = 0; i < found; i++)
	{
		pgstat_count_buffer_read(index->rel);
		pgstat_count_buffer_hit(index->rel);
	}
	index->pages_read += found;
	pgBufferUsage.shared_blks_hit += found;
}

static void
prefetch_node(VamanaStore *store, uint32_t node, size_t bytes)
{
	const VamanaNode *record = vamana_locate_node(&((VamanaGraph *) store)->index, node);

	if (record)
		vamana_prefetch(record, bytes);
}

static const float *
read_centre(VamanaStore *store, uint32_t centre)
{
	VamanaGraph *graph = (VamanaGraph *) store;

	if (centre != graph->centre || centre == VAMANA_NONE ||
		graph->change_epoch != graph->index.meta.change_epoch)
	{
		graph->centre = VAMANA_NONE;
		(void) vamana_centre_read(&graph->index, centre, graph->centre_point);
		graph->change_epoch = graph->index.meta.change_epoch;
		graph->centre = centre;
	}
	return graph->centre_point;
}

static void *
resize(VamanaStore *store, void *old, size_t bytes)
{
	return old ? repalloc_huge(old, bytes)
			   : MemoryContextAllocHuge(((VamanaGraph *) store)->memory, bytes);
}

VamanaGraph *
vamana_graph_open(Relation rel)
{
	VamanaGraph *graph = palloc(sizeof(VamanaGraph));

	vamana_index_open(rel, &graph->index);
	vamana_place_guesses(&graph->index);
	graph->store.resize = resize;
	graph->store.read = read_nodes;
	graph->store.locate = locate_at_nodes;
	graph->store.validate = validate_for_nodes;
	graph->store.prefetch = prefetch_node;
	graph->store.centre = read_centre;
	vamana_rotation_init(&graph->store.rotation, &graph->index.meta.layout);
	graph->memory = CurrentMemoryContext;
	graph->centre = VAMANA_NONE;
	graph->centre_point = palloc(vamana_point_floats(&graph->index.meta.layout) * sizeof(float));
	return graph;
}
