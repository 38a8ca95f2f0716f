/*
 * A batch is first sent by name alone.  The rows that turn out not to be resident are then read
 * from the table and sent whole, in as many requests as they need.
 */
#include "postgres.h"

#include "access/heaptoast.h"

#include "am/offload.h"
#include "am/parcel.h"
#include "gpu/process.h"
#include "gpu/settings.h"

StaticAssertDecl(VAMANA_OFFLOAD_MAX_ROWS <= VAMANA_REQUEST_ROWS, "a batch is one request");

/*
 * Under auto.  A scan that has come this far is expected to go as far again, and to save several
 * round trips' time in TOAST reads.  A top-10 query stops short of it.
 */
#define DEEP_SCAN_ROWS 40

/* A batch looks ahead, so up to half of the misses that it reads would never have been needed. */
#define RESIDENT_SHARE 0.75

/* About how many of the latest rows the share of resident ones is taken over. */
#define RESIDENCE_MEMORY_ROWS 4096.0

typedef struct Offload
{
	const VamanaIndex *index;
	VamanaRows *rows;
	const float *query;
	const VamanaOffloadRow *batch;
	VamanaAnswer answer;
	VamanaFault fault;

	uint32 missing[VAMANA_OFFLOAD_MAX_ROWS]; /* places in the batch */
	int missing_count;
	int sent_count;
	VamanaOffloadRow bounded[VAMANA_OFFLOAD_MAX_ROWS];
	int bounded_count;
	bool needs_sort;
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

	return storage != TYPSTORAGE_PLAIN &&
		   MAXALIGN(SizeofHeapTupleHeader) + index->meta.layout.dims * sizeof(float) >=
			   inline_limit;
}

bool
vamana_offload_wanted(const VamanaIndex *index, uint64 reranked)
{
	VamanaRequest request;

	if (vamana_rerank_device != VAMANA_CHOICE_AUTO)
		return vamana_rerank_device == VAMANA_CHOICE_GPU;
	if (reranked < DEEP_SCAN_ROWS || !values_are_toasted(index) || !vamana_service_running())
		return false;
	request = vamana_request_for(index);
	return vamana_service_residence(&request.key) >= RESIDENT_SHARE;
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

	offload->needs_sort |= offload->bounded_count > 0 && answer->reply.bounded > 0;
	for (uint32 i = 0; i < answer->reply.bounded; i++)
	{
		VamanaOffloadRow *row = &offload->bounded[offload->bounded_count++];

		*row = offload->batch[places[answer->bounded[i]]];
		row->low = answer->bounds[i].low;
		row->high = answer->bounds[i].high;
	}
}

/* On entry every row is missing. */
static bool
measure_resident(Offload *offload)
{
	VamanaVectorName names[VAMANA_OFFLOAD_MAX_ROWS];
	VamanaQuestion question = {vamana_request_for(offload->index), names, offload->query, NULL};

	question.request.flags = VAMANA_REQUEST_MEASURE;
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
	VamanaParcel *parcel =
		vamana_parcel_create(offload->index, offload->query, offload->missing_count);
	uint32 places[VAMANA_OFFLOAD_MAX_ROWS] = {0};
	bool answered = true;

	qsort_arg(offload->missing, offload->missing_count, sizeof(uint32), compare_by_tid,
			  unconstify(VamanaOffloadRow *, offload->batch));
	for (int next = 0; answered && next < offload->missing_count;)
	{
		int count = 0;

		for (; next < offload->missing_count && !vamana_parcel_is_full(parcel); next++)
		{
			const VamanaOffloadRow *row = &offload->batch[offload->missing[next]];

			if (vamana_parcel_add(parcel, offload->rows, row->row, name_of(row)))
				places[count++] = offload->missing[next];
		}
		if (count == 0)
			break;
		offload->sent_count += count;
		answered = vamana_parcel_send(parcel, offload->rows, &offload->answer, &offload->fault);
		if (answered)
			collect(offload, places);
	}
	vamana_rows_release(offload->rows);
	pfree(parcel);
	return answered;
}

/* A row that the snapshot cannot see is no miss: nothing would have made it resident. */
static void
note_residence(const Offload *offload, int hits)
{
	VamanaRequest request = vamana_request_for(offload->index);
	double rows = hits + offload->sent_count;

	if (rows > 0)
		vamana_service_note_residence(&request.key, hits / rows,
									  rows / (rows + RESIDENCE_MEMORY_ROWS));
}

static bool
measure(Offload *offload, int count)
{
	bool may_be_resident = vamana_may_be_resident(offload->index);

	offload->missing_count = count;
	offload->sent_count = offload->bounded_count = 0;
	offload->needs_sort = false;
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

static int
compare_by_low(const void *a, const void *b)
{
	double a_low = ((const VamanaOffloadRow *) a)->low;
	double b_low = ((const VamanaOffloadRow *) b)->low;

	return (a_low > b_low) - (a_low < b_low);
}

static void
report_failure(const VamanaFault *fault)
{
	vamana_service_count(VAMANA_COUNT_FAILURES, 1);
	ereport(vamana_rerank_device == VAMANA_CHOICE_GPU ? ERROR : LOG_SERVER_ONLY,
			(vamana_fault_errcode(fault), errmsg("could not rerank on the GPU"),
			 errdetail("%s", fault->detail),
			 vamana_fault_errhint(fault, "vamana_gpu.rerank_device")));
}

int
vamana_offload_measure(const VamanaIndex *index, VamanaRows *rows, const float *query,
					   VamanaOffloadRow *batch, int count)
{
	Offload *offload;
	int bounded = -1;

	Assert(count <= VAMANA_OFFLOAD_MAX_ROWS);
	if (count == 0)
		return 0;
	offload = palloc(sizeof(Offload));
	offload->index = index;
	offload->rows = rows;
	offload->query = query;
	offload->batch = batch;
	if (measure(offload, count))
	{
		bounded = offload->bounded_count;
		memcpy(batch, offload->bounded, bounded * sizeof(*batch));
		if (offload->needs_sort)
			qsort(batch, bounded, sizeof(*batch), compare_by_low);
		vamana_service_count(VAMANA_COUNT_GPU_ROWS, bounded);
	}
	else
		report_failure(&offload->fault);
	pfree(offload);
	return bounded;
}

void
vamana_offload_count_local(uint64 rows)
{
	vamana_service_count(VAMANA_COUNT_CPU_ROWS, rows);
}
