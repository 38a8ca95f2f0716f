/*
 * A build's device, the CPU or a GPU: its table of operations, and the allocation of its memory.
 *
 * A device keeps its first failure, and every later operation does nothing.  So the phases need not
 * check for errors, except in loops whose end depends on a value that they read back.
 */
#ifndef VAMANA_DEVICE_DEVICE_H
#define VAMANA_DEVICE_DEVICE_H

#include "core/fault.h"
#include "device/steps.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct VamanaDevice VamanaDevice;

/*
 * The operations of a device.  Arrays are in the device's memory unless noted otherwise, while the
 * structs that hold arguments are in the host's.
 */
typedef struct VamanaOperations
{
	void (*close)(VamanaDevice *self);
	void *(*allocate)(VamanaDevice *self, size_t bytes);
	void (*release)(VamanaDevice *self, void *memory, size_t bytes);
	void (*pin)(VamanaDevice *self, void *host_memory, size_t bytes); /* may be NULL */

	/* A copy may be to or from the host.  On return it is done, and so is all earlier work. */
	void (*copy)(VamanaDevice *self, void *to, const void *from, size_t bytes);
	void (*fill)(VamanaDevice *self, void *memory, int byte, size_t bytes);

	/* store appends coded rows.  seal follows the last store, and says where they all lie. */
	void (*store)(VamanaDevice *self, const uint8_t *rows, uint32_t count);
	void (*seal)(VamanaDevice *self, VamanaCodes *codes);

	/* Hand the first count rows to another device, and keep none.  Only a GPU does this. */
	void (*evict)(VamanaDevice *self, VamanaDevice *other, uint32_t count);

	/* In place: a stable sort by keys below 2^bits, and an exclusive prefix sum. */
	void (*sort)(VamanaDevice *self, uint64_t *keys, uint32_t *values, uint32_t count, int bits);
	void (*scan)(VamanaDevice *self, uint32_t *values, uint32_t count);

	void (*each)(VamanaDevice *self, VamanaStep step, const void *arguments, uint32_t count);
	void (*split)(VamanaDevice *self, const VamanaSplit *job);
	void (*join)(VamanaDevice *self, const VamanaJoin *job);
	void (*search)(VamanaDevice *self, const VamanaSearchJob *job);
	void (*prune)(VamanaDevice *self, const VamanaPrune *job);
	void (*encode)(VamanaDevice *self, const VamanaEncode *job);
} VamanaOperations;

/* A GPU takes memory for coded rows in chunks of up to this size. */
#define VAMANA_CHUNK_BYTES (32U << 20)

#define VAMANA_MAX_ALLOCATIONS 160

typedef struct VamanaAllocation
{
	void *memory;
	size_t bytes; /* 0 for one that was cut from a block */
	char *rest;	  /* what is left of the latest block while this allocation lasts */
	size_t rest_bytes;
} VamanaAllocation;

struct VamanaDevice
{
	const VamanaOperations *operations;
	VamanaFault fault;
	uint64_t capacity; /* how many bytes of a GPU may be used; 0 for the CPU */
	uint64_t limit;	   /* the plan's limit on GPU memory; capacity may be less */
	uint64_t used;	   /* allocated bytes, with those the device takes for itself */
	uint64_t peak;

	/* The CPU keeps arrays in a temporary file once they would leave it less than `reserve`. */
	uint64_t memory_left;
	uint64_t reserve;

	uint32_t allocation_count; /* releases are in reverse order, like a stack's */
	VamanaAllocation allocations[VAMANA_MAX_ALLOCATIONS];
};

/* Open the plan's device, or a given one.  These return NULL on failure. */
extern VamanaDevice *vamana_device_open(const VamanaBuildPlan *plan, int scratch_fd,
										VamanaFault *fault);
extern VamanaDevice *vamana_cpu_device(const VamanaBuildPlan *plan, int scratch_fd,
									   VamanaFault *fault);
extern VamanaDevice *vamana_cuda_device(const VamanaBuildPlan *plan, VamanaFault *fault);

extern void vamana_device_close(VamanaDevice *device);

/* Whether no operation of the device has failed. */
static inline bool
vamana_is_sound(const VamanaDevice *device)
{
	return device->fault.status == VAMANA_OK;
}

/* Run an operation, or a step for count items, unless the device has already failed. */
#define VAMANA_DO(device, operation, ...) \
	(vamana_is_sound(device) ? (device)->operations->operation(device, __VA_ARGS__) : (void) 0)
#define VAMANA_EACH(device, step, arguments, count) \
	VAMANA_DO(device, each, VAMANA_STEP_##step, arguments, count)

/* Record that the GPU has too little memory, or that the plan's limit is too low. */
extern void vamana_fail_for_memory(VamanaDevice *device, uint64_t needed, uint64_t available);

/* Fail unless the device has room for this many bytes in all. */
extern bool vamana_require(VamanaDevice *device, uint64_t bytes);

/* Count bytes as used, if there is room for them. */
extern bool vamana_charge(VamanaDevice *device, uint64_t bytes);

/* Allocate an array: uninitialised, filled with one byte, or copied from the host. */
extern void *vamana_device_alloc(VamanaDevice *device, size_t count, size_t size);
extern void *vamana_device_alloc_filled(VamanaDevice *device, size_t count, size_t size, int byte);
extern void *vamana_device_alloc_copy(VamanaDevice *device, const void *from, size_t bytes);

/*
 * Allocate zeroed rows that are written once and then only read.  The CPU keeps them in memory only
 * if that leaves `reserve` bytes for arrays that change, which a file suits less.
 */
extern void *vamana_device_alloc_rows(VamanaDevice *device, size_t count, size_t size,
									  uint64_t reserve);

/* How many more bytes the device can allocate in its memory. */
extern uint64_t vamana_device_room(const VamanaDevice *device);

/*
 * Allocate a block, from which later allocations are cut if they fit.  This saves calls to a GPU's
 * driver, which is slow to allocate, and waits for all work to end before it frees.
 */
extern void vamana_device_alloc_block(VamanaDevice *device, size_t bytes);

/* Release the latest allocations, until only allocation_count remain. */
extern void vamana_device_release_to(VamanaDevice *device, uint32_t allocation_count);

/* Release an array, and those that were allocated after it. */
extern void vamana_device_release(VamanaDevice *device, const void *memory);

/* Read a number from the device; 0 after a failure. */
extern uint32_t vamana_fetch(VamanaDevice *device, const uint32_t *number);

#ifdef __cplusplus
}
#endif

#endif
