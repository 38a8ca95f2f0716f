/*
 * MaxSim, the similarity of two lists of token vectors: the sum, over the query's vectors, of each
 * one's largest inner product with the row's.
 *
 * An inner product is a chain of fused multiply-adds of floats, in the order of the dimensions, and
 * the maxima are added as doubles, in the query's order.  The kernels put the query's vectors in
 * their lanes, so all of them give the same bits.  Such a chain may overflow, but is never NaN.
 */
#ifndef VAMANA_CORE_MAXSIM_H
#define VAMANA_CORE_MAXSIM_H

#include "core/space.h"

/* A view of vectors of finite floats or halves. */
typedef struct VamanaTokens
{
	const char *values;
	uint32_t stride; /* in bytes, from one vector to the next; a multiple of 4 for floats */
	uint32_t count;
	uint32_t dims; /* 0 if there are no vectors */
	bool is_half;
} VamanaTokens;

/* Vector number i.  Halves are widened into scratch, which has room for one vector. */
static inline const float *
vamana_token(const VamanaTokens *tokens, uint32_t i, float *scratch)
{
	const void *values = tokens->values + (size_t) i * tokens->stride;

	if (!tokens->is_half)
		return (const float *) values;
	vamana_widen_halves((const uint16_t *) values, tokens->dims, scratch);
	return scratch;
}

typedef struct VamanaMaxSimKernel
{
	const char *name;
	bool (*runs_here)(void);

	/* Raise best[] to the products of one or two panels with a row of floats. */
	void (*raise)(const float *panels, uint32_t panel_count, const VamanaTokens *row, float *best);
} VamanaMaxSimKernel;

/* Every kernel, fastest first, up to a NULL.  The last is plain C, and runs anywhere. */
extern const VamanaMaxSimKernel *const vamana_maxsim_kernels[];

/* A query whose vectors are transposed in *panels* of 16, with the scratch that its use takes. */
typedef struct VamanaMaxSim
{
	const VamanaMaxSimKernel *kernel;
	uint32_t count;
	uint32_t dims;
	float *panels;
	float *best;
	float *widened;
} VamanaMaxSim;

extern size_t vamana_maxsim_bytes(const VamanaTokens *query);

/* memory has vamana_maxsim_bytes(), and outlives the result.  The query's own need not. */
extern VamanaMaxSim vamana_maxsim_prepare(const VamanaTokens *query, void *memory);

/*
 * The negated MaxSim with a row of the query's dimensions.  It is 0 for a query with no vectors,
 * and otherwise Infinity for a row with none.  poll, unless NULL, is called at least once in each
 * hundred million products, and need not return.
 */
extern double vamana_maxsim_distance(const VamanaMaxSim *query, const VamanaTokens *row,
									 void (*poll)(void));

#endif
