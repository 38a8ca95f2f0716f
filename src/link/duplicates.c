/*
 * Gathering a job's equal vertices into duplicate lists, as a build does.
 *
 * Rows are equal if their digests are.  An unlinked vertex has its digest, and a vertex with
 * duplicates has theirs.  Any other's is computed from the table, and only if its code is repeated.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "core/space.h"
#include "link/give_way.h"
#include "link/job.h"
#include "storage/change.h"
#include "storage/slots.h"

typedef struct Hashed
{
	uint64 hash;
	uint32 rank; /* among those with this hash */
	uint32 place;
} Hashed;

static inline int
compare_hashed(const Hashed *a, const Hashed *b)
{
	return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash)
							  : vamana_compare_nodes(&a->rank, &b->rank);
}

#define ST_SORT sort_hashed
#define ST_ELEMENT_TYPE Hashed
#define ST_COMPARE compare_hashed
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* A linked vertex's digest, or 0.  A duplicate list from format 1 has none. */
static uint64
read_digest(VamanaJob *job, const VamanaMember *member, float *point)
{
	const VamanaLayout *layout = &job->index->meta.layout;
	VamanaStore *store = &job->linker->graph->store;
	VamanaRecordRoom record;

	vamana_give_way();
	vamana_read_node(store, member->next != VAMANA_NONE ? member->next : member->node,
					 &record.node);
	if (member->next != VAMANA_NONE)
		return vamana_node_digest(layout, &record.node);
	if (vamana_layout_is_exact(layout))
		vamana_read_point(store, &record.node.code, NULL, point);
	else if (!vamana_table_point(job, member->node, point))
		return 0;
	return vamana_point_digest(layout, point, record.node.code.length);
}

static void
find_digests(VamanaJob *job, Hashed *by_code)
{
	float *point = palloc(vamana_point_floats(&job->index->meta.layout) * sizeof(float));
	uint32 count = job->vertex_count;

	for (uint32 place = 0; place < count; place++)
		by_code[place] = (Hashed){.hash = job->members[place].code_hash, .place = place};
	sort_hashed(by_code, count);
	for (uint32 i = 0; i < count; i++)
		if ((i > 0 && by_code[i - 1].hash == by_code[i].hash) ||
			(i + 1 < count && by_code[i + 1].hash == by_code[i].hash))
		{
			VamanaMember *member = &job->members[by_code[i].place];

			if (member->digest == 0 && member->next == VAMANA_NONE)
				member->digest = read_digest(job, member, point);
		}
	vamana_table_close(job);
	for (uint32 place = 0; place < count; place++)
		if (job->members[place].next != VAMANA_NONE)
			job->members[place].digest = read_digest(job, &job->members[place], point);
}

/*
 * The oldest of equal vertices stays, since it is likely to have the longest list.  A linked vertex
 * must be reachable until it has joined, which takes an edge of its equal.  So those join in pairs,
 * and later jobs do the rest.
 */
void
vamana_find_duplicates(VamanaJob *job)
{
	Hashed *sorted =
		MemoryContextAllocHuge(CurrentMemoryContext, (Size) job->vertex_count * sizeof(Hashed));
	uint32 count = 0;

	find_digests(job, sorted);
	for (uint32 place = 0; place < job->vertex_count; place++)
	{
		const VamanaMember *member = &job->members[place];

		if (member->digest != 0)
			sorted[count++] = (Hashed){
				member->digest, member->source == 0 ? job->vertex_count + place : place, place};
	}
	sort_hashed(sorted, count);
	for (uint32 i = 1, first = 0; i < count; i++)
	{
		VamanaMember *member = &job->members[sorted[i].place];
		VamanaMember *before = &job->members[sorted[i - 1].place];

		if (sorted[i].hash != sorted[first].hash)
			first = i;
		else if (member->source == 0)
			member->equal = job->members[sorted[first].place].node;
		else if (before->equal == VAMANA_NONE)
		{
			member->equal = before->node;
			before->joiner = member->node;
		}
	}
	pfree(sorted);
}

/*
 * Each WAL record moves one node: the member's duplicates one by one, and then the member.  A row
 * stays in its slot, so no sweep can miss it.
 */
bool
vamana_join_duplicate(VamanaJob *job, const VamanaMember *member)
{
	VamanaIndex *index = job->index;
	const VamanaLayout *layout = &index->meta.layout;

	for (uint32 moved = member->next;;)
	{
		uint32 node = moved == VAMANA_NONE ? member->node : moved;
		VamanaChange change;
		VamanaNode *from;
		VamanaNode *to;
		VamanaNode *record;
		bool is_dead;

		vamana_give_way();
		vamana_change_begin_nodes(&change, index, (uint32[]){member->node, member->equal, node}, 3);
		from = vamana_change_node(&change, member->node);
		to = vamana_change_node(&change, member->equal);
		record = vamana_change_node(&change, node);

		/* VACUUM may have removed the last row of either. */
		is_dead = vamana_node_state(from) != VAMANA_LIVE;
		if (is_dead || to->flags != vamana_live_flags(0))
		{
			vamana_change_end(&change, false);
			return is_dead;
		}

		from->next = moved = record->next;
		is_dead = vamana_node_state(record) == VAMANA_DEAD;
		vamana_node_make_duplicate(layout, record, member->equal, to->version, member->digest);
		if (is_dead)
			vamana_node_kill(record);
		record->next = to->next;
		to->next = node;

		is_dead = moved == VAMANA_NONE && vamana_node_row(from) == VAMANA_NO_ROW;
		if (is_dead)
			vamana_free_slot(index, from);
		if (is_dead || node == member->node)
			(void) vamana_edit_apply(layout, &(VamanaEdit){.before = {1, {member->node}}}, to);
		vamana_change_end(&change, true);
		if (is_dead || node == member->node)
			return true;
	}
}
