/*
 * Sorting a tree's entries, in temporary files if they exceed a given memory.
 */
#ifndef VAMANA_FILTER_ENTRY_SORT_H
#define VAMANA_FILTER_ENTRY_SORT_H

typedef struct VamanaEntrySort VamanaEntrySort;

/* Lives in the current memory context.  More than `most` entries of this many words go to files. */
extern VamanaEntrySort *vamana_entry_sort_open(int words, uint64 most, int kilobytes);

/* The place to write one more entry to.  The sort is quickest if their nodes rise. */
extern uint32 *vamana_entry_sort_put(VamanaEntrySort *sort);

/* Nothing may be put after this. */
extern void vamana_entry_sort_finish(VamanaEntrySort *sort);

/* Copy out the least entry left.  There must be one. */
extern void vamana_entry_sort_get(VamanaEntrySort *sort, uint32 *entry);

/* Release what is not memory. */
extern void vamana_entry_sort_close(VamanaEntrySort *sort);

#endif
