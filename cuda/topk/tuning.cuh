/*
 * The sizes of groups and buffers, and which length of segment goes to which.
 */
#pragma once

#include <algorithm>
#include <cmath>

#include "select.cuh"

namespace topk
{

template <typename Order>
using TinySelector = Selector<Warp, 2, Order>;

/* These two are for so many segments that a warp for each fills the device. */
constexpr uint32_t MANY_SEGMENTS = 4096;

template <typename Order>
using NarrowWarpSelector = Selector<Warp, 4, Order>;

/* More room spares second samples, which pays only where it need not be sorted. */
template <typename Order, Output OUTPUT>
using WideWarpSelector = Selector<Warp, OUTPUT == Output::SORTED ? 8 : 10, Order>;

template <typename Order>
using SmallSelector = Selector<Block<128>, 2, Order>;

template <typename Order>
using MediumSelector = Selector<Block<256>, 4, Order>;

/*
 * The largest selector holds at most 32 kB of narrow items, of the 48 kB that a kernel may declare.
 */
template <typename Order>
using LargeSelector = Selector<Block<512>,
							   sizeof(typename Order::Item) <= 8	? 8
							   : sizeof(typename Order::Item) <= 16 ? 4
																	: 1,
							   Order>;

/* Warps that select alone are launched this many threads at a time. */
constexpr int MIN_BLOCK_THREADS = 128;

/* The largest grid, which fills any device.  Kernels loop over whatever work is left. */
constexpr uint32_t MAX_BLOCKS = 1 << 14;

inline uint32_t
blocks_for(uint64_t pieces)
{
	return uint32_t(std::clamp<uint64_t>(pieces, 1, MAX_BLOCKS));
}

/*
 * The longest segment whose first sample is very likely to succeed.  With s samples the pivot's
 * rank must fall between k s / n and CAPACITY s / n, and its square root has a deviation of a half.
 */
template <typename Top>
uint32_t
reach(uint32_t k)
{
	double room = std::sqrt(double(Top::CAPACITY)) - std::sqrt(double(k));

	if (k > Top::CAPACITY / 2)
		return Top::CAPACITY;
	return std::max(Top::CAPACITY, uint32_t(Top::Group::THREADS * room * room / 3));
}

/* A warp's further samples cost less than a block's first, up to a few times its reach. */
template <typename Top>
uint32_t
warp_reach(uint32_t k, uint32_t times)
{
	return k > Top::CAPACITY / 2 ? Top::CAPACITY : std::min(times * reach<Top>(k), 2048U);
}

/* Narrowing keeps at most 1 / SHRINKAGE of a segment: up to about the 256th of its SAMPLES. */
constexpr uint32_t SHRINKAGE = 16;
constexpr uint32_t SAMPLES = 4096;

constexpr int SIFT_THREADS = 256;
constexpr int SIFT_ITEMS = 32; /* a bit of a mask for each */
constexpr uint32_t STRETCH_ITEMS = SIFT_THREADS * SIFT_ITEMS;

/*
 * The longest segment that is not narrowed.  Up to this length a sample costs as much as the
 * segment, or the survivors would have no room to spare.
 */
inline uint32_t
longest_unnarrowed(uint32_t k)
{
	return uint32_t(std::clamp<uint64_t>(uint64_t(2) * SHRINKAGE * k, 8 * SAMPLES, MAX_LENGTH));
}

} /* namespace topk */
