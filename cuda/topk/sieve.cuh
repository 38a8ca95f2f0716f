/*
 * Reducing a segment to a few items that include its first k.
 *
 * A sample suggests a pivot, and one pass keeps the items up to it.  Usually they are at least k
 * and fit the buffer.  If not, the pivot becomes one end of a window from which the next sample is
 * drawn.  Chance decides only how long this takes, and the input's order and ties do not matter.
 */
#pragma once

#include <cuda/std/type_traits>

#include "group.cuh"
#include "order.cuh"

namespace topk
{

__host__ __device__ inline uint32_t
scramble(uint32_t value)
{
	value = (value + 1) * 0x9E3779B1U;
	value = (value ^ value >> 15) * 0x85EBCA6BU;
	return value ^ value >> 13;
}

/* One index from each of `samples` equal parts of a segment that is at least that long. */
__host__ __device__ inline uint32_t
sample_index(uint32_t sample, uint32_t samples, uint32_t length)
{
	uint32_t begin = uint32_t(uint64_t(sample) * length / samples);
	uint32_t end = uint32_t(uint64_t(sample + 1) * length / samples);

	return begin + uint32_t(uint64_t(scramble(sample)) * (end - begin) >> 32);
}

/* Sieves a segment.  Every thread of the group makes each call, with the same arguments. */
template <typename Group, typename Order>
class Sieve
{
public:
	using Item = typename Order::Item;

	/* The caller provides one Storage in shared memory for each group. */
	struct Storage
	{
		Item samples[Group::THREADS];
		Item pivot;
		uint32_t count;
	};

	__device__ Sieve(Storage &storage, Order order) : storage(storage), order(order)
	{
	}

	/*
	 * Put the first n items in `out`, unordered, and return n: at least min(k, length), and at most
	 * the capacity, which is below neither k nor the group's size.  All threads can read them.
	 */
	template <typename Source>
	__device__ uint32_t run(Source source, uint32_t length, uint32_t k, Item *out,
							uint32_t capacity)
	{
		if (length <= capacity)
		{
			for (uint32_t i = Group::rank(); i < length; i += Group::THREADS)
				out[i] = source(i);
			Group::sync();
			return length;
		}

		Window window = {Order::last(), Order::last(), 0, length};
		Item sample = source(sample_index(Group::rank(), Group::THREADS, length));

		for (bool is_first = true;; is_first = false)
		{
			Item pivot = choose(sample, window.share_between(k, capacity), is_first);
			uint32_t count = keep(source, length, pivot, out, capacity);

			if (count >= k && count <= capacity)
				return count;
			if (count < k)
				window = {pivot, window.high, count, window.through_high};
			else
				window = {window.low, pivot, window.through_low, count};
			sample = draw(source, length, window);
		}
	}

	/*
	 * Move the first k of the items that run() kept to their front, unordered.  It needs
	 * 0 < k <= count <= ITEMS * THREADS.  All threads can read them.
	 *
	 * This is quickselect, with the items at rest in registers.  Each thread offers one of its
	 * items that may yet be the kth, with a lot, and the highest lot makes the next pivot.
	 */
	template <int ITEMS>
	__device__ void trim(Item *kept, uint32_t count, uint32_t k)
	{
		constexpr uint32_t PLACE_MASK = 0xFFFF; /* a lot ends in its item's place */
		Item items[ITEMS];
		bool is_through[ITEMS];
		uint32_t open = 0; /* a bit for each item that may be the kth */
		uint32_t through_pivot = 0;

		static_assert(ITEMS * Group::THREADS <= PLACE_MASK && ITEMS <= 16);
#pragma unroll
		for (int i = 0; i < ITEMS; i++)
		{
			uint32_t place = i * Group::THREADS + Group::rank();

			items[i] = place < count ? kept[place] : Order::last();
			open |= uint32_t(place < count) << i;
		}
		for (uint32_t chance = scramble(Group::rank()); through_pivot != k;
			 chance = chance * 0x9E3779B1U + 1)
		{
			uint32_t turn = (chance >> 16) % ITEMS;
			uint32_t offered = (__ffs((open | open << ITEMS) >> turn) - 1 + turn) % ITEMS;
			uint32_t lot = (chance & ~PLACE_MASK) | (offered * Group::THREADS + Group::rank());
			uint32_t best = highest(open ? lot : 0);
			Item pivot = kept[best & PLACE_MASK];
			uint32_t through = 0;

#pragma unroll
			for (int i = 0; i < ITEMS; i++)
			{
				is_through[i] = !order(pivot, items[i]);
				through |= uint32_t(is_through[i]) << i;
			}
			through_pivot = Group::count(is_through);
			open &= through_pivot < k ? ~through : through & ~(uint32_t(lot == best) << offered);
		}

		clear_count();
		count = 0;
		append(is_through, items, kept, k, count);
		Group::sync();
	}

private:
	static constexpr bool IS_WARP = std::is_same_v<Group, Warp>;
	static constexpr int LOADS = sizeof(Item) <= sizeof(uint64_t) ? 8 : 4;

	/* Two items between which the kth lies strictly.  Each round of sampling narrows them. */
	struct Window
	{
		Item low; /* none while through_low is 0 */
		Item high;
		uint32_t through_low; /* how many items come no later than low */
		uint32_t through_high;

		/*
		 * The share of the window that a pivot should keep, to give between least and most items.
		 * It is halfway in square roots, where a sampled count is as likely to miss either end.
		 */
		__device__ float share_between(uint32_t least, uint32_t most) const
		{
			float root = (sqrtf(float(least - through_low)) + sqrtf(float(most - through_low))) / 2;

			return root * root / float(through_high - through_low);
		}
	};

	Storage &storage;
	Order order;

	/* Reset the shared count, after waiting until every thread has finished reading. */
	__device__ void clear_count()
	{
		Group::sync();
		if (Group::rank() == 0)
			storage.count = 0;
		Group::sync();
	}

	/* The highest of all the threads' lots.  This overwrites the shared count. */
	__device__ uint32_t highest(uint32_t own)
	{
		own = Warp::highest(own);
		if constexpr (IS_WARP)
			return own;
		clear_count();
		if (Warp::rank() == 0)
			atomicMax(&storage.count, own);
		Group::sync();
		return storage.count;
	}

	__device__ uint32_t samples_before(Item item) const
	{
		uint32_t count = 0;

#pragma unroll 16
		for (int i = 0; i < Group::THREADS; i++)
			count += order(storage.samples[i], item);
		return count;
	}

	/* Choose as pivot the sample that this share of the real samples precede.  Clears the count. */
	__device__ Item choose(Item sample, float share, bool all_are_real)
	{
		storage.samples[Group::rank()] = sample;
		Group::sync();

		uint32_t real = all_are_real ? Group::THREADS : samples_before(Order::last());

		if (samples_before(sample) == min(uint32_t(share * float(real)), real - 1))
		{
			storage.pivot = sample;
			storage.count = 0;
		}
		Group::sync();
		return storage.pivot;
	}

	/*
	 * Count the items that are kept, and store those that fit.  A warp counts in `count`, and a
	 * block in the shared count.  All threads call this.
	 */
	template <int ITEMS>
	__device__ void append(const bool (&is_kept)[ITEMS], const Item (&items)[ITEMS], Item *out,
						   uint32_t capacity, uint32_t &count)
	{
		uint32_t place = 0;

		if constexpr (IS_WARP)
		{
			place = count + Warp::count_before(is_kept);
			count += Warp::count(is_kept);
		}
#pragma unroll
		for (int i = 0; i < ITEMS; i++)
			if (is_kept[i])
			{
				if constexpr (!IS_WARP)
					place = atomicAdd(&storage.count, 1);
				if (place < capacity)
					out[place] = items[i];
				place++;
			}
	}

	/* Count the items up to the pivot, and store those that fit. */
	template <typename Source>
	__device__ uint32_t keep(Source source, uint32_t length, Item pivot, Item *out,
							 uint32_t capacity)
	{
		uint32_t count = 0;
		uint32_t start = 0;
		auto keep_tile = [&](auto is_whole) {
			uint32_t first = start + Group::rank();
			Item items[LOADS];
			bool is_kept[LOADS];

#pragma unroll
			for (int i = 0; i < LOADS; i++)
				items[i] = source(is_whole ? first + i * Group::THREADS
										   : min(first + i * Group::THREADS, length - 1));
#pragma unroll
			for (int i = 0; i < LOADS; i++)
				is_kept[i] =
					(is_whole || first + i * Group::THREADS < length) && !order(pivot, items[i]);
			append(is_kept, items, out, capacity, count);
		};

		for (; length - start >= LOADS * Group::THREADS; start += LOADS * Group::THREADS)
			keep_tile(cuda::std::true_type());
		if (start < length)
			keep_tile(cuda::std::false_type());
		Group::sync();
		return IS_WARP ? count : storage.count;
	}

	/* One of this thread's items in the window, by lot, or last() if it has none. */
	template <typename Source>
	__device__ Item draw(Source source, uint32_t length, const Window &window)
	{
		Item drawn = Order::last();
		uint32_t lowest_lot = ~0U;

#pragma unroll 4
		for (uint32_t i = Group::rank(); i < length; i += Group::THREADS)
		{
			Item item = source(i);
			uint32_t lot = scramble(i ^ window.through_high);

			if (lot <= lowest_lot && order(item, window.high) &&
				(window.through_low == 0 || order(window.low, item)))
			{
				drawn = item;
				lowest_lot = lot;
			}
		}
		return drawn;
	}
};

} /* namespace topk */
