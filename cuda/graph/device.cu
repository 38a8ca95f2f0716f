/*
 * The CUDA device of a build: its memory, its codes, and CUB's sort and scan.
 */
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <new>
#include <vector>

#include "device/device.h"
#include "kernels.cuh"
#include "vamana_cuda.h"

/* Of the free memory, this much is left for kernels' code and stacks. */
constexpr uint64_t DRIVER_RESERVE = 128 << 20;

struct CudaDevice : VamanaDevice
{
	std::vector<uint8_t *> chunks;
	std::vector<void *> pinned;
	size_t row_bytes;
	uint64_t rows;
	uint32_t chunk_shift;
	void *scratch; /* for CUB */
	size_t scratch_bytes;
};

static CudaDevice *
own(VamanaDevice *self)
{
	return static_cast<CudaDevice *>(self);
}

#define ATTEMPT(call) vamana_cuda_check((call), __func__, &self->fault)

/* The GPU's free bytes less the driver's reserve, but never 0: a capacity of 0 means no limit. */
static uint64_t
free_memory()
{
	size_t free_bytes = 0;
	size_t total_bytes;

	(void) cudaMemGetInfo(&free_bytes, &total_bytes);
	return std::max<uint64_t>(free_bytes, DRIVER_RESERVE + 1) - DRIVER_RESERVE;
}

/* Free the memory that the device took for itself: the codes, and CUB's scratch. */
static void
release_all(VamanaDevice *self)
{
	CudaDevice *cuda = own(self);

	for (uint8_t *chunk : cuda->chunks)
		(void) cudaFree(chunk);
	(void) cudaFree(cuda->scratch);
	cuda->chunks.clear();
	cuda->scratch = nullptr;
	cuda->scratch_bytes = cuda->rows = cuda->used = 0;
}

static void
cuda_close(VamanaDevice *self)
{
	for (void *memory : own(self)->pinned)
		(void) cudaHostUnregister(memory);
	release_all(self);
	(void) cudaGetLastError();
	delete own(self);
}

static void *
cuda_allocate(VamanaDevice *self, size_t bytes)
{
	void *memory = nullptr;

	if (ATTEMPT(cudaMalloc(&memory, bytes)) || self->fault.status != VAMANA_DEVICE_MEMORY)
		return memory;

	/* Another process has taken memory since the build began.  These bytes count as used. */
	vamana_fail_for_memory(self, self->used, self->used - bytes + free_memory());
	return nullptr;
}

static void
cuda_release(VamanaDevice *, void *memory, size_t)
{
	(void) cudaFree(memory);
}

/* Pin host memory for faster copies.  A failure is ignored, since copies work without it. */
static void
cuda_pin(VamanaDevice *self, void *host_memory, size_t bytes)
{
	if (cudaHostRegister(host_memory, bytes, cudaHostRegisterDefault) == cudaSuccess)
		own(self)->pinned.push_back(host_memory);
	(void) cudaGetLastError();
}

static void
cuda_copy(VamanaDevice *self, void *to, const void *from, size_t bytes)
{
	ATTEMPT(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

static void
cuda_fill(VamanaDevice *self, void *memory, int byte, size_t bytes)
{
	ATTEMPT(cudaMemsetAsync(memory, byte, bytes));
}

static void
cuda_store(VamanaDevice *self, const uint8_t *rows, uint32_t count)
{
	CudaDevice *cuda = own(self);
	size_t chunk_rows = size_t{1} << cuda->chunk_shift;

	for (size_t done = 0, part; done < count && vamana_is_sound(self); done += part)
	{
		size_t filled = cuda->rows % chunk_rows;

		if (filled == 0 && vamana_charge(self, chunk_rows * cuda->row_bytes))
			cuda->chunks.push_back((uint8_t *) cuda_allocate(self, chunk_rows * cuda->row_bytes));
		part = std::min(count - done, chunk_rows - filled);
		VAMANA_DO(self, copy, cuda->chunks.back() + filled * cuda->row_bytes,
				  rows + done * cuda->row_bytes, part * cuda->row_bytes);
		cuda->rows += part;
	}
}

static void
cuda_seal(VamanaDevice *self, VamanaCodes *codes)
{
	const std::vector<uint8_t *> &chunks = own(self)->chunks;

	codes->chunks = static_cast<uint8_t **>(
		vamana_device_alloc_copy(self, chunks.data(), chunks.size() * sizeof(uint8_t *)));
	codes->chunk_shift = own(self)->chunk_shift;
}

static void
cuda_evict(VamanaDevice *self, VamanaDevice *other, uint32_t count)
{
	CudaDevice *cuda = own(self);
	size_t chunk_rows = size_t{1} << cuda->chunk_shift;
	void *buffer = vamana_device_alloc(other, chunk_rows, cuda->row_bytes);

	for (size_t done = 0; done < count && vamana_is_sound(other); done += chunk_rows)
	{
		uint32_t part = std::min(count - done, chunk_rows);

		VAMANA_DO(self, copy, buffer, cuda->chunks[done / chunk_rows], part * cuda->row_bytes);
		VAMANA_DO(other, store, static_cast<uint8_t *>(buffer), part);
	}
	vamana_device_release_to(other, 0);
	release_all(self);
	cuda->capacity = std::min(cuda->capacity, free_memory());
}

/* Scratch memory for CUB, which is valid until the next call.  Returns NULL on failure. */
static char *
scratch_of(VamanaDevice *self, size_t bytes)
{
	CudaDevice *cuda = own(self);

	if (bytes > cuda->scratch_bytes && vamana_charge(self, bytes - cuda->scratch_bytes))
	{
		(void) cudaFree(cuda->scratch);
		cuda->scratch = cuda_allocate(self, bytes);
		cuda->scratch_bytes = bytes;
	}
	return vamana_is_sound(self) ? static_cast<char *>(cuda->scratch) : nullptr;
}

static void
cuda_sort(VamanaDevice *self, uint64_t *keys, uint32_t *values, uint32_t count, int bits)
{
	size_t room = divide_up<size_t>(count, WARP_SIZE) * WARP_SIZE;
	size_t spare_bytes = room * (sizeof(uint64_t) + sizeof(uint32_t));
	cub::DoubleBuffer<uint64_t> key_buffers(keys, nullptr);
	cub::DoubleBuffer<uint32_t> value_buffers(values, nullptr);
	size_t bytes = 0;
	char *scratch;
	auto sort = [&](void *memory) {
		return cub::DeviceRadixSort::SortPairs(memory, bytes, key_buffers, value_buffers, count, 0,
											   bits);
	};

	if (!ATTEMPT(sort(nullptr)) || !(scratch = scratch_of(self, spare_bytes + bytes)))
		return;
	key_buffers.d_buffers[1] = reinterpret_cast<uint64_t *>(scratch);
	value_buffers.d_buffers[1] = reinterpret_cast<uint32_t *>(scratch + room * sizeof(uint64_t));
	if (!ATTEMPT(sort(scratch + spare_bytes)) || key_buffers.Current() == keys)
		return;
	VAMANA_DO(self, copy, keys, key_buffers.Current(), count * sizeof(uint64_t));
	VAMANA_DO(self, copy, values, value_buffers.Current(), count * sizeof(uint32_t));
}

static void
cuda_scan(VamanaDevice *self, uint32_t *values, uint32_t count)
{
	size_t bytes = 0;
	char *scratch;

	if (ATTEMPT(cub::DeviceScan::ExclusiveSum(nullptr, bytes, values, count)) &&
		(scratch = scratch_of(self, bytes)))
		ATTEMPT(cub::DeviceScan::ExclusiveSum(scratch, bytes, values, count));
}

static void
cuda_each(VamanaDevice *self, VamanaStep step, const void *arguments, uint32_t count)
{
	ATTEMPT(vamana_launch_step(step, arguments, count));
}

template <typename Job, cudaError_t (*LAUNCH)(const Job &)>
static void
cuda_job(VamanaDevice *self, const Job *job)
{
	ATTEMPT(LAUNCH(*job));
}

static const VamanaOperations operations = {
	cuda_close,
	cuda_allocate,
	cuda_release,
	cuda_pin,
	cuda_copy,
	cuda_fill,
	cuda_store,
	cuda_seal,
	cuda_evict,
	cuda_sort,
	cuda_scan,
	cuda_each,
	cuda_job<VamanaSplit, vamana_launch_split>,
	cuda_job<VamanaJoin, vamana_launch_join>,
	cuda_job<VamanaSearchJob, vamana_launch_search>,
	cuda_job<VamanaPrune, vamana_launch_prune>,
	cuda_job<VamanaEncode, vamana_launch_encode>,
};

VamanaDevice *
vamana_cuda_device(const VamanaBuildPlan *plan, VamanaFault *fault)
{
	VamanaGpuInfo info;
	CudaDevice *cuda;

	/* A GPU that we have no code for is refused now, before any row is read. */
	if (!vamana_cuda_start(plan->gpu_id, &info, fault) ||
		!vamana_cuda_check(vamana_load_steps(), __func__, fault))
		return nullptr;
	cuda = new (std::nothrow) CudaDevice();
	if (!cuda)
	{
		vamana_fail(fault, VAMANA_HOST_MEMORY, "There is no memory to start a build.");
		return nullptr;
	}
	cuda->operations = &operations;
	cuda->capacity = free_memory();
	cuda->limit = plan->gpu_memory_limit;
	if (plan->gpu_memory_limit > 0)
		cuda->capacity = std::min(cuda->capacity, plan->gpu_memory_limit);
	cuda->row_bytes = vamana_edges_offset(&plan->layout);
	while (cuda->row_bytes << (cuda->chunk_shift + 1) <= VAMANA_CHUNK_BYTES)
		cuda->chunk_shift++;
	return cuda;
}
