/*
 * Choosing the centre for a new point, and coding it.
 */
#ifndef VAMANA_AM_CODER_H
#define VAMANA_AM_CODER_H

#include "am/link.h"

typedef struct VamanaCoder VamanaCoder;

/* Lives in the current memory context. */
extern VamanaCoder *vamana_coder_create(VamanaLinker *linker, Relation heap);

/*
 * Both take the point's neighbours from the linker's last search of level 0.  The caller has set
 * code->length.
 */

/* A head that has the very code that the point would get from its centre, or VAMANA_NONE. */
extern uint32 vamana_find_twin(VamanaCoder *coder, const float *point, VamanaCode *code);

/* Code the point from a near centre.  Returns true if it had to become one itself. */
extern bool vamana_code_point(VamanaCoder *coder, const float *point, VamanaCode *code);

#endif
