/*
 * A layout is an index's dimensions, degree and sizes of RaBitQ codes.  Unless the options set the
 * size, codes are made smaller until a node fits in a page.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "utils/lsyscache.h"

#include "storage/layout.h"
#include "storage/opclass.h"

/* The seed is a constant, so that the same rows give the same index. */
#define LAYOUT_SEED UINT64CONST(0x76616D616E61)

/* Up to these dimensions, the default is to store points exactly, and then in 8 bits. */
#define MOST_EXACT_DIMS 40
#define MOST_8_BIT_DIMS 256

/* Where a table is too small to go by.  Most passages, and learnt embeddings, have fewer terms. */
#define DEFAULT_CODE_TERMS 256

/* Where a table is too small to go by.  With 128 dimensions, three such nodes share a page. */
#define DEFAULT_CODE_TOKENS 136

uint32
vamana_fixed_dims(Relation rel)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), 0);
	int32 typmod = column->atttypmod;
	Oid type = typmod > 0 ? column->atttypid : getBaseTypeAndTypmod(column->atttypid, &typmod);

	return typmod > 0 && type != VARBITOID ? typmod : 0;
}

/* The index's dimensions.  A type that only limits them, such as varbit(8), sets the default. */
static uint32
choose_dims(Relation rel, const VamanaOptions *options)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), 0);
	int32 typmod = column->atttypmod;
	int fixed = (int) vamana_fixed_dims(rel);

	if (fixed != 0 && options->dimensions != 0 && options->dimensions != fixed)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"dimensions\" is %d, but the column has %d",
							   options->dimensions, fixed),
						errhint("Leave it out.")));
	if (options->dimensions != 0)
		return options->dimensions;

	(void) getBaseTypeAndTypmod(column->atttypid, &typmod);
	if (typmod < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("column does not have dimensions"),
						errhint("Declare them, as in vector(768), or index a cast such as "
								"((embedding::vector(768)) vector_l2_ops).")));
	return typmod;
}

/* The default code_bits, for a layout whose node would then fit in a page. */
static uint32
best_code_bits(const VamanaLayout *layout)
{
	if (vamana_metric_is_of_bits(layout->metric))
		return VAMANA_STRING_BITS;
	if (layout->dims <= MOST_EXACT_DIMS)
		return VAMANA_EXACT_BITS;
	if (layout->dims <= MOST_8_BIT_DIMS)
		return 8;
	return layout->metric == VAMANA_L1 ? 8 : 4;
}

static void
refuse_unsuitable(const VamanaLayout *layout, const VamanaOptions *options)
{
	bool of_bits = vamana_metric_is_of_bits(layout->metric);

	if (of_bits && layout->dims > VAMANA_MAX_STRING_BITS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("column cannot have more than %d bits", VAMANA_MAX_STRING_BITS),
						errhint("Index a part of the string.")));
	if (!of_bits && layout->dims > VAMANA_MAX_DIMS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("column cannot have more than %d dimensions", VAMANA_MAX_DIMS),
						errhint("Lower the option \"dimensions\".")));
	if (options->code_terms != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"code_terms\" applies only to sparse vectors"),
						errhint("Leave it out.")));
	if (of_bits && options->code_bits != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"code_bits\" does not apply to bit strings"),
						errhint("Leave it out: the index stores each string whole.")));
}

static uint32
sparse_code_bits(const VamanaOptions *options)
{
	if (options->code_bits != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"code_bits\" does not apply to sparse vectors"),
						errhint("Use the option \"code_terms\".")));
	return vamana_sparse_code_bits(TYPEALIGN(
		VAMANA_TERM_UNIT, options->code_terms ? options->code_terms : DEFAULT_CODE_TERMS));
}

/* Longer rows are clustered in any case, so the option is a wish that a page may cut short. */
static void
choose_token_codes(const VamanaOptions *options, VamanaLayout *layout)
{
	uint32 tokens = TYPEALIGN(VAMANA_TERM_UNIT,
							  options->code_tokens ? options->code_tokens : DEFAULT_CODE_TOKENS);

	if (layout->dims > VAMANA_MAX_TOKEN_DIMS)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("token vectors cannot have more than %d dimensions", VAMANA_MAX_TOKEN_DIMS),
				 errhint("Project them onto fewer, as ColBERT does onto 128.")));
	if (options->code_bits != 0 || options->code_terms != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"%s\" does not apply to arrays of vectors",
							   options->code_bits != 0 ? "code_bits" : "code_terms"),
						errhint("Use the option \"code_tokens\".")));
	do
		layout->code_bits = vamana_token_code_bits(layout, tokens);
	while (!vamana_node_fits(layout) && (tokens -= VAMANA_TERM_UNIT) > 0);
}

static void
choose_codes(const VamanaOptions *options, VamanaLayout *layout)
{
	refuse_unsuitable(layout, options);
	layout->code_bits = options->code_bits ? (uint32) options->code_bits : best_code_bits(layout);
	while (!vamana_node_fits(layout) && options->code_bits == 0 &&
		   (layout->code_bits == 8 || layout->code_bits == 4))
		layout->code_bits /= 2;
}

static void
refuse_too_large(Relation rel, const VamanaLayout *layout)
{
	if (!vamana_node_fits(layout))
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("a node of index \"%s\" would not fit in a page", RelationGetRelationName(rel)),
			 errdetail("With %u dimensions, code_bits = %u and degree = %u, a node takes %zu "
					   "bytes, but a page holds %zu.",
					   layout->dims, layout->code_bits, layout->degree, vamana_node_size(layout),
					   VAMANA_PAGE_CAPACITY),
			 errhint("Lower the option code_bits or degree.")));
}

VamanaLayout
vamana_layout_choose(Relation rel, const VamanaOptions *options)
{
	VamanaType type;
	VamanaMetric metric;
	VamanaColumns columns;
	VamanaLayout layout;

	vamana_opclass_describe(rel, &type, &metric);
	vamana_columns_describe(rel, &columns);
	layout = (VamanaLayout){.seed = LAYOUT_SEED,
							.metric = metric,
							.dims = choose_dims(rel, options),
							.degree = options->degree,
							.filter_bytes = columns.bytes};
	if (metric != VAMANA_MAXSIM && options->code_tokens != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"code_tokens\" applies only to arrays of vectors"),
						errhint("Leave it out.")));
	if (metric == VAMANA_MAXSIM)
		choose_token_codes(options, &layout);
	else if (type == VAMANA_TYPE_SPARSEVEC)
		layout.code_bits = sparse_code_bits(options);
	else
		choose_codes(options, &layout);
	refuse_too_large(rel, &layout);
	return layout;
}
