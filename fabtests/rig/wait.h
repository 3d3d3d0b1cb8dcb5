/*
 * Waiting. A loop that waits for something is written with these macros, so that it fails after
 * rig_patience seconds and says what it waited for. A call that blocks is ended after the same time
 * by the test's own process, which names the call if rig_ok() or the like surrounds it.
 */
#pragma once

#include "check.h"

#define RIG_SECOND UINT64_C(1000000000)
#define RIG_PATIENCE 60

/* RIG_PATIENCE or WEFT_TEST_PATIENCE. It is less in a test with a short timeout. */
extern unsigned int rig_patience;

struct rig_wait {
	const char *what, *file;
	int line;
	uint64_t deadline; /* 0 until the first turn */
};

/* Fails once the time is up. */
void rig_wait_turn(struct rig_wait *wait);

#define RIG_JOIN(a, b) a##b
#define RIG_WAIT(number, text, condition)                                               \
	for (struct rig_wait RIG_JOIN(wait_, number) = { text, __FILE__, __LINE__, 0 }; \
	     (condition) && (rig_wait_turn(&RIG_JOIN(wait_, number)), true);)

/* These two stand for `while`. The first is told in words what it waits for. */
#define rig_wait_for(what, condition) RIG_WAIT(__COUNTER__, what, condition)
#define rig_while(condition) rig_wait_for("the end of `" #condition "`", condition)

/* These return once the condition holds. The second does not call libfabric meanwhile. */
#define rig_await(condition)                           \
	rig_wait_for("`" #condition "`", !(condition)) \
	rig_idle()
#define rig_await_asleep(condition)                    \
	rig_wait_for("`" #condition "`", !(condition)) \
	rig_nap()

/* Polls this thread's endpoints, consumes nothing, and yields. */
void rig_idle(void);
/* Sleeps for a millisecond. */
void rig_nap(void);
/* In nanoseconds, on a monotonic clock. */
uint64_t rig_now(void);
