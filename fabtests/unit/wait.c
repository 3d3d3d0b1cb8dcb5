/* Sleeping and triggers, over a stand-in for a worker's links. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <weft/proto/counter.h>
#include <weft/proto/cq_ring.h>
#include <weft/proto/trigger.h>
#include "proto/cq/cq_producer.h"
#include "unit.h"

enum {
	SLEEPERS = 3,
	ROUNDS = 1000
};

/* Counts one operation for each unit written to its descriptor. */
struct feeder {
	struct weft_link_set links;
	int fd;
	atomic_uint arms;
	useconds_t dwell;  /* in each pass */
	atomic_uint edges; /* odd during a pass */
};

struct recorded {
	struct weft_trigger trigger;
	char label;
};

static struct feeder feeder;
static struct weft_triggers triggers;
static struct weft_counter counter;
static struct weft_cq_ring queue;
static char history[16];
static sem_t finished;

unsigned int weft_progress_poll(struct weft_link_set *set)
{
	eventfd_t arrived;

	if (feeder.dwell) {
		feeder.edges++;
		usleep(feeder.dwell);
		feeder.edges++;
	}
	if (!eventfd_read(feeder.fd, &arrived)) {
		while (arrived--)
			weft_counter_count(&counter, false);
	}
	return 0;
}

bool weft_progress_arm(struct weft_link_set *set)
{
	feeder.arms++;
	return true;
}

_Atomic uint64_t weft_progress_unparks;

bool weft_progress_park(struct weft_link_set *set)
{
	return false;
}

static void open_all(void)
{
	feeder.fd = eventfd(0, EFD_NONBLOCK);
	sem_init(&finished, 0, 0);
	weft_triggers_init(&triggers);
	weft_counter_init(&counter, &triggers);
	weft_cq_ring_init(&queue);
}

static void close_all(void)
{
	weft_triggers_fini(&triggers);
	weft_counter_fini(&counter);
	weft_cq_ring_fini(&queue);
}

TestSuite(waiting, .init = open_all, .fini = close_all, .timeout = UNIT_TIMEOUT);
TestSuite(triggers, .init = open_all, .fini = close_all, .timeout = UNIT_TIMEOUT);

static bool has_reached(void *threshold)
{
	return counter.successes >= *(uint64_t *)threshold;
}

static void *follow_counter(void *last)
{
	for (uint64_t round = 1; round <= *(uint64_t *)last; round++) {
		cr_assert_eq(weft_wait_until(&counter.wait, has_reached, &round, WEFT_NEVER), 0);
		sem_post(&finished);
	}
	return NULL;
}

static void await_sleeper(struct weft_wait *wait)
{
	while (!wait->listeners)
		sched_yield();
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

/* Each count comes just as the first sleeper lies down; a lost wake-up hangs the test. */
Test(waiting, wakes_every_sleeper_for_a_count_or_a_worker)
{
	pthread_t threads[SLEEPERS];
	uint64_t last = ROUNDS;

	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);
	for (int i = 0; i < SLEEPERS; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, follow_counter, &last), 0);
	for (int round = 0; round < ROUNDS; round++) {
		await_sleeper(&counter.wait);
		if (round % 2)
			weft_counter_count(&counter, false);
		else
			eventfd_write(feeder.fd, 1);
		for (int i = 0; i < SLEEPERS; i++)
			sem_wait(&finished);
	}
	for (int i = 0; i < SLEEPERS; i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(counter.successes, ROUNDS);
	cr_assert_not(counter.wait.listeners);
}

Test(waiting, hears_a_worker_that_is_attached_during_the_sleep)
{
	pthread_t thread;
	uint64_t last = 1;

	cr_assert_eq(pthread_create(&thread, NULL, follow_counter, &last), 0);
	await_sleeper(&counter.wait);
	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);
	eventfd_write(feeder.fd, 1);
	pthread_join(thread, NULL);
	cr_assert_eq(counter.successes, 1);
}

Test(waiting, sleeps_through_an_idle_timeout_in_one_go)
{
	uint64_t deadline = weft_deadline(20), threshold = 1;

	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);
	cr_assert_eq(weft_wait_until(&counter.wait, has_reached, &threshold, deadline),
		     -FI_ETIMEDOUT);
	cr_assert_geq(weft_now(), deadline);
	cr_assert_leq(feeder.arms, 1);
}

Test(waiting, leaves_a_worker_alone_after_its_last_detach)
{
	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);
	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);
	for (int i = 0; i < 2; i++) {
		weft_wait_detach(&counter.wait, &feeder.links);
		eventfd_write(feeder.fd, 1);
		weft_wait_progress(&counter.wait);
		cr_assert_eq(counter.successes, 1);
	}
}

static void *poll_until_posted(void *unused)
{
	while (sem_trywait(&finished))
		weft_wait_progress(&queue.wait);
	return NULL;
}

static void detach_under_a_serialised_poll(void)
{
	pthread_t poller;
	unsigned int edges;

	queue.wait.serialised = true;
	feeder.dwell = 30000;
	cr_assert_eq(weft_wait_attach(&queue.wait, &feeder.links, feeder.fd), 0);
	cr_assert_eq(pthread_create(&poller, NULL, poll_until_posted, NULL), 0);
	/* From the second pass on it takes no lock. */
	while (feeder.edges < 3)
		sched_yield();
	weft_wait_detach(&queue.wait, &feeder.links);
	edges = feeder.edges;
	sem_post(&finished);
	pthread_join(poller, NULL);
	cr_assert(edges % 2 == 0 && feeder.edges == edges, "the poll outlasted the detach");
}

Test(waiting, lets_a_serialised_poll_leave_a_worker_before_it_is_detached)
{
	detach_under_a_serialised_poll();
}

Test(waiting, does_so_too_where_membarrier_is_forbidden)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	cr_assert_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	/* qemu-user has no filters, and there this repeats the test above. */
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
	      &(struct sock_fprog){ ARRAY_SIZE(rules), rules });
	detach_under_a_serialised_poll();
}

Test(waiting, makes_the_descriptor_of_a_set_readable_for_any_member)
{
	static struct weft_wait set;
	int fd;

	weft_wait_init(&set, NULL);
	weft_wait_join(&counter.wait, &set);
	weft_wait_join(&queue.wait, &set);
	fd = weft_wait_fd(&set);
	cr_assert_eq(weft_wait_attach(&counter.wait, &feeder.links, feeder.fd), 0);

	for (int cause = 0; cause < 4; cause++) {
		cr_assert_eq(weft_wait_try(&set), 0);
		cr_assert_not(is_readable(fd));
		if (cause == 0)
			eventfd_write(feeder.fd, 1);
		else if (cause == 1)
			weft_counter_count(&counter, true);
		else if (cause == 2)
			weft_cq_ring_signal(&queue);
		else if (!weft_cq_ring_reserve(&queue, 1))
			weft_cq_ring_push(&queue, &(struct weft_completion){ 0 });
		cr_assert(is_readable(fd));
		cr_assert_eq(weft_wait_try(&set), -FI_EAGAIN);
	}
	/* An entry is news until it is read. */
	cr_assert_eq(weft_wait_try(&set), -FI_EAGAIN);
}

static void count_wish(struct weft_trimmer *trimmer)
{
	feeder.arms++;
}

Test(waiting, gives_back_the_room_of_a_burst_with_or_without_entries)
{
	struct weft_trimmer trimmer = { WEFT_LIST_INIT(trimmer.trims), count_wish };
	const size_t count = (size_t)5 * WEFT_POOL_KEPT;
	struct weft_cq_producer producer;
	struct fi_cq_entry entry;

	weft_cq_producer_init(&producer, &trimmer);
	weft_cq_producer_bind(&producer, &queue, false, NULL);
	for (size_t i = 0; i < count; i++)
		cr_assert(weft_cq_reserve(&producer));
	cr_assert_eq(feeder.arms, 1);
	for (size_t i = 0; i < count / 2; i++) {
		weft_cq_unreserve(&producer);
		weft_cq_push(&producer, &(struct weft_completion){ .context = (void *)i });
	}
	for (size_t i = 0; i < count / 2; i++) {
		cr_assert(i % 1000 || weft_trimmer_run(&trimmer));
		cr_assert_eq(weft_cq_ring_read(&queue, &entry, sizeof(entry), 1, NULL), 1);
		cr_assert_eq(entry.op_context, (void *)i);
	}
	while (weft_trimmer_run(&trimmer))
		;
	/* The few entries that are left in the circle keep their segments. */
	cr_assert_leq(queue.entries.segments, 2);
	weft_cq_producer_unbind(&producer);
}

/* Those that did not fire are written in lower case. */
static void record(struct weft_trigger *trigger, enum weft_trigger_result settlement)
{
	struct recorded *recorded = weft_container(trigger, struct recorded, trigger);

	history[strlen(history)] =
		settlement == WEFT_FIRED ? recorded->label : recorded->label | ' ';
	free(recorded);
	sem_post(&finished);
}

static void add_trigger(char label, uint64_t threshold, bool counts_errors)
{
	struct recorded *recorded = malloc(sizeof(*recorded));

	cr_assert_not_null(recorded);
	*recorded = (struct recorded){
		{ .threshold = threshold, .counts_errors = counts_errors, .settle = record }, label
	};
	cr_assert_eq(weft_trigger_add(&counter, &recorded->trigger), 0);
}

static bool matches_all(struct weft_trigger *trigger, const void *unused)
{
	return true;
}

Test(triggers, fire_by_threshold_then_by_age_with_nobody_polling)
{
	add_trigger('E', 9, false);
	add_trigger('C', 3, false);
	add_trigger('B', 1, false);
	add_trigger('D', 3, false);
	add_trigger('A', 0, false);
	cr_assert_str_eq(history, "A");

	counter.successes = 8;
	weft_counter_changed(&counter);
	for (int i = 0; i < 4; i++)
		sem_wait(&finished);
	cr_assert(weft_triggers_pending(&counter));
	cr_assert_eq(weft_triggers_remove(&triggers, NULL, matches_all, NULL, 5, WEFT_CANCELLED),
		     1);
	cr_assert_str_eq(history, "ABCDe");
	cr_assert_not(weft_triggers_pending(&counter));
}

Test(triggers, fire_in_order_however_they_were_added)
{
	static const char labels[] = "HCKAFLBJDGEI";

	for (const char *label = labels; *label; label++)
		add_trigger(*label, (uint64_t)*label, false);
	add_trigger('X', 'F', false);
	counter.successes = 'Z';
	weft_counter_changed(&counter);
	weft_triggers_run(&triggers);
	cr_assert_str_eq(history, "ABCDEFXGHIJKL");
}

Test(triggers, count_errors_only_if_they_ask_to)
{
	add_trigger('A', 1, false);
	add_trigger('B', 1, true);
	weft_counter_count(&counter, true);
	weft_triggers_run(&triggers);
	cr_assert_str_eq(history, "B");
	weft_counter_count(&counter, false);
	weft_triggers_run(&triggers);
	cr_assert_str_eq(history, "BA");
}
