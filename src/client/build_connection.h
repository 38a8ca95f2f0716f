/*
 * One process's connection to a build's engine: see wire/build.h.
 *
 * A function that returns false has filled in the connection's fault, and only closing may follow.
 * Those that wait may raise a cancel.
 */
#ifndef VAMANA_CLIENT_BUILD_CONNECTION_H
#define VAMANA_CLIENT_BUILD_CONNECTION_H

#include "client/channel.h"
#include "wire/build.h"
#include "wire/region.h"
#include "wire/socket.h"

/* What a process needs to connect to an engine.  It holds no pointer, so workers can share it. */
typedef struct VamanaContact
{
	VamanaAddress address;
	pid_t pid;
	bool on_gpu;
} VamanaContact;

typedef struct VamanaBuildConnection
{
	const VamanaContact *engine;
	VamanaChannel channel;
	VamanaRegion ring;
	uint64 requests;
	uint64 replies;
	VamanaRingBatch asked[VAMANA_RING_SLOTS];
	void (*poll)(void); /* if set, this is called now and then during a wait */
	double seconds_waited;
	VamanaFault fault;
} VamanaBuildConnection;

/* Begin a connection on a socket, which stays the caller's to close. */
extern void vamana_connection_init(VamanaBuildConnection *connection, const VamanaContact *engine,
								   int socket);

/* Make the ring, and share it with the engine. */
extern bool vamana_connection_attach(VamanaBuildConnection *connection);

extern void vamana_connection_close(VamanaBuildConnection *connection);

extern bool vamana_connection_send(VamanaBuildConnection *connection, VamanaBuildMessage type,
								   const void *body, size_t size);

/* Wait for a message, for as long as the engine shows signs of working. */
extern bool vamana_connection_receive(VamanaBuildConnection *connection, VamanaMessage *message);

/* Ask for a batch in the next slot, which must be free. */
extern bool vamana_connection_request(VamanaBuildConnection *connection, VamanaBuildMessage type,
									  uint32 first, uint32 count);

/* Wait for the reply to the oldest request, whose slot is the caller's until it is used again. */
extern bool vamana_connection_await(VamanaBuildConnection *connection, VamanaRingBatch *batch);

/* Writes a row's point, if it still has one.  Returns false for a row that was never sent. */
typedef bool VamanaPointReader(void *context, uint64 row, float *point);

/* Send the points of up to a slot of the rows that the engine wants.  No request may be pending. */
extern bool vamana_connection_give(VamanaBuildConnection *connection, const VamanaLayout *layout,
								   uint32 first, uint32 count, VamanaPointReader *read,
								   void *context);

static inline uint32
vamana_connection_pending(const VamanaBuildConnection *connection)
{
	return connection->requests - connection->replies;
}

static inline char *
vamana_connection_next_slot(const VamanaBuildConnection *connection)
{
	return vamana_ring_slot(connection->ring.base, connection->requests % VAMANA_RING_SLOTS);
}

#endif
