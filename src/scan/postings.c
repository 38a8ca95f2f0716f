/*
 * The next list to read is that of the term whose unread postings can add most to a score, unless
 * it has been read far.  The accumulators are a hash table, so their memory follows the postings
 * that were read, and not the index's size.
 */
#include "postgres.h"

#include "core/idset.h"
#include "core/posting.h"
#include "core/simd.h"
#include "filter/tree.h"
#include "scan/postings.h"

/* A descent of a tree costs as much as reading so many postings. */
#define POSTINGS_PER_DESCENT 100

/* A list's first read takes so many postings, and each later one as many as those before it. */
#define FIRST_READ 32
#define MOST_READ (VAMANA_TREE_PAGE_WORDS / VAMANA_POSTING_WORDS)

/* A term's priority falls with the square root of its postings that were read, plus these. */
#define HEAD_START 512

/* The table of accumulators grows fourfold while it is small, since moving them is dear. */
#define LEAST_ACCUMULATOR_BITS 12
#define SMALL_ACCUMULATOR_BITS 18

/* In a pass over the accumulators, so many are tested at once. */
#define RUN 32

/* A list in one tree. */
typedef struct Cursor
{
	VamanaTreeCursor place;
	float last; /* the weight or size of the last posting that was read */
} Cursor;

/* A row has a term either among those that it keeps or in its rest, and is in any of the trees. */
typedef struct Term
{
	double weight; /* the magnitude */
	uint32 read;
	uint32 fell_at; /* how many were read when the weight of the unread ones last fell */
	float fell_to;
	Cursor *heaviest; /* of its cursors; NULL once all have ended */
} Term;

typedef struct Accumulator
{
	uint32 node; /* 0 in an empty slot */
	float score; /* minus infinity there, and once the node is claimed */
} Accumulator;

struct VamanaPostings
{
	VamanaGraph *graph;
	const VamanaSparseQuery *query;
	uint32 metric;
	uint32 epoch; /* the metapage's change_epoch, from before the lists were opened */

	VamanaTree trees[VAMANA_POSTING_TREES]; /* those that are not empty */
	uint32 tree_count;
	Cursor sizes[VAMANA_POSTING_TREES];
	Cursor *cursors; /* 2 * tree_count for each term */
	uint32 cursor_capacity;
	Term *terms;
	uint32 term_capacity;
	VamanaHeap promising; /* the terms that have more postings, the next to read first */

	Accumulator *accumulators;
	uint32 bits; /* there are 2^bits of them, and at most half are used */
	uint32 used;
	uint32 capacity;
	Accumulator *spare;
	uint32 spare_capacity;
	uint64 cost;
};

VamanaPostings *
vamana_postings_create(VamanaGraph *graph)
{
	VamanaPostings *postings = MemoryContextAllocZero(graph->memory, sizeof(VamanaPostings));

	postings->graph = graph;
	postings->metric = graph->index.meta.layout.metric;
	return postings;
}

static inline Accumulator *
slot_of(Accumulator *accumulators, uint32 bits, uint32 node)
{
	uint32 at = vamana_id_hash(node, bits);

	/* Which of the two ends the loop cannot be predicted, so they share a branch. */
	while ((uint64) (accumulators[at].node ^ node) * accumulators[at].node != 0)
		at = (at + 1) & ((1U << bits) - 1);
	return &accumulators[at];
}

/* Move the accumulators that are in use to a table of 2^bits. */
static void
resize(VamanaPostings *postings, uint32 bits)
{
	Accumulator *old = postings->accumulators;
	uint32 capacity = postings->spare_capacity;
	Accumulator *fresh = vamana_reserve(&postings->graph->store, postings->spare, &capacity,
										1U << bits, sizeof(Accumulator));

	for (uint32 i = 0; i < 1U << bits; i++)
		fresh[i] = (Accumulator){0, -INFINITY};
	for (uint32 i = 0, found = 0; found < postings->used && i < 1U << postings->bits; i++)
	{
		old[found] = old[i];
		found += old[i].node != 0;
	}
	for (uint32 i = 0; i < postings->used; i++)
		*slot_of(fresh, bits, old[i].node) = old[i];
	postings->spare = postings->accumulators;
	postings->spare_capacity = postings->capacity;
	postings->accumulators = fresh;
	postings->capacity = capacity;
	postings->bits = bits;
}

/* Returns the accumulators, with room for so many more nodes. */
static Accumulator *
make_room(VamanaPostings *postings, uint32 count)
{
	uint32 bits = postings->bits;

	while (postings->used + count > 1U << (bits - 1))
		bits += bits < SMALL_ACCUMULATOR_BITS ? 2 : 1;
	if (bits > postings->bits)
		resize(postings, bits);
	return postings->accumulators;
}

/* Read a cursor's next postings, and return their count. */
static uint32
read_cursor(VamanaPostings *postings, Cursor *cursor, uint32 most, VamanaPosting *entries)
{
	uint32 count = vamana_tree_next_postings(&cursor->place, Min(most, MOST_READ), entries);

	postings->cost += POSTINGS_PER_DESCENT + count;
	return count;
}

static void
accumulate(VamanaPostings *postings, Term *term, Cursor *cursor)
{
	VamanaPosting entries[MOST_READ];
	uint32 count = read_cursor(postings, cursor, Max(term->read, FIRST_READ), entries);
	Accumulator *accumulators = make_room(postings, count);
	uint32 bits = postings->bits;
	uint32 added = 0;

	for (uint32 i = 0; i < count; i++)
	{
		Accumulator *slot = slot_of(accumulators, bits, entries[i].node);
		float before[] = {slot->score, 0};
		bool is_new = slot->node == 0;

		slot->node = entries[i].node;
		slot->score = before[is_new] + (float) vamana_term_score(postings->metric, term->weight,
																 vamana_key_weight(entries[i].key));
		added += is_new;
	}
	if (count > 0)
		cursor->last = vamana_key_weight(entries[count - 1].key);
	postings->used += added;
	term->read += count;
}

/* The most that a term's unread postings can add to a score. */
static double
unread_score(const VamanaPostings *postings, const Term *term)
{
	return term->heaviest ? vamana_term_score(postings->metric, term->weight, term->heaviest->last)
						  : 0;
}

/* A term waits by its score.  One that was read far is put off, since its list is likely long. */
static void
queue_term(VamanaPostings *postings, uint32 place)
{
	Term *term = &postings->terms[place];
	Cursor *first = postings->cursors + (Size) 2 * postings->tree_count * place;

	term->heaviest = NULL;
	for (Cursor *cursor = first; cursor < first + (Size) 2 * postings->tree_count; cursor++)
		if (cursor->place.has_more && (!term->heaviest || cursor->last > term->heaviest->last))
			term->heaviest = cursor;
	if (term->heaviest == NULL)
		return;
	if (term->heaviest->last < term->fell_to)
	{
		term->fell_at = term->read;
		term->fell_to = term->heaviest->last;
	}
	vamana_heap_push(&postings->graph->store, &postings->promising,
					 -unread_score(postings, term) / sqrt(term->read + HEAD_START), place);
}

/* Open a term's lists, and read the start of each, which may lie on the second leaf. */
static void
open_term(VamanaPostings *postings, uint32 place)
{
	const VamanaQueryTerm *own = &postings->query->terms[place];
	uint32 lists[] = {vamana_term_list(own->term, own->weight < 0), vamana_rest_list(own->bit)};
	Cursor *cursor = postings->cursors + (Size) 2 * postings->tree_count * place;

	postings->terms[place] = (Term){.weight = fabs(own->weight), .fell_to = INFINITY};
	for (uint32 i = 0; i < 2 * postings->tree_count; i++, cursor++)
	{
		uint32 first = lists[i % 2] << VAMANA_WEIGHT_BITS;
		uint32 before = postings->terms[place].read;

		vamana_tree_open(&cursor->place, postings->trees[i / 2],
						 (VamanaRange){first, first + VAMANA_WEIGHT_MASK});
		cursor->last = INFINITY;
		while (cursor->place.has_more && postings->terms[place].read == before)
			accumulate(postings, &postings->terms[place], cursor);
	}
	queue_term(postings, place);
}

void
vamana_postings_start(VamanaPostings *postings, const VamanaSparseQuery *query)
{
	VamanaIndex *index = &postings->graph->index;
	VamanaStore *store = &postings->graph->store;

	postings->query = query;
	postings->epoch = index->meta.change_epoch;
	postings->tree_count = postings->used = postings->promising.count = 0;
	postings->cost = 0;
	resize(postings, LEAST_ACCUMULATOR_BITS);
	for (int i = 0; i < VAMANA_POSTING_TREES; i++)
	{
		VamanaTree tree = vamana_posting_tree(index, i);
		Cursor *sizes = &postings->sizes[postings->tree_count];

		if (vamana_tree_is_empty(&tree))
			continue;
		vamana_tree_open(&sizes->place, tree, (VamanaRange){VAMANA_FIRST_SIZE_KEY, PG_UINT32_MAX});
		sizes->last = 0;
		postings->trees[postings->tree_count++] = tree;
	}
	postings->terms = vamana_reserve(store, postings->terms, &postings->term_capacity, query->count,
									 sizeof(Term));
	postings->cursors =
		vamana_reserve(store, postings->cursors, &postings->cursor_capacity,
					   (Size) 2 * postings->tree_count * query->count, sizeof(Cursor));
	for (uint32 place = 0; place < query->count; place++)
		open_term(postings, place);
}

bool
vamana_postings_may_have_moved(VamanaPostings *postings)
{
	VamanaIndex *index = &postings->graph->index;

	vamana_index_refresh(index);
	index->pages_read++;
	return index->meta.change_epoch != postings->epoch;
}

/* The cursor of the smallest rows that were not yet given, or NULL. */
static Cursor *
smallest_rows(VamanaPostings *postings)
{
	Cursor *smallest = NULL;

	for (Cursor *cursor = postings->sizes; cursor < postings->sizes + postings->tree_count;
		 cursor++)
		if (cursor->place.has_more && (!smallest || cursor->last < smallest->last))
			smallest = cursor;
	return smallest;
}

VamanaPostingsProgress
vamana_postings_progress(VamanaPostings *postings)
{
	const Cursor *smallest = smallest_rows(postings);
	VamanaPostingsProgress progress = {.least_size = smallest ? smallest->last : NAN,
									   .cost = postings->cost,
									   .bytes = sizeof(Accumulator) << postings->bits};

	for (uint32 i = 0; i < postings->query->count; i++)
	{
		const Term *term = &postings->terms[i];
		double score = unread_score(postings, term);

		progress.unread_score += score;
		progress.tied_score += term->read / 2 >= term->fell_at ? score : 0;
	}
	return progress;
}

void
vamana_postings_read(VamanaPostings *postings, uint64 cost)
{
	for (cost += postings->cost; postings->cost < cost && postings->promising.count > 0;)
	{
		uint32 place = vamana_heap_pop(&postings->promising).id;

		accumulate(postings, &postings->terms[place], postings->terms[place].heaviest);
		queue_term(postings, place);
	}
}

uint32
vamana_postings_smallest(VamanaPostings *postings, uint32 most, uint32 *nodes)
{
	VamanaPosting entries[MOST_READ];
	Cursor *cursor = smallest_rows(postings);
	uint32 count = cursor ? read_cursor(postings, cursor, most, entries) : 0;

	for (uint32 i = 0; i < count; i++)
		nodes[i] = entries[i].node;
	if (count > 0)
		cursor->last = vamana_key_size(entries[count - 1].key);
	return count;
}

/* The first run from this one on that has a score of at least `least`, or `end`. */
VAMANA_VECTORISED static const Accumulator *
next_run(const Accumulator *run, const Accumulator *end, float least)
{
	for (; run < end; run += RUN)
	{
		int reached = 0;

#pragma omp simd reduction(| : reached)
		for (int i = 0; i < RUN; i++)
			reached |= run[i].score >= least;
		if (reached)
			break;
	}
	return run;
}

double
vamana_postings_best(VamanaPostings *postings, double least, uint32 most, VamanaHeap *best)
{
	const Accumulator *end = postings->accumulators + ((Size) 1 << postings->bits);

	best->count = 0;
	for (const Accumulator *run = postings->accumulators;
		 (run = next_run(run, end, (float) least)) < end; run += RUN)
		for (const Accumulator *slot = run; slot < run + RUN; slot++)
			if (slot->score > least)
			{
				vamana_heap_push(&postings->graph->store, best, slot->score, slot->node);
				if (best->count > most)
					least = vamana_heap_pop(best).key;
			}
	vamana_keyed_sort(best->items, best->count);
	return least;
}

bool
vamana_postings_claim(VamanaPostings *postings, uint32 node)
{
	Accumulator *accumulators = make_room(postings, 1);
	Accumulator *slot = slot_of(accumulators, postings->bits, node);
	bool is_new = slot->node == 0;
	bool was_waiting = slot->score > -INFINITY;

	*slot = (Accumulator){node, -INFINITY};
	postings->used += is_new;
	return is_new || was_waiting;
}
