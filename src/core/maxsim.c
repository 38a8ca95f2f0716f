#include "core/maxsim.h"

#include <string.h>

#include "core/dot_parts.h"
#include "core/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PANEL 16

/* The row's vectors that meet all panels before the next do.  Every kernel's block divides it. */
#define SLICE 48

/*
 * Define name(), which raises best[] to the products of `panel_count` panels, of `per_panel`
 * registers each, with the row's vectors.  It takes those in blocks of `rows`, whose sums all stay
 * in registers.  The last block repeats the last vector, which changes no maximum.
 */
#define BLOCK_KERNEL(name, Register, per_panel, panel_count, rows, broadcast, multiply_add, \
					 larger) \
	static inline void name(const float *panels, const VamanaTokens *row, float *best) \
	{ \
		enum \
		{ \
			REGISTERS = (per_panel) * (panel_count), \
			LANES = PANEL / (per_panel) \
		}; \
		const size_t dims = row->dims; \
\
		for (uint32_t first = 0; first < row->count; first += (rows)) \
		{ \
			const float *vectors[rows]; \
			Register sums[rows][REGISTERS]; \
			Register query[REGISTERS]; \
\
			for (uint32_t i = 0; i < (rows); i++) \
			{ \
				size_t number = least(first + i, row->count - 1); \
\
				vectors[i] = (const float *) (row->values + number * row->stride); \
				for (size_t r = 0; r < REGISTERS; r++) \
					sums[i][r] = broadcast(0); \
			} \
			for (size_t d = 0; d < dims; d++) \
			{ \
				for (size_t r = 0; r < REGISTERS; r++) \
					query[r] = \
						*(const Register *) (panels + (r * LANES / PANEL * dims + d) * PANEL + \
											 r * LANES % PANEL); \
				for (size_t i = 0; i < (rows); i++) \
					for (size_t r = 0; r < REGISTERS; r++) \
						sums[i][r] = multiply_add(query[r], broadcast(vectors[i][d]), sums[i][r]); \
			} \
			for (size_t i = 0; i < (rows); i++) \
				for (size_t r = 0; r < REGISTERS; r++) \
					((Register *) best)[r] = larger(((Register *) best)[r], sums[i][r]); \
		} \
	}

/* Define isa_raise() from isa_panel(), which takes one panel. */
#define PANEL_BY_PANEL(isa) \
	static void isa##_raise(const float *panels, uint32_t panel_count, const VamanaTokens *row, \
							float *best) \
	{ \
		for (size_t p = 0; p < panel_count; p++) \
			isa##_panel(panels + p * row->dims * PANEL, row, best + p * PANEL); \
	}

static inline uint32_t
least(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f")))

AVX512 BLOCK_KERNEL(avx512_panel, __m512, 1, 1, 8, _mm512_set1_ps, _mm512_fmadd_ps, _mm512_max_ps);
AVX512 BLOCK_KERNEL(avx512_pair, __m512, 1, 2, 8, _mm512_set1_ps, _mm512_fmadd_ps, _mm512_max_ps);

AVX512 static void
avx512_raise(const float *panels, uint32_t panel_count, const VamanaTokens *row, float *best)
{
	if (panel_count == 2)
		avx512_pair(panels, row, best);
	else
		avx512_panel(panels, row, best);
}

static bool
avx512_runs_here(void)
{
	return __builtin_cpu_supports("avx512f");
}

AVX2 BLOCK_KERNEL(avx2_panel, __m256, 2, 1, 6, _mm256_set1_ps, _mm256_fmadd_ps, _mm256_max_ps);
AVX2 PANEL_BY_PANEL(avx2);

static bool
avx2_runs_here(void)
{
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static const VamanaMaxSimKernel avx512 = {"AVX-512", avx512_runs_here, avx512_raise};
static const VamanaMaxSimKernel avx2 = {"AVX2", avx2_runs_here, avx2_raise};

#elif defined(__aarch64__)

#define NEON_MULTIPLY_ADD(a, b, sum) vfmaq_f32(sum, a, b)

BLOCK_KERNEL(neon_panel, float32x4_t, 4, 1, 4, vdupq_n_f32, NEON_MULTIPLY_ADD, vmaxq_f32);
PANEL_BY_PANEL(neon);

static const VamanaMaxSimKernel neon = {"NEON", always_runs, neon_raise};

#endif

BLOCK_KERNEL(plain_panel, float, PANEL, 1, 1, (float), fmaf, fmaxf);
PANEL_BY_PANEL(plain);

static const VamanaMaxSimKernel plain = {"plain", always_runs, plain_raise};

const VamanaMaxSimKernel *const vamana_maxsim_kernels[] = {
#ifdef __x86_64__
	&avx512, &avx2,
#elif defined(__aarch64__)
	&neon,
#endif
	&plain, NULL};

static size_t
padded(uint32_t count)
{
	return ((size_t) count + PANEL - 1) / PANEL * PANEL;
}

size_t
vamana_maxsim_bytes(const VamanaTokens *query)
{
	size_t floats = padded(query->count) * (query->dims + 1) + (size_t) SLICE * query->dims;

	return VAMANA_CACHE_LINE + floats * sizeof(float);
}

VamanaMaxSim
vamana_maxsim_prepare(const VamanaTokens *query, void *memory)
{
	size_t dims = query->dims;
	size_t places = padded(query->count);
	VamanaMaxSim prepared = {vamana_maxsim_kernels[0], query->count, query->dims, NULL, NULL, NULL};

	for (size_t i = 1; vamana_maxsim_kernels[i] != NULL && !prepared.kernel->runs_here(); i++)
		prepared.kernel = vamana_maxsim_kernels[i];
	prepared.panels = (float *) ((char *) memory + -(uintptr_t) memory % VAMANA_CACHE_LINE);
	prepared.best = prepared.panels + places * dims;
	prepared.widened = prepared.best + places;

	for (uint32_t i = 0; i < places; i++)
	{
		const float *vector = vamana_token(query, least(i, query->count - 1), prepared.widened);
		float *lane = prepared.panels + i / PANEL * dims * PANEL + i % PANEL;

		for (size_t d = 0; d < dims; d++)
			lane[d * PANEL] = vector[d];
	}
	return prepared;
}

/* Up to SLICE vectors from number `first` on, as floats. */
static VamanaTokens
take_slice(const VamanaTokens *row, uint32_t first, float *widened)
{
	VamanaTokens slice = *row;

	slice.values += (size_t) first * row->stride;
	slice.count = least(SLICE, row->count - first);
	if (!row->is_half)
		return slice;
	for (uint32_t i = 0; i < slice.count; i++)
		vamana_token(&slice, i, widened + (size_t) i * row->dims);
	return (VamanaTokens){(const char *) widened, row->dims * sizeof(float), slice.count, row->dims,
						  false};
}

double
vamana_maxsim_distance(const VamanaMaxSim *query, const VamanaTokens *row, void (*poll)(void))
{
	uint32_t panels = padded(query->count) / PANEL;
	double distance = 0;

	for (size_t i = 0; i < padded(query->count); i++)
		query->best[i] = -INFINITY;
	for (uint32_t first = 0; panels > 0 && first < row->count; first += SLICE)
	{
		VamanaTokens slice = take_slice(row, first, query->widened);

		for (size_t p = 0; p < panels; p += 2)
		{
			if (poll)
				poll();
			query->kernel->raise(query->panels + p * query->dims * PANEL, least(2, panels - p),
								 &slice, query->best + p * PANEL);
		}
	}
	for (uint32_t i = 0; i < query->count; i++)
		distance -= query->best[i];
	return distance;
}
