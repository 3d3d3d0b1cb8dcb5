/*
 * The process's one service thread. It exists while there is a task, and runs a task when one of
 * its descriptors is readable or its time has come.
 */
#pragma once

#include <pthread.h>
#include <weft/base/clock.h>
#include <weft/base/list.h>

#define WEFT_TASK_FDS 2
/* Of each thread that weft starts, beside the thread-local variables. */
#define WEFT_STACK_SIZE ((size_t)2 << 20)

struct weft_task {
	/*
	 * Bit n of fired is set if descriptor n is readable; it then stays quiet until it is
	 * watched again. Returns when to run next, or WEFT_NEVER.
	 */
	uint64_t (*run)(struct weft_task *task, unsigned int fired);
	int fds[WEFT_TASK_FDS]; /* -1 where unused */

	/* The service's own. */
	struct weft_list node, timed;
	unsigned int forks; /* tells a task that a child has inherited */
	unsigned int fired;
	bool stopping;
	_Atomic uint64_t due;
};

/* The task starts with its descriptors watched, and no time set. */
int weft_task_start(struct weft_task *task);
/* On return the task is not running and never will. Hold no lock that any task waits for. */
void weft_task_stop(struct weft_task *task);

/* Any thread may call these three under any lock, while the task is started. */
void weft_task_watch(struct weft_task *task, unsigned int index);
void weft_task_ignore(struct weft_task *task, unsigned int index);
/* Makes the task run no later than when; 0 is at once. */
void weft_task_wake(struct weft_task *task, uint64_t when);

/* For work that may block: starts a thread that takes no signal, which the caller must join. */
int weft_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* Joins the thread before the library unloads. Tasks that have a time set run once more, early. */
void weft_service_shutdown(void);
