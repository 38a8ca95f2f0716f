#include "postgres.h"

#include "access/generic_xlog.h"

#include "am/centre.h"

static Size
centre_size(const VamanaIndex *index)
{
	return index->meta.layout.dims * sizeof(float);
}

void
vamana_centre_read(VamanaIndex *index, uint32 centre, float *point)
{
	BlockNumber first = centre / index->centres_per_page;
	BlockNumber block = first;
	Size size = centre_size(index);
	Size offset = centre % index->centres_per_page * size;
	bool finite = true;

	for (Size done = 0; done < size; done += VAMANA_PAGE_CAPACITY)
	{
		Buffer buffer = vamana_page_read(index, block, VAMANA_CENTRE_PAGE, BUFFER_LOCK_SHARE);
		Page page = BufferGetPage(buffer);
		Size part = Min(size - done, VAMANA_PAGE_CAPACITY);

		if (offset + part > vamana_page_used(page))
			vamana_corrupt(index, block, "Centre %u is missing from its page.", centre);
		memcpy((char *) point + done, PageGetContents(page) + offset, part);
		block = vamana_page_special(page)->next;
		UnlockReleaseBuffer(buffer);
	}

	for (uint32 i = 0; i < index->meta.layout.dims; i++)
		finite &= fabsf(point[i]) <= FLT_MAX;
	if (!finite)
		vamana_corrupt(index, first, "Centre %u is not finite.", centre);
}

/* Add a page that holds these bytes, and return its block. */
static BlockNumber
add_page(VamanaIndex *index, const char *bytes, Size size, BlockNumber next)
{
	Buffer buffer = vamana_page_extend(index);
	BlockNumber block = BufferGetBlockNumber(buffer);
	GenericXLogState *change = GenericXLogStart(index->rel);
	Page page = GenericXLogRegisterBuffer(change, buffer, GENERIC_XLOG_FULL_IMAGE);

	vamana_page_init(index, page, VAMANA_CENTRE_PAGE);
	memcpy(PageGetContents(page), bytes, size);
	vamana_page_set_used(page, size);
	vamana_page_special(page)->next = next;
	GenericXLogFinish(change);
	UnlockReleaseBuffer(buffer);
	return block;
}

/* A wide centre is written from its end, so that its first page leads to a whole one. */
static uint32
add_on_new_pages(VamanaIndex *index, const float *point)
{
	BlockNumber block = InvalidBlockNumber;

	for (Size end = centre_size(index), start; end > 0; end = start)
	{
		start = (end - 1) / VAMANA_PAGE_CAPACITY * VAMANA_PAGE_CAPACITY;
		block = add_page(index, (const char *) point + start, end - start, block);
	}
	return block * index->centres_per_page;
}

/* Returns VAMANA_NONE if the page is full. */
static uint32
add_to_page(VamanaIndex *index, BlockNumber block, const float *point)
{
	Buffer buffer = vamana_page_read(index, block, VAMANA_CENTRE_PAGE, BUFFER_LOCK_EXCLUSIVE);
	Size size = centre_size(index);
	uint32 held = vamana_page_used(BufferGetPage(buffer)) / size;
	uint32 centre = VAMANA_NONE;

	if (held < index->centres_per_page)
	{
		GenericXLogState *change = GenericXLogStart(index->rel);
		Page page = GenericXLogRegisterBuffer(change, buffer, 0);

		memcpy(PageGetContents(page) + held * size, point, size);
		vamana_page_set_used(page, (held + 1) * size);
		GenericXLogFinish(change);
		centre = block * index->centres_per_page + held;
	}
	UnlockReleaseBuffer(buffer);
	return centre;
}

uint32
vamana_centre_add(VamanaIndex *index, const float *point)
{
	uint32 centre = VAMANA_NONE;
	Buffer buffer;
	GenericXLogState *change;
	VamanaMeta *meta;

	vamana_index_refresh(index);
	if (index->centres_per_page > 1 && BlockNumberIsValid(index->meta.last_centre_block))
		centre = add_to_page(index, index->meta.last_centre_block, point);
	if (centre == VAMANA_NONE)
		centre = add_on_new_pages(index, point);

	buffer = vamana_page_read(index, VAMANA_META_BLOCK, VAMANA_META_PAGE, BUFFER_LOCK_EXCLUSIVE);
	change = GenericXLogStart(index->rel);
	meta = vamana_page_meta(GenericXLogRegisterBuffer(change, buffer, 0));
	meta->centre_count++;
	meta->last_centre_block = centre / index->centres_per_page;
	GenericXLogFinish(change);
	UnlockReleaseBuffer(buffer);
	return centre;
}
