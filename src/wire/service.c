#include "wire/service.h"

#define ALL_FLAGS \
	(VAMANA_REQUEST_MEASURE | VAMANA_REQUEST_CARRIES | VAMANA_REQUEST_KEEP | VAMANA_REQUEST_FORGET)

bool
vamana_request_check(const VamanaRequest *request, VamanaFault *fault)
{
	uint32_t dims = request->key.dims;
	uint32_t lanes = request->sum_order.lanes;
	uint32_t token_dims = request->key.token_dims;
	bool carries_floats = (request->flags & VAMANA_REQUEST_CARRIES) != 0 && token_dims == 0;
	bool metric_suits = token_dims > 0
							? request->metric == VAMANA_MAXSIM && token_dims <= VAMANA_MAX_DIMS
							: request->metric >= VAMANA_L2 && request->metric <= VAMANA_JACCARD;

	if (dims >= 1 && dims <= VAMANA_MAX_DIMS && (request->flags & ~ALL_FLAGS) == 0 &&
		metric_suits && lanes >= 1 && lanes <= VAMANA_MAX_LANES && (lanes & (lanes - 1)) == 0 &&
		request->count <=
			(carries_floats ? vamana_request_buffer_capacity(dims) : VAMANA_REQUEST_ROWS))
		return true;
	return vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "A request has %u rows of %u dimensions, metric %u, %u lanes and flags %u.",
					   request->count, dims, request->metric, lanes, request->flags);
}

static bool
step_fits(const VamanaKnnRequest *request, const VamanaKnnRequest *begun)
{
	const VamanaRequest *about = &request->about;
	bool is_within = (uint64_t) request->first + about->count <= begun->about.count;

	if (about->key.token_dims > 0)
		return false;
	if (request->step == VAMANA_KNN_BEGIN)
		return !begun->step && request->width >= 1 && request->width <= VAMANA_KNN_WIDTH &&
			   about->count >= 1 &&
			   about->count <= vamana_knn_capacity(about->key.dims, request->width);
	if (!begun->step || about->key.dims != begun->about.key.dims)
		return false;
	switch (request->step)
	{
		case VAMANA_KNN_PUT:
			return is_within && about->count <= vamana_request_buffer_capacity(about->key.dims);
		case VAMANA_KNN_NAME:
			return about->count <= VAMANA_KNN_ROWS;
		case VAMANA_KNN_CARRY:
			return about->count <= vamana_request_buffer_capacity(about->key.dims) &&
				   (about->flags & ~VAMANA_REQUEST_KEEP) == VAMANA_REQUEST_CARRIES;
		case VAMANA_KNN_GET:
			return is_within && about->count <= VAMANA_REQUEST_BUFFER_ENTRIES / begun->width;
		default:
			return false;
	}
}

bool
vamana_knn_check(const VamanaKnnRequest *request, const VamanaKnnRequest *begun, VamanaFault *fault)
{
	VamanaRequest uncounted = request->about;

	uncounted.count = 0;
	return vamana_request_check(&uncounted, fault) &&
		   (step_fits(request, begun) ||
			vamana_fail(
				fault, VAMANA_BAD_MESSAGE,
				"Step %u of a k-NN search, for %u from %u, is out of order or out of range.",
				request->step, request->about.count, request->first));
}

bool
vamana_list_read(VamanaFound *list, const VamanaRequestBuffer *request_buffer, uint32_t number,
				 uint32_t width, VamanaFault *fault)
{
	memcpy(list, request_buffer->lists + (size_t) number * width, width * sizeof(*list));
	for (uint32_t i = 0; i < width; i++)
		if (isnan(list[i].key) || list[i].tag > VAMANA_MAX_TAG ||
			(i > 0 && vamana_found_before(list[i], list[i - 1])))
			return vamana_fail(fault, VAMANA_BAD_MESSAGE,
							   "The engine's list of rows is out of order or out of range.");
	return true;
}

static bool
rows_are_new(const uint32_t *rows, uint32_t count, uint32_t limit, bool *seen)
{
	for (uint32_t i = 0; i < count; i++)
	{
		if (rows[i] >= limit || seen[rows[i]])
			return false;
		seen[rows[i]] = true;
	}
	return true;
}

static bool
distances_are_in_order(const double *distances, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		if (!isfinite(distances[i]) || (i > 0 && distances[i] < distances[i - 1]))
			return false;
	return true;
}

bool
vamana_answer_read(VamanaAnswer *answer, const VamanaRequest *request,
				   const VamanaRequestBuffer *request_buffer, VamanaFault *fault)
{
	uint32_t measured = answer->reply.measured;
	uint32_t missing = answer->reply.missing;
	bool seen[VAMANA_REQUEST_ROWS] = {false};

	if (measured > (request->flags & VAMANA_REQUEST_MEASURE ? request->count : 0) ||
		missing > (request->flags & VAMANA_REQUEST_CARRIES ? 0 : request->count))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine measured %u and lacked %u of %u rows.", measured, missing,
						   request->count);

	memcpy(answer->measured, request_buffer->measured,
		   measured * sizeof(*request_buffer->measured));
	memcpy(answer->distances, request_buffer->distances,
		   measured * sizeof(*request_buffer->distances));
	memcpy(answer->missing, request_buffer->missing, missing * sizeof(*request_buffer->missing));

	if (!rows_are_new(answer->measured, measured, request->count, seen) ||
		!rows_are_new(answer->missing, missing, request->count, seen))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine named a row twice, or one that it was not asked for.");
	if (!distances_are_in_order(answer->distances, measured))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine's distances are out of order or not finite.");
	return true;
}

bool
vamana_nearest_check(const VamanaNearestRequest *request, VamanaFault *fault)
{
	VamanaRequest uncounted = request->about;

	uncounted.count = 0;
	return vamana_request_check(&uncounted, fault) &&
		   ((uncounted.metric == VAMANA_MAXSIM && uncounted.flags == 0 && request->width >= 1 &&
			 request->width <= VAMANA_REQUEST_ROWS &&
			 request->about.count <= VAMANA_NEAREST_ROWS) ||
			vamana_fail(fault, VAMANA_BAD_MESSAGE,
						"A request for the nearest %u of %u rows is out of range.", request->width,
						request->about.count));
}

bool
vamana_nearest_read(VamanaNearestAnswer *answer, const VamanaNearestRequest *request,
					const VamanaRequestBuffer *request_buffer, VamanaFault *fault)
{
	VamanaAnswer *best = &answer->best;
	uint32_t count = request->about.count;
	uint32_t measured = best->reply.measured;
	uint32_t bounded = 0;
	bool seen[VAMANA_NEAREST_ROWS];

	memcpy(answer->missing, request_buffer->nearest.missing, count);
	for (uint32_t i = 0; i < count; i++)
		bounded += !(seen[i] = answer->missing[i] != 0);
	if (best->reply.is_refused || measured != (bounded < request->width ? bounded : request->width))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine gave %u of the %u rows that it bounded.", measured, bounded);
	memcpy(best->measured, request_buffer->measured, measured * sizeof(*best->measured));
	memcpy(best->distances, request_buffer->distances, measured * sizeof(*best->distances));
	return (rows_are_new(best->measured, measured, count, seen) &&
			distances_are_in_order(best->distances, measured)) ||
		   vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "The engine's nearest rows are out of order or out of range.");
}
