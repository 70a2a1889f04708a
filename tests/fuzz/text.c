/* What users write: the value of each option, and the files that options name. */
#include <stdlib.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "subnet/saquery.h"
#include "util/local.h"
#include "util/settings.h"

/* A refusal says why, and an accepted subnet knows the way to itself. */
static bool check_subnet(struct subnet *subnet, const char *problem)
{
	struct subnet_node found;
	struct ibv_path_record record;

	if (!subnet) {
		require(*problem);
		return false;
	}

	struct subnet_node first = subnet_node_at(subnet, 0),
			   last = subnet_node_at(subnet, subnet->node_count - 1);

	require(subnet_find_node(subnet, last.lid, NULL, &found) &&
		gid_equal(&found.gid, &last.gid));
	subnet_find_path(subnet, &(struct path_query){ .sgid = first.gid, .dlid = last.lid },
			 &record);
	free(subnet);
	return true;
}

static bool try_subnet_name(const char *text)
{
	char problem[SUBNET_PROBLEM_SIZE] = "";

	return !subnet_names_file(text) && check_subnet(subnet_load(text, problem), problem);
}

static bool try_subnet_file(char *text, size_t length)
{
	char problem[SUBNET_PROBLEM_SIZE] = "";
	FILE *file = fmemopen(text, length, "r");

	require(file);

	bool is_valid = check_subnet(saquery_read(file, "file", problem), problem);

	fclose(file);
	return is_valid;
}

/* A profile only ever lowers a limit. */
static bool try_profile_file(const char *text, size_t length)
{
	int file = local_memory_copy("fuzz", text, length);
	struct profile_limits limits = { .device.orig_attr.max_qp = 1000 };
	struct profile profile;
	char name[32];

	snprintf(name, sizeof(name), "/proc/self/fd/%d", file);

	bool is_valid = !profile_load(&profile, name);

	require(file >= 0 && !close(file));
	if (is_valid)
		profile_apply(&profile, &limits);
	require((unsigned)limits.device.orig_attr.max_qp <= 1000);
	return is_valid;
}

/* The text is OPTION=VALUE. */
static bool try_option(const char *text)
{
	size_t length = strcspn(text, "=");
	struct settings settings = { 0 };

	/* A value may name a file, and none outside the working folder is ours to open. */
	if (strchr(text, '/'))
		return false;
	for (const struct setting *setting = setting_table; setting->option && text[length];
	     setting++)
		if (strlen(setting->option) == length && !strncmp(setting->option, text, length))
			return !setting->parse(&settings, text + length + 1);
	return false;
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	char *text = calloc(1, length + 1);

	require(text);
	memcpy(text, bytes, length);

	unsigned accepted = memchr(text, '\n', length)
				    ? try_subnet_file(text, length) + try_profile_file(text, length)
				    : try_option(text) + try_subnet_name(text);

	free(text);
	return accepted;
}

static void seed_text(const char *text)
{
	seed_bytes(text, strlen(text));
	seed_end(1);
}

static void seed_subnet_file(void)
{
	char problem[SUBNET_PROBLEM_SIZE], *text;
	size_t length;
	struct subnet *subnet = subnet_load("torus:2", problem);
	FILE *file = open_memstream(&text, &length);
	struct ibv_path_record record;

	for (uint16_t pair = 0; pair < 4; pair++) {
		require(subnet_find_path(
			subnet, &(struct path_query){ .slid = 1 + pair / 2, .dlid = 1 + pair % 2 },
			&record));
		saquery_print(file, &record);
	}
	fclose(file);
	seed_text(text);
	free(text);
	free(subnet);
}

static void seed_profile_file(const char *name)
{
	FILE *file = fopen(name, "re");
	char text[8192];

	require(file);
	seed_bytes(text, fread(text, 1, sizeof(text), file));
	seed_end(1);
	fclose(file);
}

void fuzz_seeds(void)
{
	static const char *const texts[] = {
		"switch",
		"torus:4x3x2",
		"device=efa",
		"network=eth0",
		"socket-buffer=65536",
		"cm-timeout=10",
		"max-datagram=1024",
		"srd-reorder=50",
		"seed=18446744073709551615",
		"subnet=torus:6",
		"node=0x1f",
		"path-sl=1",
		"path-cache=0",
		"verbose=1",
		"quiet=0",
		"strict=1",
		"capture=a.pcap",
		"profile=rxe",
		"fault=drop=5%,opcode=write,qp=@2;corrupt=0.5,silent,qp=0x12",
		"fault=delay=0.1,by=1.5ms;reorder=1;duplicate=1%",
		"fault=fail=ibv_reg_mr,nth=1,errno=ENOMEM",
		"fault=status=REM_ACCESS_ERR,chance=0.1",
		"fault=port=down,after=2s,for=500us;fatal,after=1s;memlock=64K",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		seed_text(texts[i]);
	seed_subnet_file();
	seed_profile_file(PROFILES "/rxe.txt");
	seed_profile_file(PROFILES "/connectx-6.txt");
}
