/*
 * The engine's side of a build: a loop that serves the leader and its parallel workers.
 *
 * Each participant has a socket for requests and a ring of shared memory for batches.  They send
 * rows, the leader asks for the graph to be built, they send any exact points that it wants, and
 * they then fetch centres and records.
 * wire/build.h describes the messages.
 */
#include "engine/build_loop.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/graph/builder.h"
#include "wire/build.h"
#include "wire/cgroup.h"
#include "wire/region.h"
#include "wire/socket.h"

#define PARENT 0 /* the connection to the process that started the engine */

/* Progress is reported only when the phase changes, or has advanced by this share. */
#define PROGRESS_STEP 0.01

typedef struct Loop
{
	VamanaLayout layout;
	VamanaBuilder *builder;
	VamanaBuildSummary summary; /* no nodes until the graph is built */
	VamanaBuildProgress reported;

	/* A closed connection keeps its place and its ring, which the builder may have pinned. */
	uint32_t connection_count;
	struct pollfd watched[VAMANA_MAX_CONNECTIONS + 1]; /* the connections, then the listener */
	VamanaRegion rings[VAMANA_MAX_CONNECTIONS];

	VamanaFault fault;
} Loop;

/* Send a reply.  A closed connection is no failure here: the next poll notices it. */
static bool
reply(Loop *loop, uint32_t connection, uint32_t type, const void *body, size_t size)
{
	VamanaTransfer transfer = vamana_message_send(loop->watched[connection].fd, type, body, size,
												  VAMANA_NO_FD, &loop->fault);

	if (transfer == VAMANA_TRANSFER_AGAIN)
		return vamana_fail(&loop->fault, VAMANA_BAD_MESSAGE, "A process is not reading replies.");
	return transfer != VAMANA_TRANSFER_FAILED;
}

/*
 * Have the kernel enforce temp_file_limit on the scratch file, since the server cannot count what
 * the engine writes.
 */
static bool
limit_scratch(int64_t bytes, VamanaFault *fault)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) < 0)
		return vamana_fail_errno(fault, "read the file size limit");
	if (bytes < 0 || (rlim_t) bytes >= limit.rlim_cur)
		return true;
	limit.rlim_cur = bytes;
	return setrlimit(RLIMIT_FSIZE, &limit) == 0 ||
		   vamana_fail_errno(fault, "set the file size limit");
}

/*
 * Open the builder that the parent's first message asks for.  If the GPU is unusable, falling back
 * to the CPU before any row is taken saves the server a second scan.  A lack of GPU memory is
 * reported instead, since the server may prefer to wait for other builds to end.
 */
static bool
open_builder(Loop *loop)
{
	VamanaFault *fault = &loop->fault;
	VamanaMessage message;
	VamanaBuildOpen request;
	VamanaBuildOpened opened = {0};

	if (vamana_message_receive(VAMANA_PARENT_SOCKET, &message, false, fault) !=
			VAMANA_TRANSFER_DONE ||
		!vamana_message_unpack(&message, VAMANA_BUILD_OPEN, &request, sizeof(request), fault))
		return false;
	if (!limit_scratch(request.scratch_limit, fault))
		return false;

	loop->layout = request.plan.layout;
	loop->builder = vamana_builder_open(&request.plan, VAMANA_BUILD_SCRATCH, fault);
	if (!loop->builder && request.plan.device == VAMANA_DEVICE_GPU && request.may_fall_back &&
		fault->status != VAMANA_DEVICE_MEMORY)
	{
		opened.fell_back = *fault;
		request.plan.device = VAMANA_DEVICE_CPU;
		loop->builder = vamana_builder_open(&request.plan, VAMANA_BUILD_SCRATCH, fault);
	}
	if (!loop->builder)
		return false;
	opened.most_rows = vamana_builder_most_rows(loop->builder);
	return reply(loop, PARENT, VAMANA_BUILD_OPENED, &opened, sizeof(opened));
}

static void
report_progress(void *context, VamanaPhase phase, double fraction)
{
	Loop *loop = context;

	if (phase == loop->reported.phase && fabs(fraction - loop->reported.fraction) < PROGRESS_STEP)
		return;
	loop->reported = (VamanaBuildProgress){phase, (float) fmin(fmax(fraction, 0), 1)};
	(void) reply(loop, PARENT, VAMANA_BUILD_PROGRESS, &loop->reported, sizeof(loop->reported));
}

static bool
out_of_turn(Loop *loop, const VamanaMessage *message)
{
	return vamana_fail(&loop->fault, VAMANA_BAD_MESSAGE,
					   "The engine got a message of type %u that is unexpected or out of range.",
					   message->type);
}

static bool
run(Loop *loop, uint32_t connection, const VamanaMessage *message)
{
	VamanaProgress progress = {report_progress, loop};

	if (connection != PARENT || message->size > 0)
		return out_of_turn(loop, message);
	loop->reported.phase = VAMANA_PHASE_COUNT;
	return vamana_builder_run(loop->builder, &progress, &loop->summary, &loop->fault) &&
		   reply(loop, PARENT, VAMANA_BUILD_BUILT, &loop->summary, sizeof(loop->summary));
}

static bool
attach(Loop *loop, uint32_t connection, const VamanaMessage *message)
{
	VamanaRegion *ring = &loop->rings[connection];

	if (ring->base || message->size > 0)
		return out_of_turn(loop, message);
	if (!vamana_region_attach(ring, VAMANA_RING_BYTES, message->fd, &loop->fault))
		return false;
	vamana_builder_pin(loop->builder, ring->base, ring->bytes);
	return true;
}

/* Whether a batch fits its slot.  The builder checks that it has what is asked for. */
static bool
batch_is_valid(const Loop *loop, uint32_t type, const VamanaRingBatch *batch)
{
	const VamanaLayout *layout = &loop->layout;
	bool built = loop->summary.nodes > 0;

	if (batch->slot >= VAMANA_RING_SLOTS)
		return false;
	switch (type)
	{
		case VAMANA_BUILD_SAMPLE:
		case VAMANA_BUILD_ROWS:
		case VAMANA_BUILD_WANTED:
		case VAMANA_BUILD_POINTS:
			return !built && batch->count <= vamana_slot_rows(layout);
		case VAMANA_BUILD_CENTRES:
			return built && batch->count * sizeof(float) * layout->dims <= VAMANA_SLOT_BYTES;
		case VAMANA_BUILD_NODES:
			return built && batch->count * vamana_node_size(layout) <= VAMANA_SLOT_BYTES;
		default:
			return false;
	}
}

static bool
work_on_batch(Loop *loop, uint32_t type, VamanaRingBatch batch, char *slot)
{
	VamanaBuilder *builder = loop->builder;
	VamanaRowTag *tags = vamana_slot_tags(&loop->layout, slot);
	float *floats = (float *) slot;
	VamanaFault *fault = &loop->fault;

	switch (type)
	{
		case VAMANA_BUILD_SAMPLE:
			return vamana_builder_sample(builder, floats, batch.count, batch.first, fault);
		case VAMANA_BUILD_ROWS:
			return vamana_builder_add(builder, floats, tags, batch.count, fault);
		case VAMANA_BUILD_WANTED:
			return vamana_builder_wanted(builder, batch.first, batch.count, tags, fault);
		case VAMANA_BUILD_POINTS:
			return vamana_builder_give(builder, batch.first, batch.count, floats, fault);
		case VAMANA_BUILD_CENTRES:
			return vamana_builder_centres(builder, batch.first, batch.count, floats, fault);
		default:
			return vamana_builder_nodes(builder, batch.first, batch.count, slot, fault);
	}
}

static bool
serve_batch(Loop *loop, uint32_t connection, const VamanaMessage *message)
{
	VamanaFault *fault = &loop->fault;
	VamanaRingBatch batch;
	char *slot;

	if (!vamana_message_unpack(message, message->type, &batch, sizeof(batch), fault))
		return false;
	if (!loop->rings[connection].base || !batch_is_valid(loop, message->type, &batch))
		return out_of_turn(loop, message);

	/* A batch may come to rest in a scratch file on tmpfs, or in shared buffers not used before. */
	if (!vamana_cgroup_require(VAMANA_SLOT_BYTES, fault))
		return false;

	slot = vamana_ring_slot(loop->rings[connection].base, batch.slot);
	return work_on_batch(loop, message->type, batch, slot) &&
		   reply(loop, connection, VAMANA_BUILD_DONE, &batch, sizeof(batch));
}

static void
close_watched(struct pollfd *watched)
{
	if (watched->fd != VAMANA_NO_FD)
		close(watched->fd);
	watched->fd = VAMANA_NO_FD;
}

static bool
serve_connection(Loop *loop, uint32_t connection)
{
	VamanaMessage message;
	VamanaTransfer transfer =
		vamana_message_receive(loop->watched[connection].fd, &message, true, &loop->fault);
	bool served;

	if (transfer == VAMANA_TRANSFER_CLOSED)
		close_watched(&loop->watched[connection]);
	if (transfer != VAMANA_TRANSFER_DONE)
		return transfer != VAMANA_TRANSFER_FAILED;

	if (message.type == VAMANA_BUILD_RUN)
		served = run(loop, connection, &message);
	else if (message.type == VAMANA_BUILD_ATTACH)
		served = attach(loop, connection, &message);
	else
		served = serve_batch(loop, connection, &message);
	if (message.fd != VAMANA_NO_FD)
		close(message.fd);
	return served;
}

static bool
accept_connection(Loop *loop)
{
	int socket = vamana_socket_accept(VAMANA_BUILD_LISTENER);

	if (socket == VAMANA_NO_FD)
		return errno == EAGAIN || errno == EACCES || errno == ECONNABORTED ||
			   vamana_fail_errno(&loop->fault, "accept a parallel worker");
	if (loop->connection_count == VAMANA_MAX_CONNECTIONS)
	{
		close(socket);
		return vamana_fail(&loop->fault, VAMANA_BAD_MESSAGE,
						   "Too many processes joined the build.");
	}
	loop->watched[loop->connection_count++] = (struct pollfd){.fd = socket, .events = POLLIN};
	return true;
}

/* Serve until the parent closes.  Each round takes one request a connection, so none starves. */
static bool
serve(Loop *loop)
{
	while (loop->watched[PARENT].fd != VAMANA_NO_FD)
	{
		struct pollfd *listener = &loop->watched[loop->connection_count];

		*listener = (struct pollfd){.fd = VAMANA_BUILD_LISTENER, .events = POLLIN};
		if (poll(loop->watched, loop->connection_count + 1, -1) < 0)
		{
			if (errno == EINTR)
				continue;
			return vamana_fail_errno(&loop->fault, "wait for a request");
		}
		for (uint32_t connection = 0; connection < loop->connection_count; connection++)
			if (loop->watched[connection].revents && !serve_connection(loop, connection))
				return false;
		if (listener->revents && !accept_connection(loop))
			return false;
	}
	return true;
}

/*
 * Send the fault to the parent before closing the workers' connections, so that the reason is there
 * when they report the loss.  Then drain the parent's socket: closing it with requests unread would
 * reset it, and the parent would never see the fault.
 */
static void
report_failure(Loop *loop)
{
	VamanaFault fault = loop->fault;
	char ignored;

	(void) reply(loop, PARENT, VAMANA_MESSAGE_FAULT, &fault, sizeof(fault));
	close(VAMANA_BUILD_LISTENER);
	for (uint32_t connection = PARENT + 1; connection < loop->connection_count; connection++)
		close_watched(&loop->watched[connection]);
	while (read(loop->watched[PARENT].fd, &ignored, 1) > 0)
		continue;
}

bool
vamana_build_loop(void)
{
	Loop loop = {.connection_count = 1,
				 .watched[PARENT] = {.fd = VAMANA_PARENT_SOCKET, .events = POLLIN}};
	bool served = open_builder(&loop) && serve(&loop);

	if (!served)
		report_failure(&loop);
	vamana_builder_close(loop.builder);
	return served;
}
