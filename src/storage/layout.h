/*
 * Choosing a new index's layout, from its columns, operator class and options.
 */
#ifndef VAMANA_STORAGE_LAYOUT_H
#define VAMANA_STORAGE_LAYOUT_H

#include "storage/options.h"
#include "storage/page.h"

/* The layout that a build with these options would have.  Raises an error if they allow none. */
extern VamanaLayout vamana_layout_choose(Relation rel, const VamanaOptions *options);

/*
 * The dimensions that the indexed type, or a domain's base type, demands of every value, or 0.
 * ALTER COLUMN TYPE can take them away and keep the index's file, so the metapage has the last
 * word.
 */
extern uint32 vamana_fixed_dims(Relation rel);

/*
 * The bytes that a record takes on its page.  An index that format 1 built with edge_codes has room
 * after each record for a code of each edge.  Nothing reads that room, and VACUUM zeroes it.
 */
static inline Size
vamana_slot_size(const VamanaLayout *layout)
{
	Size edge_code = layout->edge_bits > 0 ? 2 * sizeof(float) + layout->edge_bits / 8 : 0;

	return vamana_node_size(layout) + layout->degree * edge_code;
}

static inline bool
vamana_node_fits(const VamanaLayout *layout)
{
	return vamana_slot_size(layout) <= VAMANA_PAGE_CAPACITY;
}

#endif
