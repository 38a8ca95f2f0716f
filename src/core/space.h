/*
 * The space in which rows are coded, and in which the graph is built.
 *
 * A row's value becomes a *point* and a *length*.  Under cosine and inner product the point is the
 * value's direction.  Otherwise it is the value, and the length is 1.
 *
 * The graph of vectors is always Euclidean, and only a scan ranks by L1 or by inner product.  That
 * is no metric, so there the graph is built on the point with one more coordinate, the *height*.
 *
 * A bit string's bytes, padded with zeros, lie in the place of vamana_point_floats() floats, and so
 * does the code of a sparse vector (sparse.h) or of token vectors (token_code.h).  They are only
 * ever copied, never loaded as floats.
 */
#ifndef VAMANA_CORE_SPACE_H
#define VAMANA_CORE_SPACE_H

#include <math.h>

#include "core/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Turn a value into its point and length.  Returns false for a value that has no direction where
 * the metric needs one.  point may be value.
 */
extern bool vamana_place(const VamanaLayout *layout, const float *value, float *point,
						 float *length);

/* A squared length and a squared distance, in double so that no finite floats can overflow. */
extern double vamana_squared_length(const float *value, uint32_t dims);
extern double vamana_point_distance(const float *a, const float *b, uint32_t dims);

/*
 * The operator's own result for two strings of this many floats.  That makes an empty string's
 * Jaccard distance 1, even from itself.
 */
extern double vamana_string_distance(uint32_t metric, const float *a, const float *b,
									 uint32_t floats);

/* Turn finite IEEE halves into floats. */
extern void vamana_widen_halves(const uint16_t *halves, uint32_t count, float *floats);

/* A hash of a point and its length, by which equal rows are recognised.  It is never 0. */
extern uint64_t vamana_point_digest(const VamanaLayout *layout, const float *point, float length);

/* A word of a point, in which a float's two zeros are the same. */
VAMANA_INLINE uint32_t
vamana_plain_word(const VamanaLayout *layout, uint32_t word)
{
	return word == (vamana_layout_is_packed(layout) ? 0 : 1U << 31) ? 0 : word;
}

/* One word's term of a digest.  The terms are added, so a device may take them in any order. */
VAMANA_INLINE uint64_t
vamana_digest_term(const VamanaLayout *layout, uint64_t place, uint32_t word)
{
	return vamana_hash(layout->seed, place << 32 | vamana_plain_word(layout, word));
}

VAMANA_INLINE uint64_t
vamana_digest_of_sum(uint64_t sum, uint32_t length_bits)
{
	return vamana_hash(sum, length_bits) | 1;
}

/*
 * The graph's extra coordinate.  The logarithm keeps angles as they are between the values
 * themselves, needs no global maximum, and treats short and long rows alike.
 */
VAMANA_INLINE float
vamana_height(const VamanaLayout *layout, float length)
{
	return vamana_metric_is_product(layout->metric) ? logf(length) : 0.0F;
}

#ifdef __cplusplus
}
#endif

#endif
