/* Making a subnet from its name, and passing it between processes. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "subnet/saquery.h"
#include "util/local.h"
#include "util/table.h"

#define TORUS_PREFIX "torus:"

static bool names_torus(const char *name)
{
	return strncasecmp(name, TORUS_PREFIX, strlen(TORUS_PREFIX)) == 0;
}

bool subnet_names_file(const char *name)
{
	return !names_torus(name) && strcasecmp(name, "switch") != 0;
}

size_t subnet_bytes(const struct subnet *subnet)
{
	size_t listed = subnet->kind == SUBNET_RECORDS ? subnet->node_count : 0;

	return sizeof(*subnet) + subnet->record_count * sizeof(subnet->records[0]) +
	       2 * listed * sizeof(struct subnet_node);
}

static bool parse_torus(const char *text, struct torus *torus)
{
	*torus = (struct torus){ { 1, 1, 1 } };
	for (int dimension = 0; dimension < TORUS_DIMENSIONS && isdigit((uint8_t)*text);
	     dimension++) {
		char *end;
		unsigned long radix = strtoul(text, &end, 10);

		torus->radix[dimension] = (uint16_t)min_u64(radix, UINT16_MAX);
		if (tolower((uint8_t)*end) != 'x')
			return !*end && torus_size(torus) && torus_size(torus) <= LAST_UNICAST_LID;
		text = end + 1;
	}
	return false;
}

static struct subnet *make_regular(const char *name, char *problem)
{
	struct subnet shape = { .kind = SUBNET_SWITCH, .node_count = LAST_UNICAST_LID }, *subnet;

	if (names_torus(name)) {
		if (!parse_torus(name + strlen(TORUS_PREFIX), &shape.torus)) {
			snprintf(problem, SUBNET_PROBLEM_SIZE,
				 "\"%.64s\" is not a torus: give one to three sizes, as in torus:6 "
				 "or torus:4x4x4, that make 1 to %d nodes",
				 name, LAST_UNICAST_LID);
			return NULL;
		}
		shape.kind = SUBNET_TORUS;
		shape.node_count = (uint32_t)torus_size(&shape.torus);
	}
	subnet = malloc(sizeof(*subnet));
	if (subnet)
		*subnet = shape;
	else
		snprintf(problem, SUBNET_PROBLEM_SIZE, "there is no memory for a subnet");
	return subnet;
}

static struct subnet *read_file(const char *name, char *problem)
{
	FILE *file = fopen(name, "re");

	if (!file) {
		snprintf(problem, SUBNET_PROBLEM_SIZE,
			 "cannot open %.256s: %m; a subnet is \"switch\", a torus such as "
			 "torus:4x4x4, or a file of `saquery -p` output",
			 name);
		return NULL;
	}

	struct subnet *subnet = saquery_read(file, name, problem);

	fclose(file);
	return subnet;
}

struct subnet *subnet_load(const char *name, char problem[SUBNET_PROBLEM_SIZE])
{
	struct subnet *subnet =
		subnet_names_file(name) ? read_file(name, problem) : make_regular(name, problem);
	size_t skipped = offsetof(struct subnet, kind);

	if (!subnet)
		return NULL;
	snprintf(subnet->name, sizeof(subnet->name), "%s", name);
	subnet->fingerprint = table_hash((char *)subnet + skipped, subnet_bytes(subnet) - skipped);
	return subnet;
}

int subnet_share(const struct subnet *subnet)
{
	return local_memory_copy("anyverbs-subnet", subnet, subnet_bytes(subnet));
}

static bool is_sound(const struct subnet *subnet, size_t size)
{
	return size >= sizeof(*subnet) && size == subnet_bytes(subnet) &&
	       memchr(subnet->name, '\0', sizeof(subnet->name)) && subnet->kind <= SUBNET_RECORDS &&
	       subnet->node_count && subnet->node_count <= LAST_UNICAST_LID &&
	       (subnet->kind != SUBNET_TORUS || torus_size(&subnet->torus) == subnet->node_count);
}

const struct subnet *subnet_map(int descriptor)
{
	struct stat file;
	struct subnet *subnet;

	if (fstat(descriptor, &file))
		return NULL;
	subnet = local_memory_map(descriptor, (size_t)file.st_size, false);
	if (!subnet || is_sound(subnet, (size_t)file.st_size))
		return subnet;
	munmap(subnet, (size_t)file.st_size);
	errno = EPROTO;
	return NULL;
}

void subnet_unmap(const struct subnet *subnet)
{
	if (subnet)
		munmap((void *)subnet, subnet_bytes(subnet));
}
