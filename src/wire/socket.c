#include "wire/socket.h"

#include <errno.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static bool
peer_is_our_user(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid())
		return true;
	errno = EACCES;
	return false;
}

static int
give_up(int fd, const char *what, VamanaFault *fault)
{
	vamana_fail_errno(fault, what);
	if (fd >= 0)
		close(fd);
	return VAMANA_NO_FD;
}

int
vamana_socket_listen(VamanaAddress *address, VamanaFault *fault)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
	struct sockaddr *name = (struct sockaddr *) &address->name;

	*address = (VamanaAddress){.name.sun_family = AF_UNIX, .length = sizeof(address->name)};
	if (fd < 0 || bind(fd, name, sizeof(sa_family_t)) < 0 || listen(fd, SOMAXCONN) < 0 ||
		getsockname(fd, name, &address->length) < 0)
		return give_up(fd, "make a socket for the engine", fault);
	return fd;
}

int
vamana_socket_connect(const VamanaAddress *address, VamanaFault *fault)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);

	if (fd < 0 || connect(fd, (const struct sockaddr *) &address->name, address->length) < 0 ||
		!peer_is_our_user(fd))
		return give_up(fd, "connect to the engine", fault);
	return fd;
}

int
vamana_socket_accept(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);

	if (fd < 0 || peer_is_our_user(fd))
		return fd;
	close(fd);
	return VAMANA_NO_FD;
}
