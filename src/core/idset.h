/*
 * A growing hash set of node numbers.  All zeros is an empty set.
 */
#ifndef VAMANA_CORE_IDSET_H
#define VAMANA_CORE_IDSET_H

#include "core/store.h"

typedef struct VamanaIdSet
{
	uint32_t *slots; /* VAMANA_NONE where empty; never more than half are used */
	uint32_t bits;	 /* there are 2^bits of them */
	uint32_t count;
	uint32_t capacity;
} VamanaIdSet;

extern void vamana_idset_grow(VamanaStore *store, VamanaIdSet *set, uint32_t more);
extern void vamana_idset_clear(VamanaIdSet *set);

static inline uint32_t
vamana_id_hash(uint32_t id, uint32_t bits)
{
	return (id * 0x9E3779B1U) >> (32 - bits);
}

/* Make room for `more` ids. */
static inline void
vamana_idset_expect(VamanaStore *store, VamanaIdSet *set, uint32_t more)
{
	if (set->count + more >= (1U << set->bits) / 2)
		vamana_idset_grow(store, set, more);
}

/* Probe linearly, and return the slot that holds id, or else the first empty one. */
static inline uint32_t *
vamana_idset_slot(const VamanaIdSet *set, uint32_t id)
{
	uint32_t at = vamana_id_hash(id, set->bits);

	/* Which of the two ends the loop cannot be predicted, so they share a branch. */
	while ((uint64_t) (set->slots[at] ^ id) * ~set->slots[at] != 0)
		at = (at + 1) & ((1U << set->bits) - 1);
	return &set->slots[at];
}

static inline bool
vamana_idset_has(const VamanaIdSet *set, uint32_t id)
{
	return set->count > 0 && *vamana_idset_slot(set, id) == id;
}

/* Add an id, growing the set if need be.  Returns false if it was there already. */
static inline bool
vamana_idset_add(VamanaStore *store, VamanaIdSet *set, uint32_t id)
{
	uint32_t *slot;
	bool is_new;

	vamana_idset_expect(store, set, 1);
	slot = vamana_idset_slot(set, id);
	is_new = *slot == VAMANA_NONE;
	*slot = id;
	set->count += is_new;
	return is_new;
}

#endif
