/*
 * Every failure says why, and says it here. A refusal is printed unless the program recovers from
 * it (util/pending.h), and anything else at once. All of these are thread-safe.
 */
#pragma once

#include <errno.h>

#include "util/compiler.h"

/*
 * One record of calls must serve all our libraries, since they call each other. So libibverbs
 * exports these, and the others name it before util when they link.
 */
#define SHARED(name) __asm__("anyverbs_" #name) EXPORT

/*
 * Bracket a control call of a public interface, so that refusals can name it. call_begin() returns
 * 0, or an error with which the call must fail at once, without call_end(). call_end() takes the
 * call's outcome (0 or an errno value), sets errno if it failed, and returns it. With `name`
 * NULL the call is our own, and nothing refused within it is printed.
 */
int call_begin(const char *name) SHARED(call_begin);
int call_end(int error) SHARED(call_end);

/* Posting work is too frequent to bracket. It calls these only while they have something to do. */
int call_check_faults(const char *name);
void explain_posted(void);

COLD PRINTF(2, 3) void explain_refusal(int error, const char *reason, ...) SHARED(explain_refusal);

/*
 * refuse(error, reason, ...) turns down the current call. It sets errno and yields `error`, which
 * is not 0. The reason names the field, the value, the limit and the fix.
 */
#define refuse(error, ...)                                                                         \
	__extension__({                                                                            \
		int refused_ = (error);                                                            \
		explain_refusal(refused_, __VA_ARGS__);                                            \
		if (!refused_)                                                                     \
			__builtin_unreachable();                                                   \
		refused_;                                                                          \
	})

/* The same, for a function that returns a pointer. */
#define refuse_null(error, ...) (explain_refusal(error, __VA_ARGS__), NULL)

/* The reason of this thread's latest refusal, for a command to show. */
const char *explain_last_refusal(void) SHARED(explain_last_refusal);

/* Says why something failed outside any call: an error completion, a dropped message. */
COLD PRINTF(1, 2) void explain(const char *reason, ...) SHARED(explain);
