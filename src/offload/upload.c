#include "postgres.h"

#include <sys/stat.h>

#include "miscadmin.h"

#include "heap/measure.h"
#include "offload/upload.h"
#include "pg/compat.h"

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
						   .metric = index->meta.layout.metric,
						   .sum_order = {.lanes = 1}};
}

VamanaUpload *
vamana_upload_create(const VamanaIndex *index, const float *query, uint32 rows)
{
	Size dims = vamana_point_floats(&index->meta.layout);
	uint32 capacity = Min(rows, vamana_request_buffer_capacity(dims));
	VamanaUpload *upload = palloc(sizeof(VamanaUpload) + capacity * dims * sizeof(float));

	upload->question =
		(VamanaQuestion){vamana_request_for(index), upload->names, query, upload->vectors, 0};
	upload->question.request.flags = VAMANA_REQUEST_CARRIES | (query ? VAMANA_REQUEST_MEASURE : 0) |
									 (vamana_may_be_resident(index) ? VAMANA_REQUEST_KEEP : 0);
	if (query)
		upload->question.request.sum_order = vamana_index_sum_order(index);
	upload->index = index;
	upload->capacity = capacity;
	return upload;
}

bool
vamana_upload_add(VamanaUpload *upload, VamanaRows *rows, uint64 row, VamanaVectorName name)
{
	VamanaRequest *request = &upload->question.request;
	Size dims = request->key.dims;
	Datum value;

	CHECK_FOR_INTERRUPTS();
	if (!vamana_rows_fetch(rows, row, &value) || vamana_rows_superseded(rows))
		return false;
	memcpy(upload->vectors + request->count * dims, vamana_rows_floats(rows, upload->index, value),
		   dims * sizeof(float));
	upload->question.carried_bytes += dims * sizeof(float);
	upload->names[request->count++] = name;
	return true;
}

bool
vamana_upload_send(VamanaUpload *upload, VamanaRows *rows, VamanaAnswer *answer, VamanaFault *fault)
{
	bool answered;

	vamana_rows_release(rows);
	answered = vamana_service_ask(&upload->question, answer, fault);
	upload->question.request.count = 0;
	upload->question.carried_bytes = 0;
	return answered;
}
