/*
 * Index options and settings.
 */
#ifndef VAMANA_STORAGE_OPTIONS_H
#define VAMANA_STORAGE_OPTIONS_H

#include "utils/relcache.h"

#define VAMANA_MAX_SEARCH_LIST 100000

/* An index's options as they stand now, with defaults and pgvector's names resolved. */
typedef struct VamanaOptions
{
	int dimensions; /* 0 leaves them to the column's type */
	int degree;
	int code_bits;	 /* 0 leaves the choice to the dimensions */
	int code_terms;	 /* of a sparse vector; 0 leaves the choice to the table */
	int code_tokens; /* likewise of an array of token vectors */
	int build_list_size;
	double alpha;
	double passes;
} VamanaOptions;

extern double vamana_recall;
extern bool vamana_strict_order;
extern int vamana_max_scan_rows;

/* If vamana_gpu.search_list_size is set, vamana_gpu.recall has no effect. */
extern bool vamana_list_size_is_set(void);

/* That setting, or else hnsw.ef_search if it was raised, or else 0. */
extern int vamana_least_list_size(void);

static inline bool
vamana_wants_exact_scans(void)
{
	return vamana_recall >= 1 && !vamana_list_size_is_set();
}

extern void vamana_define_options(void);
extern bytea *vamana_parse_options(Datum reloptions, bool validate);

/* Apply defaults and pgvector's names to the result of vamana_parse_options(), or to NULL. */
extern VamanaOptions vamana_options_resolve(const bytea *parsed);
extern VamanaOptions vamana_options_of(Relation rel);

#endif
