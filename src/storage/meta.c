/*
 * The metapage: creating it, and opening an index.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "storage/centre.h"
#include "storage/layout.h"
#include "storage/opclass.h"
#include "storage/options.h"

void
vamana_meta_choose(Relation rel, uint32 usual_terms, VamanaMeta *meta)
{
	VamanaOptions options = vamana_options_of(rel);
	VamanaType type;
	VamanaMetric metric;

	vamana_opclass_describe(rel, &type, &metric);
	if (metric == VAMANA_MAXSIM && options.code_tokens == 0)
		options.code_tokens = (int) Min(usual_terms, VAMANA_MAX_TOKENS);
	if (metric != VAMANA_MAXSIM && options.code_terms == 0)
		options.code_terms = (int) Min(usual_terms, VAMANA_MAX_CODE_TERMS);
	*meta = (VamanaMeta){
		.magic = VAMANA_MAGIC,
		.format_version = VAMANA_FORMAT_VERSION,
		.layout = vamana_layout_choose(rel, &options),
		.build_id = pg_prng_uint64(&pg_global_prng_state),
		.type = type,
		.built_by = VAMANA_BUILT_BY_INSERTS,
		.format_1_entry = {.node = VAMANA_NONE},
		.last_centre_block = InvalidBlockNumber,
		.side_list_first = {InvalidBlockNumber, InvalidBlockNumber},
		.side_list_with_room = {InvalidBlockNumber, InvalidBlockNumber},
		.free_tree_page = InvalidBlockNumber,
		.free_centre = VAMANA_NONE,
		.insert_centre = VAMANA_ORIGIN,
		.generation = VAMANA_BUILD_GENERATION + 1,
		.linked_generation = VAMANA_BUILD_GENERATION,
	};
}

void
vamana_meta_create(Relation rel, ForkNumber fork, const VamanaMeta *meta)
{
	PGAlignedBlock page;

	vamana_page_init(NULL, page.data, VAMANA_META_PAGE);
	*vamana_page_meta(page.data) = *meta;
	vamana_page_set_used(page.data, sizeof(VamanaMeta));
	vamana_page_append(rel, fork, &page);
}

/*
 * Fill in the fields that format 1 lacks.  That format left deleted rows' data in free slots and in
 * the trees, so the index needs a cleanup.  Its graph is the only segment, and until that cleanup
 * counts the vertices, the slots stand for them.
 */
static void
complete_format_1(const VamanaIndex *index, VamanaMeta *meta)
{
	bool has_only_mean = meta->centre_count == 1 && meta->built_by != VAMANA_BUILT_BY_INSERTS;

	memset((char *) meta + VAMANA_FORMAT_1_META_BYTES, 0,
		   sizeof(VamanaMeta) - VAMANA_FORMAT_1_META_BYTES);
	meta->free_tree_page = InvalidBlockNumber;
	meta->free_centre = VAMANA_NONE;
	meta->format_1_centres = meta->centre_count;
	meta->needs_cleanup = true;
	meta->insert_centre =
		has_only_mean ? meta->last_centre_block * index->centres_per_page : VAMANA_ORIGIN;
	meta->generation = VAMANA_BUILD_GENERATION + 1;
	meta->linked_generation = VAMANA_BUILD_GENERATION;
	meta->segment_count = 1;
	meta->segments[0] = (VamanaSegment){.last_generation = VAMANA_BUILD_GENERATION,
										.vertices = index->blocks * index->nodes_per_page,
										.entry = meta->format_1_entry};
}

/* Check what the metapage says of segments and extents, given its bytes in use. */
static void
check_lists(const VamanaIndex *index, const VamanaMeta *meta, Size used)
{
	uint32 before = 0;

	if (meta->segment_count > VAMANA_MAX_SEGMENTS || meta->linked_generation >= meta->generation ||
		(meta->format_version > 1 &&
		 used != sizeof(VamanaMeta) + meta->extent_count * sizeof(VamanaExtent)))
		vamana_corrupt(index, VAMANA_META_BLOCK,
					   "The counts of segments, extents or generations are not valid.");
	for (uint32 i = 0; i < meta->segment_count; i++)
	{
		const VamanaSegment *segment = &meta->segments[i];

		if (segment->entry.level > VAMANA_MAX_LEVEL)
			vamana_corrupt(index, VAMANA_META_BLOCK, "The entry has level %u.",
						   segment->entry.level);
		if (segment->last_generation <= before ||
			segment->last_generation > meta->linked_generation)
			vamana_corrupt(index, VAMANA_META_BLOCK, "The segments are out of order.");
		before = segment->last_generation;
	}
}

/* The magic number and version are read first, since all else on the page may depend on them. */
static void
read_meta(const VamanaIndex *index, VamanaMeta *meta, VamanaExtent *extents)
{
	Buffer buffer = ReadBuffer(index->rel, VAMANA_META_BLOCK);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	*meta = *vamana_page_meta(BufferGetPage(buffer));
	if (meta->magic != VAMANA_MAGIC)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The metapage has the wrong magic number.");
	if (meta->format_version == 1)
		complete_format_1(index, meta);
	else if (meta->format_version != VAMANA_FORMAT_VERSION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("index \"%s\" has unknown format version %u",
						RelationGetRelationName(index->rel), meta->format_version),
				 errdetail("This vamana_gpu reads format versions 1 to %d.", VAMANA_FORMAT_VERSION),
				 errhint("REINDEX it, or install the version of vamana_gpu that made it.")));
	if (vamana_page_check(index, buffer) != VAMANA_META_PAGE)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The page is not a metapage.");
	check_lists(index, meta, vamana_page_used(BufferGetPage(buffer)));
	if (extents)
		memcpy(extents, vamana_meta_extents(vamana_page_meta(BufferGetPage(buffer))),
			   meta->extent_count * sizeof(VamanaExtent));
	UnlockReleaseBuffer(buffer);
}

void
vamana_index_open(Relation rel, VamanaIndex *index)
{
	const VamanaLayout *layout = &index->meta.layout;
	VamanaType type;
	VamanaMetric metric;
	uint32 fixed_dims = vamana_fixed_dims(rel);
	uint32 centres_that_fit;

	*index = (VamanaIndex){.rel = rel, .blocks = 1, .heap_blocks = InvalidBlockNumber};
	read_meta(index, &index->meta, NULL);

	vamana_opclass_describe(rel, &type, &metric);
	vamana_columns_describe(rel, &index->columns);
	if (!vamana_layout_is_valid(layout) || !vamana_node_fits(layout) || layout->metric != metric ||
		index->meta.type != type || (fixed_dims != 0 && layout->dims != fixed_dims) ||
		vamana_layout_is_sparse(layout) != (type == VAMANA_TYPE_SPARSEVEC) ||
		layout->filter_bytes != index->columns.bytes)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The layout does not suit the indexed column.");

	index->slot_size = vamana_slot_size(layout);
	index->nodes_per_page = VAMANA_PAGE_CAPACITY / index->slot_size;

	/* No more centres than nodes to a page, so that one size limit serves both kinds of number. */
	centres_that_fit = VAMANA_PAGE_CAPACITY / (layout->dims * sizeof(float));
	index->centres_per_page = Max(1, Min(centres_that_fit, index->nodes_per_page));
}

void
vamana_index_refresh_extents(VamanaIndex *index, VamanaExtent *extents)
{
	VamanaMeta meta;

	read_meta(index, &meta, extents);
	if (memcmp(&meta.layout, &index->meta.layout, sizeof(VamanaLayout)) != 0)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The layout changed while the index was open.");
	index->meta = meta;
}

void
vamana_index_refresh(VamanaIndex *index)
{
	vamana_index_refresh_extents(index, NULL);
}

VamanaMeta *
vamana_meta_register(VamanaIndex *index, GenericXLogState *xlog, Buffer *buffer)
{
	Page page;
	VamanaMeta *meta;

	*buffer = vamana_page_read(index, VAMANA_META_BLOCK, VAMANA_META_PAGE, BUFFER_LOCK_EXCLUSIVE);
	page = GenericXLogRegisterBuffer(xlog, *buffer, 0);
	meta = vamana_page_meta(page);
	if (meta->format_version == 1)
	{
		(void) vamana_index_blocks(index);
		complete_format_1(index, meta);
		meta->format_version = VAMANA_FORMAT_VERSION;
		vamana_page_set_used(page, sizeof(VamanaMeta));
	}
	check_lists(index, meta, vamana_page_used(page));
	return meta;
}

VamanaMeta *
vamana_meta_begin(VamanaIndex *index, VamanaMetaChange *change)
{
	change->xlog = GenericXLogStart(index->rel);
	return vamana_meta_register(index, change->xlog, &change->buffer);
}

void
vamana_meta_end(VamanaIndex *index, VamanaMetaChange *change)
{
	GenericXLogFinish(change->xlog);
	UnlockReleaseBuffer(change->buffer);
	vamana_index_refresh(index);
}

void
vamana_index_upgrade(VamanaIndex *index)
{
	VamanaMetaChange change;

	if (index->meta.format_version == VAMANA_FORMAT_VERSION)
		return;
	(void) vamana_meta_begin(index, &change);
	vamana_meta_end(index, &change);
}

void
vamana_note_cleanup_needed(VamanaIndex *index)
{
	VamanaMetaChange change;

	if (index->meta.needs_cleanup)
		return;
	vamana_meta_begin(index, &change)->needs_cleanup = true;
	vamana_meta_end(index, &change);
}

void
vamana_note_cleaned(VamanaIndex *index, double heap_rows)
{
	VamanaMetaChange change;
	VamanaMeta *meta = vamana_meta_begin(index, &change);

	meta->needs_cleanup = false;
	meta->cleaned_heap_rows = (float) heap_rows;
	vamana_meta_end(index, &change);
}

void
vamana_note_removed_items(VamanaIndex *index, uint64 hash)
{
	VamanaMetaChange change;

	if (index->meta.removed_dead_items == hash)
		return;
	vamana_meta_begin(index, &change)->removed_dead_items = hash;
	vamana_meta_end(index, &change);
}

void
vamana_raise_change_epoch(VamanaIndex *index)
{
	VamanaMetaChange change;

	vamana_meta_begin(index, &change)->change_epoch++;
	vamana_meta_end(index, &change);
}
