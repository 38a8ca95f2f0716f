/*
 * Opening an index that a user has named in a call to one of our functions.
 */
#ifndef VAMANA_SQL_OPEN_H
#define VAMANA_SQL_OPEN_H

#include "fmgr.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#include "heap/owner.h"

typedef struct VamanaOpened
{
	Relation rel;
	Relation heap;
	VamanaCaller caller;
} VamanaOpened;

/*
 * Lock the table and then the index, and raise an error unless it is a usable vamana_gpu index
 * whose every row the user may read.
 *
 * Until the close, the session acts as the table's owner and is restricted as in a build, since the
 * index's expressions may be evaluated.
 */
extern VamanaOpened vamana_sql_open(Oid index);

/*
 * As vamana_sql_open(), on a call's first argument.  The user must own the table, or else have been
 * granted the function as well.
 */
extern VamanaOpened vamana_sql_open_to_inspect(FunctionCallInfo fcinfo);

/*
 * Lock the table and an index of ours, which may be partitioned, for a function that only makes a
 * query of them.  The session stays as it is, and the caller closes the two relations.
 */
extern VamanaOpened vamana_sql_open_to_query(Oid index);

/* As vamana_sql_open(), for a function that writes to the index.  The user must own the table. */
extern VamanaOpened vamana_sql_open_to_change(Oid index);

/* Raise an error if the snapshot may see another value of a row than the one that was indexed. */
extern void vamana_sql_check_snapshot(const VamanaOpened *opened, Snapshot snapshot);

/* Close the index, and restore the user and settings.  The locks last to the transaction's end. */
extern void vamana_sql_close(const VamanaOpened *opened);

#endif
