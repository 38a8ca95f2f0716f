/*
 * Opening an index that a user has named in a call to one of our functions.
 */
#ifndef VAMANA_SQL_OPEN_H
#define VAMANA_SQL_OPEN_H

#include "storage/lockdefs.h"
#include "utils/relcache.h"

/*
 * Lock the table and then the index, and raise an error unless it is a usable vamana_gpu index
 * whose every row the user may read.
 *
 * Until the close, the session acts as the table's owner and is restricted as in a build, since the
 * index's expressions may be evaluated.  Only one index may be open so at a time.
 */
extern Relation vamana_sql_open(Oid index, LOCKMODE lock, Relation *heap);

/* The locks are kept until the transaction ends. */
extern void vamana_sql_close(Relation rel, Relation heap);

#endif
