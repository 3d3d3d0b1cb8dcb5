/* What a Criterion program needs under ThreadSanitizer. configure has the linker pull it in. */
#include <stdlib.h>

#ifdef __SANITIZE_THREAD__
/*
 * Criterion maps its arenas at 0x200000000000 + rand_r() * 16 MiB, and gives up where that is the
 * sanitizer's shadow. These values land just above 0x550000000000, which is the program's.
 */
int rand_r(unsigned int *seed)
{
	return 0x350000 + (int)(++*seed % 0x1000);
}

/* A rank that raced then fails its test, even if it is killed later. */
const char rig_tsan_options[] = "halt_on_error=1 atexit_sleep_ms=0";

const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return rig_tsan_options;
}
#endif
