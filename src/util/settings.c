#include "util/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *parse_flag(bool *flag, const char *value)
{
	*flag = strcmp(value, "1") == 0;
	return *flag || strcmp(value, "0") == 0 ? NULL : "1 or 0";
}

static const char *parse_device(struct settings *settings, const char *value)
{
	static const char *const names[] = { [DEVICE_ROCE] = "roce", [DEVICE_IB] = "ib" };

	for (size_t kind = 0; kind < ARRAY_SIZE(names); kind++) {
		if (strcasecmp(value, names[kind]) == 0) {
			settings->device = (enum device_kind)kind;
			return NULL;
		}
	}
	return "roce or ib";
}

static const char *parse_verbose(struct settings *settings, const char *value)
{
	bool on;
	const char *expected = parse_flag(&on, value);

	if (on)
		settings->verbosity = VERBOSITY_VERBOSE;
	return expected;
}

const struct setting setting_table[] = {
	{ "device", "ANYVERBS_DEVICE", "KIND", "The device: roce (the default) or ib",
	  parse_device },
	{ "verbose", "ANYVERBS_VERBOSE", NULL, "Say why each refused call was refused",
	  parse_verbose },
	{ 0 },
};

static struct settings current;

static void read_environment(void)
{
	for (const struct setting *setting = setting_table; setting->option; setting++) {
		const char *value = getenv(setting->variable);
		const char *expected = value && *value ? setting->parse(&current, value) : NULL;

		if (expected)
			snprintf(current.problem, sizeof(current.problem),
				 "%s is \"%.64s\", but must be %s", setting->variable, value,
				 expected);
	}
}

const struct settings *settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &current;
}
