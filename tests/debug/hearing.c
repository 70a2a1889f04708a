#include "debug/hearing.h"

#include <fcntl.h>
#include <regex.h>
#include <stdlib.h>
#include <unistd.h>

struct setup {
	void (*program)(void);
	int output;
};

static void perform_program(UNUSED struct process parent, void *argument)
{
	const struct setup *setup = argument;

	dup2(setup->output, STDERR_FILENO);
	close(setup->output);
	setup->program();
	exit(EXIT_FAILURE);
}

void hearing_start(struct hearing *hearing, void (*program)(void))
{
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	*hearing = (struct hearing){
		.child = child_start(perform_program, &(struct setup){ program, ends[1] }),
		.output = ends[0],
	};
	close(ends[1]);
}

static bool hear_more(struct hearing *hearing)
{
	if (!is_readable(hearing->output, PATIENCE_MS))
		fail_msg("heard only: %s", hearing->text);

	ssize_t length = read(hearing->output, hearing->text + hearing->length,
			      sizeof(hearing->text) - 1 - hearing->length);

	hearing->length += length > 0 ? length : 0;
	return length > 0;
}

void hearing_await(struct hearing *hearing, const char *pattern)
{
	regex_t expression;
	bool is_heard;

	assert_int_equal(regcomp(&expression, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);
	do
		is_heard = regexec(&expression, hearing->text, 0, NULL, 0) == 0;
	while (!is_heard && hear_more(hearing));
	regfree(&expression);
	if (!is_heard)
		fail_msg("expected \"%s\", but heard: %s", pattern, hearing->text);
}

unsigned hearing_finish(struct hearing *hearing)
{
	unsigned lines = 0;

	while (hear_more(hearing))
		continue;
	close(hearing->output);
	for (size_t i = 0; i < hearing->length; i++)
		lines += hearing->text[i] == '\n';
	return lines;
}

void play_scene(void **state)
{
	const struct scene *scene = *state;
	struct hearing hearing;

	hearing_start(&hearing, scene->program);
	if (scene->pattern) {
		hearing_await(&hearing, scene->pattern);
		close(hearing.output);
	} else if (hearing_finish(&hearing)) {
		fail_msg("expected silence, but heard: %s", hearing.text);
	}
}
