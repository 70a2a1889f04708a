#include "util/host.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

/* See os-release(5). */
static void read_os(struct host_info *info)
{
	FILE *file = fopen("/etc/os-release", "re");
	char line[256];

	if (!file)
		file = fopen("/usr/lib/os-release", "re");
	if (!file)
		return;
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, "PRETTY_NAME=%*1[\"']%127[^\"'\r\n]", info->os) != 1)
			sscanf(line, "PRETTY_NAME=%127[^\"'\r\n]", info->os);
	fclose(file);
}

static void make_printable(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

struct host_info host_info(void)
{
	struct host_info info = { .os = "Linux" };
	struct utsname names;

	read_os(&info);
	if (uname(&names) == 0)
		snprintf(info.kernel, sizeof(info.kernel), "%s %s %s", names.sysname, names.release,
			 names.machine);
	make_printable(info.os);
	make_printable(info.kernel);
	return info;
}
