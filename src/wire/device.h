/*
 * The protocol of `vamana_gpu_engine check`, which tries to open a GPU and then ends.
 */
#ifndef VAMANA_WIRE_DEVICE_H
#define VAMANA_WIRE_DEVICE_H

#include "wire/message.h"

typedef enum VamanaDeviceMessage
{
	VAMANA_DEVICE_CHECK = 1, /* from the backend: the GPU's number, a uint32_t */
	VAMANA_DEVICE_REPORT	 /* the reply, unless that is a fault */
} VamanaDeviceMessage;

typedef struct VamanaDeviceReport
{
	char name[64];
	uint64_t free_bytes;
	uint64_t total_bytes;
} VamanaDeviceReport;

#endif
