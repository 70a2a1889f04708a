/*
 * How one user's processes in one network namespace reach each other: SOCK_SEQPACKET sockets with
 * abstract names, and sealed shared memory to pass over them. Every descriptor is close-on-exec and
 * every socket non-blocking. A failure returns -1 or NULL and sets errno.
 */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include "util/compiler.h"

#define LOCAL_MAX_DESCRIPTORS 4
#define LOCAL_SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* Sets `*address` to this user's `name`, and returns its length. */
socklen_t local_address(const char *name, struct sockaddr_un *address);
/* Takes `name` for this user. EADDRINUSE means that another process has it. */
int local_listen(const char *name);
/*
 * These two fail with EACCES if the other end is another user's. `*pid` is its process, or 0 if
 * that lies outside this PID namespace. Connecting fails with ECONNREFUSED if nobody listens.
 */
int local_connect(const char *name, pid_t *pid);
int local_accept(int listener, pid_t *pid);

/* Sends one message with `count` descriptors. Never raises SIGPIPE. */
int local_send(int socket, const void *message, size_t length, const int *descriptors,
	       size_t count);
/*
 * Receives one message and up to `count` descriptors, setting the rest to -1. Returns its length,
 * or 0 at the end. A message that is too long, or whose descriptors were lost, gives EMSGSIZE.
 */
ssize_t local_receive(int socket, void *message, size_t room, int *descriptors, size_t count);

/*
 * Makes zeroed memory whose size is sealed, maps it and sets `*descriptor`. Unless `others_write`,
 * only this mapping can ever change it. A forked child does not inherit these mappings.
 */
void *local_memory_create(const char *name, size_t size, bool others_write, int *descriptor);
/* Returns the descriptor of such memory, holding a copy of `bytes` that nobody can change. */
int local_memory_copy(const char *name, const void *bytes, size_t size);
/* Maps another process's memory, once it is sure to stay `size` bytes long. */
void *local_memory_map(int descriptor, size_t size, bool writable);
/* The same for reading only, and for only `length` bytes at `offset`. */
void *local_memory_map_part(int descriptor, size_t size, size_t offset, size_t length);

/* Closes `*descriptor` unless it is -1, sets it to -1, and leaves errno alone. */
void close_descriptor(int *descriptor);

/*
 * A program may close our descriptors, and reuse their numbers. This tells a socket or a pipe from
 * any other file, and is 0 for none. It cannot tell eventfds, timers or epoll sets apart.
 */
uint64_t descriptor_identity(int descriptor);
