/*
 * A vendor's library that finds no device of that vendor. calls.h is generated from its list of
 * symbols. No call reads its arguments, so none declares them.
 */
#include <errno.h>

#include "util/compiler.h"

/* The ways in which a call says no: its result, and the errno that goes with it. */
#define ANSWER_error (errno = EOPNOTSUPP)
#define ANSWER_negative (errno = EOPNOTSUPP, -1)
#define ANSWER_null (errno = EOPNOTSUPP, 0)
#define ANSWER_false 0
#define ANSWER_nothing 0

#define STAND_IN(function, name, symbol, answer)                                                   \
	EXPORT intptr_t function(void);                                                            \
	intptr_t function(void)                                                                    \
	{                                                                                          \
		return ANSWER_##answer;                                                            \
	}                                                                                          \
	__asm__(".symver " #function ", " symbol ", remove");

#include "calls.h"
