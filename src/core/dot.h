/*
 * The integer product of a code's levels with a quantised query: the inner loop of every search.
 */
#ifndef VAMANA_CORE_DOT_H
#define VAMANA_CORE_DOT_H

#include "core/layout.h"

/*
 * code has `bytes` bytes, a multiple of VAMANA_CODE_UNIT.  query has a value for each level:
 * int16_t for 8-bit codes, else int8_t, and none beyond vamana_query_limit() in magnitude.
 */
typedef int32_t (*VamanaDot)(const uint8_t *code, const void *query, uint32_t bytes);

/*
 * The sum of the values whose signs are set.  count is a multiple of VAMANA_EDGE_UNIT, up to
 * VAMANA_MAX_EDGE_BITS, and no value is -128.
 */
typedef int32_t (*VamanaSignedSum)(const uint8_t *signs, const int8_t *values, uint32_t count);

typedef struct VamanaDotKernels
{
	const char *name;
	bool (*runs_here)(void);
	VamanaDot bits2;
	VamanaDot bits4;
	VamanaDot bits8;
	VamanaSignedSum signs;
} VamanaDotKernels;

/* Fastest first.  The last is plain C, and runs anywhere. */
extern const VamanaDotKernels vamana_dot_kernels[];
extern const uint32_t vamana_dot_kernel_count;

/* The fastest that run here. */
extern const VamanaDotKernels *vamana_dot_fastest(void);

extern VamanaDot vamana_dot_choose(uint32_t code_bits);

/* The largest query value with which no sum can overflow. */
static inline int32_t
vamana_query_limit(const VamanaLayout *layout)
{
	int32_t limit = INT32_MAX / UINT8_MAX / (int32_t) vamana_padded_dims(layout);

	return layout->code_bits < 8 ? INT8_MAX : limit < INT16_MAX ? limit : INT16_MAX;
}

#endif
