#include "postgres.h"

#include "miscadmin.h"

#include "scan/exhaust.h"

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

static void
put_measured(const VamanaExhaustion *exhaustion, double key, uint64 row)
{
	if (vamana_is_within(exhaustion->limit, key))
		vamana_sorter_put(
			exhaustion->sorter,
			(VamanaSorted){.key = vamana_sort_key(exhaustion->sort, key), .row = row});
}

VamanaExhausted
vamana_exhaust(VamanaCandidates *candidates, const VamanaMeasure *measure, bool uses_service,
			   const VamanaExhaustion *exhaustion)
{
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
				put_measured(exhaustion, row->distance, row->row);
				counts.gpu_rows++;
			}
	}
	pfree(batch);

	while (vamana_sorter_get(unread, &item))
	{
		CHECK_FOR_INTERRUPTS();
		if (vamana_measure_row(measure, item.row, &item.key))
		{
			put_measured(exhaustion, item.key, item.row);
			counts.cpu_rows++;
		}
	}
	vamana_sorter_close(&unread);
	return counts;
}
