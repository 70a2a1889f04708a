#include "robust/common.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t quick_or_long(uint64_t quick, uint64_t long_form)
{
	return getenv("SOAK") ? long_form : quick;
}

uint64_t test_seed(void)
{
	const char *seed = getenv("SEED");

	return seed && *seed ? strtoull(seed, NULL, 0) : 1;
}

void in_child(void (*body)(struct process parent, void *argument), void *argument)
{
	child_finish(child_start(body, argument));
}

struct side *impatient_side(void)
{
	struct side *side = SIDE();

	side->attr.timeout = 10;
	side->attr.retry_cnt = 1;
	return side;
}

void stand_by(struct process parent, UNUSED void *argument)
{
	connect_across(SIDE(), parent);
	is_readable(parent.socket, -1);
	meet(parent);
}

void write_and_read_back(struct side *side)
{
	static unsigned seed;

	fill(side->buffer, 5000, ++seed);
	assert_int_equal(perform(side, IBV_WR_RDMA_WRITE, 0, 5000).status, IBV_WC_SUCCESS);
	memset(side->buffer, 0, 5000);
	assert_int_equal(perform(side, IBV_WR_RDMA_READ, 0, 5000).status, IBV_WC_SUCCESS);
	assert_true(is_filled(side->buffer, 5000, seed));
}

unsigned count_descriptors(pid_t pid)
{
	char name[32];
	unsigned count = 0;

	snprintf(name, sizeof(name), "/proc/%d/fd", pid);

	DIR *folder = opendir(name);

	if (!folder)
		abort();
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count;
}

uint64_t read_field(const char *file, const char *field)
{
	FILE *stream = fopen(file, "re");
	char line[256] = "";

	if (!stream)
		abort();
	while (fgets(line, sizeof(line), stream) && strncmp(line, field, strlen(field)) != 0)
		continue;
	fclose(stream);
	assert_memory_equal(line, field, strlen(field));
	return strtoull(line + strlen(field), NULL, 10);
}

void pause_or_fail(unsigned *waited, const char *condition)
{
	if (++*waited > PATIENCE_MS)
		fail_msg("waited in vain for %s", condition);
	poll(NULL, 0, 1);
}
