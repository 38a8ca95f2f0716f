#include "postgres.h"

#include <sys/stat.h>

#include "miscadmin.h"

#include "am/compat.h"
#include "am/measure.h"
#include "am/parcel.h"

/*
 * CREATE DATABASE copies build ids and file numbers from its template, and can be given the OID of
 * a database that was dropped.  It writes this file anew, on a standby too.
 */
static uint64
database_birth(void)
{
	static uint64 birth;
	char path[MAXPGPATH];
	struct stat status;

	if (birth)
		return birth;
	snprintf(path, sizeof(path), "%s/PG_VERSION", DatabasePath);
	if (stat(path, &status) < 0)
		ereport(ERROR, (errcode_for_file_access(), errmsg("could not stat file \"%s\": %m", path)));
	birth = vamana_hash(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
	return birth;
}

VamanaRequest
vamana_request_for(const VamanaIndex *index)
{
	return (VamanaRequest){.key = {.build_id = index->meta.build_id,
								   .database_birth = database_birth(),
								   .database = MyDatabaseId,
								   .index = RelationGetRelid(index->rel),
								   .file = vamana_file_number(index->rel),
								   .dims = vamana_point_floats(&index->meta.layout)},
						   .metric = index->meta.layout.metric};
}

VamanaParcel *
vamana_parcel_create(const VamanaIndex *index, const float *query, uint32 rows)
{
	Size dims = vamana_point_floats(&index->meta.layout);
	uint32 capacity = Min(rows, vamana_desk_capacity(dims));
	VamanaParcel *parcel = palloc(sizeof(VamanaParcel) + capacity * dims * sizeof(float));

	parcel->question =
		(VamanaQuestion){vamana_request_for(index), parcel->names, query, parcel->vectors};
	parcel->question.request.flags = VAMANA_REQUEST_CARRIES | (query ? VAMANA_REQUEST_MEASURE : 0) |
									 (vamana_may_be_resident(index) ? VAMANA_REQUEST_KEEP : 0);
	if (query)
		parcel->question.request.recipe = vamana_index_recipe(index);
	parcel->index = index;
	parcel->capacity = capacity;
	return parcel;
}

bool
vamana_parcel_add(VamanaParcel *parcel, VamanaRows *rows, uint64 row, VamanaVectorName name)
{
	VamanaRequest *request = &parcel->question.request;
	Size dims = request->key.dims;
	Datum value;

	CHECK_FOR_INTERRUPTS();
	if (!vamana_rows_fetch(rows, row, &value) || vamana_rows_superseded(rows))
		return false;
	memcpy(parcel->vectors + request->count * dims, vamana_rows_floats(rows, parcel->index, value),
		   dims * sizeof(float));
	parcel->names[request->count++] = name;
	return true;
}

bool
vamana_parcel_send(VamanaParcel *parcel, VamanaRows *rows, VamanaAnswer *answer, VamanaFault *fault)
{
	bool answered;

	vamana_rows_release(rows);
	answered = vamana_service_ask(&parcel->question, answer, fault);
	parcel->question.request.count = 0;
	return answered;
}
