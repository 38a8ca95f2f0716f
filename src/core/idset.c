#include "core/idset.h"

#include <string.h>

#define FIRST_BITS 12

void
vamana_idset_grow(VamanaStore *store, VamanaIdSet *set)
{
	uint32_t bits = set->bits < FIRST_BITS ? FIRST_BITS : set->bits + 1;
	size_t old_size = set->count ? (size_t) 1 << set->bits : 0;
	size_t size = (size_t) 1 << bits;
	uint32_t *old;

	/* One block serves for both tables, since a store can only resize. */
	set->slots = store->resize(store, set->slots, (size + old_size) * sizeof(uint32_t));
	set->bits = bits;
	old = memcpy(set->slots + size, set->slots, old_size * sizeof(uint32_t));
	memset(set->slots, 0xFF, size * sizeof(uint32_t));
	for (size_t i = 0; i < old_size; i++)
		if (old[i] != VAMANA_NONE)
			*vamana_idset_slot(set, old[i]) = old[i];
}

void
vamana_idset_clear(VamanaIdSet *set)
{
	/* The next addition wipes a small table, however large the last one grew. */
	set->bits = 0;
	set->count = 0;
}
