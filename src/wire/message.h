/*
 * Messages between the server and an engine.  Each is one packet of a SOCK_SEQPACKET socket: a
 * version, a type and a small body, with at most one descriptor.  Bulk data goes in a region
 * (region.h).  Both ends run on one host, so bodies are plain structs.
 */
#ifndef VAMANA_WIRE_MESSAGE_H
#define VAMANA_WIRE_MESSAGE_H

#include <stddef.h>

#include "core/fault.h"

/* Raise this with any change to a message, a region's layout or the engine's arguments. */
#define VAMANA_WIRE_VERSION 8

/* Where an engine finds the socket to its parent.  Other descriptors that it was given follow. */
#define VAMANA_PARENT_SOCKET 3

#define VAMANA_MAX_BODY 1024
#define VAMANA_NO_FD (-1)

/* The one type that every protocol has; its body is a VamanaFault.  Number the others from 1. */
#define VAMANA_MESSAGE_FAULT 0

typedef struct VamanaMessage
{
	uint32_t type;
	uint32_t size; /* of the body */
	int fd;		   /* VAMANA_NO_FD, or the receiver's to close */
	char body[VAMANA_MAX_BODY];
} VamanaMessage;

typedef enum VamanaTransfer
{
	VAMANA_TRANSFER_DONE,
	VAMANA_TRANSFER_AGAIN,	/* a non-blocking socket is not ready */
	VAMANA_TRANSFER_CLOSED, /* the other end is gone; the fault says so */
	VAMANA_TRANSFER_FAILED	/* see the fault */
} VamanaTransfer;

/* Send one message, without ever raising SIGPIPE.  fd stays the caller's. */
extern VamanaTransfer vamana_message_send(int socket, uint32_t type, const void *body, size_t size,
										  int fd, VamanaFault *fault);

/*
 * Receive one message.  A descriptor that comes with it is kept only if takes_fd.  A
 * VAMANA_MESSAGE_FAULT gives VAMANA_TRANSFER_FAILED, with the sender's fault made safe to print.
 */
extern VamanaTransfer vamana_message_receive(int socket, VamanaMessage *message, bool takes_fd,
											 VamanaFault *fault);

/* Copy out the body of a message that must have this type and size. */
extern bool vamana_message_unpack(const VamanaMessage *message, uint32_t type, void *body,
								  size_t size, VamanaFault *fault);

/* Bring a fault that another process wrote into range, and its text into printable ASCII. */
extern void vamana_fault_sanitise(VamanaFault *fault);

extern VamanaStatus vamana_status_of_errno(int error);

/* vamana_fail() for a system call that set errno; `what` completes "Could not ...". */
extern bool vamana_fail_errno(VamanaFault *fault, const char *what);

#endif
