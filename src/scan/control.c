/*
 * An access method is not told its plan node.  So the control travels in the ordering key, in a
 * field of a function that the executor itself never calls.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "utils/rel.h"

#include "core/beam.h"
#include "scan/control.h"
#include "scan/scan.h"
#include "storage/options.h"

/* Says that the key's fn_extra is a control.  The upper half of sk_flags is the access method's. */
#define SK_HAS_CONTROL (1 << 16)

#define MOST_ROWS_TO_SHARE 1.5

const VamanaScanControl vamana_default_control = {.limit = {INFINITY, true, true}};

bool
vamana_is_ordered_scan(const PlanState *node)
{
	const IndexScanState *scan = (const IndexScanState *) node;

	return IsA(node, IndexScanState) && scan->iss_NumOrderByKeys > 0 &&
		   scan->iss_RelationDesc->rd_indam->amgettuple == vamana_get_tuple;
}

VamanaScanControl *
vamana_control_of(IndexScanState *node)
{
	ScanKey order = node->iss_OrderByKeys;

	if (!(order->sk_flags & SK_HAS_CONTROL))
	{
		order->sk_func.fn_extra =
			MemoryContextAlloc(node->ss.ps.state->es_query_cxt, sizeof(VamanaScanControl));
		*(VamanaScanControl *) order->sk_func.fn_extra = vamana_default_control;
		order->sk_flags |= SK_HAS_CONTROL;
	}
	return order->sk_func.fn_extra;
}

VamanaScanControl *
vamana_control_take(ScanKey order)
{
	VamanaScanControl *control = order->sk_func.fn_extra;

	if (!(order->sk_flags & SK_HAS_CONTROL))
		return NULL;
	order->sk_func.fn_extra = NULL;
	order->sk_flags &= ~SK_HAS_CONTROL;
	return control;
}

/* The rows after which a Limit stops the plan. */
static double
limit_rows(const VamanaScanControl *control)
{
	double least = INFINITY;
	ListCell *cell;

	foreach (cell, control->limits)
		least = Min(least, vamana_rows_needed(lfirst(cell)));
	return least;
}

static void
tell_sources(const VamanaScanControl *control)
{
	ListCell *cell;

	foreach (cell, control->sources)
	{
		VamanaSource *source = lfirst(cell);

		source->needed = control->limits == NIL ? VAMANA_FIRST_ROWS
												: Min(limit_rows(control), PG_UINT32_MAX) *
													  (source->is_join ? 1 : control->share);
	}
}

/* Effort is shared by scans that are each expected to give about one row at most. */
static VamanaSharedEffort *
shared_effort(const VamanaScanControl *control, double expected)
{
	double rows = limit_rows(control);

	if (control->shared == NULL || expected > MOST_ROWS_TO_SHARE || rows < 1 ||
		rows > VAMANA_MOST_SHARED_ROWS)
		return NULL;
	if (control->shared->count == 0)
		control->shared->rows = (uint32) rows;
	control->shared->expected += expected;
	return control->shared;
}

VamanaOrdering
vamana_control_ordering(const VamanaScanControl *control)
{
	static const VamanaOrdering exact = {.is_exact = true};
	double presorted;

	tell_sources(control);
	if (vamana_wants_exact_scans() || !vamana_sorts_nearest_first(&control->sort) ||
		control->is_radius)
		return exact;
	if (!vamana_strict_order)
		return (VamanaOrdering){.returns_late = true};
	if (!control->may_search)
		return exact;
	if (control->limits == NIL)
		return (VamanaOrdering){0};
	if (linitial_node(LimitState, control->limits)->noCount)
		return exact;

	/* A scan that lost rows had read all of them, unless a limit on the distance ended it. */
	if (control->repeats > (control->limit.most < INFINITY ? 1 : 0))
		return exact;
	presorted = control->repeats > 0 ? INFINITY : limit_rows(control) * control->share;
	if (vamana_max_scan_rows > 0)
		presorted = Min(presorted, vamana_max_scan_rows);
	return (VamanaOrdering){.shared = shared_effort(control, presorted),
							.presorted = (uint32) Min(presorted, VAMANA_MAX_PRESORTED),
							.expected = presorted < VAMANA_MAX_PRESORTED ? (uint32) presorted : 0};
}
