/*
 * Batched top-k of segments that one warp or one block can deal with.  It needs no scratch memory.
 */
#pragma once

#include "segments.cuh"
#include "tuning.cuh"

namespace topk
{

template <typename Top>
constexpr int BLOCK_THREADS = std::max(Top::Group::THREADS, MIN_BLOCK_THREADS);

/*
 * Out:     the winners of each segment whose length is among `lengths`
 * Launch:  any number of blocks; a group takes a segment at a time
 * Twin:    a stable sort
 */
template <typename Top, Output OUTPUT, typename Source, typename Segments>
__global__ void
__launch_bounds__(BLOCK_THREADS<Top>)
	select_kernel(Source source, typename Top::Order order, Segments segments, Lengths lengths,
				  Winners winners)
{
	using Group = typename Top::Group;
	constexpr int GROUPS = BLOCK_THREADS<Top> / Group::THREADS;

	__shared__ typename Top::Storage storage[GROUPS];
	uint32_t group = threadIdx.x / Group::THREADS;
	Top top(storage[group], order);

	for (uint64_t segment = blockIdx.x * GROUPS + group; segment < segments.count;
		 segment += gridDim.x * GROUPS)
	{
		Span span = segments(segment);

		if (!lengths.has(span.length))
			continue;

		uint32_t count = top.template run<OUTPUT>(source.from(span.begin), span.length, winners.k);

		for (uint32_t rank = Group::rank(); rank < count; rank += Group::THREADS)
			winners.at(segments.row(segment), rank) = order.index(top[rank]);
	}
}

/* The longest segment that select_short() can take. */
template <typename Order>
uint32_t
longest_short(uint32_t k)
{
	constexpr uint32_t CAPACITY = LargeSelector<Order>::CAPACITY;

	return k <= CAPACITY / 2 ? MAX_LENGTH : CAPACITY;
}

/* Select in the segments up to `longest`, each with the smallest group that suits it. */
template <Output OUTPUT = Output::SORTED, typename Source, typename Order, typename Segments>
cudaError_t
select_short(Source source, Order order, Segments segments, uint32_t longest, Winners winners,
			 cudaStream_t stream)
{
	uint32_t k = winners.k;
	Lengths lengths = {0, 0};
	auto launch = [&](auto *selector, uint32_t through) {
		using Top = std::remove_pointer_t<decltype(selector)>;
		constexpr int GROUPS = BLOCK_THREADS<Top> / Top::Group::THREADS;

		lengths = {lengths.through, std::max(std::min(through, longest), lengths.through)};
		if (lengths.occur_in(segments))
			select_kernel<Top, OUTPUT>
				<<<blocks_for((uint64_t(segments.count) + GROUPS - 1) / GROUPS), BLOCK_THREADS<Top>,
				   0, stream>>>(source, order, segments, lengths, winners);
	};

	launch((TinySelector<Order> *) nullptr, reach<TinySelector<Order>>(k));
	if (segments.count >= MANY_SEGMENTS)
	{
		launch((NarrowWarpSelector<Order> *) nullptr, warp_reach<NarrowWarpSelector<Order>>(k, 3));
		launch((WideWarpSelector<Order, OUTPUT> *) nullptr,
			   warp_reach<WideWarpSelector<Order, OUTPUT>>(k, 6));
	}
	launch((SmallSelector<Order> *) nullptr, reach<SmallSelector<Order>>(k));
	launch((MediumSelector<Order> *) nullptr, reach<MediumSelector<Order>>(k));
	launch((LargeSelector<Order> *) nullptr, longest);
	return cudaGetLastError();
}

} /* namespace topk */
