/*
 * An insert is several WAL records, and may end after any of them.  So a record is always written
 * before anything that leads to it: centre, head, edges to the head, router, edges to the router.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "am/aside.h"
#include "am/change.h"
#include "am/coder.h"
#include "am/insert.h"
#include "am/slots.h"
#include "am/value.h"
#include "core/space.h"

/* A twin's estimate is the least but for noise, so only the nearest few are tried. */
#define TWINS_TRIED 3

struct VamanaInserter
{
	VamanaLinker *linker;
	VamanaCoder *coder;
	VamanaNode *record;
	float *point;
	MemoryContext row_memory;
};

VamanaInserter *
vamana_inserter_create(Relation rel, Relation heap)
{
	VamanaInserter *inserter = palloc(sizeof(VamanaInserter));
	VamanaIndex *index;

	inserter->linker = vamana_linker_create(rel);
	index = &inserter->linker->graph->index;
	vamana_index_set_heap(index, heap);
	inserter->coder = vamana_coder_create(inserter->linker, heap);
	inserter->record = palloc0(index->node_size);
	inserter->point = palloc(vamana_point_floats(&index->meta.layout) * sizeof(float));
	inserter->row_memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu insert", ALLOCSET_DEFAULT_SIZES);
	return inserter;
}

static bool
chain_if_twin(VamanaInserter *inserter, const float *point, uint32 head)
{
	return head != VAMANA_NONE &&
		   vamana_is_twin(inserter->coder, point, head, &inserter->record->code) &&
		   vamana_store_member(&inserter->linker->graph->index, inserter->record, head);
}

/*
 * Search, and chain the row to a head with the same code if there is one.  The search first stops
 * at a likely one, which makes an update of another column cheap.
 */
static bool
chain_to_twin(VamanaInserter *inserter, const float *point)
{
	VamanaLinker *linker = inserter->linker;
	VamanaSearch *search = linker->search;

	search->seeks_twin = true;
	vamana_linker_find(linker, 0);
	search->seeks_twin = false;
	if (chain_if_twin(inserter, point, search->twin))
		return true;
	if (search->twin == VAMANA_NONE)
		return false;

	vamana_linker_find(linker, 0);
	for (uint32 i = 0; i < Min(linker->nearest_count, TWINS_TRIED); i++)
		if (chain_if_twin(inserter, point, linker->nearest[i].id))
			return true;
	return false;
}

static void
add_to_graph(VamanaInserter *inserter, const float *point, uint64 row)
{
	VamanaLinker *linker = inserter->linker;
	VamanaNode *record = inserter->record;
	uint32 top_level = vamana_row_level(&linker->graph->index.meta.layout, row);

	/* A new centre marks a cluster that is far from the others, and so needs a router. */
	if (vamana_code_point(inserter->coder, point, &record->code))
		top_level = Max(top_level, 1);
	for (uint32 level = 0; level <= top_level; level++)
	{
		record->flags = vamana_live_flags(level);
		record->link = vamana_link_new(linker, record);
		vamana_node_set_row(record, VAMANA_NO_ROW);
	}
}

void
vamana_insert_point(VamanaInserter *inserter, const float *point, float length, uint64 row)
{
	VamanaLinker *linker = inserter->linker;
	MemoryContext outer = MemoryContextSwitchTo(inserter->row_memory);

	*inserter->record = (VamanaNode){
		.flags = vamana_live_flags(0), .link = VAMANA_NONE, .code = {.length = length}};
	vamana_node_set_row(inserter->record, row);
	vamana_probe_set_point(linker->search->probe, point, length);

	vamana_enter_insert(&linker->graph->index);
	vamana_linker_start(linker);
	if (!chain_to_twin(inserter, point))
		add_to_graph(inserter, point, row);
	vamana_leave_insert(&linker->graph->index);

	MemoryContextSwitchTo(outer);
	MemoryContextReset(inserter->row_memory);
}

bool
vamana_insert(Relation rel, Datum *values, bool *nulls, ItemPointer tid, Relation heap,
			  IndexUniqueCheck unique, bool unchanged, IndexInfo *info)
{
	MemoryContext outer = MemoryContextSwitchTo(info->ii_Context);
	VamanaInserter *inserter;
	VamanaIndex *index;
	float length;

	if (info->ii_AmCache == NULL)
		info->ii_AmCache = vamana_inserter_create(rel, heap);
	inserter = info->ii_AmCache;
	index = &inserter->linker->graph->index;

	MemoryContextSwitchTo(inserter->row_memory);
	if (nulls[0])
		vamana_aside_add(index, VAMANA_ASIDE_NULL, tid, 1);
	else if (!vamana_place(&index->meta.layout, vamana_value_floats(index, values[0]),
						   inserter->point, &length))
		vamana_aside_add(index, VAMANA_ASIDE_ZERO, tid, 1);
	else
		vamana_insert_point(inserter, inserter->point, length, vamana_tid_to_row(tid));
	MemoryContextSwitchTo(outer);
	MemoryContextReset(inserter->row_memory);
	return false;
}
