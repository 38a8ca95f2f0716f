#include "wire/graph.h"

/* The least room in which a search can start. */
#define LEAST_ESTIMATES 1024

_Static_assert(sizeof(VamanaGraphRequest) <= VAMANA_MAX_BODY, "a request is one message");

static bool
meta_fits(const VamanaGraphMeta *meta)
{
	if (meta->segment_count < 1 || meta->segment_count > VAMANA_GRAPH_SEGMENTS ||
		meta->extent_count > VAMANA_GRAPH_EXTENTS)
		return false;
	for (uint32_t i = 0; i < meta->segment_count; i++)
		if (meta->segments[i].level > VAMANA_MAX_LEVEL)
			return false;
	return true;
}

static bool
plan_fits(const VamanaGraphPlan *plan, uint32_t floats)
{
	return plan->width >= 2 && plan->width <= VAMANA_GRAPH_WIDTH && plan->queries >= 1 &&
		   plan->queries <= vamana_graph_capacity(floats, plan->width) && plan->rank >= 1 &&
		   plan->rank <= plan->first_list && plan->longest_list <= VAMANA_GRAPH_ESTIMATES &&
		   plan->estimates >= LEAST_ESTIMATES && plan->estimates <= VAMANA_GRAPH_ESTIMATES;
}

static bool
step_fits(const VamanaGraphRequest *request, const VamanaGraphRequest *planned)
{
	const VamanaRequest *about = &request->about;
	const VamanaLayout *layout = &request->meta.layout;
	bool follows_plan = memcmp(&about->key, &planned->about.key, sizeof(about->key)) == 0 &&
						memcmp(layout, &planned->meta.layout, sizeof(*layout)) == 0 &&
						about->count >= 1 &&
						(uint64_t) request->first + about->count <= planned->plan.queries;

	if (!vamana_layout_is_valid(layout) || layout->filter_bytes != 0 ||
		about->key.dims != vamana_point_floats(layout) || about->key.token_dims > 0 ||
		(about->flags & ~VAMANA_REQUEST_MEASURE) != 0)
		return false;
	switch (request->step)
	{
		case VAMANA_GRAPH_ENQUIRE:
			return true;
		case VAMANA_GRAPH_UPDATE:
			return request->page_slots >= 1;
		case VAMANA_GRAPH_PAGES:
			return about->count <= VAMANA_GRAPH_STEP_PAGES;
		case VAMANA_GRAPH_CENTRE:
			return !vamana_layout_is_exact(layout);
		case VAMANA_GRAPH_RECORDS:
			return about->count <= vamana_graph_step_records(layout);
		case VAMANA_GRAPH_PUBLISH:
			return meta_fits(&request->meta);
		case VAMANA_GRAPH_PLAN:
			return plan_fits(&request->plan, about->key.dims);
		case VAMANA_GRAPH_PUT:
			return follows_plan && about->count <= vamana_request_buffer_capacity(about->key.dims);
		case VAMANA_GRAPH_RUN:
			return follows_plan;
		case VAMANA_GRAPH_GET:
			return follows_plan &&
				   about->count <= VAMANA_REQUEST_BUFFER_ENTRIES / planned->plan.width;
		default:
			return false;
	}
}

bool
vamana_graph_check(const VamanaGraphRequest *request, const VamanaGraphRequest *planned,
				   VamanaFault *fault)
{
	VamanaRequest uncounted = request->about;

	uncounted.count = 0;
	return vamana_request_check(&uncounted, fault) &&
		   (step_fits(request, planned) ||
			vamana_fail(fault, VAMANA_BAD_MESSAGE,
						"Step %u for a graph, for %u from %u, is out of order or out of range.",
						request->step, request->about.count, request->first));
}

bool
vamana_graph_list_read(VamanaFound *list, const VamanaRequestBuffer *request_buffer,
					   uint32_t number, uint32_t width, VamanaFault *fault)
{
	for (uint32_t i = 0; i < width; i++)
	{
		list[i] = request_buffer->lists[(size_t) number * width + i];
		if (vamana_ends_list(list[i].tag))
			return true;
		if (!isfinite(list[i].key) || (list[i].tag & ~VAMANA_UNMEASURED) > VAMANA_MAX_TAG ||
			(i > 0 && list[i].key < list[i - 1].key))
			break;
	}
	return vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "The engine's list of rows is out of order or out of range.");
}
