/*
 * Top-k of one array, or of each of its segments, by the whole device.
 *
 * As in CUB, a call with no scratch memory only sets scratch_bytes.  Nothing waits for the stream,
 * so a call can be captured in a graph.
 */
#pragma once

#include "merge.cuh"
#include "narrow.cuh"
#include "short.cuh"

namespace topk
{

/*
 * Finish the segments that are not long, and go on with the survivors of those that are.  Merging
 * sorts them whatever the OUTPUT.
 */
template <Output OUTPUT, typename Order, typename Source, typename Segments>
cudaError_t
select_stage(Scratch &scratch, Source source, Order order, Segments segments, Winners winners,
			 cudaStream_t stream)
{
	uint32_t longest = longest_unnarrowed(winners.k);
	Lengths merged = {std::min(longest_short<Order>(winners.k), longest), longest};
	Narrowing<typename Order::Item> next;
	cudaError_t error = cudaSuccess;

	if (scratch.memory)
		error = select_short<OUTPUT>(source, order, segments, merged.above, winners, stream);
	if (!error && merged.occur_in(segments))
		error = select_by_merging(scratch, source, order, segments, merged, winners, stream);
	if (error || segments.max_length <= longest)
		return error;
	error = narrow(scratch, source, order, segments, winners.k, next, stream);
	if (error)
		return error;
	return select_stage<OUTPUT>(scratch, ItemSource<typename Order::Item>{next.items}, order, next,
								winners, stream);
}

/*
 * Put in winners.indices[i] the places within segment i of its first k keys.  For a segment of
 * fewer keys, the rest of the row is left as it was.
 */
template <Output OUTPUT = Output::SORTED, typename Key, typename Ranking, typename Segments>
cudaError_t
batched(void *scratch_memory, size_t &scratch_bytes, const Key *keys, Segments segments,
		Ranking ranking, Winners winners, cudaStream_t stream = nullptr)
{
	auto select = [&](Scratch &scratch) {
		if (winners.k == 0 || segments.count == 0)
			return cudaSuccess;
		return select_stage<OUTPUT>(scratch, KeySource<Key, Ranking>{keys, ranking}, ranking.order,
									segments, winners, stream);
	};
	Scratch plan = {nullptr};
	Scratch scratch = {scratch_memory};

	if (segments.max_length > MAX_LENGTH)
		return cudaErrorInvalidValue;
	select(plan);
	if (scratch_memory)
		return scratch_bytes < plan.used ? cudaErrorInvalidValue : select(scratch);
	scratch_bytes = plan.used;
	return cudaSuccess;
}

/* Put in winners.indices the places of the first k keys of one array. */
template <Output OUTPUT = Output::SORTED, typename Key, typename Ranking>
cudaError_t
device(void *scratch_memory, size_t &scratch_bytes, const Key *keys, uint64_t length,
	   Ranking ranking, Winners winners, cudaStream_t stream = nullptr)
{
	if (length > MAX_LENGTH)
		return cudaErrorInvalidValue;
	return batched<OUTPUT>(scratch_memory, scratch_bytes, keys, FixedSegments(1, uint32_t(length)),
						   ranking, winners, stream);
}

/* Launch:  any number of blocks; a thread takes a winner at a time, from the last, whose key is the
 * likeliest to be cached */
template <typename T, typename Segments>
__global__ void
gather_kernel(const T *in, Segments segments, Winners winners, T *out)
{
	for (int64_t i =
			 int64_t(segments.count) * winners.k - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
		 i >= 0; i -= gridDim.x * blockDim.x)
	{
		Span span = segments(uint32_t(uint64_t(i) / winners.k));

		if (uint64_t(i) % winners.k < span.length)
			out[i] = in[span.begin + winners.indices[i]];
	}
}

/* Copy the winners' keys, or values that lie as the keys do, to out[segments][k]. */
template <typename T, typename Segments>
cudaError_t
gather(const T *in, Segments segments, Winners winners, T *out, cudaStream_t stream = nullptr)
{
	gather_kernel<<<blocks_for(uint64_t(segments.count) * winners.k / SIFT_THREADS + 1),
					SIFT_THREADS, 0, stream>>>(in, segments, winners, out);
	return cudaGetLastError();
}

} /* namespace topk */
