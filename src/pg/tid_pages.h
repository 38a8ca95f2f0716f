/*
 * Reading a TIDBitmap block by block, in the same way on every version.
 */
#ifndef VAMANA_PG_TID_PAGES_H
#define VAMANA_PG_TID_PAGES_H

#include "access/htup_details.h"
#include "nodes/tidbitmap.h"

typedef struct VamanaTidPage
{
	BlockNumber block;
	int count; /* or -1 if the bitmap has lost which rows of the block it had */
	OffsetNumber offsets[MaxHeapTuplesPerPage];
} VamanaTidPage;

#if PG_VERSION_NUM >= 180000

typedef TBMPrivateIterator VamanaTidPages;
#define vamana_tid_pages_open tbm_begin_private_iterate
#define vamana_tid_pages_close tbm_end_private_iterate

static inline bool
vamana_tid_pages_next(VamanaTidPages *pages, VamanaTidPage *page)
{
	TBMIterateResult next;

	if (!tbm_private_iterate(pages, &next))
		return false;
	page->block = next.blockno;
	page->count =
		next.lossy ? -1 : tbm_extract_page_tuple(&next, page->offsets, MaxHeapTuplesPerPage);
	return true;
}

#else

typedef TBMIterator VamanaTidPages;
#define vamana_tid_pages_open tbm_begin_iterate
#define vamana_tid_pages_close tbm_end_iterate

static inline bool
vamana_tid_pages_next(VamanaTidPages *pages, VamanaTidPage *page)
{
	const TBMIterateResult *next = tbm_iterate(pages);

	if (next == NULL)
		return false;
	page->block = next->blockno;
	page->count = next->ntuples;
	memcpy(page->offsets, next->offsets, Max(next->ntuples, 0) * sizeof(OffsetNumber));
	return true;
}

#endif

#endif
