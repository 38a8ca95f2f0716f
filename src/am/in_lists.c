#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "am/in_lists.h"

static bool
suits_column(const ScalarArrayOpExpr *clause, IndexOptInfo *index, int column)
{
	Oid collation = index->indexcollations[column];

	return match_index_to_operand(linitial(clause->args), column, index) &&
		   (!OidIsValid(collation) || collation == clause->inputcollid) &&
		   op_in_opfamily(clause->opno, index->opfamily[column]);
}

/* The filter column by which the index can apply a restriction, or 0. */
static int
column_of(RestrictInfo *restriction, IndexOptInfo *index)
{
	const ScalarArrayOpExpr *clause = (ScalarArrayOpExpr *) restriction->clause;

	if (!IsA(clause, ScalarArrayOpExpr) || !clause->useOr ||
		contain_var_clause(lsecond(clause->args)) ||
		contain_volatile_functions(lsecond(clause->args)) ||
		!restriction_is_securely_promotable(restriction, index->rel))
		return 0;
	for (int column = 1; column < index->nkeycolumns; column++)
		if (suits_column(clause, index, column))
			return column;
	return 0;
}

void
vamana_add_in_lists(IndexPath *path)
{
	ListCell *cell;

	if (PG_VERSION_NUM >= 170000 || path->indexorderbys == NIL)
		return;
	foreach (cell, path->indexinfo->indrestrictinfo)
	{
		RestrictInfo *restriction = lfirst(cell);
		int column = column_of(restriction, path->indexinfo);
		IndexClause *added;

		if (column == 0)
			continue;
		added = makeNode(IndexClause);
		added->rinfo = restriction;
		added->indexquals = list_make1(restriction);
		added->indexcol = (AttrNumber) column;

		/* Other paths share the list. */
		path->indexclauses = lappend(list_copy(path->indexclauses), added);
	}
}
