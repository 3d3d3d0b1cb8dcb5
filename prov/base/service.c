#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/base/poller.h>
#include <weft/base/service.h>
#include <weft/base/limits.h>

enum {
	BATCH = 32,
	KICK = 0
};

static struct {
	/* Orders starting and ending the thread, which never takes it. */
	pthread_mutex_t life;
	/* Guards the rest. It is a leaf, dropped while a task runs. */
	pthread_mutex_t lock;
	pthread_cond_t task_returned;
	struct weft_list tasks;
	struct weft_list timed; /* those that have a time set, so that the others cost nothing */
	struct weft_task *running;
	uint64_t asleep_until; /* 0 while the thread is awake, or has been kicked */
	uint64_t stops;
	unsigned int forks;
	bool alive, stopping;
	pthread_t thread;
	int epoll_fd, kick_fd;
} service = {
	.life = PTHREAD_MUTEX_INITIALIZER,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.task_returned = PTHREAD_COND_INITIALIZER,
	.tasks = WEFT_LIST_INIT(service.tasks),
	.timed = WEFT_LIST_INIT(service.timed),
	.epoll_fd = -1,
	.kick_fd = -1,
};

static size_t stack_size = WEFT_STACK_SIZE;

/* Returns whether it made the task due sooner. */
static bool advance(struct weft_task *task, uint64_t when)
{
	uint64_t due = atomic_load(&task->due);

	while (when < due) {
		if (atomic_compare_exchange_weak(&task->due, &due, when))
			return true;
	}
	return false;
}

static void list_as_timed(struct weft_task *task)
{
	if (!task->stopping && !weft_list_linked(&task->timed))
		weft_list_add_tail(&service.timed, &task->timed);
}

static bool is_started(const struct weft_task *wanted)
{
	const struct weft_task *task;

	weft_list_for_each(task, &service.tasks, node) {
		if (task == wanted)
			return true;
	}
	return false;
}

/* A tag is a task's address plus an index. It may be stale if any task has stopped in the wait. */
static void note_event(uint64_t tag, bool may_be_stale)
{
	unsigned int index = tag % WEFT_TASK_FDS;
	struct weft_task *task = (void *)(uintptr_t)(tag - index);
	eventfd_t kicks;

	if (tag == KICK) {
		eventfd_read(service.kick_fd, &kicks);
	} else if (!may_be_stale || is_started(task)) {
		task->fired |= 1U << index;
		advance(task, 0);
		list_as_timed(task);
	}
}

static void run_task(struct weft_task *task)
{
	unsigned int fired = task->fired;

	task->fired = 0;
	atomic_exchange(&task->due, WEFT_NEVER);
	service.running = task;
	pthread_mutex_unlock(&service.lock);
	advance(task, task->run(task, fired));
	pthread_mutex_lock(&service.lock);
	service.running = NULL;
	pthread_cond_broadcast(&service.task_returned);
}

/* Runs each task that is due by then once. Returns when the next one is. */
static uint64_t run_tasks(uint64_t then)
{
	struct weft_list round = WEFT_LIST_INIT(round);
	uint64_t next = WEFT_NEVER;
	struct weft_task *task;

	weft_list_splice(&round, &service.timed);
	while ((task = weft_list_pop(&round, struct weft_task, timed))) {
		if (atomic_load(&task->due) <= then)
			run_task(task);
		if (atomic_load(&task->due) != WEFT_NEVER)
			list_as_timed(task);
	}
	weft_list_for_each(task, &service.timed, timed)
		next = weft_min(next, atomic_load(&task->due));
	return next;
}

/*
 * The thread often shares a core with an application that computes. From Linux 6.12 on, one with a
 * shorter slice preempts that as it wakes, and gets no more time for it. Older kernels ignore this.
 */
static void ask_for_short_slices(void)
{
	/* The first version of struct sched_attr, which glibc lacks before 2.41. */
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = 100 * WEFT_MICROSECOND;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *serve(void *unused)
{
	struct epoll_event events[BATCH];

	pthread_setname_np(pthread_self(), "weft");
	ask_for_short_slices();
	pthread_mutex_lock(&service.lock);
	while (!service.stopping) {
		uint64_t next = run_tasks(weft_now()), stops = service.stops;
		int count;

		service.asleep_until = next;
		pthread_mutex_unlock(&service.lock);
		count = epoll_wait(service.epoll_fd, events, BATCH, weft_timeout_until(next));
		pthread_mutex_lock(&service.lock);
		service.asleep_until = 0;
		for (int i = 0; i < count; i++)
			note_event(events[i].data.u64, stops != service.stops);
	}
	/* Tasks are left only at an exit, which must not drop what they were about to send. */
	run_tasks(WEFT_NEVER);
	pthread_mutex_unlock(&service.lock);
	return NULL;
}

static void close_descriptors(void)
{
	if (service.epoll_fd >= 0)
		close(service.epoll_fd);
	if (service.kick_fd >= 0)
		close(service.kick_fd);
	service.epoll_fd = -1;
	service.kick_fd = -1;
}

/* The child has no service thread, and must leave its parent's tasks alone. */
static void forget_in_child(void)
{
	close_descriptors();
	pthread_mutex_init(&service.life, NULL);
	pthread_mutex_init(&service.lock, NULL);
	pthread_cond_init(&service.task_returned, NULL);
	weft_list_init(&service.tasks);
	weft_list_init(&service.timed);
	service.forks++;
	service.running = NULL;
	service.asleep_until = 0;
	service.alive = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static int open_descriptors(void)
{
	struct epoll_event kick = { .events = EPOLLIN, .data.u64 = KICK };

	service.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (service.epoll_fd < 0)
		return weft_errno();
	service.kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (service.kick_fd < 0)
		return weft_errno();
	return weft_epoll_control(service.epoll_fd, EPOLL_CTL_ADD, service.kick_fd, &kick);
}

static int add_thread_locals(struct dl_phdr_info *object, size_t unused, void *total)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_TLS)
			*(size_t *)total += segment->p_memsz + segment->p_align;
	}
	return 0;
}

/*
 * The default is ulimit -s, which may be tiny, or more than the host can give. The C library takes
 * the program's thread-local variables out of the stack, and those can be large.
 */
__attribute__((constructor)) static void size_stacks(void)
{
	dl_iterate_phdr(add_thread_locals, &stack_size);
}

int weft_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	sigset_t all, saved;
	pthread_attr_t attr;
	int err;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, stack_size);
	/* The application's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(thread, &attr, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attr);
	if (err != EAGAIN)
		return -err;
	/* To a caller of libfabric, EAGAIN would mean that it has only to try again. */
	weft_limit_hit(WEFT_LIMIT_THREADS);
	return -ENOMEM;
}

static int start_thread(void)
{
	int err = open_descriptors();

	service.stopping = false;
	if (!err)
		err = weft_thread_start(&service.thread, serve, NULL);
	if (err)
		close_descriptors();
	service.alive = !err;
	return err;
}

static void end_thread(void)
{
	if (!service.alive)
		return;
	pthread_mutex_lock(&service.lock);
	service.stopping = true;
	pthread_mutex_unlock(&service.lock);
	eventfd_write(service.kick_fd, 1);
	pthread_join(service.thread, NULL);
	close_descriptors();
	service.alive = false;
}

static int control(struct weft_task *task, int command, unsigned int index, uint32_t events)
{
	struct epoll_event event = { .events = events | EPOLLONESHOT,
				     .data.u64 = (uintptr_t)task + index };

	if (task->fds[index] < 0)
		return 0;
	return weft_epoll_control(service.epoll_fd, command, task->fds[index], &event);
}

int weft_task_start(struct weft_task *task)
{
	int err = 0;

	pthread_mutex_lock(&service.life);
	if (!service.alive)
		err = start_thread();
	if (err) {
		pthread_mutex_unlock(&service.life);
		return err;
	}

	pthread_mutex_lock(&service.lock);
	task->forks = service.forks;
	weft_list_init(&task->timed);
	task->fired = 0;
	task->stopping = false;
	atomic_store(&task->due, WEFT_NEVER);
	weft_list_add_tail(&service.tasks, &task->node);
	for (unsigned int i = 0; i < WEFT_TASK_FDS && !err; i++)
		err = control(task, EPOLL_CTL_ADD, i, EPOLLIN);
	pthread_mutex_unlock(&service.lock);
	pthread_mutex_unlock(&service.life);

	if (err)
		weft_task_stop(task);
	return err;
}

void weft_task_stop(struct weft_task *task)
{
	bool last;

	pthread_mutex_lock(&service.life);
	pthread_mutex_lock(&service.lock);
	task->stopping = true;
	if (task->forks == service.forks)
		weft_list_remove(&task->timed);
	while (service.running == task)
		pthread_cond_wait(&service.task_returned, &service.lock);
	weft_list_remove(&task->node);
	service.stops++;
	for (unsigned int i = 0; i < WEFT_TASK_FDS; i++)
		control(task, EPOLL_CTL_DEL, i, 0);
	last = weft_list_empty(&service.tasks);
	pthread_mutex_unlock(&service.lock);
	if (last)
		end_thread();
	pthread_mutex_unlock(&service.life);
}

void weft_task_watch(struct weft_task *task, unsigned int index)
{
	control(task, EPOLL_CTL_MOD, index, EPOLLIN);
}

void weft_task_ignore(struct weft_task *task, unsigned int index)
{
	control(task, EPOLL_CTL_MOD, index, 0);
}

void weft_task_wake(struct weft_task *task, uint64_t when)
{
	bool kick;

	if (!advance(task, when) || task->forks != service.forks)
		return;
	pthread_mutex_lock(&service.lock);
	list_as_timed(task);
	kick = when < service.asleep_until;
	if (kick)
		service.asleep_until = 0;
	pthread_mutex_unlock(&service.lock);
	if (kick)
		eventfd_write(service.kick_fd, 1);
}

void weft_service_shutdown(void)
{
	pthread_mutex_lock(&service.life);
	end_thread();
	pthread_mutex_unlock(&service.life);
}
