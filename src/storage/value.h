/*
 * Values of the indexed column.  The types are pgvector's, but none of its symbols are used.
 */
#ifndef VAMANA_STORAGE_VALUE_H
#define VAMANA_STORAGE_VALUE_H

#include "core/sparse.h"
#include "core/token_code.h"
#include "storage/page.h"

/* pgvector's vector, detoasted.  Its halfvec differs only in holding halves. */
typedef struct VamanaVector
{
	int32 vl_len_;
	int16 dims;
	int16 unused;
	float values[FLEXIBLE_ARRAY_MEMBER];
} VamanaVector;

/*
 * The vamana_point_floats() floats of a value that is not NULL (see core/space.h).  Detoasting it,
 * or converting any type but vector, allocates in the current memory context.  Raises an error
 * unless it has the index's dimensions.
 */
extern const float *vamana_value_floats(const VamanaIndex *index, Datum value);

/* The terms of a sparsevec that is not NULL, which may be detoasted in the current memory context.
 */
extern VamanaSparse vamana_value_terms(Datum value);

/* Likewise the vectors of an array, which must suit the index. */
extern VamanaTokens vamana_value_tokens(const VamanaIndex *index, Datum value);

#endif
