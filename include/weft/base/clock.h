/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define WEFT_MICROSECOND UINT64_C(1000)
#define WEFT_MILLISECOND (1000 * WEFT_MICROSECOND)
#define WEFT_SECOND (1000 * WEFT_MILLISECOND)
#define WEFT_NEVER UINT64_MAX

static inline uint64_t weft_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec;
}

/* The timeout that poll(2) needs to sleep until a deadline, and no shorter. */
static inline int weft_timeout_until(uint64_t deadline)
{
	uint64_t now, milliseconds;

	if (deadline == WEFT_NEVER)
		return -1;
	now = weft_now();
	if (deadline <= now)
		return 0;
	milliseconds = (deadline - now + WEFT_MILLISECOND - 1) / WEFT_MILLISECOND;
	return milliseconds > INT32_MAX ? INT32_MAX : (int)milliseconds;
}
