/*
 * The metapage: choosing a new index's layout, and opening an index.
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "common/pg_prng.h"
#include "miscadmin.h"

#include "am/opclass.h"
#include "am/options.h"
#include "am/tree.h"

/* A constant, so that the same rows give the same index. */
#define LAYOUT_SEED UINT64CONST(0x76616D616E61)

/* Up to these dimensions, the default is to store points exactly, and then in 8 bits. */
#define MOST_EXACT_DIMS 40
#define MOST_8_BIT_DIMS 256
#define MOST_8_BIT_EDGE_DIMS 768

/* An edge's code has a sign for each dimension, but no more than this; and fewer if the page forces
 * it. */
#define MOST_EDGE_BITS 704
#define LEAST_EDGE_BITS 256

static bool
node_fits(const VamanaLayout *layout)
{
	return vamana_node_size(layout) <= VAMANA_PAGE_CAPACITY;
}

static uint32
column_dims(Relation rel)
{
	int32 typmod = TupleDescAttr(RelationGetDescr(rel), 0)->atttypmod;

	if (typmod < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("column does not have dimensions"),
						errhint("Declare them, as in vector(768), or index a cast such as "
								"((embedding::vector(768)) vector_l2_ops).")));
	return typmod;
}

/* The default, if a page has room for it. */
static uint32
best_code_bits(const VamanaLayout *layout, bool edge_codes)
{
	if (vamana_metric_is_of_bits(layout->metric))
		return VAMANA_STRING_BITS;
	if (layout->dims <= MOST_EXACT_DIMS && !edge_codes)
		return VAMANA_EXACT_BITS;
	if (layout->dims <= (edge_codes ? MOST_8_BIT_EDGE_DIMS : MOST_8_BIT_DIMS))
		return 8;
	return layout->metric == VAMANA_L1 ? 8 : 4;
}

static void
set_code_bits(VamanaLayout *layout, uint32 bits, bool edge_codes)
{
	layout->code_bits = bits;
	layout->edge_bits = edge_codes ? Min(vamana_padded_dims(layout), MOST_EDGE_BITS) : 0;
}

static void
refuse_unsuitable(const VamanaLayout *layout, const VamanaOptions *options)
{
	bool of_bits = vamana_metric_is_of_bits(layout->metric);

	if (of_bits && layout->dims > VAMANA_MAX_STRING_BITS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("column cannot have more than %d bits", VAMANA_MAX_STRING_BITS),
						errhint("Index a part of the string.")));
	if (of_bits && options->code_bits != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"code_bits\" does not apply to bit strings"),
						errhint("Leave it out: the index stores each string whole.")));
	if (options->edge_codes && (of_bits || layout->metric == VAMANA_L1))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("option \"edge_codes\" needs L2, cosine or inner product"),
						errhint("Leave it out.")));
	if (options->edge_codes && options->code_bits == VAMANA_EXACT_BITS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"edge_codes\" does not go with code_bits = 32"),
						errhint("Leave out one of them.")));
}

static void
choose_codes(Relation rel, const VamanaOptions *options, VamanaLayout *layout)
{
	bool edge_codes = options->edge_codes;

	refuse_unsuitable(layout, options);
	set_code_bits(layout,
				  options->code_bits ? (uint32) options->code_bits
									 : best_code_bits(layout, edge_codes),
				  edge_codes);
	while (!node_fits(layout) && options->code_bits == 0 &&
		   (layout->code_bits == 8 || layout->code_bits == 4))
		set_code_bits(layout, layout->code_bits / 2, edge_codes);
	while (!node_fits(layout) && layout->edge_bits > LEAST_EDGE_BITS)
		layout->edge_bits -= VAMANA_EDGE_UNIT;

	if (!node_fits(layout))
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("a node of index \"%s\" would not fit in a page", RelationGetRelationName(rel)),
			 errdetail("With %u dimensions, code_bits = %u and degree = %u, a node takes %zu "
					   "bytes, but a page holds %zu.",
					   layout->dims, layout->code_bits, layout->degree, vamana_node_size(layout),
					   VAMANA_PAGE_CAPACITY),
			 edge_codes ? errhint("Lower the option code_bits or degree, or leave out edge_codes.")
						: errhint("Lower the option code_bits or degree.")));
}

void
vamana_meta_choose(Relation rel, VamanaMeta *meta)
{
	VamanaOptions options = vamana_options_of(rel);
	VamanaType type;
	VamanaMetric metric;
	VamanaColumns columns;

	vamana_opclass_describe(rel, &type, &metric);
	vamana_columns_describe(rel, &columns);
	*meta = (VamanaMeta){
		.magic = VAMANA_MAGIC,
		.format_version = VAMANA_FORMAT_VERSION,
		.layout = {.seed = LAYOUT_SEED,
				   .metric = metric,
				   .dims = column_dims(rel),
				   .degree = options.degree,
				   .filter_bytes = columns.bytes},
		.build_id = pg_prng_uint64(&pg_global_prng_state),
		.type = type,
		.built_by = VAMANA_BUILT_BY_INSERTS,
		.entry = {.node = VAMANA_NONE},
		.last_centre_block = InvalidBlockNumber,
		.aside_first = {InvalidBlockNumber, InvalidBlockNumber},
		.aside_with_room = {InvalidBlockNumber, InvalidBlockNumber},
	};
	choose_codes(rel, &options, &meta->layout);
}

static void
append_page(Relation rel, ForkNumber fork, const PGAlignedBlock *page)
{
	Buffer buffer = ReadBufferExtended(rel, fork, P_NEW, RBM_ZERO_AND_LOCK, NULL);

	START_CRIT_SECTION();
	memcpy(BufferGetPage(buffer), page->data, BLCKSZ);
	MarkBufferDirty(buffer);
	if (fork == INIT_FORKNUM || RelationNeedsWAL(rel))
		log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
	UnlockReleaseBuffer(buffer);
}

void
vamana_meta_create(Relation rel, ForkNumber fork, const VamanaMeta *meta)
{
	VamanaIndex index;
	PGAlignedBlock page;

	vamana_page_init(NULL, page.data, VAMANA_META_PAGE);
	*vamana_page_meta(page.data) = *meta;
	vamana_page_set_used(page.data, sizeof(VamanaMeta));
	append_page(rel, fork, &page);

	vamana_columns_describe(rel, &index.columns);
	for (int number = 0; number < vamana_tree_count(&index); number++)
	{
		vamana_tree_page_init(page.data, number, 0);
		append_page(rel, fork, &page);
	}
}

/* The magic number and version are read first, since all else on the page may depend on them. */
static void
read_meta(const VamanaIndex *index, VamanaMeta *meta)
{
	Buffer buffer = ReadBuffer(index->rel, VAMANA_META_BLOCK);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	*meta = *vamana_page_meta(BufferGetPage(buffer));
	if (meta->magic != VAMANA_MAGIC)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The metapage has the wrong magic number.");
	if (meta->format_version != VAMANA_FORMAT_VERSION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("index \"%s\" has unknown format version %u",
						RelationGetRelationName(index->rel), meta->format_version),
				 errdetail("This vamana_gpu reads format version %d.", VAMANA_FORMAT_VERSION),
				 errhint("REINDEX it, or install the version of vamana_gpu that made it.")));
	if (vamana_page_check(index, buffer) != VAMANA_META_PAGE)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The page is not a metapage.");
	UnlockReleaseBuffer(buffer);

	if (meta->entry.level > VAMANA_MAX_LEVEL)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The entry has level %u.", meta->entry.level);
}

void
vamana_index_open(Relation rel, VamanaIndex *index)
{
	const VamanaLayout *layout = &index->meta.layout;
	VamanaType type;
	VamanaMetric metric;
	uint32 centres_that_fit;

	*index = (VamanaIndex){.rel = rel, .blocks = 1, .heap_blocks = InvalidBlockNumber};
	read_meta(index, &index->meta);

	vamana_opclass_describe(rel, &type, &metric);
	vamana_columns_describe(rel, &index->columns);
	if (!vamana_layout_is_valid(layout) || !node_fits(layout) || layout->metric != metric ||
		index->meta.type != type || layout->dims != column_dims(rel) ||
		layout->filter_bytes != index->columns.bytes)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The layout does not suit the indexed column.");

	index->node_size = vamana_node_size(layout);
	index->nodes_per_page = VAMANA_PAGE_CAPACITY / index->node_size;

	/* No more centres than nodes to a page, so that one size limit serves both kinds of number. */
	centres_that_fit = VAMANA_PAGE_CAPACITY / (layout->dims * sizeof(float));
	index->centres_per_page = Max(1, Min(centres_that_fit, index->nodes_per_page));
}

void
vamana_index_refresh(VamanaIndex *index)
{
	VamanaMeta meta;

	read_meta(index, &meta);
	if (memcmp(&meta.layout, &index->meta.layout, sizeof(VamanaLayout)) != 0)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The layout changed while the index was open.");
	index->meta = meta;
}
