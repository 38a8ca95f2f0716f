#include "engine/serve/graph.h"

#include "engine/serve/graph_copy.h"

_Static_assert(VAMANA_REQUEST_BUFFER_ENTRIES <= VAMANA_GRAPH_PAIRS, "a step measures at once");

/* The service has one thread, and these are too large for its stack. */
static VamanaGraphRow rows[VAMANA_REQUEST_BUFFER_ENTRIES];
static VamanaVectorName names[VAMANA_REQUEST_BUFFER_ENTRIES];
static VamanaLocation locations[VAMANA_REQUEST_BUFFER_ENTRIES];
static VamanaGraphPair pairs[VAMANA_REQUEST_BUFFER_ENTRIES];
static double distances[VAMANA_REQUEST_BUFFER_ENTRIES];

void
vamana_graph_client_end(VamanaGraphClient *client, const VamanaRequestBatch *batch)
{
	if (client->search)
		batch->device->graph_device->close(client->search);
	*client = (VamanaGraphClient){0};
}

/* The old search ends last, so that the device keeps what searches share. */
static bool
plan(VamanaGraphClient *client, const VamanaRequestBatch *batch, const VamanaGraphRequest *request)
{
	void *search = batch->device->graph_device->open(&request->meta.layout, &request->plan);

	vamana_graph_client_end(client, batch);
	if (search)
		*client = (VamanaGraphClient){.search = search, .planned = *request};
	return search != NULL;
}

/* Find where the rows of some lists are resident, and pair those with their queries. */
static uint32_t
pair_rows(VamanaCache *cache, const VamanaGraphRequest *request, size_t width)
{
	const VamanaRequest *about = &request->about;
	uint32_t named = 0;
	uint32_t paired = 0;

	for (uint32_t i = 0; i < about->count; i++)
		for (const VamanaGraphRow *row = rows + i * width; row->node != VAMANA_NONE; row++)
		{
			pairs[named].query = request->first + i;
			names[named++] = (VamanaVectorName){
				about->flags & VAMANA_REQUEST_MEASURE ? row->node : VAMANA_NAMELESS, row->version};
		}
	vamana_cache_find(cache, &about->key, names, named, locations);
	for (uint32_t i = 0; i < named; i++)
		if (locations[i])
			pairs[paired++] = (VamanaGraphPair){locations[i], pairs[i].query};
	return paired;
}

/* Rows come in the order of their bounds, which is nearly that of their distances. */
static void
write_lists(VamanaFound *list, uint32_t count, size_t width)
{
	const VamanaLocation *location = locations;
	const double *distance = distances;

	for (const VamanaGraphRow *row = rows; row < rows + count * width; row += width, list += width)
	{
		uint32_t length = 0;

		for (; row[length].node != VAMANA_NONE; length++)
		{
			double key = *location++ ? *distance++ : NAN;
			VamanaFound entry = {key, row[length].tag};

			if (isnan(key))
				entry = (VamanaFound){row[length].key, row[length].tag + VAMANA_UNMEASURED};
			list[length].key = INFINITY;
			vamana_found_insert(list, length + 1, entry);
		}
		list[length] = (VamanaFound){row[length].key, row[length].tag};
	}
}

static bool
get_lists(const VamanaGraphClient *client, VamanaRequestBatch *batch,
		  const VamanaGraphRequest *request, VamanaFound *lists, VamanaFault *fault)
{
	const VamanaGraphDevice *device = batch->device->graph_device;
	uint32_t paired;

	if (!device->get(client->search, request->first, request->about.count, rows, fault))
		return false;
	paired = pair_rows(batch->cache, request, client->planned.plan.width);
	if (paired > 0 &&
		!device->measure(client->search, request->about.sum_order, pairs, paired, distances, fault))
		return false;
	write_lists(lists, request->about.count, client->planned.plan.width);
	return true;
}

/* Returns false only if the device fails. */
static bool
take_step(VamanaGraphClient *client, VamanaRequestBatch *batch, const VamanaGraphRequest *request,
		  VamanaRequestBuffer *request_buffer, bool *is_done, VamanaFault *fault)
{
	const VamanaGraphDevice *device = batch->device->graph_device;
	const VamanaRequest *about = &request->about;
	VamanaGraphView view;

	*is_done = true;
	switch (request->step)
	{
		case VAMANA_GRAPH_ENQUIRE:
			return true;
		case VAMANA_GRAPH_UPDATE:
			client->update = vamana_copy_update(batch->cache, request);
			*is_done = client->update != 0;
			return true;
		case VAMANA_GRAPH_PLAN:
			*is_done = plan(client, batch, request);
			return true;
		case VAMANA_GRAPH_PUT:
			return device->put(client->search, request->first, about->count,
							   request_buffer->vectors, fault);
		case VAMANA_GRAPH_RUN:
			*is_done = vamana_copy_view(batch->cache, request, &view);
			client->searched = *is_done ? about->count : 0;
			return !*is_done || device->run(client->search, &view, about->count, fault);
		case VAMANA_GRAPH_GET:
			*is_done = request->first + about->count <= client->searched;
			return !*is_done || get_lists(client, batch, request, request_buffer->lists, fault);
		default:
			return vamana_copy_change(batch, client->update, request, request_buffer, is_done,
									  fault);
	}
}

bool
vamana_graph_step(VamanaGraphClient *client, VamanaRequestBatch *batch,
				  const VamanaGraphRequest *request, VamanaRequestBuffer *request_buffer,
				  VamanaReply *reply, VamanaFault *fault)
{
	bool is_done;

	if (!take_step(client, batch, request, request_buffer, &is_done, fault))
		return false;
	vamana_cache_end_launch(batch->cache);
	*reply = (VamanaReply){.is_refused = !is_done,
						   .graph = vamana_copy_stamp(batch->cache, &request->about.key)};
	vamana_cache_report(batch->cache, &request->about.key, reply);
	return true;
}
