/*
 * A *job* makes one segment of the nodes of a run of generations: pending nodes, whole segments, or
 * both.  The files of its steps share this header.
 */
#ifndef VAMANA_LINK_JOB_H
#define VAMANA_LINK_JOB_H

#include "link/linker.h"

/* A live vertex or router of a job. */
typedef struct VamanaMember
{
	uint64 code_hash;
	uint64 digest; /* 0 if it is not known */
	uint32 node;
	uint32 next;  /* as in its record */
	uint32 above; /* the place of the router above it, or VAMANA_NONE */
	uint32 equal; /* the vertex whose duplicate it is to become, or VAMANA_NONE */

	/*
	 * A linked vertex that is to become its duplicate, or VAMANA_NONE.  Until then it has an edge
	 * to that vertex, in place of the displaced one if its list is full.
	 */
	uint32 joiner;
	uint32 displaced;
	float radius;
	uint8 level;
	uint8 source; /* 0 if it is pending, or else its segment in the job, counted from 1 */
	bool is_unlinked : 1;
	bool is_at_origin : 1;
	bool is_kept : 1;	 /* it has a place in the new graph */
	bool is_coarse : 1;	 /* its code should be made again, from the table */
	bool is_exact : 1;	 /* the engine has its point from the table */
	bool is_recoded : 1; /* it takes the engine's code */
} VamanaMember;

typedef struct VamanaJob
{
	VamanaLinker *linker;
	VamanaIndex *index;

	/* It takes the generations after one, and up to another. */
	uint32 after;
	uint32 last;
	uint32 linked_generation; /* at its start */
	uint32 segment_count;
	VamanaSegment segments[VAMANA_MAX_SEGMENTS];

	/* By level, then by source, and then by number. */
	VamanaMember *members;
	uint32 member_count;
	uint32 vertex_count;
	VamanaIdSet centres; /* those that the members use */

	/* The places of the kept members, level after level, and each in the order of its vertices. */
	uint32 *kept;
	uint32 level_starts[VAMANA_MAX_LEVEL + 2];

	struct VamanaTable *table; /* NULL while it is closed */
	bool avoids_table;
} VamanaJob;

static inline uint32
vamana_kept_vertices(const VamanaJob *job)
{
	return job->level_starts[1];
}

/* job.c: set up a job of the metapage's segments from `first` to before `end`, and up to a
 * generation. */
extern void vamana_job_init(VamanaJob *job, VamanaIndex *index, uint32 first, uint32 end,
							uint32 last);

/* Note in the metapage that the job's segments are about to get edges to each other's nodes. */
extern void vamana_job_claim(VamanaJob *job);

/*
 * Do the job through the engine.  The new segment is left claimed if that is asked for.  Returns
 * false if the engine failed, and then the graphs are still fit to search.
 */
extern bool vamana_job_rebuild(VamanaJob *job, bool stays_claimed);

/* Do the job in this process, by linking nodes one by one into the graph of its first segment. */
extern void vamana_job_extend(VamanaJob *job);

/* members.c: list the members, less those of the first segment if it is to be extended. */
extern void vamana_members_collect(VamanaJob *job, bool extends);

/* Keep each vertex that is not to become a duplicate, and the routers above it. */
extern void vamana_members_keep(VamanaJob *job);

/* duplicates.c: find the vertices that equal another, and later put them in its duplicate list. */
extern void vamana_find_duplicates(VamanaJob *job);

/* Only its equal may have an edge to the member.  Returns false if that has died. */
extern bool vamana_join_duplicate(VamanaJob *job, const VamanaMember *member);

/*
 * table.c: read a vertex's exact point from the table.  Returns false if it has no live row, if
 * its duplicates may have other points, or if the index's expression might fail.
 */
extern bool vamana_table_point(VamanaJob *job, uint32 vertex, float *point);

/* Release the table, and stop acting as its owner. */
extern void vamana_table_close(VamanaJob *job);

/* rebuild.c: give the kept members the engine's edges.  Returns false if the engine failed. */
extern bool vamana_rebuild_graph(VamanaJob *job, VamanaEntry *entry);

#endif
