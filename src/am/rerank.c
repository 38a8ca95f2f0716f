/*
 * Candidates are read from the table in the order of their floors, and wait in a heap.  The nearest
 * is returned once no floor of an unread candidate lies below it.
 *
 * A waiting row's distance is either the operator's, or bounded by the rerank service.  Whenever
 * bounds leave a comparison in doubt the operator is called, so every choice made here is the same
 * with the service as without it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/float.h"

#include "am/offload.h"
#include "am/options.h"
#include "am/rerank.h"
#include "am/source.h"
#include "am/value.h"
#include "core/space.h"

/* Rows are read in block order, in batches of this share of those read so far. */
#define BATCH_SHARE 16
#define MAX_BATCH 256

#define LEAST_LOOK_AHEAD 64

/* Keys order as float8 does.  No operator returns a finite value beyond the range of float. */
#define INFINITY_KEY DBL_MAX
#define NAN_KEY INFINITY

struct VamanaReranker
{
	VamanaGraph *graph;
	VamanaRows *rows;
	VamanaSource *source;
	float *point;
	VamanaOffloadRow *request;
	VamanaKeyed *ahead;

	ScanKey key;
	Datum query;
	bool service_failed;
	uint64 reranked;
	uint64 gpu_rows;
	uint64 pages_before;
	uint64 late;
	uint64 passed;		  /* places in the graph whose rows were returned, skipped or invisible */
	VamanaHeap waiting;	  /* visible rows, by the low ends of their distances */
	VamanaSorter *spill;  /* all the rows that are left, once too many were waiting */
	VamanaCandidate last; /* the farthest row returned */
};

VamanaScanWork vamana_last_scan;

VamanaReranker *
vamana_reranker_create(VamanaGraph *graph, VamanaRows *rows)
{
	VamanaReranker *reranker = palloc0(sizeof(VamanaReranker));

	reranker->graph = graph;
	reranker->rows = rows;
	reranker->source = vamana_source_create(graph);
	reranker->point = palloc(graph->index.meta.layout.dims * sizeof(float));
	return reranker;
}

static void
wait_in_order(VamanaReranker *reranker, uint32 id)
{
	vamana_heap_push(&reranker->graph->store, &reranker->waiting,
					 reranker->source->candidates[id].low, id);
}

bool
vamana_reranker_start(VamanaReranker *reranker, ScanKey key, Datum query)
{
	const VamanaIndex *index = &reranker->graph->index;
	float length;

	vamana_reranker_stop(reranker);
	if (!vamana_place(&index->meta.layout, vamana_value_floats(index, query), reranker->point,
					  &length))
		return false;

	reranker->key = key;
	reranker->query = query;
	reranker->service_failed = false;
	reranker->reranked = reranker->late = reranker->passed = reranker->waiting.count = 0;
	reranker->gpu_rows = 0;
	reranker->pages_before = index->pages_read;
	reranker->last = (VamanaCandidate){.low = -INFINITY, .high = -INFINITY};
	vamana_source_start(reranker->source, reranker->point, length);

	if (BlockNumberIsValid(index->meta.aside_first[VAMANA_ASIDE_ZERO]))
	{
		double distance = index->meta.layout.metric == VAMANA_COSINE ? NAN_KEY : 0;
		VamanaCandidate zeros = {.row = VAMANA_ZERO_ROWS, .low = distance, .high = distance};

		wait_in_order(reranker, vamana_source_add(reranker->source, zeros));
	}
	return true;
}

void
vamana_reranker_stop(VamanaReranker *reranker)
{
	vamana_source_stop(reranker->source);
	vamana_sorter_close(&reranker->spill);
}

/* Give a row the operator's own distance.  Returns false if the row is not visible. */
static bool
call_operator(VamanaReranker *reranker, VamanaCandidate *candidate)
{
	ScanKey key = reranker->key;
	Datum value;
	double distance;

	if (!vamana_rows_fetch(reranker->rows, candidate->row, &value))
		return false;
	distance =
		DatumGetFloat8(FunctionCall2Coll(&key->sk_func, key->sk_collation, value, reranker->query));
	candidate->low = candidate->high = isnan(distance) ? NAN_KEY : Min(distance, INFINITY_KEY);
	return true;
}

static bool
is_exact(const VamanaCandidate *candidate)
{
	return candidate->low == candidate->high;
}

/* For a row that is known to be visible. */
static void
make_exact(VamanaReranker *reranker, VamanaCandidate *candidate)
{
	if (!is_exact(candidate) && !call_operator(reranker, candidate))
		candidate->high = candidate->low;
}

/* Have the service bound the distances of the first rows of the pool, and leave them there. */
static void
look_ahead(VamanaReranker *reranker)
{
	VamanaSource *source = reranker->source;
	VamanaGraph *graph = reranker->graph;
	uint32 depth = Min(Max(reranker->reranked, LEAST_LOOK_AHEAD), VAMANA_OFFLOAD_MAX_ROWS);
	int count = 0;

	if (reranker->request == NULL)
	{
		reranker->request =
			MemoryContextAlloc(graph->memory, VAMANA_OFFLOAD_MAX_ROWS * sizeof(VamanaOffloadRow));
		reranker->ahead =
			MemoryContextAlloc(graph->memory, VAMANA_OFFLOAD_MAX_ROWS * sizeof(VamanaKeyed));
	}

	depth = Min(depth, source->pool.count);
	for (uint32 i = 0; i < depth; i++)
		reranker->ahead[i] = vamana_heap_pop(&source->pool);
	for (uint32 i = 0; i < depth; i++)
	{
		VamanaKeyed item = reranker->ahead[i];
		VamanaCandidate *candidate = &source->candidates[item.id];

		vamana_heap_push(&graph->store, &source->pool, item.key, item.id);
		if (candidate->row != VAMANA_NO_ROW && !candidate->asked)
			reranker->request[count++] = (VamanaOffloadRow){.row = candidate->row,
															.node = candidate->node,
															.version = candidate->version,
															.tag = item.id};
		candidate->asked = true;
	}

	count = vamana_offload_measure(&graph->index, reranker->rows,
								   vamana_value_floats(&graph->index, reranker->query),
								   reranker->request, count);
	reranker->service_failed = count < 0;
	for (int i = 0; i < count; i++)
	{
		VamanaCandidate *candidate = &source->candidates[reranker->request[i].tag];

		candidate->bounded = true;
		candidate->low = reranker->request[i].low;
		candidate->high = reranker->request[i].high;
	}
}

/* Take the next batch from the pool as (row, id), in row order, and return its size. */
static uint32
take_batch(VamanaReranker *reranker, VamanaKeyed *batch)
{
	VamanaSource *source = reranker->source;
	uint32 most = Min(1 + reranker->reranked / BATCH_SHARE, MAX_BATCH);
	uint32 count = 0;

	if (!vamana_source_prepare(source))
		return 0;
	do
	{
		uint32 id = source->pool.items[0].id;

		if (!source->candidates[id].asked && !reranker->service_failed &&
			vamana_offload_wanted(&reranker->graph->index, reranker->reranked))
			look_ahead(reranker);
		(void) vamana_heap_pop(&source->pool);
		batch[count++] = (VamanaKeyed){(double) source->candidates[id].row, id};
	} while (count < most && vamana_source_is_prepared(source));

	vamana_keyed_sort(batch, count);
	return count;
}

/* Move the visible rows of the next batch to the waiting ones.  Returns false if none is left. */
static bool
rerank_batch(VamanaReranker *reranker)
{
	VamanaKeyed batch[MAX_BATCH];
	uint32 count = take_batch(reranker, batch);
	uint32 local = 0;

	for (uint32 i = 0; i < count; i++)
	{
		VamanaCandidate *candidate = &reranker->source->candidates[batch[i].id];

		CHECK_FOR_INTERRUPTS();
		reranker->gpu_rows += candidate->bounded;
		if (candidate->bounded ? vamana_rows_visible(reranker->rows, candidate->row)
							   : call_operator(reranker, candidate))
		{
			local += !candidate->bounded;
			wait_in_order(reranker, batch[i].id);
		}
		else
		{
			reranker->passed += candidate->counts;
			vamana_source_forget(reranker->source, batch[i].id);
		}
	}
	reranker->reranked += count;
	vamana_offload_count_local(local);
	return count > 0;
}

/* Take the first waiting row, unless an unread one may be nearer. */
static bool
take_nearest(VamanaReranker *reranker, double floor, VamanaCandidate *nearest)
{
	VamanaHeap *waiting = &reranker->waiting;

	while (waiting->count > 0 && vamana_heap_least(waiting) <= floor)
	{
		uint32 id = vamana_heap_pop(waiting).id;
		VamanaCandidate *candidate = &reranker->source->candidates[id];

		if (is_exact(candidate) || candidate->high < Min(floor, vamana_heap_least(waiting)))
		{
			*nearest = *candidate;
			vamana_source_forget(reranker->source, id);
			return true;
		}
		make_exact(reranker, candidate);
		wait_in_order(reranker, id);
	}
	return false;
}

/* When the floors are of so little use that waiting rows fill work_mem, sort all the rest. */
static void
spill_the_rest(VamanaReranker *reranker)
{
	reranker->spill = vamana_sorter_open(work_mem);
	do
	{
		while (reranker->waiting.count > 0)
		{
			uint32 id = vamana_heap_pop(&reranker->waiting).id;
			VamanaCandidate *candidate = &reranker->source->candidates[id];

			make_exact(reranker, candidate);
			vamana_sorter_put(reranker->spill,
							  (VamanaSorted){.key = candidate->low, .row = candidate->row});
			vamana_source_forget(reranker->source, id);
		}
	} while (rerank_batch(reranker));
}

static bool
find_nearest(VamanaReranker *reranker, VamanaCandidate *nearest)
{
	VamanaSource *source = reranker->source;
	VamanaSorted item;

	while (reranker->spill == NULL)
	{
		vamana_source_keep_ahead(source, reranker->passed);
		if (take_nearest(reranker, vamana_source_floor(source), nearest))
			return true;
		if (source->swept &&
			reranker->waiting.count * sizeof(VamanaCandidate) > (uint64) work_mem * 1024)
			spill_the_rest(reranker);
		else if (!rerank_batch(reranker) && reranker->waiting.count == 0)
			return false;
	}
	if (!vamana_sorter_get(reranker->spill, &item))
		return false;
	*nearest = (VamanaCandidate){.row = item.row, .low = item.key, .high = item.key};
	return true;
}

/* Whether a row is nearer than one that was returned. */
static bool
is_late(VamanaReranker *reranker, VamanaCandidate *candidate)
{
	VamanaCandidate *last = &reranker->last;

	if (candidate->low < last->high && candidate->high >= last->low)
	{
		make_exact(reranker, candidate);
		make_exact(reranker, last);
	}
	return candidate->high < last->low;
}

uint64
vamana_reranker_next(VamanaReranker *reranker, double *distance)
{
	const VamanaSource *source = reranker->source;
	VamanaCandidate nearest;
	uint64 row = VAMANA_NO_ROW;

	while (row == VAMANA_NO_ROW && find_nearest(reranker, &nearest))
	{
		reranker->passed += nearest.counts;
		if (!is_late(reranker, &nearest))
			reranker->last = nearest;
		else
		{
			reranker->late++;
			if (vamana_strict_order)
				continue;
		}
		row = nearest.row;
		*distance = nearest.low == NAN_KEY		  ? get_float8_nan()
					: nearest.low == INFINITY_KEY ? get_float8_infinity()
												  : nearest.low;
	}
	vamana_rows_release(reranker->rows);
	vamana_last_scan =
		(VamanaScanWork){.list_size = source->list_size,
						 .pages = source->graph->index.pages_read - reranker->pages_before,
						 .hops = source->search->hops,
						 .estimates = source->search->sighting_count,
						 .reranked = reranker->reranked,
						 .gpu_rows = reranker->gpu_rows,
						 .late = reranker->late,
						 .swept = source->swept};
	return row;
}
