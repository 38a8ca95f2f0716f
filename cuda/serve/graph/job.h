/*
 * The search of a resident graph is one source for both devices.  A warp searches for one query,
 * and on the CPU a single lane does.  All lanes take the same branches, unless a comment says
 * otherwise.  This file has what they are given, and how they exchange values.
 */
#ifndef VAMANA_SERVE_GRAPH_JOB_H
#define VAMANA_SERVE_GRAPH_JOB_H

#include "core/store.h"
#include "device/lanes.h"
#include "vamana_graph_search.h"

#ifdef __CUDA_ARCH__
#define OUT_OF_LINE static __device__ __noinline__
#define UNROLLED _Pragma("unroll")
#define lanes_sync() __syncwarp()
#define lanes_ballot(holds) __ballot_sync(FULL_WARP, holds)
#define lane_value(value, lane) __shfl_sync(FULL_WARP, value, lane)
#define lowest_lane(mask) (uint32_t)(__ffs(mask) - 1)
#define set_bits(word, bits) atomicOr(word, bits)
#define fill_if_none(place, value) atomicCAS(place, VAMANA_NONE, value)
#define fetch_soon(address) asm volatile("prefetch.global.L2 [%0];" ::"l"(address))
#else
#define OUT_OF_LINE VAMANA_INLINE
#define UNROLLED
#define lanes_sync() ((void) 0)
#define lanes_ballot(holds) ((uint32_t) (holds))
#define lane_value(value, lane) ((void) (lane), (value))
#define lowest_lane(mask) 0U
#define set_bits(word, bits) (*(word) |= (bits))
#define fill_if_none(place, value) __sync_val_compare_and_swap(place, VAMANA_NONE, value)
#define fetch_soon(address) __builtin_prefetch(address)
#endif

#define IN_LINE VAMANA_INLINE __attribute__((always_inline))

/* In this loop, lanes part ways. */
#define FOR_LANES(i, count) for (uint32_t i = VAMANA_LANE; (i) < (count); (i) += VAMANA_LANES)

/* Store a value that all lanes have, after they have read the old one and before they go on. */
#define STORE_ONCE(place, value) \
	do \
	{ \
		lanes_sync(); \
		if (VAMANA_LANE == 0) \
			(place) = (value); \
		lanes_sync(); \
	} while (0)

IN_LINE uint64_t
lanes_least(uint64_t value)
{
	UNROLLED
	for (uint32_t apart = VAMANA_LANES / 2; apart > 0; apart /= 2)
	{
		uint64_t other = lane_value(value, VAMANA_LANE ^ apart);

		value = VAMANA_MIN(value, other);
	}
	return value;
}

/* How many lanes of a ballot come before the caller's. */
IN_LINE uint32_t
lanes_before(uint32_t ballot)
{
	return vamana_count_ones(ballot & ((1U << VAMANA_LANE) - 1));
}

/* Bits that order as the float does. */
IN_LINE uint32_t
ordered_bits(float value)
{
	uint32_t bits = vamana_float_bits(value);

	return bits >> 31 ? ~bits : bits | 1U << 31;
}

IN_LINE float
ordered_float(uint32_t bits)
{
	return vamana_bits_float(bits >> 31 ? bits & ~(1U << 31) : ~bits);
}

/* A point whose distances to codes are estimated. */
typedef struct Probe
{
	float *point;	   /* in the centres' terms */
	float *difference; /* s: the point less `centre` */
	uint32_t centre;
	float squared; /* |s|^2 */
	float sum;	   /* of the values of s */
	float excess;  /* of |s|^2, where the point was decoded and so has the code's error */
	float offset;  /* the point's distance from the base */
	float length;
} Probe;

/* An entry of a sorted list. */
typedef struct Listed
{
	float key;
	uint32_t node;
	uint32_t id; /* its place among the candidates, and maybe HAS_ONLY_VOTED */
} Listed;

#define HAS_ONLY_VOTED (1U << 31)
#define LEVELS (VAMANA_MAX_LEVEL + 1)

/* The frontier's nearest candidate is kept for each run of this many. */
#define RUN_LENGTH 32

/* The start of one search's memory. */
typedef struct Scratch
{
	Probe query;
	Probe found; /* a node near the query */
	uint32_t counts[LEVELS];
	uint32_t fresh[VAMANA_MAX_READ];
} Scratch;

/* Where the arrays that follow it begin.  search.h says what they hold. */
typedef struct ScratchLayout
{
	uint32_t probes;
	uint32_t nodes;
	uint32_t distances;
	uint32_t bounds;
	uint32_t waits_on;
	uint32_t firsts;
	uint32_t nearest[LEVELS];
	uint32_t seen;
	uint32_t votes;
	uint32_t answer;
	uint32_t bytes;

	uint32_t runs;
	uint32_t nearest_room[LEVELS];
	uint32_t seen_slots;
	uint32_t vote_words;
} ScratchLayout;

/* A launch.  Its pointers are to the device's memory. */
typedef struct GraphJob
{
	VamanaGraphView graph;
	VamanaGraphPlan plan;
	ScratchLayout scratch;
	uint32_t record_bytes;
	uint32_t code_bytes;
	uint32_t padded;
	uint32_t floats;
	const float *queries;  /* each of vamana_vector_bytes() */
	VamanaGraphRow *lists; /* [query][width] */
} GraphJob;

static inline uint32_t
take_scratch(ScratchLayout *layout, size_t bytes)
{
	uint32_t start = layout->bytes;

	layout->bytes += (uint32_t) VAMANA_DIVIDE_UP(bytes, 128) * 128;
	return start;
}

/* A probe's arrays have this many floats each, which is no fewer than a code has levels. */
VAMANA_INLINE uint32_t
probe_floats(const GraphJob *job)
{
	return VAMANA_DIVIDE_UP(job->floats, 128) * 128;
}

/*
 * Fill in all but a job's graph and pointers.  A search takes some 30 bytes for each estimate.  It
 * expands at most a quarter as many nodes, and fewer on each upper level.
 */
static inline void
graph_job_init(GraphJob *job, const VamanaLayout *layout, const VamanaGraphPlan *plan)
{
	ScratchLayout *scratch = &job->scratch;
	size_t estimates = plan->estimates;

	memset(job, 0, sizeof(*job));
	job->plan = *plan;
	job->record_bytes = vamana_resident_record_bytes(layout);
	job->code_bytes = vamana_code_bytes(layout);
	job->padded = vamana_padded_dims(layout);
	job->floats = vamana_point_floats(layout);

	scratch->runs = VAMANA_DIVIDE_UP(plan->estimates, RUN_LENGTH);
	scratch->seen_slots = 2 * plan->estimates;
	scratch->vote_words = plan->estimates / 2;
	(void) take_scratch(scratch, sizeof(Scratch));
	scratch->probes = take_scratch(scratch, 4 * sizeof(float) * probe_floats(job));
	scratch->nodes = take_scratch(scratch, estimates * sizeof(uint32_t));
	scratch->distances = take_scratch(scratch, estimates * sizeof(float));
	scratch->bounds = take_scratch(scratch, estimates * sizeof(float));
	scratch->waits_on = take_scratch(scratch, estimates);
	scratch->firsts = take_scratch(scratch, sizeof(uint64_t) * LEVELS * scratch->runs);
	for (uint32_t level = 0; level < LEVELS; level++)
	{
		scratch->nearest_room[level] = plan->estimates / 4 >> (level ? level + 1 : 0);
		scratch->nearest[level] =
			take_scratch(scratch, scratch->nearest_room[level] * sizeof(Listed));
	}
	scratch->seen = take_scratch(scratch, scratch->seen_slots * sizeof(uint32_t));
	scratch->votes = take_scratch(scratch, scratch->vote_words * sizeof(uint32_t));
	scratch->answer = take_scratch(scratch, plan->width * sizeof(Listed));
}

/* A node's record, or NULL if the copy has none.  Lanes may ask for different nodes. */
IN_LINE const VamanaNode *
record_of(const GraphJob *job, uint32_t node)
{
	const VamanaGraphView *graph = &job->graph;

	if (node >= graph->meta.slots)
		return NULL;
	return (const VamanaNode *) (uintptr_t) (graph->slabs[node / graph->slab_records] +
											 (size_t) (node % graph->slab_records) *
												 job->record_bytes);
}

IN_LINE const uint32_t *
edges_of(const GraphJob *job, const VamanaNode *record)
{
	return (const uint32_t *) (record + 1) + job->code_bytes / 4;
}

IN_LINE uint32_t
edge_count_of(const GraphJob *job, const VamanaNode *record)
{
	return VAMANA_MIN((uint32_t) record->edge_count, job->graph.meta.layout.degree);
}

#endif
