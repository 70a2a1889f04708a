#include "util/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *const device_kind_names[] = { [DEVICE_ROCE] = "roce", [DEVICE_IB] = "ib", NULL };

static const char *parse_flag(bool *flag, const char *value)
{
	*flag = strcmp(value, "1") == 0;
	return *flag || strcmp(value, "0") == 0 ? NULL : "1 or 0";
}

static const char *parse_device(struct settings *settings, const char *value)
{
	for (size_t kind = 0; device_kind_names[kind]; kind++) {
		if (strcasecmp(value, device_kind_names[kind]) == 0) {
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

static const char *parse_network(struct settings *settings, const char *value)
{
	if (!*value || strlen(value) >= sizeof(settings->network))
		return "the name of a network interface, such as eth0";
	snprintf(settings->network, sizeof(settings->network), "%s", value);
	return NULL;
}

static const char *parse_socket_buffer(struct settings *settings, const char *value)
{
	char *end;
	unsigned long bytes = strtoul(value, &end, 10);

	if (*end || bytes < 65536 || bytes > 1 << 29)
		return "a number of bytes from 65536 to 536870912";
	settings->socket_buffer = (unsigned)bytes;
	return NULL;
}

static const char *parse_cm_timeout(struct settings *settings, const char *value)
{
	char *end;
	unsigned long milliseconds = strtoul(value, &end, 10);

	if (*end || milliseconds < 1 || milliseconds > 3600000)
		return "a number of milliseconds from 1 to 3600000";
	settings->cm_timeout = (unsigned)milliseconds;
	return NULL;
}

const struct setting setting_table[] = {
	{ "device", "ANYVERBS_DEVICE", "KIND", "The device: roce (the default) or ib",
	  parse_device },
	{ "network", "ANYVERBS_NETWORK", "IFACE",
	  "Speak RoCEv2 with other hosts on this interface, trusting all who can reach it",
	  parse_network },
	{ "socket-buffer", "ANYVERBS_SOCKET_BUFFER", "BYTES",
	  "The size to ask for each UDP socket's buffer (4194304)", parse_socket_buffer },
	{ "cm-timeout", "ANYVERBS_CM_TIMEOUT", "MS",
	  "How long the connection manager waits before it asks a peer again (4294)",
	  parse_cm_timeout },
	{ "verbose", "ANYVERBS_VERBOSE", NULL, "Say why each refused call was refused",
	  parse_verbose },
	{ 0 },
};

static struct settings current = { .socket_buffer = 4 << 20, .cm_timeout = 4294 };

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
