/*
 * VACUUM: the access method's callbacks.
 */
#ifndef VAMANA_VACUUM_VACUUM_H
#define VAMANA_VACUUM_VACUUM_H

#include "access/genam.h"

extern IndexBulkDeleteResult *vamana_bulk_delete(IndexVacuumInfo *info,
												 IndexBulkDeleteResult *stats,
												 IndexBulkDeleteCallback is_dead, void *context);
extern IndexBulkDeleteResult *vamana_vacuum_cleanup(IndexVacuumInfo *info,
													IndexBulkDeleteResult *stats);

/*
 * Where VACUUM did not call vamana_bulk_delete(), remove the rows that it pruned from the table all
 * the same.  Returns NULL if there were none to remove.
 */
extern IndexBulkDeleteResult *vamana_delete_bypassed(IndexVacuumInfo *info);

/* The bytes that this process may use for a VACUUM. */
extern uint64 vamana_vacuum_memory(void);

#endif
