#include "util/profile.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/local.h"

enum {
	MAX_FILE_BYTES = 1 << 20
};

enum form {
	LIMIT,    /* a number; if it is not stated, ours stays */
	OPTIONAL, /* the same, but ibv_devinfo leaves it out when it is 0 */
	CODED,    /* a limit whose number is in brackets: "4096 (5)" */
	MASK,
	NAMES, /* a mask, with a name on each of the lines that follow */
};

#define FIELD(name, member, form)                                                                  \
	{                                                                                          \
		name, offsetof(struct profile_limits, member),                                     \
			sizeof(((struct profile_limits *)NULL)->member), form                      \
	}
#define DEVICE(member) FIELD(#member, device.orig_attr.member, LIMIT)
#define ODP(member) FIELD(#member, device.odp_caps.per_transport_caps.member, NAMES)

static const struct field {
	const char *name;
	size_t offset, size;
	enum form form;
} fields[] = {
	DEVICE(max_qp_wr), /* the first is the one that every profile must state */
	DEVICE(max_mr_size),
	DEVICE(max_qp),
	DEVICE(max_sge),
	DEVICE(max_sge_rd),
	DEVICE(max_cq),
	DEVICE(max_cqe),
	DEVICE(max_mr),
	DEVICE(max_pd),
	DEVICE(max_qp_rd_atom),
	DEVICE(max_qp_init_rd_atom),
	DEVICE(max_mw),
	DEVICE(max_mcast_grp),
	DEVICE(max_mcast_qp_attach),
	DEVICE(max_total_mcast_qp_attach),
	DEVICE(max_ah),
	DEVICE(max_srq),
	DEVICE(max_srq_wr),
	DEVICE(max_srq_sge),
	FIELD("atomic_cap", device.orig_attr.atomic_cap, CODED),
	FIELD("device_cap_flags", device.orig_attr.device_cap_flags, MASK),
	FIELD("general_odp_caps", device.odp_caps.general_caps, NAMES),
	ODP(rc_odp_caps),
	ODP(uc_odp_caps),
	ODP(ud_odp_caps),
	FIELD("xrc_odp_caps", device.xrc_odp_caps, NAMES),
	FIELD("completion timestamp_mask", device.completion_timestamp_mask, OPTIONAL),
	FIELD("max_cq_count", device.cq_mod_caps.max_cq_count, OPTIONAL),
	FIELD("max_cq_period", device.cq_mod_caps.max_cq_period, OPTIONAL),
	FIELD("maximum available device memory", device.max_dm_size, OPTIONAL),
	FIELD("max_mtu", port.max_mtu, CODED),
	FIELD("active_mtu", port.active_mtu, CODED),
	FIELD("max_msg_sz", port.max_msg_sz, LIMIT),
	/* No verb reports this one, so it has to be added to the file. */
	FIELD("max_inline_data", max_inline, LIMIT),
};

_Static_assert(ARRAY_SIZE(fields) <= PROFILE_MAX_FIELDS, "a profile has room for every field");

static const struct {
	const char *name;
	uint32_t bit;
} flags[] = {
	{ "ODP_SUPPORT", IBV_ODP_SUPPORT },
	{ "ODP_SUPPORT_IMPLICIT", IBV_ODP_SUPPORT_IMPLICIT },
	{ "SUPPORT_SEND", IBV_ODP_SUPPORT_SEND },
	{ "SUPPORT_RECV", IBV_ODP_SUPPORT_RECV },
	{ "SUPPORT_WRITE", IBV_ODP_SUPPORT_WRITE },
	{ "SUPPORT_READ", IBV_ODP_SUPPORT_READ },
	{ "SUPPORT_ATOMIC", IBV_ODP_SUPPORT_ATOMIC },
	{ "SUPPORT_SRQ", IBV_ODP_SUPPORT_SRQ_RECV },
};

/* The build makes this from the files in profiles/. */
static const struct {
	const char *name, *text;
} built_in[] = {
#include "util/profiles.inc"
};

struct reader {
	struct profile *profile;
	unsigned line, devices, link_layers;
	uint64_t *listed; /* the mask whose names are coming */
};

static _Thread_local char complaint[400];

#define complain(...) (snprintf(complaint, sizeof(complaint), __VA_ARGS__), complaint)

/* A byte-order mark, and the no-break spaces of text from a web page, count as blanks. */
static bool is_blank(char letter)
{
	return (unsigned char)letter <= ' ' || (unsigned char)letter > '~';
}

static char *trim(char *text)
{
	while (*text && is_blank(*text))
		text++;
	for (size_t length = strlen(text); length && is_blank(text[length - 1]);)
		text[--length] = '\0';
	return text;
}

static bool read_number(const struct field *field, const char *text, uint64_t *value)
{
	bool is_mtu = strstr(field->name, "_mtu");
	char *end;

	if (field->form == CODED)
		text = strchr(text, '(') ? strchr(text, '(') + 1 : "";
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	if (is_mtu && (*value < IBV_MTU_256 || *value > IBV_MTU_4096))
		return false;
	return isdigit((unsigned char)*text) && !errno &&
	       (!*end || is_blank(*end) || *end == ')' || strcasecmp(end, "Bytes") == 0);
}

/* A name may come again, for another port or for tag matching. The first counts. */
static const char *read_field(struct reader *reader, const char *name, const char *value)
{
	struct profile *profile = reader->profile;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (strcasecmp(name, fields[i].name) != 0 || profile->stated >> i & 1)
			continue;
		profile->stated |= UINT64_C(1) << i;
		if (fields[i].form == NAMES)
			reader->listed = &profile->values[i];
		else if (!read_number(&fields[i], value, &profile->values[i]))
			return complain(
				"what `ibv_devinfo -v` prints: line %u gives no valid number "
				"for %s",
				reader->line, fields[i].name);
	}
	return NULL;
}

static const char *read_line(struct reader *reader, char *line)
{
	const char *name = trim(strsep(&line, ":"));

	if (*name == '#')
		return NULL;
	if (!line) {
		for (size_t i = 0; reader->listed && i < ARRAY_SIZE(flags); i++)
			*reader->listed |= strcasecmp(name, flags[i].name) == 0 ? flags[i].bit : 0;
		return NULL;
	}
	if (strcasecmp(name, "Unknown flags") != 0)
		reader->listed = NULL;
	reader->devices += strcasecmp(name, "hca_id") == 0;
	if (strcasecmp(name, "link_layer") == 0 && !reader->link_layers++)
		reader->profile->is_infiniband = strcasecmp(trim(line), "InfiniBand") == 0;
	return read_field(reader, name, trim(line));
}

/* Takes over `text`. Of several devices, the first counts. */
static const char *read_text(struct profile *profile, char *text)
{
	struct reader reader = { .profile = profile };
	const char *expected = text ? NULL : "something that there is memory to read";

	for (char *rest = text; rest && !expected && reader.devices < 2;) {
		size_t length = strcspn(rest, "\r\n");
		char *line = rest;

		rest = line[length] ? line + length + 1 + !strncmp(line + length, "\r\n", 2) : NULL;
		line[length] = '\0';
		reader.line++;
		expected = read_line(&reader, line);
	}
	free(text);
	if (!expected && !(profile->stated & 1))
		return complain("what `ibv_devinfo -v` prints: this has no %s line, so was the -v "
				"left out?",
				fields[0].name);
	profile->is_loaded = !expected;
	return expected;
}

static const char *read_file(struct profile *profile, int file)
{
	struct stat status;

	if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_size > MAX_FILE_BYTES)
		return "a regular file of at most 1 MiB, which each process can read again";

	char *text = malloc(status.st_size + 1);
	ssize_t length = text ? read(file, text, status.st_size) : 0;

	if (length > 0 && memchr(text, '\0', length)) {
		free(text);
		return "plain text: this has a zero byte, as UTF-16 does";
	}
	if (text)
		text[length < 0 ? 0 : length] = '\0';
	return read_text(profile, text);
}

static const char *offer_choices(int error)
{
	size_t used = 0;

	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
		used += snprintf(complaint + used, sizeof(complaint) - used, "%s, ",
				 built_in[i].name);
	snprintf(complaint + used, sizeof(complaint) - used,
		 "or a file of `ibv_devinfo -v` output (%s)", strerror(error));
	return complaint;
}

const char *profile_load(struct profile *profile, const char *name)
{
	*profile = (struct profile){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++) {
		profile->is_built_in = strcasecmp(name, built_in[i].name) == 0;
		if (profile->is_built_in)
			return read_text(profile, strdup(built_in[i].text));
	}

	int file = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	const char *expected = file < 0 ? offer_choices(errno) : read_file(profile, file);

	close_descriptor(&file);
	return expected;
}

static uint64_t load(const void *place, size_t size)
{
	if (size == sizeof(uint16_t))
		return *(const uint16_t *)place;
	return size == sizeof(uint32_t) ? *(const uint32_t *)place : *(const uint64_t *)place;
}

static void store(void *place, size_t size, uint64_t value)
{
	if (size == sizeof(uint16_t))
		*(uint16_t *)place = value;
	else if (size == sizeof(uint32_t))
		*(uint32_t *)place = value;
	else
		*(uint64_t *)place = value;
}

void profile_apply(const struct profile *profile, struct profile_limits *limits)
{
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const struct field *field = &fields[i];
		void *place = (char *)limits + field->offset;
		uint64_t ours = load(place, field->size), theirs = profile->values[i];
		bool is_mask = field->form == MASK || field->form == NAMES;

		if (profile->stated >> i & 1 || field->form == OPTIONAL || field->form == NAMES)
			store(place, field->size, is_mask ? ours & theirs : min_u64(ours, theirs));
	}
	limits->device.device_cap_flags_ex &=
		limits->device.orig_attr.device_cap_flags | ~(uint64_t)UINT32_MAX;
	limits->port.active_mtu = min_u64(limits->port.active_mtu, limits->port.max_mtu);
}
