/*
 * One index build, on either device: points go in, and finished node records come out.
 *
 * Call open, sample, add any number of times, run, then centres and nodes in any order.  If run
 * wants points, give them and run again.  After a call has failed, only close may follow.
 */
#ifndef VAMANA_ENGINE_GRAPH_BUILDER_H
#define VAMANA_ENGINE_GRAPH_BUILDER_H

#include "core/fault.h"
#include "wire/plan.h"

typedef struct VamanaBuilder VamanaBuilder;

/* A callback for progress, made on the thread that runs the build.  fraction is of that phase. */
typedef struct VamanaProgress
{
	void (*report)(void *context, VamanaPhase phase, double fraction);
	void *context;
} VamanaProgress;

/*
 * Make the device ready.  scratch_fd is an empty file, for what is not kept in memory;
 * it stays the caller's.  Returns NULL on failure.
 */
extern VamanaBuilder *vamana_builder_open(const VamanaBuildPlan *plan, int scratch_fd,
										  VamanaFault *fault);

/* The most rows, all different, for which the scratch file can grow large enough. */
extern uint32_t vamana_builder_most_rows(const VamanaBuilder *builder);

/* Speed up copies to and from memory that outlives the builder and will be passed to it often. */
extern void vamana_builder_pin(VamanaBuilder *builder, void *memory, size_t bytes);

/*
 * Take a sample of the points, laid out as for add, whose mean every row is coded from.  Without a
 * sample the first rows to be added serve.  Fails if the scratch file cannot take the codes of
 * least_rows.
 */
extern bool vamana_builder_sample(VamanaBuilder *builder, const float *points, uint32_t count,
								  uint32_t least_rows, VamanaFault *fault);

/*
 * Code points [count][vamana_row_floats()] (see core/space.h), whose memory the caller may reuse on
 * return.  The order in which rows arrive does not change the result.
 */
extern bool vamana_builder_add(VamanaBuilder *builder, const float *points,
							   const VamanaRowTag *tags, uint32_t count, VamanaFault *fault);

/* Build the graph of one row or more, or as much of it as can be built without exact points. */
extern bool vamana_builder_run(VamanaBuilder *builder, const VamanaProgress *progress,
							   VamanaBuildSummary *summary, VamanaFault *fault);

/* Write the tags of some of the rows that are wanted, which are numbered from 0. */
extern bool vamana_builder_wanted(VamanaBuilder *builder, uint32_t first, uint32_t count,
								  VamanaRowTag *tags, VamanaFault *fault);

/* Take those rows' points.  A row whose point is not the one that was added keeps its code and
 * edges. */
extern bool vamana_builder_give(VamanaBuilder *builder, uint32_t first, uint32_t count,
								const float *points, VamanaFault *fault);

/* Write centres [count][dims]. */
extern bool vamana_builder_centres(VamanaBuilder *builder, uint32_t first, uint32_t count,
								   float *centres, VamanaFault *fault);

/*
 * Write count records of vamana_node_size() bytes, with unused edges zeroed.  Nodes and centres
 * are numbered from 0.
 */
extern bool vamana_builder_nodes(VamanaBuilder *builder, uint32_t first, uint32_t count,
								 void *nodes, VamanaFault *fault);

extern void vamana_builder_close(VamanaBuilder *builder);

#endif
