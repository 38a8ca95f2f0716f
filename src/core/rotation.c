#include "core/rotation.h"

#include <math.h>

#include "core/simd.h"

#define LANES 8

typedef float Floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(LANES * sizeof(uint32_t))));

void
vamana_rotation_init(VamanaRotation *rotation, const VamanaLayout *layout)
{
	uint32_t words = vamana_layout_rotates(layout) ? (vamana_padded_dims(layout) + 63) / 64 : 0;

	rotation->layout = *layout;
	for (uint32_t round = 0; round < VAMANA_ROTATION_ROUNDS; round++)
		for (uint32_t word = 0; word < words; word++)
			rotation->signs[round][word] = vamana_rotation_signs(layout, round, word);
}

/* count is a multiple of 4. */
static inline void
negate_some(const uint64_t *signs, Floats *values, uint32_t count)
{
	const Words to_sign_bit = {31, 30, 29, 28, 27, 26, 25, 24};

	for (size_t i = 0; i < count; i += 4)
	{
		Words bits = (Words){0} + (uint32_t) (signs[i / 8] >> (i % 8 * LANES));

		for (uint32_t j = 0; j < 4; j++)
			values[i + j] = (Floats) ((Words) values[i + j] ^
									  ((bits << (to_sign_bit - j * LANES)) & 0x80000000U));
	}
}

static inline __attribute__((always_inline)) void
hadamard(Floats *values, uint32_t count)
{
	float shrink = (float) (1 / sqrt((double) count * LANES));
	size_t stride = 1;

	/* The strides that lie within one register. */
	for (uint32_t i = 0; i < count; i++)
	{
		Floats x = values[i];

		x = (Floats){x[1], x[0], x[3], x[2], x[5], x[4], x[7], x[6]} +
			x * (Floats){1, -1, 1, -1, 1, -1, 1, -1};
		x = (Floats){x[2], x[3], x[0], x[1], x[6], x[7], x[4], x[5]} +
			x * (Floats){1, 1, -1, -1, 1, 1, -1, -1};
		values[i] = (Floats){x[4], x[5], x[6], x[7], x[0], x[1], x[2], x[3]} +
					x * (Floats){1, 1, 1, 1, -1, -1, -1, -1};
	}

	/* Two strides at a time, which halves the loads and stores. */
	for (; 4 * stride <= count; stride *= 4)
		for (size_t start = 0; start < count; start += 4 * stride)
			for (Floats *x = values + start; x < values + start + stride; x++)
			{
				Floats a = x[0] + x[stride];
				Floats b = x[0] - x[stride];
				Floats c = x[2 * stride] + x[3 * stride];
				Floats d = x[2 * stride] - x[3 * stride];

				x[0] = a + c;
				x[stride] = b + d;
				x[2 * stride] = a - c;
				x[3 * stride] = b - d;
			}
	for (Floats *x = values; stride < count && x < values + stride; x++)
	{
		Floats a = x[0];

		x[0] = a + x[stride];
		x[stride] = a - x[stride];
	}
	for (uint32_t i = 0; i < count; i++)
		values[i] *= shrink;
}

static inline void
mix_halves(Floats *values, uint32_t half)
{
	for (uint32_t i = 0; i < half; i++)
	{
		Floats a = values[i];
		Floats b = values[i + half];

		values[i] = (a + b) * (float) M_SQRT1_2;
		values[i + half] = (a - b) * (float) M_SQRT1_2;
	}
}

/* The largest power of two up to count. */
static inline uint32_t
window_of(uint32_t count)
{
	uint32_t window = 1;

	while (window * 2 <= count)
		window *= 2;
	return window;
}

VAMANA_VECTORISED void
vamana_rotate(const VamanaRotation *rotation, float *values)
{
	Floats *registers = (Floats *) values;
	uint32_t count = vamana_padded_dims(&rotation->layout) / LANES;
	uint32_t window = window_of(count);

	for (uint32_t round = 0; round < VAMANA_ROTATION_ROUNDS; round++)
	{
		negate_some(rotation->signs[round], registers, count);
		hadamard(registers + (round % 2 ? count - window : 0), window);
		if (window < count)
			mix_halves(registers, count / 2);
	}
}

/* Each of a round's steps is its own inverse. */
VAMANA_VECTORISED void
vamana_rotate_back(const VamanaRotation *rotation, float *values)
{
	Floats *registers = (Floats *) values;
	uint32_t count = vamana_padded_dims(&rotation->layout) / LANES;
	uint32_t window = window_of(count);

	for (uint32_t round = VAMANA_ROTATION_ROUNDS; round-- > 0;)
	{
		if (window < count)
			mix_halves(registers, count / 2);
		hadamard(registers + (round % 2 ? count - window : 0), window);
		negate_some(rotation->signs[round], registers, count);
	}
}
