/*
 * Add a scan's counters to EXPLAIN ANALYZE.  Only PostgreSQL 18 and later have a hook for that.
 */
#include "postgres.h"

#include "plan/explain.h"

#if PG_VERSION_NUM >= 180000

#include "access/amapi.h"
#include "access/relscan.h"
#include "nodes/execnodes.h"
#include "utils/rel.h"

#include "pg/explain.h"
#include "scan/scan.h"

static explain_per_node_hook_type next_hook;

/* The node's scan, if it is one of ours that this process has run. */
static IndexScanDesc
scan_of(PlanState *node)
{
	IndexScanDesc scan = IsA(node, IndexScanState) ? ((IndexScanState *) node)->iss_ScanDesc : NULL;

	return scan && scan->indexRelation->rd_indam->amgettuple == vamana_get_tuple ? scan : NULL;
}

static void
explain_work(VamanaScanWork work, ExplainState *output)
{
	ExplainPropertyUInteger("Index Pages", NULL, work.pages, output);
	ExplainPropertyUInteger("Search List Size", NULL, work.list_size, output);
	ExplainPropertyUInteger("Graph Hops", NULL, work.hops, output);
	ExplainPropertyBool("Index Swept", work.swept, output);
	if (work.matches > 0 || output->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyUInteger("Matches Scored", NULL, work.matches, output);
	ExplainPropertyUInteger("Rows Reranked", NULL, work.reranked, output);
	ExplainPropertyText("Rerank Device", vamana_work_device(&work), output);
	if (work.gpu_rows > 0 || output->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyUInteger("Rows Reranked on GPU", NULL, work.gpu_rows, output);
	if (work.late > 0 || output->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyUInteger("Rows Found Late", NULL, work.late, output);
}

static void
explain_node(PlanState *node, List *ancestors, const char *relationship, const char *plan_name,
			 ExplainState *output)
{
	IndexScanDesc scan = scan_of(node);

	if (scan && output->analyze)
		explain_work(vamana_scan_work(scan), output);
	if (next_hook)
		next_hook(node, ancestors, relationship, plan_name, output);
}

#endif

void
vamana_hook_explain(void)
{
#if PG_VERSION_NUM >= 180000
	next_hook = explain_per_node_hook;
	explain_per_node_hook = explain_node;
#endif
}
