/*
 * Values of the indexed column.  The types are pgvector's, but none of its symbols are used.
 */
#ifndef VAMANA_AM_VALUE_H
#define VAMANA_AM_VALUE_H

#include "am/page.h"

/*
 * The floats of a value that is not NULL, detoasted into the current memory context if need be.
 * Raises an error unless it has the index's dimensions.
 */
extern const float *vamana_value_floats(const VamanaIndex *index, Datum value);

#endif
