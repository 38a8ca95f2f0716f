/*
 * The protocol of a build.  docs/internals/engine.md gives the order of the messages.
 *
 * Each participant has a *connection* to the engine: a socket, and a *ring* of slots in a region of
 * its own.  A slot is the engine's from a request until the reply to it, and the replies on a
 * connection come in the order of the requests.
 */
#ifndef VAMANA_WIRE_BUILD_H
#define VAMANA_WIRE_BUILD_H

#include "wire/message.h"
#include "wire/plan.h"

/* The descriptors of a build's engine, after its parent's socket. */
#define VAMANA_BUILD_SCRATCH (VAMANA_PARENT_SOCKET + 1)
#define VAMANA_BUILD_LISTENER (VAMANA_PARENT_SOCKET + 2)

/*
 * A slot is small enough to stay in cache and pin quickly, and large enough to copy at full speed.
 */
#define VAMANA_SLOT_BYTES ((size_t) 2 << 20)
#define VAMANA_RING_SLOTS 4
#define VAMANA_RING_BYTES (VAMANA_RING_SLOTS * VAMANA_SLOT_BYTES)

/* The most connections over a whole build, the parent's included. */
#define VAMANA_MAX_CONNECTIONS 64

typedef enum VamanaBuildMessage
{
	/* From the parent */
	VAMANA_BUILD_OPEN = 1, /* a VamanaBuildOpen */
	VAMANA_BUILD_RUN,	   /* no body */

	/* From any participant */
	VAMANA_BUILD_ATTACH,  /* no body, but the ring's descriptor; it has no reply */
	VAMANA_BUILD_ROWS,	  /* a VamanaRingBatch: take the rows in this slot */
	VAMANA_BUILD_CENTRES, /* a VamanaRingBatch: write these centres there */
	VAMANA_BUILD_NODES,	  /* a VamanaRingBatch: write these records there */

	/* From the engine */
	VAMANA_BUILD_OPENED,   /* a VamanaBuildOpened */
	VAMANA_BUILD_PROGRESS, /* a VamanaBuildProgress; any number answer RUN */
	VAMANA_BUILD_BUILT,	   /* a VamanaBuildSummary, which ends them */
	VAMANA_BUILD_DONE,	   /* the VamanaRingBatch that was asked for */

	/* From any participant, each with a VamanaRingBatch */
	VAMANA_BUILD_SAMPLE, /* take this slot's points as the sample; `first` is the least rows to come
						  */
	VAMANA_BUILD_WANTED, /* write the tags of these wanted rows there */
	VAMANA_BUILD_POINTS	 /* take those rows' points */
} VamanaBuildMessage;

typedef struct VamanaBuildOpen
{
	VamanaBuildPlan plan;
	int64_t scratch_limit;	/* bytes, or negative for none */
	uint64_t may_fall_back; /* to the CPU, if the GPU cannot be opened */
} VamanaBuildOpen;

typedef struct VamanaBuildOpened
{
	VamanaFault fell_back; /* why, or VAMANA_OK if the device is the one in the plan */
	uint32_t most_rows;	   /* all different, that the scratch file has room for */
} VamanaBuildOpened;

typedef struct VamanaBuildProgress
{
	uint32_t phase; /* a VamanaPhase */
	float fraction;
} VamanaBuildProgress;

typedef struct VamanaRingBatch
{
	uint32_t slot;
	uint32_t first; /* 0 for rows */
	uint32_t count;
} VamanaRingBatch;

static inline char *
vamana_ring_slot(char *ring, uint32_t slot)
{
	return ring + slot * VAMANA_SLOT_BYTES;
}

/* A slot of rows has their floats at its start, and their tags at its end. */
static inline uint32_t
vamana_slot_rows(const VamanaLayout *layout)
{
	return VAMANA_SLOT_BYTES / (vamana_row_floats(layout) * sizeof(float) + sizeof(VamanaRowTag));
}

static inline VamanaRowTag *
vamana_slot_tags(const VamanaLayout *layout, char *slot)
{
	return (VamanaRowTag *) (slot + VAMANA_SLOT_BYTES) - vamana_slot_rows(layout);
}

#endif
