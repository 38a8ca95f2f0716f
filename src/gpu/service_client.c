/*
 * A backend's connection to the rerank service.
 *
 * It is kept from one query to the next.  A cancel may leave a request unanswered, and the engine
 * may still write to its desk, so the next request then starts over with a new connection and desk.
 */
#include "postgres.h"

#include <unistd.h>

#include "portability/instr_time.h"
#include "storage/fd.h"

#include "gpu/channel.h"
#include "gpu/service.h"
#include "gpu/settings.h"
#include "wire/region.h"

/* How long to poll for a reply before sleeping.  Enough for an engine that was itself asleep. */
#define POLL_MICROSECONDS 300

/* A sleep is cut into these, each of which is put down to the engine. */
#define NAP_MS 20

static struct
{
	uint32 run; /* 0 if there is no connection */
	bool is_unanswered;
	VamanaChannel channel;
	VamanaRegion desk;
} connection;

static void
disconnect(void)
{
	if (connection.run == 0)
		return;
	close(connection.channel.socket);
	ReleaseExternalFD();
	vamana_region_release(&connection.desk);
	connection.run = 0;
	connection.is_unanswered = false;
}

/* A new socket has room for its first message, so this never waits. */
static bool
say_hello(const VamanaSecret *secret, VamanaFault *fault)
{
	VamanaTransfer transfer;
	int fd;

	if (!vamana_region_create(&connection.desk, sizeof(VamanaDesk), &fd, fault))
		return false;
	transfer = vamana_message_send(connection.channel.socket, VAMANA_SERVICE_HELLO, secret,
								   sizeof(*secret), fd, fault);
	close(fd);
	if (transfer == VAMANA_TRANSFER_AGAIN)
		vamana_fail_errno(fault, "greet the engine");
	return transfer == VAMANA_TRANSFER_DONE;
}

static bool
reconnect(VamanaFault *fault)
{
	VamanaServiceRun run = vamana_service_run();

	disconnect();
	if (run.phase != VAMANA_SERVICE_RUNNING)
		return vamana_fail(fault, VAMANA_ENGINE_LOST, "The service has stopped.");
	if (!connection.channel.wait_event)
		connection.channel.wait_event = vamana_wait_event("VamanaGpuRerank");
	if (!AcquireExternalFD())
		return vamana_fail_errno(fault, "connect to the engine");

	connection.channel.socket = vamana_socket_connect(&run.address, fault);
	if (connection.channel.socket == VAMANA_NO_FD)
	{
		/* No one listens, and the worker has yet to notice. */
		if (errno == ECONNREFUSED)
			vamana_service_stop(run.number, fault);
		ReleaseExternalFD();
		return false;
	}
	connection.run = run.number;
	if (say_hello(&run.start.secret, fault))
		return true;
	disconnect();
	return false;
}

static void
lay_out(const VamanaQuestion *question, VamanaDesk *desk)
{
	const VamanaRequest *request = &question->request;
	Size vector_bytes = request->key.dims * sizeof(float);

	memcpy(desk->names, question->names, request->count * sizeof(*desk->names));
	if (request->flags & VAMANA_REQUEST_MEASURE)
		memcpy(desk->query, question->query, vector_bytes);
	if (request->flags & VAMANA_REQUEST_CARRIES)
		memcpy(desk->vectors, question->vectors, request->count * vector_bytes);
}

static VamanaTransfer
poll_for_reply(VamanaMessage *message, VamanaFault *fault)
{
	instr_time start;
	instr_time waited;

	INSTR_TIME_SET_CURRENT(start);
	do
	{
		VamanaTransfer transfer =
			vamana_message_receive(connection.channel.socket, message, false, fault);

		if (transfer != VAMANA_TRANSFER_AGAIN)
			return transfer;
		INSTR_TIME_SET_CURRENT(waited);
		INSTR_TIME_SUBTRACT(waited, start);
	} while (INSTR_TIME_GET_MICROSEC(waited) < POLL_MICROSECONDS);
	return VAMANA_TRANSFER_AGAIN;
}

static VamanaTransfer
await_reply(VamanaMessage *message, VamanaFault *fault)
{
	VamanaTransfer transfer = poll_for_reply(message, fault);

	for (int64 waited = 0; transfer == VAMANA_TRANSFER_AGAIN && waited < vamana_service_timeout;)
	{
		transfer = vamana_channel_receive(&connection.channel, message, NAP_MS, fault);
		if (transfer == VAMANA_TRANSFER_AGAIN)
		{
			int64 silent_ms = vamana_service_note_silence(connection.run, NAP_MS);

			waited = Max(waited + NAP_MS, silent_ms);
		}
	}
	return transfer;
}

static bool
exchange(const VamanaQuestion *question, VamanaAnswer *answer, VamanaFault *fault)
{
	const VamanaRequest *request = &question->request;
	VamanaDesk *desk = (VamanaDesk *) connection.desk.base;
	VamanaMessage message;

	lay_out(question, desk);
	return vamana_channel_send(&connection.channel, VAMANA_SERVICE_REQUEST, request,
							   sizeof(*request), VAMANA_NO_FD, vamana_service_timeout,
							   fault) == VAMANA_TRANSFER_DONE &&
		   await_reply(&message, fault) == VAMANA_TRANSFER_DONE &&
		   vamana_message_unpack(&message, VAMANA_SERVICE_REPLY, &answer->reply,
								 sizeof(answer->reply), fault) &&
		   vamana_answer_read(answer, request, desk, fault);
}

bool
vamana_service_ask(const VamanaQuestion *question, VamanaAnswer *answer, VamanaFault *fault)
{
	bool is_connected = connection.run != 0 && connection.run == vamana_service_running() &&
						!connection.is_unanswered;

	if (!vamana_request_check(&question->request, fault) || (!is_connected && !reconnect(fault)))
		return false;

	connection.is_unanswered = true;
	if (!exchange(question, answer, fault))
	{
		vamana_service_stop(connection.run, fault);
		disconnect();
		return false;
	}
	connection.is_unanswered = false;

	vamana_service_note_reply(connection.run, &answer->reply.totals);
	vamana_service_count(VAMANA_COUNT_REQUESTS, 1);
	if (question->request.flags & VAMANA_REQUEST_CARRIES)
		vamana_service_count(VAMANA_COUNT_SENT_VECTORS, question->request.count);
	return true;
}
