#include "postgres.h"

#include "access/sysattr.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"

#include "plan/limit.h"
#include "plan/pushdown.h"

/*
 * Unless it is a policy, a pushed-down clause must cost less than this many operators, the default
 * cost of a PL/pgSQL function.  Rows that pass are tested twice, and some that the LIMIT would not
 * have reached.
 */
#define MOST_OPERATORS 100

/*
 * A subplan is shared by all the places that test it.  If it has a parameter of an outer query, the
 * first place to notice a change of that hides it from the others, which keep their old hash
 * tables.  A policy cannot refer to an outer query.  A subplan's own subplans are hard to trace, so
 * a volatile function in any that is planned so far counts against all.
 */
bool
vamana_may_repeat(PlannerInfo *root, Node *clause, bool is_policy)
{
	ListCell *cell;

	if (contain_volatile_functions(clause))
		return false;
	if (!contain_subplans(clause))
		return true;
	foreach (cell, root->glob->subroots)
		if (lfirst(cell) &&
			contain_volatile_functions((Node *) lfirst_node(PlannerInfo, cell)->parse))
			return false;
	for (const PlannerInfo *level = root; level && !is_policy; level = level->parent_root)
		if (level->hasRecursion || (level != root && level->plan_params != NIL))
			return false;
	return true;
}

static bool
reads_vector(const IndexOptInfo *index, Node *clause)
{
	Bitmapset *sources = bms_make_singleton(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber);
	Bitmapset *read = NULL;

	if (IsA(clause, NullTest) && IsA(((NullTest *) clause)->arg, Var))
		return false;
	pull_varattnos((Node *) linitial_node(TargetEntry, index->indextlist)->expr, index->rel->relid,
				   &sources);
	pull_varattnos(clause, index->rel->relid, &read);
	return bms_overlap(read, sources);
}

static Cost
cost_of(PlannerInfo *root, RestrictInfo *clause)
{
	QualCost cost;

	cost_qual_eval_node(&cost, (Node *) clause, root);
	return cost.per_tuple;
}

static bool
suits_pushdown(PlannerInfo *root, const IndexOptInfo *index, RestrictInfo *clause)
{
	bool is_policy = vamana_is_policy(root, clause);

	return vamana_may_repeat(root, (Node *) clause->clause, is_policy) &&
		   (is_policy || (!reads_vector(index, (Node *) clause->clause) &&
						  cost_of(root, clause) < MOST_OPERATORS * cpu_operator_cost));
}

/* A cheap clause that cannot leak is tested with those of row security's first level. */
static Index
level_of(PlannerInfo *root, RestrictInfo *clause)
{
	return clause->leakproof && cost_of(root, clause) < 10 * cpu_operator_cost
			   ? 0
			   : clause->security_level;
}

/* Whether a plan tests one clause before another that comes earlier in the query. */
static bool
is_tested_before(PlannerInfo *root, RestrictInfo *one, RestrictInfo *other)
{
	return level_of(root, one) != level_of(root, other)
			   ? level_of(root, one) < level_of(root, other)
			   : cost_of(root, one) < cost_of(root, other);
}

/*
 * Clauses are pushed down as far as the first unsuitable one, since row security needs their order.
 */
static List *
choose_pushed(PlannerInfo *root, const IndexOptInfo *index, List *clauses)
{
	RestrictInfo *unsuitable = NULL;
	List *pushed = NIL;
	ListCell *cell;

	foreach (cell, clauses)
	{
		RestrictInfo *clause = lfirst(cell);
		ListCell *earlier;

		if (unsuitable && !is_tested_before(root, clause, unsuitable))
			continue;
		if (suits_pushdown(root, index, clause))
		{
			pushed = lappend(pushed, clause);
			continue;
		}
		unsuitable = clause;
		foreach (earlier, pushed)
			if (is_tested_before(root, unsuitable, lfirst(earlier)))
				pushed = foreach_delete_current(pushed, earlier);
	}
	return pushed;
}

/*
 * A limit ends the scan only if every policy is pushed down.  The executor would count hidden rows
 * by distance.
 */
VamanaClauses
vamana_sort_clauses(PlannerInfo *root, const IndexPath *path)
{
	IndexOptInfo *index = path->indexinfo;
	VamanaClauses clauses = {0};
	bool may_limit = true;
	ListCell *cell;

	foreach (cell, index->indrestrictinfo)
	{
		RestrictInfo *clause = lfirst(cell);

		if (clause->pseudoconstant || !list_member_ptr(index->rel->baserestrictinfo, clause) ||
			is_redundant_with_indexclauses(clause, path->indexclauses))
			continue;
		clauses.all = lappend(clauses.all, clause);
		if (!vamana_is_policy(root, clause) && reads_vector(index, (Node *) clause->clause) &&
			!contain_volatile_functions((Node *) clause->clause))
			clauses.deferred = lappend(clauses.deferred, clause);
	}
	clauses.pushed = choose_pushed(root, index, list_difference_ptr(clauses.all, clauses.deferred));
	foreach (cell, clauses.all)
		if (vamana_is_policy(root, lfirst(cell)))
		{
			clauses.has_policy |= list_member_ptr(clauses.pushed, lfirst(cell));
			may_limit &= list_member_ptr(clauses.pushed, lfirst(cell));
		}
	foreach (cell, may_limit ? clauses.deferred : NIL)
	{
		VamanaLimitClause *limit =
			vamana_match_limit(root, lfirst(cell), index, linitial(path->indexorderbys));

		if (limit)
			clauses.limits = lappend(clauses.limits, limit);
	}
	return clauses;
}

bool
vamana_may_repeat_filter(PlannerInfo *root, const RelOptInfo *table)
{
	ListCell *cell;

	foreach (cell, table->baserestrictinfo)
		if (!vamana_may_repeat(root, (Node *) lfirst_node(RestrictInfo, cell)->clause,
							   vamana_is_policy(root, lfirst(cell))))
			return false;
	return true;
}
