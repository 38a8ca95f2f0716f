/*
 * A probe's side of sparse codes: all the terms of its vector, in a hash table.
 *
 * Each distance follows from the two vectors' sizes and their *score*, which is a sum over the
 * terms that both have: of the weights' product, or under L1 of the lesser magnitude where the
 * signs agree.  A code bounds the score from above for certain, and so the distance from below.
 */
#ifndef VAMANA_CORE_SPARSE_QUERY_H
#define VAMANA_CORE_SPARSE_QUERY_H

#include "core/probe.h"
#include "core/sparse.h"

typedef struct VamanaQueryTerm
{
	double weight;
	uint32_t term;
	uint32_t bit; /* in the bitmap of a code's rest */
} VamanaQueryTerm;

/* All zeros, but for the store, is a query that is yet to be set. */
typedef struct VamanaSparseQuery
{
	VamanaStore *store;
	VamanaQueryTerm *terms;
	uint32_t count;
	uint32_t capacity;
	uint16_t *slots; /* 0, or else a place in `terms`, counted from 1 */
	uint32_t slot_bits;
	uint32_t slot_capacity;
	double squares;
	double size;
	double rounding; /* of a float sum over the terms, relative to that of their magnitudes */
} VamanaSparseQuery;

/* Set a query to a vector of at most VAMANA_MAX_TERMS terms, or to the kept terms of a code. */
extern void vamana_sparse_query_set(VamanaSparseQuery *query, const VamanaSparse *vector);
extern void vamana_sparse_query_set_code(VamanaSparseQuery *query, const VamanaSparseCode *code);

/* The squared distance to the kept terms; under cosine and inner product, between directions. */
extern double vamana_sparse_point_distance(const VamanaSparseQuery *query,
										   const VamanaSparseCode *code);

/* The operator's result, and a certain lower bound under it.  The code's bytes may be arbitrary. */
extern VamanaEstimate vamana_sparse_estimate(const VamanaSparseQuery *query,
											 const VamanaSparseCode *code);

/* What a term adds to the score, given the magnitudes of two weights of one sign. */
static inline double
vamana_term_score(uint32_t metric, double own, double other)
{
	return metric != VAMANA_L1 ? own * other : own < other ? own : other;
}

/* The score that puts a vector of this size at this distance.  Under cosine, the size counts as 1.
 */
extern double vamana_sparse_score_at(const VamanaSparseQuery *query, double size, double distance);

#endif
