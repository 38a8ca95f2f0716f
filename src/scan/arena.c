#include "postgres.h"

#include "utils/memutils.h"

#include "scan/arena.h"

#define KEPT_BYTES ((Size) 8 << 20)

static MemoryContext kept;

MemoryContext
vamana_arena_take(void)
{
	MemoryContext arena = kept;

	if (arena == NULL)
		return AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu search",
									 ALLOCSET_DEFAULT_SIZES);
	kept = NULL;
	MemoryContextSetParent(arena, CurrentMemoryContext);
	return arena;
}

/* Unlike an AllocSet, a generation context puts large chunks in the block that outlasts a reset. */
void
vamana_arena_return(MemoryContext arena)
{
	bool is_wanted = kept == NULL;

	if (is_wanted && IsA(arena, GenerationContext))
	{
		MemoryContextReset(arena);
		MemoryContextSetParent(arena, TopMemoryContext);
		kept = arena;
		return;
	}
	MemoryContextDelete(arena);
	if (is_wanted)
		kept = GenerationContextCreate(TopMemoryContext, "vamana_gpu search", KEPT_BYTES,
									   KEPT_BYTES, KEPT_BYTES);
}
