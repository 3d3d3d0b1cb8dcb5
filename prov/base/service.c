#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/base/log.h>
#include <weft/base/poller.h>
#include <weft/base/service.h>

enum {
	BATCH = 32,
	KICK = 0
};

static struct {
	/* Orders starting and ending the thread, which never takes it. */
	pthread_mutex_t life;
	/* Guards the rest, and is dropped while a task runs. */
	pthread_mutex_t lock;
	pthread_cond_t task_returned;
	struct weft_list tasks;
	struct weft_task *running;
	uint64_t last_id;
	bool alive, stopping;
	pthread_t thread;
	int epoll_fd, kick_fd;
} service = {
	.life = PTHREAD_MUTEX_INITIALIZER,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.task_returned = PTHREAD_COND_INITIALIZER,
	.tasks = WEFT_LIST_INIT(service.tasks),
	.epoll_fd = -1,
	.kick_fd = -1,
};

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

/* Events carry an id, not a pointer: the task may have stopped since epoll_wait returned. */
static void note_event(uint64_t tag)
{
	struct weft_task *task;
	eventfd_t kicks;

	if (tag == KICK)
		eventfd_read(service.kick_fd, &kicks);
	weft_list_for_each(task, &service.tasks, node) {
		if (task->id == tag / WEFT_TASK_FDS)
			task->fired |= 1U << (tag % WEFT_TASK_FDS);
	}
}

/* Returns when the next one is due. */
static uint64_t run_tasks(void)
{
	uint64_t now = weft_now(), next = WEFT_NEVER;
	struct weft_task *task;

	weft_list_for_each(task, &service.tasks, node) {
		unsigned int fired = task->fired;

		if (task->stopping)
			continue;
		if (fired || atomic_load(&task->due) <= now) {
			task->fired = 0;
			atomic_exchange(&task->due, WEFT_NEVER);
			service.running = task;
			pthread_mutex_unlock(&service.lock);
			advance(task, task->run(task, fired));
			pthread_mutex_lock(&service.lock);
			service.running = NULL;
			pthread_cond_broadcast(&service.task_returned);
		}
		next = weft_min(next, atomic_load(&task->due));
	}
	return next;
}

static void *serve(void *unused)
{
	struct epoll_event events[BATCH];

	pthread_setname_np(pthread_self(), "weft");
	pthread_mutex_lock(&service.lock);
	while (!service.stopping) {
		uint64_t next = run_tasks();
		int count;

		pthread_mutex_unlock(&service.lock);
		count = epoll_wait(service.epoll_fd, events, BATCH, weft_timeout_until(next));
		pthread_mutex_lock(&service.lock);
		for (int i = 0; i < count; i++)
			note_event(events[i].data.u64);
	}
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
	service.running = NULL;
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

int weft_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	sigset_t all, saved;
	int err;

	/* The application's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	err = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (err != EAGAIN)
		return -err;
	/* To a caller of libfabric, EAGAIN would mean that it has only to try again. */
	weft_shortage(WEFT_LIMIT_THREADS);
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
				     .data.u64 = task->id * WEFT_TASK_FDS + index };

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
	task->id = ++service.last_id;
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
	while (service.running == task)
		pthread_cond_wait(&service.task_returned, &service.lock);
	weft_list_remove(&task->node);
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
	if (advance(task, when))
		eventfd_write(service.kick_fd, 1);
}

void weft_service_shutdown(void)
{
	pthread_mutex_lock(&service.life);
	end_thread();
	pthread_mutex_unlock(&service.life);
}
