/* What /proc tells of another process. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether a signal or a debugger has stopped every thread of it. False if there is no telling. */
bool process_is_stopped(pid_t pid);
