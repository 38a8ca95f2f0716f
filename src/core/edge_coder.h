/*
 * Coding an edge from the codes of its two ends, for INSERT and VACUUM, which have no exact points.
 */
#ifndef VAMANA_CORE_EDGE_CODER_H
#define VAMANA_CORE_EDGE_CODER_H

#include "core/edges.h"
#include "core/store.h"

/* How many floats of scratch memory the function below takes. */
static inline size_t
vamana_edge_coder_floats(const VamanaLayout *layout)
{
	return 3 * (size_t) vamana_padded_dims(layout) + vamana_filters_offset(layout) / sizeof(float);
}

/*
 * Code the edges that an edit adds to a node with this code.  Each goes to its place in
 * edit->after, among `degree` edge codes.  The layout must have them.
 */
extern void vamana_code_new_edges(VamanaStore *store, const VamanaCode *from,
								  const VamanaEdit *edit, float *scratch, char *codes);

#endif
