/*
 * The cache of resident vectors, on a device that is only a record of what each place holds.
 */
#include "check.h"
#include "engine/serve/cache.h"

#define SLAB_BYTES (64 << 10)
#define LIMIT (16 * SLAB_BYTES)
#define DIMS 1024
#define PER_SLAB 16
#define CAPACITY (16 * PER_SLAB)
#define BASE 4096

static size_t reserved;
static size_t device_bytes;

/* For each 16 bytes of the device, a hash of the vector that was last put there. */
static uint64_t contents[LIMIT / VAMANA_VECTOR_ALIGNMENT];

static VamanaLocation
reserve(size_t bytes)
{
	if (reserved + bytes > device_bytes)
		return 0;
	reserved += bytes;
	return BASE + reserved - bytes;
}

static VamanaCache *
open_cache(uint64_t limit, size_t device)
{
	reserved = 0;
	device_bytes = device;
	return vamana_cache_open(limit, reserve);
}

static VamanaIndexKey
key_of(uint32_t index)
{
	return (VamanaIndexKey){.build_id = 1, .database = 5, .index = index, .file = 9, .dims = DIMS};
}

static VamanaLocation
find(VamanaCache *cache, VamanaIndexKey key, uint32_t node, uint32_t version)
{
	VamanaLocation found;

	vamana_cache_find(cache, &key, &(VamanaVectorName){node, version}, 1, &found);
	return found;
}

static VamanaLocation
admit_bytes(VamanaCache *cache, VamanaIndexKey key, VamanaVectorName name, uint32_t bytes)
{
	VamanaLocation home;

	vamana_cache_admit(cache, &key, &name, &bytes, 1, &home);
	return home;
}

static VamanaLocation
admit(VamanaCache *cache, VamanaIndexKey key, uint32_t node, uint32_t version)
{
	return admit_bytes(cache, key, (VamanaVectorName){node, version},
					   vamana_vector_bytes(key.dims));
}

/* A launch for each. */
static void
admit_range(VamanaCache *cache, VamanaIndexKey key, uint32_t first, uint32_t end)
{
	for (uint32_t node = first; node < end; node++)
	{
		admit(cache, key, node, 1);
		vamana_cache_end_launch(cache);
	}
}

static VamanaReply
report(const VamanaCache *cache, VamanaIndexKey key)
{
	VamanaReply reply;

	vamana_cache_report(cache, &key, &reply);
	return reply;
}

static void
every_part_of_a_name_must_match(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);
	VamanaIndexKey key = key_of(1);
	VamanaLocation home = admit(cache, key, UINT32_MAX >> 8, 3);

	CHECK(home != 0 && find(cache, key, UINT32_MAX >> 8, 3) == home);
	CHECK(admit(cache, key, UINT32_MAX >> 8, 3) == 0);
	CHECK(!find(cache, key, UINT32_MAX >> 8, 2) && !find(cache, key, UINT32_MAX, 3));
	CHECK(!find(cache, key, 0, 0));
	for (size_t byte = 0; byte < sizeof(key); byte++)
	{
		VamanaIndexKey other = key;

		((char *) &other)[byte] ^= 1;
		CHECK(!find(cache, other, UINT32_MAX >> 8, 3));
	}
	vamana_cache_close(cache);
}

static void
a_new_build_frees_the_memory_of_the_last(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);
	VamanaIndexKey rebuilt = key_of(1);
	size_t before;

	admit_range(cache, key_of(1), 0, 100);
	before = reserved;
	rebuilt.build_id++;
	admit_range(cache, rebuilt, 0, 100);
	CHECK(report(cache, key_of(1)).resident == 0 && report(cache, rebuilt).resident == 100);
	CHECK(reserved == before);
	vamana_cache_close(cache);
}

static void
an_unused_index_is_evicted_before_one_in_use(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);

	admit_range(cache, key_of(1), 0, CAPACITY / 2);
	admit_range(cache, key_of(2), 0, CAPACITY / 2);
	CHECK(report(cache, key_of(1)).totals.evicted_vectors == 0);
	CHECK(report(cache, key_of(1)).capacity == CAPACITY);
	for (uint32_t node = 0; node < CAPACITY / 2; node++)
		CHECK(find(cache, key_of(1), node, 1));
	admit_range(cache, key_of(3), 0, CAPACITY / 2);

	CHECK(report(cache, key_of(1)).resident == CAPACITY / 2);
	CHECK(report(cache, key_of(2)).resident == 0);
	CHECK(report(cache, key_of(3)).resident == CAPACITY / 2);
	CHECK(report(cache, key_of(3)).totals.evicted_vectors == CAPACITY / 2);
	vamana_cache_close(cache);
}

static void
scattered_vectors_in_use_outlast_a_stream_of_others(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);
	uint32_t misses = 0;

	admit_range(cache, key_of(1), 0, CAPACITY);
	for (uint32_t round = 1; round <= 400; round++)
	{
		for (uint32_t node = 0; node < CAPACITY; node += 4)
			misses += admit(cache, key_of(1), node, 1) != 0;
		vamana_cache_end_launch(cache);
		admit_range(cache, key_of(2), round * 8, round * 8 + 8);
	}
	CHECK(misses > 0 && misses < 400 * (CAPACITY / 4) / 20);
	vamana_cache_close(cache);
}

static void
a_limit_or_a_device_that_is_too_small_only_causes_misses(void)
{
	VamanaCache *cache = open_cache(SLAB_BYTES - 1, LIMIT);

	CHECK(admit(cache, key_of(1), 1, 1) == 0 && reserved == 0);
	vamana_cache_close(cache);

	cache = open_cache(LIMIT, 3 * SLAB_BYTES);
	admit_range(cache, key_of(1), 0, CAPACITY);
	CHECK(report(cache, key_of(1)).resident == 3 * PER_SLAB);
	CHECK(find(cache, key_of(1), CAPACITY - 1, 1));
	vamana_cache_close(cache);
}

typedef struct Use
{
	uint64_t hash;
	size_t first;
	size_t end;
} Use;

/* Look up a vector, or admit it.  Returns false if the cache gave no location. */
static bool
use_at_random(VamanaCache *cache, Random *random, uint64_t build, Use *use)
{
	static const uint32_t widths[] = {1, 127, 1025, VAMANA_MAX_DIMS, 8};
	VamanaIndexKey key = key_of(random_bits(random) % 5);
	uint32_t node = random_bits(random) % 60 * 100;
	uint32_t version = random_bits(random) % 8 == 0;
	bool admits = random_bits(random) % 2;
	VamanaLocation location;
	uint32_t bytes;

	key.dims = widths[key.index];
	key.build_id = key.index == 2 ? build : 0;
	key.token_dims = key.index == 4 ? 16 : 0;
	bytes = key.token_dims > 0 ? vamana_packed_bytes(1 << vamana_hash(node, version) % 12, 16)
							   : vamana_vector_bytes(key.dims);
	location = admits ? admit_bytes(cache, key, (VamanaVectorName){node, version}, bytes)
					  : find(cache, key, node, version);
	if (!location)
		return false;

	use->hash = vamana_hash(vamana_hash(key.build_id, key.index), node * 2 + version);
	use->first = (location - BASE) / VAMANA_VECTOR_ALIGNMENT;
	use->end = use->first + bytes / VAMANA_VECTOR_ALIGNMENT;
	CHECK(location % VAMANA_VECTOR_ALIGNMENT == 0 &&
		  use->end * VAMANA_VECTOR_ALIGNMENT <= reserved);
	for (size_t i = use->first; admits && i < use->end; i++)
		contents[i] = use->hash;
	return true;
}

/* A launch reads its rows only after all of its writes. */
static void
a_location_holds_its_vector_until_the_launch_ends(void)
{
	VamanaCache *cache = open_cache(LIMIT, 2 * LIMIT);
	Random random = {1, 0};
	uint32_t checked = 0;

	for (int launch = 0; launch < 300; launch++)
	{
		Use uses[200];
		int count = 0;

		for (int i = 0; i < (launch % 10 ? 20 : 200); i++)
			count += use_at_random(cache, &random, random.drawn / 3000, &uses[count]);
		for (Use *use = uses; use < uses + count; use++, checked++)
			CHECK(contents[use->first] == use->hash && contents[use->end - 1] == use->hash);
		vamana_cache_end_launch(cache);
	}
	CHECK(checked > 3000 && report(cache, key_of(0)).totals.evicted_vectors > 100);
	CHECK(reserved == LIMIT && report(cache, key_of(0)).totals.resident_bytes == LIMIT);
	vamana_cache_close(cache);
}

static void
packed_tokens_take_only_their_own_bytes(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);
	VamanaIndexKey key = {.dims = 8, .token_dims = 128};
	VamanaLocation next = BASE;

	CHECK(report(cache, key).capacity == LIMIT / SLAB_BYTES);
	CHECK(!admit_bytes(cache, key, (VamanaVectorName){0, 1}, SLAB_BYTES + 16));
	for (uint32_t node = 0; node < 1025; node++)
	{
		uint32_t bytes = node == 0 ? SLAB_BYTES / 2 : 32;

		CHECK(admit_bytes(cache, key, (VamanaVectorName){node, 1}, bytes) == next);
		next += bytes;
	}
	CHECK(reserved == SLAB_BYTES && report(cache, key).vector_bytes == SLAB_BYTES / 1025);
	vamana_cache_forget(cache, &key);
	CHECK(report(cache, key).totals.evicted_vectors == 1025);
	vamana_cache_close(cache);
}

static int released;

static void
note_release(VamanaHolding *holding)
{
	(void) holding;
	released++;
}

static void
a_holding_evicts_vectors_and_gives_way_only_to_another_index(void)
{
	VamanaCache *cache = open_cache(LIMIT, LIMIT);
	VamanaHolding holding = {note_release};
	VamanaIndexKey own = key_of(1);
	VamanaLocation bases[17];
	VamanaReply reply;

	for (uint32_t node = 0; node < CAPACITY; node++)
		CHECK(admit(cache, own, node, 1));
	vamana_cache_end_launch(cache);
	CHECK(vamana_cache_hold(cache, &own, &holding));
	CHECK(!vamana_cache_take_slabs(cache, &own, 17, bases));
	vamana_cache_report(cache, &own, &reply);
	CHECK(reply.resident == CAPACITY);

	CHECK(vamana_cache_take_slabs(cache, &own, 10, bases));
	vamana_cache_forget(cache, &own);
	for (uint32_t node = 0; node < 3 * CAPACITY; node++)
	{
		VamanaLocation home = admit(cache, own, node, 2);

		for (int i = 0; i < 10; i++)
			CHECK(home != 0 && home - bases[i] >= SLAB_BYTES);
		vamana_cache_end_launch(cache);
	}
	CHECK(released == 0 && admit(cache, key_of(2), 0, 1));
	CHECK(released == 1 && !vamana_cache_holding(cache, &own));
	vamana_cache_close(cache);
}

int
main(void)
{
	RUN(a_holding_evicts_vectors_and_gives_way_only_to_another_index);
	RUN(packed_tokens_take_only_their_own_bytes);
	RUN(every_part_of_a_name_must_match);
	RUN(a_new_build_frees_the_memory_of_the_last);
	RUN(an_unused_index_is_evicted_before_one_in_use);
	RUN(scattered_vectors_in_use_outlast_a_stream_of_others);
	RUN(a_limit_or_a_device_that_is_too_small_only_causes_misses);
	RUN(a_location_holds_its_vector_until_the_launch_ends);
	return check_exit_status();
}
