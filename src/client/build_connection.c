/*
 * A build's requests to its engine, and the wait for replies, which notices a stalled engine.
 */
#include "postgres.h"

#include <time.h>
#include <unistd.h>

#include "miscadmin.h"
#include "portability/instr_time.h"

#include "client/build_connection.h"
#include "client/settings.h"

/* How often a waiting process checks that the engine is using CPU time. */
#define CHECK_MS 100

/*
 * A thread that waits for a hung kernel spins, and so uses CPU time.  On a GPU, even a busy engine
 * must therefore send a message within this many times build_stall_timeout.
 */
#define BUSY_TIMEOUTS 10

void
vamana_connection_init(VamanaBuildConnection *connection, const VamanaContact *engine, int socket)
{
	*connection = (VamanaBuildConnection){.engine = engine, .channel.socket = socket};
	connection->channel.wait_event = vamana_wait_event("VamanaGpuBuild");
}

void
vamana_connection_close(VamanaBuildConnection *connection)
{
	vamana_region_release(&connection->ring);
}

/* Send without waiting.  So few messages are in flight that a sound engine's socket has room. */
static bool
send_at_once(VamanaBuildConnection *connection, VamanaBuildMessage type, const void *body,
			 size_t size, int fd)
{
	VamanaTransfer transfer =
		vamana_message_send(connection->channel.socket, type, body, size, fd, &connection->fault);

	if (transfer == VAMANA_TRANSFER_AGAIN)
		return vamana_fail(&connection->fault, VAMANA_BAD_MESSAGE,
						   "The engine answered requests that it had not read.");
	return transfer == VAMANA_TRANSFER_DONE;
}

bool
vamana_connection_send(VamanaBuildConnection *connection, VamanaBuildMessage type, const void *body,
					   size_t size)
{
	return send_at_once(connection, type, body, size, VAMANA_NO_FD);
}

bool
vamana_connection_attach(VamanaBuildConnection *connection)
{
	int fd;
	bool sent;

	if (!vamana_region_create(&connection->ring, VAMANA_RING_BYTES, &fd, &connection->fault))
		return false;
	sent = send_at_once(connection, VAMANA_BUILD_ATTACH, NULL, 0, fd);
	close(fd);
	return sent;
}

/*
 * Whether the engine has used CPU time since *used, which is updated.  Unlike a heartbeat, CPU time
 * stops when the work does, and goes on through a long step.  If it cannot be read, return true.
 */
static bool
has_worked_since(pid_t pid, struct timespec *used)
{
	struct timespec before = *used;
	clockid_t clock;

	return clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, used) != 0 ||
		   used->tv_sec != before.tv_sec || used->tv_nsec != before.tv_nsec;
}

/*
 * Wait for a message, unless the engine stalls.  Time is counted in checks and not by the clock, so
 * that a pause of the whole host is not taken for a stall.
 */
static bool
receive_while_working(VamanaBuildConnection *connection, VamanaMessage *message)
{
	int64 limit = vamana_build_stall_timeout > 0 ? vamana_build_stall_timeout : PG_INT64_MAX;
	struct timespec used = {0};
	int64 idle = 0;

	for (int64 silent = CHECK_MS;; silent += CHECK_MS)
	{
		VamanaTransfer transfer =
			vamana_channel_receive(&connection->channel, message, CHECK_MS, &connection->fault);

		if (transfer != VAMANA_TRANSFER_AGAIN)
			return transfer == VAMANA_TRANSFER_DONE;

		if (connection->poll)
			connection->poll();
		idle = has_worked_since(connection->engine->pid, &used) ? 0 : idle + CHECK_MS;
		if (idle >= limit)
			return vamana_fail(&connection->fault, VAMANA_ENGINE_STALLED,
							   "The engine did no work for %.1f s.", (double) idle / 1000);
		if (connection->engine->on_gpu && silent / BUSY_TIMEOUTS >= limit)
			return vamana_fail(&connection->fault, VAMANA_ENGINE_STALLED,
							   "The GPU made no progress for %.1f s.", (double) silent / 1000);
	}
}

bool
vamana_connection_receive(VamanaBuildConnection *connection, VamanaMessage *message)
{
	instr_time start;
	instr_time waited;
	bool received;

	INSTR_TIME_SET_CURRENT(start);
	received = receive_while_working(connection, message);
	INSTR_TIME_SET_CURRENT(waited);
	INSTR_TIME_SUBTRACT(waited, start);
	connection->seconds_waited += INSTR_TIME_GET_DOUBLE(waited);
	return received;
}

bool
vamana_connection_request(VamanaBuildConnection *connection, VamanaBuildMessage type, uint32 first,
						  uint32 count)
{
	uint32 slot = connection->requests % VAMANA_RING_SLOTS;

	Assert(vamana_connection_pending(connection) < VAMANA_RING_SLOTS);
	connection->asked[slot] = (VamanaRingBatch){slot, first, count};
	connection->requests++;
	return vamana_connection_send(connection, type, &connection->asked[slot],
								  sizeof(VamanaRingBatch));
}

bool
vamana_connection_await(VamanaBuildConnection *connection, VamanaRingBatch *batch)
{
	const VamanaRingBatch *asked = &connection->asked[connection->replies % VAMANA_RING_SLOTS];
	VamanaMessage message;

	Assert(vamana_connection_pending(connection) > 0);
	if (!vamana_connection_receive(connection, &message) ||
		!vamana_message_unpack(&message, VAMANA_BUILD_DONE, batch, sizeof(*batch),
							   &connection->fault))
		return false;
	connection->replies++;
	return memcmp(batch, asked, sizeof(*batch)) == 0 ||
		   vamana_fail(&connection->fault, VAMANA_BAD_MESSAGE,
					   "The engine answered a request that was not made.");
}

bool
vamana_connection_give(VamanaBuildConnection *connection, const VamanaLayout *layout, uint32 first,
					   uint32 count, VamanaPointReader *read, void *context)
{
	const VamanaRowTag *tags = vamana_slot_tags(layout, vamana_connection_next_slot(connection));
	VamanaRingBatch batch;
	float *point;

	if (!vamana_connection_request(connection, VAMANA_BUILD_WANTED, first, count) ||
		!vamana_connection_await(connection, &batch))
		return false;
	point = (float *) vamana_connection_next_slot(connection);
	for (uint32 i = 0; i < count; i++, point += vamana_row_floats(layout))
	{
		CHECK_FOR_INTERRUPTS();
		if (!read(context, tags[i].row, point))
			return vamana_fail(&connection->fault, VAMANA_BAD_MESSAGE,
							   "The engine wants a row that it was not sent.");
	}
	return vamana_connection_request(connection, VAMANA_BUILD_POINTS, first, count) &&
		   vamana_connection_await(connection, &batch);
}
