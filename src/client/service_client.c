/*
 * A backend's connection to the rerank service.
 *
 * The connection is kept from one query to the next.  A cancel may leave a request unanswered, and
 * the engine may still write to the request buffer, so the next request then opens a new connection
 * with a new buffer.
 */
#include "postgres.h"

#include <sched.h>
#include <unistd.h>

#include "portability/instr_time.h"
#include "storage/fd.h"

#include "client/channel.h"
#include "client/service.h"
#include "client/settings.h"
#include "wire/region.h"

/* How long to poll for a reply before sleeping.  Enough for an engine that was itself asleep. */
#define POLL_MICROSECONDS 300

/* A wait is cut into naps of this length, each of which is added to the engine's silence. */
#define NAP_MS 20

struct VamanaConnection
{
	uint32 run; /* 0 if there is no connection */
	bool is_unanswered;
	VamanaChannel channel;
	VamanaRegion buffer;
	VamanaMeanwhile meanwhile;
	MemoryContextCallback closer; /* closes a batch search's connection */
};

static void
disconnect(void *argument)
{
	VamanaConnection *connection = argument;

	if (connection->run == 0)
		return;
	close(connection->channel.socket);
	ReleaseExternalFD();
	vamana_region_release(&connection->buffer);
	connection->run = 0;
	connection->is_unanswered = false;
}

/* Send the secret and a new request buffer.  A new socket has room, so this never waits. */
static bool
say_hello(VamanaConnection *connection, const VamanaSecret *secret, VamanaFault *fault)
{
	VamanaTransfer transfer;
	int fd;

	if (!vamana_region_create(&connection->buffer, sizeof(VamanaRequestBuffer), &fd, fault))
		return false;
	transfer = vamana_message_send(connection->channel.socket, VAMANA_SERVICE_HELLO, secret,
								   sizeof(*secret), fd, fault);
	close(fd);
	if (transfer == VAMANA_TRANSFER_AGAIN)
		vamana_fail_errno(fault, "greet the engine");
	return transfer == VAMANA_TRANSFER_DONE;
}

static bool
reconnect(VamanaConnection *connection, VamanaFault *fault)
{
	VamanaServiceRun run = vamana_service_run();

	disconnect(connection);
	if (run.phase != VAMANA_SERVICE_RUNNING)
		return vamana_fail(fault, VAMANA_ENGINE_LOST, "The service has stopped.");
	if (!connection->channel.wait_event)
		connection->channel.wait_event = vamana_wait_event("VamanaGpuRerank");
	if (!AcquireExternalFD())
		return vamana_fail_errno(fault, "connect to the engine");

	connection->channel.socket = vamana_socket_connect(&run.address, fault);
	if (connection->channel.socket == VAMANA_NO_FD)
	{
		/* No one listens, and the worker has yet to notice. */
		if (errno == ECONNREFUSED)
			vamana_service_stop(run.number, fault);
		ReleaseExternalFD();
		return false;
	}
	connection->run = run.number;
	if (say_hello(connection, &run.start.secret, fault))
		return true;
	disconnect(connection);
	return false;
}

static void
lay_out(const VamanaQuestion *question, VamanaRequestBuffer *buffer)
{
	const VamanaRequest *request = &question->request;
	Size shared = vamana_question_shared_bytes(question);

	memcpy(buffer->names, question->names, request->count * sizeof(*buffer->names));
	if (shared > 0)
		memcpy(buffer->vectors, question->query, shared);
	else if (request->flags & VAMANA_REQUEST_MEASURE)
		memcpy(buffer->query, question->query, request->key.dims * sizeof(float));
	if (request->flags & VAMANA_REQUEST_CARRIES)
		memcpy((char *) buffer->vectors + shared, question->vectors, question->carried_bytes);
}

static VamanaTransfer
poll_for_reply(VamanaConnection *connection, VamanaMessage *message, VamanaFault *fault)
{
	instr_time start;
	instr_time waited;

	INSTR_TIME_SET_CURRENT(start);
	do
	{
		VamanaTransfer transfer =
			vamana_message_receive(connection->channel.socket, message, false, fault);

		if (transfer != VAMANA_TRANSFER_AGAIN)
			return transfer;

		/* The engine may be waiting for this very core. */
		sched_yield();
		INSTR_TIME_SET_CURRENT(waited);
		INSTR_TIME_SUBTRACT(waited, start);
	} while (INSTR_TIME_GET_MICROSEC(waited) < POLL_MICROSECONDS);
	return VAMANA_TRANSFER_AGAIN;
}

static VamanaTransfer
await_reply(VamanaConnection *connection, VamanaMessage *message, VamanaFault *fault)
{
	VamanaMeanwhile meanwhile = connection->meanwhile;
	VamanaTransfer transfer = VAMANA_TRANSFER_AGAIN;

	while (transfer == VAMANA_TRANSFER_AGAIN && meanwhile.work && meanwhile.work(meanwhile.context))
		transfer = vamana_message_receive(connection->channel.socket, message, false, fault);
	if (transfer == VAMANA_TRANSFER_AGAIN)
		transfer = poll_for_reply(connection, message, fault);
	for (int64 waited = 0; transfer == VAMANA_TRANSFER_AGAIN && waited < vamana_service_timeout;)
	{
		transfer = vamana_channel_receive(&connection->channel, message, NAP_MS, fault);
		if (transfer == VAMANA_TRANSFER_AGAIN)
		{
			int64 silent_ms = vamana_service_note_silence(connection->run, NAP_MS);

			waited = Max(waited + NAP_MS, silent_ms);
		}
	}
	return transfer;
}

VamanaRequestBuffer *
vamana_connection_request_buffer(const VamanaConnection *connection)
{
	return (VamanaRequestBuffer *) connection->buffer.base;
}

bool
vamana_connection_fail(VamanaConnection *connection, const VamanaFault *fault)
{
	vamana_service_stop(connection->run, fault);
	disconnect(connection);
	return false;
}

/* Send a message of `size` bytes that begins with a VamanaRequest, and wait for its reply. */
static bool
exchange(VamanaConnection *connection, VamanaServiceMessage type, const VamanaRequest *body,
		 Size size, VamanaReply *reply, VamanaFault *fault)
{
	VamanaMessage message;

	connection->is_unanswered = true;
	if (vamana_channel_send(&connection->channel, type, body, size, VAMANA_NO_FD,
							vamana_service_timeout, fault) != VAMANA_TRANSFER_DONE ||
		await_reply(connection, &message, fault) != VAMANA_TRANSFER_DONE ||
		!vamana_message_unpack(&message, VAMANA_SERVICE_REPLY, reply, sizeof(*reply), fault))
		return vamana_connection_fail(connection, fault);
	connection->is_unanswered = false;

	vamana_service_note_reply(connection->run, &reply->totals);
	vamana_service_count(VAMANA_COUNT_REQUESTS, 1);
	if (body->flags & VAMANA_REQUEST_CARRIES)
		vamana_service_count(VAMANA_COUNT_SENT_VECTORS, body->count);
	return true;
}

static VamanaConnection kept;

static bool
connect_kept(VamanaFault *fault)
{
	return (kept.run != 0 && kept.run == vamana_service_running() && !kept.is_unanswered) ||
		   reconnect(&kept, fault);
}

bool
vamana_service_ask(const VamanaQuestion *question, VamanaAnswer *answer, VamanaFault *fault)
{
	const VamanaRequest *request = &question->request;

	if (!vamana_request_check(request, fault) || !connect_kept(fault))
		return false;
	lay_out(question, vamana_connection_request_buffer(&kept));
	if (!exchange(&kept, VAMANA_SERVICE_REQUEST, request, sizeof(*request), &answer->reply, fault))
		return false;
	return vamana_answer_read(answer, request, vamana_connection_request_buffer(&kept), fault) ||
		   vamana_connection_fail(&kept, fault);
}

bool
vamana_nearest_ask(const VamanaNearestRequest *request, const VamanaPacked *query,
				   const VamanaVectorName *names, VamanaNearestAnswer *answer, VamanaFault *fault)
{
	VamanaRequestBuffer *buffer;

	if (!vamana_nearest_check(request, fault) || !connect_kept(fault))
		return false;
	buffer = vamana_connection_request_buffer(&kept);
	memcpy(buffer->nearest.query, query,
		   vamana_packed_bytes(query->count, request->about.key.token_dims));
	memcpy(buffer->nearest.names, names, request->about.count * sizeof(*names));
	if (!exchange(&kept, VAMANA_SERVICE_NEAREST, &request->about, sizeof(*request),
				  &answer->best.reply, fault))
		return false;
	return vamana_nearest_read(answer, request, buffer, fault) ||
		   vamana_connection_fail(&kept, fault);
}

VamanaConnection *
vamana_connection_open(VamanaFault *fault)
{
	VamanaConnection *connection = palloc0(sizeof(VamanaConnection));

	connection->closer = (MemoryContextCallback){.func = disconnect, .arg = connection};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &connection->closer);
	return reconnect(connection, fault) ? connection : NULL;
}

bool
vamana_knn_ask(VamanaConnection *connection, const VamanaKnnRequest *request, VamanaReply *reply,
			   VamanaFault *fault)
{
	return exchange(connection, VAMANA_SERVICE_KNN, &request->about, sizeof(*request), reply,
					fault);
}

bool
vamana_graph_ask(VamanaConnection *connection, const VamanaGraphRequest *request,
				 VamanaMeanwhile meanwhile, VamanaReply *reply, VamanaFault *fault)
{
	connection->meanwhile = meanwhile;
	return exchange(connection, VAMANA_SERVICE_GRAPH, &request->about, sizeof(*request), reply,
					fault);
}
