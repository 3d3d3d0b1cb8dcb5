#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/base/clock.h>
#include <weft/base/lock.h>

enum {
	SPINS = 64,
	YIELDS = 256
};

void weft_nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 20 * WEFT_MICROSECOND }, NULL);
}

void weft_back_off(unsigned int *rounds)
{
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
		weft_nap();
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

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

void weft_fence_all_threads(void)
{
	struct timespec left = { .tv_nsec = 20 * WEFT_MILLISECOND };

	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) ||
	    (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
	     membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)))
		return;
	/* A sandbox forbids it. No processor keeps a store to itself for two of the slowest timer ticks. */
	while (nanosleep(&left, &left) && errno == EINTR)
		;
}
