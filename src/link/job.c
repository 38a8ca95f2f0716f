/*
 * The steps of a job, in an order that leaves the index fit to search after each WAL record.
 *
 * 1. List the members (members.c), and find those that equal another (duplicates.c).
 * 2. Claim the segments, and give the kept members their edges: through the engine (rebuild.c), or
 *    else one by one (linker.c).
 * 3. Make the new entry that of every segment.  A member that was not kept is now pending, or is
 * reached by one edge from its equal.
 * 4. Free those members that are routers, and make duplicates of the others.
 * 5. Replace the segments with one, and take its nodes out of the directory.
 *
 * A job that ends early is repeated: the next one that takes a claimed segment takes all its
 * fellows.
 */
#include "postgres.h"

#include "client/progress.h"
#include "link/give_way.h"
#include "link/job.h"
#include "storage/change.h"
#include "storage/pending.h"
#include "storage/slots.h"

void
vamana_job_init(VamanaJob *job, VamanaIndex *index, uint32 first, uint32 end, uint32 last)
{
	const VamanaMeta *meta = &index->meta;

	*job = (VamanaJob){.index = index,
					   .after = first > 0 ? meta->segments[first - 1].last_generation : 0,
					   .last = last,
					   .linked_generation = meta->linked_generation,
					   .segment_count = end - first};
	memcpy(job->segments, meta->segments + first, job->segment_count * sizeof(VamanaSegment));
}

/* Other jobs change the metapage's list, so a job's segments are known only by their generations.
 */
static bool
is_own(const VamanaJob *job, const VamanaSegment *segment)
{
	return segment->last_generation > job->after && segment->last_generation <= job->last;
}

/* Claim the job's segments, and give them an entry unless that is NULL. */
static void
claim(VamanaJob *job, const VamanaEntry *entry)
{
	VamanaMetaChange change;
	VamanaMeta *stored = vamana_meta_begin(job->index, &change);

	for (uint32 i = 0; i < stored->segment_count; i++)
		if (is_own(job, &stored->segments[i]))
		{
			stored->segments[i].claimed_to = job->last;
			stored->segments[i].entry = entry ? *entry : stored->segments[i].entry;
		}
	vamana_meta_end(job->index, &change);
}

void
vamana_job_claim(VamanaJob *job)
{
	claim(job, NULL);
}

/* A segment with no entry is left out, and the next one gets its generations. */
static void
publish(VamanaJob *job, VamanaSegment made)
{
	VamanaMetaChange change;
	VamanaMeta *stored = vamana_meta_begin(job->index, &change);
	uint32 first = vamana_segment_of(stored, job->after + 1);
	uint32 end = vamana_segment_of(stored, job->last + 1);
	uint32 added = made.entry.node != VAMANA_NONE;

	if (stored->segment_count - (end - first) + added > VAMANA_MAX_SEGMENTS)
		elog(ERROR, "index \"%s\" has too many segments", RelationGetRelationName(job->index->rel));
	memmove(stored->segments + first + added, stored->segments + end,
			(stored->segment_count - end) * sizeof(VamanaSegment));
	stored->segment_count += added - (end - first);
	if (added)
		stored->segments[first] = made;
	vamana_directory_advance(stored, job->last);
	vamana_meta_end(job->index, &change);
}

static void
drop_member(VamanaIndex *index, const VamanaMember *member, bool frees)
{
	const VamanaLayout *layout = &index->meta.layout;
	VamanaChange change;
	VamanaNode *record;

	vamana_give_way();
	vamana_change_begin_nodes(&change, index, &member->node, 1);
	record = vamana_change_node(&change, member->node);
	record->edge_count = 0;
	(void) vamana_wipe(vamana_node_edges(layout, record), (char *) record + index->slot_size);
	if (frees)
		vamana_free_slot(index, record);
	vamana_change_end(&change, true);
	if (frees)
		vamana_note_room(index, vamana_node_block(index, member->node), true);
}

static void
restore_edge(VamanaJob *job, const VamanaMember *member)
{
	VamanaRecordRoom record;
	VamanaEdit edit;

	vamana_give_way();
	vamana_read_node(&job->linker->graph->store, member->node, &record.node);
	vamana_edit_begin(&job->index->meta.layout, member->node, &record.node, &edit);
	edit.after.count = 0;
	for (uint32 i = 0; i < edit.before.count; i++)
		if (edit.before.to[i] != member->joiner)
			edit.after.to[edit.after.count++] = edit.before.to[i];
	if (edit.after.count < job->index->meta.layout.degree)
		edit.after.to[edit.after.count++] = member->displaced;
	(void) vamana_apply_edits(job->index, &edit, 1, VAMANA_NONE);
}

/* Step 4.  The members may lead to each other, so they all lose their edges first. */
static void
remove_others(VamanaJob *job, VamanaEntry *entry)
{
	const VamanaMember *members = job->members;

	for (uint32 place = 0; place < job->member_count; place++)
		if (!members[place].is_kept && !members[place].is_unlinked)
			drop_member(job->index, &members[place], false);
	for (uint32 place = job->member_count; place-- > job->vertex_count;)
		if (!members[place].is_kept)
			drop_member(job->index, &members[place], true);
	for (uint32 place = 0; place < job->vertex_count; place++)
		if (!members[place].is_kept && !vamana_join_duplicate(job, &members[place]))
			vamana_relink(job->linker, members[place].node, VAMANA_LINK_BY_PRUNING, entry);
	for (uint32 place = 0; place < job->vertex_count; place++)
		if (members[place].displaced != VAMANA_NONE)
			restore_edge(job, &members[place]);
}

bool
vamana_job_rebuild(VamanaJob *job, bool stays_claimed)
{
	VamanaEntry entry = {.node = VAMANA_NONE};

	vamana_members_collect(job, false);
	vamana_find_duplicates(job);
	vamana_members_keep(job);
	if (vamana_kept_vertices(job) > 0 && !vamana_rebuild_graph(job, &entry))
		return false;
	claim(job, &entry);
	remove_others(job, &entry);
	publish(job, (VamanaSegment){job->last, stays_claimed ? job->last : 0,
								 vamana_kept_vertices(job), entry, false});
	return true;
}

/* Whether no edge can lead to a member.  An earlier attempt gives some vertex edges first. */
static bool
all_are_unlinked(const VamanaJob *job)
{
	for (uint32 place = 0; place < job->vertex_count; place++)
		if (!job->members[place].is_unlinked)
			return false;
	return job->segment_count <= 1;
}

/* Other nodes keep their edges here, so a vertex that any of them may lead to must stay one. */
void
vamana_job_extend(VamanaJob *job)
{
	VamanaSegment made =
		job->segment_count > 0 ? job->segments[0] : (VamanaSegment){.entry.node = VAMANA_NONE};
	bool is_fresh;

	vamana_members_collect(job, true);
	is_fresh = all_are_unlinked(job);
	if (is_fresh)
		vamana_find_duplicates(job);
	vamana_members_keep(job);

	vamana_job_claim(job);
	for (uint32 i = 0; i < vamana_kept_vertices(job); i++)
	{
		vamana_give_way();
		vamana_report_stage(VAMANA_STAGE_LINK, i, vamana_kept_vertices(job));
		for (uint32 place = job->kept[i]; place != VAMANA_NONE; place = job->members[place].above)
			vamana_relink(job->linker, job->members[place].node, VAMANA_LINK_BY_PRUNING,
						  &made.entry);
	}
	if (is_fresh)
		remove_others(job, &made.entry);

	made.last_generation = job->last;
	made.claimed_to = 0;
	made.may_be_unconnected = true;
	made.vertices += vamana_kept_vertices(job);
	publish(job, made);
}
