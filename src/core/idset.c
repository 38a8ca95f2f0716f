#include "core/idset.h"

#include <string.h>

#define FIRST_BITS 10

void
vamana_idset_grow(VamanaStore *store, VamanaIdSet *set, uint32_t more)
{
	uint32_t bits = set->bits < FIRST_BITS ? FIRST_BITS : set->bits + 1;
	size_t old_size = set->count ? (size_t) 1 << set->bits : 0;
	size_t size;
	uint32_t *old;

	while (((size_t) 1 << bits) / 2 <= (size_t) set->count + more)
		bits++;
	size = (size_t) 1 << bits;

	/* One block serves for both tables, since a store can only resize. */
	set->slots =
		vamana_reserve(store, set->slots, &set->capacity, size + old_size, 2 * sizeof(uint32_t));
	set->bits = bits;
	old = memcpy(set->slots + 2 * size, set->slots, 2 * old_size * sizeof(uint32_t));
	memset(set->slots, 0xFF, size * sizeof(uint32_t));
	for (size_t i = 0; i < old_size; i++)
		if (old[i] != VAMANA_NONE)
		{
			uint32_t *slot = vamana_idset_slot(set, old[i]);

			*slot = old[i];
			*vamana_idset_value(set, slot) = old[old_size + i];
		}
}

void
vamana_idset_clear(VamanaIdSet *set)
{
	/* The next addition wipes a small table, however large the last one grew. */
	set->bits = 0;
	set->count = 0;
}
