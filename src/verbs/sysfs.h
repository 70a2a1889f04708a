/*
 * The files of the /sys view: which there are, and what each says. The build makes the view's tree
 * from this table (tree/main.c), so a new file needs only a row and a function in sysfs.c.
 */
#pragma once

#include "device/port.h"
#include "util/sysfs.h"

#define SYSFS_CLASS "/sys/class/infiniband"
/* The device's link `device` leads here, because libfabric reads a PCI address from its target. */
#define SYSFS_HARDWARE ".pci/0000:00:00.0"

/* What a file is printed from. */
struct sysfs_query {
	struct model model;
	struct port port;
	const struct sysfs_file *file;
	uint32_t index; /* of the file in a numbered folder */
	FILE *out;
};

enum sysfs_numbering {
	SYSFS_SINGLE,
	SYSFS_EACH_GID,
	SYSFS_EACH_PKEY,
};

struct sysfs_file {
	const char *path; /* under the device's folder, unless it starts with a slash */
	int (*print)(const struct sysfs_query *query); /* returns 0 or an errno value */
	const char *text; /* the contents, if `print` is NULL; else free for it to use */
	enum sysfs_numbering numbering; /* unless single, `path` is a folder of files 0, 1, ... */
};

/* Ends with a zeroed entry. */
extern const struct sysfs_file sysfs_files[];

/* How many files this row stands for. */
uint32_t sysfs_file_count(const struct sysfs_file *file, const struct model *model);
