/* anyverbs env: what `run` would set, for a POSIX shell to evaluate. */
#include <stdlib.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "util/settings.h"

static void print_export(const char *variable)
{
	const char *value = getenv(variable);

	if (!value)
		return;
	printf("export %s='", variable);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

int command_env(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = options_parser() }, { 0 } };
	const struct argp parser = {
		.doc = "Print the settings of `anyverbs run` as shell commands."
		       "\vTo give every later command the device: eval \"$(anyverbs env)\"",
		.children = children,
	};

	argp_parse(&parser, argc, argv, 0, NULL, NULL);
	environment_enter();
	for (const char *const *variable = environment_variables; *variable; variable++)
		print_export(*variable);
	for (const struct setting *setting = setting_table; setting->option; setting++)
		print_export(setting->variable);
	return EXIT_SUCCESS;
}
