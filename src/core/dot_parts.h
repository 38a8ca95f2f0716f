/*
 * What the files of each instruction set's kernels share.
 */
#ifndef VAMANA_CORE_DOT_PARTS_H
#define VAMANA_CORE_DOT_PARTS_H

#include "core/dot.h"

extern const VamanaDotKernels vamana_dot_avx512;
extern const VamanaDotKernels vamana_dot_avx2;
extern const VamanaDotKernels vamana_dot_neon;

/* Define the kernel for 2 or 4 bits from isa_narrow(), which takes the width as a constant. */
#define NARROW_KERNEL(isa, bits) \
	static int32_t isa##_bits##bits(const uint8_t *code, const void *query, uint32_t bytes) \
	{ \
		return isa##_narrow(code, query, bytes, bits); \
	}

static inline bool
always_runs(void)
{
	return true;
}

#endif
