/*
 * Carrying out the steps of one backend's survey.
 */
#ifndef VAMANA_HELPER_SERVE_SURVEY_H
#define VAMANA_HELPER_SERVE_SURVEY_H

#include "helper/serve/batch.h"

typedef struct VamanaSurvey
{
	void *handle;			   /* NULL if none has begun */
	VamanaSurveyRequest begun; /* for vamana_survey_check() */
} VamanaSurvey;

/*
 * Take a step that has been checked.  The batch is empty, and is so again on return.  After a
 * failure the device is of no more use.
 */
extern bool vamana_survey_step(VamanaSurvey *survey, VamanaBatch *batch,
							   const VamanaSurveyRequest *request, VamanaDesk *desk,
							   VamanaReply *reply, VamanaFault *fault);

/* Does nothing if none has begun. */
extern void vamana_survey_end(VamanaSurvey *survey, const VamanaBatch *batch);

#endif
