#include "util/explain.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "util/settings.h"

static _Thread_local const char *current_call;
static _Thread_local char last_refusal[512];

int call_begin(const char *name)
{
	current_call = name;
	return 0;
}

int call_end(int error)
{
	current_call = NULL;
	if (error)
		errno = error;
	return error;
}

static PRINTF(2, 0) void say(const char *call, const char *reason, va_list arguments)
{
	char text[512];

	if (settings()->verbosity < VERBOSITY_VERBOSE)
		return;
	vsnprintf(text, sizeof(text), reason, arguments);
	dprintf(STDERR_FILENO, "anyverbs: %s%s%s\n", call ? call : "", call ? ": " : "", text);
}

void explain_refusal(int error, const char *reason, ...)
{
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(last_refusal, sizeof(last_refusal), reason, arguments);
	va_end(arguments);
	va_start(arguments, reason);
	say(current_call, reason, arguments);
	va_end(arguments);
	errno = error;
}

const char *explain_last_refusal(void)
{
	return last_refusal;
}

void explain(const char *reason, ...)
{
	int saved = errno;
	va_list arguments;

	va_start(arguments, reason);
	say(NULL, reason, arguments);
	va_end(arguments);
	errno = saved;
}
