#include "helper/build/back_end.h"

#include <inttypes.h>

#define MEGABYTE (UINT64_C(1) << 20)

/* What cudaMalloc() promises, and so what kernels may count on. */
#define LOAN_ALIGNMENT 256

VamanaBackEnd *
vamana_back_end_open(const VamanaBuildPlan *plan, int scratch_fd, VamanaFault *fault)
{
	if (plan->device == VAMANA_DEVICE_CPU)
		return vamana_cpu_back_end(plan, scratch_fd, fault);
#ifdef VAMANA_WITH_CUDA
	return vamana_cuda_back_end(plan, fault);
#else
	vamana_fail(fault, VAMANA_NO_CUDA, "The engine was compiled without CUDA.");
	return NULL;
#endif
}

void
vamana_back_end_close(VamanaBackEnd *back_end)
{
	if (!back_end)
		return;
	vamana_return_to(back_end, 0);
	back_end->operations->close(back_end);
}

void
vamana_fail_for_memory(VamanaBackEnd *back_end, uint64_t needed, uint64_t available)
{
	bool over_limit = back_end->limit > 0 && needed > back_end->limit;

	vamana_fail(&back_end->fault, over_limit ? VAMANA_OVER_LIMIT : VAMANA_DEVICE_MEMORY,
				"The build needs at least %" PRIu64 " MB of GPU memory, but has %" PRIu64 " MB.",
				VAMANA_DIVIDE_UP(needed, MEGABYTE), available / MEGABYTE);
}

bool
vamana_require(VamanaBackEnd *back_end, uint64_t bytes)
{
	if (vamana_is_sound(back_end) && back_end->capacity > 0 && bytes > back_end->capacity)
		vamana_fail_for_memory(back_end, bytes, back_end->capacity);
	return vamana_is_sound(back_end);
}

bool
vamana_charge(VamanaBackEnd *back_end, uint64_t bytes)
{
	if (!vamana_require(back_end, back_end->used + bytes))
		return false;
	back_end->used += bytes;
	back_end->peak = VAMANA_MAX(back_end->peak, back_end->used);
	return true;
}

void *
vamana_borrow(VamanaBackEnd *back_end, size_t count, size_t size)
{
	size_t bytes = VAMANA_MAX(count, 1) * size;
	size_t cut = VAMANA_DIVIDE_UP(bytes, LOAN_ALIGNMENT) * LOAN_ALIGNMENT;
	VamanaLoan last =
		back_end->loan_count > 0 ? back_end->loans[back_end->loan_count - 1] : (VamanaLoan){0};
	bool fits = last.rest && cut <= last.rest_bytes;
	void *memory;

	if (back_end->loan_count == VAMANA_MAX_LOANS)
		vamana_fail(&back_end->fault, VAMANA_SYSTEM_FAILED, "The build holds too many arrays.");
	if (!vamana_charge(back_end, fits ? 0 : bytes))
		return NULL;
	memory = fits ? last.rest : back_end->operations->allocate(back_end, bytes);
	back_end->loans[back_end->loan_count++] =
		fits ? (VamanaLoan){NULL, 0, last.rest + cut, last.rest_bytes - cut}
			 : (VamanaLoan){memory, bytes, last.rest, last.rest_bytes};
	return memory;
}

void
vamana_borrow_block(VamanaBackEnd *back_end, size_t bytes)
{
	char *block = vamana_borrow(back_end, bytes, 1);

	if (!block)
		return;
	back_end->loans[back_end->loan_count - 1].rest = block;
	back_end->loans[back_end->loan_count - 1].rest_bytes = bytes;
}

void *
vamana_borrow_filled(VamanaBackEnd *back_end, size_t count, size_t size, int byte)
{
	void *memory = vamana_borrow(back_end, count, size);

	VAMANA_DO(back_end, fill, memory, byte, count * size);
	return memory;
}

void *
vamana_borrow_copy(VamanaBackEnd *back_end, const void *from, size_t bytes)
{
	void *memory = vamana_borrow(back_end, bytes, 1);

	VAMANA_DO(back_end, copy, memory, from, bytes);
	return memory;
}

void
vamana_return_to(VamanaBackEnd *back_end, uint32_t loan_count)
{
	while (back_end->loan_count > loan_count)
	{
		const VamanaLoan *loan = &back_end->loans[--back_end->loan_count];

		if (loan->memory)
			back_end->operations->release(back_end, loan->memory);
		back_end->used -= loan->bytes;
	}
}

uint32_t
vamana_fetch(VamanaBackEnd *back_end, const uint32_t *number)
{
	uint32_t value = 0;

	VAMANA_DO(back_end, copy, &value, number, sizeof(value));
	return vamana_is_sound(back_end) ? value : 0;
}
