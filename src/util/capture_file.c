#include "util/capture_file.h"

#include <fcntl.h>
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
};

struct header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2];
	uint32_t snapshot_length, link_type;
};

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
	if (!status.st_size && write(file, &wanted, sizeof(wanted)) != sizeof(wanted))
		return refuse(EIO, "cannot write to %s: %s", path, strerror(errno));
	if (pread(file, &found, sizeof(found), 0) != sizeof(found) ||
	    memcmp(&found, &wanted, sizeof(found)) != 0)
		return refuse(EINVAL,
			      "cannot capture to %s, which holds something other than a capture of "
			      "%s traffic: remove it, or name another file",
			      path, is_infiniband ? "InfiniBand" : "RoCEv2");
	return 0;
}

int capture_file_open(const char *path, bool is_infiniband)
{
	/* It will hold keys and the program's data. */
	int file =
		open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);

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
