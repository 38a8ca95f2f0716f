/*
 * Finding a row's node from its TID.
 *
 * Each backend remembers the nodes of rows in a table of a fixed size.  An entry is only a guess,
 * which is checked against the record that it names.  So no change to an index need tell the table,
 * and a caller must have another way for a row that is not found.
 */
#ifndef VAMANA_STORAGE_ROW_MAP_H
#define VAMANA_STORAGE_ROW_MAP_H

#include "storage/page.h"

#define VAMANA_ROWS_AT_ONCE 64

/*
 * For each of up to VAMANA_ROWS_AT_ONCE rows, give its node and copy the start of its record, or
 * else give VAMANA_NONE.  The index's table must be set.
 */
extern void vamana_row_map_read(VamanaIndex *index, const uint64 *rows, uint32 count, Size bytes,
								uint32 *nodes, char *records);

/* Whether there is room to remember a row.  There is for about the first six million of a table. */
extern bool vamana_row_map_covers(const VamanaIndex *index, uint64 row);

/* Remember the rows of this many pages of the index, going on from where the last call ended. */
extern void vamana_row_map_learn(VamanaIndex *index, uint64 pages);

#endif
