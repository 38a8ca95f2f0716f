/*
 * Values of vector[] and halfvec[], whose elements are the token vectors of one text or image.
 */
#ifndef VAMANA_STORAGE_TOKENS_H
#define VAMANA_STORAGE_TOKENS_H

#include "core/maxsim.h"

/*
 * A view of the vectors of an array that is not NULL.  It points into the value, or into a copy in
 * the current memory context if that had to be detoasted.  Raises an error unless the array is a
 * plain list of vectors, none NULL, and all of the same dimensions.
 */
extern VamanaTokens vamana_tokens_read(Datum value, bool is_half);

/* The number of elements, which takes only the beginning of a value from TOAST. */
extern uint32 vamana_tokens_count(Datum value);

/* Raise an error if there are vectors, and they do not have these dimensions. */
extern void vamana_tokens_check_dims(const VamanaTokens *tokens, uint32 dims);

#endif
