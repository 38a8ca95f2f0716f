/*
 * Memory for a search's growing arrays, kept from one scan to the next.
 *
 * The C library gives large freed blocks back to the system, so a scan would otherwise take from
 * dozens to hundreds of page faults.  A backend keeps one arena, from its first scan on.
 */
#ifndef VAMANA_SCAN_ARENA_H
#define VAMANA_SCAN_ARENA_H

/* A child of the current context: the kept arena, unless another scan has it. */
extern MemoryContext vamana_arena_take(void);

/* Free all that is in it.  After an error, it just goes with its parent. */
extern void vamana_arena_return(MemoryContext arena);

#endif
