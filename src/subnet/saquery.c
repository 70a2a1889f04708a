#include "subnet/saquery.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>

#define HEADING "PathRecord dump:"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DOTS "........................"

enum {
	LINE_SIZE = 1024
};

enum notation {
	HEX,
	PADDED_HEX,
	LID,
	GID
};

#define FIELD(name, member, shift, bits, notation)                                                 \
	{                                                                                          \
		name, offsetof(struct ibv_path_record, member),                                    \
			sizeof(((struct ibv_path_record *)NULL)->member), shift, bits, notation    \
	}

static const struct field {
	const char *name;
	uint8_t offset, bytes, shift, bits;
	enum notation notation;
} fields[] = {
	FIELD("service_id", service_id, 0, 64, PADDED_HEX),
	FIELD("dgid", dgid, 0, 128, GID),
	FIELD("sgid", sgid, 0, 128, GID),
	FIELD("dlid", dlid, 0, 16, LID),
	FIELD("slid", slid, 0, 16, LID),
	FIELD("hop_flow_raw", flowlabel_hoplimit, 0, 32, HEX),
	FIELD("tclass", tclass, 0, 8, HEX),
	FIELD("num_path_revers", reversible_numpath, 0, 8, HEX),
	FIELD("pkey", pkey, 0, 16, HEX),
	FIELD("qos_class", qosclass_sl, 4, 12, HEX),
	FIELD("sl", qosclass_sl, 0, 4, HEX),
	FIELD("mtu", mtu, 0, 8, HEX),
	FIELD("rate", rate, 0, 8, HEX),
	FIELD("pkt_life", packetlifetime, 0, 8, HEX),
	FIELD("preference", preference, 0, 8, HEX),
	FIELD("resv2", reserved, 0, 48, PADDED_HEX),
};

/* All but the reserved bytes, which releases of saquery print in different ways. */
#define REQUIRED_FIELDS ((1u << (ARRAY_SIZE(fields) - 1)) - 1)

static uint64_t field_maximum(const struct field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

void saquery_print(FILE *file, const struct ibv_path_record *record)
{
	fputs(HEADING "\n", file);
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		const uint8_t *bytes = (const uint8_t *)record + field->offset;
		char text[INET6_ADDRSTRLEN];
		uint64_t value = 0;

		fprintf(file, "\t\t%s%s", field->name, &DOTS[strlen(field->name)]);
		if (field->notation == GID) {
			fprintf(file, "%s\n", inet_ntop(AF_INET6, bytes, text, sizeof(text)));
			continue;
		}
		for (int i = 0; i < field->bytes; i++)
			value = value << 8 | bytes[i];
		value = value >> field->shift & field_maximum(field);
		if (field->notation == LID)
			fprintf(file, "%" PRIu64 "\n", value);
		else if (field->notation == HEX)
			fprintf(file, "0x%" PRIX64 "\n", value);
		else
			fprintf(file, "0x%0*" PRIx64 "\n", field->bits / 4, value);
	}
}

struct entry {
	struct ibv_path_record record;
	unsigned line; /* of its heading */
};

struct reader {
	const char *name;
	char *problem;
	unsigned line;
	unsigned seen; /* a bit for each field of the last entry */
	struct entry *entries;
	size_t count, room;
	uint32_t node_count;
	struct {
		union ibv_gid gid;
		unsigned line; /* of the first record with this LID; 0 if there is none */
	} nodes[LAST_UNICAST_LID + 1];
};

PRINTF(3, 4) static bool reject(struct reader *reader, unsigned line, const char *reason, ...)
{
	int used =
		snprintf(reader->problem, SUBNET_PROBLEM_SIZE, "%.256s:%u: ", reader->name, line);
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(reader->problem + used, SUBNET_PROBLEM_SIZE - (size_t)used, reason, arguments);
	va_end(arguments);
	/* The reason quotes the file, and goes to a terminal. */
	for (char *at = reader->problem + used; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	return false;
}

static bool add_node(struct reader *reader, uint16_t lid, const union ibv_gid *gid, unsigned line)
{
	if (!reader->nodes[lid].line) {
		reader->nodes[lid].gid = *gid;
		reader->nodes[lid].line = line;
		reader->node_count++;
	}
	return gid_equal(&reader->nodes[lid].gid, gid) ||
	       reject(reader, line,
		      "this record gives LID %u the GID %s, but line %u's gives it %s", lid,
		      gid_format(gid).text, reader->nodes[lid].line,
		      gid_format(&reader->nodes[lid].gid).text);
}

static bool end_record(struct reader *reader)
{
	if (!reader->count)
		return true;

	const struct entry *entry = &reader->entries[reader->count - 1];
	const struct ibv_path_record *record = &entry->record;
	unsigned missing = REQUIRED_FIELDS & ~reader->seen, mtu = record->mtu & 0x3f;

	if (missing)
		return reject(reader, entry->line, "this record has no %s; was the file cut short?",
			      fields[__builtin_ctz(missing)].name);
	if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
		return reject(reader, entry->line,
			      "this record's mtu is %#x, but its low six bits must be 1 to 5",
			      record->mtu);
	return add_node(reader, be16toh(record->slid), &record->sgid, entry->line) &&
	       add_node(reader, be16toh(record->dlid), &record->dgid, entry->line);
}

static bool begin_record(struct reader *reader)
{
	if (reader->count == SAQUERY_MAX_RECORDS)
		return reject(
			reader, reader->line,
			"there are more than %d records; keep those of the nodes that you use",
			SAQUERY_MAX_RECORDS);
	if (reader->count == reader->room) {
		size_t room = max_u64(64, 2 * reader->room);
		struct entry *entries = reallocarray(reader->entries, room, sizeof(*entries));

		if (!entries)
			return reject(reader, reader->line, "there is no memory for more records");
		reader->entries = entries;
		reader->room = room;
	}
	reader->entries[reader->count++] = (struct entry){ .line = reader->line };
	reader->seen = 0;
	return true;
}

static bool read_value(struct reader *reader, const struct field *field, const char *text)
{
	uint8_t *bytes = (uint8_t *)&reader->entries[reader->count - 1].record + field->offset;

	if (field->notation == GID) {
		union ibv_gid *gid = (void *)bytes;

		return (inet_pton(AF_INET6, text, gid) == 1 && !gid_is_zero(gid)) ||
		       reject(reader, reader->line,
			      "%s is \"%.48s\", but must be a GID such as fe80::10:1", field->name,
			      text);
	}

	uint64_t least = field->notation == LID;
	uint64_t most = field->notation == LID ? LAST_UNICAST_LID : field_maximum(field);
	char *end;

	errno = 0;

	uint64_t value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (!isdigit((uint8_t)*text) || *end || errno || value < least || value > most)
		return reject(reader, reader->line,
			      "%s is \"%.48s\", but must be a number from %" PRIu64 " to %" PRIu64,
			      field->name, text, least, most);
	value <<= field->shift;
	for (int i = field->bytes; i--; value >>= 8)
		bytes[i] |= (uint8_t)value;
	return true;
}

static bool read_field(struct reader *reader, const char *text)
{
	size_t length = strcspn(text, ". \t");

	if (!reader->count)
		return reject(reader, reader->line,
			      "expected \"" HEADING
			      "\", as `saquery -p` prints, but found \"%.48s\"",
			      text);
	if (strncasecmp(text, "resv", 4) == 0)
		return true;
	for (unsigned i = 0; i < ARRAY_SIZE(fields); i++) {
		if (strncasecmp(text, fields[i].name, length) != 0 || fields[i].name[length])
			continue;
		if (reader->seen & 1u << i)
			return reject(reader, reader->line, "the record has %s twice",
				      fields[i].name);
		reader->seen |= 1u << i;
		return read_value(reader, &fields[i],
				  text + length + strspn(text + length, ". \t"));
	}
	return reject(reader, reader->line, "\"%.48s\" is not a field of a path record", text);
}

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && isspace((uint8_t)text[length - 1]))
		text[--length] = '\0';
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	return text + strspn(text, " \t");
}

static bool read_line(struct reader *reader, const char *text)
{
	if (!*text || *text == '#')
		return true;
	if (strcasecmp(text, HEADING) == 0)
		return end_record(reader) && begin_record(reader);
	return read_field(reader, text);
}

static bool read_lines(struct reader *reader, FILE *file)
{
	char text[LINE_SIZE];

	for (reader->line = 1; fgets(text, sizeof(text), file); reader->line++) {
		if (!strchr(text, '\n') && !feof(file))
			return reject(reader, reader->line,
				      "this is not a line of UTF-8 text under %d bytes", LINE_SIZE);
		if (!read_line(reader, trim(text)))
			return false;
	}
	if (ferror(file))
		return reject(reader, reader->line, "cannot read: %m");
	if (!reader->count)
		return reject(reader, reader->line, "there are no records; save `saquery -p` here");
	return end_record(reader);
}

static int entry_order(const void *a, const void *b)
{
	const struct entry *first = a, *second = b;
	int order = subnet_record_order(&first->record, &second->record);

	return order ? order : (first->line > second->line) - (first->line < second->line);
}

/* The outputs of several queries may overlap, but may not disagree. */
static bool drop_repeats(struct reader *reader)
{
	size_t kept = 1;

	for (size_t i = 1; i < reader->count; i++) {
		const struct entry *last = &reader->entries[kept - 1], *entry = &reader->entries[i];

		if (subnet_record_order(&last->record, &entry->record))
			reader->entries[kept++] = *entry;
		else if (path_record_sl(&last->record) != path_record_sl(&entry->record))
			return reject(
				reader, entry->line,
				"this record gives LID %u to %u SL %u, but line %u's gives SL %u",
				be16toh(entry->record.slid), be16toh(entry->record.dlid),
				path_record_sl(&entry->record), last->line,
				path_record_sl(&last->record));
	}
	reader->count = kept;
	return true;
}

static struct subnet *assemble(struct reader *reader)
{
	qsort(reader->entries, reader->count, sizeof(*reader->entries), entry_order);
	if (!drop_repeats(reader))
		return NULL;

	struct subnet shape = { .kind = SUBNET_RECORDS,
				.node_count = reader->node_count,
				.record_count = (uint32_t)reader->count };
	struct subnet *subnet = malloc(subnet_bytes(&shape));

	if (!subnet) {
		reject(reader, reader->line, "there is no memory for the records");
		return NULL;
	}
	*subnet = shape;
	for (size_t i = 0; i < reader->count; i++)
		subnet->records[i] = reader->entries[i].record;

	struct subnet_node *by_lid = (void *)&subnet->records[reader->count], *by_gid = by_lid;

	for (uint32_t lid = 1; lid <= LAST_UNICAST_LID; lid++)
		if (reader->nodes[lid].line)
			*by_gid++ = (struct subnet_node){ reader->nodes[lid].gid, lid };
	memcpy(by_gid, by_lid, shape.node_count * sizeof(*by_gid));
	qsort(by_gid, shape.node_count, sizeof(*by_gid), subnet_gid_order);
	return subnet;
}

struct subnet *saquery_read(FILE *file, const char *name, char problem[SUBNET_PROBLEM_SIZE])
{
	struct reader *reader = calloc(1, sizeof(*reader));

	if (!reader) {
		snprintf(problem, SUBNET_PROBLEM_SIZE, "there is no memory to read %.256s", name);
		return NULL;
	}
	reader->name = name;
	reader->problem = problem;

	struct subnet *subnet = read_lines(reader, file) ? assemble(reader) : NULL;

	free(reader->entries);
	free(reader);
	return subnet;
}
