/*
 * INSERT only appends.  The point's RaBitQ code is stored as a pending vertex, with no edges, and
 * scans read it flat until it is linked (link/link.h).  A NULL or zero vector goes to a side list.
 *
 * An insert is several WAL records, and may end after any of them.  So a record is always written
 * before anything that leads to it: the vertex, its routers, and the entries in the trees.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "core/space.h"
#include "filter/tree.h"
#include "insert/insert.h"
#include "link/worker.h"
#include "storage/centre.h"
#include "storage/change.h"
#include "storage/graph.h"
#include "storage/side_list.h"
#include "storage/slots.h"
#include "storage/value.h"

struct VamanaInserter
{
	VamanaGraph *graph;
	VamanaNode *record;
	float *point;
	float *scratch;
	MemoryContext row_memory;
};

VamanaInserter *
vamana_inserter_create(Relation rel)
{
	VamanaInserter *inserter = palloc(sizeof(VamanaInserter));
	VamanaIndex *index;

	inserter->graph = vamana_graph_open(rel);
	index = &inserter->graph->index;
	vamana_index_upgrade(index);
	inserter->record = palloc0(index->slot_size);
	inserter->point = palloc(vamana_point_floats(&index->meta.layout) * sizeof(float));
	inserter->scratch = palloc(vamana_padded_dims(&index->meta.layout) * sizeof(float));
	inserter->row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu insert", ALLOCSET_DEFAULT_SIZES);
	return inserter;
}

static void
encode_from(VamanaInserter *inserter, const float *point, uint32 centre)
{
	VamanaStore *store = &inserter->graph->store;

	inserter->record->code.centre = centre;
	vamana_encode(&store->rotation, point,
				  centre == VAMANA_NONE ? NULL : store->centre(store, centre), inserter->scratch,
				  &inserter->record->code);
}

/* Where the index's centre for inserts suits a point badly, linking codes that point again. */
static void
encode(VamanaInserter *inserter, const float *point)
{
	const VamanaMeta *meta = &inserter->graph->index.meta;

	if (vamana_layout_is_exact(&meta->layout))
	{
		encode_from(inserter, point, VAMANA_NONE);
		return;
	}
	encode_from(inserter, point, meta->insert_centre);
	if (inserter->record->code.radius >
		VAMANA_FARTHEST_CENTRE * sqrt(vamana_squared_length(point, meta->layout.dims)))
		encode_from(inserter, point, VAMANA_ORIGIN);
}

/* Store the record as a vertex, and then as any routers above it.  Returns the vertex's number. */
static uint32
store_vertex(VamanaIndex *index, VamanaNode *record, uint32 *slots_before)
{
	uint32 top_level = vamana_row_level(&index->meta.layout, vamana_node_row(record));
	uint32 vertex = record->next = vamana_store_pending(index, record, slots_before);

	vamana_node_set_row(record, VAMANA_NO_ROW);
	vamana_node_set_digest(&index->meta.layout, record, 0);
	memset(vamana_node_values(index, record), 0, index->columns.bytes);
	for (uint32 level = 1; level <= top_level; level++)
	{
		record->flags = vamana_live_flags(level);
		record->next = vamana_store_pending(index, record, slots_before);
	}
	return vertex;
}

void
vamana_insert_point(VamanaInserter *inserter, const float *point, float length, uint64 row,
					const uint32 *values)
{
	VamanaIndex *index = &inserter->graph->index;
	MemoryContext outer = MemoryContextSwitchTo(inserter->row_memory);
	VamanaNode *record = inserter->record;
	uint32 slots_before = PG_UINT32_MAX;
	uint32 node;

	*record = (VamanaNode){
		.flags = vamana_live_flags(0), .next = VAMANA_NONE, .code = {.length = length}};
	vamana_node_set_row(record, row);
	vamana_node_set_digest(&index->meta.layout, record,
						   vamana_point_digest(&index->meta.layout, point, length));
	memcpy(vamana_node_values(index, record), values, index->columns.bytes);

	/* Until the insert has left, its generation is not linked, and its centre is not freed. */
	vamana_enter_insert(index);
	vamana_index_refresh(index);
	record->version = index->meta.generation;
	encode(inserter, point);
	node = store_vertex(index, record, &slots_before);
	vamana_leave_insert(index);

	vamana_trees_add(index, values, node);
	vamana_keep_up(index, slots_before);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(inserter->row_memory);
}

bool
vamana_insert(Relation rel, Datum *datums, bool *nulls, ItemPointer tid, Relation heap,
			  IndexUniqueCheck unique, bool unchanged, IndexInfo *info)
{
	MemoryContext outer = MemoryContextSwitchTo(info->ii_Context);
	VamanaInserter *inserter;
	VamanaIndex *index;
	float length;

	if (info->ii_AmCache == NULL)
		info->ii_AmCache = vamana_inserter_create(rel);
	inserter = info->ii_AmCache;
	index = &inserter->graph->index;

	MemoryContextSwitchTo(inserter->row_memory);
	if (!nulls[0] && vamana_place(&index->meta.layout, vamana_value_floats(index, datums[0]),
								  inserter->point, &length))
	{
		uint32 values[VAMANA_MAX_VALUE_WORDS];

		vamana_values_encode(&index->columns, datums, nulls, values);
		vamana_insert_point(inserter, inserter->point, length, vamana_tid_to_row(tid), values);
	}
	else
	{
		VamanaSideRows rows = {0};

		(void) vamana_side_rows_put(index, &rows, tid, datums, nulls);
		vamana_side_list_add(index, nulls[0] ? VAMANA_SIDE_LIST_NULL : VAMANA_SIDE_LIST_ZERO,
							 &rows);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextReset(inserter->row_memory);
	return false;
}
