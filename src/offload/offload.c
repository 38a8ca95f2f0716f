/*
 * A batch is first sent by name alone.  The rows that turn out not to be resident are then read
 * from the table and sent whole, in as many requests as they need.
 */
#include "postgres.h"

#include "access/heaptoast.h"

#include "client/process.h"
#include "client/settings.h"
#include "offload/offload.h"
#include "offload/upload.h"

StaticAssertDecl(VAMANA_OFFLOAD_MAX_ROWS <= VAMANA_REQUEST_ROWS, "a batch is one request");

/* A batch looks ahead, so up to half of the misses that it reads would never have been needed. */
#define RESIDENT_SHARE 0.75

/* About how many of the latest rows the share of resident ones is taken over. */
#define RESIDENCE_MEMORY_ROWS 4096.0

typedef struct Offload
{
	const VamanaMeasure *measure;
	const void *query; /* as in a VamanaQuestion */
	VamanaOffloadRow *batch;
	VamanaAnswer answer;
	VamanaFault fault;

	uint32 missing[VAMANA_OFFLOAD_MAX_ROWS]; /* places in the batch */
	int missing_count;
	int read_count; /* of the missing, those that the snapshot sees */
	int measured_count;
} Offload;

/*
 * Residence saves only detoasting.  A value in the row itself comes with the page that the check
 * of visibility reads anyway.
 */
static bool
values_are_toasted(const VamanaIndex *index)
{
	char storage = TupleDescAttr(RelationGetDescr(index->rel), 0)->attstorage;
	Size inline_limit = storage == TYPSTORAGE_MAIN ? TOAST_TUPLE_TARGET_MAIN : TOAST_TUPLE_TARGET;
	Size bits = index->meta.type == VAMANA_TYPE_BIT		  ? 1
				: index->meta.type == VAMANA_TYPE_HALFVEC ? 16
														  : 32;

	return storage != TYPSTORAGE_PLAIN &&
		   MAXALIGN(SizeofHeapTupleHeader) + index->meta.layout.dims * bits / BITS_PER_BYTE >=
			   inline_limit;
}

static bool
can_be_served(const VamanaIndex *index)
{
	return vamana_offload_bounds(index) || vamana_index_sum_order(index).lanes > 0;
}

/* A round trip costs about as much as three rows of tokens, and every such scan has far more. */
bool
vamana_offload_wanted(const VamanaIndex *index, uint64 expected)
{
	VamanaRequest request;

	if (vamana_rerank_device != VAMANA_CHOICE_AUTO)
		return vamana_rerank_device == VAMANA_CHOICE_GPU && can_be_served(index);
	if (!vamana_offload_bounds(index) &&
		(expected < VAMANA_DEEP_SCAN_ROWS || !values_are_toasted(index)))
		return false;
	if (!vamana_service_running())
		return false;
	request = vamana_request_for(index);
	return vamana_service_residence(&request.key) >= RESIDENT_SHARE && can_be_served(index);
}

static VamanaVectorName
name_of(const VamanaOffloadRow *row)
{
	return (VamanaVectorName){row->node, row->version};
}

/* Take in the latest answer, given where each row of its request is in the batch. */
static void
collect(Offload *offload, const uint32 *places)
{
	const VamanaAnswer *answer = &offload->answer;

	for (uint32 i = 0; i < answer->reply.measured; i++)
		offload->batch[places[answer->measured[i]]].distance = answer->distances[i];
	offload->measured_count += (int) answer->reply.measured;
}

/* On entry every row is missing. */
static bool
measure_resident(Offload *offload)
{
	VamanaVectorName names[VAMANA_OFFLOAD_MAX_ROWS];
	VamanaQuestion question = {vamana_request_for(offload->measure->index), names, offload->query,
							   NULL, 0};

	question.request.flags = VAMANA_REQUEST_MEASURE;
	if (!vamana_offload_bounds(offload->measure->index))
		question.request.sum_order = vamana_index_sum_order(offload->measure->index);
	question.request.count = offload->missing_count;
	for (int i = 0; i < offload->missing_count; i++)
		names[i] = name_of(&offload->batch[i]);
	if (!vamana_service_ask(&question, &offload->answer, &offload->fault))
		return false;

	collect(offload, offload->missing);
	offload->missing_count = (int) offload->answer.reply.missing;
	memcpy(offload->missing, offload->answer.missing, offload->missing_count * sizeof(uint32));
	return true;
}

static int
compare_by_tid(const void *a, const void *b, void *batch)
{
	uint64 a_row = ((const VamanaOffloadRow *) batch)[*(const uint32 *) a].row;
	uint64 b_row = ((const VamanaOffloadRow *) batch)[*(const uint32 *) b].row;

	return (a_row > b_row) - (a_row < b_row);
}

static bool
measure_missing(Offload *offload)
{
	VamanaUpload *upload =
		vamana_upload_create(offload->measure->index, offload->query, offload->missing_count);
	uint32 places[VAMANA_OFFLOAD_MAX_ROWS] = {0};
	bool answered = true;

	qsort_arg(offload->missing, offload->missing_count, sizeof(uint32), compare_by_tid,
			  offload->batch);
	for (int next = 0; answered && next < offload->missing_count;)
	{
		int count = 0;

		for (; next < offload->missing_count && !vamana_upload_is_full(upload); next++)
		{
			const VamanaOffloadRow *row = &offload->batch[offload->missing[next]];

			if (vamana_upload_add(upload, offload->measure->rows, row->row, name_of(row)))
				places[count++] = offload->missing[next];
			else if (vamana_upload_is_full(upload))
				break;
		}
		if (count == 0)
			break;
		offload->read_count += count;
		answered =
			vamana_upload_send(upload, offload->measure->rows, &offload->answer, &offload->fault);
		if (answered)
			collect(offload, places);
	}
	offload->read_count += (int) upload->unsent_rows;
	vamana_rows_release(offload->measure->rows);
	pfree(upload);
	return answered;
}

/* A row that the snapshot cannot see is no miss: nothing would have made it resident. */
static void
note_residence(const Offload *offload, int hits)
{
	VamanaRequest request = vamana_request_for(offload->measure->index);
	double rows = hits + offload->read_count;

	if (rows > 0)
		vamana_service_note_residence(&request.key, hits / rows,
									  rows / (rows + RESIDENCE_MEMORY_ROWS));
}

static bool
measure_batch(Offload *offload, int count)
{
	bool may_be_resident = vamana_may_be_resident(offload->measure->index);

	offload->missing_count = count;
	offload->read_count = offload->measured_count = 0;
	for (int i = 0; i < count; i++)
		offload->missing[i] = i;

	if (vamana_rerank_device == VAMANA_CHOICE_GPU && !vamana_service_start(&offload->fault))
		return false;
	if (may_be_resident && !measure_resident(offload))
		return false;
	if (offload->missing_count > 0 && !measure_missing(offload))
		return false;
	if (may_be_resident)
		note_residence(offload, count - offload->missing_count);
	return true;
}

void
vamana_offload_report_failure(const VamanaFault *fault)
{
	vamana_service_count(VAMANA_COUNT_FAILURES, 1);
	ereport(vamana_rerank_device == VAMANA_CHOICE_GPU ? ERROR : LOG_SERVER_ONLY,
			(vamana_fault_errcode(fault), errmsg("could not rerank on the GPU"),
			 errdetail("%s", fault->detail),
			 vamana_fault_errhint(fault, "vamana_gpu.rerank_device")));
}

bool
vamana_offload_measure(const VamanaMeasure *measure, VamanaOffloadRow *batch, int count)
{
	VamanaPacked *packed = NULL;
	Offload *offload;
	bool answered;

	Assert(count <= VAMANA_OFFLOAD_MAX_ROWS);
	if (count == 0)
		return true;
	if (vamana_offload_bounds(measure->index) &&
		(packed = vamana_pack_query(measure->index, measure->query)) == NULL)
		return false;
	offload = palloc(sizeof(Offload));
	offload->measure = measure;
	offload->query = packed ? (const void *) packed : measure->floats;
	offload->batch = batch;
	answered = measure_batch(offload, count);
	vamana_service_count(VAMANA_COUNT_GPU_ROWS, offload->measured_count);
	if (!answered)
		vamana_offload_report_failure(&offload->fault);
	if (packed)
		pfree(packed);
	pfree(offload);
	return answered;
}

void
vamana_offload_count_local(uint64 rows)
{
	vamana_service_count(VAMANA_COUNT_CPU_ROWS, rows);
}
