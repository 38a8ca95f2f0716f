#include "postgres.h"

#include "catalog/pg_operator_d.h"
#include "catalog/pg_type_d.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "plan/limit.h"

/* The script of 0.1.0, which every installation runs, names this function.  Nothing calls it. */
PG_FUNCTION_INFO_V1(vamana_gpu_distance_limit);

Datum
vamana_gpu_distance_limit(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

static Expr *
as_bytes(Node *value)
{
	return (Expr *) makeRelabelType((Expr *) value, BYTEAOID, -1, InvalidOid, COERCE_IMPLICIT_CAST);
}

/*
 * The condition that two expressions give the same query vector, or NULL if they cannot be known
 * to.  They may be two parameters or two subqueries, so the executor decides.  Their bytes are
 * compared, since the user may lack the right to call the type's own equality.
 */
static Node *
same_query(Node *one, Node *other)
{
	if (equal(one, other))
		return makeBoolConst(true, false);
	if ((IsA(one, Const) && IsA(other, Const)) || !vamana_is_fixed(one) ||
		!vamana_is_fixed(other) || get_typlen(exprType(one)) != -1)
		return NULL;
	return (Node *) make_opclause(ByteaEqualOperator, BOOLOID, false, as_bytes(one),
								  as_bytes(other), InvalidOid, InvalidOid);
}

VamanaLimitClause *
vamana_match_limit(PlannerInfo *root, RestrictInfo *clause, IndexOptInfo *index,
				   const OpExpr *order)
{
	const OpExpr *comparison = (const OpExpr *) clause->clause;
	VamanaLimitClause limit = {.clause = clause};
	bool is_first;

	if (!is_opclause(comparison) || list_length(comparison->args) != 2)
		return NULL;
	is_first = contain_var_clause(linitial(comparison->args));
	limit.bound = list_nth(comparison->args, is_first);
	if (!vamana_match_linear(list_nth(comparison->args, !is_first), index, &limit.form) ||
		!vamana_is_fixed(limit.bound) || !vamana_is_fixed(limit.form.query))
		return NULL;
	limit.strategy = get_op_opfamily_strategy(
		comparison->opno,
		get_op_opfamily_sortfamily(limit.form.distance->opno, index->opfamily[0]));
	if (limit.strategy == InvalidStrategy || limit.strategy == BTEqualStrategyNumber)
		return NULL;
	if (!is_first)
		limit.strategy = BTMaxStrategyNumber + 1 - limit.strategy;
	limit.bound = vamana_as_float8(limit.bound);
	limit.condition = same_query(limit.form.query, order ? lsecond(order->args) : limit.form.query);
	if (limit.condition == NULL || (order && order->opno != limit.form.distance->opno) ||
		!vamana_linear_may_go(root, &limit.form, limit.strategy < BTEqualStrategyNumber ? 1 : -1))
		return NULL;
	return memcpy(palloc(sizeof(limit)), &limit, sizeof(limit));
}
