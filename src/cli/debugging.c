#include "cli/debugging.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/command.h"
#include "util/capture_file.h"
#include "util/explain.h"
#include "util/settings.h"

static void make_absolute(const char *variable)
{
	char *path = realpath(getenv(variable), NULL);

	if (!path || setenv(variable, path, 1))
		die("cannot find the file that %s names: %m", variable);
	free(path);
}

void debugging_check_options(void)
{
	const struct settings *chosen = settings();

	if (chosen->profile.is_loaded && !chosen->profile.is_built_in)
		make_absolute("ANYVERBS_PROFILE");
	if (!chosen->capture[0])
		return;

	int file = capture_file_open(chosen->capture, chosen->device == DEVICE_IB);

	if (file < 0)
		die("%s", explain_last_refusal());
	close(file);
	make_absolute("ANYVERBS_CAPTURE");
}
