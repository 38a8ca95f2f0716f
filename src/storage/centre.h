/*
 * Centres: the points that codes are relative to.  Each is a mean of several rows.
 *
 * The caller of any of these holds no buffer lock.
 */
#ifndef VAMANA_STORAGE_CENTRE_H
#define VAMANA_STORAGE_CENTRE_H

#include "storage/page.h"

/* Adding or subtracting a centre this many times longer than a vector rounds the vector away. */
#define VAMANA_FARTHEST_CENTRE 1024.0

/* The number of a centre that is all zeros, and is not stored.  It would lie on the metapage. */
#define VAMANA_ORIGIN 0

/*
 * Whether linking adds centres and VACUUM frees them.  In one dimension the origin gives an exact
 * code, and a centre has no room for the free list's pointer.
 */
static inline bool
vamana_centres_change(const VamanaIndex *index)
{
	return !vamana_layout_is_exact(&index->meta.layout) && index->meta.layout.dims > 1;
}

/* Read a centre into `point`.  A freed centre reads as the origin, and returns false. */
extern bool vamana_centre_read(VamanaIndex *index, uint32 centre, float *point);

/* Store a centre, in the place of a freed one if there is any, and return its number. */
extern uint32 vamana_centre_add(VamanaIndex *index, const float *point);

/*
 * For VACUUM: write the numbers of the centres that may begin on a centre page and are not free, at
 * most centres_per_page, and return their count.
 */
extern uint32 vamana_centres_on_page(const VamanaIndex *index, BlockNumber block, Page page,
									 uint32 *centres);

/* For VACUUM: zero a centre that no node uses, and put it in the free list. */
extern void vamana_centre_free(VamanaIndex *index, uint32 centre);

#endif
