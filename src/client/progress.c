#include "postgres.h"

#include "utils/backend_status.h"

#include "client/progress.h"

static const char *const names[] = {
	[PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE] = "initializing",
	[VAMANA_STAGE_SCAN] = "scanning table",
	[VAMANA_STAGE_INSERT] = "inserting rows",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_PREPARE] = "preparing vectors",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_START_GRAPH] = "making start graph",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_DESCENT] = "running nn-descent",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_VAMANA] = "searching and pruning",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_PRECISE] = "linking close vectors",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_REPAIR] = "repairing graph",
	[VAMANA_STAGE_ENGINE + VAMANA_PHASE_ARRANGE] = "arranging nodes",
	[VAMANA_STAGE_WRITE] = "writing pages",
	[VAMANA_STAGE_READ] = "reading codes",
	[VAMANA_STAGE_LINK] = "linking rows one by one"};

char *
vamana_build_phase_name(int64 phase)
{
	return phase >= 0 && phase < (int64) lengthof(names) ? unconstify(char *, names[phase]) : NULL;
}

void
vamana_report_stage(VamanaStage stage, uint64 done, uint64 total)
{
	const int counters[] = {PROGRESS_CREATEIDX_SUBPHASE, PROGRESS_CREATEIDX_TUPLES_DONE,
							PROGRESS_CREATEIDX_TUPLES_TOTAL, PROGRESS_SCAN_BLOCKS_DONE,
							PROGRESS_SCAN_BLOCKS_TOTAL};
	const int64 values[] = {stage, (int64) done, (int64) total, 0, 0};

	/* Linking may be part of a COPY or a VACUUM, whose counters mean other things. */
	if (MyBEEntry == NULL || MyBEEntry->st_progress_command != PROGRESS_COMMAND_CREATE_INDEX)
		return;

	/* The table scan keeps the count of blocks itself. */
	pgstat_progress_update_multi_param(stage == VAMANA_STAGE_SCAN ? 3 : lengthof(counters),
									   counters, values);
}

void
vamana_report_phase(VamanaPhase phase, uint64 done, uint64 total)
{
	vamana_report_stage((VamanaStage) (VAMANA_STAGE_ENGINE + phase), done, total);
}

bool
vamana_progress_begin(Relation rel)
{
	const int counters[] = {PROGRESS_CREATEIDX_INDEX_OID, PROGRESS_CREATEIDX_ACCESS_METHOD_OID,
							PROGRESS_CREATEIDX_PHASE};
	const int64 values[] = {RelationGetRelid(rel), rel->rd_rel->relam,
							PROGRESS_CREATEIDX_PHASE_BUILD};

	if (MyBEEntry == NULL || MyBEEntry->st_progress_command != PROGRESS_COMMAND_INVALID)
		return false;
	pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX, rel->rd_index->indrelid);
	pgstat_progress_update_multi_param(lengthof(counters), counters, values);
	return true;
}
