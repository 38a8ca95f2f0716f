/*
 * Seeded hashing: the only source of randomness, so that a seed fixes every result.
 */
#ifndef VAMANA_CORE_HASH_H
#define VAMANA_CORE_HASH_H

#include <stdint.h>

/* Marks a function that kernels share with their CPU twins. */
#ifdef __CUDACC__
#define VAMANA_INLINE static inline __host__ __device__
#else
#define VAMANA_INLINE static inline
#endif

/* Element number `value` of the SplitMix64 sequence that starts at `seed`. */
VAMANA_INLINE uint64_t
vamana_hash(uint64_t seed, uint64_t value)
{
	uint64_t bits = seed + (value + 1) * 0x9E3779B97F4A7C15ULL;

	bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
	bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
	return bits ^ (bits >> 31);
}

#endif
