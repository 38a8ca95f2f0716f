/*
 * One process's link to a build's engine: see wire/build.h.
 *
 * A function that returns false has filled in the link's fault, and only closing may follow.  Those
 * that wait may raise a cancel.
 */
#ifndef VAMANA_GPU_LINK_H
#define VAMANA_GPU_LINK_H

#include "gpu/channel.h"
#include "wire/build.h"
#include "wire/region.h"
#include "wire/socket.h"

/* What a process must know of an engine to link to it.  Holds no pointer. */
typedef struct VamanaContact
{
	VamanaAddress address;
	pid_t pid;
	bool on_gpu;
} VamanaContact;

typedef struct VamanaLink
{
	const VamanaContact *engine;
	VamanaChannel channel;
	VamanaRegion ring;
	uint64 requests;
	uint64 replies;
	VamanaBatch asked[VAMANA_RING_SLOTS];
	double seconds_waited;
	VamanaFault fault;
} VamanaLink;

/* The socket stays the caller's. */
extern void vamana_link_init(VamanaLink *link, const VamanaContact *engine, int socket);

/* Make the ring, and share it with the engine. */
extern bool vamana_link_attach(VamanaLink *link);

extern void vamana_link_close(VamanaLink *link);

extern bool vamana_link_send(VamanaLink *link, VamanaBuildMessage type, const void *body,
							 size_t size);

/* Wait for a message, for as long as the engine shows signs of working. */
extern bool vamana_link_receive(VamanaLink *link, VamanaMessage *message);

/* Ask for a batch in the next slot, which must be free. */
extern bool vamana_link_request(VamanaLink *link, VamanaBuildMessage type, uint32 first,
								uint32 count);

/* Wait for the oldest request.  Its slot is the caller's until the ring comes round to it. */
extern bool vamana_link_await(VamanaLink *link, VamanaBatch *batch);

static inline uint32
vamana_link_pending(const VamanaLink *link)
{
	return link->requests - link->replies;
}

static inline char *
vamana_link_next_slot(const VamanaLink *link)
{
	return vamana_ring_slot(link->ring.base, link->requests % VAMANA_RING_SLOTS);
}

#endif
