/*
 * The CPU device's temporary file, and which arrays it holds.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/graph/cpu/scratch.h"
#include "graph/built.h"

#define MEGABYTE ((size_t) 1 << 20)

static VamanaFault fault;

static size_t
file_size(int fd)
{
	return lseek(fd, 0, SEEK_END);
}

static void
arrays_beyond_the_memory_go_to_the_file_and_leave_it(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 64);
	int fd = memfd_create("scratch", 0);
	uint8_t row[64];
	VamanaCodes codes = {.stride = sizeof(row)};
	VamanaDevice *cpu;
	uint8_t *filed;
	size_t rows_size;

	plan.host_memory = 3 * MEGABYTE;
	cpu = vamana_cpu_device(&plan, fd, &fault);
	for (uint32_t i = 0; i < 200; i++)
		VAMANA_DO(cpu, store, memset(row, (int) i, sizeof(row)), 1);
	VAMANA_DO(cpu, seal, &codes);
	rows_size = file_size(fd);

	CHECK(vamana_device_alloc_filled(cpu, 2, MEGABYTE, 1) && file_size(fd) == rows_size);
	filed = vamana_device_alloc_filled(cpu, 2, MEGABYTE, 2);
	CHECK(filed && file_size(fd) >= 2 * MEGABYTE && vamana_device_room(cpu) == MEGABYTE);
	CHECK(vamana_device_alloc_rows(cpu, 1, MEGABYTE, 1) && file_size(fd) >= 3 * MEGABYTE);
	CHECK(vamana_device_alloc_rows(cpu, 1, MEGABYTE, 0) && vamana_device_room(cpu) == 0);
	CHECK(filed && filed[0] == 2 && filed[2 * MEGABYTE - 1] == 2);
	vamana_device_release_to(cpu, 0);
	CHECK(file_size(fd) < MEGABYTE && vamana_device_room(cpu) == plan.host_memory);
	for (uint32_t i = 0; i < 200; i++)
		CHECK(memcmp((uint8_t *) vamana_coded_row(&codes, i), memset(row, (int) i, sizeof(row)),
					 sizeof(row)) == 0);
	vamana_device_close(cpu);
	close(fd);
}

static void
a_full_disk_is_a_fault(void)
{
	VamanaScratch scratch = {.fd = open("/dev/full", O_WRONLY)};

	CHECK(!vamana_scratch_append(&scratch, (const uint8_t *) "row", 3, &fault));
	CHECK(fault.status == VAMANA_DISK_FULL);
	close(scratch.fd);
}

/* The fault of a build whose file may have only so many bytes. */
static VamanaFault
fault_within(rlim_t file_bytes, uint64_t host_memory)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, 64);
	Rows rows = plain_rows(2000, 64, 1);
	struct rlimit old;
	Built built;

	plan.host_memory = host_memory;
	(void) signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &old);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_bytes, old.rlim_max});
	built = build_rows(&plan, &rows);
	setrlimit(RLIMIT_FSIZE, &old);
	free_built(&built);
	free_rows(&rows);
	return built.fault;
}

static void
codes_that_the_file_cannot_take_are_a_fault(void)
{
	CHECK(fault_within(100000, 0).status == VAMANA_DISK_FULL);
}

/* The rows' codes fit under this limit, and the arrays after them do not. */
static void
an_array_that_the_file_cannot_take_is_a_fault(void)
{
	fault = fault_within(MEGABYTE, 1);
	CHECK(fault.status == VAMANA_DISK_FULL && strstr(fault.detail, "extend"));
}

static void
a_build_too_large_for_the_disk_is_refused_at_its_sample(void)
{
	VamanaBuildPlan plan = default_plan(VAMANA_DEVICE_CPU, VAMANA_MAX_DIMS);
	FILE *scratch = tmpfile();
	VamanaBuilder *builder;

	plan.host_memory = 1;
	builder = vamana_builder_open(&plan, fileno(scratch), &fault);
	CHECK(vamana_builder_most_rows(builder) < VAMANA_MAX_ROWS);
	CHECK(!vamana_builder_sample(builder, NULL, 0, VAMANA_MAX_ROWS, &fault));
	CHECK(fault.status == VAMANA_DISK_FULL && file_size(fileno(scratch)) == 0);
	vamana_builder_close(builder);
	(void) fclose(scratch);
}

int
main(void)
{
	RUN(arrays_beyond_the_memory_go_to_the_file_and_leave_it);
	RUN(a_full_disk_is_a_fault);
	RUN(codes_that_the_file_cannot_take_are_a_fault);
	RUN(an_array_that_the_file_cannot_take_is_a_fault);
	RUN(a_build_too_large_for_the_disk_is_refused_at_its_sample);
	return check_exit_status();
}
