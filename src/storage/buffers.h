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

#include "storage/page.h"

/*
 * Guess where in shared buffers each node's record is, or give NULL, and prefetch its first bytes.
 * Nothing is pinned or locked, so the bytes there may change or be replaced at any moment.
 */
extern void vamana_guess_nodes(const VamanaIndex *index, const uint32 *nodes, uint32 count,
							   Size bytes, const VamanaNode **records);

/*
 * Set to NULL each record whose buffer no longer holds its page.  Do the same where the page's
 * usage count is low, so that the caller pins the page and it is not evicted.  Returns how many are
 * left.
 */
extern uint32 vamana_check_guesses(const VamanaIndex *index, const uint32 *nodes, uint32 count,
								   const VamanaNode **records);

/*
 * Guess where one node's record is, looking its page up if the remembered buffer is wrong.  If no
 * buffer has the page, start to read it from disk and return NULL.
 */
extern const VamanaNode *vamana_locate_node(VamanaIndex *index, uint32 node);

/* Return a node page pinned, and locked in shared mode. */
extern Buffer vamana_lock_node_page(VamanaIndex *index, BlockNumber block);

/* The same, or InvalidBuffer if the page is of another kind. */
extern Buffer vamana_lock_if_node_page(VamanaIndex *index, BlockNumber block);

/* The page that a block was last seen in, or NULL.  It is not pinned, so it may change. */
extern const char *vamana_guess_page(Relation rel, BlockNumber block);

extern void vamana_remember_buffer(Relation rel, BlockNumber block, Buffer buffer);

#endif
