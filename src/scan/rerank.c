/*
 * Candidates are read from the table in the order of their lower bounds, and measured by the
 * operator or by the rerank service.  Measured rows wait in a heap.  The nearest of them is next
 * once no unread candidate has a lower bound below its distance.  This is RaBitQ's rerank by error
 * bound, done as rows are asked for.
 *
 * Under MaxSim the service gives only close lower bounds.  A row then waits by its bound, and is
 * measured if it comes first in the heap.  So the first is always the row that it would be had all
 * been measured, and the scan takes the same steps on either device.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "core/heap.h"
#include "core/space.h"
#include "pg/prefetch.h"
#include "scan/exhaust.h"
#include "scan/rerank.h"
#include "storage/value.h"

/* Rows are read in block order, in batches of this share of those read so far. */
#define BATCH_SHARE 16
#define MAX_BATCH VAMANA_MAX_READ_AHEAD

/*
 * A table on disk is read ahead for this many candidates for each row that is expected, and after
 * those for this share of the ones so far.  A needless read costs far less than a wait.
 */
#define READ_AHEAD_PER_ROW 1.75
#define READ_AHEAD_SHARE 0.25
#define LEAST_READ_AHEAD 6

/* The fewest rows in a request to the service, since a round trip costs much more than a row. */
#define LEAST_OFFLOADED_ROWS 64

/* The service does not pay where pushed-down clauses keep fewer than one row in this many. */
#define LEAST_KEPT_SHARE 16

typedef struct MeasuredRow
{
	double key;		/* see scan/order.h */
	uint64 row;		/* in a free place of `rows`, the next free one */
	uint32 dropped; /* the reranker's count of that name when this row was measured */
	bool counts;	/* see VamanaCandidateRow */
	bool is_bound;	/* the key is only a lower bound */
} MeasuredRow;

struct VamanaReranker
{
	VamanaGraph *graph;
	VamanaCandidates *candidates;
	VamanaMeasure measure;
	float *floats; /* the query's */
	float *point;
	const VamanaFilter *filter;
	VamanaOrdering ordering;
	const VamanaSortKey *sort;
	List *sources;
	int narrowed; /* this many of the sources have narrowed the scan, or have no more to give */

	/* The measured rows that wait to be returned.  The heap's ids are places in the array. */
	VamanaHeap waiting;
	MeasuredRow *rows;
	uint32 row_count;
	uint32 row_capacity;
	uint32 first_unused;
	VamanaExhaustion exhaustion; /* once it is open, it has all the remaining rows instead */

	double farthest; /* the largest key found so far: a row with less is late */
	bool has_skipped;
	MeasuredRow *presorted;
	uint32 presorted_capacity;
	uint32 presorted_count;
	uint32 presorted_next;

	uint64 passed;		   /* vertices whose rows were returned or skipped */
	uint32 dropped;		   /* vertices whose rows were not visible, or failed a clause */
	uint64 kept;		   /* rows that were visible and passed */
	uint64 expected;	   /* how many the session's last scan of the index kept */
	uint64 offload_from;   /* the service is not considered until this many rows are reranked */
	uint64 cpu_rows;	   /* not yet added to vamana_gpu_status */
	VamanaDiskWatch table; /* its steps are the batches */
	VamanaScanWork work;   /* only reranked, gpu_rows and late */
};

/* rerank_device = auto expects a scan to go as deep as the session's last one of the same index. */
static Oid last_index;
static uint64 last_depth;

VamanaReranker *
vamana_reranker_create(VamanaGraph *graph, VamanaRows *rows)
{
	VamanaReranker *reranker = palloc0(sizeof(VamanaReranker));
	Size bytes = vamana_point_floats(&graph->index.meta.layout) * sizeof(float);

	reranker->graph = graph;
	reranker->candidates = vamana_candidates_create(graph);
	reranker->floats = palloc(bytes);
	reranker->point = palloc(bytes);
	reranker->measure =
		(VamanaMeasure){.index = &graph->index, .rows = rows, .floats = reranker->floats};
	return reranker;
}

static void
add_waiting(VamanaReranker *reranker, MeasuredRow row)
{
	VamanaStore *store = &reranker->graph->store;
	uint32 id = reranker->first_unused;

	if (id != VAMANA_NONE)
		reranker->first_unused = (uint32) reranker->rows[id].row;
	else
	{
		id = reranker->row_count++;
		reranker->rows = vamana_reserve(store, reranker->rows, &reranker->row_capacity,
										reranker->row_count, sizeof(MeasuredRow));
	}
	reranker->rows[id] = row;
	vamana_heap_push(store, &reranker->waiting, row.key, id);
}

static MeasuredRow
take_waiting(VamanaReranker *reranker)
{
	uint32 id = vamana_heap_pop(&reranker->waiting).id;
	MeasuredRow row = reranker->rows[id];

	reranker->rows[id].row = reranker->first_unused;
	reranker->first_unused = id;
	return row;
}

/* Let a measured row wait, unless it is beyond the limit. */
static void
add_measured(VamanaReranker *reranker, MeasuredRow row)
{
	if (!vamana_is_within(&reranker->filter->limit, row.key))
		return;
	row.key = vamana_sort_key(reranker->sort, row.key);
	add_waiting(reranker, row);
}

/* Measure bounded rows until the first that waits has its distance.  Each keeps its id. */
static void
measure_first(VamanaReranker *reranker)
{
	VamanaHeap *waiting = &reranker->waiting;

	while (waiting->count > 0 && reranker->rows[waiting->items[0].id].is_bound)
	{
		MeasuredRow row = take_waiting(reranker);

		CHECK_FOR_INTERRUPTS();
		row.is_bound = false;
		if (vamana_measure_row(&reranker->measure, row.row, &row.key))
			add_measured(reranker, row);
	}
}

/* A later source belongs to a join above the earlier ones, and so has fewer rows. */
static VamanaSource *
choose_source(VamanaReranker *reranker, bool is_first)
{
	for (int i = reranker->narrowed; i < list_length(reranker->sources); i++)
	{
		VamanaSource *source = list_nth(reranker->sources, i);

		if (is_first
				? vamana_source_goes_first(source, &reranker->measure, reranker->ordering.is_exact)
				: vamana_source_is_due(source))
		{
			reranker->narrowed = i + 1;
			return source;
		}
	}
	return NULL;
}

static double
key_of_zero_rows(VamanaMetric metric)
{
	return metric == VAMANA_COSINE	 ? VAMANA_NAN_KEY
		   : metric == VAMANA_MAXSIM ? VAMANA_INFINITY_KEY
									 : 0;
}

bool
vamana_reranker_start(VamanaReranker *reranker, const VamanaScanQuery *query)
{
	const VamanaIndex *index = &reranker->graph->index;
	VamanaCandidateQuery wanted = {.point = reranker->point,
								   .filter = query->filter,
								   .excluded = query->excluded,
								   .expected = query->ordering.expected,
								   .is_exact = query->ordering.is_exact,
								   .shared = query->ordering.shared,
								   .has_source = query->sources != NIL,
								   .measure = &reranker->measure};

	vamana_reranker_stop(reranker);
	memcpy(reranker->floats, vamana_rows_floats(reranker->measure.rows, index, query->value),
		   vamana_point_floats(&index->meta.layout) * sizeof(float));
	vamana_rows_release(reranker->measure.rows);
	if (!vamana_place(&index->meta.layout, reranker->floats, reranker->point, &wanted.length))
		return false;
	if (vamana_layout_is_sparse(&index->meta.layout))
		wanted.terms = vamana_value_terms(query->value);
	if (index->meta.layout.metric == VAMANA_MAXSIM)
		wanted.tokens = vamana_value_tokens(index, query->value);

	reranker->measure.function = query->function;
	reranker->measure.query = query->value;
	reranker->measure.pushdown = query->pushdown;
	reranker->measure.recheck = query->filter->hashed;
	reranker->filter = query->filter;
	reranker->ordering = query->ordering;
	reranker->sort = query->sort;
	reranker->sources = query->sources;
	reranker->narrowed = 0;
	reranker->waiting.count = reranker->row_count = 0;
	reranker->first_unused = VAMANA_NONE;
	reranker->farthest = -INFINITY;
	reranker->has_skipped = false;
	reranker->table = (VamanaDiskWatch){0};
	reranker->presorted_count = reranker->presorted_next = 0;
	reranker->passed = reranker->kept = reranker->offload_from = reranker->dropped = 0;
	reranker->expected = last_index == RelationGetRelid(index->rel) ? last_depth : 0;
	reranker->work = (VamanaScanWork){0};
	wanted.first_source = choose_source(reranker, true);
	vamana_candidates_start(reranker->candidates, &wanted);

	if (BlockNumberIsValid(index->meta.side_list_first[VAMANA_SIDE_LIST_ZERO]))
		add_measured(reranker, (MeasuredRow){.key = key_of_zero_rows(index->meta.layout.metric),
											 .row = VAMANA_ZERO_ROWS});
	return true;
}

void
vamana_reranker_stop(VamanaReranker *reranker)
{
	vamana_candidates_stop(reranker->candidates);
	vamana_exhaustion_close(&reranker->exhaustion);
	vamana_offload_count_local(reranker->cpu_rows);
	reranker->cpu_rows = 0;
}

static bool
wants_service(const VamanaReranker *reranker, uint64 expected)
{
	const VamanaIndex *index = &reranker->graph->index;
	bool keeps_few = reranker->kept < reranker->work.reranked / LEAST_KEPT_SHARE;

	if (vamana_offload_bounds(index) && !vamana_sorts_nearest_first(reranker->sort))
		return false;
	return vamana_offload_wanted(index, keeps_few ? 0 : expected);
}

/*
 * Have the service measure the next candidates, if that is wanted.  The scan is expected to go as
 * far again as it has come, or as far as the last one.
 */
static void
consider_service(VamanaReranker *reranker)
{
	uint64 reranked = reranker->work.reranked;
	uint64 depth = Max(Max(reranked, reranker->expected), LEAST_OFFLOADED_ROWS);

	if (!wants_service(reranker, Max(reranker->kept, reranker->expected)))
		reranker->offload_from = Max(2 * reranked, VAMANA_DEEP_SCAN_ROWS);
	else if (!vamana_candidates_offload(reranker->candidates, &reranker->measure,
										Min(depth, VAMANA_OFFLOAD_MAX_ROWS)))
		reranker->offload_from = PG_UINT64_MAX;
}

/* Take the next candidates, and return their count. */
static uint32
take_batch(VamanaReranker *reranker, VamanaCandidateRow *batch)
{
	VamanaCandidates *candidates = reranker->candidates;
	uint32 most = Min(1 + reranker->work.reranked / BATCH_SHARE, MAX_BATCH);
	uint32 count = 0;

	if (!vamana_candidates_prepare(candidates))
		return 0;
	do
	{
		if (reranker->work.reranked >= reranker->offload_from &&
			vamana_candidates_need_offload(candidates))
			consider_service(reranker);
		batch[count++] = vamana_candidates_take(candidates);
	} while (count < most && vamana_candidates_is_prepared(candidates));
	return count;
}

/* Whether a candidate may wait by its bound with no visit to the table, being surely wanted. */
static bool
needs_no_visit(const VamanaReranker *reranker, const VamanaCandidateRow *candidate)
{
	return vamana_offload_bounds(&reranker->graph->index) && !isnan(candidate->distance) &&
		   reranker->measure.pushdown == NULL &&
		   vamana_rows_seem_visible(reranker->measure.rows, candidate->row);
}

/* Look a candidate up in the table, and let it wait if it is wanted. */
static void
rerank_row(VamanaReranker *reranker, const VamanaCandidateRow *candidate)
{
	bool on_gpu = !isnan(candidate->distance);
	MeasuredRow row = {candidate->distance, candidate->row, reranker->dropped, candidate->counts,
					   on_gpu && vamana_offload_bounds(&reranker->graph->index)};
	bool is_kept = on_gpu ? needs_no_visit(reranker, candidate) ||
								vamana_measure_wants(&reranker->measure, row.row)
						  : vamana_measure_row(&reranker->measure, row.row, &row.key);
	ListCell *cell;

	foreach (cell, reranker->sources)
	{
		((VamanaSource *) lfirst(cell))->examined++;
		((VamanaSource *) lfirst(cell))->kept += is_kept;
	}
	reranker->work.gpu_rows += on_gpu;
	if (!is_kept)
	{
		reranker->dropped += row.counts;
		return;
	}

	/* A NaN that comes first is no lower bound. */
	if (candidate->digest != 0 && !(row.key == VAMANA_NAN_KEY && reranker->sort->is_descending))
		vamana_candidates_note_distance(reranker->candidates, candidate,
										row.is_bound ? NAN : row.key);
	reranker->kept++;
	reranker->cpu_rows += !on_gpu;
	add_measured(reranker, row);
}

/* Have the pages of a batch's rows read together, and with them those of the next candidates. */
static void
read_ahead(VamanaReranker *reranker, const VamanaCandidateRow *batch, uint32 count)
{
	double reranked = (double) reranker->work.reranked;
	double expected =
		reranker->ordering.shared ? 0 : reranker->ordering.expected * READ_AHEAD_PER_ROW;
	double depth = Max(Max(expected - reranked, reranked * READ_AHEAD_SHARE), LEAST_READ_AHEAD);
	uint64 rows[VAMANA_MAX_READ_AHEAD];
	uint32 unread = 0;
	uint32 on_cpu = 0;

	for (uint32 i = 0; i < count; i++)
	{
		if (!batch[i].was_peeked && !needs_no_visit(reranker, &batch[i]))
			rows[unread++] = batch[i].row;
		on_cpu += isnan(batch[i].distance) != 0;
	}
	if (unread == 0)
		return;
	unread += vamana_candidates_peek(
		reranker->candidates, (uint32) Min(depth, VAMANA_MAX_READ_AHEAD - unread), rows + unread);
	qsort(rows, unread, sizeof(uint64), vamana_compare_rows);

	/* A value is not read if the service has measured it, or if its row fails a clause. */
	vamana_rows_read_ahead(reranker->measure.rows, rows, unread,
						   2 * on_cpu >= count && 2 * reranker->kept >= reranker->work.reranked);
}

/* Rerank the next batch, in the table's order.  Returns false if no candidate is left. */
static bool
rerank_batch(VamanaReranker *reranker)
{
	VamanaCandidateRow batch[MAX_BATCH];
	VamanaKeyed order[MAX_BATCH];
	uint64 rows[MAX_BATCH];
	uint32 count = take_batch(reranker, batch);

	if (reranker->table.is_on_disk)
		read_ahead(reranker, batch, count);
	vamana_disk_watch_begin(&reranker->table);
	for (uint32 i = 0; i < count; i++)
		order[i] = (VamanaKeyed){(double) (rows[i] = batch[i].row), i};
	vamana_keyed_sort(order, count);
	vamana_rows_prefetch(reranker->measure.rows, rows, count);
	for (uint32 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		rerank_row(reranker, &batch[order[i].id]);
	}
	measure_first(reranker);
	vamana_disk_watch_end(&reranker->table);
	reranker->work.reranked += count;
	return count > 0;
}

/* Measure all the remaining candidates, and sort them together with the rows that wait. */
static void
exhaust(VamanaReranker *reranker)
{
	const VamanaIndex *index = &reranker->graph->index;
	bool uses_service = reranker->offload_from != PG_UINT64_MAX &&
						wants_service(reranker, (uint64) index->blocks * index->nodes_per_page);
	VamanaExhausted counts;

	reranker->exhaustion =
		vamana_exhaustion_open(&reranker->measure, &reranker->filter->limit, reranker->sort);
	while (reranker->waiting.count > 0)
	{
		MeasuredRow row = take_waiting(reranker);

		CHECK_FOR_INTERRUPTS();
		vamana_exhaustion_put(&reranker->exhaustion, row.key, row.row, row.is_bound);
	}
	counts = vamana_exhaust(&reranker->exhaustion, reranker->candidates, uses_service);
	reranker->work.reranked += counts.taken;
	reranker->work.gpu_rows += counts.gpu_rows;
	reranker->cpu_rows += counts.cpu_rows;
}

/*
 * Estimate how many vertices are nearer than the next row, counting those whose rows were dropped.
 * The search's list follows this rank.  Vertices that were dropped after the next row was measured
 * probably lie beyond it, and are left out.
 */
static uint64
rank_of_next(const VamanaReranker *reranker)
{
	const VamanaHeap *waiting = &reranker->waiting;

	return reranker->passed +
		   (waiting->count > 0 ? reranker->rows[waiting->items[0].id].dropped : reranker->dropped);
}

/* Take the nearest of the remaining rows.  Returns false if there is none. */
static bool
find_nearest(VamanaReranker *reranker, MeasuredRow *nearest)
{
	VamanaCandidates *candidates = reranker->candidates;
	const VamanaHeap *waiting = &reranker->waiting;
	VamanaSorted item;

	while (!vamana_exhaustion_is_open(&reranker->exhaustion))
	{
		VamanaSource *source =
			!reranker->ordering.is_exact && vamana_candidates_may_narrow(candidates)
				? choose_source(reranker, false)
				: NULL;

		if (source)
			vamana_candidates_narrow(candidates, source);
		vamana_candidates_keep_ahead(candidates, rank_of_next(reranker));
		if (waiting->count > 0 &&
			vamana_heap_least(waiting) <= vamana_candidates_lower_bound(candidates))
		{
			*nearest = take_waiting(reranker);
			measure_first(reranker);
			return true;
		}
		if (vamana_candidates_suit_exhaustion(candidates, reranker->work.reranked,
											  waiting->count *
												  (sizeof(MeasuredRow) + sizeof(VamanaKeyed))))
			exhaust(reranker);
		else if (!rerank_batch(reranker) && waiting->count == 0)
			return false;
	}
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (!vamana_exhaustion_next(&reranker->exhaustion, &item))
			return false;
	} while (item.row != VAMANA_ZERO_ROWS && !vamana_measure_wants(&reranker->measure, item.row));
	*nearest = (MeasuredRow){.key = item.key, .row = item.row};
	return true;
}

/* The same, and say whether the row is late. */
static bool
find_next(VamanaReranker *reranker, MeasuredRow *next, bool *is_late)
{
	if (!find_nearest(reranker, next))
		return false;
	*is_late = next->key < reranker->farthest;
	reranker->passed += next->counts;
	reranker->work.late += *is_late;
	reranker->farthest = Max(reranker->farthest, next->key);
	return true;
}

static int
compare_rows(const void *a, const void *b)
{
	const MeasuredRow *one = a;
	const MeasuredRow *other = b;

	CHECK_FOR_INTERRUPTS();
	if (one->key != other->key)
		return one->key < other->key ? -1 : 1;
	return (one->row > other->row) - (one->row < other->row);
}

/* Find the first rows, and put them in order. */
static void
presort(VamanaReranker *reranker)
{
	MeasuredRow next;
	bool is_late;

	while (reranker->ordering.presorted > 0 && find_next(reranker, &next, &is_late))
	{
		reranker->presorted = vamana_reserve(&reranker->graph->store, reranker->presorted,
											 &reranker->presorted_capacity,
											 reranker->presorted_count + 1, sizeof(MeasuredRow));
		reranker->presorted[reranker->presorted_count++] = next;

		/* The zero vectors are not counted, since it may be that none is visible. */
		reranker->ordering.presorted -= next.row != VAMANA_ZERO_ROWS;
	}
	reranker->ordering.presorted = 0;
	if (reranker->work.late > 0)
		qsort(reranker->presorted, reranker->presorted_count, sizeof(MeasuredRow), compare_rows);
}

static bool
next_to_return(VamanaReranker *reranker, MeasuredRow *next)
{
	bool is_late;

	if (reranker->ordering.presorted > 0)
		presort(reranker);
	if (reranker->presorted_next < reranker->presorted_count)
	{
		*next = reranker->presorted[reranker->presorted_next++];
		return true;
	}
	while (find_next(reranker, next, &is_late))
	{
		if (!is_late || reranker->ordering.returns_late)
			return true;
		reranker->has_skipped = true;
	}
	return false;
}

uint64
vamana_reranker_next(VamanaReranker *reranker, double *distance)
{
	MeasuredRow next;
	bool found = next_to_return(reranker, &next);
	ListCell *cell;

	foreach (cell, reranker->sources)
		((VamanaSource *) lfirst(cell))->returned += found;
	vamana_rows_release(reranker->measure.rows);
	last_index = RelationGetRelid(reranker->graph->index.rel);
	last_depth = reranker->kept;
	if (!found)
		return VAMANA_NO_ROW;
	*distance = vamana_key_distance(next.key);
	return next.row;
}

bool
vamana_reranker_has_skipped(const VamanaReranker *reranker)
{
	return reranker->has_skipped;
}

double
vamana_reranker_lower_bound(const VamanaReranker *reranker)
{
	if (vamana_exhaustion_is_open(&reranker->exhaustion))
		return reranker->farthest;
	return Min(vamana_heap_least(&reranker->waiting),
			   vamana_candidates_lower_bound(reranker->candidates));
}

VamanaScanWork
vamana_reranker_work(const VamanaReranker *reranker)
{
	VamanaScanWork work = reranker->work;

	vamana_candidates_report(reranker->candidates, &work);
	if (reranker->measure.pushdown && reranker->measure.pushdown->hides_rows)
	{
		work.reranked = reranker->kept;
		work.gpu_rows = Min(work.gpu_rows, work.reranked);
	}
	return work;
}
