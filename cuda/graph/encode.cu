/*
 * RaBitQ encoding: rotate each point's residual from its centre, and quantise it.  core/code.h and
 * core/rotation.h give the steps.  Every float operation here is spelled out, so that none is fused
 * and the bytes are those that the CPU makes.
 *
 * In, out: see VamanaEncode
 * Launch:  a block of ENCODE_WARPS for each point
 * Scratch: shared memory for the padded residual, and for cub::BlockReduce
 * Twin:    vamana_encode()
 */
#include <cub/block/block_reduce.cuh>

#include "kernels.cuh"

constexpr unsigned ENCODE_WARPS = 4;
constexpr unsigned THREADS = ENCODE_WARPS * WARP_SIZE;

/* Reduce over the block.  Every thread gets the result, and sees what the others wrote before. */
template <typename Operation>
static __device__ double
reduce(double value, Operation operation)
{
	using Reduce = cub::BlockReduce<double, THREADS>;
	__shared__ typename Reduce::TempStorage storage;
	__shared__ double result;

	value = Reduce(storage).Reduce(value, operation);
	if (threadIdx.x == 0)
		result = value;
	__syncthreads();
	return result;
}

struct Larger
{
	__device__ double operator()(double a, double b) const
	{
		return fmax(a, b);
	}
};

struct Plus
{
	__device__ double operator()(double a, double b) const
	{
		return a + b;
	}
};

/* Replace each pair that lies a stride apart with its sum and its difference, times factor. */
static __device__ void
butterflies(float *values, uint32_t count, uint32_t stride, float factor)
{
	for (uint32_t pair = threadIdx.x; pair < count / 2; pair += THREADS)
	{
		uint32_t i = 2 * stride == count ? pair : 2 * pair - (pair & (stride - 1));
		float a = values[i];
		float b = values[i + stride];

		values[i] = __fmul_rn(__fadd_rn(a, b), factor);
		values[i + stride] = __fmul_rn(__fsub_rn(a, b), factor);
	}
	__syncthreads();
}

static __device__ void
rotate(const VamanaRotation *rotation, float *values, uint32_t padded)
{
	uint32_t window = 1U << (31 - __clz(padded));
	float shrink = (float) (1 / sqrt((double) window));

	for (uint32_t round = 0; round < VAMANA_ROTATION_ROUNDS; round++)
	{
		for (uint32_t i = threadIdx.x; i < padded; i += THREADS)
			if (vamana_rotation_negates(rotation, round, i))
				values[i] = -values[i];
		__syncthreads();
		for (uint32_t stride = 1; stride < window; stride *= 2)
			butterflies(values + (round % 2 ? padded - window : 0), window, stride,
						2 * stride == window ? shrink : 1);
		if (window < padded)
			butterflies(values, padded, padded / 2, (float) M_SQRT1_2);
	}
}

/*
 * Do what vamana_rotated_difference() does on the CPU.  Afterwards a thread may read values[i] for
 * i = threadIdx.x, threadIdx.x + THREADS and so on.
 */
static __device__ double
rotated_difference(const VamanaEncode &job, const float *point, const float *centre, float *values)
{
	uint32_t padded = vamana_padded_dims(&job.layout);
	float largest = 0;
	int exponent;

	for (uint32_t i = threadIdx.x; i < padded; i += THREADS)
	{
		values[i] = i < job.layout.dims
						? __fsub_rn(__fmul_rn(point[i], 0.5F), __fmul_rn(centre[i], 0.5F))
						: 0;
		largest = fmaxf(largest, fabsf(values[i]));
	}
	largest = (float) reduce(largest, Larger());
	if (largest == 0)
		return 0;

	(void) frexpf(largest, &exponent);
	double factor = ldexp(1.0, -exponent);

	for (uint32_t i = threadIdx.x; i < padded; i += THREADS)
		values[i] = (float) (values[i] * factor);
	if (vamana_layout_rotates(&job.layout))
		rotate(job.rotation, values, padded);
	return 2 / factor;
}

/* Quantise values into packed levels, and return their inner product with the centred levels. */
static __device__ double
pack(const VamanaLayout &layout, const float *values, float inverse_step, uint8_t *packed)
{
	uint32_t bits = layout.code_bits;
	uint32_t bytes = vamana_code_bytes(&layout);
	float middle = (float) (1U << (bits - 1)) - 0.5F;
	double product = 0;

	for (uint32_t j = threadIdx.x; j < bytes; j += THREADS)
	{
		uint32_t byte = 0;

		for (uint32_t shift = 0, i = j; shift < 8; shift += bits, i += bytes)
		{
			uint32_t level = vamana_code_level(bits, values[i], inverse_step);

			product += (double) values[i] * ((float) level - middle);
			byte |= level << shift;
		}
		packed[j] = byte;
	}
	return reduce(product, Plus());
}

static __device__ void
encode_point(const VamanaEncode &job, const float *point, float *residual, VamanaCode *code)
{
	uint32_t padded = vamana_padded_dims(&job.layout);
	double squares = 0;
	float largest = 0;

	double unit = rotated_difference(job, point, vamana_centre(&job, code->centre), residual);

	for (uint32_t i = threadIdx.x; i < padded; i += THREADS)
	{
		squares += (double) residual[i] * residual[i];
		largest = fmaxf(largest, fabsf(residual[i]));
	}
	squares = reduce(squares, Plus());
	largest = (float) reduce(largest, Larger());

	float rms = (float) sqrt(squares / padded);
	float step = unit == 0 ? 1 : vamana_code_step(&job.layout, largest, rms);
	double product = pack(job.layout, residual, 1 / step, reinterpret_cast<uint8_t *>(code + 1));

	if (threadIdx.x != 0)
		return;
	code->radius = (float) fmin(sqrt(squares) * unit, (double) FLT_MAX);
	code->scale =
		unit == 0 ? 0
				  : (float) fmin((job.layout.metric == VAMANA_L1 ? step : squares / product) * unit,
								 (double) FLT_MAX);
}

static __global__ void
encode_kernel(const __grid_constant__ VamanaEncode job)
{
	extern __shared__ float encode_memory[];
	uint32_t slot = job.slots[blockIdx.x];

	if (slot == VAMANA_NONE)
		return;

	VamanaCode *code = &vamana_coded_row(&job.codes, slot)->code;

	if (!vamana_layout_is_exact(&job.layout))
		return encode_point(job, vamana_point(&job.points, blockIdx.x), encode_memory, code);
	for (uint32_t i = threadIdx.x; i < vamana_point_floats(&job.layout); i += THREADS)
		reinterpret_cast<uint32_t *>(code + 1)[i] = vamana_point_words(&job.points, blockIdx.x)[i];
	if (threadIdx.x == 0)
		code->radius = code->scale = 0;
}

cudaError_t
vamana_launch_encode(const VamanaEncode &job)
{
	size_t floats = vamana_layout_is_exact(&job.layout) ? 0 : vamana_padded_dims(&job.layout);

	return launch(encode_kernel, job.count, ENCODE_WARPS, floats * sizeof(float), job);
}
