/*
 * Reading a table's out-of-line values in bulk.
 *
 * The server's own detoasting opens the TOAST table and descends its index for every value.  Values
 * that were stored together have ids close together, so here one index scan serves a whole run.
 */
#ifndef VAMANA_PG_TOAST_H
#define VAMANA_PG_TOAST_H

#include "utils/relcache.h"

#define VAMANA_TOAST_PREFETCH 256

typedef struct VamanaToastReader VamanaToastReader;

/* Lives in the current memory context.  A bulk reader leaves shared buffers as they were. */
extern VamanaToastReader *vamana_toast_open(Relation heap, bool is_bulk);

/*
 * A value from the table, brought in line but not decompressed, and good until the next call.  A
 * value that is not in the table's TOAST table, or is damaged or gone, is returned as it came.
 */
extern Datum vamana_toast_read(VamanaToastReader *reader, Datum value);

/* The id under which vamana_toast_read() would seek a value, or InvalidOid. */
extern Oid vamana_toast_id(const VamanaToastReader *reader, Datum value);

/*
 * Have the pages that hold the values of up to VAMANA_TOAST_PREFETCH ids read from disk together:
 * first the leaves of the TOAST table's index, and then the chunks.
 */
extern void vamana_toast_prefetch(VamanaToastReader *reader, const Oid *ids, uint32 count);

/* Drop the pins that the last read left. */
extern void vamana_toast_release(VamanaToastReader *reader);

extern void vamana_toast_close(VamanaToastReader *reader);

#endif
