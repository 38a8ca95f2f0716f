#include "postgres.h"

#include "scan/flat.h"

static uint32
list_rows(const VamanaFlatRead *read, Buffer buffer, const VamanaNode **records,
		  VamanaVisitedNode *rows)
{
	VamanaIndex *index = read->index;
	Page page = BufferGetPage(buffer);
	uint32 first = BufferGetBlockNumber(buffer) * index->nodes_per_page;
	uint32 count = 0;

	if (vamana_page_check(index, buffer) != VAMANA_NODE_PAGE)
		return 0;
	for (uint32 node = first; node < first + index->nodes_per_page; node++)
	{
		const VamanaNode *record = vamana_page_checked_node(index, page, node);

		if (record->version < read->first_generation || vamana_node_row(record) == VAMANA_NO_ROW ||
			(read->rejects && read->rejects(read->context, record)))
			continue;
		rows[count] =
			(VamanaVisitedNode){.lower_bound = -INFINITY,
								.row = vamana_node_row(record),
								.digest = vamana_shared_digest(&index->meta.layout, record),
								.node = node,
								.version = record->version,
								.next = VAMANA_NONE};
		records[count++] = record;
	}
	return count;
}

/*
 * No centre is read under the page's lock, since that would take another.  Where one is needed, the
 * page's rows are estimated again from a copy.
 */
uint32
vamana_flat_read(const VamanaFlatRead *read, Buffer buffer, VamanaVisitedNode *rows)
{
	const VamanaNode *records[VAMANA_MAX_DEGREE];
	VamanaEstimate estimates[VAMANA_MAX_DEGREE];
	bool is_copied = false;
	PGAlignedBlock copy;
	uint32 estimated;
	uint32 count;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	count = list_rows(read, buffer, records, rows);
	estimated = read->sigmas > 0 ? count : 0;
	vamana_probe_estimate_many(read->probe, records, estimated, read->sigmas, estimates);
	for (uint32 i = 0; i < estimated && !is_copied; i++)
		if ((is_copied = isnan(estimates[i].distance)))
			memcpy(copy.data, BufferGetPage(buffer), BLCKSZ);
	UnlockReleaseBuffer(buffer);

	for (uint32 i = 0; i < estimated; i++)
	{
		if (is_copied)
			estimates[i] = vamana_probe_estimate(
				read->probe, &vamana_page_node(read->index, copy.data, rows[i].node)->code,
				read->sigmas);
		rows[i].lower_bound = estimates[i].lower_bound;
	}
	return count;
}
