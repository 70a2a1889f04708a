#include "util/capture_file.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/explain.h"
#include "util/local.h"

#define MAGIC_NANOSECONDS 0xa1b23c4du

enum {
	LINK_RAW_IP = 101,
	LINK_ERF = 197, /* the only wrapping in which Wireshark reads InfiniBand */
	SNAPSHOT_LENGTH = 65535,
	PRIVATE = 0600, /* the file holds keys and the program's data */
};

struct header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2];
	uint32_t snapshot_length, link_type;
};

/* At the limit on file size, write() raises SIGXFSZ, which would end the program. */
static ssize_t write_without_signal(int file, const void *bytes, size_t size)
{
	sigset_t signal, callers;

	sigemptyset(&signal);
	sigaddset(&signal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &signal, &callers);

	ssize_t written = write(file, bytes, size);

	if (written < 0 && errno == EFBIG) {
		sigtimedwait(&signal, NULL, &(struct timespec){ 0 });
		errno = EFBIG;
	}
	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	return written;
}

int capture_file_append(int file, const void *bytes, size_t size)
{
	ssize_t written = write_without_signal(file, bytes, size);
	struct stat status;

	if (written < 0)
		return errno;
	if ((size_t)written == size)
		return 0;

	/* Half a record would hide from readers all that a later run appends. */
	off_t end = lseek(file, 0, SEEK_CUR);

	if (fstat(file, &status) == 0 && status.st_size >= end && ftruncate(file, end - written))
		return errno;
	return ENOSPC;
}

static int prepare(int file, const char *path, bool is_infiniband)
{
	struct header found, wanted = { .magic = MAGIC_NANOSECONDS,
					.major = 2,
					.minor = 4,
					.snapshot_length = SNAPSHOT_LENGTH,
					.link_type = is_infiniband ? LINK_ERF : LINK_RAW_IP };
	struct stat status;

	if (fstat(file, &status) || !S_ISREG(status.st_mode))
		return refuse(EINVAL, "cannot capture to %s, which is not a regular file", path);

	int error = status.st_size ? 0 : capture_file_append(file, &wanted, sizeof(wanted));

	if (error)
		return refuse(EIO, "cannot write to %s: %s", path, strerror(error));
	if (pread(file, &found, sizeof(found), 0) != sizeof(found) ||
	    memcmp(&found, &wanted, sizeof(found)) != 0)
		return refuse(EINVAL,
			      "cannot capture to %s, which holds something other than a capture of "
			      "%s traffic: remove it, or name another file",
			      path, is_infiniband ? "InfiniBand" : "RoCEv2");
	if (status.st_mode & (S_IRWXG | S_IRWXO) && fchmod(file, PRIVATE))
		return refuse(errno,
			      "cannot capture to %s, because other users could read it, and "
			      "its mode cannot be changed: %s",
			      path, strerror(errno));
	return 0;
}

int capture_file_open(const char *path, bool is_infiniband)
{
	int file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
			PRIVATE);

	if (file < 0) {
		refuse(errno, "cannot capture to %s: %s", path, strerror(errno));
		return -1;
	}
	/* Of the processes that start together, one writes the header. */
	flock(file, LOCK_EX);

	int error = prepare(file, path, is_infiniband);

	flock(file, LOCK_UN);
	if (error)
		close_descriptor(&file);
	errno = error;
	return file;
}
