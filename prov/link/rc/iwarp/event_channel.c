#include <fcntl.h>
#include <unistd.h>
#include "link/verbs/nic_impl.h"
#include "event_channel.h"

/* Calls share it, and a fork takes it alone. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
/* Taken only inside the other. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list channels = WEFT_LIST_INIT(channels);

void weft_rdma_cm_enter(void)
{
	pthread_rwlock_rdlock(&fork_lock);
}

void weft_rdma_cm_exit(void)
{
	pthread_rwlock_unlock(&fork_lock);
}

static void before_fork(void)
{
	pthread_rwlock_wrlock(&fork_lock);
}

/* The lock names its writer by a thread id, which is another here. */
static void in_child(void)
{
	struct weft_event_channel *events;

	while ((events = weft_list_pop(&channels, struct weft_event_channel, node)))
		close(events->channel->fd);
	fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, weft_rdma_cm_exit, in_child);
}

static int open_listed(struct weft_event_channel *events)
{
	int err;

	events->channel = rdma_create_event_channel();
	if (!events->channel)
		return weft_verbs_alloc_error(WEFT_LIMIT_MEMORY);
	if (fcntl(events->channel->fd, F_SETFL, O_NONBLOCK)) {
		err = weft_verbs_error();
		rdma_destroy_event_channel(events->channel);
		return err;
	}
	pthread_mutex_lock(&list_lock);
	weft_list_add_tail(&channels, &events->node);
	pthread_mutex_unlock(&list_lock);
	return 0;
}

int weft_event_channel_open(struct weft_event_channel *events)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err;

	pthread_once(&once, watch_forks);
	weft_rdma_cm_enter();
	err = open_listed(events);
	weft_rdma_cm_exit();
	return err;
}

void weft_event_channel_close(struct weft_event_channel *events)
{
	weft_rdma_cm_enter();
	pthread_mutex_lock(&list_lock);
	weft_list_remove(&events->node);
	pthread_mutex_unlock(&list_lock);
	rdma_destroy_event_channel(events->channel);
	weft_rdma_cm_exit();
}
