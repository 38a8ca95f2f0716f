#include "engine/graph/cpu/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "device/lanes.h"
#include "wire/cgroup.h"
#include "wire/message.h"

static bool
fail_on_file(const char *verb, size_t bytes, int error, VamanaFault *fault)
{
	return vamana_fail(fault, vamana_status_of_errno(error),
					   "The build could not %s its temporary file, at %zu MB: %s.", verb,
					   bytes >> 20, strerror(error));
}

static size_t
in_whole_pages(size_t bytes)
{
	size_t page = getpagesize();

	return VAMANA_DIVIDE_UP(bytes, page) * page;
}

static void *
map(const VamanaScratch *scratch, size_t offset, size_t bytes, VamanaFault *fault)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, scratch->fd, (off_t) offset);

	if (memory != MAP_FAILED)
		return memory;
	fail_on_file("map", offset + bytes, errno, fault);
	return NULL;
}

bool
vamana_scratch_append(VamanaScratch *scratch, const uint8_t *rows, size_t bytes, VamanaFault *fault)
{
	for (size_t done = 0; done < bytes;)
	{
		ssize_t written =
			pwrite(scratch->fd, rows + done, bytes - done, (off_t) (scratch->row_bytes + done));

		if (written >= 0)
			done += written;
		else if (errno != EINTR)
			return fail_on_file("write", scratch->row_bytes, errno, fault);
	}
	scratch->row_bytes += bytes;
	return true;
}

bool
vamana_scratch_map_rows(VamanaScratch *scratch, VamanaFault *fault)
{
	scratch->rows = map(scratch, 0, scratch->row_bytes, fault);
	scratch->end = in_whole_pages(scratch->row_bytes);
	return scratch->rows != NULL;
}

/* The file's blocks are allocated first, since a write to a mapping has no way to report a full
 * disk. */
void *
vamana_scratch_push(VamanaScratch *scratch, size_t bytes, VamanaFault *fault)
{
	struct statfs system;
	void *array;
	int error;

	if (fstatfs(scratch->fd, &system) == 0 && system.f_type == TMPFS_MAGIC &&
		!vamana_cgroup_require(bytes, fault))
		return NULL;
	error = posix_fallocate(scratch->fd, (off_t) scratch->end, (off_t) bytes);
	if (error != 0)
	{
		fail_on_file("extend", scratch->end + bytes, error, fault);
		return NULL;
	}
	array = map(scratch, scratch->end, bytes, fault);
	if (array)
		scratch->end += in_whole_pages(bytes);
	return array;
}

/* Truncating spares the kernel from writing the array out.  If that fails, only time is lost. */
void
vamana_scratch_pop(VamanaScratch *scratch, void *array, size_t bytes)
{
	munmap(array, bytes);
	scratch->end -= in_whole_pages(bytes);
	(void) !ftruncate(scratch->fd, (off_t) scratch->end);
}

void
vamana_scratch_close(VamanaScratch *scratch)
{
	if (scratch->rows)
		munmap(scratch->rows, scratch->row_bytes);
}

uint64_t
vamana_scratch_room(int fd)
{
	struct statfs system;
	struct rlimit limit;
	struct stat file;
	uint64_t room = UINT64_MAX;

	/* A file system with no bound, such as some tmpfs, reports no blocks at all. */
	if (fstatfs(fd, &system) == 0 && system.f_blocks > 0 && fstat(fd, &file) == 0)
		room = system.f_bavail * system.f_frsize + file.st_size;
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
		room = VAMANA_MIN(room, limit.rlim_cur);
	return room;
}

bool
vamana_scratch_require(int fd, uint64_t bytes, VamanaFault *fault)
{
	uint64_t room = vamana_scratch_room(fd);

	return bytes <= room ||
		   vamana_fail(fault, VAMANA_DISK_FULL,
					   "The build needs at least %" PRIu64
					   " MB for its temporary file, but has room for %" PRIu64 " MB.",
					   (bytes >> 20) + 1, room >> 20);
}
