/* Which refusals the user hears of, and when. */
#include "util/explain.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/faults.h"
#include "util/pending.h"
#include "util/say.h"
#include "util/settings.h"

enum {
	MAX_DEPTH = 8,
	/* A program that has got over a full queue so often uses that as its flow control. */
	HABIT = 8,
};

/* Calls nest: rdma_create_qp() makes several verbs calls, and only its own outcome counts. */
static _Thread_local struct {
	const char *calls[MAX_DEPTH];
	unsigned depth;
	const char *last_work; /* the latest call that succeeded, and was not a release */
	char reason[SAY_MAX_BYTES];
	bool is_cause; /* the reason is that of an inner call, which has just failed */
} thread;

static _Atomic unsigned full_queues_survived;
static atomic_bool ignores_early_releases;

static bool has_any(const char *call, const char *const *words)
{
	while (*words && !strstr(call, *words))
		words++;
	return *words;
}

static bool is_release(const char *call)
{
	static const char *const words[] = { "_destroy_", "_dealloc_", "_dereg_",     "_close_",
					     "_free_",    "_detach_",  "_disconnect", "_leave_",
					     "_ack_",     "rclose",    "rshutdown",   NULL };

	return has_any(call, words);
}

static enum pending_kind classify(const char *call, int error)
{
	static const char *const questions[] = { "_query_", "_getaddrinfo", "sockopt", NULL };
	static const char *const sized[] = { "_create_qp", "_create_cq", "_create_srq", NULL };

	if (error == EOPNOTSUPP || error == ENODEV || error == EAGAIN || has_any(call, questions))
		return PENDING_QUESTION;
	if (error == EBUSY && is_release(call))
		return PENDING_RELEASE;
	if ((error == EINVAL || error == EFAULT) && !has_any(call, sized))
		return PENDING_MISTAKE;
	/* After a success of the same call, this is how a search for the limit ends. */
	return thread.last_work && strcmp(thread.last_work, call) == 0 ? PENDING_QUESTION
								       : PENDING_LIMIT;
}

static void review(const char *call, bool succeeded)
{
	unsigned recovered = pending_review((struct outcome){ call, succeeded, is_release(call) });

	if (recovered & 1u << PENDING_RELEASE)
		ignores_early_releases = true;
	if (recovered && !*call)
		full_queues_survived++;
}

void explain_posted(void)
{
	int saved = errno;

	if (!thread.depth)
		review("", true);
	errno = saved;
}

static void conclude(const char *call, int error)
{
	if (pending_count)
		review(call, !error);
	if (!error && !is_release(call))
		thread.last_work = call;
	if (!error || !thread.reason[0])
		return;

	enum pending_kind kind = classify(call, error);

	if (kind != PENDING_RELEASE || !ignores_early_releases)
		pending_add(kind, call, thread.reason);
}

static const char *current_call(void)
{
	return thread.depth ? thread.calls[min_u64(thread.depth, MAX_DEPTH) - 1] : NULL;
}

static bool is_internal(void)
{
	return thread.depth && !thread.calls[0];
}

int call_check_faults(const char *name)
{
	struct fault_rule rule;

	if (faults_condition & FAULTS_DEVICE_DEAD && strncmp(name, "ibv_", 4) == 0 &&
	    !is_release(name) && !strstr(name, "_post_"))
		return refuse(EIO, "the device has had a fatal error, as the fault \"fatal\" asks");
	if (faults_fire_for_call(name, &rule))
		return refuse(rule.error, "fails as the fault \"%s\" asks", rule.text);
	return 0;
}

int call_begin(const char *name)
{
	if (!thread.depth)
		thread.reason[0] = '\0';
	if (thread.depth < MAX_DEPTH)
		thread.calls[thread.depth] = name;
	thread.depth++;
	if (!name)
		return 0;
	faults_load();

	int error = unlikely(faults_kinds || faults_condition) ? call_check_faults(name) : 0;

	return error ? call_end(error) : 0;
}

static void trace(const char *call, int error)
{
	char text[128];

	snprintf(text, sizeof(text), "%s: %s", call, error ? strerrorname_np(error) : "ok");
	say(text);
}

int call_end(int error)
{
	const char *call = is_internal() ? NULL : current_call();
	int saved = errno;

	thread.depth -= thread.depth > 0;
	thread.is_cause = error && thread.depth && thread.reason[0];
	if (call && settings()->verbosity == VERBOSITY_VERBOSE)
		trace(call, error);
	else if (call && !thread.depth && settings()->verbosity == VERBOSITY_NORMAL)
		conclude(call, error);
	errno = error ? error : saved;
	return error;
}

const char *explain_last_refusal(void)
{
	return thread.reason;
}

static PRINTF(1, 0) void record(const char *reason, va_list arguments)
{
	const char *call = current_call();
	char own[SAY_MAX_BYTES], whole[3 * SAY_MAX_BYTES];

	vsnprintf(own, sizeof(own), reason, arguments);
	snprintf(whole, sizeof(whole), "%.64s%s%s%s%s", call ? call : "", call ? ": " : "", own,
		 thread.is_cause ? "; " : "", thread.is_cause ? thread.reason : "");
	memcpy(thread.reason, whole, sizeof(thread.reason) - 1);
	thread.is_cause = false;
}

/* The calls that post work are not bracketed, and neither is what our own threads do. */
static void conclude_unnamed(int error)
{
	if (error == ENOMEM)
		pending_add(PENDING_LIMIT, "", thread.reason);
	else if (error == EOPNOTSUPP || error == EAGAIN || error == ECONNRESET || error == EPIPE)
		pending_add(PENDING_QUESTION, "", thread.reason);
	else
		explain("%s", thread.reason);
}

void explain_refusal(int error, const char *reason, ...)
{
	enum verbosity verbosity = settings()->verbosity;
	va_list arguments;

	if (thread.depth || error != ENOMEM || full_queues_survived < HABIT) {
		va_start(arguments, reason);
		record(reason, arguments);
		va_end(arguments);
		if (verbosity == VERBOSITY_VERBOSE && !is_internal())
			say(thread.reason);
		else if (verbosity == VERBOSITY_NORMAL && !thread.depth)
			conclude_unnamed(error);
	}
	errno = error;
}

void explain(const char *reason, ...)
{
	char text[SAY_MAX_BYTES];
	int saved = errno;
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(text, sizeof(text), reason, arguments);
	va_end(arguments);
	/* A mistake that the program has ignored is likely to be the cause, so it comes first. */
	if (pending_count && !thread.depth)
		review("", false);
	say(text);
	errno = saved;
}
