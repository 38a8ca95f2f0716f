/*
 * What every test program shares: checks, seeded data, and a line of output for each test.
 *
 *     static void prune_breaks_ties_by_id(void) { CHECK(...); }
 *     int main(void) { RUN(prune_breaks_ties_by_id); return check_exit_status(); }
 */
#ifndef VAMANA_TEST_CHECK_H
#define VAMANA_TEST_CHECK_H

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/hash.h"

static int check_failures;

/* Why the tests that follow cannot run here; NULL if they can. */
static const char *check_skip_reason;

static inline bool
check_report(bool holds, const char *claim, const char *file, int line)
{
	if (!holds && check_failures++ < 20)
		printf("# %s:%d: %s\n", file, line, claim);
	return holds;
}

static inline void
check_run(void (*test)(void), const char *name)
{
	int before = check_failures;

	if (check_skip_reason)
		printf("skipped %s: %s\n", name, check_skip_reason);
	else
	{
		test();
		printf("%s %s\n", check_failures == before ? "passed" : "FAILED", name);
	}
	(void) fflush(stdout);
}

/* Run a test of one instruction set's code. */
static inline void
check_run_with(void (*test)(void), const char *claim, const char *instructions, bool runs_here)
{
	char name[100];

	(void) snprintf(name, sizeof(name), "%s_in_%s", claim, instructions);
	check_skip_reason = runs_here ? NULL : "this processor lacks the instructions";
	check_run(test, name);
	check_skip_reason = NULL;
}

static inline int
check_exit_status(void)
{
	return check_failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

#define CHECK(claim) check_report((claim), #claim, __FILE__, __LINE__)
#define RUN(test) check_run(test, #test)

typedef struct Random
{
	uint64_t seed;
	uint64_t drawn;
} Random;

static inline uint64_t
random_bits(Random *random)
{
	return vamana_hash(random->seed, random->drawn++);
}

/* In (0, 1). */
static inline double
random_uniform(Random *random)
{
	return ((double) (random_bits(random) >> 12) + 0.5) / 0x1p52;
}

static inline float
random_normal(Random *random)
{
	double radius = sqrt(-2 * log(random_uniform(random)));

	return (float) (radius * cos(2 * M_PI * random_uniform(random)));
}

#endif
