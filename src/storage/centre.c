/*
 * Storing, reading and freeing the centres from which RaBitQ takes residuals.  Several centres
 * share a page, and a wide one spans several.
 *
 * A freed centre keeps its place, and joins a list that starts on the metapage.  That page is
 * locked before the centre's, and both change in one WAL record.
 */
#include "postgres.h"

#include "storage/centre.h"

/* A freed centre begins with these bits.  They are a NaN, which no other centre holds. */
#define FREE_MARK 0x7FC0F4EE

/* The start of a freed centre.  Zeros follow. */
typedef struct FreeCentre
{
	uint32 mark;
	uint32 next;
} FreeCentre;

static Size
centre_size(const VamanaIndex *index)
{
	return vamana_point_floats(&index->meta.layout) * sizeof(float);
}

/* The size of the part of a centre, from this byte on, that one page holds. */
static Size
part_size(const VamanaIndex *index, Size done)
{
	return Min(centre_size(index) - done, VAMANA_PAGE_CAPACITY);
}

/* The address, within its page, of the part of a centre that begins at byte `done`. */
static void *
part_of(const VamanaIndex *index, uint32 centre, Size done, Buffer buffer, Page page)
{
	Size offset = centre % index->centres_per_page * centre_size(index);

	if (offset + part_size(index, done) > vamana_page_used(page))
		vamana_corrupt(index, BufferGetBlockNumber(buffer), "Centre %u is missing from its page.",
					   centre);
	return PageGetContents(page) + offset;
}

static bool
is_free(const void *centre)
{
	uint32 mark;

	memcpy(&mark, centre, sizeof(mark));
	return mark == FREE_MARK;
}

bool
vamana_centre_read(VamanaIndex *index, uint32 centre, float *point)
{
	BlockNumber first = centre / index->centres_per_page;
	BlockNumber block = first;
	bool finite = true;

	for (Size done = 0; centre != VAMANA_ORIGIN && done < centre_size(index);
		 done += VAMANA_PAGE_CAPACITY)
	{
		Buffer buffer = vamana_page_read(index, block, VAMANA_CENTRE_PAGE, BUFFER_LOCK_SHARE);
		Page page = BufferGetPage(buffer);

		memcpy((char *) point + done, part_of(index, centre, done, buffer, page),
			   part_size(index, done));
		block = vamana_page_special(page)->next;
		UnlockReleaseBuffer(buffer);
	}
	if (centre == VAMANA_ORIGIN || is_free(point))
	{
		memset(point, 0, centre_size(index));
		return centre == VAMANA_ORIGIN;
	}

	for (uint32 i = 0; i < vamana_point_floats(&index->meta.layout); i++)
		finite &= fabsf(point[i]) <= FLT_MAX;
	if (!finite)
		vamana_corrupt(index, first, "Centre %u is not finite.", centre);
	return true;
}

/* Add a centre page that holds these bytes, and return its block. */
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

/* Store a centre on new pages, the last first, so that no page points to an unwritten one. */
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

/* Append a centre to a centre page.  Returns its number, or VAMANA_NONE if the page is full. */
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

/* Write what a wide centre holds beyond its first page, given the second's block. */
static void
overwrite_rest(VamanaIndex *index, uint32 centre, BlockNumber block, const float *point)
{
	for (Size done = VAMANA_PAGE_CAPACITY; done < centre_size(index); done += VAMANA_PAGE_CAPACITY)
	{
		Buffer buffer = vamana_page_read(index, block, VAMANA_CENTRE_PAGE, BUFFER_LOCK_EXCLUSIVE);
		GenericXLogState *xlog = GenericXLogStart(index->rel);
		Page page = GenericXLogRegisterBuffer(xlog, buffer, 0);

		memcpy(part_of(index, centre, done, buffer, page), (const char *) point + done,
			   part_size(index, done));
		block = vamana_page_special(page)->next;
		GenericXLogFinish(xlog);
		UnlockReleaseBuffer(buffer);
	}
}

/* A WAL record that covers the metapage and the first page of a centre. */
typedef struct ListChange
{
	GenericXLogState *xlog;
	Buffer buffers[2];
	VamanaMeta *meta;
	Page page;
} ListChange;

static ListChange
begin_list_change(VamanaIndex *index)
{
	ListChange change = {.xlog = GenericXLogStart(index->rel)};

	change.meta = vamana_meta_register(index, change.xlog, &change.buffers[0]);
	return change;
}

static FreeCentre *
lock_centre(VamanaIndex *index, ListChange *change, uint32 centre)
{
	if (centre < index->centres_per_page)
		vamana_corrupt(index, VAMANA_META_BLOCK, "The list of free centres leads to the metapage.");
	change->buffers[1] = vamana_page_read(index, centre / index->centres_per_page,
										  VAMANA_CENTRE_PAGE, BUFFER_LOCK_EXCLUSIVE);
	change->page = GenericXLogRegisterBuffer(change->xlog, change->buffers[1], 0);
	return part_of(index, centre, 0, change->buffers[1], change->page);
}

/* Log and unlock a change to the free list.  Returns the block of the centre's second page. */
static BlockNumber
end_list_change(ListChange *change)
{
	BlockNumber next = vamana_page_special(change->page)->next;

	GenericXLogFinish(change->xlog);
	UnlockReleaseBuffer(change->buffers[1]);
	UnlockReleaseBuffer(change->buffers[0]);
	return next;
}

/* Store a centre in a freed one's place.  Returns its number, or VAMANA_NONE if none is free. */
static uint32
reuse_centre(VamanaIndex *index, const float *point)
{
	ListChange change = begin_list_change(index);
	uint32 centre = change.meta->free_centre;
	FreeCentre *place;

	if (centre == VAMANA_NONE)
	{
		GenericXLogAbort(change.xlog);
		UnlockReleaseBuffer(change.buffers[0]);
		return VAMANA_NONE;
	}
	place = lock_centre(index, &change, centre);
	if (!is_free(place))
		vamana_corrupt(index, centre / index->centres_per_page,
					   "Centre %u is in the list of free centres, but is in use.", centre);
	change.meta->free_centre = place->next;
	change.meta->centre_count++;
	memcpy(place, point, part_size(index, 0));
	overwrite_rest(index, centre, end_list_change(&change), point);
	return centre;
}

uint32
vamana_centre_add(VamanaIndex *index, const float *point)
{
	uint32 centre = reuse_centre(index, point);
	GenericXLogState *xlog;
	Buffer buffer;
	VamanaMeta *meta;

	if (centre != VAMANA_NONE)
		return centre;
	vamana_index_refresh(index);
	if (index->centres_per_page > 1 && BlockNumberIsValid(index->meta.last_centre_block))
		centre = add_to_page(index, index->meta.last_centre_block, point);
	if (centre == VAMANA_NONE)
		centre = add_on_new_pages(index, point);

	xlog = GenericXLogStart(index->rel);
	meta = vamana_meta_register(index, xlog, &buffer);
	meta->centre_count++;
	meta->last_centre_block = centre / index->centres_per_page;
	GenericXLogFinish(xlog);
	UnlockReleaseBuffer(buffer);
	return centre;
}

uint32
vamana_centres_on_page(const VamanaIndex *index, BlockNumber block, Page page, uint32 *centres)
{
	uint32 held = Min(vamana_page_used(page) / part_size(index, 0), index->centres_per_page);
	uint32 count = 0;

	for (uint32 slot = 0; slot < held; slot++)
		if (!is_free(PageGetContents(page) + slot * centre_size(index)))
			centres[count++] = block * index->centres_per_page + slot;
	return count;
}

/*
 * Whether a whole centre begins on this page, which could also hold a later part of a wide one.  If
 * so, *second is the page that follows.
 */
static bool
begins_centre(VamanaIndex *index, BlockNumber block, BlockNumber *second)
{
	for (Size done = 0; done < centre_size(index); done += VAMANA_PAGE_CAPACITY)
	{
		Buffer buffer;

		if (!BlockNumberIsValid(block))
			return false;
		buffer = vamana_page_read(index, block, VAMANA_CENTRE_PAGE, BUFFER_LOCK_SHARE);
		block = vamana_page_special(BufferGetPage(buffer))->next;
		UnlockReleaseBuffer(buffer);
		if (done == 0)
			*second = block;
	}
	return true;
}

/* The centre joins the free list last, since linking may then take it at once. */
void
vamana_centre_free(VamanaIndex *index, uint32 centre)
{
	BlockNumber second = InvalidBlockNumber;
	float *zeros;
	ListChange change;
	FreeCentre *place;

	if (!begins_centre(index, centre / index->centres_per_page, &second))
		return;
	zeros = palloc0(centre_size(index));
	overwrite_rest(index, centre, second, zeros);
	pfree(zeros);

	change = begin_list_change(index);
	place = lock_centre(index, &change, centre);
	memset(place, 0, part_size(index, 0));
	*place = (FreeCentre){.mark = FREE_MARK, .next = change.meta->free_centre};
	change.meta->free_centre = centre;
	change.meta->change_epoch++;
	change.meta->centre_count -= change.meta->centre_count > 0;
	if (change.meta->centre_count == 0)
		change.meta->format_1_centres = 0;
	(void) end_list_change(&change);
}
