/*
 * Messages, regions and sockets.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "wire/region.h"
#include "wire/socket.h"

#define REGION_BYTES ((size_t) 3 << 19)

static int ends[2];
static VamanaMessage message;
static VamanaFault fault;

static void
open_pair(void)
{
	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
}

static void
close_pair(void)
{
	close(ends[0]);
	close(ends[1]);
}

static int
open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static VamanaTransfer
send_body(uint32_t type, const void *body, size_t size, int fd)
{
	return vamana_message_send(ends[0], type, body, size, fd, &fault);
}

static VamanaTransfer
receive(bool takes_fd)
{
	return vamana_message_receive(ends[1], &message, takes_fd, &fault);
}

static bool
is_refused(bool takes_fd, const char *detail)
{
	return receive(takes_fd) == VAMANA_TRANSFER_FAILED && fault.status == VAMANA_BAD_MESSAGE &&
		   strstr(fault.detail, detail) && message.fd == VAMANA_NO_FD;
}

static void
bodies_of_every_size_arrive_whole(void)
{
	Random random = {.seed = 1};
	char sent[VAMANA_MAX_BODY + 1] = {0};
	char got[VAMANA_MAX_BODY];

	open_pair();
	for (size_t size = 0; size <= VAMANA_MAX_BODY; size++)
	{
		sent[size] = (char) random_bits(&random);
		CHECK(send_body(7, sent, size, VAMANA_NO_FD) == VAMANA_TRANSFER_DONE);
		CHECK(receive(false) == VAMANA_TRANSFER_DONE);
		CHECK(!vamana_message_unpack(&message, 8, got, size, &fault));
		CHECK(!vamana_message_unpack(&message, 7, got, size ^ 1, &fault));
		CHECK(vamana_message_unpack(&message, 7, got, size, &fault));
		CHECK(memcmp(sent, got, size) == 0);
	}
	send_body(7, sent, sizeof(sent), VAMANA_NO_FD);
	CHECK(is_refused(false, "too long"));
	close_pair();
}

static void
short_packet_and_other_version_are_refused(void)
{
	uint32_t header[] = {VAMANA_WIRE_VERSION + 1, 1};

	open_pair();
	CHECK(write(ends[0], header, sizeof(header) - 1) > 0);
	CHECK(is_refused(false, "only 7 bytes"));
	CHECK(write(ends[0], header, sizeof(header)) > 0);
	CHECK(is_refused(false, "protocol version"));
	close_pair();
}

static void
waiting_and_closing_are_told_apart(void)
{
	VamanaTransfer transfer;

	open_pair();
	CHECK(receive(false) == VAMANA_TRANSFER_AGAIN);
	while ((transfer = send_body(1, NULL, 0, VAMANA_NO_FD)) == VAMANA_TRANSFER_DONE)
		continue;
	CHECK(transfer == VAMANA_TRANSFER_AGAIN);

	close(ends[1]);
	for (int i = 0; i < 2; i++)
	{
		CHECK(send_body(1, NULL, 0, VAMANA_NO_FD) == VAMANA_TRANSFER_CLOSED);
		CHECK(vamana_message_receive(ends[0], &message, false, &fault) == VAMANA_TRANSFER_CLOSED);
		CHECK(fault.status == VAMANA_ENGINE_LOST);
	}
	close(ends[0]);
}

static void
any_fault_is_safe_to_print(void)
{
	Random random = {.seed = 2};
	VamanaFault sent;

	open_pair();
	for (uint32_t status = 0; status < 2 * VAMANA_STATUS_COUNT; status++)
	{
		bool known = status > VAMANA_OK && status < VAMANA_STATUS_COUNT;

		sent.status = status;
		for (size_t i = 0; i < sizeof(sent.detail); i++)
			sent.detail[i] = (char) (random_bits(&random) % 255 + 1);
		send_body(VAMANA_MESSAGE_FAULT, &sent, sizeof(sent), VAMANA_NO_FD);
		CHECK(receive(false) == VAMANA_TRANSFER_FAILED);
		CHECK(fault.status == (known ? status : VAMANA_BAD_MESSAGE));
		CHECK(fault.detail[sizeof(fault.detail) - 1] == '\0');
		for (size_t i = 0; i < sizeof(fault.detail) - 1; i++)
			CHECK(fault.detail[i] >= ' ' && fault.detail[i] <= '~');
	}
	close_pair();
}

static void
unwanted_descriptor_is_not_kept(void)
{
	VamanaFault sent = {.status = VAMANA_BAD_MESSAGE, .detail = "Sent."};
	int before;

	open_pair();
	before = open_descriptors();
	send_body(1, NULL, 0, STDERR_FILENO);
	CHECK(is_refused(false, "descriptor"));
	send_body(VAMANA_MESSAGE_FAULT, &sent, sizeof(sent), STDERR_FILENO);
	CHECK(is_refused(true, "Sent."));
	CHECK(open_descriptors() == before);
	close_pair();
}

static void
region_is_shared_and_keeps_its_size(void)
{
	VamanaRegion ours = {0};
	VamanaRegion theirs = {0};
	int fd;

	open_pair();
	CHECK(vamana_region_create(&ours, REGION_BYTES, &fd, &fault));
	send_body(1, NULL, 0, fd);
	close(fd);
	CHECK(receive(true) == VAMANA_TRANSFER_DONE);
	CHECK(ftruncate(message.fd, 0) < 0);
	CHECK(!vamana_region_attach(&theirs, REGION_BYTES + 1, message.fd, &fault));
	CHECK(vamana_region_attach(&theirs, REGION_BYTES, message.fd, &fault));
	if (ours.base && theirs.base)
	{
		ours.base[REGION_BYTES - 1] = 5;
		CHECK(theirs.base[0] == 0 && theirs.base[REGION_BYTES - 1] == 5);
	}
	close(message.fd);
	vamana_region_release(&ours);
	vamana_region_release(&theirs);
	close_pair();
}

static void
memory_that_could_shrink_is_refused(void)
{
	VamanaRegion region = {0};
	int fd = memfd_create("unsealed", MFD_ALLOW_SEALING);

	CHECK(ftruncate(fd, REGION_BYTES) == 0);
	CHECK(!vamana_region_attach(&region, REGION_BYTES, fd, &fault));
	CHECK(!vamana_region_attach(&region, REGION_BYTES, VAMANA_NO_FD, &fault));
	CHECK(fault.status == VAMANA_BAD_MESSAGE && !region.base);
	close(fd);
}

static void
listener_is_reached_until_it_closes(void)
{
	int before = open_descriptors();
	VamanaAddress address;
	int listener = vamana_socket_listen(&address, &fault);

	CHECK(vamana_socket_accept(listener) == VAMANA_NO_FD && errno == EAGAIN);
	ends[0] = vamana_socket_connect(&address, &fault);
	CHECK(send_body(3, NULL, 0, VAMANA_NO_FD) == VAMANA_TRANSFER_DONE);
	ends[1] = vamana_socket_accept(listener);
	CHECK(receive(false) == VAMANA_TRANSFER_DONE && message.type == 3);
	close_pair();
	close(listener);
	CHECK(vamana_socket_connect(&address, &fault) == VAMANA_NO_FD);
	CHECK(open_descriptors() == before);
}

int
main(void)
{
	RUN(bodies_of_every_size_arrive_whole);
	RUN(short_packet_and_other_version_are_refused);
	RUN(waiting_and_closing_are_told_apart);
	RUN(any_fault_is_safe_to_print);
	RUN(unwanted_descriptor_is_not_kept);
	RUN(region_is_shared_and_keeps_its_size);
	RUN(memory_that_could_shrink_is_refused);
	RUN(listener_is_reached_until_it_closes);
	return check_exit_status();
}
