#include "cli/command.h"

#include <stdarg.h>
#include <stdlib.h>

void die(const char *message, ...)
{
	va_list arguments;

	va_start(arguments, message);
	fputs("anyverbs: ", stderr);
	vfprintf(stderr, message, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(EXIT_FAILURE);
}

char *text_format(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		die("out of memory");
	va_end(arguments);
	return text;
}
