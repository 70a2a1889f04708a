#include "util/process.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* It may be another PID namespace's, where the same number is another process. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

static bool thread_is_stopped(const char *stat_name)
{
	char text[64] = "";
	FILE *file = fopen(stat_name, "rce");

	if (!file)
		return false;

	/* The state follows the thread's name, which is in brackets and may hold anything. */
	const char *name_end = fread(text, 1, sizeof(text) - 1, file) ? strrchr(text, ')') : NULL;

	fclose(file);
	return name_end && name_end[1] && name_end[2] && strchr("TtZ", name_end[2]);
}

bool process_is_stopped(pid_t pid)
{
	char pattern[32];
	glob_t threads = { 0 };

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", pid);

	bool is_stopped = proc_is_ours() && glob(pattern, GLOB_NOSORT, NULL, &threads) == 0;

	for (size_t i = 0; is_stopped && i < threads.gl_pathc; i++)
		is_stopped = thread_is_stopped(threads.gl_pathv[i]);
	globfree(&threads);
	return is_stopped;
}
