/*
 * The heavy operations of jobs.h on the CPU.  They are also the twins of the CUDA kernels.
 */
#include "helper/build/cpu.h"

#include "core/simd.h"

/* A search remembers the nodes it has met in a table of this size; to forget one costs time only.
 */
#define SEEN_BITS 13

/* How much of a row is fetched ahead; the processor follows on by itself. */
#define PREFETCH_BYTES 256

/* A prune measures a candidate against this many edges at a time. */
#define EDGES_AT_ONCE 4

static inline void
prefetch_row(const VamanaWorking *working, uint32_t node)
{
	const uint8_t *row = vamana_working_row(working, node);

	for (uint32_t at = 0; at < VAMANA_MIN(working->stride, PREFETCH_BYTES); at += VAMANA_CACHE_LINE)
		__builtin_prefetch(row + at);
	__builtin_prefetch(working->norms + node);
}

/* Put key into sorted keys[0, count), unless its node is there.  Returns its place, or room. */
static inline uint32_t
insert_key(uint64_t *keys, uint32_t *count, uint32_t room, uint64_t key)
{
	uint32_t place = 0;

	for (uint32_t left = *count + 1; left > 1; left -= left / 2)
		place += keys[place + left / 2 - 1] < key - VAMANA_FRESH ? left / 2 : 0;
	if (place == room || (place < *count && keys[place] / 2 == key / 2))
		return room;
	*count = VAMANA_MIN(*count + 1, room);
	memmove(keys + place + 1, keys + place, (*count - place - 1) * sizeof(uint64_t));
	keys[place] = key;
	return place;
}

void
vamana_cpu_split(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaSplit *job = context;
	VamanaMeasure *measure = vamana_measure_for(job->working.type);
	uint32_t leaders[VAMANA_LEADERS];
	float distances[VAMANA_LEADERS];

	(void) thread;
	for (size_t place = begin; place < end; place++)
	{
		VamanaCell cell = job->cells[place];
		uint32_t count = vamana_leader_count(job, cell);
		uint32_t best = 0;

		for (uint32_t i = 0; (place == begin || place == cell.first) && i < count; i++)
			leaders[i] = vamana_leader(job, cell, i);
		if (count > 1)
		{
			prefetch_row(&job->working, job->order[VAMANA_MIN(place + 2, end - 1)]);
			measure(&job->working, job->order[place], leaders, count, distances);
		}
		for (uint32_t i = 1; i < count; i++)
			best = distances[i] < distances[best] ? i : best;
		job->keys[place] = (uint64_t) cell.first * VAMANA_LEADERS + best;
	}
}

/* List a group's nodes, the fresh ones first.  Returns how many there are. */
static uint32_t
list_group(const VamanaJoin *job, size_t group, uint32_t *nodes, uint32_t *fresh)
{
	const uint32_t *mentions = job->groups + group * job->width;
	uint32_t count = 0;

	for (uint32_t i = 0; i < job->width; i++)
		if (mentions[i] != VAMANA_NONE && mentions[i] & VAMANA_FRESH)
			nodes[count++] = mentions[i] / 2;
	*fresh = count;
	for (uint32_t i = 0; i < job->width; i++)
		if (!(mentions[i] & VAMANA_FRESH))
			nodes[count++] = mentions[i] / 2;
	return count;
}

VAMANA_VECTORISED void
vamana_cpu_join(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaJoin *job = context;
	VamanaMeasure *measure = vamana_measure_for(job->working.type);
	uint32_t nodes[VAMANA_MAX_GROUP];
	float limits[VAMANA_MAX_GROUP];
	float distances[VAMANA_MAX_GROUP];

	(void) thread;
	for (size_t group = begin; group < end; group++)
	{
		uint32_t fresh;
		uint32_t count = list_group(job, group, nodes, &fresh);

		for (uint32_t i = 0; i < count; i++)
		{
			prefetch_row(&job->working, nodes[i]);
			limits[i] = job->limits[nodes[i]];
		}
		for (uint32_t i = 0; i < fresh; i++)
		{
			measure(&job->working, nodes[i], nodes + i + 1, count - i - 1, distances + i + 1);
			for (uint32_t j = i + 1; j < count; j++)
			{
				if (distances[j] <= limits[i] && nodes[i] != nodes[j])
					vamana_offer(job->inboxes, nodes[i], vamana_key(distances[j], nodes[j]));
				if (distances[j] <= limits[j] && nodes[i] != nodes[j])
					vamana_offer(job->inboxes, nodes[j], vamana_key(distances[j], nodes[i]));
			}
		}
	}
}

typedef struct Searcher
{
	const VamanaSearch *job;
	VamanaMeasure *measure;
	uint32_t node;
	uint32_t count;
	uint64_t list[VAMANA_MAX_CANDIDATES];
	uint32_t pending[VAMANA_MAX_DEGREE];
	uint32_t seen[1U << SEEN_BITS];
} Searcher;

/* Measure the unseen ones of some nodes, and return the first place in the list that changed. */
static inline uint32_t
meet(Searcher *searcher, const uint32_t *edges, uint32_t degree, uint32_t room)
{
	const VamanaWorking *working = &searcher->job->working;
	uint32_t *nodes = searcher->pending;
	float distances[VAMANA_MAX_DEGREE];
	uint32_t count = 0;
	uint32_t first = room;

	for (uint32_t i = 0; i < degree && edges[i] != VAMANA_NONE; i++)
	{
		uint32_t *seen = &searcher->seen[edges[i] * 0x9E3779B1U >> (32 - SEEN_BITS)];

		nodes[count] = edges[i];
		count += *seen != edges[i];
		*seen = edges[i];
	}
	for (uint32_t i = 0; i < count; i++)
		prefetch_row(working, nodes[i]);
	searcher->measure(working, searcher->node, nodes, count, distances);
	for (uint32_t i = 0; i < count; i++)
	{
		uint64_t key = vamana_key(distances[i], nodes[i]);

		if (searcher->count < room || key < searcher->list[room - 1])
		{
			uint32_t place = insert_key(searcher->list, &searcher->count, room, key);

			first = VAMANA_MIN(first, place);
			__builtin_prefetch(vamana_edges(&searcher->job->graphs[0], nodes[i]));
		}
	}
	return first;
}

/* Search one graph from the list that the one above left.  Returns how many nodes it expanded. */
static uint32_t
search_graph(Searcher *searcher, uint32_t level, uint32_t *found)
{
	const VamanaSearch *job = searcher->job;
	const VamanaGraph *graph = &job->graphs[level];
	uint32_t room = level == 0 ? job->list_size : VAMANA_ROUTER_LIST;
	uint32_t expanded = 0;

	for (uint32_t i = 0; i < searcher->count; i++)
		searcher->list[i] |= VAMANA_FRESH;

	/* A router that a short list had no room for may have a place in the long one. */
	if (level == 0)
		memset(searcher->seen, 0xFF, sizeof(searcher->seen));
	for (uint32_t next = 0; next < searcher->count && expanded < job->width;)
	{
		uint32_t node = vamana_key_node(searcher->list[next]);
		uint32_t changed;

		searcher->list[next] -= VAMANA_FRESH;
		found[expanded++] = node * 2;
		changed = meet(searcher, vamana_edges(graph, node), graph->degree, room);
		next = VAMANA_MIN(next, changed);
		while (next < searcher->count && !(searcher->list[next] & VAMANA_FRESH))
			next++;
	}
	return expanded;
}

void
vamana_cpu_search(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaSearch *job = context;
	const uint32_t entry = 0;
	Searcher searcher = {.job = job, .measure = vamana_measure_for(job->working.type)};

	(void) thread;
	for (size_t item = begin; item < end; item++)
	{
		uint32_t *found = job->found + item * job->width;
		uint32_t expanded = 0;

		searcher.node = job->nodes[item];
		searcher.count = 0;
		memset(searcher.seen, 0xFF, sizeof(searcher.seen));
		meet(&searcher, &entry, 1, 1);
		for (uint32_t level = job->graph_count; level-- > 0;)
			expanded = search_graph(&searcher, level, found);
		if (job->nearest)
			job->nearest[item] = searcher.list[0] | VAMANA_FRESH;
		memset(found + expanded, 0xFF, (job->width - expanded) * sizeof(uint32_t));
	}
}

typedef enum Verdict
{
	TAKEN,
	HIDDEN, /* with the factor 1 */
	DROPPED /* with alpha too */
} Verdict;

typedef struct Pruner
{
	const VamanaPrune *job;
	VamanaMeasure *measure;
	uint32_t count;
	uint64_t keys[VAMANA_MAX_CANDIDATES];
	uint8_t verdicts[VAMANA_MAX_CANDIDATES];
	uint8_t passed[VAMANA_MAX_CANDIDATES]; /* edges of the first sweep that alpha lets it by */
	uint8_t nearer[VAMANA_MAX_CANDIDATES]; /* edges of the first sweep that are nearer */
	uint32_t taken[VAMANA_MAX_DEGREE];
	uint32_t taken_count;
} Pruner;

/* Measure and sort a node's edges and candidates. */
static void
gather(Pruner *pruner, size_t item)
{
	const VamanaPrune *job = pruner->job;
	uint32_t node = job->nodes[item];
	const uint32_t *candidates = job->candidates + item * job->width;
	uint32_t edge_count = vamana_edge_count(&job->graph, node);
	uint32_t count = edge_count;
	uint32_t nodes[VAMANA_MAX_CANDIDATES];
	float distances[VAMANA_MAX_CANDIDATES];

	memcpy(nodes, vamana_edges(&job->graph, node), count * sizeof(uint32_t));
	for (uint32_t i = 0; i < job->width; i++)
		if (candidates[i] != VAMANA_NONE && candidates[i] / 2 != node)
			nodes[count++] = candidates[i] / 2;
	for (uint32_t i = 0; i < count; i++)
		prefetch_row(&job->working, nodes[i]);
	pruner->measure(&job->working, node, nodes, count, distances);
	pruner->count = 0;
	for (uint32_t i = 0; i < count; i++)
		insert_key(pruner->keys, &pruner->count, count, vamana_key(distances[i], nodes[i]));
}

/* Judge a candidate by the edges taken[*first, end), until one hides it; *first moves past those.
 */
static inline Verdict
judge(const Pruner *pruner, uint64_t key, float factor, uint32_t *first, uint32_t end)
{
	float direct = vamana_key_distance(key);
	float between[EDGES_AT_ONCE];

	while (*first < end)
	{
		uint32_t count = VAMANA_MIN(end - *first, EDGES_AT_ONCE);
		float least = FLT_MAX;

		pruner->measure(&pruner->job->working, vamana_key_node(key), pruner->taken + *first, count,
						between);
		*first += count;
		for (uint32_t i = 0; i < count; i++)
			least = VAMANA_MIN(least, between[i]);
		if (vamana_hides(factor, least, direct))
			return vamana_hides(pruner->job->alpha, least, direct) ? DROPPED : HIDDEN;
	}
	return TAKEN;
}

static inline void
record_verdict(Pruner *pruner, uint32_t i, Verdict verdict)
{
	pruner->verdicts[i] = verdict;
	if (verdict == TAKEN)
		pruner->taken[pruner->taken_count++] = vamana_key_node(pruner->keys[i]);
}

static void
sweep(Pruner *pruner)
{
	uint32_t degree = pruner->job->graph.degree;
	float alpha = pruner->job->alpha;
	uint32_t first_sweep;

	memset(pruner->verdicts, DROPPED, pruner->count);
	pruner->taken_count = 0;
	for (uint32_t i = 0; i < pruner->count && pruner->taken_count < degree; i++)
	{
		uint32_t passed = 0;

		pruner->nearer[i] = pruner->taken_count;
		record_verdict(pruner, i, judge(pruner, pruner->keys[i], 1, &passed, pruner->taken_count));
		pruner->passed[i] = passed;
	}
	first_sweep = pruner->taken_count;
	for (uint32_t i = 0; i < pruner->count && pruner->taken_count < degree; i++)
		if (pruner->verdicts[i] == HIDDEN)
		{
			uint32_t passed = pruner->passed[i];
			uint32_t second = first_sweep;

			if (judge(pruner, pruner->keys[i], alpha, &passed, pruner->nearer[i]) == TAKEN)
				record_verdict(pruner, i,
							   judge(pruner, pruner->keys[i], alpha, &second, pruner->taken_count));
		}
}

void
vamana_cpu_prune(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaPrune *job = context;
	Pruner pruner = {.job = job, .measure = vamana_measure_for(job->working.type)};

	(void) thread;
	for (size_t item = begin; item < end; item++)
	{
		uint32_t node = job->nodes[item];
		uint32_t *edges = vamana_edges(&job->graph, node);
		uint32_t count = 0;

		gather(&pruner, item);
		if (pruner.count > job->graph.degree)
			sweep(&pruner);
		else
			memset(pruner.verdicts, TAKEN, pruner.count);
		memset(edges, 0xFF, job->graph.degree * sizeof(uint32_t));
		for (uint32_t i = 0; i < pruner.count; i++)
		{
			uint64_t key = pruner.keys[i];

			if (pruner.verdicts[i] != TAKEN)
				continue;
			edges[count++] = vamana_key_node(key);
			if (job->inboxes)
				vamana_offer(job->inboxes, vamana_key_node(key),
							 vamana_key(vamana_key_distance(key), node));
		}
	}
}

void
vamana_cpu_encode(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaEncode *job = context;
	float scratch[VAMANA_MAX_DIMS];

	(void) thread;
	for (size_t item = begin; item < end; item++)
	{
		VamanaNode *node = vamana_record(job, item);
		const uint32_t *slots = vamana_record_slots(job, item);
		const float *point = vamana_point(&job->points, slots[0]);

		vamana_encode(job->rotation, point, vamana_centre(job, node->code.centre), scratch,
					  &node->code);
		for (uint32_t i = 0; job->layout.edge_bits > 0 && i < node->edge_count; i++)
		{
			const float *target = vamana_point(&job->points, slots[1 + i]);
			double unit = vamana_rotated_difference(job->rotation, target, point, scratch);

			vamana_encode_edge(&job->layout, scratch, unit, job->points.tags[slots[1 + i]].length,
							   vamana_node_edge_code(&job->layout, node, i));
		}
	}
}
