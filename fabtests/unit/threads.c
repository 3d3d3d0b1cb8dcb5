/* The lock and the service thread. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <weft/base/lock.h>
#include <weft/base/service.h>
#include "unit.h"

enum {
	THREADS = 4,
	ROUNDS = 20000
};

static struct weft_lock lock;
static int total;

static void *add_under_lock(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		int seen;

		weft_lock(&lock);
		seen = total;
		/* Lets the others in, even on one core. */
		if (i % 1000 == 0)
			sched_yield();
		total = seen + 1;
		weft_unlock(&lock);
	}
	return NULL;
}

Test(lock, loses_no_update, .timeout = UNIT_TIMEOUT)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, add_under_lock, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(total, THREADS * ROUNDS);
}

Test(lock, cannot_be_tried_while_held)
{
	cr_assert(weft_trylock(&lock));
	cr_assert_not(weft_trylock(&lock));
	weft_unlock(&lock);
	cr_assert(weft_trylock(&lock));
}

/* A task that records its latest run. */
struct probe {
	struct weft_task task;
	sem_t ran;
	uint64_t again; /* what the next run returns */
	_Atomic uint64_t when;
	atomic_uint fired, runs;
	bool signals_blocked;
};

static uint64_t record_run(struct weft_task *task, unsigned int fired)
{
	struct probe *probe = weft_container(task, struct probe, task);
	uint64_t again = probe->again;
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	probe->signals_blocked = sigismember(&blocked, SIGINT) == 1;
	if (again)
		probe->again = WEFT_NEVER;
	probe->when = weft_now();
	probe->fired = fired;
	probe->runs++;
	sem_post(&probe->ran);
	return again;
}

static void start_probe(struct probe *probe, int fd)
{
	*probe = (struct probe){ .task = { .run = record_run, .fds = { -1, fd } },
				 .again = WEFT_NEVER };
	sem_init(&probe->ran, 0, 0);
	cr_assert_eq(weft_task_start(&probe->task), 0);
}

static void await_run(struct probe *probe)
{
	while (sem_wait(&probe->ran))
		cr_assert_eq(errno, EINTR);
}

static void run_now(struct probe *probe)
{
	weft_task_wake(&probe->task, 0);
	await_run(probe);
}

TestSuite(service, .timeout = UNIT_TIMEOUT);

Test(service, runs_a_task_each_time_it_is_woken)
{
	struct probe probe;

	start_probe(&probe, -1);
	for (int i = 0; i < 1000; i++)
		run_now(&probe);
	weft_task_stop(&probe.task);
	cr_assert_eq(probe.runs, 1000);
	cr_assert(probe.signals_blocked);
}

Test(service, runs_a_task_again_no_sooner_than_it_asked)
{
	uint64_t due = weft_now() + 20 * WEFT_MILLISECOND;
	struct probe probe;

	start_probe(&probe, -1);
	probe.again = due;
	run_now(&probe);
	await_run(&probe);
	weft_task_stop(&probe.task);
	cr_assert_geq(probe.when, due);
}

Test(service, reports_a_descriptor_once_until_it_is_watched_again)
{
	int fd = eventfd(1, 0);
	struct probe probe;

	start_probe(&probe, fd);
	await_run(&probe);
	cr_assert_eq(probe.fired, 1U << 1);
	run_now(&probe);
	cr_assert_eq(probe.fired, 0);
	weft_task_watch(&probe.task, 1);
	await_run(&probe);
	cr_assert_eq(probe.fired, 1U << 1);
	weft_task_stop(&probe.task);
	close(fd);
}

Test(service, never_runs_a_stopped_task_and_goes_on_with_the_rest)
{
	struct probe busy, other;
	unsigned int runs;

	start_probe(&busy, -1);
	start_probe(&other, -1);
	busy.again = 0;
	run_now(&busy);
	weft_task_stop(&busy.task);
	runs = busy.runs;
	run_now(&other);
	run_now(&other);
	cr_assert_eq(busy.runs, runs);
	weft_task_stop(&other.task);
}

Test(service, starts_again_after_its_last_task_has_stopped)
{
	for (int i = 0; i < 20; i++) {
		struct probe probe;

		start_probe(&probe, -1);
		run_now(&probe);
		weft_task_stop(&probe.task);
		cr_assert_eq(probe.runs, 1);
	}
}
