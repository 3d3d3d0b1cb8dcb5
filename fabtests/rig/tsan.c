/* What a Criterion program needs under ThreadSanitizer. */
#include <stdlib.h>
#include <unistd.h>
#include "runner.h"
#include "shared.h"

#ifdef __SANITIZE_THREAD__
/*
 * Criterion maps its arenas at 0x200000000000 + rand_r() * 16 MiB, and gives up where that is the
 * sanitizer's shadow. These values land just above 0x550000000000, which is the program's.
 */
int rand_r(unsigned int *seed)
{
	return 0x350000 + (int)(++*seed % 0x1000);
}

/* A rank that has raced fails its test, even one that is killed later. Ranks may fork. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "halt_on_error=1 atexit_sleep_ms=0 die_after_fork=0";
}

/*
 * The sanitizer checks nothing in the child of a process with threads, unless it does not see the
 * fork. Then it cannot take its own locks first, so their other users must be asleep.
 */
pid_t rig_fork(void)
{
	rig_await_lull();
	return _Fork();
}
#else
pid_t rig_fork(void)
{
#ifdef __SANITIZE_ADDRESS__
	/* This call is also what brings runner.c out of the rig's archive. */
	rig_await_lull();
#endif
	return fork();
}
#endif
