#include "postgres.h"

#include "miscadmin.h"

#include "core/heap.h"
#include "scan/scores.h"

struct VamanaScores
{
	VamanaStore *store;
	uint32 shortlist;
	double cutoff;
	uint64 count;

	/*
	 * The heap's ids are places in the array.  While rows are put, its keys are negated, so that
	 * the worst row is at hand.
	 */
	VamanaSorted *items;
	uint32 capacity;
	VamanaHeap heap;
	bool is_taken_from;

	VamanaSorter *sorter; /* all the rows instead, once they exceed work_mem */
};

VamanaScores *
vamana_scores_open(VamanaStore *store, uint32 shortlist)
{
	VamanaScores *scores = palloc(sizeof(VamanaScores));

	*scores = (VamanaScores){.store = store, .shortlist = shortlist, .cutoff = INFINITY};
	return scores;
}

static void
spill(VamanaScores *scores)
{
	scores->sorter = vamana_sorter_open(work_mem);
	for (uint32 i = 0; i < scores->heap.count; i++)
		vamana_sorter_put(scores->sorter, scores->items[i]);
}

void
vamana_scores_put(VamanaScores *scores, VamanaSorted item)
{
	uint32 id = scores->heap.count;

	if (scores->shortlist > 0 && id == scores->shortlist)
	{
		double worst = -vamana_heap_least(&scores->heap);

		scores->cutoff = Min(scores->cutoff, Max(item.key, worst));
		if (item.key >= worst)
			return;
		id = vamana_heap_pop(&scores->heap).id;
	}
	else if (scores->count++ * (sizeof(item) + sizeof(VamanaKeyed)) > (uint64) work_mem * 1024 &&
			 scores->shortlist == 0)
	{
		if (scores->sorter == NULL)
			spill(scores);
		vamana_sorter_put(scores->sorter, item);
		return;
	}
	scores->items =
		vamana_reserve(scores->store, scores->items, &scores->capacity, id + 1, sizeof(item));
	scores->items[id] = item;
	vamana_heap_push(scores->store, &scores->heap, -item.key, id);
}

void
vamana_scores_cut(VamanaScores *scores, double cutoff)
{
	scores->cutoff = Min(scores->cutoff, cutoff);
}

double
vamana_scores_cutoff(const VamanaScores *scores)
{
	return scores->cutoff;
}

bool
vamana_scores_get(VamanaScores *scores, VamanaSorted *item)
{
	if (scores->sorter)
		return vamana_sorter_get(scores->sorter, item);
	if (!scores->is_taken_from)
	{
		scores->is_taken_from = true;
		scores->heap.count = 0;
		for (uint32 id = 0; id < scores->count; id++)
			vamana_heap_push(scores->store, &scores->heap, scores->items[id].key, id);
	}
	if (scores->heap.count == 0)
		return false;
	*item = scores->items[vamana_heap_pop(&scores->heap).id];
	return true;
}

uint64
vamana_scores_count(const VamanaScores *scores)
{
	return scores->count;
}

void
vamana_scores_close(VamanaScores **scores)
{
	if (*scores == NULL)
		return;
	vamana_sorter_close(&(*scores)->sorter);
	if ((*scores)->items)
	{
		pfree((*scores)->items);
		pfree((*scores)->heap.items);
	}
	pfree(*scores);
	*scores = NULL;
}
