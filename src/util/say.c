#include "util/say.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/random.h"
#include "util/settings.h"

enum {
	KINDS = 256,
	LINES_BEFORE_LIMIT = 5,
};

#define LIMITED_INTERVAL (10 * SECOND)

/* There is no lock for a fork or a signal handler to find taken. A race costs one line too many. */
static struct allowance {
	_Atomic uint64_t kind, said_at;
	_Atomic uint32_t said, skipped;
} allowances[KINDS];

uint64_t say_kind(const char *text)
{
	uint64_t kind = 0;

	for (bool in_number = false; *text; text++) {
		unsigned char letter = *text;

		in_number = in_number ? isalnum(letter) : isdigit(letter);
		if (!in_number)
			kind = random_mix(kind + letter);
	}
	return kind;
}

static void write_line(int descriptor, const char *text, const char *remark)
{
	char line[SAY_MAX_BYTES + 128];
	int length =
		snprintf(line, sizeof(line), "anyverbs: %.*s%s\n", SAY_MAX_BYTES, text, remark);

	/* The text may quote a variable or a file. */
	for (int i = 0; i < length - 1; i++)
		if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
			line[i] = '?';
	if (write(descriptor, line, length) < 0)
		return;
}

void say_to(int descriptor, const char *text)
{
	write_line(descriptor, text, "");
}

static void say_within_limit(const char *text)
{
	uint64_t kind = say_kind(text), now = clock_now();
	struct allowance *allowance = &allowances[kind % KINDS];
	char remark[80] = "";

	if (atomic_exchange(&allowance->kind, kind) != kind)
		allowance->said = allowance->skipped = 0;
	if (allowance->said >= LINES_BEFORE_LIMIT && now - allowance->said_at < LIMITED_INTERVAL) {
		allowance->skipped++;
		return;
	}
	allowance->said_at = now;
	if (++allowance->said == LINES_BEFORE_LIMIT)
		snprintf(remark, sizeof(remark), " [more like this are left out; see --verbose]");
	else if (allowance->skipped)
		snprintf(remark, sizeof(remark), " [and %u more like this]",
			 atomic_exchange(&allowance->skipped, 0));
	write_line(STDERR_FILENO, text, remark);
}

void say(const char *text)
{
	if (settings()->verbosity == VERBOSITY_VERBOSE)
		say_to(STDERR_FILENO, text);
	else if (settings()->verbosity == VERBOSITY_NORMAL)
		say_within_limit(text);
}
