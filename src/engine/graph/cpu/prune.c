/*
 * Vamana's RobustPrune on the CPU: gather a node's candidates, sort them by distance, and take each
 * that no nearer edge occludes.  VamanaPrune gives the contract.
 */
#include "engine/graph/cpu/cpu.h"

/* Keys are ranked this many at a time, which fills the vector registers. */
#define RANKED_AT_ONCE 16

/* The state of one node's prune, in a thread's spare scratch. */
typedef struct Pruner
{
	/* The candidates, nearest first */
	uint32_t nodes[VAMANA_MAX_CANDIDATES + 1];
	float direct[VAMANA_MAX_CANDIDATES + 1];
	float least[VAMANA_MAX_CANDIDATES]; /* from any nearer one that was taken */
	bool taken[VAMANA_MAX_CANDIDATES];
	uint32_t count;

	/* The candidates that may yet be taken */
	uint32_t open_places[VAMANA_MAX_CANDIDATES];
	uint32_t open_nodes[VAMANA_MAX_CANDIDATES];

	bool all_pairs;			 /* whether every pair is measured, by a table */
	uint32_t measured_bands; /* a bit for each band of `between` that is filled in */
	_Alignas(VAMANA_CACHE_LINE) float between[VAMANA_MAX_CANDIDATES * VAMANA_MAX_CANDIDATES];
} Pruner;

_Static_assert(sizeof(Pruner) <= VAMANA_SPARE_BYTES, "a pruner fits a thread's scratch");

/* List and measure a node's edges and candidates. */
static inline void
gather(const VamanaPrune *job, const VamanaTable *table, Pruner *pruner, size_t item)
{
	uint32_t node = job->nodes[item];
	const uint32_t *candidates = job->candidates + item * job->width;
	uint32_t count = vamana_edge_count(&job->graph, node);

	memcpy(pruner->nodes, vamana_edges(&job->graph, node), count * sizeof(uint32_t));
	for (uint32_t i = 0; i < job->width; i++)
	{
		pruner->nodes[count] = candidates[i] / 2;
		count += (candidates[i] != VAMANA_NONE) & (candidates[i] / 2 != node);
	}
	for (uint32_t i = 0; i < count; i++)
		vamana_prefetch_row(&job->working, pruner->nodes[i]);
	table->measure(&job->working, node, pruner->nodes, count, pruner->direct);
	pruner->count = count;
}

/*
 * Sort the candidates by distance, and drop repeats.  Each is ranked by counting the lesser keys,
 * which takes no branch and gives repeats the same place.
 */
static inline void
sort(Pruner *pruner)
{
	int64_t keys[VAMANA_MAX_CANDIDATES + RANKED_AT_ONCE];
	uint64_t sorted[VAMANA_MAX_CANDIDATES + 1];
	uint32_t count = pruner->count;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++)
		keys[i] = (int64_t) vamana_key(pruner->direct[i], pruner->nodes[i]);
	for (size_t i = 0; i < RANKED_AT_ONCE; i++)
		keys[count + i] = INT64_MAX;
	memset(sorted, 0, count * sizeof(uint64_t));
	for (size_t first = 0; first < count; first += RANKED_AT_ONCE)
	{
		int64_t ranks[RANKED_AT_ONCE] = {0};

		for (size_t j = 0; j < count; j++)
#pragma omp simd
			for (size_t i = 0; i < RANKED_AT_ONCE; i++)
				ranks[i] += keys[j] < keys[first + i];
		for (size_t i = 0; i < RANKED_AT_ONCE; i++)
			sorted[ranks[i]] = keys[first + i];
	}
	for (uint32_t i = 0; i < count; i++)
	{
		pruner->nodes[kept] = vamana_key_node(sorted[i]);
		pruner->direct[kept] = vamana_key_distance(sorted[i]);
		kept += sorted[i] != 0;
	}
	pruner->count = kept;
}

/* The ith candidate was taken: lower each later one's `least` to its distance from the ith. */
static inline void
cover_by_table(VamanaTable *table, Pruner *pruner, uint32_t i)
{
	uint32_t first = i - i % VAMANA_BAND;
	const float *between = pruner->between + (size_t) i * table->pitch;

	if (!(pruner->measured_bands >> i / VAMANA_BAND & 1))
		vamana_table_measure_onward(table, first, VAMANA_MIN(pruner->count - first, VAMANA_BAND),
									pruner->between + (size_t) first * table->pitch);
	pruner->measured_bands |= 1U << i / VAMANA_BAND;
	for (; first < table->pitch; first += VAMANA_BAND)
#pragma omp simd
		for (int j = 0; j < VAMANA_BAND; j++)
		{
			size_t place = first + (size_t) j;
			float distance = (int) first + j > (int) i ? between[place] : FLT_MAX;

			pruner->least[place] = VAMANA_MIN(pruner->least[place], distance);
		}
}

/* Do what cover_by_table() does, but measure only the candidates that may yet be taken. */
static inline void
cover_by_rows(const VamanaTable *table, Pruner *pruner, uint32_t i, float alpha)
{
	uint32_t *places = pruner->open_places;
	uint32_t *nodes = pruner->open_nodes;
	uint32_t count = 0;

	for (uint32_t j = i + 1; j < pruner->count; j++)
	{
		places[count] = j;
		nodes[count] = pruner->nodes[j];
		count += !pruner->taken[j] & !vamana_occludes(alpha, pruner->least[j], pruner->direct[j]);
	}
	table->measure(table->working, pruner->nodes[i], nodes, count, pruner->between);
	for (uint32_t j = 0; j < count; j++)
		pruner->least[places[j]] = VAMANA_MIN(pruner->least[places[j]], pruner->between[j]);
}

static inline void
choose_edges(const VamanaPrune *job, VamanaTable *table, Pruner *pruner)
{
	uint32_t wanted = job->graph.degree;

	for (uint32_t i = 0; i < pruner->count; i++)
		pruner->least[i] = FLT_MAX;
	pruner->measured_bands = 0;
	if (pruner->all_pairs)
		vamana_table_set_columns(table, pruner->nodes, pruner->count);
	for (int round = 0; round < 2; round++)
		for (uint32_t i = 0; i < pruner->count; i++)
		{
			if (pruner->taken[i] |
				vamana_occludes(round == 0 ? 1 : job->alpha, pruner->least[i], pruner->direct[i]))
				continue;
			pruner->taken[i] = true;
			if (--wanted == 0)
				return;
			if (pruner->all_pairs)
				cover_by_table(table, pruner, i);
			else
				cover_by_rows(table, pruner, i, job->alpha);
		}
}

static inline void
write_edges_taken(const VamanaPrune *job, Pruner *pruner, uint32_t node)
{
	uint32_t *edges = vamana_edges(&job->graph, node);
	uint32_t count = 0;

	for (uint32_t i = 0; i < pruner->count; i++)
	{
		pruner->nodes[count] = pruner->nodes[i];
		pruner->direct[count] = pruner->direct[i];
		count += pruner->taken[i];
	}
	for (uint32_t i = 0; i < job->graph.degree; i++)
		edges[i] = i < count ? pruner->nodes[i] : VAMANA_NONE;
}

VAMANA_WIDELY_VECTORISED void
vamana_cpu_prune(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaCpuWork *work = context;
	const VamanaPrune job = *(const VamanaPrune *) work->job;
	VamanaTable table;
	Pruner *pruner;

	vamana_table_open(&table, &job.working, work, thread);
	pruner = table.spare;
	pruner->all_pairs = job.working.type == VAMANA_WORKING_BYTE &&
						job.working.stride <= work->method.all_pairs_stride;
	for (size_t item = begin; item < end; item++)
	{
		if (job.nodes[item] == VAMANA_NONE)
			continue;
		if (item + 1 < end && job.nodes[item + 1] != VAMANA_NONE)
			__builtin_prefetch(vamana_edges(&job.graph, job.nodes[item + 1]));
		gather(&job, &table, pruner, item);
		sort(pruner);
		memset(pruner->taken, pruner->count <= job.graph.degree, pruner->count);
		if (pruner->count > job.graph.degree)
			choose_edges(&job, &table, pruner);
		write_edges_taken(&job, pruner, job.nodes[item]);
	}
}
