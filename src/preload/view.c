#include "preload/view.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <net/if.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/sysfs.h"

_Static_assert(sizeof(SYSFS_INTERFACE) >= IF_NAMESIZE, "an interface's name must fit the entry");

atomic_bool view_entered;

/* This process's tree, or empty if it has no device. */
static char root[PATH_MAX];

/* Reads the first line of a file of the view. */
static bool read_line(const char *path, char *line, size_t room)
{
	FILE *out = fmemopen(line, room, "w");
	int error = out ? anyverbs_sysfs_print(path, out) : errno;

	if (!out || fclose(out) || error)
		return false;
	line[strcspn(line, "\n")] = '\0';
	return *line;
}

static void find_root(void)
{
	char device[64] = "";
	char *library;
	Dl_info self;

	if (!read_line(SYSFS_DEVICE_NAME, device, sizeof(device)) || !dladdr(root, &self))
		return;
	library = canonicalize_file_name(self.dli_fname);
	if (library)
		snprintf(root, sizeof(root), "%s/view/%s", dirname(library), device);
	free(library);
}

/* If `path` leads through device/net/INTERFACE, returns it from INTERFACE on. */
static const char *interface_part(const char *path)
{
	const char *part = strstr(path, "/net/");
	char interface[IF_NAMESIZE + 1] = "";

	if (!part || !read_line(SYSFS_INTERFACE, interface, sizeof(interface)))
		return NULL;
	part += strspn(part + 4, "/") + 4;
	return strcspn(part, "/") == strlen(interface) && view_has_prefix(part, interface) ? part
											   : NULL;
}

const char *view_map(const char *path, char *room)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int saved = errno, length;
	const char *interface = interface_part(path);

	pthread_once(&once, find_root);
	if (interface)
		length = snprintf(room, PATH_MAX, "/sys/class/net/%s", interface);
	else
		length = snprintf(room, PATH_MAX, "%s%s", root, path);
	atomic_store_explicit(&view_entered, true, memory_order_relaxed);
	errno = saved;
	return length < PATH_MAX ? room : path;
}

/* Returns the path in the view for which `path` stands, or NULL. */
static const char *inside_tree(const char *path)
{
	const char *tree = strstr(path, SYSFS_TREE);
	const char *inside = tree ? strchr(tree + strlen(SYSFS_TREE), '/') : NULL;

	return view_claims(inside) ? inside : NULL;
}

void view_unmap(char *path)
{
	const char *inside = inside_tree(path);

	if (inside)
		memmove(path, inside, strlen(inside) + 1);
}

/* A program may be started in a folder of the view. */
__attribute__((constructor)) static void notice_working_directory(void)
{
	char folder[PATH_MAX];
	int saved = errno;

	if (getcwd(folder, sizeof(folder)) && view_claims(folder))
		atomic_store_explicit(&view_entered, true, memory_order_relaxed);
	errno = saved;
}

/* Puts the contents of the file `path` under `descriptor`. Returns 0 or an errno value. */
static int replace(int descriptor, const char *path)
{
	int flags = fcntl(descriptor, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
	int memory = memfd_create("anyverbs-sysfs", MFD_CLOEXEC | MFD_ALLOW_SEALING), error;
	FILE *out = memory < 0 ? NULL : fdopen(memory, "w");

	if (!out) {
		error = errno;
		if (memory >= 0)
			close(memory);
		return error;
	}
	error = anyverbs_sysfs_print(path, out);
	if (!error && (fseek(out, 0, SEEK_SET) ||
		       fcntl(memory, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) ||
		       dup3(memory, descriptor, flags) < 0))
		error = errno;
	fclose(out);
	return error;
}

/* Returns the path in the view of an open file, or NULL if it lies elsewhere. */
static const char *identify(int descriptor, char *room)
{
	char link[32];
	ssize_t length;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
	length = readlink(link, room, PATH_MAX - 1);
	if (length < 0)
		return NULL;
	room[length] = '\0';
	return inside_tree(room);
}

bool view_has_folder_of(int at, const char *path)
{
	char room[PATH_MAX];
	int saved = errno;

	if (view_claims(path))
		return true;
	snprintf(room, sizeof(room), "%s", path);

	int folder = openat(at, dirname(room), O_PATH | O_DIRECTORY | O_CLOEXEC);
	bool is_inside = folder >= 0 && identify(folder, room);

	if (folder >= 0)
		close(folder);
	errno = saved;
	return is_inside;
}

int view_fill(int descriptor)
{
	char room[PATH_MAX];
	struct stat status;
	const char *path;
	int flags;

	if (fstat(descriptor, &status) || !S_ISREG(status.st_mode) || status.st_size)
		return 0;
	flags = fcntl(descriptor, F_GETFL);
	path = flags & O_PATH ? NULL : identify(descriptor, room);
	if (!path)
		return 0;
	return (flags & O_ACCMODE) == O_RDONLY ? replace(descriptor, path) : EACCES;
}

void view_rename(struct dirent *entry)
{
	char interface[IF_NAMESIZE + 1] = "";
	int saved = errno;

	if (strcmp(entry->d_name, SYSFS_INTERFACE) == 0 &&
	    read_line(SYSFS_INTERFACE, interface, sizeof(interface)))
		memcpy(entry->d_name, interface, sizeof(interface));
	errno = saved;
}
