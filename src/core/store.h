/*
 * Where search and prune get their nodes and their memory.
 *
 * No callback returns a failure: one that cannot do its work leaves by longjmp, or ends the
 * process.  So the core holds nothing but memory, and the store's owner frees all of that at once.
 */
#ifndef VAMANA_CORE_STORE_H
#define VAMANA_CORE_STORE_H

#include "core/node.h"

#define VAMANA_MAX_READ (2 * VAMANA_MAX_DEGREE)

typedef struct VamanaStore VamanaStore;

struct VamanaStore
{
	/* As realloc(). */
	void *(*resize)(VamanaStore *store, void *old, size_t bytes);

	/*
	 * Copy the first `bytes` of each node's record to records, one after another.  No edge_count
	 * exceeds the degree.  count is at most VAMANA_MAX_READ.
	 */
	void (*read)(VamanaStore *store, const uint32_t *nodes, uint32_t count, size_t bytes,
				 void *records);

	/*
	 * Optimistic reads.  `locate` points to where each record probably lies, or gives NULL, and
	 * starts to fetch its code.  Those bytes can be loaded, but may be anything at all.  Once they
	 * were used, `validate` turns to NULL each pointer that seems wrong.  Even the others may only
	 * steer a search.
	 */
	void (*locate)(VamanaStore *store, const uint32_t *nodes, uint32_t count,
				   const VamanaNode **records);
	void (*validate)(VamanaStore *store, const uint32_t *nodes, uint32_t count,
					 const VamanaNode **records);

	/* A hint that these bytes of a record will soon be read. */
	void (*prefetch)(VamanaStore *store, uint32_t node, size_t bytes);

	/* A centre's floats, which are good until the next call. */
	const float *(*centre)(VamanaStore *store, uint32_t centre);

	VamanaRotation rotation;
};

static inline const VamanaLayout *
vamana_store_layout(const VamanaStore *store)
{
	return &store->rotation.layout;
}

static inline void *
vamana_allocate(VamanaStore *store, size_t bytes)
{
	return store->resize(store, NULL, bytes);
}

/* Return array, moved if need be so that it has room for `wanted` items. */
static inline void *
vamana_reserve(VamanaStore *store, void *array, uint32_t *capacity, size_t wanted, size_t item_size)
{
	if (wanted > *capacity)
	{
		size_t grown = wanted + wanted / 2 + 64;

		array = store->resize(store, array, grown * item_size);
		*capacity = (uint32_t) grown;
	}
	return array;
}

/* Write the point that a code stands for.  scratch holds vamana_padded_dims() floats. */
static inline void
vamana_read_point(VamanaStore *store, const VamanaCode *code, float *scratch, float *point)
{
	bool is_exact = vamana_layout_is_exact(vamana_store_layout(store));

	vamana_decode(&store->rotation, code, is_exact ? NULL : store->centre(store, code->centre),
				  scratch, point);
}

static inline void
vamana_read_node(VamanaStore *store, uint32_t node, VamanaNode *record)
{
	store->read(store, &node, 1, vamana_node_size(vamana_store_layout(store)), record);
}

#endif
