#include "core/idset.h"

#include <string.h>

#define FIRST_BITS 10

/* Below this size a table grows fourfold, since moving its ids costs more than its memory. */
#define THRIFTY_BITS 16

void
vamana_idset_grow(VamanaStore *store, VamanaIdSet *set, uint32_t more)
{
	uint32_t bits =
		set->bits < FIRST_BITS ? FIRST_BITS : set->bits + 1 + (set->bits < THRIFTY_BITS);
	size_t old_size = set->count ? (size_t) 1 << set->bits : 0;
	size_t size;
	uint32_t *old;
	size_t moved = 0;

	while (((size_t) 1 << bits) / 2 <= (size_t) set->count + more)
		bits++;
	size = (size_t) 1 << bits;

	/* One block serves for both tables, since a store can only resize. */
	set->slots =
		vamana_reserve(store, set->slots, &set->capacity, size + old_size, sizeof(uint32_t));
	set->bits = bits;
	old = set->slots + size;

	/* Which slots are used cannot be predicted, so they are gathered without a branch. */
	for (size_t i = 0; i < old_size; i++)
	{
		old[moved] = set->slots[i];
		moved += set->slots[i] != VAMANA_NONE;
	}
	memset(set->slots, 0xFF, size * sizeof(uint32_t));
	for (size_t i = 0; i < moved; i++)
		*vamana_idset_slot(set, old[i]) = old[i];
}

void
vamana_idset_clear(VamanaIdSet *set)
{
	/* The next addition wipes a small table, however large the last one grew. */
	set->bits = 0;
	set->count = 0;
}
