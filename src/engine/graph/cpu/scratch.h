/*
 * The CPU device's temporary file.  The coded rows come first, in order of arrival.  After them
 * come the arrays that memory has no room for, which are mapped and unmapped like a stack's.
 */
#ifndef VAMANA_ENGINE_GRAPH_CPU_SCRATCH_H
#define VAMANA_ENGINE_GRAPH_CPU_SCRATCH_H

#include <stddef.h>

#include "core/fault.h"

typedef struct VamanaScratch
{
	int fd;
	size_t row_bytes; /* of all the rows */
	uint8_t *rows;	  /* once they are mapped */
	size_t end;		  /* of the last array, once the rows are mapped */
} VamanaScratch;

extern bool vamana_scratch_append(VamanaScratch *scratch, const uint8_t *rows, size_t bytes,
								  VamanaFault *fault);
extern bool vamana_scratch_map_rows(VamanaScratch *scratch, VamanaFault *fault);

/* Map an array after the last one, or return NULL.  The rows must be mapped. */
extern void *vamana_scratch_push(VamanaScratch *scratch, size_t bytes, VamanaFault *fault);
extern void vamana_scratch_pop(VamanaScratch *scratch, void *array, size_t bytes);

extern void vamana_scratch_close(VamanaScratch *scratch);

/* The size to which the file system, and the limit on a file's size, let a file grow. */
extern uint64_t vamana_scratch_room(int fd);
extern bool vamana_scratch_require(int fd, uint64_t bytes, VamanaFault *fault);

#endif
