#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "core/beam.h"
#include "offload/nearest.h"
#include "scan/flat.h"
#include "scan/narrow.h"
#include "scan/order.h"
#include "scan/scoring.h"
#include "storage/pending.h"
#include "storage/sweep.h"

bool
vamana_scoring_rejects(void *context, const VamanaNode *record)
{
	const VamanaScoring *scoring = context;

	return !vamana_filter_passes(scoring->filter,
								 vamana_node_values(&scoring->graph->index, record));
}

/*
 * The standard errors in a lower bound, or 0 if the scan has no use for the codes.  That of MaxSim
 * is only a usual one: it is many times larger where a query's vectors all match one long vector.
 */
static double
sigmas_of(const VamanaScoring *scoring)
{
	if (scoring->graph->index.meta.layout.metric == VAMANA_MAXSIM)
		return scoring->is_exact ? 0 : VAMANA_MAXSIM_SWEEP_SIGMAS;
	if (!scoring->is_exact)
		return VAMANA_SWEEP_SIGMAS;
	return scoring->filter->limit.most < INFINITY ? VAMANA_EXACT_SIGMAS : 0;
}

/* Keep a row that passes the filter's conditions, unless it is too far or was offered before. */
static void
add_score(VamanaScoring *scoring, VamanaSorted item)
{
	if (item.key > scoring->filter->limit.most || vamana_idset_has(scoring->offered, item.node))
		return;
	if (scoring->is_exact)
		item.key = -INFINITY;
	vamana_scores_put(scoring->scores, item);
}

/* Score a pinned page's rows from this generation on, and release it. */
static void
score_page(VamanaScoring *scoring, Buffer buffer, uint32 first_generation)
{
	VamanaFlatRead read = {.index = &scoring->graph->index,
						   .probe = scoring->probe,
						   .sigmas = sigmas_of(scoring),
						   .first_generation = first_generation,
						   .rejects = scoring->filter->count > 0 ? vamana_scoring_rejects : NULL,
						   .context = scoring};
	VamanaVisitedNode rows[VAMANA_MAX_DEGREE];
	const VamanaVisitedNode *end = rows + vamana_flat_read(&read, buffer, rows);
	double cutoff = Min(vamana_scores_cutoff(scoring->scores), scoring->filter->limit.most);

	for (const VamanaVisitedNode *row = rows; row < end; row++)
		if (row->lower_bound <= cutoff)
			add_score(scoring, (VamanaSorted){row->lower_bound, row->row, row->node, row->version,
											  row->digest});
}

void
vamana_score_pages(VamanaScoring *scoring)
{
	VamanaIndex *index = &scoring->graph->index;
	BufferAccessStrategy strategy = vamana_sweep_strategy(index);
	VamanaSweep sweep;
	Buffer buffer;

	vamana_sweep_open(&sweep, index, strategy, VAMANA_SWEEP_CODES);
	while ((buffer = vamana_sweep_buffer(&sweep)) != InvalidBuffer)
		score_page(scoring, buffer, 0);
	FreeAccessStrategy(strategy);
}

/*
 * Score a node that was linked by this generation, unless its slot has since been freed.  If the
 * lower bound is NaN, the code gives one.
 */
static void
score_linked(VamanaScoring *scoring, VamanaKeyed node, uint32 generation, VamanaNode *record)
{
	VamanaStore *store = &scoring->graph->store;
	double cutoff = vamana_scores_cutoff(scoring->scores);

	if (node.key > cutoff)
		return;
	CHECK_FOR_INTERRUPTS();
	vamana_read_node(store, node.id, record);
	if (vamana_node_row(record) == VAMANA_NO_ROW || record->version > generation ||
		vamana_scoring_rejects(scoring, record))
		return;
	if (isnan(node.key))
		node.key =
			vamana_probe_estimate(scoring->probe, &record->code, sigmas_of(scoring)).lower_bound;
	if (node.key <= cutoff)
		add_score(scoring, vamana_row_of(vamana_store_layout(store), node.key, node.id, record));
}

bool
vamana_score_resident(VamanaScoring *scoring, Datum query, uint32 width, double estimates)
{
	VamanaIndex *index = &scoring->graph->index;
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu nearest", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	VamanaNode *record = palloc(index->slot_size);
	VamanaDirectory directory;
	VamanaNearest found;
	bool is_found;

	vamana_directory_read(index, &directory);
	is_found = vamana_offload_nearest(index, query, width, estimates, &found);
	MemoryContextSwitchTo(outer);
	if (is_found)
	{
		scoring->scores = vamana_scores_open(&scoring->graph->store, 0);
		if (found.cutoff <= scoring->filter->limit.most)
			vamana_scores_cut(scoring->scores, found.cutoff);
		for (uint32 i = 0; i < found.nearest_count; i++)
			score_linked(scoring, found.nearest[i], directory.linked_generation, record);
		for (uint32 i = 0; i < found.missing_count; i++)
			score_linked(scoring, (VamanaKeyed){NAN, found.missing[i]}, directory.linked_generation,
						 record);
		for (const VamanaExtent *extent = directory.extents;
			 extent < directory.extents + directory.count; extent++)
			for (BlockNumber block = extent->first; block < extent->end; block++)
			{
				CHECK_FOR_INTERRUPTS();
				score_page(scoring, vamana_page_pin(index, block), directory.linked_generation + 1);
			}
	}
	MemoryContextDelete(memory);
	return is_found;
}

static void
score_match(void *context, uint32 node, const VamanaNode *record)
{
	VamanaScoring *scoring = context;
	double sigmas = sigmas_of(scoring);
	double lower_bound =
		sigmas > 0 ? vamana_probe_estimate(scoring->probe, &record->code, sigmas).lower_bound
				   : -INFINITY;

	scoring->looked_up += !vamana_idset_has(scoring->offered, node);
	add_score(scoring,
			  vamana_row_of(&scoring->graph->index.meta.layout, lower_bound, node, record));
}

void
vamana_score_matches(VamanaScoring *scoring, const VamanaMatches *matches)
{
	vamana_matches_visit(matches, scoring->graph, score_match, scoring);
}

static void
score_unless_rejected(void *context, uint32 node, const VamanaNode *record)
{
	if (!vamana_scoring_rejects(context, record))
		score_match(context, node, record);
}

/* The row is measured again if it is taken.  That is at once if it is NaN, which may come first. */
static void
score_measured(void *context, uint64 row, double key)
{
	VamanaScoring *scoring = context;

	scoring->looked_up++;
	if (vamana_is_within(&scoring->filter->limit, key))
		add_score(scoring, (VamanaSorted){.key = key < FLT_MAX ? key : -INFINITY,
										  .row = row,
										  .node = VAMANA_NONE});
}

void
vamana_score_source(VamanaScoring *scoring, VamanaSource *source, const VamanaMeasure *measure,
					uint64 *taken, uint32 taken_count)
{
	VamanaIndex *index = &scoring->graph->index;
	VamanaNarrowing narrowing = {.tids = vamana_source_tids(source, index->heap),
								 .measure = measure,
								 .taken = taken,
								 .taken_count = taken_count,
								 .score = score_unless_rejected,
								 .measured = score_measured,
								 .context = scoring};

	if (taken_count > 0)
		qsort(taken, taken_count, sizeof(uint64), vamana_compare_rows);
	source->listed += vamana_narrow(&narrowing, index);
}
