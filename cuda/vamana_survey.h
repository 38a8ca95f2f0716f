/*
 * The batch search's part of the door to CUDA.  The CPU back end has the same table.
 */
#ifndef VAMANA_SURVEY_H
#define VAMANA_SURVEY_H

#include "core/survey.h"
#include "vamana_rerank.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct VamanaSurveyRow
{
	VamanaLocation vector;
	uint64_t tag;
} VamanaSurveyRow;

/* Pointers are to the host's memory.  After a failure the device is of no more use. */
typedef struct VamanaSurveyor
{
	/* A survey whose lists are empty, or NULL if there is no memory for it. */
	void *(*open)(const VamanaSurveyPlan *plan);

	/* Set some of the queries, from [count][dims].  All are set before a row is added. */
	bool (*put)(void *survey, uint32_t first, uint32_t count, const float *queries,
				VamanaFault *fault);

	/* May return before the work is done, but any later launch comes after it. */
	bool (*add)(void *survey, const VamanaSurveyRow *rows, uint32_t count, VamanaFault *fault);

	/* Copy out some of the lists, to [count][width]. */
	bool (*get)(void *survey, uint32_t first, uint32_t count, VamanaFound *lists,
				VamanaFault *fault);

	void (*close)(void *survey);
} VamanaSurveyor;

extern const VamanaSurveyor vamana_cuda_surveyor;

#ifdef __cplusplus
}
#endif

#endif
