/* How the view of /sys (src/preload) asks libibverbs what a file says (src/verbs/sysfs.c). */
#pragma once

#include <stdio.h>

#include "util/compiler.h"

/* The view's folders and empty files: lib/anyverbs/view/DEVICE/{sys,dev}. */
#define SYSFS_TREE "/anyverbs/view/"

/* Holds the name of this process's device. */
#define SYSFS_DEVICE_NAME "/sys/class/infiniband_verbs/uverbs0/ibdev"
/*
 * The one entry of the folder device/net. The view lists it under the name that it holds, which is
 * that of the main network interface, and so fits in its place.
 */
#define SYSFS_INTERFACE "main-network-interface"

/*
 * Prints the contents of the file `path`, which has no link or dot in it, or of SYSFS_INTERFACE.
 * Returns 0 or an errno value. It is thread-safe, and opens no device.
 */
EXPORT int anyverbs_sysfs_print(const char *path, FILE *out);
