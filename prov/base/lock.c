#include <sched.h>
#include <weft/base/clock.h>
#include <weft/base/lock.h>

enum {
	SPINS = 64,
	YIELDS = 256
};

void weft_back_off(unsigned int *rounds)
{
	static const struct timespec nap = { .tv_nsec = 20 * WEFT_MICROSECOND };

	if (*rounds < SPINS) {
#if defined(__x86_64__)
		__builtin_ia32_pause();
#elif defined(__aarch64__)
		__asm__ volatile("yield");
#endif
	} else if (*rounds < SPINS + YIELDS) {
		sched_yield();
	} else {
		/* Yielding does not reach a holder of lower priority. */
		nanosleep(&nap, NULL);
		return;
	}
	++*rounds;
}

void weft_lock_contended(struct weft_lock *lock)
{
	unsigned int rounds = 0;

	while (load_relaxed(&lock->held) || !weft_trylock(lock))
		weft_back_off(&rounds);
}
