#include "cli/environment.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"

/* Preloading is what beats a program's RPATH. */
static const char *const libraries[] = {
	"libanyverbs-view.so", "libibverbs.so.1", "libibverbs.so",  "librdmacm.so.1",
	"libefa.so.1",         "libmlx5.so.1",    "libibumad.so.3",
};

const char *const environment_variables[] = { "LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS",
					      NULL };

const char *environment_private_folder(void)
{
	static char *folder;
	char *command;

	if (folder)
		return folder;
	command = realpath("/proc/self/exe", NULL);
	if (!command)
		die("cannot find this command through /proc/self/exe: %m; is /proc mounted?");
	folder = text_format("%s/lib/anyverbs", dirname(dirname(command)));
	free(command);
	return folder;
}

static bool list_has(const char *list, const char *item)
{
	size_t length = strlen(item);

	for (const char *at = list; (at = strstr(at, item)); at++)
		if ((at == list || at[-1] == ':') && (!at[length] || at[length] == ':'))
			return true;
	return false;
}

enum end {
	FRONT,
	BACK,
};

/* Adds `item` to a variable that holds a list with colons between. */
static void list_add(const char *variable, const char *item, enum end end)
{
	const char *old = getenv(variable);
	char *list;

	if (!old || !*old)
		list = text_format("%s", item);
	else if (list_has(old, item))
		return;
	else
		list = text_format("%s:%s", end == FRONT ? item : old, end == FRONT ? old : item);
	if (setenv(variable, list, 1))
		die("cannot set %s: %m", variable);
	free(list);
}

static void preload(const char *folder, const char *library)
{
	char *path = text_format("%s/%s", folder, library);
	/*
	 * A space would split an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. So the loader
	 * is left to search, for a link whose name no folder in an RPATH has.
	 */
	char *link = strchr(folder, ' ') ? text_format("own-%s", library) : NULL;

	if (access(path, R_OK))
		die("cannot read %s: %m; the command must stay in the bin/ beside that lib/", path);
	/* Behind the user's own, which may wrap verbs or be a sanitizer's runtime. */
	list_add("LD_PRELOAD", link ? link : path, BACK);
	free(link);
	free(path);
}

void environment_enter(void)
{
	const char *folder = environment_private_folder();
	char *links = text_format("%s/links", folder);

	if (strpbrk(folder, ":;"))
		die("the dynamic loader cannot use \"%s\", which has a colon or semicolon in its "
		    "name; move anyverbs to another folder",
		    folder);
#ifdef SANITIZER_RUNTIME
	/* As a mere dependency it would come after libc, and see no allocation. */
	preload(folder, "libanyverbs-sanitizer.so");
	list_add("LD_PRELOAD", SANITIZER_RUNTIME, BACK);
#endif
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		preload(folder, libraries[i]);
	/*
	 * Not the folder itself: ld searches this path too, and would link a program against a
	 * mixture of our libraries and the system's. dlopen() finds a preloaded library by its
	 * SONAME.
	 */
	list_add("LD_LIBRARY_PATH", links, FRONT);
	free(links);
	/* AddressSanitizer aborts if any library is loaded before it. */
	list_add("ASAN_OPTIONS", "verify_asan_link_order=0", FRONT);
}
