/*
 * Finding a row's node from its TID.
 *
 * Each backend remembers the nodes of rows in a table of limited size.  An entry is only a guess,
 * which is checked against the record that it names.  So no change to an index need tell the table,
 * and a caller must have another way for a row that is not found.
 */
#ifndef VAMANA_STORAGE_ROW_MAP_H
#define VAMANA_STORAGE_ROW_MAP_H

#include "storage/page.h"

#define VAMANA_ROWS_AT_ONCE 64

/* One index's part of the table. */
typedef struct VamanaRowMap
{
	VamanaIndex *index;
	uint32 first; /* the entry of the table's first block */
	uint32 per_block;
} VamanaRowMap;

/* The index must be a graph's, with its table set and the sizes of both files known. */
extern VamanaRowMap vamana_row_map_open(VamanaIndex *index);

/*
 * For each of up to VAMANA_ROWS_AT_ONCE rows, give its node and copy the start of its record, or
 * else give VAMANA_NONE.
 */
extern void vamana_row_map_read(const VamanaRowMap *map, const uint64 *rows, uint32 count,
								Size bytes, uint32 *nodes, char *records);

/*
 * Whether there is room to remember a row.  A table's first rows take about 5 bytes each, up to
 * work_mem or 32 MB, whichever is more.
 */
extern bool vamana_row_map_covers(const VamanaRowMap *map, uint64 row);

/* Remember the rows of this many pages of the index, going on from where the last call ended. */
extern void vamana_row_map_learn(const VamanaRowMap *map, uint64 pages);

#endif
