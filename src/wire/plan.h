/*
 * What a build is asked for, and what it reports.  These cross between backend and engine as they
 * are, so they hold no pointers.
 */
#ifndef VAMANA_WIRE_PLAN_H
#define VAMANA_WIRE_PLAN_H

#include "core/node.h"

typedef enum VamanaDeviceKind
{
	VAMANA_DEVICE_CPU,
	VAMANA_DEVICE_GPU
} VamanaDeviceKind;

/* The type of the copy of the points that a build compares.  Each is twice as wide as the last. */
typedef enum VamanaWorkingType
{
	VAMANA_WORKING_AUTO, /* bytes, and a wider type for the vertices that they blur */
	VAMANA_WORKING_BYTE, /* exact for int8 and uint8 values */
	VAMANA_WORKING_HALF,
	VAMANA_WORKING_FLOAT
} VamanaWorkingType;

/* The graph that the Vamana pass starts from.  The last two serve to measure nn-descent's worth. */
typedef enum VamanaStart
{
	VAMANA_START_DESCENT,
	VAMANA_START_LEAVES, /* no nn-descent */
	VAMANA_START_HASHED	 /* nor the leaves' neighbours */
} VamanaStart;

typedef struct VamanaBuildPlan
{
	VamanaLayout layout;
	uint64_t expected_rows;	   /* a guess, which may be far out either way */
	uint64_t gpu_memory_limit; /* bytes; 0 is whatever is free */
	uint64_t host_memory;	   /* bytes for the arrays on the CPU; 0 is no limit */
	uint32_t device;		   /* a VamanaDeviceKind */
	uint32_t gpu_id;
	uint32_t threads;
	uint32_t list_size;	   /* 1 to VAMANA_MAX_BUILD_LIST; may be below the degree */
	float alpha;		   /* 1 to 2; scales squared distances */
	float passes;		   /* 0 to 8 */
	uint32_t working_type; /* a VamanaWorkingType */
	uint32_t start;		   /* a VamanaStart */

	/*
	 * Whether the rows are an index's vertices.  Each then stays a vertex, and has the routers that
	 * its tag asks for.  Every level is numbered in the order of the tags' rows.
	 */
	uint64_t keeps_vertices;
} VamanaBuildPlan;

VAMANA_INLINE uint64_t
vamana_host_memory(const VamanaBuildPlan *plan)
{
	return plan->host_memory > 0 ? plan->host_memory : INT64_MAX;
}

/* More points in a sample would bring their mean less than a thousandth nearer to the rows. */
#define VAMANA_SAMPLE_POINTS 1024

/* A row is sent to a build as its point and then its filter bytes: this many floats in all. */
VAMANA_INLINE uint32_t
vamana_row_floats(const VamanaLayout *layout)
{
	return vamana_point_floats(layout) + layout->filter_bytes / sizeof(float);
}

VAMANA_INLINE char *
vamana_row_filters(const VamanaLayout *layout, const float *point)
{
	return (char *) (point + vamana_point_floats(layout));
}

/* The row's name and length, which go with each point that is sent to a build. */
typedef struct VamanaRowTag
{
	uint64_t row;
	float length;
	uint32_t top_level; /* see keeps_vertices */
} VamanaRowTag;

typedef enum VamanaPhase
{
	VAMANA_PHASE_PREPARE, /* duplicates, levels and the working copy */
	VAMANA_PHASE_START_GRAPH,
	VAMANA_PHASE_DESCENT,
	VAMANA_PHASE_VAMANA,
	VAMANA_PHASE_PRECISE, /* edges and centres from exact points, where codes are too coarse */
	VAMANA_PHASE_REPAIR,
	VAMANA_PHASE_ARRANGE,
	VAMANA_PHASE_COUNT
} VamanaPhase;

typedef struct VamanaBuildSummary
{
	uint32_t wanted;  /* rows whose exact points the build waits for; if any, the rest is unset */
	uint32_t nodes;	  /* a vertex or a duplicate for each row, and the routers */
	uint32_t centres; /* 0 for an exact layout */
	uint32_t entry;	  /* a node of the highest level */
	uint32_t entry_level;
	uint32_t working_type; /* the one that was used */
	uint32_t shards;	   /* the parts that went to the GPU one by one; 0 if all stayed there */
	uint32_t windows;	   /* the parts in which the start graph was made; 0 if it was made whole */
	uint32_t precise;	   /* the vertices that were linked again from their exact points */
	uint32_t precise_type; /* and their working type */
	uint32_t gpu_megabytes; /* the most that the build held at once */
	uint32_t sketched;		/* whether searches went by a sketch of the working copy */
	float seconds[VAMANA_PHASE_COUNT];
} VamanaBuildSummary;

#endif
