#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type_d.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"

#include "am/limit.h"

#define LIMIT_STRATEGY 2

PG_FUNCTION_INFO_V1(vamana_gpu_distance_limit);

Datum
vamana_gpu_distance_limit(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

/* Whether an expression is the path's distance, with its arguments either way round. */
static bool
is_distance(const IndexPath *path, const Node *node)
{
	const OpExpr *order = linitial_node(OpExpr, path->indexorderbys);
	const OpExpr *other = (const OpExpr *) node;

	return IsA(node, OpExpr) && other->opno == order->opno &&
		   (equal(other->args, order->args) ||
			(get_commutator(order->opno) == order->opno &&
			 equal(other->args, list_make2(lsecond(order->args), linitial(order->args)))));
}

/* What a clause says that the distance is less than, or at most; or NULL. */
static Node *
limit_of(const IndexPath *path, const Expr *clause)
{
	const OpExpr *comparison = (const OpExpr *) clause;
	Oid floats = linitial_node(PathKey, path->path.pathkeys)->pk_opfamily;
	int strategy;
	Node *distance;
	Node *limit;

	if (!is_opclause(clause))
		return NULL;
	strategy = get_op_opfamily_strategy(comparison->opno, floats);
	if (strategy == InvalidStrategy || strategy == BTEqualStrategyNumber)
		return NULL;
	distance = list_nth(comparison->args, strategy > BTEqualStrategyNumber);
	limit = list_nth(comparison->args, strategy < BTEqualStrategyNumber);
	if (!is_distance(path, distance) || contain_var_clause(limit) ||
		contain_volatile_functions(limit))
		return NULL;
	return coerce_to_target_type(NULL, limit, exprType(limit), FLOAT8OID, -1, COERCION_IMPLICIT,
								 COERCE_IMPLICIT_CAST, -1);
}

/*
 * A distance is not leakproof.  So it may end the scan only if the index itself applies the
 * policies and barriers that come before it; or else the rows that those remove could be counted by
 * distance.
 */
static bool
comes_first(const IndexPath *path, const RestrictInfo *restriction)
{
	ListCell *cell;

	foreach (cell, path->indexinfo->indrestrictinfo)
	{
		RestrictInfo *other = lfirst(cell);

		if (other->security_level < restriction->security_level &&
			!is_redundant_with_indexclauses(other, path->indexclauses))
			return false;
	}
	return true;
}

void
vamana_add_limits(PlannerInfo *root, IndexPath *path)
{
	IndexOptInfo *index = path->indexinfo;
	Expr *column = linitial_node(TargetEntry, index->indextlist)->expr;

	ListCell *cell;

	foreach (cell, index->indrestrictinfo)
	{
		RestrictInfo *restriction = lfirst(cell);
		Expr *limit = (Expr *) limit_of(path, restriction->clause);
		IndexClause *added;
		Oid carrier;

		if (limit == NULL || !comes_first(path, restriction))
			continue;
		carrier = get_opfamily_member(index->opfamily[0], INTERNALOID, FLOAT8OID, LIMIT_STRATEGY);
		if (!OidIsValid(carrier))
			return;
		added = makeNode(IndexClause);
		added->rinfo = restriction;
		added->lossy = true;
		added->indexquals = list_make1(make_simple_restrictinfo(
			root, make_opclause(carrier, BOOLOID, false, copyObject(column), copyObject(limit),
								InvalidOid, InvalidOid)));

		/* Other paths share the list. */
		path->indexclauses = lcons(added, list_copy(path->indexclauses));
	}
}
