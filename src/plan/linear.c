#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "filter/linear.h"
#include "plan/linear.h"

bool
vamana_is_fixed(Node *node)
{
	return !contain_var_clause(node) && !contain_volatile_functions(node) &&
		   !contain_subplans(node) && !expression_returns_set(node);
}

Node *
vamana_as_float8(Node *value)
{
	if (getBaseType(exprType(value)) == FLOAT8OID)
		return value;
	return (Node *) makeFuncExpr(F_FLOAT8_FLOAT4, FLOAT8OID, list_make1(value), InvalidOid,
								 InvalidOid, COERCE_IMPLICIT_CAST);
}

static bool
match_distance(OpExpr *call, IndexOptInfo *index, VamanaLinearExpr *form)
{
	if (list_length(call->args) != 2 ||
		!OidIsValid(get_op_opfamily_sortfamily(call->opno, index->opfamily[0])))
		return false;
	form->distance = call;
	if (match_index_to_operand(linitial(call->args), 0, index))
		form->query = lsecond(call->args);
	else if (match_index_to_operand(lsecond(call->args), 0, index) &&
			 get_commutator(call->opno) == call->opno)
		form->query = linitial(call->args);
	return form->query && !contain_var_clause(form->query) &&
		   !contain_volatile_functions(form->query) && !expression_returns_set(form->query);
}

static void
put_step_first(VamanaLinearExpr *form, VamanaArithmetic operation, Node *operand)
{
	form->operations = lcons_int(operation, form->operations);
	form->operands = lcons(vamana_as_float8(operand), form->operands);
}

static void
put_negation_first(VamanaLinearExpr *form)
{
	put_step_first(form, VAMANA_MULTIPLY,
				   (Node *) makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8), Float8GetDatum(-1),
									  false, FLOAT8PASSBYVAL));
}

static bool
is_zero(const Node *node)
{
	const Const *value = (const Const *) node;

	return IsA(node, Const) && !value->constisnull &&
		   (value->constlen == sizeof(float4) ? DatumGetFloat4(value->constvalue)
											  : DatumGetFloat8(value->constvalue)) == 0;
}

/* What one of the server's functions of two floats does, or -1. */
static int
arithmetic_of(Oid function)
{
	switch (function)
	{
		case F_FLOAT8PL:
		case F_FLOAT48PL:
		case F_FLOAT84PL:
			return VAMANA_ADD;
		case F_FLOAT8MI:
		case F_FLOAT48MI:
		case F_FLOAT84MI:
			return VAMANA_SUBTRACT;
		case F_FLOAT8MUL:
		case F_FLOAT48MUL:
		case F_FLOAT84MUL:
			return VAMANA_MULTIPLY;
		case F_FLOAT8DIV:
		case F_FLOAT84DIV:
			return VAMANA_DIVIDE;
		default:
			return -1;
	}
}

/* Note an operator's step, and return the operand that leads to the distance; or NULL. */
static Node *
match_step(OpExpr *call, VamanaLinearExpr *form)
{
	Oid function = get_opcode(call->opno);
	int operation = arithmetic_of(function);
	bool is_first;
	Node *other;

	if (function == F_FLOAT8UM)
		put_negation_first(form);
	if (function == F_FLOAT8UM || function == F_FLOAT8UP)
		return linitial(call->args);
	if (operation < 0)
		return NULL;
	is_first = contain_var_clause(linitial(call->args));
	other = list_nth(call->args, is_first);
	if (!vamana_is_fixed(other) || (operation == VAMANA_ADD && is_zero(other)) ||
		(operation == VAMANA_DIVIDE && !is_first))
		return NULL;
	if (operation == VAMANA_SUBTRACT && !is_first)
	{
		put_step_first(form, VAMANA_ADD, other);
		put_negation_first(form);
	}
	else
		put_step_first(form, operation, other);
	return list_nth(call->args, !is_first);
}

bool
vamana_match_linear(Node *expression, IndexOptInfo *index, VamanaLinearExpr *form)
{
	*form = (VamanaLinearExpr){0};
	while (expression && IsA(expression, OpExpr) &&
		   list_length(form->operations) <= VAMANA_MAX_LINEAR_STEPS)
	{
		if (match_distance((OpExpr *) expression, index, form))
			return true;
		expression = match_step((OpExpr *) expression, form);
	}
	return false;
}

bool
vamana_linear_may_go(PlannerInfo *root, const VamanaLinearExpr *form, int direction)
{
	ListCell *operation;
	ListCell *operand;

	forboth(operation, form->operations, operand, form->operands)
	{
		const Const *value;

		if (lfirst_int(operation) < VAMANA_MULTIPLY)
			continue;
		value = (Const *) estimate_expression_value(root, lfirst(operand));
		if (!IsA(value, Const))
			return true;
		if (value->constisnull || DatumGetFloat8(value->constvalue) == 0)
			return false;
		direction *= DatumGetFloat8(value->constvalue) < 0 ? -1 : 1;
	}
	return direction == 1;
}
