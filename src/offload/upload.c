#include "postgres.h"

#include <sys/stat.h>

#include "miscadmin.h"

#include "offload/offload.h"
#include "offload/upload.h"
#include "pg/compat.h"
#include "storage/value.h"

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
	return (VamanaRequest){
		.key = {.build_id = index->meta.build_id,
				.database_birth = database_birth(),
				.database = MyDatabaseId,
				.index = RelationGetRelid(index->rel),
				.file = vamana_file_number(index->rel),
				.dims = vamana_point_floats(&index->meta.layout),
				.token_dims = vamana_offload_bounds(index) ? index->meta.layout.dims : 0},
		.metric = index->meta.layout.metric,
		.sum_order = {.lanes = 1}};
}

static void
pack(const VamanaTokens *tokens, VamanaPacked *packed)
{
	float *scratch = palloc(tokens->dims * sizeof(float));

	vamana_pack(tokens, packed, scratch);
	pfree(scratch);
}

VamanaPacked *
vamana_pack_query(const VamanaIndex *index, Datum value)
{
	VamanaTokens tokens = vamana_value_tokens(index, value);
	Size bytes =
		vamana_request_packed_bytes(tokens.count, tokens.dims, VAMANA_REQUEST_BUFFER_BYTES);
	VamanaPacked *packed;

	if (bytes == 0)
		return NULL;
	packed = palloc(bytes);
	pack(&tokens, packed);
	return packed;
}

VamanaUpload *
vamana_upload_create(const VamanaIndex *index, const void *query, uint32 rows)
{
	VamanaQuestion question = {.request = vamana_request_for(index), .query = query};
	Size dims = Max(question.request.key.dims, 1);
	bool is_packed = question.request.key.token_dims > 0;
	uint32 capacity =
		Min(rows, is_packed ? VAMANA_REQUEST_ROWS : vamana_request_buffer_capacity(dims));
	VamanaUpload *upload;
	Size room;

	question.request.flags = VAMANA_REQUEST_CARRIES | (query ? VAMANA_REQUEST_MEASURE : 0) |
							 (vamana_may_be_resident(index) ? VAMANA_REQUEST_KEEP : 0);
	if (query && !is_packed)
		question.request.sum_order = vamana_index_sum_order(index);
	room = is_packed ? VAMANA_REQUEST_BUFFER_BYTES - vamana_question_shared_bytes(&question)
					 : capacity * dims * sizeof(float);
	upload = palloc(sizeof(VamanaUpload) + room);
	question.names = upload->names;
	question.vectors = upload->vectors;
	upload->question = question;
	upload->index = index;
	upload->capacity = capacity;
	upload->room = room;
	upload->largest = upload->unsent_rows = 0;
	return upload;
}

/* Write a row's packed tokens after the batch's, and return their size; or 0. */
static Size
put_tokens(VamanaUpload *upload, Datum value)
{
	VamanaTokens tokens = vamana_value_tokens(upload->index, value);
	Size bytes = vamana_request_packed_bytes(tokens.count, tokens.dims, upload->room);

	upload->unsent_rows += bytes == 0;
	upload->largest = Max(upload->largest, bytes);
	if (bytes == 0 || upload->question.carried_bytes + bytes > upload->room)
		return 0;
	pack(&tokens, (VamanaPacked *) ((char *) upload->vectors + upload->question.carried_bytes));
	return bytes;
}

static Size
put_floats(VamanaUpload *upload, const float *floats)
{
	Size bytes = upload->question.request.key.dims * sizeof(float);

	memcpy((char *) upload->vectors + upload->question.carried_bytes, floats, bytes);
	return bytes;
}

bool
vamana_upload_add(VamanaUpload *upload, VamanaRows *rows, uint64 row, VamanaVectorName name)
{
	VamanaRequest *request = &upload->question.request;
	Datum value;
	Size bytes;

	CHECK_FOR_INTERRUPTS();
	if (!vamana_rows_fetch(rows, row, &value) || vamana_rows_superseded(rows))
		return false;
	bytes = request->key.token_dims > 0
				? put_tokens(upload, value)
				: put_floats(upload, vamana_rows_floats(rows, upload->index, value));
	if (bytes == 0)
		return false;
	upload->question.carried_bytes += bytes;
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
