#include "engine/serve/graph_copy.h"

#include <stdlib.h>

/* An index's number for a centre, and the centre's place in the copy. */
typedef struct CentrePlace
{
	uint32_t number;
	uint32_t place;
} CentrePlace;

typedef struct Slabs
{
	VamanaLocation *bases;
	uint32_t count;
} Slabs;

typedef struct GraphCopy
{
	VamanaHolding holding; /* first, so that the cache's callback can find the rest */
	uint64_t update;	   /* that is under way, or 0 */
	VamanaGraphStamp stamp;
	VamanaGraphView view; /* whose arrays are those below */
	VamanaGraphExtent extents[VAMANA_GRAPH_EXTENTS];
	Slabs record_slabs;
	Slabs centre_slabs; /* the base comes first in them */
	VamanaLocation *centres;
	CentrePlace *places; /* in the order of their numbers */
	VamanaGraphPage *pages;
	uint32_t page_count;
	uint32_t page_slots;

	VamanaRotation rotation;
	float base[]; /* the first centre, padded */
} GraphCopy;

static void
free_copy(VamanaHolding *holding)
{
	GraphCopy *copy = (GraphCopy *) holding;

	free(copy->record_slabs.bases);
	free(copy->centre_slabs.bases);
	free(copy->centres);
	free(copy->places);
	free(copy->pages);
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
	copy->page_slots = request->page_slots;
	copy->view.slab_records =
		(uint32_t) (vamana_cache_slab_bytes(cache) / vamana_resident_record_bytes(layout));
	vamana_rotation_init(&copy->rotation, layout);
	return vamana_cache_hold(cache, &request->about.key, &copy->holding) ? copy : NULL;
}

static bool
reserve_slabs(VamanaCache *cache, const VamanaIndexKey *key, Slabs *slabs, uint64_t count)
{
	VamanaLocation *bases;

	if (count <= slabs->count)
		return true;
	bases = realloc(slabs->bases, count * sizeof(*bases));
	if (!bases)
		return false;
	slabs->bases = bases;
	if (!vamana_cache_take_slabs(cache, key, (uint32_t) count - slabs->count, bases + slabs->count))
		return false;
	slabs->count = (uint32_t) count;
	return true;
}

static bool
reserve_pages(GraphCopy *copy, uint32_t slots)
{
	uint32_t count = slots / copy->page_slots;
	VamanaGraphPage *pages;

	if (count <= copy->page_count)
		return true;
	pages = realloc(copy->pages, count * sizeof(*pages));
	if (!pages)
		return false;
	memset(pages + copy->page_count, 0, (count - copy->page_count) * sizeof(*pages));
	copy->pages = pages;
	copy->page_count = count;
	return true;
}

static size_t
centre_bytes(const VamanaLayout *layout)
{
	return vamana_padded_dims(layout) * sizeof(float);
}

/* The slabs that hold so many centres, and the base. */
static uint64_t
slabs_for_centres(const VamanaCache *cache, const VamanaLayout *layout, uint64_t centres)
{
	return vamana_layout_is_exact(layout)
			   ? 0
			   : centres / (vamana_cache_slab_bytes(cache) / centre_bytes(layout)) + 1;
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
	uint64_t centre_slabs = slabs_for_centres(cache, layout, request->first);

	/* A graph that could never fit evicts nothing. */
	if (slabs > 0 && slabs + centre_slabs <= vamana_cache_slab_limit(cache) &&
		request->first <= VAMANA_GRAPH_CENTRES)
	{
		copy = find_copy(cache, request);
		copy = copy ? copy : add_copy(cache, request);
	}
	if (!copy || !reserve_slabs(cache, key, &copy->record_slabs, slabs) ||
		!reserve_slabs(cache, key, &copy->centre_slabs, centre_slabs) ||
		!reserve_pages(copy, request->meta.slots))
	{
		vamana_cache_let_go(cache, key);
		return 0;
	}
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

/* Where the floats of the base are, for 0, or else those of the centre in the place before. */
static VamanaLocation
cell_of(const VamanaCache *cache, const GraphCopy *copy, uint32_t cell)
{
	size_t bytes = centre_bytes(&copy->rotation.layout);
	size_t cells = vamana_cache_slab_bytes(cache) / bytes;

	return copy->centre_slabs.bases[cell / cells] + cell % cells * bytes;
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
		!reserve_slabs(cache, key, &copy->centre_slabs,
					   slabs_for_centres(cache, &copy->rotation.layout, count + 1)))
		return false;
	centres[count] = cell_of(cache, copy, count + 1);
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
		copy->view.base = cell_of(batch->cache, copy, 0);
		if (!vamana_batch_store(batch, copy->base, padded, &copy->view.base, 1, fault))
			return false;
	}
	*is_done = place_of_centre(copy, request->first) != VAMANA_NONE ||
			   add_centre(batch->cache, key, copy, request->first);
	if (!*is_done)
	{
		/* A new copy may fit, since this one keeps the centres that the index has freed. */
		vamana_cache_let_go(batch->cache, key);
		return true;
	}
	unit = vamana_rotated_difference(&copy->rotation, centre, copy->base, rotated);
	for (uint32_t i = 0; i < padded; i++)
		rotated[i] = (float) (rotated[i] * unit);
	return vamana_batch_store(batch, rotated, padded,
							  &copy->centres[place_of_centre(copy, request->first)], 1, fault);
}

static bool
put_records(VamanaRequestBatch *batch, GraphCopy *copy, uint32_t count,
			VamanaRequestBuffer *request_buffer, bool *is_done, VamanaFault *fault)
{
	size_t bytes = vamana_resident_record_bytes(&copy->rotation.layout);
	uint32_t slab_records = copy->view.slab_records;
	VamanaLocation homes[VAMANA_REQUEST_ROWS];

	for (uint32_t i = 0; i < count; i++)
	{
		VamanaNode *record = (VamanaNode *) ((char *) request_buffer->vectors + i * bytes);
		VamanaVectorName name = request_buffer->names[i];
		uint32_t node = name.node;

		*is_done = node / copy->page_slots < copy->page_count;
		if (!*is_done)
			return true;
		copy->pages[node / copy->page_slots] = (VamanaGraphPage){
			request_buffer->tags[i], name.version, (node + 1) % copy->page_slots == 0};
		homes[i] = copy->record_slabs.bases[node / slab_records] + node % slab_records * bytes;
		record->code.centre = place_of_centre(copy, record->code.centre);
	}
	return vamana_batch_store(batch, request_buffer->vectors, (uint32_t) (bytes / sizeof(float)),
							  homes, count, fault);
}

static bool
get_pages(const GraphCopy *copy, uint64_t first, uint32_t count, VamanaGraphPage *pages)
{
	if (first + count > copy->page_count)
		return false;
	for (uint32_t i = 0; i < count; i++)
		pages[i] = copy->pages[first + i];
	return true;
}

static bool
publish(GraphCopy *copy, const VamanaGraphRequest *request, const void *extents)
{
	const VamanaGraphMeta *meta = &request->meta;

	if (meta->slots > (uint64_t) copy->record_slabs.count * copy->view.slab_records ||
		(copy->view.centre_count == 0 && !vamana_layout_is_exact(&meta->layout)))
		return false;
	memcpy(copy->extents, extents, meta->extent_count * sizeof(*copy->extents));
	for (uint32_t i = 0; i < meta->extent_count; i++)
		if (copy->extents[i].end > meta->slots)
			return false;
	copy->view.meta = *meta;
	copy->view.slabs = copy->record_slabs.bases;
	copy->view.slab_count = copy->record_slabs.count;
	copy->view.centres = copy->centres;
	copy->view.extents = copy->extents;
	copy->stamp = request->stamp;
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
	*is_done = request->step == VAMANA_GRAPH_PAGES
				   ? get_pages(copy, request->first, request->about.count, request_buffer->pages)
				   : publish(copy, request, request_buffer->vectors);
	return true;
}

bool
vamana_copy_view(VamanaCache *cache, const VamanaGraphRequest *request, VamanaGraphView *view)
{
	const GraphCopy *copy = find_copy(cache, request);

	if (!copy || copy->update != 0)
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
