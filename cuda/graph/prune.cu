/*
 * Vamana's RobustPrune.  The warps of a block measure and sort a node's candidates, and share out
 * the tiles of distances between them.  Only two bits of each distance are kept: whether one
 * candidate occludes the other with the factor 1, and with alpha.  One warp then runs both rounds
 * of the prune on those bits.
 *
 * In, out: see VamanaPrune
 * Launch:  a block for each node
 * Scratch: shared memory, as laid out by Pruner, and for the selector
 * Twin:    vamana_cpu_prune()
 */
#include "distances.cuh"
#include "topk/select.cuh"

constexpr unsigned PRUNE_WARPS = 2;
constexpr unsigned THREADS = PRUNE_WARPS * WARP_SIZE;
constexpr int ROUNDS = 2;

struct Pruner
{
	uint64_t *keys;		 /* [room] */
	uint64_t *unsorted;	 /* [room] */
	uint32_t *nodes;	 /* [room] */
	uint32_t *set;		 /* [2 * room] a hash table of the nodes */
	uint32_t *occluders; /* [tiles][ROUNDS][VAMANA_TILE] for each row, a bit for each column */
	uint32_t room;
	uint32_t count;

	static __host__ __device__ uint32_t room_for(const VamanaPrune &job)
	{
		return divide_up<uint32_t>(job.graph.degree + job.width, VAMANA_TILE) * VAMANA_TILE;
	}

	/* A pruner's bytes of shared memory.  `occluders` reuses those of unsorted, nodes and set. */
	static size_t bytes_for(const VamanaPrune &job)
	{
		size_t room = room_for(job);
		size_t bits = tiles_before(room / VAMANA_TILE) * ROUNDS * VAMANA_TILE * sizeof(uint32_t);

		return room * sizeof(uint64_t) +
			   std::max(bits, room * (sizeof(uint64_t) + 3 * sizeof(uint32_t)));
	}

	__device__ Pruner(const VamanaPrune &job, uint64_t *memory) : room(room_for(job)), count(0)
	{
		keys = memory;
		unsorted = keys + room;
		nodes = reinterpret_cast<uint32_t *>(unsorted + room);
		set = nodes + room;
		occluders = reinterpret_cast<uint32_t *>(unsorted);
	}

	__device__ uint32_t &occluders_of(uint32_t tile, int round, uint32_t row) const
	{
		return occluders[(tile * ROUNDS + round) * VAMANA_TILE + row];
	}
};

/* Add a node to the set of candidates.  Returns false if it was there already. */
static __device__ bool
add_to_set(const Pruner &pruner, uint32_t node)
{
	uint32_t size = 2 * pruner.room;

	for (uint32_t slot = __umulhi(node * 0x9E3779B1U, size);; slot = slot + 1 < size ? slot + 1 : 0)
	{
		uint32_t held = atomicCAS(&pruner.set[slot], VAMANA_NONE, node);

		if (held == VAMANA_NONE || held == node)
			return held == VAMANA_NONE;
	}
}

/* List the node's edges and candidates, each once. */
static __device__ void
gather(const VamanaPrune &job, Pruner &pruner, uint32_t node)
{
	__shared__ uint32_t count;
	const uint32_t *edges = vamana_edges(&job.graph, node);
	const uint32_t *candidates = job.candidates + (size_t) blockIdx.x * job.width;

	for (uint32_t i = threadIdx.x; i < 2 * pruner.room; i += blockDim.x)
		pruner.set[i] = VAMANA_NONE;
	if (threadIdx.x == 0)
		count = 0;
	__syncthreads();
	for (uint32_t i = threadIdx.x; i < job.graph.degree + job.width; i += blockDim.x)
	{
		uint32_t other = i < job.width ? candidates[i] / 2 : edges[i - job.width];

		if (other < job.graph.count && other != node && add_to_set(pruner, other))
			pruner.nodes[atomicAdd(&count, 1)] = other;
	}
	__syncthreads();
	pruner.count = count;
}

/* Sort pruner.unsorted into pruner.keys, with the smallest selector that holds them all. */
template <int ITEMS>
static __device__ void
sort_keys(const Pruner &pruner)
{
	using Selector = topk::Selector<topk::Block<THREADS>, ITEMS, topk::PackedOrder<uint64_t>>;
	__shared__ typename Selector::Storage storage;
	Selector selector(storage, {});

	if constexpr (Selector::CAPACITY < VAMANA_MAX_CANDIDATES)
		if (pruner.count > Selector::CAPACITY)
			return sort_keys<2 * ITEMS>(pruner);
	selector.run(topk::ItemSource<uint64_t>{pruner.unsorted}, pruner.count, pruner.count);
	for (uint32_t i = threadIdx.x; i < pruner.count; i += THREADS)
		pruner.keys[i] = selector[i];
}

template <int TYPE>
static __device__ void
measure_and_sort(const VamanaPrune &job, const Pruner &pruner, uint32_t node)
{
	for (uint32_t first = warp_in_block() * WARP_SIZE; first < pruner.count; first += blockDim.x)
		pruner.unsorted[first + tile_row(warp_lane() % QUAD)] = measure_nodes<TYPE, false>(
			job.working, node, pruner.nodes + first, pruner.count - first);
	__syncthreads();
	sort_keys<1>(pruner);
	__syncthreads();
}

static __device__ uint64_t
key_or_last(const Pruner &pruner, uint32_t place)
{
	return pruner.keys[min(place, pruner.count - 1)];
}

template <int TYPE>
static __device__ void
find_occluders(const VamanaPrune &job, const Pruner &pruner, uint32_t number)
{
	uint32_t first_row = row_of_tile(number) * VAMANA_TILE;
	uint32_t first_column = (number - tiles_before(row_of_tile(number))) * VAMANA_TILE;
	Tile tile = measure_tile<TYPE>(
		job.working, vamana_key_node(key_or_last(pruner, first_row + warp_lane())),
		vamana_key_node(key_or_last(pruner, first_column + warp_lane())));

#pragma unroll
	for (int i = 0; i < QUAD_ROWS; i++)
	{
		float direct = vamana_key_distance(key_or_last(pruner, first_row + tile_row(i)));

#pragma unroll
		for (int round = 0; round < ROUNDS; round++)
		{
			uint32_t bits = 0;

#pragma unroll
			for (int j = 0; j < LANE_COLUMNS; j++)
				if (vamana_occludes(round == 0 ? 1 : job.alpha, tile.distances[i][j], direct))
					bits |= 1U << (j / 2 * QUADS + j % 2);
			bits <<= tile_column(0);
			bits |= __shfl_xor_sync(FULL_WARP, bits, 1);
			bits |= __shfl_xor_sync(FULL_WARP, bits, 2);
			if (warp_lane() % QUAD == 0)
				pruner.occluders_of(number, round, tile_row(i)) = bits;
		}
	}
}

/* Choose up to `wanted` edges.  Lane i returns a mask of those among the ith tile of candidates. */
static __device__ uint32_t
choose(const Pruner &pruner, uint32_t wanted)
{
	uint32_t all_taken = 0;

	for (int round = 0; round < ROUNDS; round++)
		for (uint32_t down = 0; down * VAMANA_TILE < pruner.count && wanted > 0; down++)
		{
			uint32_t tile = tiles_before(down);
			uint32_t taken = __shfl_sync(FULL_WARP, all_taken, down);
			uint32_t nearer = pruner.occluders_of(tile + down, round, warp_lane()) & lanes_below();
			uint32_t own = 1U << warp_lane();
			uint32_t occluded = down * VAMANA_TILE + warp_lane() >= pruner.count;
			uint32_t open;

			for (uint32_t across = 0; across < down; across++)
				occluded |= pruner.occluders_of(tile + across, round, warp_lane()) &
							__shfl_sync(FULL_WARP, all_taken, across);
			for (; wanted > 0 &&
				   (open = __ballot_sync(FULL_WARP, !occluded && !(taken & (nearer | own))));
				 wanted--)
				taken |= open & -open;
			all_taken = warp_lane() == down ? taken : all_taken;
		}
	return all_taken;
}

/* Move the keys that were taken to the front, and return how many there are. */
static __device__ uint32_t
keep_taken(const Pruner &pruner, uint32_t all_taken)
{
	uint32_t count = 0;

	for (uint32_t first = 0; first < pruner.count; first += VAMANA_TILE)
	{
		uint32_t taken = __shfl_sync(FULL_WARP, all_taken, first / VAMANA_TILE);
		uint64_t key = key_or_last(pruner, first + warp_lane());

		__syncwarp();
		if (taken >> warp_lane() & 1)
			pruner.keys[count + __popc(taken & lanes_below())] = key;
		count += __popc(taken);
		__syncwarp();
	}
	return count;
}

template <int TYPE>
static __global__ void
__launch_bounds__(THREADS, TYPE == VAMANA_WORKING_BYTE ? 10 : 8)
	prune_kernel(const __grid_constant__ VamanaPrune job)
{
	extern __shared__ uint64_t prune_memory[];
	Pruner pruner(job, prune_memory);
	uint32_t node = job.nodes[blockIdx.x];
	uint32_t degree = job.graph.degree;

	if (node == VAMANA_NONE)
		return;
	gather(job, pruner, node);
	measure_and_sort<TYPE>(job, pruner, node);
	if (pruner.count > degree)
	{
		uint32_t tiles = tiles_before(divide_up<uint32_t>(pruner.count, VAMANA_TILE));

		for (uint32_t tile = warp_in_block(); tile < tiles; tile += blockDim.x / WARP_SIZE)
			find_occluders<TYPE>(job, pruner, tile);
		__syncthreads();
	}
	if (warp_in_block() > 0)
		return;

	if (pruner.count > degree)
		pruner.count = keep_taken(pruner, choose(pruner, degree));
	for (uint32_t i = warp_lane(); i < degree; i += WARP_SIZE)
		vamana_edges(&job.graph, node)[i] =
			i < pruner.count ? vamana_key_node(pruner.keys[i]) : VAMANA_NONE;
}

cudaError_t
vamana_launch_prune(const VamanaPrune &job)
{
	return launch(KERNEL_FOR(prune_kernel, job.working), job.count, PRUNE_WARPS,
				  Pruner::bytes_for(job), job);
}
