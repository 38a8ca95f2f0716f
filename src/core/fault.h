/*
 * How code outside the backend reports a failure: it fills in a VamanaFault and returns false.
 */
#ifndef VAMANA_CORE_FAULT_H
#define VAMANA_CORE_FAULT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum VamanaStatus
{
	VAMANA_OK,
	VAMANA_NO_CUDA, /* the engine was compiled without it */
	VAMANA_NO_DRIVER,
	VAMANA_OLD_DRIVER,
	VAMANA_NO_PERMISSION,
	VAMANA_NO_DEVICE, /* none, or too old for our kernels */
	VAMANA_DEVICE_MEMORY,
	VAMANA_DEVICE_FAILED, /* the CUDA context is lost: only a new process can go on */
	VAMANA_HOST_MEMORY,
	VAMANA_DISK_FULL,
	VAMANA_SYSTEM_FAILED, /* any other failed system call */
	VAMANA_BAD_MESSAGE,
	VAMANA_NO_ENGINE,	   /* the program could not be started */
	VAMANA_ENGINE_LOST,	   /* it ended, or stopped answering */
	VAMANA_ENGINE_STALLED, /* it lives, but does no work */
	VAMANA_NO_WORKER,	   /* the server has no background worker to spare */
	VAMANA_OVER_LIMIT,	   /* a build needs more than gpu_memory_limit allows */
	VAMANA_STATUS_COUNT
} VamanaStatus;

typedef struct VamanaFault
{
	uint32_t status;  /* a VamanaStatus */
	char detail[252]; /* the facts, as full sentences */
} VamanaFault;

/* Always returns false, so that a caller can return its result. */
extern bool vamana_fail(VamanaFault *fault, VamanaStatus status, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#ifdef __cplusplus
}
#endif

#endif
