#include "engine/serve/cache.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "wire/cgroup.h"

/*
 * The smallest holds the widest vector of floats, and the largest any packed tokens.  In between, a
 * limit is cut into MIN_SLABS.
 */
#define MIN_SLAB_BYTES (64 << 10)
#define MAX_SLAB_BYTES (2 << 20)
#define MIN_SLABS 64

/* The most slabs that are taken from the device at once; each call to it is slow. */
#define MAX_GROWTH 32

#define MIN_ENTRIES 4096
#define PREFETCH_DISTANCE 16

/* The most of the host's memory that one more vector takes: its entry may be a page's first. */
#define HOST_BYTES_A_VECTOR 4096

/* What an index cache knows of a node.  Time is counted in launches, from 1. */
typedef struct Entry
{
	uint64_t used_at; /* 0 if no version is resident */
	uint32_t version;
	uint32_t slab;
	uint32_t offset; /* in the slab */
} Entry;

typedef struct IndexCache
{
	struct IndexCache *next;
	VamanaIndexKey key;
	Entry *entries; /* by node; mapped, so that only the pages in use take memory */
	uint64_t entry_count;
	uint64_t resident;
	uint32_t slabs;
	uint64_t placed; /* vectors in all, resident or not */
	uint64_t placed_bytes;
	uint32_t filling; /* a slab that may have room, if the index cache still has it */

	VamanaHolding *holding; /* or NULL */
	uint32_t held_slabs;
	uint64_t holding_used_at;
} IndexCache;

typedef struct Slab
{
	VamanaLocation base;
	IndexCache *index_cache; /* NULL if it is free */
	uint32_t *nodes;		 /* by cell; a node's entry may since have moved to a new version */
	bool is_held;			 /* it has a part of the graph, and no cells */
	uint32_t filled;		 /* cells, each of one vector */
	uint32_t filled_bytes;
	uint32_t node_capacity;
	uint64_t used_at;	  /* the last time that it gave out a location */
	uint64_t sum_of_uses; /* of used_at, over the entries that point here */
} Slab;

struct VamanaCache
{
	VamanaLocation (*reserve)(size_t bytes);
	size_t slab_bytes;
	Slab *slabs;
	uint32_t slab_count;
	uint32_t slab_limit;
	IndexCache *index_caches;
	uint64_t now;
	uint64_t resident;
	uint64_t evicted;
};

VamanaCache *
vamana_cache_open(uint64_t limit, VamanaLocation (*reserve)(size_t bytes))
{
	VamanaCache *cache = calloc(1, sizeof(*cache));
	size_t slab_bytes = MIN_SLAB_BYTES;

	if (!cache)
		return NULL;
	while (slab_bytes < MAX_SLAB_BYTES && 2 * slab_bytes * MIN_SLABS <= limit)
		slab_bytes *= 2;
	cache->reserve = reserve;
	cache->slab_bytes = slab_bytes;
	cache->slab_limit = (uint32_t) (limit / slab_bytes);
	cache->now = 1;
	return cache;
}

static void
forget(VamanaCache *cache, IndexCache *index_cache, Entry *entry)
{
	cache->slabs[entry->slab].sum_of_uses -= entry->used_at;
	entry->used_at = 0;
	index_cache->resident--;
	cache->resident--;
}

/* Keeps used_at, since the launch that is being gathered may still read the slab. */
static void
empty_slab(VamanaCache *cache, uint32_t number)
{
	Slab *slab = &cache->slabs[number];

	for (uint32_t cell = 0; cell < slab->filled; cell++)
	{
		Entry *entry = &slab->index_cache->entries[slab->nodes[cell]];

		if (entry->used_at && entry->slab == number)
		{
			forget(cache, slab->index_cache, entry);
			cache->evicted++;
		}
	}
	slab->index_cache->slabs--;
	slab->index_cache->held_slabs -= slab->is_held;
	free(slab->nodes);
	*slab = (Slab){.base = slab->base, .used_at = slab->used_at};
}

static void
drop_holding(VamanaCache *cache, IndexCache *index_cache)
{
	for (uint32_t slab = 0; index_cache->held_slabs > 0; slab++)
		if (cache->slabs[slab].index_cache == index_cache && cache->slabs[slab].is_held)
			empty_slab(cache, slab);
	if (index_cache->holding)
		index_cache->holding->release(index_cache->holding);
	index_cache->holding = NULL;
}

static void
drop_vectors(VamanaCache *cache, IndexCache *index_cache)
{
	for (uint32_t slab = 0; index_cache->slabs > index_cache->held_slabs; slab++)
		if (cache->slabs[slab].index_cache == index_cache && !cache->slabs[slab].is_held)
			empty_slab(cache, slab);
}

static void
drop_index_cache(VamanaCache *cache, IndexCache **link)
{
	IndexCache *index_cache = *link;

	drop_holding(cache, index_cache);
	drop_vectors(cache, index_cache);
	if (index_cache->entries)
		munmap(index_cache->entries, index_cache->entry_count * sizeof(Entry));
	*link = index_cache->next;
	free(index_cache);
}

void
vamana_cache_close(VamanaCache *cache)
{
	while (cache->index_caches)
		drop_index_cache(cache, &cache->index_caches);
	free(cache->slabs);
	free(cache);
}

static IndexCache *
find_index_cache(const VamanaCache *cache, const VamanaIndexKey *key)
{
	IndexCache *index_cache = cache->index_caches;

	while (index_cache && memcmp(&index_cache->key, key, sizeof(*key)) != 0)
		index_cache = index_cache->next;
	return index_cache;
}

/* This also drops the index caches that are empty or are for another build of the index. */
void
vamana_cache_forget(VamanaCache *cache, const VamanaIndexKey *key)
{
	for (IndexCache **link = &cache->index_caches; *link;)
	{
		IndexCache *index_cache = *link;
		bool is_own = memcmp(&index_cache->key, key, sizeof(*key)) == 0;

		if (is_own)
			drop_vectors(cache, index_cache);
		if (index_cache->slabs == 0 || (!is_own && index_cache->key.database == key->database &&
										index_cache->key.index == key->index))
			drop_index_cache(cache, link);
		else
			link = &index_cache->next;
	}
}

static IndexCache *
add_index_cache(VamanaCache *cache, const VamanaIndexKey *key)
{
	IndexCache *index_cache;

	vamana_cache_forget(cache, key);
	index_cache = malloc(sizeof(*index_cache));
	if (index_cache)
	{
		*index_cache = (IndexCache){.next = cache->index_caches, .key = *key};
		cache->index_caches = index_cache;
	}
	return index_cache;
}

/* Mark a resident vector as used, and return where it is. */
static VamanaLocation
use(VamanaCache *cache, Entry *entry)
{
	Slab *slab = &cache->slabs[entry->slab];

	slab->sum_of_uses += cache->now - entry->used_at;
	slab->used_at = entry->used_at = cache->now;
	return slab->base + entry->offset;
}

static Entry *
find_entry(const IndexCache *index_cache, VamanaVectorName name)
{
	Entry *entry = index_cache && name.node < index_cache->entry_count
					   ? &index_cache->entries[name.node]
					   : NULL;

	return entry && entry->used_at && entry->version == name.version ? entry : NULL;
}

/* Nodes come in no order, so each entry would otherwise be a wait for memory. */
static void
prefetch_ahead(const IndexCache *index_cache, const VamanaVectorName *names, uint32_t left)
{
	if (index_cache && left > PREFETCH_DISTANCE &&
		names[PREFETCH_DISTANCE].node < index_cache->entry_count)
		__builtin_prefetch(&index_cache->entries[names[PREFETCH_DISTANCE].node], 1);
}

void
vamana_cache_find(VamanaCache *cache, const VamanaIndexKey *key, const VamanaVectorName *names,
				  uint32_t count, VamanaLocation *found)
{
	const IndexCache *index_cache = find_index_cache(cache, key);

	for (uint32_t i = 0; i < count; i++)
	{
		Entry *entry = find_entry(index_cache, names[i]);

		prefetch_ahead(index_cache, names + i, count - i);
		found[i] = entry ? use(cache, entry) : 0;
	}
}

static bool
make_entry(IndexCache *index_cache, uint32_t node)
{
	uint64_t count = MIN_ENTRIES;
	void *entries;

	if (node < index_cache->entry_count)
		return true;
	while (count <= node)
		count *= 2;
	if (index_cache->entries)
		entries = mremap(index_cache->entries, index_cache->entry_count * sizeof(Entry),
						 count * sizeof(Entry), MREMAP_MAYMOVE);
	else
		entries = mmap(NULL, count * sizeof(Entry), PROT_READ | PROT_WRITE,
					   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (entries == MAP_FAILED)
		return false;
	index_cache->entries = entries;
	index_cache->entry_count = count;
	return true;
}

/* Take more slabs, if the limit and the device allow. */
static bool
grow(VamanaCache *cache)
{
	uint32_t room = cache->slab_limit - cache->slab_count;
	uint32_t growth = cache->slab_count < MAX_GROWTH ? cache->slab_count + 1 : MAX_GROWTH;
	Slab *slabs;
	VamanaLocation base;

	growth = growth < room ? growth : room;
	slabs = growth ? realloc(cache->slabs, (cache->slab_count + growth) * sizeof(Slab)) : NULL;
	if (!slabs)
		return false;
	cache->slabs = slabs;

	base = cache->reserve(growth * cache->slab_bytes);
	for (uint32_t i = 0; base && i < growth; i++)
		slabs[cache->slab_count++] = (Slab){.base = base + i * cache->slab_bytes};
	return base != 0;
}

/*
 * A free slab, or else the least used, of those that this launch does not need and the taker does
 * not hold; or slab_count.
 */
static uint32_t
least_used_slab(const VamanaCache *cache, const IndexCache *taker)
{
	uint32_t least = cache->slab_count;
	double least_use = INFINITY;

	for (uint32_t number = 0; number < cache->slab_count && least_use >= 0; number++)
	{
		const Slab *slab = &cache->slabs[number];
		double mean_use = !slab->index_cache ? -1
						  : slab->is_held	 ? (double) slab->index_cache->holding_used_at
											 : (double) slab->sum_of_uses / slab->filled;

		if (slab->used_at < cache->now && mean_use < least_use &&
			!(slab->is_held && slab->index_cache == taker))
		{
			least = number;
			least_use = mean_use;
		}
	}
	return least;
}

/* Give an index cache an empty slab, and return its number; or slab_count. */
static uint32_t
take_slab(VamanaCache *cache, IndexCache *index_cache)
{
	uint32_t first_new = cache->slab_count;
	uint32_t number = least_used_slab(cache, index_cache);

	if ((number == first_new || cache->slabs[number].index_cache) && grow(cache))
		number = first_new;
	if (number == cache->slab_count)
		return number;
	if (cache->slabs[number].is_held)
		drop_holding(cache, cache->slabs[number].index_cache);
	else if (cache->slabs[number].index_cache)
		empty_slab(cache, number);
	cache->slabs[number].index_cache = index_cache;
	index_cache->slabs++;
	return number;
}

/* Let a slab's list of nodes take as many more vectors of this size as the slab can. */
static bool
lengthen_nodes(const VamanaCache *cache, Slab *slab, uint32_t bytes)
{
	uint32_t capacity = slab->filled + (cache->slab_bytes - slab->filled_bytes) / bytes;
	uint32_t *nodes = realloc(slab->nodes, capacity * sizeof(*nodes));

	if (!nodes)
		return false;
	slab->nodes = nodes;
	slab->node_capacity = capacity;
	return true;
}

/* See that index_cache->filling has room for a vector of this size. */
static bool
make_room(VamanaCache *cache, IndexCache *index_cache, uint32_t bytes)
{
	uint32_t cells = cache->slab_bytes / bytes;
	Slab *slab = index_cache->slabs > 0 ? &cache->slabs[index_cache->filling] : NULL;
	uint32_t number;
	uint32_t *nodes;

	if (slab && slab->index_cache == index_cache && !slab->is_held &&
		slab->filled_bytes + bytes <= cache->slab_bytes)
		return slab->filled < slab->node_capacity || lengthen_nodes(cache, slab, bytes);

	nodes = malloc(cells * sizeof(*nodes));
	if (!nodes || (number = take_slab(cache, index_cache)) == cache->slab_count)
	{
		free(nodes);
		return false;
	}
	cache->slabs[number].nodes = nodes;
	cache->slabs[number].node_capacity = cells;
	index_cache->filling = number;
	return true;
}

/* A new version takes a new cell, since this launch may be measuring the old one. */
static VamanaLocation
place(VamanaCache *cache, IndexCache *index_cache, VamanaVectorName name, uint32_t bytes)
{
	Slab *slab = &cache->slabs[index_cache->filling];
	Entry *entry = &index_cache->entries[name.node];

	if (entry->used_at)
		forget(cache, index_cache, entry);
	*entry = (Entry){
		.version = name.version, .slab = index_cache->filling, .offset = slab->filled_bytes};
	slab->nodes[slab->filled++] = name.node;
	slab->filled_bytes += bytes;
	index_cache->placed++;
	index_cache->placed_bytes += bytes;
	index_cache->resident++;
	cache->resident++;
	return use(cache, entry);
}

void
vamana_cache_admit(VamanaCache *cache, const VamanaIndexKey *key, const VamanaVectorName *names,
				   const uint32_t *bytes, uint32_t count, VamanaLocation *homes)
{
	IndexCache *index_cache = find_index_cache(cache, key);
	VamanaFault fault;

	memset(homes, 0, count * sizeof(*homes));
	if (!vamana_cgroup_require((uint64_t) count * HOST_BYTES_A_VECTOR, &fault))
		return;
	if (!index_cache)
		index_cache = add_index_cache(cache, key);
	for (uint32_t i = 0; index_cache && i < count; i++)
	{
		Entry *entry = find_entry(index_cache, names[i]);

		prefetch_ahead(index_cache, names + i, count - i);
		if (names[i].node == VAMANA_NAMELESS || bytes[i] > cache->slab_bytes)
			continue;
		if (entry)
			use(cache, entry);
		else if (make_entry(index_cache, names[i].node) && make_room(cache, index_cache, bytes[i]))
			homes[i] = place(cache, index_cache, names[i], bytes[i]);
		else
			break;
	}
}

bool
vamana_cache_hold(VamanaCache *cache, const VamanaIndexKey *key, VamanaHolding *holding)
{
	IndexCache *index_cache = find_index_cache(cache, key);

	if (!index_cache && !(index_cache = add_index_cache(cache, key)))
	{
		holding->release(holding);
		return false;
	}
	drop_holding(cache, index_cache);
	index_cache->holding = holding;
	index_cache->holding_used_at = cache->now;
	return true;
}

VamanaHolding *
vamana_cache_holding(VamanaCache *cache, const VamanaIndexKey *key)
{
	IndexCache *index_cache = find_index_cache(cache, key);

	if (!index_cache)
		return NULL;
	index_cache->holding_used_at = cache->now;
	return index_cache->holding;
}

bool
vamana_cache_take_slabs(VamanaCache *cache, const VamanaIndexKey *key, uint32_t count,
						VamanaLocation *bases)
{
	IndexCache *index_cache = find_index_cache(cache, key);

	/* Nothing is evicted for slabs that the device cannot give. */
	while (cache->slab_count < index_cache->held_slabs + count)
		if (!grow(cache))
			return false;
	for (uint32_t i = 0; i < count; i++)
	{
		uint32_t number = take_slab(cache, index_cache);

		if (number == cache->slab_count)
			return false;
		cache->slabs[number].is_held = true;
		index_cache->held_slabs++;
		bases[i] = cache->slabs[number].base;
	}
	return true;
}

void
vamana_cache_let_go(VamanaCache *cache, const VamanaIndexKey *key)
{
	IndexCache *index_cache = find_index_cache(cache, key);

	if (index_cache)
		drop_holding(cache, index_cache);
}

size_t
vamana_cache_slab_bytes(const VamanaCache *cache)
{
	return cache->slab_bytes;
}

uint32_t
vamana_cache_slab_limit(const VamanaCache *cache)
{
	return cache->slab_limit;
}

void
vamana_cache_end_launch(VamanaCache *cache)
{
	cache->now++;
}

/* See VamanaReply.vector_bytes. */
static size_t
usual_bytes(const VamanaCache *cache, const IndexCache *index_cache, const VamanaIndexKey *key)
{
	size_t most = vamana_packed_bytes(VAMANA_MAX_PACKED_TOKENS, key->token_dims);

	if (key->token_dims == 0)
		return vamana_vector_bytes(key->dims);
	if (index_cache && index_cache->placed > 0)
		return index_cache->placed_bytes / index_cache->placed;
	return most < cache->slab_bytes ? most : cache->slab_bytes;
}

void
vamana_cache_report(const VamanaCache *cache, const VamanaIndexKey *key, VamanaReply *reply)
{
	const IndexCache *index_cache = find_index_cache(cache, key);

	reply->totals = (VamanaServiceTotals){.launches = cache->now - 1,
										  .resident_vectors = cache->resident,
										  .resident_bytes = cache->slab_count * cache->slab_bytes,
										  .evicted_vectors = cache->evicted};
	reply->resident = index_cache ? index_cache->resident : 0;
	reply->vector_bytes = usual_bytes(cache, index_cache, key);
	reply->capacity = (uint64_t) (cache->slab_limit - (index_cache ? index_cache->held_slabs : 0)) *
					  (cache->slab_bytes / reply->vector_bytes);
}
