/*
 * The rerank service's protocol.  docs/internals/service.md describes it.
 *
 *     worker  -> engine   START, with the listening socket at VAMANA_SERVICE_LISTENER
 *     engine  -> worker   READY, or a fault; later a fault if it cannot go on
 *     backend -> engine   HELLO, with its request buffer; then REQUESTs or steps, one at a time
 *     engine  -> backend  a REPLY to each, or a fault
 */
#ifndef VAMANA_WIRE_SERVICE_H
#define VAMANA_WIRE_SERVICE_H

#include "core/packed.h"
#include "core/resident.h"
#include "wire/message.h"

#define VAMANA_SERVICE_LISTENER (VAMANA_PARENT_SOCKET + 1)

#define VAMANA_REQUEST_ROWS 1024
#define VAMANA_REQUEST_BUFFER_FLOATS (1 << 18)

typedef enum VamanaServiceMessage
{
	VAMANA_SERVICE_START = 1,
	VAMANA_SERVICE_READY,
	VAMANA_SERVICE_HELLO,
	VAMANA_SERVICE_REQUEST,
	VAMANA_SERVICE_REPLY,
	VAMANA_SERVICE_KNN,
	VAMANA_SERVICE_GRAPH, /* see graph.h */
	VAMANA_SERVICE_NEAREST
} VamanaServiceMessage;

/* The body of HELLO.  It is kept in the cluster's shared memory, so no other process knows it. */
typedef struct VamanaSecret
{
	uint64_t words[2];
} VamanaSecret;

typedef struct VamanaServiceStart
{
	VamanaSecret secret;
	uint64_t memory_limit; /* bytes of what is resident; 0 is half of what is free */
	uint32_t device;	   /* a VamanaDeviceKind */
	uint32_t gpu_id;
} VamanaServiceStart;

typedef struct VamanaServiceReady
{
	char device[64];
	uint64_t memory_limit;
} VamanaServiceReady;

/* Names one build of one index.  It has no padding, so keys compare as bytes. */
typedef struct VamanaIndexKey
{
	uint64_t build_id;
	uint64_t database_birth; /* tells apart two copies of a database that had one OID in turn */
	uint32_t database;
	uint32_t index;
	uint32_t file;
	uint32_t dims; /* floats, or the words of a bit string */
	uint32_t
		token_dims; /* not 0 under VAMANA_MAXSIM, where a row's "vector" is its packed tokens */
	uint32_t unused;
} VamanaIndexKey;

/* Within one build of an index, this always names the same vector. */
typedef struct VamanaVectorName
{
	uint32_t node;
	uint32_t version;
} VamanaVectorName;

/* The node of a vector that may not become resident. */
#define VAMANA_NAMELESS UINT32_MAX

/* The bits of VamanaRequest.flags. */
#define VAMANA_REQUEST_MEASURE 0x01 /* the request buffer has a query */
#define VAMANA_REQUEST_CARRIES 0x02 /* it has every row's vector; if not, they are looked up */
#define VAMANA_REQUEST_KEEP 0x04	/* the vectors that it has may become resident */
#define VAMANA_REQUEST_FORGET 0x08	/* first evict all of the index's vectors */

typedef struct VamanaRequest
{
	VamanaIndexKey key;
	uint32_t flags;
	uint32_t metric;
	uint32_t count;
	VamanaSumOrder sum_order;
} VamanaRequest;

/*
 * A connection has at most one exact k-NN search, which ends with it.  The comment on each step
 * says what the request's `count` is the number of.
 */
typedef enum VamanaKnnStep
{
	VAMANA_KNN_BEGIN = 1, /* the queries in all */
	VAMANA_KNN_PUT,		  /* queries from `first`, in the request buffer's vectors */
	VAMANA_KNN_NAME,	  /* rows in its row_list; those that are resident are added */
	VAMANA_KNN_CARRY,	  /* rows in its names, tags and vectors */
	VAMANA_KNN_GET		  /* queries from `first`, whose lists go into the request buffer */
} VamanaKnnStep;

typedef struct VamanaKnnRequest
{
	VamanaRequest about; /* only a step that carries has flags */
	uint32_t step;
	uint32_t first;
	uint32_t width;
	uint32_t unused;
} VamanaKnnRequest;

#define VAMANA_NEAREST_ROWS 65536
#define VAMANA_NEAREST_QUERY_BYTES (256 << 10)

/* Under MaxSim: bound all of these rows that are resident, and give the `width` least bounds. */
typedef struct VamanaNearestRequest
{
	VamanaRequest about; /* it has no flags */
	uint32_t width;
	uint32_t unused;
} VamanaNearestRequest;

typedef struct VamanaNearestRows
{
	char query[VAMANA_NEAREST_QUERY_BYTES]; /* packed tokens */
	VamanaVectorName names[VAMANA_NEAREST_ROWS];
	uint8_t missing[VAMANA_NEAREST_ROWS]; /* set by the engine, where it has no bound */
} VamanaNearestRows;

/* Since the engine started. */
typedef struct VamanaServiceTotals
{
	uint64_t launches;
	uint64_t resident_vectors;
	uint64_t resident_bytes; /* taken from the device */
	uint64_t evicted_vectors;
} VamanaServiceTotals;

typedef struct VamanaReply
{
	VamanaServiceTotals totals;
	uint64_t resident;	   /* vectors of this index */
	uint64_t capacity;	   /* how many of them the limit allows, beside its graph */
	uint64_t vector_bytes; /* of each; for packed tokens the mean so far, or else the most */
	uint64_t is_refused;   /* the step was not taken: for a k-NN search, the device has no memory */
	VamanaGraphStamp graph; /* only after a step for a graph */
	uint32_t measured;
	uint32_t missing;
} VamanaReply;

typedef struct VamanaRowList
{
	VamanaVectorName names[VAMANA_KNN_ROWS];
	uint64_t tags[VAMANA_KNN_ROWS];
	uint8_t missing[VAMANA_KNN_ROWS]; /* set by the engine */
} VamanaRowList;

#define VAMANA_REQUEST_BUFFER_ENTRIES \
	(VAMANA_REQUEST_BUFFER_FLOATS * sizeof(float) / sizeof(VamanaFound))

/*
 * The memory that one backend shares with the engine.  The backend leaves it alone from a request
 * until its reply, and never uses it again if it gives up waiting.
 *
 * Packed tokens lie end to end in `vectors`: first the query's, if there is one, and then the
 * rows'. The distances of such rows are only lower bounds.
 */
typedef struct VamanaRequestBuffer
{
	VamanaVectorName names[VAMANA_REQUEST_ROWS];
	uint64_t tags[VAMANA_REQUEST_ROWS];
	float query[VAMANA_MAX_DIMS];
	union
	{
		float vectors[VAMANA_REQUEST_BUFFER_FLOATS]; /* [count][dims] */
		VamanaRowList row_list;
		VamanaNearestRows nearest;
		VamanaGraphPage pages[VAMANA_GRAPH_STEP_PAGES];
		VamanaFound lists[VAMANA_REQUEST_BUFFER_ENTRIES]; /* [count][width] */
	};

	/* Rows are given by their place in the request.  One with no finite distance is in neither. */
	uint32_t measured[VAMANA_REQUEST_ROWS]; /* in stable order of their distances */
	double distances[VAMANA_REQUEST_ROWS];	/* in the same order */
	uint32_t missing[VAMANA_REQUEST_ROWS];	/* not resident */
} VamanaRequestBuffer;

/* The most rows of a request that carries their vectors. */
static inline uint32_t
vamana_request_buffer_capacity(uint32_t dims)
{
	uint32_t rows = VAMANA_REQUEST_BUFFER_FLOATS / dims;

	return rows < VAMANA_REQUEST_ROWS ? rows : VAMANA_REQUEST_ROWS;
}

#define VAMANA_REQUEST_BUFFER_BYTES (VAMANA_REQUEST_BUFFER_FLOATS * sizeof(float))

/* The size of this many packed tokens, or 0 unless they may be packed and would fit in `room`. */
static inline size_t
vamana_request_packed_bytes(uint32_t count, uint32_t dims, size_t room)
{
	size_t bytes = vamana_packed_bytes(count, dims);

	return count >= 1 && count <= VAMANA_MAX_PACKED_TOKENS && bytes <= room ? bytes : 0;
}

/* A reply's part of the request buffer, copied to where the engine cannot change it. */
typedef struct VamanaAnswer
{
	VamanaReply reply;
	uint32_t measured[VAMANA_REQUEST_ROWS];
	double distances[VAMANA_REQUEST_ROWS];
	uint32_t missing[VAMANA_REQUEST_ROWS];
} VamanaAnswer;

typedef struct VamanaNearestAnswer
{
	VamanaAnswer best; /* but for its `missing` */
	uint8_t missing[VAMANA_NEAREST_ROWS];
} VamanaNearestAnswer;

extern bool vamana_request_check(const VamanaRequest *request, VamanaFault *fault);
extern bool vamana_nearest_check(const VamanaNearestRequest *request, VamanaFault *fault);

/* begun is the request that began the connection's exact k-NN search, or zeros. */
extern bool vamana_knn_check(const VamanaKnnRequest *request, const VamanaKnnRequest *begun,
							 VamanaFault *fault);

/* Copy a list out of the request buffer.  Fails unless it is in order, with tags in range. */
extern bool vamana_list_read(VamanaFound *list, const VamanaRequestBuffer *request_buffer,
							 uint32_t number, uint32_t width, VamanaFault *fault);

/*
 * Complete an answer whose reply has come.  Fails unless it names only the request's rows, none
 * twice, with finite distances in order.
 */
extern bool vamana_answer_read(VamanaAnswer *answer, const VamanaRequest *request,
							   const VamanaRequestBuffer *request_buffer, VamanaFault *fault);

/* Likewise.  It also fails if the answer is short of its width, and leaves out a row. */
extern bool vamana_nearest_read(VamanaNearestAnswer *answer, const VamanaNearestRequest *request,
								const VamanaRequestBuffer *request_buffer, VamanaFault *fault);

#endif
