/*
 * Sorting rows by a number, in temporary files if they exceed a given memory.
 */
#ifndef VAMANA_PG_SORTER_H
#define VAMANA_PG_SORTER_H

typedef struct VamanaSorted
{
	double key; /* not NaN */
	uint64 row;
	uint32 node;
	uint32 version;
	uint64 digest;
} VamanaSorted;

typedef struct VamanaSorter VamanaSorter;

extern VamanaSorter *vamana_sorter_open(int kilobytes);
extern void vamana_sorter_put(VamanaSorter *sorter, VamanaSorted item);

/* Put a row in a sorter, so that it comes out in the table's order. */
static inline void
vamana_put_by_row(VamanaSorter *sorter, uint64 row, uint32 node, uint32 version)
{
	vamana_sorter_put(sorter, (VamanaSorted){(double) row, row, node, version, 0});
}

/* Take the least item left, with equal keys in row order.  No item may be put afterwards. */
extern bool vamana_sorter_get(VamanaSorter *sorter, VamanaSorted *item);

/* Free the sorter, if there is one, and set *sorter to NULL. */
extern void vamana_sorter_close(VamanaSorter **sorter);

#endif
