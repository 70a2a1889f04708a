/* The table of settings, as command-line options. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/debugging.h"
#include "cli/subnet.h"
#include "util/settings.h"

/* Past every character, so that argp gives the options no short form. */
#define FIRST_KEY 0x1000

static int count;

static void apply(const struct setting *setting, const char *value, struct argp_state *state)
{
	struct settings scratch = { 0 };
	const char *expected = setting->parse(&scratch, value);

	if (expected)
		argp_error(state, "--%s is \"%s\", but must be %s", setting->option, value,
			   expected);

	/* The first use of an option replaces what was inherited. */
	static uint64_t used;
	uint64_t bit = UINT64_C(1) << (setting - setting_table);
	bool adds = used & bit && setting->argument && strstr(setting->argument, "...");
	char *whole = text_format("%s%s%s", adds ? getenv(setting->variable) : "", adds ? ";" : "",
				  value);

	used |= bit;
	if (setenv(setting->variable, whole, 1))
		die("cannot set %s: %m", setting->variable);
	free(whole);
}

static void check_files(void)
{
	subnet_check_option();
	debugging_check_options();
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key >= FIRST_KEY && key < FIRST_KEY + count)
		apply(&setting_table[key - FIRST_KEY], argument ? argument : "1", state);
	else if (key != ARGP_KEY_SUCCESS)
		return ARGP_ERR_UNKNOWN;
	else if (settings()->problem[0])
		argp_error(state, "%s", settings()->problem);
	else
		check_files();
	return 0;
}

const struct argp *options_parser(void)
{
	static struct argp parser = { .parser = parse_option };
	struct argp_option *options;

	while (setting_table[count].option)
		count++;
	options = calloc(count + 1, sizeof(*options));
	if (!options)
		die("out of memory");
	for (int i = 0; i < count; i++) {
		const struct setting *setting = &setting_table[i];

		options[i] = (struct argp_option){
			.name = setting->option,
			.key = FIRST_KEY + i,
			.arg = setting->argument,
			.doc = text_format("%s [%s]", setting->help, setting->variable),
		};
	}
	parser.options = options;
	return &parser;
}
