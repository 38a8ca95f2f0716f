/*
 * The inner loops of a search: integer products of codes with a quantised query.
 */
#ifndef VAMANA_CORE_DOT_H
#define VAMANA_CORE_DOT_H

#include "core/layout.h"

/*
 * The dot product of a code's levels with a query.  code has `bytes` bytes, a multiple of
 * VAMANA_CODE_UNIT.  query has a value for each level: int16_t for 8-bit codes, else int8_t, and
 * none beyond vamana_query_limit() in magnitude.
 */
typedef int32_t (*VamanaDot)(const uint8_t *code, const void *query, uint32_t bytes);

typedef struct VamanaDotKernels
{
	const char *name;
	bool (*runs_here)(void);
	VamanaDot bits2;
	VamanaDot bits4;
	VamanaDot bits8;
} VamanaDotKernels;

/* Every set of kernels, fastest first, up to a NULL.  The last is plain C, and runs anywhere. */
extern const VamanaDotKernels *const vamana_dot_kernels[];

/* The fastest kernel that this processor can run. */
extern VamanaDot vamana_dot_choose(uint32_t code_bits);

/* The largest query value with which no sum can overflow. */
static inline int32_t
vamana_query_limit(const VamanaLayout *layout)
{
	int32_t limit = INT32_MAX / UINT8_MAX / (int32_t) vamana_padded_dims(layout);

	return layout->code_bits < 8 ? INT8_MAX : limit < INT16_MAX ? limit : INT16_MAX;
}

#endif
