#include "helper/serve/survey.h"

/* The service has one thread, and these are too large for its stack. */
static VamanaVectorName names[VAMANA_SURVEY_ROWS];
static VamanaLocation locations[VAMANA_SURVEY_ROWS];
static VamanaSurveyRow rows[VAMANA_SURVEY_ROWS];

static void
begin(VamanaSurvey *survey, const VamanaSurveyor *surveyor, const VamanaSurveyRequest *request)
{
	const VamanaRequest *about = &request->about;
	VamanaSurveyPlan plan = {about->metric, about->key.dims, about->recipe, about->count,
							 request->width};

	survey->handle = surveyor->open(&plan);
	if (survey->handle)
		survey->begun = *request;
}

/* Fill in `rows` with the resident ones, and return how many they are. */
static uint32_t
find_named(VamanaCache *cache, const VamanaRequest *about, VamanaRoll *roll)
{
	uint32_t found = 0;

	memcpy(names, roll->names, about->count * sizeof(*names));
	vamana_cache_find(cache, &about->key, names, about->count, locations);
	vamana_cache_end_launch(cache);
	for (uint32_t i = 0; i < about->count; i++)
	{
		roll->missing[i] = !locations[i];
		if (locations[i])
			rows[found++] = (VamanaSurveyRow){locations[i], roll->tags[i] & VAMANA_MAX_TAG};
	}
	return found;
}

/* Fill in `rows` with their places in a launch's input, where they are until the next launch. */
static bool
upload_carried(VamanaBatch *batch, const VamanaRequest *about, VamanaDesk *desk, VamanaFault *fault)
{
	const VamanaLaunch *launch = &batch->launch;
	const VamanaJob *job = (const VamanaJob *) launch->input + vamana_batch_add(batch, about, desk);
	const VamanaLocation *staged =
		(const VamanaLocation *) (launch->input + (job->rows - launch->input_at));

	for (uint32_t i = 0; i < about->count; i++)
		rows[i] = (VamanaSurveyRow){staged[i], desk->tags[i] & VAMANA_MAX_TAG};
	return vamana_batch_run(batch, fault);
}

static bool
take_step(VamanaSurvey *survey, VamanaBatch *batch, const VamanaSurveyRequest *request,
		  VamanaDesk *desk, VamanaFault *fault)
{
	const VamanaSurveyor *surveyor = batch->device->surveyor;
	const VamanaRequest *about = &request->about;

	switch (request->step)
	{
		case VAMANA_SURVEY_BEGIN:
			begin(survey, surveyor, request);
			return true;
		case VAMANA_SURVEY_PUT:
			return surveyor->put(survey->handle, request->first, about->count, desk->vectors,
								 fault);
		case VAMANA_SURVEY_NAME:
			return surveyor->add(survey->handle, rows, find_named(batch->cache, about, &desk->roll),
								 fault);
		case VAMANA_SURVEY_CARRY:
			return upload_carried(batch, about, desk, fault) &&
				   surveyor->add(survey->handle, rows, about->count, fault);
		default:
			return surveyor->get(survey->handle, request->first, about->count, desk->lists, fault);
	}
}

bool
vamana_survey_step(VamanaSurvey *survey, VamanaBatch *batch, const VamanaSurveyRequest *request,
				   VamanaDesk *desk, VamanaReply *reply, VamanaFault *fault)
{
	if (!take_step(survey, batch, request, desk, fault))
		return false;
	*reply = (VamanaReply){.is_refused = !survey->handle};
	vamana_cache_report(batch->cache, &request->about.key, reply);
	return true;
}

void
vamana_survey_end(VamanaSurvey *survey, const VamanaBatch *batch)
{
	if (survey->handle)
		batch->device->surveyor->close(survey->handle);
	*survey = (VamanaSurvey){0};
}
