/*
 * The nearest rows to each of many queries.  docs/batch.md describes the four methods: scans of
 * the graph, a search of its copy on the GPU, and an exact search on either device.
 */
#ifndef VAMANA_BATCH_BATCH_H
#define VAMANA_BATCH_BATCH_H

#include "utils/array.h"
#include "utils/timestamp.h"

#include "core/fault.h"
#include "core/knn.h"
#include "heap/measure.h"
#include "pg/sorter.h"

#define VAMANA_MAX_K 1000

/*
 * A query's *hits* are a list as in core/knn.h, with the keys of exact distances, and the tags
 * of the row versions that are visible.  These tags come after all others at VAMANA_NAN_KEY.
 */
#define VAMANA_NULL_TAG (VAMANA_MAX_TAG + 1) /* is added to that of a row with no vector */
#define VAMANA_NO_TAG PG_UINT64_MAX

typedef struct VamanaQuery
{
	Datum value; /* detoasted, and of the index's dimensions */
	VamanaFound *hits;
	bool is_done;

	/* A query that is one of the table's rows can be answered as if that row were not there. */
	uint64 own_row;	 /* its visible version, or VAMANA_NO_ROW */
	uint32 own_node; /* or VAMANA_NONE */
} VamanaQuery;

typedef struct VamanaBatchSearch
{
	VamanaIndex index;
	Relation table; /* index.heap is NULL unless this is a heap */
	Snapshot snapshot;
	FmgrInfo function;
	VamanaMeasure measure;
	uint32 k;
	bool last_wins;
	bool has_lost_service; /* the service has failed it, so it keeps to the CPU */

	/* Queries are taken a group at a time, so that the memory is bounded. */
	VamanaQuery *queries;
	uint32 count;
	uint32 capacity;
} VamanaBatchSearch;

/*
 * Raise an error unless k is in range; and unless the queries have the index's type, and no null.
 */
extern void vamana_batch_check_k(int32 k);
extern void vamana_batch_check_array(Relation rel, ArrayType *queries);

/* Raises an error unless k is in range.  It has room for at least one of `total` queries. */
extern VamanaBatchSearch *vamana_batch_begin(Relation rel, Relation heap, int32 k, uint32 total);
extern void vamana_batch_end(VamanaBatchSearch *batch);

/* Raise an error for any query that is null or does not suit the index. */
extern void vamana_batch_check_queries(VamanaBatchSearch *batch, ArrayType *queries);

/* Add to a group that is not full. */
extern VamanaQuery *vamana_batch_ask(VamanaBatchSearch *batch, Datum value);

/* Answer the group in the cheapest way that is allowed. */
extern void vamana_batch_answer(VamanaBatchSearch *batch, bool exact);

/* The search list that a scan is expected to need for the rows up to this rank. */
extern double vamana_batch_usual_list(const VamanaBatchSearch *batch, double rank);

/* Each of these answers the queries that are not done.  Only the GPU may leave some so. */
extern void vamana_batch_by_scans(VamanaBatchSearch *batch);
extern void vamana_batch_on_cpu(VamanaBatchSearch *batch);
extern void vamana_batch_on_gpu(VamanaBatchSearch *batch);
extern void vamana_batch_by_resident_graph(VamanaBatchSearch *batch);

/* Raises an error if the GPU was asked for, and otherwise logs the fault. */
extern void vamana_batch_report_failure(VamanaBatchSearch *batch, const VamanaFault *fault);

/* Whether a row that the engine names could be one of the table's. */
static inline bool
vamana_batch_can_exist(const VamanaBatchSearch *batch, uint64 row)
{
	return (!batch->index.heap || row >> 16 < batch->index.heap_blocks) &&
		   (OffsetNumber) row != InvalidOffsetNumber;
}

/* The seconds since the mark, which moves to now. */
static inline double
vamana_batch_lap(TimestampTz *mark)
{
	TimestampTz start = *mark;

	*mark = GetCurrentTimestamp();
	return (double) (*mark - start) / USECS_PER_SEC;
}

/* Turns a row into its tag, and back. */
static inline uint64
vamana_batch_tag(const VamanaBatchSearch *batch, uint64 row)
{
	return batch->last_wins ? VAMANA_MAX_TAG - row : row;
}

static inline void
vamana_hits_clear(VamanaFound *hits, uint32 k)
{
	for (uint32 i = 0; i < k; i++)
		hits[i] = (VamanaFound){VAMANA_NAN_KEY, VAMANA_NO_TAG};
}

/* row is a visible version. */
static inline void
vamana_batch_offer(const VamanaBatchSearch *batch, VamanaQuery *query, double key, uint64 row)
{
	if (row != query->own_row)
		vamana_found_insert(query->hits, batch->k,
							(VamanaFound){key, vamana_batch_tag(batch, row)});
}

/* The hit of the row version that was just found, and has no vector. */
static inline VamanaFound
vamana_batch_null_hit(const VamanaBatchSearch *batch)
{
	return (VamanaFound){VAMANA_NAN_KEY,
						 VAMANA_NULL_TAG +
							 vamana_batch_tag(batch, vamana_rows_found(batch->measure.rows))};
}

/* Measure a row by the operator and offer it, if it is visible. */
extern void vamana_batch_measure(VamanaBatchSearch *batch, VamanaQuery *query, uint64 row);

/* vamana_put_by_row() for all the zero vectors that are not in the graph, with no node. */
extern void vamana_batch_list_zeros(VamanaBatchSearch *batch, VamanaSorter *sorter);

#endif
