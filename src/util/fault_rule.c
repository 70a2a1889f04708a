#include "util/fault_rule.h"

#include <ctype.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/clock.h"

#define MAX_ERRNO 200
#define COUNTED (FAULT_BIT(FAULT_MEMLOCK) - 1)
#define ON_QPS (COUNTED & ~FAULT_BIT(FAULT_CALL))
#define TIMED (FAULT_BIT(FAULT_PORT) | FAULT_BIT(FAULT_FATAL))

const char fault_forms[] =
	"  drop=P  duplicate=P  reorder=P   P is a packet's chance, as 0.05 or 5%\n"
	"  corrupt=P[,silent]               silent gets past the ICRC\n"
	"  delay=TIME  delay=P[,by=TIME]    TIME is as 500us, 2ms or 1.5s\n"
	"  fail=CALL[,errno=NAME]           as fail=ibv_reg_mr,nth=1,errno=ENOMEM\n"
	"  status=STATUS                    as status=REM_ACCESS_ERR,nth=3\n"
	"  port=down[,after=TIME][,for=TIME]  port=up[,after=TIME]\n"
	"  fatal[,after=TIME]\n"
	"  memlock=SIZE                     as 64K or 8M\n"
	"narrowed by ,nth=N ,chance=P ,qp=NUMBER ,qp=@N (the Nth made) or\n"
	",opcode=send|write|read|atomic|ack";

/* The calls that can be made to fail. */
static const char *const calls[] = {
	"ibv_alloc_mw",
	"ibv_alloc_pd",
	"ibv_attach_mcast",
	"ibv_close_device",
	"ibv_create_ah",
	"ibv_create_comp_channel",
	"ibv_create_cq",
	"ibv_create_cq_ex",
	"ibv_create_qp",
	"ibv_create_srq",
	"ibv_dealloc_mw",
	"ibv_dealloc_pd",
	"ibv_dereg_mr",
	"ibv_destroy_ah",
	"ibv_destroy_comp_channel",
	"ibv_destroy_cq",
	"ibv_destroy_qp",
	"ibv_destroy_srq",
	"ibv_detach_mcast",
	"ibv_get_device_list",
	"ibv_modify_qp",
	"ibv_modify_srq",
	"ibv_open_device",
	"ibv_open_xrcd",
	"ibv_post_recv",
	"ibv_post_send",
	"ibv_post_srq_recv",
	"ibv_query_device",
	"ibv_query_gid",
	"ibv_query_pkey",
	"ibv_query_port",
	"ibv_query_qp",
	"ibv_query_srq",
	"ibv_reg_mr",
	"ibv_rereg_mr",
	"ibv_resize_cq",
	"rdma_accept",
	"rdma_bind_addr",
	"rdma_connect",
	"rdma_create_event_channel",
	"rdma_create_id",
	"rdma_create_qp",
	"rdma_disconnect",
	"rdma_getaddrinfo",
	"rdma_join_multicast",
	"rdma_listen",
	"rdma_migrate_id",
	"rdma_reject",
	"rdma_resolve_addr",
	"rdma_resolve_route",
	"rdma_set_option",
};

#define STATUS(name) [IBV_WC_##name] = #name

static const char *const statuses[] = {
	STATUS(LOC_LEN_ERR),    STATUS(LOC_QP_OP_ERR),   STATUS(LOC_PROT_ERR),
	STATUS(WR_FLUSH_ERR),   STATUS(MW_BIND_ERR),     STATUS(BAD_RESP_ERR),
	STATUS(LOC_ACCESS_ERR), STATUS(REM_INV_REQ_ERR), STATUS(REM_ACCESS_ERR),
	STATUS(REM_OP_ERR),     STATUS(RETRY_EXC_ERR),   STATUS(RNR_RETRY_EXC_ERR),
	STATUS(REM_ABORT_ERR),  STATUS(FATAL_ERR),       STATUS(RESP_TIMEOUT_ERR),
	STATUS(GENERAL_ERR),
};

static const char *const opcodes[] = {
	[FAULT_SEND] = "send",     [FAULT_WRITE] = "write", [FAULT_READ] = "read",
	[FAULT_ATOMIC] = "atomic", [FAULT_ACK] = "ack",
};

struct unit {
	const char *suffix;
	double factor;
};

/* The names that the latest choice() offered, or the latest whole complaint. */
static _Thread_local char offered[1200], complaint[2048];

/* Each parser returns NULL, or what its value must be. */

static const char *choice(const char *const *names, size_t count, const char *value, size_t *index)
{
	size_t used = 0;

	for (*index = 0; *index < count; ++*index) {
		if (!names[*index])
			continue;
		if (strcasecmp(value, names[*index]) == 0)
			return NULL;
		used += snprintf(offered + used, sizeof(offered) - used, "%s%s",
				 used ? ", " : "one of ", names[*index]);
		used = min_u64(used, sizeof(offered) - 1);
	}
	return offered;
}

/* strtod() would want a comma for the point in the locales of some programs. */
static bool quantity(const char *value, const struct unit *units, double most, double *result)
{
	double number = 0, place = 1;
	const char *start = value;

	for (; isdigit((unsigned char)*value); value++)
		number = 10 * number + (*value - '0');
	if (*value == '.' && isdigit((unsigned char)value[1]))
		for (value++; isdigit((unsigned char)*value); value++)
			number += (*value - '0') * (place /= 10);
	while (units->suffix && strcasecmp(value, units->suffix) != 0)
		units++;
	*result = number * units->factor;
	return value != start && units->suffix && *result <= most;
}

static const char *read_time(uint64_t *time, const char *value)
{
	static const struct unit units[] = {
		{ "us", MICROSECOND }, { "ms", MILLISECOND }, { "s", SECOND }, { 0 }
	};
	double result;

	if (!quantity(value, units, 86400.0 * SECOND, &result) || result < 1)
		return "a time of up to a day, such as 500us, 2ms or 1.5s";
	*time = (uint64_t)result;
	return NULL;
}

static const char *read_count(uint64_t *count, const char *value, uint64_t most)
{
	char *end;

	errno = 0;
	*count = strtoull(value, &end, strncasecmp(value, "0x", 2) == 0 ? 16 : 10);
	return isdigit((unsigned char)*value) && !*end && !errno && *count && *count <= most
		       ? NULL
		       : "a whole number from 1";
}

static const char *parse_chance(struct fault_rule *rule, const char *value)
{
	static const struct unit units[] = { { "", 1 }, { "%", 0.01 }, { 0 } };

	return quantity(value, units, 1, &rule->chance)
		       ? NULL
		       : "a chance from 0 to 1, such as 0.05 or 5%";
}

static const char *parse_duration(struct fault_rule *rule, const char *value)
{
	return read_time(&rule->duration, value);
}

static const char *parse_after(struct fault_rule *rule, const char *value)
{
	return read_time(&rule->after, value);
}

static const char *parse_delay(struct fault_rule *rule, const char *value)
{
	rule->duration = MILLISECOND;
	return parse_duration(rule, value) && parse_chance(rule, value)
		       ? "a time such as 2ms, or a chance such as 0.05"
		       : NULL;
}

static const char *parse_call(struct fault_rule *rule, const char *value)
{
	size_t index;
	const char *expected = choice(calls, ARRAY_SIZE(calls), value, &index);

	rule->call = expected ? NULL : calls[index];
	rule->error = ENOMEM;
	return expected;
}

static const char *parse_status(struct fault_rule *rule, const char *value)
{
	size_t index, prefix = strncasecmp(value, "IBV_WC_", 7) == 0 ? 7 : 0;
	const char *expected = choice(statuses, ARRAY_SIZE(statuses), value + prefix, &index);

	rule->status = index;
	return expected;
}

static const char *parse_port(struct fault_rule *rule, const char *value)
{
	rule->is_up = strcasecmp(value, "up") == 0;
	return rule->is_up || strcasecmp(value, "down") == 0 ? NULL : "down or up";
}

static const char *parse_nothing(UNUSED struct fault_rule *rule, const char *value)
{
	return *value ? "given no value" : NULL;
}

static const char *parse_size(struct fault_rule *rule, const char *value)
{
	static const struct unit units[] = { { "", 1 },         { "K", 0x1p10 },
					     { "KiB", 0x1p10 }, { "M", 0x1p20 },
					     { "MiB", 0x1p20 }, { "G", 0x1p30 },
					     { "GiB", 0x1p30 }, { 0 } };
	double bytes;

	if (!quantity(value, units, 0x1p60, &bytes))
		return "a number of bytes, such as 65536, 64K or 8M";
	rule->bytes = (uint64_t)bytes;
	return NULL;
}

static const char *parse_nth(struct fault_rule *rule, const char *value)
{
	return read_count(&rule->nth, value, UINT64_MAX);
}

static const char *parse_qp(struct fault_rule *rule, const char *value)
{
	bool is_serial = *value == '@';
	uint64_t number;

	if (read_count(&number, value + is_serial, 0xffffff))
		return "a QP's number, such as 0x1a2, or @2 for the second that the process makes";
	*(is_serial ? &rule->qp_serial : &rule->qp) = number;
	return NULL;
}

static const char *parse_opcode(struct fault_rule *rule, const char *value)
{
	bool has_acks = FAULT_BIT(rule->kind) & FAULTS_ON_PACKETS;
	size_t index;
	const char *expected = choice(opcodes, FAULT_ACK + has_acks, value, &index);

	rule->opcode = index;
	return expected;
}

static const char *parse_errno(struct fault_rule *rule, const char *value)
{
	for (rule->error = 1; rule->error < MAX_ERRNO; rule->error++)
		if (strerrorname_np(rule->error) &&
		    strcasecmp(value, strerrorname_np(rule->error)) == 0)
			return NULL;
	return "the name of an error, such as ENOMEM or EINVAL";
}

static const char *parse_silent(struct fault_rule *rule, const char *value)
{
	rule->is_silent = true;
	return parse_nothing(rule, value);
}

static const struct word {
	const char *name;
	const char *(*parse)(struct fault_rule *rule, const char *value);
	unsigned kinds; /* of an option: the rules that take it */
} words[] = {
	[FAULT_DROP] = { "drop", parse_chance, 0 },
	[FAULT_DELAY] = { "delay", parse_delay, 0 },
	[FAULT_DUPLICATE] = { "duplicate", parse_chance, 0 },
	[FAULT_REORDER] = { "reorder", parse_chance, 0 },
	[FAULT_CORRUPT] = { "corrupt", parse_chance, 0 },
	[FAULT_CALL] = { "fail", parse_call, 0 },
	[FAULT_STATUS] = { "status", parse_status, 0 },
	[FAULT_PORT] = { "port", parse_port, 0 },
	[FAULT_FATAL] = { "fatal", parse_nothing, 0 },
	[FAULT_MEMLOCK] = { "memlock", parse_size, 0 },
	{ "nth", parse_nth, COUNTED },
	{ "chance", parse_chance, FAULT_BIT(FAULT_CALL) | FAULT_BIT(FAULT_STATUS) },
	{ "qp", parse_qp, ON_QPS },
	{ "opcode", parse_opcode, ON_QPS },
	{ "by", parse_duration, FAULT_BIT(FAULT_DELAY) },
	{ "silent", parse_silent, FAULT_BIT(FAULT_CORRUPT) },
	{ "errno", parse_errno, FAULT_BIT(FAULT_CALL) },
	{ "after", parse_after, TIMED },
	{ "for", parse_duration, FAULT_BIT(FAULT_PORT) },
};

static PRINTF(1, 2) const char *complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	va_end(arguments);
	return complaint;
}

static char *trim(char *text)
{
	size_t length;

	text += strspn(text, " \t\r\n");
	for (length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
		text[--length] = '\0';
	return text;
}

static const char *parse_word(struct fault_rule *rule, char *text, bool is_first)
{
	const char *name = trim(strsep(&text, "=")), *value = text ? trim(text) : "";
	size_t index = is_first ? 0 : FAULT_KIND_COUNT;
	size_t end = is_first ? FAULT_KIND_COUNT : ARRAY_SIZE(words);

	while (index < end && strcasecmp(name, words[index].name) != 0)
		index++;
	if (index == end && is_first)
		return complain("one of these rules:\n%s", fault_forms);
	if (is_first)
		rule->kind = index;
	else if (index == end || !(words[index].kinds & FAULT_BIT(rule->kind)))
		return complain("without \"%s\", which %s does not take. The rules are:\n%s", name,
				words[rule->kind].name, fault_forms);

	const char *expected = words[index].parse(rule, value);

	return expected ? complain("a rule whose %s is %s", words[index].name, expected) : NULL;
}

static const char *check_whole(const struct fault_rule *rule)
{
	bool is_timed = FAULT_BIT(rule->kind) & TIMED && !rule->nth;

	if (rule->after && rule->nth)
		return "a rule with either after or nth, not both";
	if (is_timed && (rule->qp || rule->qp_serial || rule->opcode))
		return "a rule with nth too, to say at which of those requests it strikes";
	if (rule->is_up && rule->duration)
		return "a rule without \"for\", which only port=down takes";
	return NULL;
}

static const char *parse_rule(struct fault_rule *rule, const char *text, size_t length)
{
	char copy[FAULT_TEXT_SIZE], *rest = copy;
	const char *expected = NULL;

	if (length >= sizeof(copy))
		return complain("a rule of fewer than %zu characters", sizeof(copy));
	snprintf(copy, sizeof(copy), "%.*s", (int)length, text);
	*rule = (struct fault_rule){ .chance = 1 };
	snprintf(rule->text, sizeof(rule->text), "%s", trim(copy));
	for (bool is_first = true; rest && !expected; is_first = false)
		expected = parse_word(rule, strsep(&rest, ","), is_first);
	return expected ? expected : check_whole(rule);
}

const char *fault_rules_parse(struct fault_rules *rules, const char *text)
{
	do {
		size_t length = strcspn(text, ";");

		if (rules->count == MAX_FAULT_RULES)
			return complain("one of at most %d rules", MAX_FAULT_RULES);

		const char *expected = parse_rule(&rules->rules[rules->count], text, length);

		if (expected)
			return expected;
		rules->count++;
		text += length + strspn(text + length, "; \t\r\n");
	} while (*text);
	return NULL;
}
