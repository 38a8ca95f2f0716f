/*
 * Vector instructions, chosen when the program runs.
 */
#ifndef VAMANA_CORE_SIMD_H
#define VAMANA_CORE_SIMD_H

/* Compiles a plain loop once for each instruction set; the loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang_analyzer__)
#define VAMANA_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VAMANA_VECTORISED
#endif

#endif
