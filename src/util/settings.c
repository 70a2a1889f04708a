#include "util/settings.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/clock.h"
#include "util/route.h"

const char *const device_kind_names[] = {
	[DEVICE_ROCE] = "roce", [DEVICE_IB] = "ib", [DEVICE_EFA] = "efa", NULL
};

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
	return "roce, ib or efa";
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

static bool parse_number(unsigned *number, const char *value, unsigned least, unsigned most)
{
	char *end;
	unsigned long parsed = strtoul(value, &end, 10);

	if (!isdigit((unsigned char)*value) || *end || parsed < least || parsed > most)
		return false;
	*number = (unsigned)parsed;
	return true;
}

static const char *parse_socket_buffer(struct settings *settings, const char *value)
{
	return parse_number(&settings->socket_buffer, value, 65536, 1 << 29)
		       ? NULL
		       : "a number of bytes from 65536 to 536870912";
}

static const char *parse_max_datagram(struct settings *settings, const char *value)
{
	return parse_number(&settings->max_datagram, value, 1, 32768)
		       ? NULL
		       : "a number of bytes from 1 to 32768";
}

static const char *parse_srd_reorder(struct settings *settings, const char *value)
{
	return parse_number(&settings->srd_reorder, value, 0, 100)
		       ? NULL
		       : "a whole percentage from 0 to 100";
}

static const char *parse_seed(struct settings *settings, const char *value)
{
	char *end;

	errno = 0;
	settings->seed = strtoull(value, &end, 10);
	return isdigit((unsigned char)*value) && !*end && !errno ? NULL
								 : "a whole number below 2^64";
}

static const char *parse_cm_timeout(struct settings *settings, const char *value)
{
	return parse_number(&settings->cm_timeout, value, 1, 3600000)
		       ? NULL
		       : "a number of milliseconds from 1 to 3600000";
}

static const char *parse_subnet(struct settings *settings, const char *value)
{
	if (!*value || strlen(value) >= sizeof(settings->subnet))
		return "switch, a torus such as torus:4x4x4, or a file of path records";
	snprintf(settings->subnet, sizeof(settings->subnet), "%s", value);
	return NULL;
}

static const char *parse_node(struct settings *settings, const char *value)
{
	char *end;
	unsigned long lid = strtoul(value, &end, strncasecmp(value, "0x", 2) ? 10 : 16);

	if (*end || lid < 1 || lid > LAST_UNICAST_LID)
		return "a LID from 1 to 49151";
	settings->node = (uint16_t)lid;
	return NULL;
}

static const char *parse_path_sl(struct settings *settings, const char *value)
{
	return parse_flag(&settings->path_sl, value);
}

static const char *parse_path_cache(struct settings *settings, const char *value)
{
	unsigned seconds;

	if (!parse_number(&seconds, value, 0, 1000000))
		return "a number of seconds from 0 to 1000000";
	settings->path_lifetime = seconds * SECOND;
	return NULL;
}

static const char *parse_quiet(struct settings *settings, const char *value)
{
	bool on;
	const char *expected = parse_flag(&on, value);

	if (on)
		settings->verbosity = VERBOSITY_QUIET;
	return expected;
}

static const char *parse_capture(struct settings *settings, const char *value)
{
	if (!*value || strlen(value) >= sizeof(settings->capture))
		return "the name of a file";
	snprintf(settings->capture, sizeof(settings->capture), "%s", value);
	return NULL;
}

static const char *parse_fault(struct settings *settings, const char *value)
{
	return fault_rules_parse(&settings->faults, value);
}

static const char *parse_profile(struct settings *settings, const char *value)
{
	return profile_load(&settings->profile, value);
}

static const char *parse_strict(struct settings *settings, const char *value)
{
	return parse_flag(&settings->strict, value);
}

const struct setting setting_table[] = {
	{ "device", "ANYVERBS_DEVICE", "KIND", "The device: roce (the default), ib or efa",
	  parse_device },
	{ "network", "ANYVERBS_NETWORK", "IFACE",
	  "Speak RoCEv2 with other hosts on this interface, trusting all who can reach it",
	  parse_network },
	{ "socket-buffer", "ANYVERBS_SOCKET_BUFFER", "BYTES",
	  "The size to ask for each UDP socket's buffer (4194304)", parse_socket_buffer },
	{ "cm-timeout", "ANYVERBS_CM_TIMEOUT", "MS",
	  "How long the connection manager waits before it asks a peer again (4294)",
	  parse_cm_timeout },
	{ "max-datagram", "ANYVERBS_MAX_DATAGRAM", "BYTES",
	  "The largest datagram that the port takes (its MTU; 8928 on efa)", parse_max_datagram },
	{ "srd-reorder", "ANYVERBS_SRD_REORDER", "PERCENT",
	  "How many of efa's SRD messages are overtaken by the next (5)", parse_srd_reorder },
	{ "seed", "ANYVERBS_SEED", "NUMBER", "Decides every random choice, repeatably (1)",
	  parse_seed },
	{ "subnet", "ANYVERBS_SUBNET", "SUBNET",
	  "The ib device's subnet: switch, torus:4x4x4, or a file of `saquery -p` output",
	  parse_subnet },
	{ "node", "ANYVERBS_NODE", "LID", "The node of the subnet to run at (its first)",
	  parse_node },
	{ "path-sl", "ANYVERBS_PATH_SL", NULL, "Give each QP and address handle the SL of its path",
	  parse_path_sl },
	{ "path-cache", "ANYVERBS_PATH_CACHE", "SECONDS",
	  "How long a cached path record serves (300); 0 always asks the SA", parse_path_cache },
	{ "capture", "ANYVERBS_CAPTURE", "FILE", "Append all traffic to this pcap file",
	  parse_capture },
	{ "fault", "ANYVERBS_FAULT", "RULE...",
	  "Inject a fault, such as drop=0.05; see `anyverbs fault --help`", parse_fault },
	{ "profile", "ANYVERBS_PROFILE", "CARD",
	  "Enforce a card's limits: a name such as connectx-6, or a file of `ibv_devinfo -v` "
	  "output",
	  parse_profile },
	{ "strict", "ANYVERBS_STRICT", NULL, "Report what works on a card only by luck",
	  parse_strict },
	{ "quiet", "ANYVERBS_QUIET", NULL, "Explain no failure", parse_quiet },
	{ "verbose", "ANYVERBS_VERBOSE", NULL, "Print every control call and every refusal",
	  parse_verbose },
	{ 0 },
};

static struct settings current = { .socket_buffer = 4 << 20,
				   .cm_timeout = 4294,
				   .path_lifetime = 300 * SECOND,
				   .srd_reorder = 5,
				   .seed = 1 };

/* Only the ib device has a subnet, so asking for one chooses it. */
static void choose_device(void)
{
	const char *named = getenv("ANYVERBS_DEVICE");

	if (!current.subnet[0] && !current.node && !current.path_sl)
		return;
	if (!named || !*named)
		current.device = DEVICE_IB;
	else if (current.device != DEVICE_IB && !current.problem[0])
		snprintf(current.problem, sizeof(current.problem),
			 "--subnet, --node and --path-sl need --device ib, not %.16s", named);
}

static void follow_profile(void)
{
	const char *named = getenv("ANYVERBS_DEVICE");

	if (current.profile.is_infiniband && (!named || !*named) && !current.network[0])
		current.device = DEVICE_IB;
	if (current.profile.is_loaded && current.device == DEVICE_EFA && !current.problem[0])
		snprintf(current.problem, sizeof(current.problem),
			 "--profile needs --device roce or ib");
}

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
	follow_profile();
	choose_device();
}

const struct settings *settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return &current;
}
