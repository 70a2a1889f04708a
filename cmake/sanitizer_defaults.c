/* The options that a sanitizer takes before those in the environment: see Sanitize.cmake. */
#include <pthread.h>

#pragma GCC visibility push(default)
const char *address_defaults(void) __asm__("__asan_default_options");
const char *thread_defaults(void) __asm__("__tsan_default_options");
#pragma GCC visibility pop

/*
 * Tests preload libraries of their own. A cancelled thread leaves its stack poisoned, which ASan
 * trips over as it takes away that thread's signal stack.
 */
const char *address_defaults(void)
{
	return "verify_asan_link_order=0:use_sigaltstack=0:" SANITIZER_DEFAULTS;
}

/* A forked child may open a device of its own, which starts a thread. */
const char *thread_defaults(void)
{
	return "die_after_fork=0:" SANITIZER_DEFAULTS;
}

#ifdef __SANITIZE_THREAD__
/*
 * glibc would give a child's new thread the stack of one that fork() left behind, and so its
 * identity, which ends ThreadSanitizer. It reuses no stack that is too small.
 */
static void want_larger_stacks(void)
{
	pthread_attr_t attributes;
	size_t size;

	pthread_getattr_default_np(&attributes);
	pthread_attr_getstacksize(&attributes, &size);
	pthread_attr_setstacksize(&attributes, size + (1 << 20));
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	pthread_atfork(NULL, NULL, want_larger_stacks);
}
#endif
