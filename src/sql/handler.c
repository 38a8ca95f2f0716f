/*
 * The library's entry points: loading, and the table of the access method's callbacks.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "commands/vacuum.h"
#include "utils/guc.h"

#include "client/progress.h"
#include "client/settings.h"
#include "create/create.h"
#include "insert/insert.h"
#include "plan/approximate.h"
#include "plan/cost.h"
#include "plan/ddl_hook.h"
#include "plan/explain.h"
#include "plan/join_paths.h"
#include "plan/paths.h"
#include "plan/scan_paths.h"
#include "plan/top_k.h"
#include "scan/scan.h"
#include "storage/opclass.h"
#include "storage/options.h"
#include "vacuum/vacuum.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM < 160000
extern PGDLLEXPORT void _PG_init(void);
#endif

void
_PG_init(void)
{
	vamana_define_options();
	vamana_define_device_settings();
	vamana_define_cursor_setting();
	vamana_register_top_k();
	vamana_hook_ddl();
	vamana_hook_explain();
	vamana_hook_scan_paths();
	vamana_hook_join_paths();
	vamana_hook_upper_paths();
	MarkGUCPrefixReserved("vamana_gpu");
}

PG_FUNCTION_INFO_V1(vamana_gpu_handler);

Datum
vamana_gpu_handler(FunctionCallInfo fcinfo)
{
	IndexAmRoutine *routine = makeNode(IndexAmRoutine);

	routine->amsupport = VAMANA_DESCRIBE_PROC;
	routine->amcanorderbyop = true;
	routine->amcanmulticol = true;
	routine->amoptionalkey = true;
	routine->amsearcharray = true;
	routine->amsearchnulls = true;
	routine->amusemaintenanceworkmem = true;
	routine->amparallelvacuumoptions =
		VACUUM_OPTION_PARALLEL_BULKDEL | VACUUM_OPTION_PARALLEL_CLEANUP;

	routine->ambuild = vamana_build;
	routine->ambuildempty = vamana_build_empty;
	routine->ambuildphasename = vamana_build_phase_name;
	routine->aminsert = vamana_insert;
	routine->ambulkdelete = vamana_bulk_delete;
	routine->amvacuumcleanup = vamana_vacuum_cleanup;
	routine->amcostestimate = vamana_cost_estimate;
	routine->amoptions = vamana_parse_options;
	routine->amvalidate = vamana_opclass_validate;
	routine->ambeginscan = vamana_begin_scan;
	routine->amrescan = vamana_rescan;
	routine->amgettuple = vamana_get_tuple;
	routine->amendscan = vamana_end_scan;
	PG_RETURN_POINTER(routine);
}
