/*
 * The table of operations that a device offers to a build, and the memory that it lends.
 *
 * The first failure is kept, and every later operation does nothing.  So the driver is written as
 * if nothing could fail, but for loops whose end depends on what they read back.
 */
#ifndef VAMANA_HELPER_BUILD_BACK_END_H
#define VAMANA_HELPER_BUILD_BACK_END_H

#include "core/fault.h"
#include "helper/build/steps.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct VamanaBackEnd VamanaBackEnd;

/* Pointers are to the device's memory, but for the arguments themselves and where noted. */
typedef struct VamanaOperations
{
	void (*close)(VamanaBackEnd *self);
	void *(*allocate)(VamanaBackEnd *self, size_t bytes);
	void (*release)(VamanaBackEnd *self, void *memory);
	void (*pin)(VamanaBackEnd *self, void *host_memory, size_t bytes); /* may be NULL */

	/* Either side may be the host's.  All earlier work, and the copy, are done on return. */
	void (*copy)(VamanaBackEnd *self, void *to, const void *from, size_t bytes);
	void (*fill)(VamanaBackEnd *self, void *memory, int byte, size_t bytes);

	/* Keep more points; and after the last, fill in where they are. */
	void (*store)(VamanaBackEnd *self, const float *host_points, uint32_t count);
	void (*seal)(VamanaBackEnd *self, VamanaPoints *points);

	/* Hand the first count points to another back end, and keep none.  Only a GPU does this. */
	void (*evict)(VamanaBackEnd *self, VamanaBackEnd *other, uint32_t count);

	/* A stable sort of keys below 2^bits; and the sums of the values before each.  In place. */
	void (*sort)(VamanaBackEnd *self, uint64_t *keys, uint32_t *values, uint32_t count, int bits);
	void (*scan)(VamanaBackEnd *self, uint32_t *values, uint32_t count);

	void (*each)(VamanaBackEnd *self, VamanaStep step, const void *arguments, uint32_t count);
	void (*split)(VamanaBackEnd *self, const VamanaSplit *job);
	void (*join)(VamanaBackEnd *self, const VamanaJoin *job);
	void (*search)(VamanaBackEnd *self, const VamanaSearch *job);
	void (*prune)(VamanaBackEnd *self, const VamanaPrune *job);
	void (*encode)(VamanaBackEnd *self, const VamanaEncode *job);
} VamanaOperations;

/* A GPU takes memory for exact points in chunks of up to this size. */
#define VAMANA_CHUNK_BYTES (32U << 20)

#define VAMANA_MAX_LOANS 96

typedef struct VamanaLoan
{
	void *memory; /* NULL, and no bytes, for one that was cut from a block */
	size_t bytes;
	char *rest; /* what is left of the latest block while this loan lasts */
	size_t rest_bytes;
} VamanaLoan;

struct VamanaBackEnd
{
	const VamanaOperations *operations;
	VamanaFault fault;
	uint64_t capacity; /* how many bytes of a GPU may be used; 0 for the CPU */
	uint64_t limit;	   /* the plan's, which the capacity may fall short of */
	uint64_t used;	   /* the back end adds what it takes for itself */
	uint64_t peak;
	uint32_t loan_count; /* loans end in reverse order, so this marks a place to return to */
	VamanaLoan loans[VAMANA_MAX_LOANS];
};

/* Open the plan's device, or a given one.  These return NULL on failure. */
extern VamanaBackEnd *vamana_back_end_open(const VamanaBuildPlan *plan, int scratch_fd,
										   VamanaFault *fault);
extern VamanaBackEnd *vamana_cpu_back_end(const VamanaBuildPlan *plan, int scratch_fd,
										  VamanaFault *fault);
extern VamanaBackEnd *vamana_cuda_back_end(const VamanaBuildPlan *plan, VamanaFault *fault);

/* As vamana_builder_add_scratch(). */
extern void vamana_cpu_add_scratch(VamanaBackEnd *back_end, int scratch_fd);

extern void vamana_back_end_close(VamanaBackEnd *back_end);

static inline bool
vamana_is_sound(const VamanaBackEnd *back_end)
{
	return back_end->fault.status == VAMANA_OK;
}

#define VAMANA_DO(back_end, operation, ...) \
	(vamana_is_sound(back_end) ? (back_end)->operations->operation(back_end, __VA_ARGS__) \
							   : (void) 0)
#define VAMANA_EACH(back_end, step, arguments, count) \
	VAMANA_DO(back_end, each, VAMANA_STEP_##step, arguments, count)

extern void vamana_fail_for_memory(VamanaBackEnd *back_end, uint64_t needed, uint64_t available);

/* Fail unless the device has room for this many bytes in all. */
extern bool vamana_require(VamanaBackEnd *back_end, uint64_t bytes);

/* Count bytes as used, if there is room for them. */
extern bool vamana_charge(VamanaBackEnd *back_end, uint64_t bytes);

/* Borrow an array: as it comes, with every byte the same, or as a copy of the host's. */
extern void *vamana_borrow(VamanaBackEnd *back_end, size_t count, size_t size);
extern void *vamana_borrow_filled(VamanaBackEnd *back_end, size_t count, size_t size, int byte);
extern void *vamana_borrow_copy(VamanaBackEnd *back_end, const void *from, size_t bytes);

/*
 * Borrow a block, from which later loans are cut if they fit.  A GPU's driver takes long to
 * allocate, and to free it also waits for all work to end.
 */
extern void vamana_borrow_block(VamanaBackEnd *back_end, size_t bytes);

/* Give back all but the first so many loans. */
extern void vamana_return_to(VamanaBackEnd *back_end, uint32_t loan_count);

/* Read a number from the device; 0 after a failure. */
extern uint32_t vamana_fetch(VamanaBackEnd *back_end, const uint32_t *number);

#ifdef __cplusplus
}
#endif

#endif
