/*
 * Reading indexed values back from the table.
 */
#ifndef VAMANA_HEAP_ROWS_H
#define VAMANA_HEAP_ROWS_H

#include "executor/tuptable.h"
#include "utils/snapshot.h"

#include "pg/toast.h"
#include "storage/page.h"

#define VAMANA_MAX_READ_AHEAD VAMANA_TOAST_PREFETCH

typedef struct VamanaRows VamanaRows;

/* Lives in the current memory context.  is_bulk is as for vamana_toast_open(). */
extern VamanaRows *vamana_rows_open(Relation rel, Relation heap, Snapshot snapshot, bool is_bulk);

/* A hint that these rows are next, so that their cache misses overlap. */
extern void vamana_rows_prefetch(const VamanaRows *rows, const uint64 *list, uint32 count);

/*
 * Have the pages of up to VAMANA_MAX_READ_AHEAD rows read from disk together, and `with_values`
 * those of their indexed values in TOAST.  That repeats part of each row's fetch, so it pays only
 * where fetches wait for a disk.  The version that was last found is lost.
 */
extern void vamana_rows_read_ahead(VamanaRows *rows, const uint64 *list, uint32 count,
								   bool with_values);

/* Whether the snapshot sees a version of the row.  The caller holds no buffer lock. */
extern bool vamana_rows_visible(VamanaRows *rows, uint64 row);

/*
 * Whether the visibility map says that every snapshot sees the row, which spares a visit to its
 * page.  This is only a hint, since VACUUM may have removed the row since it was found.
 */
extern bool vamana_rows_seem_visible(VamanaRows *rows, uint64 row);

/*
 * The row of the version that the snapshot sees, or VAMANA_NO_ROW.  This is quicker, since it gives
 * no values.  The version that was last found is lost.
 */
extern uint64 vamana_rows_version(VamanaRows *rows, uint64 row);

/* The version that was just found. */
extern TupleTableSlot *vamana_rows_slot(VamanaRows *rows);

/*
 * Its indexed value, detoasted and good until the next call.  Returns false if that is NULL, or if
 * a dirty snapshot saw a row that has since died and been cleaned up.
 */
extern bool vamana_rows_value(VamanaRows *rows, Datum *value);

static inline bool
vamana_rows_fetch(VamanaRows *rows, uint64 row, Datum *value)
{
	return vamana_rows_visible(rows, row) && vamana_rows_value(rows, value);
}

/* vamana_value_floats(), in memory that is good until the next fetch or release. */
extern const float *vamana_rows_floats(VamanaRows *rows, const VamanaIndex *index, Datum value);

/* The row of the version that was just found, which differs after a HOT update. */
extern uint64 vamana_rows_found(const VamanaRows *rows);

/*
 * Whether the version just fetched was HOT-updated.  If that came before the index was built, the
 * index holds another value for the row, which only an older snapshot than the build's does not
 * see.
 */
extern bool vamana_rows_superseded(VamanaRows *rows);

/* Drop the pins that the last fetch left. */
extern void vamana_rows_release(VamanaRows *rows);

extern void vamana_rows_close(VamanaRows *rows);

#endif
