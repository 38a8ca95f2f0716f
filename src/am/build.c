#include "postgres.h"

#include "access/tableam.h"

#include "am/build.h"
#include "am/insert.h"

typedef struct Build
{
	Relation heap;
	IndexInfo *info;
	double rows;
} Build;

static void
insert_row(Relation rel, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *state)
{
	Build *build = state;

	(void) vamana_insert(rel, values, nulls, tid, build->heap, UNIQUE_CHECK_NO, false, build->info);
	build->rows++;
}

IndexBuildResult *
vamana_build(Relation heap, Relation rel, IndexInfo *info)
{
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
	Build build = {heap, info, 0};
	VamanaMeta meta;

	vamana_meta_choose(rel, &meta);
	vamana_meta_create(rel, MAIN_FORKNUM, &meta);
	result->heap_tuples =
		table_index_build_scan(heap, rel, info, true, true, insert_row, &build, NULL);
	result->index_tuples = build.rows;
	info->ii_AmCache = NULL;
	return result;
}

void
vamana_build_empty(Relation rel)
{
	VamanaMeta meta;

	vamana_meta_choose(rel, &meta);
	vamana_meta_create(rel, INIT_FORKNUM, &meta);
}

char *
vamana_build_phase_name(int64 phase)
{
	return NULL;
}
