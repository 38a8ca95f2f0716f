/*
 * Centres: exact points that codes are relative to.  They are only ever appended.
 */
#ifndef VAMANA_AM_CENTRE_H
#define VAMANA_AM_CENTRE_H

#include "am/page.h"

/* The caller of either holds no buffer lock. */
extern void vamana_centre_read(VamanaIndex *index, uint32 centre, float *point);
extern uint32 vamana_centre_add(VamanaIndex *index, const float *point);

#endif
