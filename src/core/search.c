#include "core/search.h"

#include <string.h>

/* The list of a level that is only passed through, as a share of the list wanted below it. */
#define ROUTING_SHARE 24
#define LEAST_ROUTING_LIST 2

/*
 * A search may be in the wrong cluster if the nearest node found is many times farther, in squares,
 * from the probe than from the node of rank HUDDLE.  At ASTRAY times it routes with longer lists.
 * If it is then still at LOST times, the right cluster may have no router, and it lengthens its
 * own.
 */
#define HUDDLE 8
#define ASTRAY 2
#define LOST 16
#define LOST_LIST 256

/* The noise in a twin's estimate is well below this share of its squared radius. */
#define TWIN_NOISE 0.005

VamanaSearch *
vamana_search_create(VamanaStore *store, double sigmas)
{
	const VamanaLayout *layout = vamana_store_layout(store);
	VamanaSearch *search = vamana_allocate(store, sizeof(VamanaSearch));

	*search = (VamanaSearch){.store = store, .sigmas = sigmas};
	search->probe = vamana_probe_create(store);
	search->found = vamana_probe_create(store);
	search->expanded = vamana_allocate(store, vamana_node_size(layout));
	search->records = vamana_allocate(store, layout->degree * vamana_edges_offset(layout));
	return search;
}

/* Put on a level's frontier those of up to `degree` nodes that were not seen before. */
static void
sight(VamanaSearch *search, uint32_t level, const uint32_t *nodes, uint32_t count)
{
	VamanaStore *store = search->store;
	size_t bytes = vamana_edges_offset(vamana_store_layout(store));
	uint32_t fresh[VAMANA_MAX_DEGREE];
	uint32_t fresh_count = 0;

	for (uint32_t i = 0; i < count; i++)
	{
		fresh[fresh_count] = nodes[i];
		fresh_count += vamana_idset_add(store, &search->seen, nodes[i]);
	}
	store->read(store, fresh, fresh_count, bytes, search->records);
	search->sightings =
		vamana_reserve(store, search->sightings, &search->sighting_capacity,
					   search->sighting_count + fresh_count, sizeof(VamanaSighting));

	for (uint32_t i = 0; i < fresh_count; i++)
	{
		const VamanaNode *record = (const VamanaNode *) (search->records + i * bytes);
		VamanaEstimate estimate = {0};

		if (!vamana_node_routes(record, level))
			continue;
		if (search->sigmas > 0)
			estimate = vamana_probe_estimate(search->probe, &record->code, search->sigmas);
		else
			estimate.distance = vamana_probe_graph_distance(search->probe, &record->code);

		if (search->seeks_twin && record->flags == vamana_live_flags(0) &&
			estimate.distance <= TWIN_NOISE * record->code.radius * record->code.radius)
			search->twin = fresh[i];

		search->sightings[search->sighting_count] = (VamanaSighting){
			.floor = estimate.floor,
			.row = vamana_node_row(record),
			.node = fresh[i],
			.version = record->version,
			.link = record->link,
			.level = (uint8_t) level,
			.live = vamana_node_state(record) == VAMANA_LIVE,
			.rejected = search->rejects && level == 0 && search->rejects(search->context, record)};
		vamana_heap_push(store, &search->levels[level].frontier, estimate.distance,
						 search->sighting_count++);
	}
}

void
vamana_search_start(VamanaSearch *search, uint32_t node, uint32_t level)
{
	vamana_idset_clear(&search->seen);
	search->sighting_count = 0;
	search->hops = 0;
	search->twin = VAMANA_NONE;
	search->top_level = level;
	for (uint32_t i = 0; i <= VAMANA_MAX_LEVEL; i++)
		search->levels[i].frontier.count = search->levels[i].list.count =
			search->levels[i].beyond.count = 0;
	if (node != VAMANA_NONE)
		sight(search, level, &node, 1);
}

static void
expand(VamanaSearch *search, uint32_t level, uint32_t node)
{
	VamanaNode *record = search->expanded;

	search->hops++;
	vamana_read_node(search->store, node, record);
	if (!vamana_node_routes(record, level))
		return;
	sight(search, level, vamana_node_edges(vamana_store_layout(search->store), record),
		  record->edge_count);
	if (level > 0)
		sight(search, level - 1, &record->link, 1);
}

/* Move nodes between a list and what lies beyond it, until it is as near its size as can be. */
static void
fit_list(VamanaStore *store, VamanaSearchLevel *state, uint32_t list_size)
{
	while (state->list.count > list_size)
	{
		VamanaKeyed farthest = vamana_heap_pop(&state->list);

		vamana_heap_push(store, &state->beyond, -farthest.key, farthest.id);
	}
	while (state->list.count < list_size && state->beyond.count > 0)
	{
		VamanaKeyed nearest = vamana_heap_pop(&state->beyond);

		vamana_heap_push(store, &state->list, -nearest.key, nearest.id);
	}
}

static bool
converge(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_sightings)
{
	VamanaSearchLevel *state = &search->levels[level];

	fit_list(search->store, state, list_size);
	while (state->list.count < list_size ||
		   vamana_heap_least(&state->frontier) < vamana_search_horizon(search, level))
	{
		VamanaKeyed next;

		if (state->frontier.count == 0 || search->sighting_count > max_sightings ||
			(search->seeks_twin && search->twin != VAMANA_NONE))
			return false;
		next = vamana_heap_pop(&state->frontier);
		if (search->sightings[next.id].live)
		{
			vamana_heap_push(search->store, &state->list, -next.key, next.id);
			if (state->list.count > list_size)
				fit_list(search->store, state, list_size);
		}
		expand(search, level, search->sightings[next.id].node);
	}
	return true;
}

/* Converge each level above this one, from the top, with a list of this size on the lowest. */
static void
route(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_sightings)
{
	for (uint32_t above = search->top_level; above > level; above--)
	{
		uint32_t size = list_size;

		for (uint32_t i = level + 1; i < above; i++)
			size /= ROUTING_SHARE;
		(void) converge(search, above, size > LEAST_ROUTING_LIST ? size : LEAST_ROUTING_LIST,
						max_sightings);
	}
}

static bool
is_far_outside(VamanaSearch *search, const VamanaHeap *list, double times)
{
	size_t bytes = vamana_edges_offset(vamana_store_layout(search->store));
	const VamanaCode *nearest = &((VamanaNode *) search->records)->code;
	const VamanaCode *other = &((VamanaNode *) (search->records + bytes))->code;
	VamanaKeyed best[HUDDLE + 1];
	uint32_t count = 0;

	if (list->count < HUDDLE)
		return false;
	for (uint32_t i = 0; i < list->count; i++)
	{
		uint32_t at = count;

		for (; at > 0 && best[at - 1].key < list->items[i].key; at--)
			best[at] = best[at - 1];
		best[at] = list->items[i];
		count += count < HUDDLE;
	}

	search->store->read(search->store,
						(uint32_t[]){search->sightings[best[0].id].node,
									 search->sightings[best[HUDDLE - 1].id].node},
						2, bytes, search->records);
	vamana_probe_set_code(search->found, nearest);
	return vamana_probe_point_distance(search->probe, nearest) >
		   times * vamana_probe_point_distance(search->found, other);
}

bool
vamana_search_run(VamanaSearch *search, uint32_t level, uint32_t list_size, uint32_t max_sightings)
{
	const VamanaHeap *list = &search->levels[level].list;

	route(search, level, list_size / ROUTING_SHARE, max_sightings);
	if (!converge(search, level, list_size, max_sightings))
		return false;
	if (level >= search->top_level || !is_far_outside(search, list, ASTRAY))
		return true;

	route(search, level, list_size, max_sightings);
	if (converge(search, level, list_size, max_sightings) && is_far_outside(search, list, LOST))
		(void) converge(search, level, list_size + LOST_LIST, max_sightings);
	return converge(search, level, list_size, max_sightings);
}

double
vamana_search_harvest(VamanaSearch *search, void (*take)(void *context, const VamanaSighting *head))
{
	double horizon = vamana_search_horizon(search, 0);

	/* A search vouches for no distance that is not finite. */
	double beyond = FLT_MAX;

	for (uint32_t i = 0; i < search->sighting_count; i++)
	{
		VamanaSighting *head = &search->sightings[i];

		if (head->level != 0 || (head->row == VAMANA_NO_ROW && head->link == VAMANA_NONE))
			continue;
		if (head->floor > horizon)
		{
			beyond = fmin(beyond, head->floor);
			continue;
		}
		take(search->context, head);
		head->row = VAMANA_NO_ROW;
		head->link = VAMANA_NONE;
	}
	return beyond;
}

uint32_t
vamana_search_nearest(const VamanaSearch *search, uint32_t level, VamanaKeyed *nearest)
{
	const VamanaHeap *list = &search->levels[level].list;

	for (uint32_t i = 0; i < list->count; i++)
		nearest[i] = (VamanaKeyed){-list->items[i].key, search->sightings[list->items[i].id].node};
	vamana_keyed_sort(nearest, list->count);
	return list->count;
}
