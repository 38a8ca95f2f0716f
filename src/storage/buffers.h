/*
 * Finding pages in shared buffers without the buffer mapping table.
 *
 * A search reads about a thousand scattered records, and spends most of its time waiting for
 * memory.  So each backend remembers the buffer that each block was last seen in.  That saves the
 * lookup, and gives a record's probable address early enough to prefetch it or read it
 * optimistically.  docs/internals/storage.md says why an optimistic read is safe.
 */
#ifndef VAMANA_STORAGE_BUFFERS_H
#define VAMANA_STORAGE_BUFFERS_H

#include "core/store.h"
#include "storage/page.h"

/* Give an index its place among the backend's guesses, before any other function here takes it. */
extern void vamana_place_guesses(VamanaIndex *index);

/*
 * Guess where in shared buffers each node's record is, or give NULL, and prefetch its first bytes.
 * Nothing is pinned or locked, so the bytes there may change or be replaced at any moment.
 */
extern void vamana_guess_nodes(const VamanaIndex *index, const uint32 *nodes, uint32 count,
							   Size bytes, const VamanaNode **records);

/*
 * Set to NULL each record whose buffer no longer holds its page.  The other pages count as
 * used.  Returns how many records are left.
 */
extern uint32 vamana_check_guesses(const VamanaIndex *index, const uint32 *nodes, uint32 count,
								   const VamanaNode **records);

/*
 * Guess where one node's record is, looking its page up if the remembered buffer is wrong.  If no
 * buffer has the page, start to read it from disk and return NULL.
 */
extern const VamanaNode *vamana_locate_node(VamanaIndex *index, uint32 node);

/*
 * Look up the pages of up to VAMANA_MAX_READ nodes, and have those that no buffer holds read from
 * disk together.  The caller holds no buffer lock.
 */
extern void vamana_prefetch_nodes(VamanaIndex *index, const uint32 *nodes, uint32 count);

/* Return a node page pinned, and locked in shared mode. */
extern Buffer vamana_lock_node_page(VamanaIndex *index, BlockNumber block);

/* The same, or InvalidBuffer if the page is of another kind. */
extern Buffer vamana_lock_if_node_page(VamanaIndex *index, BlockNumber block);

/* The page that a table's block was last seen in, or NULL.  It is not pinned, so it may change. */
extern const char *vamana_guess_table_page(Relation table, BlockNumber block);

extern void vamana_remember_table_page(Relation table, BlockNumber block, Buffer buffer);

/* As ReadBuffer(), but with no lookup if the page is where it was last seen. */
extern Buffer vamana_pin_table_page(Relation table, BlockNumber block);

#endif
