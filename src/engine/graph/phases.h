/*
 * The builder's state, and the phases that run.c runs in turn.  docs/internals/graph.md describes
 * them.
 */
#ifndef VAMANA_ENGINE_GRAPH_PHASES_H
#define VAMANA_ENGINE_GRAPH_PHASES_H

#include "device/device.h"
#include "engine/graph/builder.h"

/* No more nodes than this are searched for or pruned at once, which bounds their scratch. */
#define VAMANA_MAX_BATCH (1U << 18)

/* The first partition also orders the nodes, so it goes on until a cell would fit a page. */
#define VAMANA_PAGE_CELL 16

/* So few blurred vertices need no more precision: a search's list holds them all. */
#define VAMANA_FEW_BLURRED (VAMANA_NEAR / 2)

/* A dimension's median is taken over this many points. */
#define VAMANA_MEDIAN_SAMPLES 31

/* A build.  A shard, a window and the members' graph are each linked by one of their own. */
struct VamanaBuilder
{
	VamanaBuildPlan plan;
	VamanaDevice *device;
	VamanaDevice *shard_device; /* the GPU, if the build outgrew it and moved to the CPU */
	void *staging;				/* on the host, and pinned by the shard device */
	int scratch_fd;
	float *mean; /* the first centre, on the host; NULL until the sample has come */
	uint32_t rows;

	VamanaArrival arrival;
	uint8_t *arrived; /* the rows of its codes */
	uint32_t arrival_room;

	VamanaVertices vertices;
	VamanaSource source;
	VamanaConversion conversion;
	bool widens; /* whether a working copy that blurs many vertices gives way to a wider one */
	VamanaLevel levels[VAMANA_MAX_LEVEL + 2];
	uint32_t level_count;
	VamanaPrecise precise;
	uint32_t wanted;	 /* vertices, in precise */
	VamanaEncode recode; /* if any is wanted, this has all the centres */
	VamanaCentres centres;
	uint32_t most_centres;
	VamanaEmit emit;

	const VamanaProgress *progress;
	VamanaBuildSummary summary;
	VamanaPhase phase;
	double phase_start;
};

/*
 * Report progress within a phase, but only for level 0: the routers are a small part of the work.
 */
extern void vamana_report(VamanaBuilder *builder, uint32_t level, double fraction);

/* Insert value into the sorted values[0, count). */
static inline void
vamana_insert_sorted(double *values, uint32_t count, double value)
{
	for (; count > 0 && values[count - 1] > value; count--)
		values[count] = values[count - 1];
	values[count] = value;
}

/* mean.c: the first centre, which the caller frees; or NULL for want of memory. */
extern float *vamana_sample_mean(const VamanaLayout *layout, const float *points, uint32_t count);

/* Each dimension's median over up to VAMANA_MEDIAN_SAMPLES points.  No wild row moves it far. */
extern void vamana_find_medians(const float *const *points, uint32_t count, uint32_t dims,
								float *medians);

/* codes.c: begin an encode that has the first centre, and room for more. */
extern VamanaEncode vamana_open_encode(VamanaBuilder *builder, uint32_t most_centres);
extern void vamana_store_rows(VamanaBuilder *builder, const float *points, const VamanaRowTag *tags,
							  uint32_t count);

/* run.c: run the phases until the summary wants points, or from there to the end. */
extern void vamana_run_phases(VamanaBuilder *builder);
extern void vamana_allocate_levels(VamanaBuilder *builder);
extern void vamana_link_routers(VamanaBuilder *builder);

/* Link every level, in the narrowest working type that will do. */
extern VamanaNear vamana_make_graphs(VamanaBuilder *builder);

/* Link every level, from a working copy.  Returns false, early, if that should be wider. */
extern bool vamana_link_levels(VamanaBuilder *builder, VamanaNear *near);

/* memory.c: the least that a GPU must have to build so many rows with no shards. */
extern uint64_t vamana_least_memory(const VamanaBuildPlan *plan, uint64_t rows);

/* The least that the scratch file grows to, on the builder's device. */
extern uint64_t vamana_least_file_bytes(const VamanaBuilder *builder, uint64_t rows,
										uint64_t vertices);

/* About the most that a device holds to link a shard of so many vertices. */
extern uint64_t vamana_graph_memory(const VamanaBuildPlan *plan, uint64_t vertices,
									VamanaWorkingType type);

/* The part of that which the phases allocate, and the part of that which they keep changing. */
extern uint64_t vamana_graph_array_bytes(const VamanaBuildPlan *plan, uint64_t vertices,
										 VamanaWorkingType type);
extern uint64_t vamana_changing_bytes(const VamanaBuildPlan *plan, uint64_t vertices);

/* What the device has room for now.  A window of all the vertices is none. */
extern uint32_t vamana_window_size(const VamanaBuilder *builder);
extern uint32_t vamana_inbox_count(const VamanaBuilder *builder, uint32_t nodes);
extern bool vamana_has_room_for_copy(const VamanaBuilder *builder, uint64_t stride);

/*
 * windows.c: make level 0's first edges, and mark the imprecise vertices.  *whole gets no groups.
 * Returns false, early, if the working copy should be wider.
 */
extern bool vamana_start_in_windows(VamanaBuilder *builder, uint32_t size, VamanaNear *whole);

/* shards.c: move the stored rows from the GPU to the CPU, keep the GPU for shards, and begin again.
 */
extern void vamana_move_to_host(VamanaBuilder *builder);

/* Do vamana_link_levels() a shard at a time.  *near gets no inboxes. */
extern bool vamana_link_in_shards(VamanaBuilder *builder, VamanaNear *near);

/* staging.c: allocate the pinned buffer, before any copy between the host and the shard device. */
extern void vamana_open_staging(VamanaBuilder *builder);

/* Whether neither the host nor the shard device has failed.  Passes a fault on to the host. */
extern bool vamana_both_are_sound(VamanaBuilder *builder);

/* Give a window or a shard, which has its size and its device, these vertices' working rows. */
extern void vamana_copy_working_rows(VamanaBuilder *builder, const uint32_t *vertices,
									 VamanaBuilder *part);

/* Copy the given vertices' items of a host array to a new array on the shard device. */
extern void *vamana_upload(VamanaBuilder *builder, const void *items, size_t size,
						   const uint32_t *vertices, uint32_t count);
extern void vamana_download(VamanaBuilder *builder, uint32_t *to, const uint32_t *from,
							size_t count);

/* vertices.c: fill in vertices, level_count, and the size of each level's graph. */
extern void vamana_find_vertices(VamanaBuilder *builder);

/* working.c */
extern VamanaWorkingType vamana_first_working_type(const VamanaBuilder *builder);
extern uint32_t vamana_working_stride(const VamanaLayout *layout, VamanaWorkingType type);
extern void vamana_make_working_copy(VamanaBuilder *builder, VamanaWorkingType type);
extern bool vamana_working_copy_will_do(VamanaBuilder *builder, const VamanaNear *near);

/* Allocate another copy, which is not in log-polar coordinates. */
extern VamanaWorking vamana_make_plain_copy(VamanaBuilder *builder);

/* The bytes in a row of the sketch, or 0 if rows of this type and width get no sketch. */
extern uint32_t vamana_sketch_stride(const VamanaLayout *layout, VamanaWorkingType type);

/* Allocate a sketch, and return it if it is precise enough.  Otherwise return the working copy. */
extern VamanaWorking vamana_make_sketch(VamanaBuilder *builder, const VamanaNear *near);

/*
 * near.c: partition nodes into cells.  With equal or very uneven data, some may exceed the limit.
 */
extern void vamana_partition(VamanaDevice *device, VamanaSplit *split);

/*
 * The first orders a level and joins its leaves.  The second runs nn-descent, fills the groups, and
 * releases the inboxes.
 */
extern VamanaNear vamana_join_leaves(VamanaBuilder *builder, uint32_t level);
extern void vamana_descend(VamanaBuilder *builder, uint32_t level, VamanaNear *near);

/* link.c: a level's first edges are a few at random, to which a prune adds the nodes' neighbours.
 */
extern void vamana_hash_edges(VamanaBuilder *builder, uint32_t level);
extern void vamana_prune_neighbours(VamanaBuilder *builder, uint32_t level, const VamanaNear *near);

/* Finish a level's edges, once those of the levels above are made. */
extern void vamana_link(VamanaBuilder *builder, uint32_t level, const VamanaNear *near);

/* After log-polar coordinates, link the vertices that a search by plain distances does not find. */
extern void vamana_link_plainly_lost(VamanaBuilder *builder);
extern uint32_t vamana_search_width(const VamanaBuildPlan *plan);

/* longest.c */
extern void vamana_link_to_longest(VamanaBuilder *builder);

/* repair.c */
extern void vamana_repair(VamanaBuilder *builder, uint32_t level);

/* precise.c: these are called in turn.  The second judges the nodes of near's order. */
extern void vamana_open_marks(VamanaBuilder *builder);
extern void vamana_mark_imprecise(VamanaBuilder *builder, const VamanaNear *near);
extern void vamana_list_wanted(VamanaBuilder *builder);
extern void vamana_tag_wanted(VamanaBuilder *builder, uint32_t first, uint32_t count,
							  VamanaRowTag *tags);
extern void vamana_link_precisely(VamanaBuilder *builder);

/* centres.c: these are called in turn.  The second takes the members' k-NN graph. */
extern void vamana_open_centres(VamanaBuilder *builder, const VamanaSource *members);
extern void vamana_choose_centres(VamanaBuilder *builder, const VamanaNear *near);

/* Code the members' rows from their centres.  This allocates nothing. */
extern void vamana_recode_members(VamanaBuilder *builder);

/* emit.c: number the nodes, and get ready to write them. */
extern void vamana_arrange(VamanaBuilder *builder);
extern void vamana_emit_nodes(VamanaBuilder *builder, uint32_t first, uint32_t count, void *nodes);

#endif
