#include "postgres.h"

#include "miscadmin.h"

#include "scan/exhaust.h"

/* Bounded rows are measured in rounds of this share of those so far, so that the sorts are few. */
#define REFINED_SHARE 2
#define LEAST_REFINED 16

/* The service knows a row by its node, so a row with none goes straight among the unread. */
static int
take_rows(VamanaCandidates *candidates, VamanaOffloadRow *batch, VamanaSorter *unread,
		  VamanaExhausted *counts)
{
	int count = 0;

	while (count < VAMANA_OFFLOAD_MAX_ROWS && vamana_candidates_prepare(candidates))
	{
		VamanaCandidateRow next = vamana_candidates_take(candidates);

		CHECK_FOR_INTERRUPTS();
		counts->taken++;
		if (next.node != VAMANA_NONE)
			batch[count++] = (VamanaOffloadRow){next.row, next.node, next.version, 0, NAN};
		else
			vamana_put_by_row(unread, next.row, VAMANA_NONE, 0);
	}
	return count;
}

VamanaExhaustion
vamana_exhaustion_open(const VamanaMeasure *measure, const VamanaDistanceLimit *limit,
					   const VamanaSortKey *sort)
{
	return (VamanaExhaustion){
		.measure = measure, .limit = limit, .sort = sort, .measured = vamana_sorter_open(work_mem)};
}

void
vamana_exhaustion_put(VamanaExhaustion *exhaustion, double key, uint64 row, bool is_bound)
{
	if (is_bound && exhaustion->bounded == NULL)
		exhaustion->bounded = vamana_sorter_open(work_mem);
	vamana_sorter_put(is_bound ? exhaustion->bounded : exhaustion->measured,
					  (VamanaSorted){.key = key, .row = row});
}

static void
put_distance(VamanaExhaustion *exhaustion, double key, uint64 row, bool is_bound)
{
	if (vamana_is_within(exhaustion->limit, key))
		vamana_exhaustion_put(exhaustion, vamana_sort_key(exhaustion->sort, key), row, is_bound);
}

/* Measure a row on the CPU, and say whether it is wanted. */
static bool
put_measured(VamanaExhaustion *exhaustion, uint64 row)
{
	double key;

	CHECK_FOR_INTERRUPTS();
	if (!vamana_measure_row(exhaustion->measure, row, &key))
		return false;
	put_distance(exhaustion, key, row, false);
	return true;
}

static void
take_bounded(VamanaExhaustion *exhaustion)
{
	if (exhaustion->bounded && !vamana_sorter_get(exhaustion->bounded, &exhaustion->next_bounded))
		vamana_sorter_close(&exhaustion->bounded);
}

VamanaExhausted
vamana_exhaust(VamanaExhaustion *exhaustion, VamanaCandidates *candidates, bool uses_service)
{
	const VamanaMeasure *measure = exhaustion->measure;
	VamanaOffloadRow *batch = palloc(VAMANA_OFFLOAD_MAX_ROWS * sizeof(VamanaOffloadRow));
	VamanaSorter *unread = vamana_sorter_open(work_mem);
	VamanaExhausted counts = {0};
	VamanaSorted item;
	int count;

	while ((count = take_rows(candidates, batch, unread, &counts)) > 0)
	{
		uses_service = uses_service && vamana_offload_measure(measure, batch, count);
		for (const VamanaOffloadRow *row = batch; row < batch + count; row++)
			if (isnan(row->distance))
				vamana_put_by_row(unread, row->row, VAMANA_NONE, 0);
			else
			{
				put_distance(exhaustion, row->distance, row->row,
							 vamana_offload_bounds(measure->index));
				counts.gpu_rows++;
			}
	}
	pfree(batch);

	while (vamana_sorter_get(unread, &item))
		counts.cpu_rows += put_measured(exhaustion, item.row);
	vamana_sorter_close(&unread);
	take_bounded(exhaustion);
	return counts;
}

/*
 * Measure the next bounded rows, and sort them with the measured ones that are left.  `first` is
 * the one of those that was just taken, or NULL.
 */
static void
refine(VamanaExhaustion *exhaustion, const VamanaSorted *first)
{
	uint64 until = exhaustion->refined + Max(exhaustion->refined / REFINED_SHARE, LEAST_REFINED);
	VamanaSorter *left = exhaustion->measured;
	VamanaSorted item;

	exhaustion->measured = vamana_sorter_open(work_mem);
	if (first)
		vamana_sorter_put(exhaustion->measured, *first);
	while (first && vamana_sorter_get(left, &item))
	{
		CHECK_FOR_INTERRUPTS();
		vamana_sorter_put(exhaustion->measured, item);
	}
	vamana_sorter_close(&left);
	for (; exhaustion->bounded && exhaustion->refined < until; exhaustion->refined++)
	{
		(void) put_measured(exhaustion, exhaustion->next_bounded.row);
		take_bounded(exhaustion);
	}
}

bool
vamana_exhaustion_next(VamanaExhaustion *exhaustion, VamanaSorted *item)
{
	for (;;)
	{
		bool found = vamana_sorter_get(exhaustion->measured, item);

		if (exhaustion->bounded == NULL || (found && item->key < exhaustion->next_bounded.key))
			return found;
		refine(exhaustion, found ? item : NULL);
	}
}

void
vamana_exhaustion_close(VamanaExhaustion *exhaustion)
{
	vamana_sorter_close(&exhaustion->measured);
	vamana_sorter_close(&exhaustion->bounded);
}
