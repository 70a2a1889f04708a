#include "util/pending.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/local.h"
#include "util/say.h"

enum {
	MAX_PENDING = 8
};

enum verdict {
	WAIT,
	TELL,
	FORGET,
};

static struct pending {
	pthread_t thread;
	enum pending_kind kind;
	const char *call;
	uint64_t text_kind;
	int pipe[2];
	uint64_t identity; /* of the pipe */
} entries[MAX_PENDING];    /* oldest first */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
_Atomic unsigned pending_count;

/* Reading and writing are cancellation points. Returns what to give unlock(). */
static int lock(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&mutex);
	return state;
}

static void unlock(int state)
{
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(state, NULL);
}

/* If the program has closed the pipe, the service has printed the text. */
static void forget_lost_ends(struct pending *entry)
{
	for (size_t end = 0; end < ARRAY_SIZE(entry->pipe); end++)
		if (descriptor_identity(entry->pipe[end]) != entry->identity)
			entry->pipe[end] = -1;
}

static void close_pipe(struct pending *entry)
{
	forget_lost_ends(entry);
	close_descriptor(&entry->pipe[0]);
	close_descriptor(&entry->pipe[1]);
}

/* Returns whether the text was still ours. */
static bool settle(unsigned index, enum verdict verdict)
{
	struct pending *entry = &entries[index];
	char text[SAY_MAX_BYTES + 1] = "";

	forget_lost_ends(entry);

	bool is_ours = entry->pipe[0] >= 0 && read(entry->pipe[0], text, SAY_MAX_BYTES) > 0;

	if (is_ours && verdict == TELL)
		say(text);
	close_pipe(entry);
	memmove(entry, entry + 1, (--pending_count - index) * sizeof(*entry));
	return is_ours;
}

static void settle_at_exit(int status, UNUSED void *unused)
{
	/* A signal handler may have called exit() under the lock. The service then takes over. */
	if (pthread_mutex_trylock(&mutex))
		return;
	while (pending_count)
		settle(0, status == 0 && entries[0].kind == PENDING_QUESTION ? FORGET : TELL);
	pthread_mutex_unlock(&mutex);
}

static void leave_to_parent(void)
{
	pthread_mutex_init(&mutex, NULL);
	while (pending_count)
		close_pipe(&entries[--pending_count]);
}

static void watch_exit_and_fork(void)
{
	on_exit(settle_at_exit, NULL);
	pthread_atfork(NULL, NULL, leave_to_parent);
}

static bool entrust(struct pending *entry, const char *text)
{
	pid_t pid;

	if (pipe2(entry->pipe, O_CLOEXEC | O_NONBLOCK))
		return false;
	entry->identity = descriptor_identity(entry->pipe[0]);

	int descriptors[] = { entry->pipe[0], STDERR_FILENO };
	int witness = local_connect(PENDING_WITNESS_NAME, &pid);
	bool is_entrusted = witness >= 0 &&
			    write(entry->pipe[1], text, strnlen(text, SAY_MAX_BYTES)) > 0 &&
			    !local_send(witness, "", 1, descriptors, ARRAY_SIZE(descriptors));

	close_descriptor(&witness);
	if (!is_entrusted)
		close_pipe(entry);
	return is_entrusted;
}

static bool is_waiting_already(const struct pending *entry)
{
	for (unsigned i = 0; i < pending_count; i++)
		if (pthread_equal(entries[i].thread, entry->thread) &&
		    entries[i].text_kind == entry->text_kind)
			return true;
	return false;
}

static void add(struct pending *entry, const char *text)
{
	if (is_waiting_already(entry))
		return;
	if (pending_count == MAX_PENDING)
		settle(0, entries[0].kind == PENDING_QUESTION ? FORGET : TELL);
	/* Without a witness, a line too many is better than one too few. */
	if (!entrust(entry, text)) {
		say(text);
		return;
	}
	entries[pending_count] = *entry;
	pending_count++;
}

void pending_add(enum pending_kind kind, const char *call, const char *text)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct pending entry = { pthread_self(), kind, call, say_kind(text), { -1, -1 }, 0 };

	pthread_once(&once, watch_exit_and_fork);

	int state = lock();

	add(&entry, text);
	unlock(state);
}

static enum verdict judge(const struct pending *entry, struct outcome outcome)
{
	if (!pthread_equal(entry->thread, pthread_self()))
		return WAIT;
	if (entry->kind == PENDING_MISTAKE && strcmp(entry->call, outcome.call) != 0)
		return TELL;
	if (!outcome.succeeded)
		return WAIT;
	return outcome.releases && entry->kind != PENDING_RELEASE ? WAIT : FORGET;
}

unsigned pending_review(struct outcome outcome)
{
	int state = lock();
	unsigned recovered = 0;

	for (unsigned i = 0; i < pending_count;) {
		enum verdict verdict = judge(&entries[i], outcome);
		unsigned bit = 1u << entries[i].kind;

		if (verdict == WAIT)
			i++;
		else if (settle(i, verdict) && verdict == FORGET)
			recovered |= bit;
	}
	unlock(state);
	return recovered;
}
