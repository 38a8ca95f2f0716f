/*
 * The random rotation that spreads a residual evenly over its dimensions.
 *
 * With D padded dimensions and M the largest power of two up to D, each round does this, in float:
 *
 * 1. Negate x[i] where vamana_rotation_negates() says so.
 * 2. Take the first M values in even rounds, and the last M in odd ones.  For stride 1, 2, 4 and
 *    so on, replace each pair (a, b) that lies a stride apart with (a + b, a - b).  Then multiply
 *    them by (float) (1 / sqrt(M)).
 * 3. If M < D, replace each pair (a, b) that lies D / 2 apart with ((a + b) * s, (a - b) * s),
 *    where s is (float) sqrt(1/2).
 *
 * No multiplication is fused with an addition, so every device gives the same bits.
 */
#ifndef VAMANA_CORE_ROTATION_H
#define VAMANA_CORE_ROTATION_H

#include "core/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

#define VAMANA_ROTATION_ROUNDS 4
#define VAMANA_ROTATION_WORDS ((VAMANA_MAX_DIMS + 63) / 64)

typedef struct VamanaRotation
{
	VamanaLayout layout;
	uint64_t signs[VAMANA_ROTATION_ROUNDS][VAMANA_ROTATION_WORDS];
} VamanaRotation;

/* A word of a round's signs. */
VAMANA_INLINE uint64_t
vamana_rotation_signs(const VamanaLayout *layout, uint32_t round, uint32_t word)
{
	return vamana_hash(layout->seed, word * VAMANA_ROTATION_ROUNDS + round);
}

VAMANA_INLINE bool
vamana_rotation_negates(const VamanaRotation *rotation, uint32_t round, uint32_t i)
{
	return (rotation->signs[round][i / 64] >> (i % 64)) & 1;
}

extern void vamana_rotation_init(VamanaRotation *rotation, const VamanaLayout *layout);

/* Rotate vamana_padded_dims() values in place.  The layout must be one that rotates. */
extern void vamana_rotate(const VamanaRotation *rotation, float *values);
extern void vamana_rotate_back(const VamanaRotation *rotation, float *values);

#ifdef __cplusplus
}
#endif

#endif
