/*
 * The CPU device: its table of operations, its memory, and the threads that share out each job.  It
 * builds where there is no GPU, and holds the arrays of a build that has outgrown one.
 */
#include "engine/graph/cpu/cpu.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "core/simd.h"
#include "engine/graph/cpu/scratch.h"
#include "wire/cgroup.h"

#define SMALL_PAGE 4096
#define HUGE_PAGE (2U << 20)
#define COMMIT_STEP (64U << 20)
#define LEAST_LARGE_ARRAY (64U << 10)

/* Neighbouring items read the same rows, so a thread takes many at once if there are enough. */
#define LEAST_GRAIN 32
#define MOST_GRAIN 256
#define GRAINS_A_THREAD 16

typedef struct CpuDevice
{
	VamanaDevice base;
	VamanaPool *pool;
	uint32_t threads;
	bool has_memory_limit; /* that of a cgroup */
	VamanaCpuWork work;
	size_t row_bytes;
	VamanaScratch file;
	bool is_in_file[VAMANA_MAX_ALLOCATIONS];
} CpuDevice;

static void
cpu_close(VamanaDevice *self)
{
	CpuDevice *cpu = (CpuDevice *) self;

	vamana_scratch_close(&cpu->file);
	vamana_pool_close(cpu->pool);
	free(cpu->work.scratch);
	free(cpu);
}

static void
run(VamanaDevice *self, VamanaTask *task, const void *context, size_t count, size_t grain)
{
	vamana_pool_run(((CpuDevice *) self)->pool, task, (void *) context, count, grain);
}

static void
touch_part(void *memory, size_t begin, size_t end, uint32_t thread)
{
	(void) thread;
	for (size_t at = begin; at < end; at += SMALL_PAGE)
		((volatile char *) memory)[at] = 0;
}

/*
 * Have the cgroup charged for new memory now, so that the next request for room sees it.  Other
 * builds may be taking the same room, so it is asked for again before each step.
 */
static bool
commit(VamanaDevice *self, char *memory, size_t bytes)
{
	for (size_t done = 0; done < bytes; done += COMMIT_STEP)
	{
		if (!vamana_cgroup_require(bytes - done, &self->fault))
			return false;
		run(self, touch_part, memory + done, VAMANA_MIN(bytes - done, COMMIT_STEP), HUGE_PAGE);
	}
	return true;
}

/* Allocate in huge pages where possible: rows are read at random, and would often miss the TLB. */
static void *
allocate_memory(VamanaDevice *self, size_t bytes)
{
	void *memory = NULL;

	if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : VAMANA_CACHE_LINE, bytes) != 0)
	{
		vamana_fail(&self->fault, VAMANA_HOST_MEMORY,
					"The build needs at least %zu MB of memory, which the system refused.",
					(size_t) (self->used >> 20) + 1);
		return NULL;
	}
	if (bytes >= HUGE_PAGE)
		(void) madvise(memory, bytes, MADV_HUGEPAGE);
	if (!((CpuDevice *) self)->has_memory_limit || commit(self, memory, bytes))
		return memory;
	free(memory);
	return NULL;
}

/* Small arrays stay in memory in any case. */
static void *
cpu_allocate(VamanaDevice *self, size_t bytes)
{
	CpuDevice *cpu = (CpuDevice *) self;
	bool is_large = bytes >= LEAST_LARGE_ARRAY;
	bool is_in_file = is_large && cpu->file.rows && bytes + self->reserve > self->memory_left;

	cpu->is_in_file[self->allocation_count] = is_in_file;
	if (is_in_file)
		return vamana_scratch_push(&cpu->file, bytes, &self->fault);
	self->memory_left -= is_large ? VAMANA_MIN(bytes, self->memory_left) : 0;
	return allocate_memory(self, bytes);
}

static void
cpu_release(VamanaDevice *self, void *memory, size_t bytes)
{
	CpuDevice *cpu = (CpuDevice *) self;

	if (cpu->is_in_file[self->allocation_count])
	{
		vamana_scratch_pop(&cpu->file, memory, bytes);
		return;
	}
	self->memory_left += bytes >= LEAST_LARGE_ARRAY ? bytes : 0;
	free(memory);
}

typedef struct Copy
{
	char *to;
	const char *from;
} Copy;

static void
copy_part(void *context, size_t begin, size_t end, uint32_t thread)
{
	const Copy *copy = context;

	(void) thread;
	memcpy(copy->to + begin, copy->from + begin, end - begin);
}

static void
cpu_copy(VamanaDevice *self, void *to, const void *from, size_t bytes)
{
	run(self, copy_part, &(Copy){to, from}, bytes, HUGE_PAGE);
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
cpu_fill(VamanaDevice *self, void *memory, int byte, size_t bytes)
{
	run(self, fill_part, &(Fill){memory, byte}, bytes, HUGE_PAGE);
}

static void
cpu_store(VamanaDevice *self, const uint8_t *rows, uint32_t count)
{
	CpuDevice *cpu = (CpuDevice *) self;

	(void) vamana_scratch_append(&cpu->file, rows, count * cpu->row_bytes, &self->fault);
}

static void
cpu_seal(VamanaDevice *self, VamanaCodes *codes)
{
	CpuDevice *cpu = (CpuDevice *) self;

	(void) vamana_scratch_map_rows(&cpu->file, &self->fault);
	codes->chunks = &cpu->file.rows;
	codes->chunk_shift = VAMANA_ONE_CHUNK;
}

static void
cpu_scan(VamanaDevice *self, uint32_t *values, uint32_t count)
{
	uint32_t sum = 0;

	(void) self;
	for (uint32_t i = 0; i < count; i++)
	{
		sum += values[i];
		values[i] = sum - values[i];
	}
}

static void
cpu_sort(VamanaDevice *self, uint64_t *keys, uint32_t *values, uint32_t count, int bits)
{
	vamana_cpu_sort(self, ((CpuDevice *) self)->pool, keys, values, count, bits);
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
cpu_each(VamanaDevice *self, VamanaStep step, const void *arguments, uint32_t count)
{
	static const struct
	{
		VamanaTask *task;
		size_t grain;
	} steps[] = {VAMANA_STEPS(STEP_ENTRY)};

	run(self, steps[step].task, arguments, count, steps[step].grain);
}

static void
run_job(VamanaDevice *self, VamanaTask *task, const void *job, const VamanaWorking *working,
		uint32_t count)
{
	CpuDevice *cpu = (CpuDevice *) self;
	VamanaCpuWork *work = &cpu->work;
	uint32_t grain = count / (cpu->threads * GRAINS_A_THREAD);

	if (work->scratch_bytes < vamana_table_bytes(working))
	{
		free(work->scratch);
		work->scratch_bytes = vamana_table_bytes(working);
		work->scratch = allocate_memory(self, cpu->threads * work->scratch_bytes);
	}
	work->job = job;
	if (work->scratch)
		run(self, task, work, count, VAMANA_MIN(VAMANA_MAX(grain, LEAST_GRAIN), MOST_GRAIN));
}

static void
cpu_split(VamanaDevice *self, const VamanaSplit *job)
{
	run_job(self, vamana_cpu_split, job, &job->working, job->count);
}

static void
cpu_join(VamanaDevice *self, const VamanaJoin *job)
{
	run_job(self, vamana_cpu_join, job, &job->working, job->count);
}

static void
cpu_search(VamanaDevice *self, const VamanaSearchJob *job)
{
	run_job(self, vamana_cpu_search, job, &job->working, job->count);
}

static void
cpu_prune(VamanaDevice *self, const VamanaPrune *job)
{
	run_job(self, vamana_cpu_prune, job, &job->working, job->count);
}

static void
encode_part(void *context, size_t begin, size_t end, uint32_t thread)
{
	const VamanaEncode *job = context;
	float scratch[VAMANA_MAX_DIMS];

	(void) thread;
	for (size_t item = begin; item < end; item++)
		if (job->slots[item] != VAMANA_NONE)
		{
			VamanaCode *code = &vamana_coded_row(&job->codes, job->slots[item])->code;

			vamana_encode(job->rotation, vamana_point(&job->points, item),
						  vamana_centre(job, code->centre), scratch, code);
		}
}

static void
cpu_encode(VamanaDevice *self, const VamanaEncode *job)
{
	run(self, encode_part, job, job->count, LEAST_GRAIN);
}

VamanaCpuMethod *
vamana_cpu_method(VamanaDevice *device)
{
	return &((CpuDevice *) device)->work.method;
}

VamanaDevice *
vamana_cpu_device(const VamanaBuildPlan *plan, int scratch_fd, VamanaFault *fault)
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
	static const uint32_t all_pairs_strides[] = {[VAMANA_VNNI] = 256, [VAMANA_AMX] = UINT32_MAX};
	CpuDevice *cpu = calloc(1, sizeof(CpuDevice));

	if (!cpu)
	{
		vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory to start a build.");
		return NULL;
	}
	cpu->base.operations = &operations;
	cpu->threads = VAMANA_MAX(plan->threads, 1);
	cpu->has_memory_limit = vamana_cgroup_memory().limit != VAMANA_UNLIMITED;
	cpu->work.method.unit = vamana_best_matrix_unit();
	cpu->work.method.all_pairs_stride = all_pairs_strides[cpu->work.method.unit];
	cpu->base.memory_left = vamana_host_memory(plan);
	cpu->row_bytes = vamana_edges_offset(&plan->layout);
	cpu->file.fd = scratch_fd;
	cpu->pool = vamana_pool_open(plan->threads, fault);
	if (cpu->pool)
		return &cpu->base;
	free(cpu);
	return NULL;
}
