/*
 * Finding a job's nodes, without reading the rest of the index.
 *
 * The directory gives the pages of pending nodes.  Those of a segment are found by following its
 * edges, since the engine leaves every node reachable.  Where that may not hold, or the segment is
 * the oldest and so the largest, every page is read.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "client/progress.h"
#include "link/give_way.h"
#include "link/job.h"
#include "pg/bitmap.h"
#include "storage/centre.h"
#include "storage/pending.h"

/* The pages that were found, of which those in the stack are yet to be followed. */
typedef struct Pages
{
	VamanaBitmap found;
	uint32 *stack;
	uint32 count;
	uint32 capacity;
} Pages;

static inline int
compare_members(const VamanaMember *a, const VamanaMember *b)
{
	if (a->level != b->level)
		return a->level - b->level;
	return a->source != b->source ? a->source - b->source
								  : vamana_compare_nodes(&a->node, &b->node);
}

#define ST_SORT sort_members
#define ST_ELEMENT_TYPE VamanaMember
#define ST_COMPARE compare_members
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Copy a page as far as its nodes' edges, and return how many nodes it has. */
static uint32
copy_page(VamanaIndex *index, BlockNumber block, Page copy)
{
	vamana_give_way();
	return vamana_buffer_copy(index, vamana_page_pin(index, block),
							  vamana_node_size(&index->meta.layout), copy) == VAMANA_NODE_PAGE
			   ? index->nodes_per_page
			   : 0;
}

static void
find_page_of(VamanaJob *job, Pages *pages, uint32 node)
{
	BlockNumber block = vamana_node_block(job->index, node);

	if (node == VAMANA_NONE || block >= pages->found.slots ||
		vamana_bitmap_get(&pages->found, block))
		return;
	vamana_bitmap_put(&pages->found, block, true);
	pages->stack = vamana_reserve(&job->linker->graph->store, pages->stack, &pages->capacity,
								  pages->count + 1, sizeof(uint32));
	pages->stack[pages->count++] = block;
}

static void
follow_edges(VamanaJob *job, Pages *pages)
{
	VamanaIndex *index = job->index;
	PGAlignedBlock copy;

	for (uint32 i = 0; i < job->segment_count; i++)
		find_page_of(job, pages, job->segments[i].entry.node);
	while (pages->count > 0)
		for (uint32 slot = copy_page(index, pages->stack[--pages->count], copy.data); slot-- > 0;)
		{
			const VamanaNode *record = vamana_page_node(index, copy.data, slot);
			const uint32 *edges = vamana_node_edges(&index->meta.layout, record);

			if (record->version <= job->after || record->version > job->last)
				continue;
			for (uint32 i = 0; i < record->edge_count; i++)
				find_page_of(job, pages, edges[i]);
			if (vamana_node_level(record) > 0)
				find_page_of(job, pages, record->next);
		}
}

static bool
needs_every_page(const VamanaJob *job, bool extends)
{
	if (job->segment_count <= (uint32) extends)
		return false;
	for (uint32 i = 0; i < job->segment_count; i++)
		if (job->segments[i].claimed_to != 0 || job->segments[i].may_be_unconnected)
			return true;
	return job->after == 0;
}

static VamanaBitmap
find_pages(VamanaJob *job, bool extends)
{
	Pages pages = {.found = vamana_bitmap_create(vamana_index_blocks(job->index), PG_UINT64_MAX)};
	VamanaDirectory directory;

	if (needs_every_page(job, extends))
		memset(pages.found.bytes, 0xFF, pages.found.slots / BITS_PER_BYTE + 1);
	else if (job->segment_count > (uint32) extends)
		follow_edges(job, &pages);

	vamana_directory_read(job->index, &directory);
	for (uint32 i = 0; job->last > job->linked_generation && i < directory.count; i++)
		for (BlockNumber block = directory.extents[i].first; block < directory.extents[i].end;
			 block++)
			vamana_bitmap_put(&pages.found, block, true);
	return pages.found;
}

static VamanaMember
describe(const VamanaJob *job, uint32 node, const VamanaNode *record)
{
	const VamanaLayout *layout = &job->index->meta.layout;
	uint32 segment = 0;

	while (segment < job->segment_count && job->segments[segment].last_generation < record->version)
		segment++;
	return (VamanaMember){
		.code_hash = hash_bytes_extended((const unsigned char *) &record->code,
										 (int) (sizeof(VamanaCode) + vamana_code_bytes(layout)), 0),
		.digest = vamana_node_digest(layout, record),
		.node = node,
		.next = record->next,
		.above = VAMANA_NONE,
		.equal = VAMANA_NONE,
		.joiner = VAMANA_NONE,
		.displaced = VAMANA_NONE,
		.radius = record->code.radius,
		.level = (uint8) vamana_node_level(record),
		.source = segment == job->segment_count ? 0 : segment + 1,
		.is_unlinked = vamana_node_is_unlinked(record),
		.is_at_origin = record->code.centre == VAMANA_ORIGIN};
}

void
vamana_members_collect(VamanaJob *job, bool extends)
{
	VamanaIndex *index = job->index;
	VamanaStore *store = &job->linker->graph->store;
	VamanaBitmap pages = find_pages(job, extends);
	uint32 after =
		extends && job->segment_count > 0 ? job->segments[0].last_generation : job->after;
	uint32 capacity = 0;
	PGAlignedBlock copy;

	for (BlockNumber block = VAMANA_META_BLOCK + 1; block < pages.slots; block++)
	{
		uint32 count = vamana_bitmap_get(&pages, block) ? copy_page(index, block, copy.data) : 0;

		job->members = vamana_reserve(store, job->members, &capacity,
									  (Size) job->member_count + count + 1, sizeof(VamanaMember));
		for (uint32 slot = 0; slot < count; slot++)
		{
			const VamanaNode *record = vamana_page_node(index, copy.data, slot);

			if (vamana_node_state(record) != VAMANA_LIVE || vamana_node_is_duplicate(record) ||
				record->version <= after || record->version > job->last)
				continue;
			job->members[job->member_count++] =
				describe(job, block * index->nodes_per_page + slot, record);
			job->vertex_count += vamana_node_level(record) == 0;
			if (!vamana_layout_is_exact(&index->meta.layout))
				(void) vamana_idset_add(store, &job->centres, record->code.centre);
		}
		if (count > 0)
			vamana_report_stage(VAMANA_STAGE_READ, job->vertex_count, 0);
	}
	sort_members(job->members, job->member_count);
}

static int
compare_for_search(const void *a, const void *b)
{
	return compare_members(a, b);
}

void
vamana_members_keep(VamanaJob *job)
{
	VamanaMember *members = job->members;
	uint32 count = 0;

	for (uint32 place = job->vertex_count; place < job->member_count; place++)
	{
		VamanaMember key = {.node = members[place].next,
							.level = members[place].level - 1,
							.source = members[place].source};
		VamanaMember *below =
			bsearch(&key, members, place, sizeof(VamanaMember), compare_for_search);

		if (below)
			below->above = place;
	}

	job->kept =
		MemoryContextAllocHuge(CurrentMemoryContext, (Size) job->member_count * sizeof(uint32));
	for (uint32 place = 0; place < job->vertex_count; place++)
		if (members[place].equal == VAMANA_NONE)
			job->kept[count++] = place;
	for (uint32 level = 0; level <= VAMANA_MAX_LEVEL; level++)
	{
		job->level_starts[level + 1] = count;
		for (uint32 i = job->level_starts[level]; i < job->level_starts[level + 1]; i++)
		{
			VamanaMember *member = &members[job->kept[i]];

			member->is_kept = true;
			if (member->above != VAMANA_NONE)
				job->kept[count++] = member->above;
		}
	}
}
