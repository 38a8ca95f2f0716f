/*
 * *Packed tokens*: a row's or a query's token vectors in the form that the rerank service holds,
 * and that tensor cores multiply.  They are scaled by one power of two, and rounded to halves.  The
 * header says how much that changed them, so a MaxSim of the halves bounds the operator's result.
 */
#ifndef VAMANA_CORE_PACKED_H
#define VAMANA_CORE_PACKED_H

#include "core/maxsim.h"

#ifdef __cplusplus
extern "C" {
#endif

#define VAMANA_MAX_PACKED_TOKENS 2048

/* Each vector is padded with zeros to a multiple of this many halves. */
#define VAMANA_PACKED_UNIT 8

/* Followed by [count][vamana_packed_depth()] halves.  Lengths are in the halves' scale. */
typedef struct VamanaPacked
{
	uint32_t count;	  /* from 1 to VAMANA_MAX_PACKED_TOKENS */
	int32_t exponent; /* a half stands for itself times 2 to this power */
	float longest;	  /* no vector is longer, before or after rounding */
	float error;	  /* rounding moved none farther */
} VamanaPacked;

VAMANA_INLINE uint32_t
vamana_packed_depth(uint32_t dims)
{
	return (dims + VAMANA_PACKED_UNIT - 1) / VAMANA_PACKED_UNIT * VAMANA_PACKED_UNIT;
}

VAMANA_INLINE size_t
vamana_packed_bytes(uint32_t count, uint32_t dims)
{
	return sizeof(VamanaPacked) + (size_t) count * vamana_packed_depth(dims) * sizeof(uint16_t);
}

/*
 * A lower bound on vamana_maxsim_distance() of the vectors that were packed, given the MaxSim of
 * their halves.  It is NaN if that distance may not be finite.
 *
 * Rounding moves a product by at most one vector's error times the other's length, each way.  For
 * each dimension, the operator's sum loses at most 2^-24 of the lengths' product, or 2^-150 where
 * it underflows, and a tensor core's truncated one less than three times that share.  Twice their
 * total is allowed for.
 */
VAMANA_INLINE double
vamana_packed_bound(VamanaPacked query, VamanaPacked row, uint32_t dims, double similarity)
{
	double unit = ldexp(1.0, query.exponent + row.exponent);
	double largest = (double) query.longest * row.longest;
	double error = (double) query.error * row.longest + (double) query.longest * row.error +
				   largest * (dims + 16) * 0x1p-21;

	if (!(largest * unit < 1e38))
		return NAN;
	return -similarity * unit - query.count * (error * unit + dims * 0x1p-149);
}

/*
 * Pack from 1 to VAMANA_MAX_PACKED_TOKENS vectors into vamana_packed_bytes().  scratch has room for
 * one vector of floats.
 */
extern void vamana_pack(const VamanaTokens *tokens, VamanaPacked *packed, float *scratch);

#ifdef __cplusplus
}
#endif

#endif
