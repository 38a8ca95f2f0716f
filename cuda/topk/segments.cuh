/*
 * How an array of keys is cut into segments.
 *
 * A type of segments derives from Extent, which is what the host knows, and has a call operator
 * that gives a segment's Span on the device.  Spans do not overlap.
 */
#pragma once

#include <cstdint>

namespace topk
{

struct Span
{
	uint64_t begin;
	uint32_t length;
};

struct Extent
{
	uint64_t total;		 /* no span ends after this */
	uint32_t count;		 /* of segments */
	uint32_t min_length; /* of those that are not empty; the tighter both are, the fewer launches */
	uint32_t max_length;

	/* Which row of the results is a segment's. */
	__device__ uint32_t row(uint32_t segment) const
	{
		return segment;
	}
};

struct FixedSegments : Extent
{
	FixedSegments(uint32_t count, uint32_t length)
		: Extent{uint64_t(count) * length, count, length, length}
	{
	}

	__device__ Span operator()(uint32_t segment) const
	{
		return {uint64_t(segment) * max_length, max_length};
	}
};

/* Segment i runs from offsets[i] to offsets[i + 1]. */
struct OffsetSegments : Extent
{
	const uint64_t *offsets;

	OffsetSegments(const uint64_t *offsets, uint32_t count, uint64_t total, uint32_t max_length)
		: Extent{total, count, 0, max_length}, offsets(offsets)
	{
	}

	__device__ Span operator()(uint32_t segment) const
	{
		return {offsets[segment], uint32_t(offsets[segment + 1] - offsets[segment])};
	}
};

/* The lengths that one launch deals with; it passes over other segments. */
struct Lengths
{
	uint32_t above;
	uint32_t through;

	__host__ __device__ bool has(uint32_t length) const
	{
		return length > above && length <= through;
	}

	bool occur_in(const Extent &extent) const
	{
		return above < through && extent.max_length > above && extent.min_length <= through;
	}
};

/* Where results go: indices[rows][k]. */
struct Winners
{
	uint32_t *indices;
	uint32_t k;

	__device__ uint32_t &at(uint32_t row, uint32_t rank) const
	{
		return indices[uint64_t(row) * k + rank];
	}
};

} /* namespace topk */
