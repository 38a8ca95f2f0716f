#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "plan/implied.h"
#include "plan/pushdown.h"

/* The comparison by which an uncorrelated ANY subplan tests its one column, or NULL. */
static const OpExpr *
comparison_of(const SubPlan *subplan)
{
	const OpExpr *comparison = (const OpExpr *) subplan->testexpr;
	const Node *column;

	if (subplan->subLinkType != ANY_SUBLINK || subplan->parParam != NIL)
		return NULL;
	if (!is_opclause(comparison) || list_length(comparison->args) != 2)
		return NULL;
	column = lsecond(comparison->args);
	if (IsA(column, RelabelType))
		column = (const Node *) ((const RelabelType *) column)->arg;
	return IsA(column, Param) && ((const Param *) column)->paramkind == PARAM_EXEC &&
				   ((const Param *) column)->paramid == linitial_int(subplan->paramIds) &&
				   OidIsValid(get_array_type(subplan->firstColType))
			   ? comparison
			   : NULL;
}

/*
 * The array runs the same plan as the subplan does.  Of alternative subplans, the planner keeps
 * only those that some place has chosen, so the array is then made an alternative with no rival.
 */
static Node *
as_array_test(const SubPlan *subplan, bool is_alternative)
{
	const OpExpr *comparison = comparison_of(subplan);
	ScalarArrayOpExpr *test;
	SubPlan *array;

	if (comparison == NULL)
		return NULL;
	array = copyObject((SubPlan *) subplan);
	array->subLinkType = ARRAY_SUBLINK;
	array->testexpr = NULL;
	array->paramIds = NIL;
	array->useHashTable = false;

	test = makeNode(ScalarArrayOpExpr);
	test->opno = comparison->opno;
	test->opfuncid = get_opcode(comparison->opno);
	test->useOr = true;
	test->inputcollid = comparison->inputcollid;
	test->args = list_make2(copyObject(linitial(comparison->args)), array);
	test->location = -1;
	if (is_alternative)
	{
		AlternativeSubPlan *only = makeNode(AlternativeSubPlan);

		only->subplans = list_make1(array);
		lsecond(test->args) = only;
	}
	return (Node *) test;
}

/* Replace the subplans that a clause has under ANDs and ORs. */
static Node *
with_arrays(Node *clause) /* NOLINT(*-no-recursion) */
{
	Node *test = NULL;
	List *arms = NIL;
	ListCell *cell;

	check_stack_depth();
	if (IsA(clause, SubPlan))
		test = as_array_test((SubPlan *) clause, false);
	else if (IsA(clause, AlternativeSubPlan))
		test = as_array_test(llast(((AlternativeSubPlan *) clause)->subplans), true);
	else if (is_andclause(clause) || is_orclause(clause))
	{
		foreach (cell, ((BoolExpr *) clause)->args)
			arms = lappend(arms, with_arrays(lfirst(cell)));
		test = (Node *) makeBoolExpr(((BoolExpr *) clause)->boolop, arms, -1);
	}
	return test ? test : clause;
}

/* An OR less its arms that read no row, which are added to *guards.  Any other clause stays. */
static Node *
without_guards(Node *clause, List **guards)
{
	List *arms = NIL;
	ListCell *cell;

	if (!is_orclause(clause))
		return clause;
	foreach (cell, ((BoolExpr *) clause)->args)
		if (contain_var_clause(lfirst(cell)))
			arms = lappend(arms, lfirst(cell));
		else
			*guards = lappend(*guards, lfirst(cell));
	return list_length(arms) == 1 ? linitial(arms) : (Node *) make_orclause(arms);
}

/*
 * An index evaluates its keys whether they are void or not.  The query would not evaluate them, and
 * that may raise an error, as in $1 = '' OR tenant = $1::int.
 */
static Node *
unless_void(Node *node, void *guard)
{
	CaseExpr *choice;
	CaseWhen *when;

	if (node == NULL || IsA(node, Const))
		return node;
	if (!IsA(node, List) && !contain_var_clause(node))
	{
		when = makeNode(CaseWhen);
		when->expr = copyObject((Expr *) guard);
		when->result =
			(Expr *) makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
		choice = makeNode(CaseExpr);
		choice->casetype = exprType(node);
		choice->casecollid = exprCollation(node);
		choice->args = list_make1(when);
		choice->defresult = (Expr *) node;
		choice->location = when->location = -1;
		return (Node *) choice;
	}
	return IsA(node, List) || IsA(node, BoolExpr) || IsA(node, OpExpr) ||
				   IsA(node, ScalarArrayOpExpr)
			   ? expression_tree_mutator(node, unless_void, guard)
			   : node;
}

/* An index may apply any clause of row security's first level, but only some of the others. */
VamanaImplied
vamana_imply_clauses(PlannerInfo *root, RelOptInfo *table)
{
	VamanaImplied implied = {0};
	ListCell *cell;
	ListCell *part;

	foreach (cell, table->baserestrictinfo)
	{
		RestrictInfo *given = lfirst(cell);
		Node *clause = (Node *) given->clause;
		List *guards = NIL;
		Expr *guard;

		if (given->security_level > table->baserestrict_min_security ||
			!contain_var_clause(clause) ||
			!vamana_may_repeat(root, clause, vamana_is_policy(root, given)))
			continue;
		clause = with_arrays(without_guards(clause, &guards));
		if (equal(clause, given->clause))
			continue;
		guard = guards == NIL			   ? (Expr *) makeBoolConst(false, false)
				: list_length(guards) == 1 ? linitial(guards)
										   : make_orclause(guards);
		if (guards != NIL)
			clause = unless_void(clause, guard);
		foreach (part, make_ands_implicit((Expr *) clause))
		{
			RestrictInfo *added;

			if (!contain_var_clause(lfirst(part)))
				continue;
			added = make_simple_restrictinfo(root, lfirst(part));
			implied.clauses = lappend(implied.clauses, added);
			implied.guards = lappend(implied.guards, guard);
			implied.origins = lappend(implied.origins, given);
			if (guards != NIL)
				implied.guarded = lappend(implied.guarded, added);
		}
	}
	return implied;
}
