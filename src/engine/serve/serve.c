/*
 * The rerank service's loop.  It has one thread.  Each round takes the requests that are waiting,
 * launches them together and replies, so the busier the device is, the more they share.
 */
#include "engine/serve/serve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "engine/serve/graph.h"
#include "engine/serve/knn.h"
#include "engine/serve/nearest.h"
#include "wire/cgroup.h"
#include "wire/plan.h"
#include "wire/region.h"
#include "wire/socket.h"

/*
 * How long to poll before sleeping: longer than a scan takes from one batch to the next.  Waking
 * the engine takes three times as long as a small launch.
 */
#define POLL_SECONDS 3e-3

/*
 * A poll that took this long lost its core to another process.  Where cores are so scarce, a
 * process that sleeps gets one back sooner than one that spins, so polling stops for a while.  To
 * poll on would pay only with about as many backends as cores, and many of both.
 */
#define PREEMPTED_SECONDS 5e-4
#define CROWDED_SECONDS 0.1

/* Something that is waited on: the parent, the listener, or a backend. */
typedef struct Peer
{
	int socket;
	VamanaRegion request_buffer; /* none before HELLO */
	VamanaKnn knn;
	VamanaGraphClient graph;
} Peer;

typedef struct Service
{
	VamanaSecret secret;
	int events;
	Peer parent;
	Peer listener;
	VamanaRequestBatch batch;
	Peer *askers[VAMANA_LAUNCH_JOBS]; /* by pending request */
	double crowded_until;
} Service;

static bool
watch(const Service *service, Peer *peer, uint32_t flags, VamanaFault *fault)
{
	struct epoll_event event = {.events = EPOLLIN | flags, .data.ptr = peer};

	return epoll_ctl(service->events, EPOLL_CTL_ADD, peer->socket, &event) == 0 ||
		   vamana_fail_errno(fault, "wait on a socket");
}

/* Every backend may hold a connection. */
static void
allow_all_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
	{
		limit.rlim_cur = limit.rlim_max;
		(void) setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static bool
start(Service *service, VamanaFault *fault)
{
	VamanaMessage message;
	VamanaServiceStart plan;
	VamanaServiceReady ready = {0};
	VamanaGpuInfo info;
	const VamanaRerankDevice *device;

	if (vamana_message_receive(VAMANA_PARENT_SOCKET, &message, false, fault) !=
			VAMANA_TRANSFER_DONE ||
		!vamana_message_unpack(&message, VAMANA_SERVICE_START, &plan, sizeof(plan), fault))
		return false;

	device = plan.device == VAMANA_DEVICE_GPU ? &vamana_rerank_gpu : &vamana_rerank_cpu;
	if (!device->start(plan.gpu_id, &info, fault) ||
		!vamana_cgroup_require(VAMANA_LAUNCH_BYTES, fault))
		return false;

	/* The cache gives nothing back, so by default it leaves room for builds. */
	ready.memory_limit = plan.memory_limit ? plan.memory_limit : info.free_bytes / 2;
	ready.memory_limit =
		ready.memory_limit < info.total_bytes ? ready.memory_limit : info.total_bytes;
	(void) snprintf(ready.device, sizeof(ready.device), "%s", info.name);

	allow_all_descriptors();
	service->secret = plan.secret;
	service->parent.socket = VAMANA_PARENT_SOCKET;
	service->listener.socket = VAMANA_SERVICE_LISTENER;
	service->events = epoll_create1(EPOLL_CLOEXEC);
	if (service->events < 0)
		return vamana_fail_errno(fault, "wait on sockets");

	/* Edge-triggered, so that a connection that cannot be accepted does not keep us awake. */
	return watch(service, &service->listener, EPOLLET, fault) &&
		   watch(service, &service->parent, 0, fault) &&
		   vamana_batch_open(&service->batch, device, ready.memory_limit, fault) &&
		   vamana_message_send(VAMANA_PARENT_SOCKET, VAMANA_SERVICE_READY, &ready, sizeof(ready),
							   VAMANA_NO_FD, fault) == VAMANA_TRANSFER_DONE;
}

static void
tell_fault(int socket, const VamanaFault *fault)
{
	VamanaFault ignored;

	(void) vamana_message_send(socket, VAMANA_MESSAGE_FAULT, fault, sizeof(*fault), VAMANA_NO_FD,
							   &ignored);
}

static void
dismiss(const Service *service, Peer *backend, const VamanaFault *fault)
{
	tell_fault(backend->socket, fault);
	close(backend->socket);
	vamana_knn_end(&backend->knn, &service->batch);
	vamana_graph_client_end(&backend->graph, &service->batch);
	vamana_region_release(&backend->request_buffer);
	free(backend);
}

static void
accept_backends(const Service *service)
{
	for (;;)
	{
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the set of events holds the last one */
		int socket = vamana_socket_accept(service->listener.socket);
		Peer *backend;
		VamanaFault fault;

		if (socket == VAMANA_NO_FD && (errno == EACCES || errno == ECONNABORTED))
			continue;
		if (socket == VAMANA_NO_FD)
			return;

		backend = malloc(sizeof(*backend));
		if (!backend)
		{
			close(socket);
			continue;
		}
		*backend = (Peer){.socket = socket};
		if (!watch(service, backend, 0, &fault))
			dismiss(service, backend, &fault);
	}
}

static bool
greet(Service *service, Peer *backend, const VamanaMessage *message, VamanaFault *fault)
{
	VamanaSecret secret;

	if (!vamana_message_unpack(message, VAMANA_SERVICE_HELLO, &secret, sizeof(secret), fault))
		return false;
	if ((secret.words[0] ^ service->secret.words[0]) | (secret.words[1] ^ service->secret.words[1]))
		return vamana_fail(fault, VAMANA_BAD_MESSAGE, "This service belongs to another cluster.");
	return vamana_region_attach(&backend->request_buffer, sizeof(VamanaRequestBuffer), message->fd,
								fault);
}

static bool
take_request(Service *service, Peer *backend, const VamanaMessage *message, VamanaFault *fault)
{
	VamanaRequest request;
	uint32_t number;

	if (!vamana_message_unpack(message, VAMANA_SERVICE_REQUEST, &request, sizeof(request), fault) ||
		!vamana_request_check(&request, fault))
		return false;
	number = vamana_batch_add(&service->batch, &request,
							  (VamanaRequestBuffer *) backend->request_buffer.base);
	service->askers[number] = backend;
	return true;
}

static void
send_reply(const Service *service, Peer *backend, const VamanaReply *reply)
{
	VamanaFault unsent;

	if (vamana_message_send(backend->socket, VAMANA_SERVICE_REPLY, reply, sizeof(*reply),
							VAMANA_NO_FD, &unsent) != VAMANA_TRANSFER_DONE)
		dismiss(service, backend, &unsent);
}

static bool
launch(Service *service, VamanaFault *fault)
{
	uint32_t count = service->batch.launch.job_count;
	bool ran = count == 0 || vamana_batch_run(&service->batch, fault);

	for (uint32_t number = 0; number < count; number++)
	{
		if (ran)
			send_reply(service, service->askers[number], &service->batch.pending[number].reply);
		else
			tell_fault(service->askers[number]->socket, fault);
	}
	return ran;
}

/* A message that is answered by itself, and not in a batch. */
typedef union Step
{
	VamanaKnnRequest knn;
	VamanaGraphRequest graph;
	VamanaNearestRequest nearest;
} Step;

static bool
read_step(const Peer *backend, const VamanaMessage *message, Step *step, VamanaFault *mistake)
{
	if (message->type == VAMANA_SERVICE_KNN)
		return vamana_message_unpack(message, message->type, step, sizeof(step->knn), mistake) &&
			   vamana_knn_check(&step->knn, &backend->knn.begun, mistake);
	if (message->type == VAMANA_SERVICE_GRAPH)
		return vamana_message_unpack(message, message->type, step, sizeof(step->graph), mistake) &&
			   vamana_graph_check(&step->graph, &backend->graph.planned, mistake);
	return vamana_message_unpack(message, VAMANA_SERVICE_NEAREST, step, sizeof(step->nearest),
								 mistake) &&
		   vamana_nearest_check(&step->nearest, mistake);
}

static bool
run_step(VamanaRequestBatch *batch, Peer *backend, uint32_t type, const Step *step,
		 VamanaReply *reply, VamanaFault *fault)
{
	VamanaRequestBuffer *request_buffer = (VamanaRequestBuffer *) backend->request_buffer.base;

	if (type == VAMANA_SERVICE_KNN)
		return vamana_knn_step(&backend->knn, batch, &step->knn, request_buffer, reply, fault);
	if (type == VAMANA_SERVICE_GRAPH)
		return vamana_graph_step(&backend->graph, batch, &step->graph, request_buffer, reply,
								 fault);
	return vamana_nearest_step(batch, &step->nearest, request_buffer, reply, fault);
}

/* The batch goes first, since it may have vectors that the cache already counts as resident. */
static bool
take_step(Service *service, Peer *backend, const VamanaMessage *message, VamanaFault *fault)
{
	Step step;
	VamanaReply reply;
	VamanaFault mistake;

	if (!read_step(backend, message, &step, &mistake))
	{
		dismiss(service, backend, &mistake);
		return true;
	}
	if (!launch(service, fault) ||
		!run_step(&service->batch, backend, message->type, &step, &reply, fault))
	{
		tell_fault(backend->socket, fault);
		return false;
	}
	send_reply(service, backend, &reply);
	return true;
}

/*
 * A backend is heard once in a round, so none is dismissed while the batch has its request buffer.
 * Only the device's failure is returned.
 */
static bool
hear(Service *service, Peer *backend, VamanaFault *fault)
{
	bool is_new = !backend->request_buffer.base;
	VamanaMessage message;
	VamanaFault mistake;
	VamanaTransfer transfer = vamana_message_receive(backend->socket, &message, is_new, &mistake);

	if (transfer == VAMANA_TRANSFER_AGAIN)
		return true;
	if (transfer == VAMANA_TRANSFER_DONE && !is_new && message.type != VAMANA_SERVICE_REQUEST)
		return take_step(service, backend, &message, fault);
	if (transfer != VAMANA_TRANSFER_DONE ||
		!(is_new ? greet : take_request)(service, backend, &message, &mistake))
		dismiss(service, backend, &mistake);
	if (message.fd != VAMANA_NO_FD)
		close(message.fd);
	return true;
}

static double
seconds_now(void)
{
	struct timespec now;

	(void) clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + 1e-9 * (double) now.tv_nsec;
}

static int
await_events(Service *service, struct epoll_event *events)
{
	double now = seconds_now();
	double sleep_at = now < service->crowded_until ? now : now + POLL_SECONDS;
	int count;

	do
	{
		double before = now;
		bool polls = now < sleep_at;

		count = epoll_wait(service->events, events, VAMANA_LAUNCH_JOBS, polls ? 0 : -1);
		now = seconds_now();
		if (polls && now - before > PREEMPTED_SECONDS)
			service->crowded_until = now + CROWDED_SECONDS;
	} while (count == 0 || (count < 0 && errno == EINTR));
	return count;
}

static bool
serve(Service *service, VamanaFault *fault)
{
	for (;;)
	{
		struct epoll_event events[VAMANA_LAUNCH_JOBS];
		int count = await_events(service, events);

		if (count < 0)
			return vamana_fail_errno(fault, "wait on sockets");
		for (int i = 0; i < count; i++)
		{
			Peer *peer = events[i].data.ptr;

			if (peer == &service->parent)
				return true;
			if (peer == &service->listener)
				accept_backends(service);
			else if ((!vamana_batch_has_room(&service->batch) && !launch(service, fault)) ||
					 !hear(service, peer, fault))
				return false;
		}
		if (!launch(service, fault))
			return false;
	}
}

bool
vamana_serve(void)
{
	static Service service;
	VamanaFault fault;

	if (start(&service, &fault) && serve(&service, &fault))
		return true;
	tell_fault(VAMANA_PARENT_SOCKET, &fault);
	return false;
}
