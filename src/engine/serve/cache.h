/*
 * Which vectors are resident, and where.  The cache hands out locations, and never follows one.
 *
 * The device's memory is cut into equal *slabs*.  Each belongs to the *index cache* of one index,
 * and is filled once with its vectors, end to end.  When a new slab is needed and the limit allows
 * none, the one whose vectors were on average used longest ago is emptied.  Any of them that are
 * still wanted come back side by side, so the vectors in use gather in the slabs that stay.
 *
 * An index cache may also have a *holding*: slabs for its graph, which stay or go together.  They
 * go once they were used longer ago than the slab that would be emptied, but never for the sake of
 * their own index's vectors.
 */
#ifndef VAMANA_ENGINE_SERVE_CACHE_H
#define VAMANA_ENGINE_SERVE_CACHE_H

#include "vamana_rerank.h"
#include "wire/service.h"

typedef struct VamanaCache VamanaCache;

/*
 * Takes no more than `limit` bytes from reserve(), and never gives any back.  NULL for no memory.
 */
extern VamanaCache *vamana_cache_open(uint64_t limit, VamanaLocation (*reserve)(size_t bytes));
extern void vamana_cache_close(VamanaCache *cache);

/* Set found[i] to where names[i] is resident, or to 0. */
extern void vamana_cache_find(VamanaCache *cache, const VamanaIndexKey *key,
							  const VamanaVectorName *names, uint32_t count, VamanaLocation *found);

/*
 * Set homes[i] to where the caller must put the vector names[i] before the next is measured, or to
 * 0 if it is resident already or there is no room.  Earlier builds of the index are forgotten.
 * bytes[i] is its size, a multiple of VAMANA_VECTOR_ALIGNMENT.
 */
extern void vamana_cache_admit(VamanaCache *cache, const VamanaIndexKey *key,
							   const VamanaVectorName *names, const uint32_t *bytes, uint32_t count,
							   VamanaLocation *homes);

/* Put out every vector of an index, so that dead rows take no room once it is loaded again. */
extern void vamana_cache_forget(VamanaCache *cache, const VamanaIndexKey *key);

typedef struct VamanaHolding
{
	void (*release)(struct VamanaHolding *holding);
} VamanaHolding;

/* Give an index a holding of no slabs, in place of any other.  On failure it is released. */
extern bool vamana_cache_hold(VamanaCache *cache, const VamanaIndexKey *key,
							  VamanaHolding *holding);

/* An index's holding, which is marked as used; or NULL. */
extern VamanaHolding *vamana_cache_holding(VamanaCache *cache, const VamanaIndexKey *key);

/* Add slabs to an index's holding.  After a failure it may have some of them. */
extern bool vamana_cache_take_slabs(VamanaCache *cache, const VamanaIndexKey *key, uint32_t count,
									VamanaLocation *bases);

/* Release an index's holding, if it has one. */
extern void vamana_cache_let_go(VamanaCache *cache, const VamanaIndexKey *key);

extern size_t vamana_cache_slab_bytes(const VamanaCache *cache);
extern uint32_t vamana_cache_slab_limit(const VamanaCache *cache);

/* Until this is called, no location that was handed out is used for another vector. */
extern void vamana_cache_end_launch(VamanaCache *cache);

/* Fill in a reply's totals, and its figures for this index. */
extern void vamana_cache_report(const VamanaCache *cache, const VamanaIndexKey *key,
								VamanaReply *reply);

#endif
