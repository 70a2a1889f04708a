/* The functions of libc that take a path and that programs use to explore /sys. */
#undef _FORTIFY_SOURCE /* it would define some of them inline */

#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "preload/view.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): types and argument lists cannot be parenthesised */

/*
 * Declares NEXT(name), the definition that ours hides. It is looked up at load time, because
 * dlsym() takes the loader's lock, and earlier only if another library's constructor comes first.
 */
#define HIDES(name)                                                                                \
	static void *find_##name(void)                                                             \
	{                                                                                          \
		static void *_Atomic next;                                                         \
                                                                                                   \
		if (unlikely(!next))                                                               \
			next = dlsym(RTLD_NEXT, #name);                                            \
		return next;                                                                       \
	}                                                                                          \
	__attribute__((constructor)) static void find_early_##name(void)                           \
	{                                                                                          \
		find_##name();                                                                     \
	}
#define NEXT(name) ((__typeof__(&name))find_##name())

/* Only a path in the view pays for the buffer: the caller may be on a small stack. */
#define MAP(path)                                                                                  \
	do {                                                                                       \
		if (unlikely(view_claims(path))) {                                                 \
			char *room = alloca(PATH_MAX);                                             \
                                                                                                   \
			(path) = view_map(path, room);                                             \
		}                                                                                  \
	} while (0)

/* A function that needs only its argument `path` mapped. */
#define WRAP(type, name, parameters, arguments)                                                    \
	EXPORT type name parameters;                                                               \
	HIDES(name)                                                                                \
	type name parameters                                                                       \
	{                                                                                          \
		MAP(path);                                                                         \
		return NEXT(name) arguments;                                                       \
	}

/* With 64-bit addresses, the large-file functions are the plain ones under another name. */
_Static_assert(sizeof(void *) == 8, "anyverbs needs a 64-bit system");
#define ALSO(other, name) __asm__(".globl " #other "\n.set " #other ", " #name);

/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP(int, euidaccess, (const char *path, int mode), (path, mode))
WRAP(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
WRAP(int, stat, (const char *path, struct stat *status), (path, status))
WRAP(int, lstat, (const char *path, struct stat *status), (path, status))
WRAP(int, fstatat, (int at, const char *path, struct stat *status, int flags),
     (at, path, status, flags))
WRAP(int, statx, (int at, const char *path, int flags, unsigned int mask, struct statx *status),
     (at, path, flags, mask, status))
WRAP(ssize_t, readlink, (const char *path, char *text, size_t size), (path, text, size))
WRAP(ssize_t, readlinkat, (int at, const char *path, char *text, size_t size),
     (at, path, text, size))
WRAP(ssize_t, __readlink_chk, (const char *path, char *text, size_t size, size_t limit),
     (path, text, size, limit))
WRAP(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
     (path, name, value, size))
WRAP(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size),
     (path, name, value, size))
WRAP(ssize_t, listxattr, (const char *path, char *list, size_t size), (path, list, size))
WRAP(ssize_t, llistxattr, (const char *path, char *list, size_t size), (path, list, size))
WRAP(int, chdir, (const char *path), (path))
WRAP(DIR *, opendir, (const char *path), (path))

/* Programs built before glibc 2.33 call these, with the version of struct stat in front. */
#define OLD_STAT(name, present, parameters, arguments) \
	EXPORT int name parameters; \
	int name parameters { return present arguments; }
OLD_STAT(__xstat, stat, (UNUSED int version, const char *path, struct stat *status), (path, status))
OLD_STAT(__lxstat, lstat, (UNUSED int version, const char *path, struct stat *status),
	 (path, status))
OLD_STAT(__fxstatat, fstatat,
	 (UNUSED int version, int at, const char *path, struct stat *status, int flags),
	 (at, path, status, flags))

HIDES(open)
HIDES(openat)
HIDES(fopen)
HIDES(getcwd)
HIDES(readdir)
HIDES(scandir)
HIDES(realpath)
HIDES(canonicalize_file_name)

ALSO(eaccess, euidaccess)
ALSO(stat64, stat)
ALSO(lstat64, lstat)
ALSO(fstatat64, fstatat)
ALSO(__xstat64, __xstat)
ALSO(__lxstat64, __lxstat)
ALSO(__fxstatat64, __fxstatat)
ALSO(open64, open)
ALSO(openat64, openat)
ALSO(__open64_2, __open_2)
ALSO(__openat64_2, __openat_2)
ALSO(fopen64, fopen)
ALSO(readdir64, readdir)
ALSO(scandir64, scandir)

/* What _FORTIFY_SOURCE makes of some calls. */
EXPORT int __open_2(const char *path, int flags);
EXPORT int __openat_2(int at, const char *path, int flags);
EXPORT char *__realpath_chk(const char *path, char *resolved, size_t limit);
EXPORT char *__getcwd_chk(char *room, size_t size, size_t limit);
_Noreturn void __chk_fail(void);
/* clang-format on */

/* The argument after `flags`, which is there only if they create a file. */
#define MODE_AFTER(flags)                                                                          \
	__extension__({                                                                            \
		unsigned int mode_ = 0;                                                            \
		va_list arguments_;                                                                \
                                                                                                   \
		va_start(arguments_, flags);                                                       \
		if (((flags)&O_CREAT) || ((flags)&O_TMPFILE) == O_TMPFILE)                         \
			mode_ = va_arg(arguments_, unsigned int);                                  \
		va_end(arguments_);                                                                \
		mode_;                                                                             \
	})

static COLD int view_open(int at, const char *path, int flags, unsigned int mode)
{
	int descriptor, error;

	/* Even its owner adds nothing to the tree. */
	if (flags & O_CREAT && view_has_folder_of(at, path))
		flags &= ~O_CREAT;
	MAP(path);
	descriptor = NEXT(openat)(at, path, flags, mode);
	error = descriptor < 0 ? 0 : view_fill(descriptor);
	if (!error)
		return descriptor;
	close(descriptor);
	errno = error;
	return -1;
}

EXPORT int open(const char *path, int flags, ...)
{
	unsigned int mode = MODE_AFTER(flags);

	if (unlikely(view_may_hold(path)))
		return view_open(AT_FDCWD, path, flags, mode);
	return NEXT(open)(path, flags, mode);
}

EXPORT int openat(int at, const char *path, int flags, ...)
{
	unsigned int mode = MODE_AFTER(flags);

	if (unlikely(view_may_hold(path)))
		return view_open(at, path, flags, mode);
	return NEXT(openat)(at, path, flags, mode);
}

int __open_2(const char *path, int flags)
{
	return open(path, flags, 0);
}

int __openat_2(int at, const char *path, int flags)
{
	return openat(at, path, flags, 0);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
	FILE *file;
	int error;

	if (likely(!view_may_hold(path)))
		return NEXT(fopen)(path, mode);
	if ((*mode != 'r' || strchr(mode, '+')) && view_has_folder_of(AT_FDCWD, path)) {
		errno = EACCES;
		return NULL;
	}
	MAP(path);
	file = NEXT(fopen)(path, mode);
	error = file ? view_fill(fileno(file)) : 0;
	if (!error)
		return file;
	fclose(file);
	errno = error;
	return NULL;
}

EXPORT char *getcwd(char *room, size_t size)
{
	char *path = NEXT(getcwd)(room, size);

	if (path)
		view_unmap(path);
	return path;
}

char *__getcwd_chk(char *room, size_t size, size_t limit)
{
	if (limit < size)
		__chk_fail();
	return getcwd(room, size);
}

EXPORT struct dirent *readdir(DIR *folder)
{
	struct dirent *entry = NEXT(readdir)(folder);

	if (unlikely(atomic_load_explicit(&view_entered, memory_order_relaxed)) && entry)
		view_rename(entry);
	return entry;
}

EXPORT int scandir(const char *path, struct dirent ***entries, int (*filter)(const struct dirent *),
		   int (*compare)(const struct dirent **, const struct dirent **))
{
	bool in_view = view_may_hold(path);
	int count;

	MAP(path);
	count = NEXT(scandir)(path, entries, filter, compare);
	for (int i = 0; in_view && i < count; i++)
		view_rename((*entries)[i]);
	return count;
}

EXPORT char *realpath(const char *path, char *resolved)
{
	bool in_view = view_may_hold(path);

	MAP(path);
	/* dlsym() may yield the oldest realpath(), which cannot allocate its result. */
	resolved = resolved ? NEXT(realpath)(path, resolved) : NEXT(canonicalize_file_name)(path);
	if (in_view && resolved)
		view_unmap(resolved);
	return resolved;
}

EXPORT char *canonicalize_file_name(const char *path)
{
	return realpath(path, NULL);
}

char *__realpath_chk(const char *path, char *resolved, size_t limit)
{
	if (limit < PATH_MAX)
		__chk_fail();
	return realpath(path, resolved);
}
