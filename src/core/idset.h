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
} VamanaIdSet;

extern void vamana_idset_grow(VamanaStore *store, VamanaIdSet *set);
extern void vamana_idset_clear(VamanaIdSet *set);

/* The slot that holds id, or else the one that would. */
static inline uint32_t *
vamana_idset_slot(const VamanaIdSet *set, uint32_t id)
{
	uint32_t at = (id * 0x9E3779B1U) >> (32 - set->bits);

	while (set->slots[at] != id && set->slots[at] != VAMANA_NONE)
		at = (at + 1) & ((1U << set->bits) - 1);
	return &set->slots[at];
}

static inline bool
vamana_idset_has(const VamanaIdSet *set, uint32_t id)
{
	return set->count > 0 && *vamana_idset_slot(set, id) == id;
}

/* Returns false if id was there already. */
static inline bool
vamana_idset_add(VamanaStore *store, VamanaIdSet *set, uint32_t id)
{
	uint32_t *slot;
	bool is_new;

	if (set->count >= (1U << set->bits) / 2)
		vamana_idset_grow(store, set);
	slot = vamana_idset_slot(set, id);
	is_new = *slot == VAMANA_NONE;
	*slot = id;
	set->count += is_new;
	return is_new;
}

#endif
