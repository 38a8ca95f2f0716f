#include "helper/errand.h"

static void *
make_call(void *argument)
{
	const VamanaErrand *errand = argument;

	errand->call(errand->context);
	return NULL;
}

void
vamana_errand_start(VamanaErrand *errand, void (*call)(void *context), void *context)
{
	*errand = (VamanaErrand){.call = call, .context = context};
	errand->threaded = pthread_create(&errand->thread, NULL, make_call, errand) == 0;
	if (!errand->threaded)
		call(context);
}

void
vamana_errand_finish(VamanaErrand *errand)
{
	if (errand->threaded)
		pthread_join(errand->thread, NULL);
}
