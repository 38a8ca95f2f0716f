/*
 * One call, made by a thread of its own while the caller does something else.
 */
#ifndef VAMANA_HELPER_ERRAND_H
#define VAMANA_HELPER_ERRAND_H

#include <pthread.h>
#include <stdbool.h>

typedef struct VamanaErrand
{
	void (*call)(void *context);
	void *context;
	pthread_t thread;
	bool threaded;
} VamanaErrand;

/* If no thread can be had, the call is made here and now. */
extern void vamana_errand_start(VamanaErrand *errand, void (*call)(void *context), void *context);

/* Wait until the call has returned. */
extern void vamana_errand_finish(VamanaErrand *errand);

#endif
