#include "wire/service.h"

#define ALL_FLAGS \
	(VAMANA_REQUEST_MEASURE | VAMANA_REQUEST_CARRIES | VAMANA_REQUEST_KEEP | VAMANA_REQUEST_FORGET)

bool
vamana_request_check(const VamanaRequest *request, VamanaFault *fault)
{
	uint32_t dims = request->key.dims;
	uint32_t lanes = request->recipe.lanes;
	bool carries = (request->flags & VAMANA_REQUEST_CARRIES) != 0;

	if (dims >= 1 && dims <= VAMANA_MAX_DIMS && (request->flags & ~ALL_FLAGS) == 0 &&
		request->metric >= VAMANA_L2 && request->metric <= VAMANA_JACCARD &&
		lanes <= VAMANA_MAX_LANES && (lanes & (lanes - 1)) == 0 &&
		request->count <= (carries ? vamana_desk_capacity(dims) : VAMANA_REQUEST_ROWS))
		return true;
	return vamana_fail(fault, VAMANA_BAD_MESSAGE,
					   "A request has %u rows of %u dimensions, metric %u, %u lanes and flags %u.",
					   request->count, dims, request->metric, lanes, request->flags);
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
bounds_are_in_order(const VamanaBounds *bounds, uint32_t count)
{
	double floor = -DBL_MAX;

	for (uint32_t i = 0; i < count; i++)
	{
		if (!(floor <= bounds[i].low && bounds[i].low <= bounds[i].high &&
			  bounds[i].high <= DBL_MAX))
			return false;
		floor = bounds[i].low;
	}
	return true;
}

bool
vamana_answer_read(VamanaAnswer *answer, const VamanaRequest *request, const VamanaDesk *desk,
				   VamanaFault *fault)
{
	uint32_t bounded = answer->reply.bounded;
	uint32_t missing = answer->reply.missing;
	bool seen[VAMANA_REQUEST_ROWS] = {false};

	if (bounded > (request->flags & VAMANA_REQUEST_MEASURE ? request->count : 0) ||
		missing > (request->flags & VAMANA_REQUEST_CARRIES ? 0 : request->count))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine measured %u and lacked %u of %u rows.", bounded, missing,
						   request->count);

	memcpy(answer->bounded, desk->bounded, bounded * sizeof(*desk->bounded));
	memcpy(answer->bounds, desk->bounds, bounded * sizeof(*desk->bounds));
	memcpy(answer->missing, desk->missing, missing * sizeof(*desk->missing));

	if (!rows_are_new(answer->bounded, bounded, request->count, seen) ||
		!rows_are_new(answer->missing, missing, request->count, seen))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine named a row twice, or one that it was not asked for.");
	if (!bounds_are_in_order(answer->bounds, bounded))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE,
						   "The engine's distances are out of order or not finite.");
	return true;
}
