/*
 * A radix sort, which is faster here than tuplesort (docs/internals/postgres.md has the figure).
 *
 * Where entries come in node order, a stable sort of their keys alone orders them.  Bytes in which
 * all keys agree are skipped.  Runs that fill the memory go to tapes, and are merged.
 */
#include "postgres.h"

#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/logtape.h"

#include "filter/entry_sort.h"
#include "filter/tree.h"

#define DIGITS 256

/* Each run takes a page of memory while they are merged, so they must not be too short. */
#define LEAST_KB 1024

typedef struct Run
{
	LogicalTape *tape;
	uint32 least[VAMANA_MAX_ENTRY_WORDS];
} Run;

struct VamanaEntrySort
{
	int words;
	Size capacity;
	Size count;
	Size taken;
	uint32 *entries;
	uint32 *spare;

	LogicalTapeSet *tapes;
	List *runs;
	binaryheap *merge;
};

VamanaEntrySort *
vamana_entry_sort_open(int words, uint64 most, int kilobytes)
{
	VamanaEntrySort *sort = palloc0(sizeof(VamanaEntrySort));
	Size bytes = words * sizeof(uint32);

	sort->words = words;
	sort->capacity = Min(most, (uint64) Max(kilobytes, LEAST_KB) * 1024 / (2 * bytes));
	sort->entries = MemoryContextAllocHuge(CurrentMemoryContext, sort->capacity * bytes);
	sort->spare = MemoryContextAllocHuge(CurrentMemoryContext, sort->capacity * bytes);
	return sort;
}

static void
sort_by_byte(VamanaEntrySort *sort, int word, int shift)
{
	Size words = sort->words;
	uint32 *from = sort->entries;
	const uint32 *end = from + sort->count * words;
	Size counts[DIGITS] = {0};
	uint32 *places[DIGITS] = {sort->spare};

	CHECK_FOR_INTERRUPTS();
	for (const uint32 *entry = from; entry < end; entry += words)
		counts[(uint8) (entry[word] >> shift)]++;
	for (int digit = 1; digit < DIGITS; digit++)
		places[digit] = places[digit - 1] + counts[digit - 1] * words;
	for (const uint32 *entry = from; entry < end; entry += words)
	{
		uint32 **place = &places[(uint8) (entry[word] >> shift)];

		for (Size i = 0; i < words; i++)
			(*place)[i] = entry[i];
		*place += words;
	}
	sort->entries = sort->spare;
	sort->spare = from;
}

static void
sort_in_memory(VamanaEntrySort *sort)
{
	const uint32 *nodes = sort->entries + sort->words - 1;
	bool nodes_rise = true;

	for (Size i = 1; i < sort->count; i++)
		nodes_rise &= nodes[(i - 1) * sort->words] <= nodes[i * sort->words];
	for (int word = sort->words - 1 - nodes_rise; word >= 0; word--)
	{
		uint32 differing = 0;

		for (Size i = 1; i < sort->count; i++)
			differing |= sort->entries[i * sort->words + word] ^ sort->entries[word];
		for (int shift = 0; shift < 32; shift += BITS_PER_BYTE)
			if ((uint8) (differing >> shift) != 0)
				sort_by_byte(sort, word, shift);
	}
}

static bool
advance(const VamanaEntrySort *sort, Run *run)
{
	return LogicalTapeRead(run->tape, run->least, sort->words * sizeof(uint32)) > 0;
}

static void
write_run(VamanaEntrySort *sort)
{
	Run *run = palloc(sizeof(Run));

	if (sort->tapes == NULL)
		sort->tapes = LogicalTapeSetCreate(false, NULL, -1);
	sort_in_memory(sort);
	run->tape = LogicalTapeCreate(sort->tapes);
	LogicalTapeWrite(run->tape, sort->entries, sort->count * sort->words * sizeof(uint32));
	LogicalTapeRewindForRead(run->tape, BLCKSZ);
	sort->runs = lappend(sort->runs, run);
	sort->count = 0;
}

uint32 *
vamana_entry_sort_put(VamanaEntrySort *sort)
{
	if (sort->count == sort->capacity)
		write_run(sort);
	return sort->entries + sort->count++ * sort->words;
}

/* The heap puts its greatest first. */
static int
compare_runs(Datum a, Datum b, void *sort)
{
	return vamana_entry_compare(((Run *) DatumGetPointer(b))->least,
								((Run *) DatumGetPointer(a))->least,
								((VamanaEntrySort *) sort)->words);
}

void
vamana_entry_sort_finish(VamanaEntrySort *sort)
{
	ListCell *cell;

	if (sort->tapes == NULL)
	{
		sort_in_memory(sort);
		return;
	}
	write_run(sort);
	pfree(sort->entries);
	pfree(sort->spare);
	sort->merge = binaryheap_allocate(list_length(sort->runs), compare_runs, sort);
	foreach (cell, sort->runs)
		if (advance(sort, lfirst(cell)))
			binaryheap_add(sort->merge, PointerGetDatum(lfirst(cell)));
}

void
vamana_entry_sort_get(VamanaEntrySort *sort, uint32 *entry)
{
	Run *run = sort->merge ? (Run *) DatumGetPointer(binaryheap_first(sort->merge)) : NULL;
	const uint32 *least = run ? run->least : sort->entries + sort->taken++ * sort->words;

	for (int i = 0; i < sort->words; i++)
		entry[i] = least[i];
	if (run == NULL)
		return;
	if (advance(sort, run))
		binaryheap_replace_first(sort->merge, PointerGetDatum(run));
	else
		(void) binaryheap_remove_first(sort->merge);
}

void
vamana_entry_sort_close(VamanaEntrySort *sort)
{
	if (sort->tapes)
		LogicalTapeSetClose(sort->tapes);
}
