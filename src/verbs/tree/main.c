/* Run by the build in an empty folder: makes there the view's tree for each kind of device. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/sysfs.h"

static void make_parents(char *path)
{
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		if (mkdir(path, 0755) && errno != EEXIST)
			err(EXIT_FAILURE, "%s", path);
	}
}

/* Makes a link to `target`, or an empty file if that is NULL. The path is as in sysfs_files. */
static PRINTF(3, 4) void make(const struct model *model, const char *target, const char *format,
			      ...)
{
	char name[NAME_MAX], path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	if (*name == '/')
		snprintf(path, sizeof(path), "%s%s", model->name, name);
	else
		snprintf(path, sizeof(path), "%s" SYSFS_CLASS "/%s/%s", model->name, model->name,
			 name);
	make_parents(path);
	if (target ? symlink(target, path) : mknod(path, S_IFREG | 0444, 0))
		err(EXIT_FAILURE, "%s", path);
}

static void make_tree(const struct model *model)
{
	for (const struct sysfs_file *file = sysfs_files; file->path; file++) {
		if (file->numbering == SYSFS_SINGLE)
			make(model, NULL, "%s", file->path);
		else
			for (uint32_t index = 0; index < sysfs_file_count(file, model); index++)
				make(model, NULL, "%s/%u", file->path, index);
	}
	make(model, SYSFS_HARDWARE, "device");
	make(model, "../anyverbs", SYSFS_HARDWARE "/driver");
	make(model, "/sys/class/net/lo", SYSFS_HARDWARE "/net/" SYSFS_INTERFACE);
	/* UCX takes only a device whose node is a character device that it may read and write. */
	make(model, "/dev/null", "/dev/infiniband/uverbs0");
	make(model, "/dev/null", "/dev/infiniband/rdma_cm");
}

int main(void)
{
	umask(022);
	for (int kind = 0; device_kind_names[kind]; kind++) {
		struct model model;

		model_init(&model, kind);
		make_tree(&model);
	}
	return EXIT_SUCCESS;
}
