#include "engine/serve/graph_copy.h"

#include <stdlib.h>

/* An index's number for a centre, and the centre's place in the copy. */
typedef struct CentrePlace
{
	uint32_t number;
	uint32_t place;
} CentrePlace;

typedef struct GraphCopy
{
	VamanaHolding holding; /* first, so that the cache's callback can find the rest */
	uint64_t update;	   /* that is under way, or 0 */
	VamanaGraphStamp stamp;
	VamanaGraphView view; /* whose arrays are those below */
	VamanaGraphExtent extents[VAMANA_GRAPH_EXTENTS];
	VamanaLocation *slabs;
	VamanaLocation *centres;
	CentrePlace *places; /* in the order of their numbers */

	/* What is left of the slab that takes centres. */
	VamanaLocation room;
	size_t room_bytes;

	VamanaRotation rotation;
	float base[]; /* the first centre, padded */
} GraphCopy;

static void
free_copy(VamanaHolding *holding)
{
	GraphCopy *copy = (GraphCopy *) holding;

	free(copy->slabs);
	free(copy->centres);
	free(copy->places);
	free(copy);
}

static GraphCopy *
find_copy(VamanaCache *cache, const VamanaGraphRequest *request)
{
	GraphCopy *copy = (GraphCopy *) vamana_cache_holding(cache, &request->about.key);

	return copy && memcmp(&copy->rotation.layout, &request->meta.layout, sizeof(VamanaLayout)) == 0
			   ? copy
			   : NULL;
}

static GraphCopy *
add_copy(VamanaCache *cache, const VamanaGraphRequest *request)
{
	static uint64_t copies;
	const VamanaLayout *layout = &request->meta.layout;
	GraphCopy *copy = calloc(1, sizeof(GraphCopy) + vamana_padded_dims(layout) * sizeof(float));

	if (!copy)
		return NULL;
	copy->holding.release = free_copy;
	copy->stamp.number = ++copies;
	copy->view.slab_records =
		(uint32_t) (vamana_cache_slab_bytes(cache) / vamana_resident_record_bytes(layout));
	vamana_rotation_init(&copy->rotation, layout);
	return vamana_cache_hold(cache, &request->about.key, &copy->holding) ? copy : NULL;
}

static bool
add_slabs(VamanaCache *cache, const VamanaIndexKey *key, GraphCopy *copy, uint32_t count)
{
	VamanaLocation *slabs = realloc(copy->slabs, count * sizeof(*slabs));

	if (!slabs)
		return false;
	copy->slabs = slabs;
	if (!vamana_cache_take_slabs(cache, key, count - copy->view.slab_count,
								 slabs + copy->view.slab_count))
		return false;
	copy->view.slab_count = count;
	return true;
}

uint64_t
vamana_copy_update(VamanaCache *cache, const VamanaGraphRequest *request)
{
	static uint64_t updates;
	const VamanaLayout *layout = &request->meta.layout;
	const VamanaIndexKey *key = &request->about.key;
	uint64_t slab_records = vamana_cache_slab_bytes(cache) / vamana_resident_record_bytes(layout);
	GraphCopy *copy = NULL;
	uint64_t slabs = slab_records ? (request->meta.slots + slab_records - 1) / slab_records : 0;

	/* A graph that could never fit beside its centres evicts nothing. */
	if (slabs > 0 && slabs + !vamana_layout_is_exact(layout) <= vamana_cache_slab_limit(cache))
	{
		copy = find_copy(cache, request);
		copy = copy ? copy : add_copy(cache, request);
	}
	if (!copy || (slabs > copy->view.slab_count && !add_slabs(cache, key, copy, (uint32_t) slabs)))
	{
		vamana_cache_let_go(cache, key);
		return 0;
	}
	copy->stamp.is_whole = false;
	return copy->update = ++updates;
}

/* Where a centre's number is among the copy's, or would be. */
static uint32_t
rank_of_centre(const GraphCopy *copy, uint32_t number)
{
	uint32_t low = 0;

	for (uint32_t high = copy->view.centre_count; low < high;)
	{
		uint32_t middle = low + (high - low) / 2;

		if (copy->places[middle].number < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint32_t
place_of_centre(const GraphCopy *copy, uint32_t number)
{
	uint32_t rank = rank_of_centre(copy, number);

	return rank < copy->view.centre_count && copy->places[rank].number == number
			   ? copy->places[rank].place
			   : VAMANA_NONE;
}

/* Room for a centre's floats, or 0. */
static VamanaLocation
take_room(VamanaCache *cache, const VamanaIndexKey *key, GraphCopy *copy)
{
	size_t bytes = vamana_padded_dims(&copy->rotation.layout) * sizeof(float);

	if (copy->room_bytes < bytes)
	{
		if (!vamana_cache_take_slabs(cache, key, 1, &copy->room))
			return 0;
		copy->room_bytes = vamana_cache_slab_bytes(cache);
	}
	copy->room_bytes -= bytes;
	return copy->room + copy->room_bytes;
}

static bool
add_centre(VamanaCache *cache, const VamanaIndexKey *key, GraphCopy *copy, uint32_t number)
{
	uint32_t count = copy->view.centre_count;
	uint32_t rank = rank_of_centre(copy, number);
	VamanaLocation *centres = realloc(copy->centres, (count + 1) * sizeof(*centres));
	CentrePlace *places = realloc(copy->places, (count + 1) * sizeof(*places));

	copy->centres = centres ? centres : copy->centres;
	copy->places = places ? places : copy->places;
	if (!centres || !places || count == VAMANA_GRAPH_CENTRES ||
		!(centres[count] = take_room(cache, key, copy)))
		return false;
	memmove(places + rank + 1, places + rank, (count - rank) * sizeof(*places));
	places[rank] = (CentrePlace){number, count};
	copy->view.centre_count++;
	return true;
}

static bool
put_centre(VamanaRequestBatch *batch, GraphCopy *copy, const VamanaGraphRequest *request,
		   const float *centre, bool *is_done, VamanaFault *fault)
{
	static float rotated[VAMANA_MAX_DIMS];
	const VamanaLayout *layout = &copy->rotation.layout;
	const VamanaIndexKey *key = &request->about.key;
	uint32_t padded = vamana_padded_dims(layout);
	double unit;

	if (!copy->view.base)
	{
		if (vamana_layout_rotates(layout))
			memcpy(copy->base, centre, layout->dims * sizeof(float));
		copy->view.base = take_room(batch->cache, key, copy);
		if (copy->view.base &&
			!vamana_batch_store(batch, copy->base, padded, &copy->view.base, 1, fault))
			return false;
	}
	*is_done = copy->view.base && (place_of_centre(copy, request->first) != VAMANA_NONE ||
								   add_centre(batch->cache, key, copy, request->first));
	if (!*is_done)
		return true;
	unit = vamana_rotated_difference(&copy->rotation, centre, copy->base, rotated);
	for (uint32_t i = 0; i < padded; i++)
		rotated[i] = (float) (rotated[i] * unit);
	return vamana_batch_store(batch, rotated, padded,
							  &copy->centres[place_of_centre(copy, request->first)], 1, fault);
}

static bool
put_records(VamanaRequestBatch *batch, const GraphCopy *copy, uint32_t count,
			VamanaRequestBuffer *request_buffer, bool *is_done, VamanaFault *fault)
{
	size_t bytes = vamana_resident_record_bytes(&copy->rotation.layout);
	uint32_t slab_records = copy->view.slab_records;
	VamanaLocation homes[VAMANA_REQUEST_ROWS];

	for (uint32_t i = 0; i < count; i++)
	{
		VamanaNode *record = (VamanaNode *) ((char *) request_buffer->vectors + i * bytes);
		uint32_t node = request_buffer->names[i].node;

		*is_done = node / slab_records < copy->view.slab_count;
		if (!*is_done)
			return true;
		homes[i] = copy->slabs[node / slab_records] + node % slab_records * bytes;
		record->code.centre = place_of_centre(copy, record->code.centre);
	}
	return vamana_batch_store(batch, request_buffer->vectors, (uint32_t) (bytes / sizeof(float)),
							  homes, count, fault);
}

static bool
publish(GraphCopy *copy, const VamanaGraphRequest *request, const void *extents)
{
	const VamanaGraphMeta *meta = &request->meta;

	if (meta->slots > (uint64_t) copy->view.slab_count * copy->view.slab_records ||
		(copy->view.centre_count == 0 && !vamana_layout_is_exact(&meta->layout)))
		return false;
	memcpy(copy->extents, extents, meta->extent_count * sizeof(*copy->extents));
	for (uint32_t i = 0; i < meta->extent_count; i++)
		if (copy->extents[i].end > meta->slots)
			return false;
	copy->view.meta = *meta;
	copy->view.slabs = copy->slabs;
	copy->view.centres = copy->centres;
	copy->view.extents = copy->extents;
	copy->stamp = request->stamp;
	copy->stamp.is_whole = true;
	copy->update = 0;
	return true;
}

bool
vamana_copy_change(VamanaRequestBatch *batch, uint64_t update, const VamanaGraphRequest *request,
				   VamanaRequestBuffer *request_buffer, bool *is_done, VamanaFault *fault)
{
	GraphCopy *copy = find_copy(batch->cache, request);

	*is_done = copy && update != 0 && copy->update == update;
	if (!*is_done)
		return true;
	if (request->step == VAMANA_GRAPH_CENTRE)
		return put_centre(batch, copy, request, request_buffer->query, is_done, fault);
	if (request->step == VAMANA_GRAPH_RECORDS)
		return put_records(batch, copy, request->about.count, request_buffer, is_done, fault);
	*is_done = publish(copy, request, request_buffer->vectors);
	return true;
}

bool
vamana_copy_view(VamanaCache *cache, const VamanaGraphRequest *request, VamanaGraphView *view)
{
	const GraphCopy *copy = find_copy(cache, request);

	if (!copy || !copy->stamp.is_whole)
		return false;
	*view = copy->view;
	return true;
}

VamanaGraphStamp
vamana_copy_stamp(VamanaCache *cache, const VamanaIndexKey *key)
{
	const GraphCopy *copy = (const GraphCopy *) vamana_cache_holding(cache, key);

	return copy ? copy->stamp : (VamanaGraphStamp){0};
}
