/*
 * What the CPU and CUDA devices share: opening one, and a stack of allocations that are counted
 * against its capacity.
 */
#include "device/device.h"

#include <inttypes.h>

#define MEGABYTE (UINT64_C(1) << 20)

/* The alignment that cudaMalloc() promises, which arrays cut from a block must keep. */
#define ALLOCATION_ALIGNMENT 256

VamanaDevice *
vamana_device_open(const VamanaBuildPlan *plan, int scratch_fd, VamanaFault *fault)
{
	if (plan->device == VAMANA_DEVICE_CPU)
		return vamana_cpu_device(plan, scratch_fd, fault);
#ifdef VAMANA_WITH_CUDA
	return vamana_cuda_device(plan, fault);
#else
	vamana_fail(fault, VAMANA_NO_CUDA, "The engine was compiled without CUDA.");
	return NULL;
#endif
}

void
vamana_device_close(VamanaDevice *device)
{
	if (!device)
		return;
	vamana_device_release_to(device, 0);
	device->operations->close(device);
}

void
vamana_fail_for_memory(VamanaDevice *device, uint64_t needed, uint64_t available)
{
	bool over_limit = device->limit > 0 && needed > device->limit;

	vamana_fail(&device->fault, over_limit ? VAMANA_OVER_LIMIT : VAMANA_DEVICE_MEMORY,
				"The build needs at least %" PRIu64 " MB of GPU memory, but has %" PRIu64 " MB.",
				VAMANA_DIVIDE_UP(needed, MEGABYTE), available / MEGABYTE);
}

bool
vamana_require(VamanaDevice *device, uint64_t bytes)
{
	if (vamana_is_sound(device) && device->capacity > 0 && bytes > device->capacity)
		vamana_fail_for_memory(device, bytes, device->capacity);
	return vamana_is_sound(device);
}

bool
vamana_charge(VamanaDevice *device, uint64_t bytes)
{
	if (!vamana_require(device, device->used + bytes))
		return false;
	device->used += bytes;
	device->peak = VAMANA_MAX(device->peak, device->used);
	return true;
}

void *
vamana_device_alloc(VamanaDevice *device, size_t count, size_t size)
{
	size_t bytes = VAMANA_MAX(count, 1) * size;
	size_t cut = VAMANA_DIVIDE_UP(bytes, ALLOCATION_ALIGNMENT) * ALLOCATION_ALIGNMENT;
	VamanaAllocation last = device->allocation_count > 0
								? device->allocations[device->allocation_count - 1]
								: (VamanaAllocation){0};
	bool fits = last.rest && cut <= last.rest_bytes;
	void *memory;

	if (device->allocation_count == VAMANA_MAX_ALLOCATIONS)
		vamana_fail(&device->fault, VAMANA_SYSTEM_FAILED, "The build holds too many arrays.");
	if (!vamana_charge(device, fits ? 0 : bytes))
		return NULL;
	memory = fits ? last.rest : device->operations->allocate(device, bytes);
	device->allocations[device->allocation_count++] =
		fits ? (VamanaAllocation){memory, 0, last.rest + cut, last.rest_bytes - cut}
			 : (VamanaAllocation){memory, bytes, last.rest, last.rest_bytes};
	return memory;
}

void
vamana_device_alloc_block(VamanaDevice *device, size_t bytes)
{
	char *block = vamana_device_alloc(device, bytes, 1);

	if (!block)
		return;
	device->allocations[device->allocation_count - 1].rest = block;
	device->allocations[device->allocation_count - 1].rest_bytes = bytes;
}

void *
vamana_device_alloc_filled(VamanaDevice *device, size_t count, size_t size, int byte)
{
	void *memory = vamana_device_alloc(device, count, size);

	VAMANA_DO(device, fill, memory, byte, count * size);
	return memory;
}

void *
vamana_device_alloc_rows(VamanaDevice *device, size_t count, size_t size, uint64_t reserve)
{
	void *memory;

	device->reserve = reserve;
	memory = vamana_device_alloc_filled(device, count, size, 0);
	device->reserve = 0;
	return memory;
}

uint64_t
vamana_device_room(const VamanaDevice *device)
{
	uint32_t count = device->allocation_count;

	if (device->capacity == 0)
		return device->memory_left;
	return device->capacity - VAMANA_MIN(device->used, device->capacity) +
		   (count > 0 ? device->allocations[count - 1].rest_bytes : 0);
}

void *
vamana_device_alloc_copy(VamanaDevice *device, const void *from, size_t bytes)
{
	void *memory = vamana_device_alloc(device, bytes, 1);

	VAMANA_DO(device, copy, memory, from, bytes);
	return memory;
}

void
vamana_device_release_to(VamanaDevice *device, uint32_t allocation_count)
{
	while (device->allocation_count > allocation_count)
	{
		const VamanaAllocation *allocation = &device->allocations[--device->allocation_count];

		if (allocation->memory && allocation->bytes > 0)
			device->operations->release(device, allocation->memory, allocation->bytes);
		device->used -= allocation->bytes;
	}
}

void
vamana_device_release(VamanaDevice *device, const void *memory)
{
	for (uint32_t i = device->allocation_count; memory && i-- > 0;)
		if (device->allocations[i].memory == memory)
		{
			vamana_device_release_to(device, i);
			return;
		}
}

uint32_t
vamana_fetch(VamanaDevice *device, const uint32_t *number)
{
	uint32_t value = 0;

	VAMANA_DO(device, copy, &value, number, sizeof(value));
	return vamana_is_sound(device) ? value : 0;
}
