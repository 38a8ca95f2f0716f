/*
 * The plan node Vector Search, which tells the scans below it what the access method's interface
 * cannot (scan/control.h), and passes their rows on.
 *
 * - Above one index scan, it gives the sort key, the limits on the distance and the pushed-down
 *   clauses.  A scan with no filter that is ordered by the distance itself needs no such node.
 * - Above a scan or a join, its inner plan is the source by which scans are narrowed
 *   (scan/source.h).
 */
#ifndef VAMANA_PLAN_SEARCH_H
#define VAMANA_PLAN_SEARCH_H

#include "nodes/extensible.h"

#include "plan/implied.h"
#include "plan/linear.h"
#include "plan/pushdown.h"
#include "scan/source.h"

#define VAMANA_SEARCH_NODE "Vector Search"

typedef struct VamanaSearchPath
{
	CustomPath custom; /* its paths are the scan or the join, and then any source */

	/* Only above a scan. */
	VamanaLinearExpr sort;
	bool is_radius;
	VamanaClauses clauses;
	VamanaImplied implied;

	bool is_guarded; /* the source applies a clause that has a guard */
	VamanaSourceCosts costs;
} VamanaSearchPath;

/* A path with the costs of the one below it, and no source. */
extern VamanaSearchPath *vamana_search_path(RelOptInfo *rel, Path *below);

/* The path as one of this node, or NULL. */
extern const VamanaSearchPath *vamana_as_search_path(const Path *path);

/*
 * Give it a source: a BitmapHeapPath, of which only the bitmap is made; or rows of ctid and
 * tableoid.
 */
extern void vamana_search_set_source(VamanaSearchPath *search, Path *source, double rows,
									 double microseconds);

/* The items of the plan's custom_private.  The first are integers. */
typedef enum VamanaSearchItem
{
	VAMANA_SEARCH_IS_JOIN,
	VAMANA_SEARCH_IS_RADIUS,
	VAMANA_SEARCH_IS_DESCENDING,
	VAMANA_SEARCH_NULLS_FIRST,
	VAMANA_SEARCH_PUSHED_COUNT,
	VAMANA_SEARCH_HAS_POLICY,
	VAMANA_SEARCH_SORT_OPERATIONS,
	VAMANA_SEARCH_LIMIT_OPERATIONS, /* for each limit, its strategy and then its form's operations
									 */
	VAMANA_SEARCH_IMPLIED_KEYS,		/* their places among the scan's keys */
	VAMANA_SEARCH_COSTS,			/* a Const with the bytes of a VamanaSourceCosts */
	VAMANA_SEARCH_ITEMS
} VamanaSearchItem;

/* The lists in the plan's custom_exprs. */
typedef enum VamanaSearchExprs
{
	VAMANA_SEARCH_SORT_OPERANDS,
	VAMANA_SEARCH_LIMIT_OPERANDS, /* for each limit, its condition, its bound and its form's
									 operands */
	VAMANA_SEARCH_KEY_GUARDS,	  /* one for each implied key */
	VAMANA_SEARCH_SOURCE_GUARDS
} VamanaSearchExprs;

/* The node's execution, in search_node.c. */
extern const CustomScanMethods vamana_search_methods;

/* Whether an executor's node is of this kind, and its scans may be approximate. */
extern bool vamana_is_ordered_search(const PlanState *node);

#endif
