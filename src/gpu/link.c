#include "postgres.h"

#include <time.h>
#include <unistd.h>

#include "portability/instr_time.h"

#include "gpu/link.h"
#include "gpu/settings.h"

/* How often a waiting process takes the engine's pulse. */
#define PULSE_MS 100

/* A thread that waits for a hung kernel spins, so on a GPU being busy excuses only so much. */
#define BUSY_TIMEOUTS 10

void
vamana_link_init(VamanaLink *link, const VamanaContact *engine, int socket)
{
	*link = (VamanaLink){.engine = engine, .channel.socket = socket};
	link->channel.wait_event = vamana_wait_event("VamanaGpuBuild");
}

void
vamana_link_close(VamanaLink *link)
{
	vamana_region_release(&link->ring);
}

/* A link has so few messages in flight that an engine which reads them is never waited for. */
static bool
send_at_once(VamanaLink *link, VamanaBuildMessage type, const void *body, size_t size, int fd)
{
	VamanaTransfer transfer =
		vamana_message_send(link->channel.socket, type, body, size, fd, &link->fault);

	if (transfer == VAMANA_TRANSFER_AGAIN)
		return vamana_fail(&link->fault, VAMANA_BAD_MESSAGE,
						   "The engine answered requests that it had not read.");
	return transfer == VAMANA_TRANSFER_DONE;
}

bool
vamana_link_send(VamanaLink *link, VamanaBuildMessage type, const void *body, size_t size)
{
	return send_at_once(link, type, body, size, VAMANA_NO_FD);
}

bool
vamana_link_attach(VamanaLink *link)
{
	int fd;
	bool sent;

	if (!vamana_region_create(&link->ring, VAMANA_RING_BYTES, &fd, &link->fault))
		return false;
	sent = send_at_once(link, VAMANA_BUILD_ATTACH, NULL, 0, fd);
	close(fd);
	return sent;
}

/*
 * The engine's pulse is its CPU time: unlike a heartbeat that it would send, that stops when its
 * work does, and goes on through a long step.  Where it cannot be read, the engine is believed.
 */
static bool
has_worked_since(pid_t pid, struct timespec *used)
{
	struct timespec before = *used;
	clockid_t clock;

	return clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, used) != 0 ||
		   used->tv_sec != before.tv_sec || used->tv_nsec != before.tv_nsec;
}

/* Counts pulses and not the clock, so that a pause of the whole host is not held against it. */
static bool
receive_while_working(VamanaLink *link, VamanaMessage *message)
{
	int64 limit = vamana_build_stall_timeout > 0 ? vamana_build_stall_timeout : PG_INT64_MAX;
	struct timespec used = {0};
	int64 idle = 0;

	for (int64 silent = PULSE_MS;; silent += PULSE_MS)
	{
		VamanaTransfer transfer =
			vamana_channel_receive(&link->channel, message, PULSE_MS, &link->fault);

		if (transfer != VAMANA_TRANSFER_AGAIN)
			return transfer == VAMANA_TRANSFER_DONE;

		idle = has_worked_since(link->engine->pid, &used) ? 0 : idle + PULSE_MS;
		if (idle >= limit)
			return vamana_fail(&link->fault, VAMANA_ENGINE_STALLED,
							   "The engine did no work for %.1f s.", (double) idle / 1000);
		if (link->engine->on_gpu && silent / BUSY_TIMEOUTS >= limit)
			return vamana_fail(&link->fault, VAMANA_ENGINE_STALLED,
							   "The GPU made no progress for %.1f s.", (double) silent / 1000);
	}
}

bool
vamana_link_receive(VamanaLink *link, VamanaMessage *message)
{
	instr_time start;
	instr_time waited;
	bool received;

	INSTR_TIME_SET_CURRENT(start);
	received = receive_while_working(link, message);
	INSTR_TIME_SET_CURRENT(waited);
	INSTR_TIME_SUBTRACT(waited, start);
	link->seconds_waited += INSTR_TIME_GET_DOUBLE(waited);
	return received;
}

bool
vamana_link_request(VamanaLink *link, VamanaBuildMessage type, uint32 first, uint32 count)
{
	uint32 slot = link->requests % VAMANA_RING_SLOTS;

	Assert(vamana_link_pending(link) < VAMANA_RING_SLOTS);
	link->asked[slot] = (VamanaBatch){slot, first, count};
	link->requests++;
	return vamana_link_send(link, type, &link->asked[slot], sizeof(VamanaBatch));
}

bool
vamana_link_await(VamanaLink *link, VamanaBatch *batch)
{
	const VamanaBatch *asked = &link->asked[link->replies % VAMANA_RING_SLOTS];
	VamanaMessage message;

	Assert(vamana_link_pending(link) > 0);
	if (!vamana_link_receive(link, &message) ||
		!vamana_message_unpack(&message, VAMANA_BUILD_DONE, batch, sizeof(*batch), &link->fault))
		return false;
	link->replies++;
	return memcmp(batch, asked, sizeof(*batch)) == 0 ||
		   vamana_fail(&link->fault, VAMANA_BAD_MESSAGE,
					   "The engine answered a request that was not made.");
}
