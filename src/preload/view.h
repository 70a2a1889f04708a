/*
 * The view of /sys/class/infiniband and /dev/infiniband. Paths under them lead into a tree of
 * folders, links and empty files that was made at build time, and opening one of those files yields
 * a memfd with its present contents. So nothing is written anywhere. Everything is thread-safe.
 */
#pragma once

#include <dirent.h>
#include <stdatomic.h>
#include <string.h>

#include "util/compiler.h"

static inline bool view_has_prefix(const char *path, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(path, prefix, length) == 0 &&
	       (!path[length] || path[length] == '/' || path[length] == '_');
}

/* All that a path elsewhere costs. */
static inline bool view_claims(const char *path)
{
	/* libc declares that paths are not null, yet answers EFAULT; keep the test. */
	__asm__("" : "+r"(path));
	return path && path[0] == '/' &&
	       (view_has_prefix(path, "/sys/class/infiniband") ||
		view_has_prefix(path, "/dev/infiniband"));
}

/* Set once this process may hold a folder of the view, open or as its working directory. */
extern atomic_bool view_entered;

/* Whether opening `path` may reach a file of the view. */
static inline bool view_may_hold(const char *path)
{
	__asm__("" : "+r"(path));
	return view_claims(path) ||
	       (atomic_load_explicit(&view_entered, memory_order_relaxed) && path && *path != '/');
}

/* Returns where a claimed path really lies. `room` has PATH_MAX bytes. */
const char *view_map(const char *path, char *room);
/* The reverse, in place. Leaves any other path alone. */
void view_unmap(char *path);

/* Whether a file made at `path`, which may be relative to `at`, would lie in the view. */
bool view_has_folder_of(int at, const char *path);

/*
 * If `descriptor` is one of the tree's empty files, puts its contents in its place. Returns 0, or
 * an errno value with which the open must fail.
 */
int view_fill(int descriptor);

/* Gives the entry of device/net its true name. */
void view_rename(struct dirent *entry);
