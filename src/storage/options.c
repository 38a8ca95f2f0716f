/*
 * Defining and parsing the index's options and a scan's settings, with pgvector's names for them.
 */
#include "postgres.h"

#include <limits.h>

#include "access/reloptions.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "client/settings.h"
#include "core/layout.h"
#include "pg/compat.h"
#include "storage/options.h"

#define DEFAULT_DEGREE 32
#define DEFAULT_BUILD_LIST_SIZE 64
#define DEFAULT_ALPHA 1.2
#define DEFAULT_PASSES 1.0
#define DEFAULT_SEARCH_LIST_SIZE 100
#define DEFAULT_RECALL 0.95
#define PGVECTOR_EF_SEARCH 40 /* its default */

/* The options as parsed.  An integer that was not given is 0. */
typedef struct StoredOptions
{
	int32 vl_len_;
	VamanaOptions own;
	int m;
	int ef_construction;
	bool edge_codes;
} StoredOptions;

static int search_list_size = DEFAULT_SEARCH_LIST_SIZE;
static bool search_list_size_is_set;
double vamana_recall = DEFAULT_RECALL;
bool vamana_strict_order = true;
int vamana_max_scan_rows;

static relopt_kind option_kind;

static void
define_index_options(void)
{
	option_kind = add_reloption_kind();
	add_int_reloption(option_kind, "dimensions", "The dimensions of a column that declares none", 0,
					  1, VAMANA_MAX_SPARSE_DIMS, AccessExclusiveLock);
	add_int_reloption(option_kind, "degree", "The most edges that a node has", 0, VAMANA_MIN_DEGREE,
					  VAMANA_MAX_DEGREE, AccessExclusiveLock);
	add_int_reloption(option_kind, "build_list_size", "The candidates for a node's edges", 0, 1,
					  VAMANA_MAX_BUILD_LIST, AccessExclusiveLock);
	add_real_reloption(option_kind, "alpha", "How readily a prune keeps long edges", DEFAULT_ALPHA,
					   1, 2, AccessExclusiveLock);
	add_real_reloption(option_kind, "passes", "The passes of Vamana after nn-descent",
					   DEFAULT_PASSES, 0, 8, AccessExclusiveLock);
	add_int_reloption(option_kind, "code_bits", "The bits stored for each dimension", 0, 2,
					  VAMANA_EXACT_BITS, AccessExclusiveLock);
	add_int_reloption(option_kind, "code_terms", "The terms stored for each sparse vector", 0, 1,
					  VAMANA_MAX_CODE_TERMS, AccessExclusiveLock);
	add_int_reloption(option_kind, "code_tokens", "The vectors coded for each array", 0, 1,
					  VAMANA_MAX_TOKENS, AccessExclusiveLock);
	add_bool_reloption(option_kind, "edge_codes", "Has no effect", false, AccessExclusiveLock);
	add_int_reloption(option_kind, "m", "Half the degree", 0, VAMANA_MIN_DEGREE / 2,
					  VAMANA_MAX_DEGREE / 2, AccessExclusiveLock);
	add_int_reloption(option_kind, "ef_construction", "Another name for build_list_size", 0, 1,
					  VAMANA_MAX_BUILD_LIST, AccessExclusiveLock);
}

/*
 * The setting's check hook.  It marks a value that is not the built-in default, and RESET or a
 * rollback restores the mark with the value.
 */
static bool
mark_if_chosen(int *value, void **mark, GucSource source)
{
	if (source == PGC_S_DEFAULT)
		return true;
	*mark = vamana_guc_malloc(1);
	return *mark != NULL;
}

static void
note_if_chosen(int value, void *mark)
{
	search_list_size_is_set = mark != NULL;
}

bool
vamana_list_size_is_set(void)
{
	return search_list_size_is_set;
}

int
vamana_least_list_size(void)
{
	const char *text;
	int ef_search;

	if (search_list_size_is_set)
		return search_list_size;

	/* Until pgvector's library is loaded, its setting is absent or unchecked. */
	text = GetConfigOption("hnsw.ef_search", true, false);
	if (text == NULL || !parse_int(text, &ef_search, 0, NULL) || ef_search <= PGVECTOR_EF_SEARCH)
		return 0;
	return Min(ef_search, VAMANA_MAX_SEARCH_LIST);
}

void
vamana_define_options(void)
{
	define_index_options();
	DefineCustomRealVariable("vamana_gpu.recall",
							 "Sets the share of the nearest rows that scans find on average.",
							 "At 1, scans are exact.", &vamana_recall, DEFAULT_RECALL, 0.5, 1,
							 PGC_USERSET, VAMANA_GUC_FLAGS | GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomIntVariable("vamana_gpu.search_list_size", "Fixes the effort of a scan.",
							"Until this is set, vamana_gpu.recall decides the effort.",
							&search_list_size, DEFAULT_SEARCH_LIST_SIZE, 1, VAMANA_MAX_SEARCH_LIST,
							PGC_USERSET, VAMANA_GUC_FLAGS | GUC_EXPLAIN, mark_if_chosen,
							note_if_chosen, NULL);
	DefineCustomBoolVariable("vamana_gpu.strict_order",
							 "Skips a row that is found after a farther one was returned.",
							 "If off, such a row is returned late.", &vamana_strict_order, true,
							 PGC_USERSET, VAMANA_GUC_FLAGS | GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomIntVariable("vamana_gpu.max_scan_rows", "Sets the most rows that a scan returns.",
							"Rows count before the plan's own filter. Zero sets no limit.",
							&vamana_max_scan_rows, 0, 0, INT_MAX, PGC_USERSET,
							VAMANA_GUC_FLAGS | GUC_EXPLAIN, NULL, NULL, NULL);
}

static void
refuse_both(int own, const char *own_name, int alias, const char *alias_name)
{
	if (own != 0 && alias != 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("options \"%s\" and \"%s\" set the same thing", own_name, alias_name),
				 errhint("Give only one of them. In ALTER INDEX, RESET the other first.")));
}

static void
validate_options(const StoredOptions *options)
{
	int bits = options->own.code_bits;

	refuse_both(options->own.degree, "degree", options->m, "m");
	refuse_both(options->own.build_list_size, "build_list_size", options->ef_construction,
				"ef_construction");
	if (bits != 0 && bits != 2 && bits != 4 && bits != 8 && bits != VAMANA_EXACT_BITS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid value %d for option \"code_bits\"", bits),
						errhint("Use 2, 4, 8 or 32, or leave the option out.")));
	if (options->edge_codes)
		ereport(NOTICE, (errmsg("option \"edge_codes\" has no effect"), errhint("Leave it out.")));
}

bytea *
vamana_parse_options(Datum reloptions, bool validate)
{
	static const relopt_parse_elt table[] = {
		{.optname = "dimensions", RELOPT_TYPE_INT, offsetof(StoredOptions, own.dimensions)},
		{.optname = "degree", RELOPT_TYPE_INT, offsetof(StoredOptions, own.degree)},
		{.optname = "build_list_size",
		 RELOPT_TYPE_INT,
		 offsetof(StoredOptions, own.build_list_size)},
		{.optname = "alpha", RELOPT_TYPE_REAL, offsetof(StoredOptions, own.alpha)},
		{.optname = "passes", RELOPT_TYPE_REAL, offsetof(StoredOptions, own.passes)},
		{.optname = "code_bits", RELOPT_TYPE_INT, offsetof(StoredOptions, own.code_bits)},
		{.optname = "code_terms", RELOPT_TYPE_INT, offsetof(StoredOptions, own.code_terms)},
		{.optname = "code_tokens", RELOPT_TYPE_INT, offsetof(StoredOptions, own.code_tokens)},
		{.optname = "edge_codes", RELOPT_TYPE_BOOL, offsetof(StoredOptions, edge_codes)},
		{.optname = "m", RELOPT_TYPE_INT, offsetof(StoredOptions, m)},
		{.optname = "ef_construction", RELOPT_TYPE_INT, offsetof(StoredOptions, ef_construction)},
	};
	StoredOptions *options = build_reloptions(reloptions, validate, option_kind,
											  sizeof(StoredOptions), table, lengthof(table));

	if (validate && options)
		validate_options(options);
	return (bytea *) options;
}

VamanaOptions
vamana_options_resolve(const bytea *parsed)
{
	static const StoredOptions none = {.own = {.alpha = DEFAULT_ALPHA, .passes = DEFAULT_PASSES}};
	const StoredOptions *stored = parsed ? (const StoredOptions *) parsed : &none;
	VamanaOptions options = stored->own;

	if (options.degree == 0)
		options.degree = stored->m ? 2 * stored->m : DEFAULT_DEGREE;
	if (options.build_list_size == 0)
		options.build_list_size =
			stored->ef_construction ? stored->ef_construction : DEFAULT_BUILD_LIST_SIZE;
	return options;
}

VamanaOptions
vamana_options_of(Relation rel)
{
	return vamana_options_resolve(rel->rd_options);
}
