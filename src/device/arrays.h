/*
 * The arrays that a build keeps on its device: codes, the working copy, edges and inboxes.
 *
 * A *vertex* is a distinct point.  Vertices are numbered by falling level and then by row, so each
 * level's nodes are a prefix of the vertices, and vertex 0 is the entry.
 */
#ifndef VAMANA_DEVICE_ARRAYS_H
#define VAMANA_DEVICE_ARRAYS_H

#include "device/lanes.h"
#include "wire/plan.h"

/*
 * The rows in order of arrival, each as the part of its record that comes before the edges.  A
 * row's place there is its *slot*.  The header has the level that the row's tag asks for, and holds
 * the point's digest in place of `version` and `next`.
 */
typedef struct VamanaCodes
{
	uint8_t *const *chunks; /* of 2^chunk_shift rows each */
	uint32_t chunk_shift;
	uint32_t stride;
} VamanaCodes;

/* The chunk_shift of rows that lie in one piece. */
#define VAMANA_ONE_CHUNK 32

VAMANA_INLINE VamanaNode *
vamana_coded_row(const VamanaCodes *codes, uint64_t slot)
{
	uint64_t chunk = slot >> codes->chunk_shift;

	return (VamanaNode *) (codes->chunks[chunk] +
						   (slot - (chunk << codes->chunk_shift)) * codes->stride);
}

VAMANA_INLINE uint64_t
vamana_coded_digest(const VamanaNode *row)
{
	return (uint64_t) row->next << 32 | row->version;
}

/* Exact points, as they are sent. */
typedef struct VamanaPoints
{
	float *values;
	uint32_t stride; /* the floats of a point and of its row's filter bytes */
} VamanaPoints;

VAMANA_INLINE float *
vamana_point(const VamanaPoints *points, size_t place)
{
	return points->values + place * points->stride;
}

/* A point as words, which is how a bit string and filter bytes must be read. */
VAMANA_INLINE const uint32_t *
vamana_point_words(const VamanaPoints *points, size_t place)
{
	return (const uint32_t *) vamana_point(points, place);
}

/* Each row of the working copy is padded to a multiple of this many bytes. */
#define VAMANA_ROW_UNIT 64

/* The element type of a sketch, which only searches can read: see steps/working.h. */
#define VAMANA_WORKING_NIBBLE (VAMANA_WORKING_FLOAT + 1)

/*
 * The *working copy*: the vertices as bytes, halves or floats, between which the build measures all
 * its distances.
 */
typedef struct VamanaWorking
{
	uint8_t *rows;	 /* [vertices][stride], padded with zeros */
	uint32_t *norms; /* squared: the bits of a float for halves, or else a whole number */
	uint32_t stride;
	uint32_t type; /* a VamanaWorkingType */
} VamanaWorking;

VAMANA_INLINE uint8_t *
vamana_working_row(const VamanaWorking *working, uint32_t node)
{
	return working->rows + (size_t) node * working->stride;
}

/* Round a float to IEEE half precision.  The value must lie within a half's range. */
VAMANA_INLINE uint16_t
vamana_to_half(float value)
{
	uint32_t bits = vamana_float_bits(value * 0x1p-112F);

	return (uint16_t) ((bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) + 0x1000) >> 13);
}

VAMANA_INLINE float
vamana_from_half(uint32_t half)
{
	return vamana_bits_float((half & 0x8000) << 16 | (half & 0x7FFF) << 13) * 0x1p112F;
}

/* The edges of one level: [count][degree], each list filled up with VAMANA_NONE. */
typedef struct VamanaAdjacency
{
	uint32_t *edges;
	uint32_t count;
	uint32_t degree;
} VamanaAdjacency;

VAMANA_INLINE uint32_t *
vamana_edges(const VamanaAdjacency *graph, uint32_t node)
{
	return graph->edges + (size_t) node * graph->degree;
}

VAMANA_INLINE uint32_t
vamana_edge_count(const VamanaAdjacency *graph, uint32_t node)
{
	const uint32_t *edges = vamana_edges(graph, node);
	uint32_t count = graph->degree;

	while (count > 0 && edges[count - 1] == VAMANA_NONE)
		count--;
	return count;
}

/*
 * A *mention* is a node's number, doubled, plus VAMANA_FRESH while there is work left to do on it.
 * A *key* is a squared distance above a mention, so keys sort by distance and then by node.
 */
#define VAMANA_FRESH 1U
#define VAMANA_NO_KEY UINT64_MAX
#define VAMANA_MAX_ROWS (INT32_MAX - 1024U)

VAMANA_INLINE uint64_t
vamana_key(float distance, uint32_t node)
{
	return (uint64_t) vamana_float_bits(distance) << 32 | node * 2 | VAMANA_FRESH;
}

VAMANA_INLINE uint32_t
vamana_key_node(uint64_t key)
{
	return (uint32_t) key / 2;
}

VAMANA_INLINE float
vamana_key_distance(uint64_t key)
{
	return vamana_bits_float((uint32_t) (key >> 32));
}

/*
 * Each node has an *inbox*: the keys of its nearest known neighbours, to which any thread may offer
 * more.  A hash of the offered node chooses one of several sorted buckets, each a cache line, and a
 * bucket keeps the least keys that it was ever offered.  So an inbox needs no lock, and its
 * contents do not depend on the order of the offers.
 */
#define VAMANA_BUCKETS 8
#define VAMANA_BUCKET_KEYS 8
#define VAMANA_INBOX_KEYS 64

VAMANA_INLINE uint64_t *
vamana_inbox(uint64_t *inboxes, uint32_t node)
{
	return inboxes + (size_t) node * VAMANA_INBOX_KEYS;
}

/* The bucket of node's inbox in which a key for `other` belongs. */
VAMANA_INLINE uint64_t *
vamana_bucket(uint64_t *inboxes, uint32_t node, uint32_t other)
{
	size_t hash = other * 0x9E3779B1U / (UINT32_MAX / VAMANA_BUCKETS + 1);

	return vamana_inbox(inboxes, node) + hash * VAMANA_BUCKET_KEYS;
}

VAMANA_INLINE void
vamana_offer_to_bucket(uint64_t *bucket, uint64_t key)
{
	uint32_t place = 0;
	bool known = false;

	/* A bucket is sorted and its keys only decrease, so skipping those seen to be less is safe. */
	for (uint32_t i = 0; i < VAMANA_BUCKET_KEYS; i += 2)
	{
		uint64_t held[2];

		vamana_load_pair(&bucket[i], held);
		known |= (held[0] / 2 == key / 2) | (held[1] / 2 == key / 2);
		place += (held[0] < key) + (held[1] < key);
	}
	for (; !known && place < VAMANA_BUCKET_KEYS; place++)
	{
		uint64_t held = vamana_atomic_min64(&bucket[place], key);

		known = held == VAMANA_NO_KEY || held / 2 == key / 2;
		key = VAMANA_MAX(held, key);
	}
}

VAMANA_INLINE void
vamana_offer(uint64_t *inboxes, uint32_t node, uint64_t key)
{
	vamana_offer_to_bucket(vamana_bucket(inboxes, node, vamana_key_node(key)), key);
}

/* The first place in sorted keys[0, count) whose key is not less than key. */
VAMANA_INLINE uint32_t
vamana_lower_bound(const uint64_t *keys, uint32_t count, uint64_t key)
{
	uint32_t low = 0;

	while (low < count)
	{
		uint32_t middle = (low + count) / 2;

		if (keys[middle] < key)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

#endif
