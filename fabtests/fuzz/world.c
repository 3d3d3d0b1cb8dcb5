/* A virtual clock, random numbers that repeat, and no second thread. */
#include <poll.h>
#include <string.h>
#include <weft/base/random.h>
#include "side.h"

enum {
	TASKS_MAX = 16,
	/* Rounds of one wait, after which the peers die, and after which it counts as a hang. */
	PATIENCE = 100,
	HANG = 20 * PATIENCE,
};

#define ROUND_TIME (20 * WEFT_MILLISECOND)

static uint64_t now, draws;
static unsigned int rounds_waited, threads;
static struct slot {
	struct weft_task *task;
	unsigned int watched;
	bool running;
} slots[TASKS_MAX];

void world_reset(void)
{
	for (size_t i = 0; i < TASKS_MAX; i++)
		require(!slots[i].task, "every task is stopped");
	now = WEFT_SECOND;
	draws = 0;
	rounds_waited = 0;
}

void world_wait(uint64_t time)
{
	now += time;
}

/* Each look takes a moment, so that a loop which watches the clock ends. */
WRAP(clock_gettime);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	now += WEFT_MICROSECOND;
	*time = (struct timespec){ (time_t)(now / WEFT_SECOND), (long)(now % WEFT_SECOND) };
	return 0;
}

/* Small, so that a change can hit another connection's number. */
WRAP(weft_random_id);
int __wrap_weft_random_id(uint64_t *id)
{
	*id = ++draws ^ 8 ?: 8;
	return 0;
}

WRAP(weft_random);
int __wrap_weft_random(void *buffer, size_t length)
{
	memset(buffer, (int)++draws, length);
	return 0;
}

/* It has done its work before the call returns. */
WRAP(weft_thread_start);
int __wrap_weft_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	threads++;
	run(argument);
	threads--;
	return 0;
}

bool world_is_in_thread(void)
{
	return threads;
}

WRAP(pthread_join);
int __wrap_pthread_join(pthread_t thread, void **result)
{
	return 0;
}

static struct slot *slot_of(const struct weft_task *task)
{
	for (size_t i = 0; i < TASKS_MAX; i++) {
		if (slots[i].task == task)
			return &slots[i];
	}
	broken("a task is used only while it is started");
}

WRAP(weft_task_start);
int __wrap_weft_task_start(struct weft_task *task)
{
	*slot_of(NULL) = (struct slot){ task, ~0U, false };
	task->due = WEFT_NEVER;
	return 0;
}

WRAP(weft_task_stop);
void __wrap_weft_task_stop(struct weft_task *task)
{
	slot_of(task)->task = NULL;
}

WRAP(weft_task_watch);
void __wrap_weft_task_watch(struct weft_task *task, unsigned int index)
{
	slot_of(task)->watched |= 1U << index;
}

WRAP(weft_task_ignore);
void __wrap_weft_task_ignore(struct weft_task *task, unsigned int index)
{
	slot_of(task)->watched &= ~(1U << index);
}

WRAP(weft_task_wake);
void __wrap_weft_task_wake(struct weft_task *task, uint64_t when)
{
	task->due = weft_min(task->due, when);
}

static bool run_if_ready(struct slot *slot, const struct pollfd *fds)
{
	struct weft_task *task = slot->task;
	unsigned int fired = 0;
	uint64_t next;

	if (!task || slot->running)
		return false;
	for (unsigned int i = 0; i < WEFT_TASK_FDS; i++)
		fired |= fds[i].revents ? 1U << i : 0;
	if (!fired && task->due > now)
		return false;
	slot->watched &= ~fired;
	task->due = WEFT_NEVER;
	slot->running = true;
	next = task->run(task, fired);
	slot->running = false;
	task->due = weft_min(task->due, next);
	return true;
}

bool world_serve(void)
{
	struct pollfd fds[TASKS_MAX * WEFT_TASK_FDS];
	bool ran = false;

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		const struct slot *slot = &slots[i / WEFT_TASK_FDS];
		bool watched = slot->task && slot->watched & 1U << i % WEFT_TASK_FDS;

		fds[i] = (struct pollfd){ watched ? slot->task->fds[i % WEFT_TASK_FDS] : -1, POLLIN,
					  0 };
	}
	poll(fds, ARRAY_SIZE(fds), 0);
	for (size_t i = 0; i < TASKS_MAX; i++)
		ran |= run_if_ready(&slots[i], &fds[i * WEFT_TASK_FDS]);
	return ran;
}

/* The side that waits holds its own lock, so only the other moves. */
void world_run_others(void)
{
	static bool inside;

	if (inside)
		return;
	inside = true;
	world_serve();
	for (unsigned int i = 0; i < SIDES; i++)
		side_progress(&sides[i]);
	inside = false;
}

void world_call_returned(void)
{
	rounds_waited = 0;
}

static void end_connections(void)
{
	for (unsigned int i = 0; i < SIDES; i++) {
		struct weft_channel *channel = side_channel(&sides[i]);

		if (channel)
			weft_channel_fail(channel, FI_ECANCELED, "it has died");
	}
}

/* A peer that is in the middle of an access, or that takes nothing, is waited for until it dies. */
WRAP(weft_back_off);
void __wrap_weft_back_off(unsigned int *rounds)
{
	world_wait(++rounds_waited < PATIENCE / 4 ? WEFT_MILLISECOND : ROUND_TIME);
	if (rounds_waited == PATIENCE)
		sockets_cut_all();
	if (rounds_waited % PATIENCE == 0 && rounds_waited > 4 * PATIENCE)
		end_connections();
	require(rounds_waited < HANG, "no call waits for ever for a dead peer");
	world_run_others();
}

WRAP(weft_nap);
void __wrap_weft_nap(void)
{
	__wrap_weft_back_off(NULL);
}
