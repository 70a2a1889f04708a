/* Every failure says why, and says it here. All of these are thread-safe. */
#pragma once

#include <errno.h>

#include "util/compiler.h"

/*
 * Bracket a control call of a public interface, so that refusals can name it. call_begin() returns
 * 0, or an error with which the call must fail at once, without call_end(). call_end() takes the
 * call's outcome (0 or an errno value), sets errno if it failed, and returns it.
 */
int call_begin(const char *name);
int call_end(int error);

COLD PRINTF(2, 3) void explain_refusal(int error, const char *reason, ...);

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
const char *explain_last_refusal(void);

/* Says why something failed outside any call: an error completion, a dropped message. */
COLD PRINTF(1, 2) void explain(const char *reason, ...);
