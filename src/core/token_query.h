/*
 * A probe's side of the codes of token vectors: a query's MaxSim with a code, and a bound on that.
 */
#ifndef VAMANA_CORE_TOKEN_QUERY_H
#define VAMANA_CORE_TOKEN_QUERY_H

#include "core/probe.h"
#include "core/token_code.h"

typedef struct VamanaTokenVariance
{
	double whole;
	double axial; /* the part of it that lies along the sum of the query's vectors */
} VamanaTokenVariance;

/* All zeros, but for the store, is a query that is yet to be set. */
typedef struct VamanaTokenQuery
{
	VamanaStore *store;
	uint32_t count;
	char *memory; /* for the arrays */
	uint32_t capacity;

	/* The vectors lie in the lanes of *panels*, which have a table for every four signs. */
	int8_t *tables;
	float *steps;	/* of each lane's tables */
	float *sum;		/* of the rotated vectors */
	float *rotated; /* [count][vamana_rotated_dims()] */

	double unit;	/* of all these */
	double lengths; /* their sum */
	double sum_squares;

	/* Of an estimate, if a code's error is 1; and what is added if it has only one entry. */
	VamanaTokenVariance variance;
	VamanaTokenVariance shared_variance;
	double rounding_variance; /* of the tables, if a code's scales are 1 */
} VamanaTokenQuery;

/* Set a query to between 1 and VAMANA_MAX_TOKENS vectors. */
extern void vamana_token_query_set(VamanaTokenQuery *query, const VamanaTokens *tokens);

/*
 * Set a query to a few consecutive vectors that a code stands for, as `choice` decides, and
 * make the code's mean theirs.  A whole row would be a far easier query than real ones are.
 */
extern void vamana_token_query_set_excerpt(VamanaTokenQuery *query, VamanaTokenCode *code,
										   uint64_t choice);

/* As vamana_probe_estimate().  The code's bytes may be arbitrary. */
extern VamanaEstimate vamana_token_estimate(const VamanaTokenQuery *query,
											const VamanaTokenCode *code, double sigmas);

#endif
