#include "util/local.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

union descriptor_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(LOCAL_MAX_DESCRIPTORS * sizeof(int))];
};

void close_descriptor(int *descriptor)
{
	int saved = errno;

	if (*descriptor >= 0)
		close(*descriptor);
	*descriptor = -1;
	errno = saved;
}

uint64_t descriptor_identity(int descriptor)
{
	int saved = errno;
	struct stat file;
	bool is_open = descriptor >= 0 && fstat(descriptor, &file) == 0;

	errno = saved;
	return is_open ? (uint64_t)file.st_dev << 32 ^ file.st_ino : 0;
}

socklen_t local_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "anyverbs/%u/%s", geteuid(),
		 name);
	return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

static int open_socket(const char *name, struct sockaddr_un *address, socklen_t *length)
{
	*length = local_address(name, address);
	return socket(AF_UNIX, LOCAL_SOCKET_TYPE, 0);
}

static int keep_if_same_user(int socket, pid_t *pid)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (socket < 0)
		return -1;
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid()) {
		close(socket);
		errno = EACCES;
		return -1;
	}
	*pid = peer.pid;
	return socket;
}

int local_listen(const char *name)
{
	struct sockaddr_un address;
	socklen_t length;
	int socket = open_socket(name, &address, &length);

	if (socket >= 0 &&
	    (bind(socket, (struct sockaddr *)&address, length) || listen(socket, SOMAXCONN)))
		close_descriptor(&socket);
	return socket;
}

int local_connect(const char *name, pid_t *pid)
{
	struct sockaddr_un address;
	socklen_t length;
	int socket = open_socket(name, &address, &length);

	if (socket >= 0 && connect(socket, (struct sockaddr *)&address, length))
		close_descriptor(&socket);
	return keep_if_same_user(socket, pid);
}

int local_accept(int listener, pid_t *pid)
{
	return keep_if_same_user(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK), pid);
}

int local_send(int socket, const void *message, size_t length, const int *descriptors, size_t count)
{
	union descriptor_space space = { 0 };
	struct iovec data = { (void *)message, length };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };

	if (count) {
		header.msg_control = &space;
		header.msg_controllen = CMSG_SPACE(count * sizeof(int));
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		memcpy(CMSG_DATA(&space.header), descriptors, count * sizeof(int));
	}
	return sendmsg(socket, &header, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

ssize_t local_receive(int socket, void *message, size_t room, int *descriptors, size_t count)
{
	union descriptor_space space;
	struct iovec data = { message, room };
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = CMSG_LEN(count * sizeof(int)) };

	for (size_t i = 0; i < count; i++)
		descriptors[i] = -1;

	ssize_t length = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);

	/* A peer that left messages unread is reported once, ahead of those that it sent. */
	if (length < 0 && errno == ECONNRESET)
		length = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
	if (length < 0)
		return -1;
	if (count && CMSG_FIRSTHDR(&header) && space.header.cmsg_type == SCM_RIGHTS)
		memcpy(descriptors, CMSG_DATA(&space.header), space.header.cmsg_len - CMSG_LEN(0));

	bool damaged = header.msg_flags & (MSG_TRUNC | MSG_CTRUNC);

	for (size_t i = 0; i < count && (damaged || !length); i++)
		close_descriptor(&descriptors[i]);
	if (!damaged)
		return length;
	errno = EMSGSIZE;
	return -1;
}

static void *map_unforked(int descriptor, size_t offset, size_t size, bool writable)
{
	int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
	void *memory =
		mmap(NULL, size, protection, MAP_SHARED | MAP_NORESERVE, descriptor, (off_t)offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	/* A core dump would read, and so allocate, every page of a sparse mapping. */
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

void *local_memory_create(const char *name, size_t size, bool others_write, int *descriptor)
{
	int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
	struct rlimit limit;
	void *memory = NULL;

	/* Past this limit ftruncate() raises SIGXFSZ, which would end the program. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
		*descriptor = -1;
		errno = EFBIG;
		return NULL;
	}
	*descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (*descriptor >= 0 && ftruncate(*descriptor, (off_t)size) == 0)
		memory = map_unforked(*descriptor, 0, size, true);
	if (memory &&
	    fcntl(*descriptor, F_ADD_SEALS, others_write ? seals : seals | F_SEAL_FUTURE_WRITE)) {
		munmap(memory, size);
		memory = NULL;
	}
	if (!memory)
		close_descriptor(descriptor);
	return memory;
}

int local_memory_copy(const char *name, const void *bytes, size_t size)
{
	int descriptor;
	void *memory = local_memory_create(name, size, false, &descriptor);

	if (memory)
		munmap(memcpy(memory, bytes, size), size);
	return descriptor;
}

static bool stays_at(int descriptor, size_t size)
{
	int seals = fcntl(descriptor, F_GET_SEALS);
	struct stat file;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(descriptor, &file) ||
	    (size_t)file.st_size != size) {
		errno = EPROTO;
		return false;
	}
	return true;
}

void *local_memory_map(int descriptor, size_t size, bool writable)
{
	return stays_at(descriptor, size) ? map_unforked(descriptor, 0, size, writable) : NULL;
}

void *local_memory_map_part(int descriptor, size_t size, size_t offset, size_t length)
{
	return stays_at(descriptor, size) ? map_unforked(descriptor, offset, length, false) : NULL;
}
