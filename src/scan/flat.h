/*
 * A flat read: estimating all the rows of a page together, where they lie.
 */
#ifndef VAMANA_SCAN_FLAT_H
#define VAMANA_SCAN_FLAT_H

#include "core/search.h"
#include "pg/sorter.h"
#include "storage/page.h"

typedef struct VamanaFlatRead
{
	VamanaIndex *index;
	VamanaProbe *probe;
	double sigmas;			 /* or 0 to give every row a lower bound of minus infinity */
	uint32 first_generation; /* the rows of earlier ones are left out */

	/* As for a search.  rejects may be NULL. */
	bool (*rejects)(void *context, const VamanaNode *record);
	void *context;
} VamanaFlatRead;

/* Write the rows of a pinned page of any kind, and return their count.  Releases the pin. */
extern uint32 vamana_flat_read(const VamanaFlatRead *read, Buffer buffer, VamanaVisitedNode *rows);

/*
 * The digest by which a scan spares the measuring of a row's copies, or 0.  The last duplicate of a
 * list is given none: every update leaves a list of one, whose distance is not worth remembering.
 */
static inline uint64
vamana_shared_digest(const VamanaLayout *layout, const VamanaNode *record)
{
	return record->next != VAMANA_NONE || vamana_node_is_unlinked(record)
			   ? vamana_node_digest(layout, record)
			   : 0;
}

static inline VamanaSorted
vamana_row_of(const VamanaLayout *layout, double lower_bound, uint32 node, const VamanaNode *record)
{
	return (VamanaSorted){lower_bound, vamana_node_row(record), node, record->version,
						  vamana_shared_digest(layout, record)};
}

#endif
