/* What libibverbs exports and the installed headers may not declare. */
#pragma once

#include <infiniband/verbs.h>

/* From the interface for providers, which some programs use too. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);
