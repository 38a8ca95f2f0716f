/*
 * The CPU back end: its memory, its file of points, and its threads.
 */
#include "helper/build/cpu.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/simd.h"
#include "wire/message.h"

#define HUGE_PAGE (2U << 20)
#define DIGIT_BITS 11
#define DIGITS (1U << DIGIT_BITS)

typedef struct CpuBackEnd
{
	VamanaBackEnd base;
	VamanaPool *pool;
	int scratch_fd;
	size_t point_bytes;
	size_t file_bytes;
	const float *mapped;
} CpuBackEnd;

static void
cpu_close(VamanaBackEnd *self)
{
	CpuBackEnd *cpu = (CpuBackEnd *) self;

	if (cpu->mapped)
		munmap((void *) cpu->mapped, cpu->file_bytes);
	vamana_pool_close(cpu->pool);
	free(cpu);
}

/* Rows are read at random, so huge pages save most of the misses in the TLB. */
static void *
cpu_allocate(VamanaBackEnd *self, size_t bytes)
{
	void *memory = NULL;

	if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : VAMANA_CACHE_LINE, bytes) != 0)
		vamana_fail(&self->fault, VAMANA_HOST_MEMORY,
					"The build needs at least %zu MB of memory, which the system refused.",
					(size_t) (self->used >> 20) + 1);
	else if (bytes >= HUGE_PAGE)
		(void) madvise(memory, bytes, MADV_HUGEPAGE);
	return memory;
}

static void
cpu_release(VamanaBackEnd *self, void *memory)
{
	(void) self;
	free(memory);
}

static void
cpu_copy(VamanaBackEnd *self, void *to, const void *from, size_t bytes)
{
	(void) self;
	memcpy(to, from, bytes);
}

static void
run(VamanaBackEnd *self, VamanaTask *task, const void *context, size_t count, size_t grain)
{
	vamana_pool_run(((CpuBackEnd *) self)->pool, task, (void *) context, count, grain);
}

typedef struct Fill
{
	char *memory;
	int byte;
} Fill;

static void
fill_part(void *context, size_t begin, size_t end, uint32_t thread)
{
	const Fill *fill = context;

	(void) thread;
	memset(fill->memory + begin, fill->byte, end - begin);
}

static void
cpu_fill(VamanaBackEnd *self, void *memory, int byte, size_t bytes)
{
	run(self, fill_part, &(Fill){memory, byte}, bytes, HUGE_PAGE);
}

static void
fail_on_file(VamanaBackEnd *self, const char *verb)
{
	vamana_fail(&self->fault, vamana_status_of_errno(errno),
				"The build could not %s its temporary file, at %zu MB: %s.", verb,
				((CpuBackEnd *) self)->file_bytes >> 20, strerror(errno));
}

/* The file is mapped only to be read, so a full disk is an error here and never a signal. */
static void
cpu_store(VamanaBackEnd *self, const float *host_points, uint32_t count)
{
	CpuBackEnd *cpu = (CpuBackEnd *) self;
	size_t bytes = count * cpu->point_bytes;

	for (size_t done = 0; done < bytes && vamana_is_sound(self);)
	{
		ssize_t written = pwrite(cpu->scratch_fd, (const char *) host_points + done, bytes - done,
								 (off_t) cpu->file_bytes);

		if (written >= 0)
		{
			done += written;
			cpu->file_bytes += written;
		}
		else if (errno != EINTR)
			fail_on_file(self, "write");
	}
}

static void
cpu_seal(VamanaBackEnd *self, VamanaPoints *points)
{
	CpuBackEnd *cpu = (CpuBackEnd *) self;
	void *mapped = mmap(NULL, cpu->file_bytes, PROT_READ, MAP_SHARED, cpu->scratch_fd, 0);

	if (mapped == MAP_FAILED)
		fail_on_file(self, "map");
	else
		cpu->mapped = mapped;
	points->chunks = &cpu->mapped;
	points->chunk_shift = 32;
}

static void
cpu_scan(VamanaBackEnd *self, uint32_t *values, uint32_t count)
{
	uint32_t sum = 0;

	(void) self;
	for (uint32_t i = 0; i < count; i++)
	{
		sum += values[i];
		values[i] = sum - values[i];
	}
}

/* A radix sort on one thread: all the sorts of a build are a thousandth of its work. */
static void
cpu_sort(VamanaBackEnd *self, uint64_t *keys, uint32_t *values, uint32_t count, int bits)
{
	uint32_t loans = self->loan_count;
	uint64_t *moved_keys = vamana_borrow(self, count, sizeof(uint64_t));
	uint32_t *moved_values = vamana_borrow(self, count, sizeof(uint32_t));

	for (int shift = 0; shift < bits && vamana_is_sound(self); shift += DIGIT_BITS)
	{
		uint32_t places[DIGITS] = {0};

		for (uint32_t i = 0; i < count; i++)
			places[(keys[i] >> shift) % DIGITS]++;
		cpu_scan(self, places, DIGITS);
		for (uint32_t i = 0; i < count; i++)
		{
			uint32_t place = places[(keys[i] >> shift) % DIGITS]++;

			moved_keys[place] = keys[i];
			moved_values[place] = values[i];
		}
		memcpy(keys, moved_keys, count * sizeof(uint64_t));
		memcpy(values, moved_values, count * sizeof(uint32_t));
	}
	vamana_return_to(self, loans);
}

#define STEP_TASK(name, Arguments, wide) \
	VAMANA_VECTORISED __attribute__((flatten)) static void name##_task( \
		void *context, size_t begin, size_t end, uint32_t thread) \
	{ \
		const Arguments arguments = *(const Arguments *) context; \
\
		(void) thread; \
		for (size_t item = begin; item < end; item++) \
			step_##name(&arguments, item); \
	}
#define STEP_ENTRY(name, Arguments, wide) {name##_task, (wide) ? 64 : 512},

VAMANA_STEPS(STEP_TASK)

static void
cpu_each(VamanaBackEnd *self, VamanaStep step, const void *arguments, uint32_t count)
{
	static const struct
	{
		VamanaTask *task;
		size_t grain;
	} steps[] = {VAMANA_STEPS(STEP_ENTRY)};

	run(self, steps[step].task, arguments, count, steps[step].grain);
}

static void
cpu_split(VamanaBackEnd *self, const VamanaSplit *job)
{
	run(self, vamana_cpu_split, job, job->count, 256);
}

static void
cpu_join(VamanaBackEnd *self, const VamanaJoin *job)
{
	run(self, vamana_cpu_join, job, job->count, 16);
}

static void
cpu_search(VamanaBackEnd *self, const VamanaSearch *job)
{
	run(self, vamana_cpu_search, job, job->count, 32);
}

static void
cpu_prune(VamanaBackEnd *self, const VamanaPrune *job)
{
	run(self, vamana_cpu_prune, job, job->count, 64);
}

static void
cpu_encode(VamanaBackEnd *self, const VamanaEncode *job)
{
	run(self, vamana_cpu_encode, job, job->count, 32);
}

VamanaBackEnd *
vamana_cpu_back_end(const VamanaBuildPlan *plan, int scratch_fd, VamanaFault *fault)
{
	static const VamanaOperations operations = {
		.close = cpu_close,
		.allocate = cpu_allocate,
		.release = cpu_release,
		.copy = cpu_copy,
		.fill = cpu_fill,
		.store = cpu_store,
		.seal = cpu_seal,
		.sort = cpu_sort,
		.scan = cpu_scan,
		.each = cpu_each,
		.split = cpu_split,
		.join = cpu_join,
		.search = cpu_search,
		.prune = cpu_prune,
		.encode = cpu_encode,
	};
	CpuBackEnd *cpu = calloc(1, sizeof(CpuBackEnd));

	if (!cpu)
	{
		vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory to start a build.");
		return NULL;
	}
	cpu->base.operations = &operations;
	cpu->scratch_fd = scratch_fd;
	cpu->point_bytes = vamana_row_floats(&plan->layout) * sizeof(float);
	cpu->pool = vamana_pool_open(plan->threads, fault);
	if (cpu->pool)
		return &cpu->base;
	free(cpu);
	return NULL;
}
