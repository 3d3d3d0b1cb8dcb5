/* What a Criterion program needs under ThreadSanitizer. */
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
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

static size_t count_running_threads(void)
{
	size_t running = 0;
	glob_t found;

	if (glob("/proc/self/task/*/stat", 0, NULL, &found))
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "r");
		char line[128];

		if (!file)
			continue;
		running += fgets(line, sizeof(line), file) && !strstr(line, ") S ");
		fclose(file);
	}
	globfree(&found);
	return running;
}

/*
 * The sanitizer checks nothing in the child of a process with threads, unless it does not see the
 * fork. Then it cannot take its own locks first, so their other users must be asleep.
 */
pid_t rig_fork(void)
{
	while (count_running_threads() > 1)
		sched_yield();
	return _Fork();
}
#else
pid_t rig_fork(void)
{
	return fork();
}
#endif
