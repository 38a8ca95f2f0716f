/*
 * A sample of the table's points.  The engine codes each row as it arrives, from their mean.
 */
#ifndef VAMANA_CREATE_SAMPLE_H
#define VAMANA_CREATE_SAMPLE_H

#include "create/parallel.h"

typedef struct VamanaPointSample
{
	float *points;	   /* as a slot holds them */
	uint32 count;	   /* 0 if the blocks that were read had too few */
	uint32 least_rows; /* a low estimate of the table's points */
} VamanaPointSample;

/* The same table gives the same sample. */
extern VamanaPointSample vamana_sample_points(VamanaBuild *build);

/* Send a sample as a started engine's first request.  Returns false if the engine was given up. */
extern bool vamana_send_sample(VamanaEngine *engine, const VamanaPointSample *sample);

/* How many terms or token vectors nearly all rows stay within; 0 if there are too few to say. */
extern uint32 vamana_sample_terms(Relation heap, Relation rel, IndexInfo *info);

#endif
