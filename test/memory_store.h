/*
 * A VamanaStore in plain memory, for testing the core with no server.
 */
#ifndef VAMANA_TEST_MEMORY_STORE_H
#define VAMANA_TEST_MEMORY_STORE_H

#include <string.h>

#include "check.h"
#include "core/simd.h"
#include "core/store.h"

#define MEMORY_STORE_BLOCKS 1024
#define MEMORY_STORE_CENTRES 4

typedef struct MemoryStore
{
	VamanaStore store;
	const VamanaLayout *layout;
	void *blocks[MEMORY_STORE_BLOCKS];
	char *records;
	float *centres; /* all zero at first */
	float *scratch;
} MemoryStore;

static void *
memory_resize(VamanaStore *store, void *old, size_t bytes)
{
	MemoryStore *memory = (MemoryStore *) store;

	for (int i = 0; i < MEMORY_STORE_BLOCKS; i++)
		if (memory->blocks[i] == old)
		{
			void *block = realloc(old, bytes);

			if (block == NULL)
				abort();
			return memory->blocks[i] = block;
		}
	abort();
}

static inline void *
memory_zeroed(MemoryStore *memory, size_t bytes)
{
	return memset(vamana_allocate(&memory->store, bytes), 0, bytes);
}

static inline VamanaNode *
memory_node(const MemoryStore *memory, uint32_t node)
{
	return (VamanaNode *) (memory->records + node * vamana_node_size(memory->layout));
}

static void
memory_read(VamanaStore *store, const uint32_t *nodes, uint32_t count, size_t bytes, void *records)
{
	for (uint32_t i = 0; i < count; i++)
		memcpy((char *) records + i * bytes, memory_node((MemoryStore *) store, nodes[i]), bytes);
}

/* Of three optimistic reads, one finds no record and one finds the wrong record. */
static void
memory_locate(VamanaStore *store, const uint32_t *nodes, uint32_t count, const VamanaNode **records)
{
	for (uint32_t i = 0; i < count; i++)
		records[i] =
			nodes[i] % 3 ? memory_node((MemoryStore *) store, nodes[i] / (nodes[i] % 3)) : NULL;
}

static void
memory_validate(VamanaStore *store, const uint32_t *nodes, uint32_t count,
				const VamanaNode **records)
{
	for (uint32_t i = 0; i < count; i++)
		if (records[i] != memory_node((MemoryStore *) store, nodes[i]))
			records[i] = NULL;
}

static void
memory_prefetch(VamanaStore *store, uint32_t node, size_t bytes)
{
	vamana_prefetch(memory_node((MemoryStore *) store, node), bytes);
}

static const float *
memory_centre(VamanaStore *store, uint32_t centre)
{
	return ((MemoryStore *) store)->centres + centre * vamana_store_layout(store)->dims;
}

/* Open a store whose slots are all free. */
static inline void
memory_open(MemoryStore *memory, VamanaLayout layout, uint32_t slots)
{
	*memory = (MemoryStore){.store = {.resize = memory_resize,
									  .read = memory_read,
									  .locate = memory_locate,
									  .validate = memory_validate,
									  .prefetch = memory_prefetch,
									  .centre = memory_centre}};
	vamana_rotation_init(&memory->store.rotation, &layout);
	memory->layout = vamana_store_layout(&memory->store);
	memory->records = memory_zeroed(memory, slots * vamana_node_size(&layout));
	memory->centres =
		memory_zeroed(memory, sizeof(float) * MEMORY_STORE_CENTRES * vamana_point_floats(&layout));
	memory->scratch = memory_zeroed(memory, sizeof(float) * vamana_padded_dims(&layout));
}

/* Make a slot a live vertex with no edges. */
static inline VamanaNode *
memory_put(MemoryStore *memory, uint32_t node, const float *point, float length, uint32_t centre)
{
	VamanaNode *record = memory_node(memory, node);

	*record = (VamanaNode){.flags = vamana_live_flags(0),
						   .version = 1,
						   .next = VAMANA_NONE,
						   .code = {.centre = centre, .length = length}};
	vamana_node_set_row(record, node + 1);
	vamana_encode(&memory->store.rotation, point, memory_centre(&memory->store, centre),
				  memory->scratch, &record->code);
	return record;
}

static inline void
memory_close(MemoryStore *memory)
{
	for (int i = 0; i < MEMORY_STORE_BLOCKS; i++)
		free(memory->blocks[i]);
}

#endif
