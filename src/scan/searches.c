/*
 * The largest segment is searched with the whole list, and its horizon bounds what is near.  Each
 * other segment starts with a short list, which doubles while it ends within that horizon.  So a
 * small segment costs little, unless the query's neighbours are in it.
 *
 * Pending nodes are told by their generation, which never changes.  So one reading of the metapage
 * parts the nodes between the graphs and the flat read, whatever is linked meanwhile.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "core/search_tuning.h"
#include "scan/flat.h"
#include "scan/searches.h"
#include "storage/pending.h"

typedef struct SegmentSearch
{
	VamanaSearch *search;
	uint32 vertices;
	uint32 list_size;
	bool is_exhausted; /* it has met all of its graph, and so has no horizon */
} SegmentSearch;

struct VamanaSearches
{
	VamanaGraph *graph;
	double sigmas;
	VamanaSearchQuery query;
	bool has_begun;

	/* The largest segment's is first.  A search that is not in use is kept for the next query. */
	SegmentSearch segments[VAMANA_MAX_SEGMENTS];
	uint32 count;

	/* The pending rows that are not yet emitted. */
	VamanaVisitedNode *pending;
	uint32 pending_count;
	uint32 pending_capacity;
	uint32 pending_estimates;
};

VamanaSearches *
vamana_searches_create(VamanaGraph *graph, double sigmas)
{
	VamanaSearches *searches = MemoryContextAllocZero(graph->memory, sizeof(VamanaSearches));

	searches->graph = graph;
	searches->sigmas = sigmas;
	searches->segments[0].search = vamana_search_create(&graph->store, sigmas);
	return searches;
}

VamanaProbe *
vamana_searches_probe(const VamanaSearches *searches)
{
	return searches->segments[0].search->probe;
}

VamanaSearch *
vamana_searches_largest(const VamanaSearches *searches)
{
	return searches->segments[0].search;
}

VamanaSearch *
vamana_searches_next_whole(const VamanaSearches *searches, uint32 list_size, uint32 *place)
{
	while (*place < searches->count)
	{
		const SegmentSearch *segment = &searches->segments[(*place)++];

		if (segment == searches->segments ||
			(!segment->is_exhausted && segment->list_size >= list_size &&
			 vamana_level_edge(&segment->search->levels[0], 1) <
				 vamana_search_near_limit(searches->segments[0].search)))
			return segment->search;
	}
	return NULL;
}

void
vamana_searches_start(VamanaSearches *searches, const VamanaSearchQuery *query)
{
	searches->query = *query;
	searches->has_begun = false;
	searches->count = searches->pending_count = searches->pending_estimates = 0;
	vamana_probe_set_point(vamana_searches_probe(searches), query->point, query->length);
}

static void
add_segment(VamanaSearches *searches, const VamanaSegment *segment)
{
	SegmentSearch *own = &searches->segments[searches->count];

	if (own->search == NULL)
		own->search = vamana_search_create(&searches->graph->store, searches->sigmas);
	*own = (SegmentSearch){.search = own->search, .vertices = segment->vertices};
	own->search->probe = vamana_searches_probe(searches);
	own->search->excluded = searches->query.excluded;
	own->search->rejects = searches->query.rejects;
	own->search->context = searches->query.context;
	vamana_search_start(own->search, segment->entry.node, segment->entry.level);
	searches->count++;
}

/* Segments that are being merged may share an entry. */
static void
add_segments(VamanaSearches *searches, const VamanaMeta *meta)
{
	const VamanaSegment *largest = vamana_largest_segment(meta);

	add_segment(searches, largest);
	for (uint32 i = 0; i < meta->segment_count; i++)
	{
		uint32 entry = meta->segments[i].entry.node;

		if (entry != VAMANA_NONE && entry != largest->entry.node &&
			(i == 0 || entry != meta->segments[i - 1].entry.node))
			add_segment(searches, &meta->segments[i]);
	}
}

static void
read_pending(VamanaSearches *searches, const VamanaDirectory *directory)
{
	VamanaGraph *graph = searches->graph;
	VamanaFlatRead read = {&graph->index,			vamana_searches_probe(searches),
						   searches->sigmas,		directory->linked_generation + 1,
						   searches->query.rejects, searches->query.context};

	for (uint32 i = 0; i < directory->count; i++)
		for (BlockNumber block = directory->extents[i].first; block < directory->extents[i].end;
			 block++)
		{
			CHECK_FOR_INTERRUPTS();
			searches->pending = vamana_reserve(
				&graph->store, searches->pending, &searches->pending_capacity,
				searches->pending_count + graph->index.nodes_per_page, sizeof(VamanaVisitedNode));
			searches->pending_count +=
				vamana_flat_read(&read, vamana_page_pin(&graph->index, block),
								 searches->pending + searches->pending_count);
		}
	searches->pending_estimates = searches->pending_count;
}

static void
read_directory(VamanaIndex *index, VamanaDirectory *directory)
{
	directory->count = directory->linked_generation = 0;
	if (index->meta.extent_count > 0)
		vamana_directory_read(index, directory);
}

void
vamana_searches_read_pending(VamanaSearches *searches)
{
	VamanaDirectory directory;

	read_directory(&searches->graph->index, &directory);
	read_pending(searches, &directory);
}

/* Returns false if a smaller segment's search has given up, and may have missed much of it. */
static bool
run_smaller(SegmentSearch *segment, const SegmentSearch *largest, uint32 longest,
			uint32 max_estimates)
{
	VamanaSearch *search = segment->search;
	double horizon = vamana_search_horizon(largest->search, 0);
	double share = SHORT_LIST_MARGIN * segment->vertices / Max(largest->vertices, 1);
	uint32 wanted =
		Max((uint32) Min(Max(longest * share, LEAST_SHORT_LIST), longest), segment->list_size);

	while (!segment->is_exhausted)
	{
		if (wanted > segment->list_size && !vamana_search_rows(search, wanted, max_estimates))
		{
			segment->is_exhausted =
				search->estimates <= max_estimates && search->estimates >= segment->vertices / 2;
			return segment->is_exhausted;
		}
		segment->list_size = wanted;
		if (wanted >= longest || vamana_search_horizon(search, 0) >= horizon)
			break;
		wanted = Min(2 * wanted, longest);
	}
	return true;
}

static bool
run_graphs(VamanaSearches *searches, uint32 list_size, uint32 max_estimates)
{
	if (!vamana_search_rows(vamana_searches_largest(searches), list_size, max_estimates))
		return false;
	for (uint32 i = 1; i < searches->count; i++)
		if (!run_smaller(&searches->segments[i], searches->segments, list_size, max_estimates))
			return false;
	return true;
}

bool
vamana_searches_run(VamanaSearches *searches, uint32 list_size, uint32 max_estimates)
{
	VamanaIndex *index = &searches->graph->index;
	VamanaDirectory directory;

	if (searches->has_begun)
		return run_graphs(searches, list_size, max_estimates);
	searches->has_begun = true;
	read_directory(index, &directory);
	if (index->meta.segment_count == 0)
		return false;

	/* The flat read comes last, since it is wasted if the scan sweeps. */
	add_segments(searches, &index->meta);
	if (!run_graphs(searches, list_size, max_estimates))
		return false;
	read_pending(searches, &directory);
	return true;
}

double
vamana_searches_horizon(const VamanaSearches *searches)
{
	double horizon = INFINITY;

	for (uint32 i = 0; i < searches->count; i++)
		if (!searches->segments[i].is_exhausted)
			horizon = Min(horizon, vamana_search_horizon(searches->segments[i].search, 0));
	return horizon;
}

double
vamana_searches_near_limit(const VamanaSearches *searches)
{
	double limit = INFINITY;

	for (uint32 i = 0; i < searches->count; i++)
		if (!searches->segments[i].is_exhausted)
			limit = Min(limit, vamana_search_near_limit(searches->segments[i].search));
	return limit;
}

double
vamana_searches_emit(VamanaSearches *searches, double limit,
					 void (*take)(void *context, const VamanaVisitedNode *vertex))
{
	double beyond = FLT_MAX;
	uint32 kept = 0;

	for (uint32 i = 0; i < searches->count; i++)
		beyond = fmin(beyond, vamana_search_emit(searches->segments[i].search, limit, take));
	for (uint32 i = 0; i < searches->pending_count; i++)
	{
		const VamanaVisitedNode *row = &searches->pending[i];

		if (row->lower_bound <= limit)
			take(searches->query.context, row);
		else
		{
			beyond = Min(beyond, row->lower_bound);
			searches->pending[kept++] = *row;
		}
	}
	searches->pending_count = kept;
	return beyond;
}

void
vamana_searches_report(const VamanaSearches *searches, VamanaScanWork *work)
{
	work->hops = 0;
	work->estimates = searches->pending_estimates;
	for (uint32 i = 0; i < searches->count; i++)
	{
		work->hops += searches->segments[i].search->hops;
		work->estimates += searches->segments[i].search->estimates;
	}
}
