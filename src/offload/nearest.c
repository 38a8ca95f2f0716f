/*
 * The service knows only what is resident, so the backend names all the rows, and hears which are
 * missing.  Their list takes a sweep to make, so a session keeps it.  It holds while the linked
 * generation stays the same: until then, rows can only go.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "offload/nearest.h"
#include "offload/offload.h"
#include "offload/upload.h"
#include "storage/sweep.h"

/* An estimate of MaxSim takes about as long as listing this many slots, or bounding this many. */
#define LISTED_PER_ESTIMATE 8
#define BOUNDED_PER_ESTIMATE 128

/* A search is taken to need at least this many, since many real queries are harder than the usual.
 */
#define LEAST_ESTIMATES 4096

/* A session forgets all its lists before they would have room for more names than this. */
#define MOST_NAMES (8 << 20)

typedef struct NameList
{
	VamanaIndexKey key;
	uint32 generation; /* 0 while it is not whole */
	double estimates;  /* that searches have taken since it ceased to hold */
	uint32 count;
	uint64 capacity;
	VamanaVectorName *names; /* or NULL */
} NameList;

static MemoryContext list_memory;
static List *lists;
static uint64 listed_names;

bool
vamana_nearest_is_wanted(const VamanaIndex *index)
{
	return vamana_offload_bounds(index) && vamana_may_be_resident(index) &&
		   vamana_offload_wanted(index, 0) && vamana_service_running();
}

static NameList *
find_list(const VamanaIndexKey *key, uint64 slots)
{
	MemoryContext outer;
	NameList *list;
	ListCell *cell;

	if (list_memory == NULL)
		list_memory =
			AllocSetContextCreate(TopMemoryContext, "vamana_gpu names", ALLOCSET_DEFAULT_SIZES);
	foreach (cell, lists)
	{
		list = lfirst(cell);
		if (memcmp(&list->key, key, sizeof(*key)) == 0 &&
			listed_names - list->capacity + slots <= MOST_NAMES)
			return list;
	}
	if (listed_names + slots > MOST_NAMES)
	{
		MemoryContextReset(list_memory);
		lists = NIL;
		listed_names = 0;
	}
	outer = MemoryContextSwitchTo(list_memory);
	list = palloc(sizeof(NameList));
	*list = (NameList){.key = *key};
	lists = lappend(lists, list);
	MemoryContextSwitchTo(outer);
	return list;
}

/* The index had this many slots once its metapage was read, so later ones are pending. */
static void
fill_list(NameList *list, VamanaIndex *index, uint64 slots)
{
	uint32 generation = index->meta.linked_generation;
	BufferAccessStrategy strategy = vamana_sweep_strategy(index);
	VamanaSweep sweep;
	uint32 node;

	list->generation = list->count = 0;
	if (slots > list->capacity)
	{
		Size bytes = slots * sizeof(VamanaVectorName);

		list->names =
			list->names ? repalloc(list->names, bytes) : MemoryContextAlloc(list_memory, bytes);
		listed_names += slots - list->capacity;
		list->capacity = slots;
	}
	vamana_sweep_open(&sweep, index, strategy, VAMANA_SWEEP_HEADERS);
	while ((node = vamana_sweep_row(&sweep)) != VAMANA_NONE)
	{
		uint32 version = vamana_sweep_node(&sweep, node)->version;

		if (version <= generation && node < slots)
			list->names[list->count++] = (VamanaVectorName){node, version};
	}
	FreeAccessStrategy(strategy);
	list->generation = generation;
	list->estimates = 0;
}

/* A list is made once searches have taken as long as that does.  Returns NULL until then. */
static const NameList *
list_of(VamanaIndex *index, const VamanaIndexKey *key, double estimates)
{
	uint64 slots = (uint64) vamana_index_blocks(index) * index->nodes_per_page;
	NameList *list;

	if (slots > MOST_NAMES || (double) slots > estimates * BOUNDED_PER_ESTIMATE)
		return NULL;
	list = find_list(key, slots);
	if (list->generation == index->meta.linked_generation)
		return list;
	list->estimates += estimates;
	if (list->estimates * LISTED_PER_ESTIMATE < (double) slots)
		return NULL;
	fill_list(list, index, slots);
	return list;
}

/* Add the answer for a part of the list.  Returns false if more than `most` are missing in all. */
static bool
add_answer(VamanaNearest *found, const VamanaNearestRequest *request, const VamanaVectorName *names,
		   const VamanaNearestAnswer *answer, uint32 most)
{
	uint32 measured = answer->best.reply.measured;

	for (uint32 i = 0; i < measured; i++)
		found->nearest[found->nearest_count++] =
			(VamanaKeyed){answer->best.distances[i], names[answer->best.measured[i]].node};
	if (measured == request->width)
		found->cutoff = Min(found->cutoff, answer->best.distances[measured - 1]);
	for (uint32 i = 0; i < request->about.count; i++)
		if (answer->missing[i])
		{
			if (found->missing_count == most)
				return false;
			found->missing[found->missing_count++] = names[i].node;
		}
	return true;
}

bool
vamana_offload_nearest(VamanaIndex *index, Datum query, uint32 width, double estimates,
					   VamanaNearest *found)
{
	VamanaNearestRequest request = {.about = vamana_request_for(index), .width = width};
	VamanaPacked *packed = vamana_pack_query(index, query);
	VamanaNearestAnswer *answer = palloc(sizeof(VamanaNearestAnswer));
	const NameList *list;
	VamanaFault fault;
	uint32 most;

	estimates = Max(estimates, LEAST_ESTIMATES);
	if (packed == NULL ||
		vamana_packed_bytes(packed->count, index->meta.layout.dims) > VAMANA_NEAREST_QUERY_BYTES ||
		(list = list_of(index, &request.about.key, estimates)) == NULL)
		return false;
	most = (uint32) Min(estimates, list->count / 2.0);
	*found = (VamanaNearest){
		.nearest = palloc(sizeof(VamanaKeyed) * width * (list->count / VAMANA_NEAREST_ROWS + 1)),
		.missing = palloc(sizeof(uint32) * most),
		.cutoff = INFINITY};
	for (uint32 first = 0; first < list->count; first += request.about.count)
	{
		CHECK_FOR_INTERRUPTS();
		request.about.count = Min(list->count - first, VAMANA_NEAREST_ROWS);
		if (!vamana_nearest_ask(&request, packed, list->names + first, answer, &fault))
		{
			vamana_offload_report_failure(&fault);
			return false;
		}
		if (!add_answer(found, &request, list->names + first, answer, most))
			return false;
	}
	vamana_service_count(VAMANA_COUNT_GPU_ROWS, list->count - found->missing_count);
	return true;
}
