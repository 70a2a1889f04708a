/*
 * Goes into each shared library, and no static one. The static libibverbs defines this name as a
 * thread-local variable, which the linker refuses to match with a function.
 */
extern void shared_part_needs_shared_libibverbs(void) __attribute__((weak));

__attribute__((used)) static void (*const guard)(void) = shared_part_needs_shared_libibverbs;
