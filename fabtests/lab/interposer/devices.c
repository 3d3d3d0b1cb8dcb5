/* Opening and querying a device, and its asynchronous events. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "model.h"

enum {
	RAISED_MAX = 16
};

/*
 * Calls that are inline functions are caught in the context's tables. Where events may be raised,
 * the program's async_fd is an epoll set, of the device's own descriptor and one that counts them.
 */
struct driver {
	struct driver *next;
	struct ibv_context *context;
	struct ibv_context_ops ops;
	struct verbs_context extended;
	int device_fd, raised_fd, set_fd; /* the last two are -1 without WEFT_LAB_EVENTS */
	struct ibv_async_event raised[RAISED_MAX];
	unsigned int raised_count, taken_count;
};

static struct driver *drivers;
atomic_bool model_ports_down;
static atomic_int unacknowledged; /* of the raised events */
static _Thread_local bool holds_raised;

static struct driver **find_driver(const struct ibv_context *context)
{
	struct driver **link = &drivers;

	while (*link && (*link)->context != context)
		link = &(*link)->next;
	return link;
}

static struct driver *driver_of(const struct ibv_context *context)
{
	struct driver *driver;

	pthread_mutex_lock(&model_lock);
	driver = *find_driver(context);
	pthread_mutex_unlock(&model_lock);
	return driver;
}

const struct ibv_context_ops *model_real_ops(const struct ibv_context *context)
{
	return &(*find_driver(context))->ops;
}

const struct verbs_context *model_real_context(const struct ibv_context *context)
{
	return &(*find_driver(context))->extended;
}

void model_enter_device(struct ibv_context *context)
{
	const struct driver *driver;

	pthread_mutex_lock(&model_lock);
	driver = *find_driver(context);
	if (driver->set_fd >= 0)
		context->async_fd = driver->device_fd;
}

void model_leave_device(struct ibv_context *context)
{
	const struct driver *driver = *find_driver(context);

	if (driver->set_fd >= 0)
		context->async_fd = driver->set_fd;
	pthread_mutex_unlock(&model_lock);
}

int model_atomic_cap(void)
{
	static const char *const caps[] = {
		[IBV_ATOMIC_NONE] = "none",
		[IBV_ATOMIC_HCA] = "hca",
		[IBV_ATOMIC_GLOB] = "glob",
		NULL,
	};

	return model_setting("WEFT_LAB_ATOMIC_CAP", caps);
}

bool model_lacks_rc(const struct ibv_context *context)
{
	if (!model_names_device("WEFT_LAB_NO_RC", context->device))
		return false;
	errno = EOPNOTSUPP;
	return true;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	if (model_fails(__func__, ENOMEM))
		return NULL;
	return model_made(INTERPOSER_DEVICE_LISTS, REAL(ibv_get_device_list)(num_devices));
}

void ibv_free_device_list(struct ibv_device **list)
{
	REAL(ibv_free_device_list)(list);
	model_released(INTERPOSER_DEVICE_LISTS, NULL, 0);
}

int model_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr)
{
	return driver_of(context)->extended.query_port(context, number, attr, sizeof(*attr));
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
		      size_t size)
{
	int err;

	if (model_fails("ibv_query_port", EIO))
		return errno;
	err = driver_of(context)->extended.query_port(context, number, attr, size);
	if (!err)
		model_subnet_port(context, attr);
	if (!err && model_ports_down)
		attr->state = IBV_PORT_DOWN;
	return err;
}

static int close_context(struct driver *driver)
{
	struct ibv_context *context = driver->context;

	context->async_fd = driver->device_fd;
	if (driver->raised_fd >= 0)
		close(driver->raised_fd);
	if (driver->set_fd >= 0)
		close(driver->set_fd);
	free(driver);
	return REAL(ibv_close_device)(context);
}

static bool open_event_set(struct driver *driver)
{
	struct epoll_event event = { .events = EPOLLIN };

	driver->device_fd = driver->context->async_fd;
	driver->raised_fd = -1;
	driver->set_fd = -1;
	if (model_setting("WEFT_LAB_EVENTS", (const char *const[]){ "no", "yes", NULL }) != 1)
		return true;
	driver->raised_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	driver->set_fd = epoll_create1(EPOLL_CLOEXEC);
	return driver->raised_fd >= 0 && driver->set_fd >= 0 &&
	       !fcntl(driver->device_fd, F_SETFL, O_NONBLOCK) &&
	       !epoll_ctl(driver->set_fd, EPOLL_CTL_ADD, driver->device_fd, &event) &&
	       !epoll_ctl(driver->set_fd, EPOLL_CTL_ADD, driver->raised_fd, &event);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context;
	struct driver *driver;

	if (model_fails(__func__, ENOMEM))
		return NULL;
	if (model_names_device("WEFT_LAB_NO_OPEN", device)) {
		errno = EACCES;
		return NULL;
	}
	context = REAL(ibv_open_device)(device);
	if (!context)
		return NULL;
	driver = model_allocate(sizeof(*driver));
	driver->context = context;
	driver->ops = context->ops;
	driver->extended = *verbs_get_ctx(context);
	if (!open_event_set(driver)) {
		int err = errno;

		close_context(driver);
		errno = err;
		return NULL;
	}
	if (driver->set_fd >= 0)
		context->async_fd = driver->set_fd;
	verbs_get_ctx(context)->query_port = query_port;
	model_hook_data_calls(&context->ops);
	model_hook_windows(&context->ops);
	model_hook_queues(verbs_get_ctx(context));
	model_hook_domains(verbs_get_ctx(context));

	pthread_mutex_lock(&model_lock);
	driver->next = drivers;
	drivers = driver;
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_CONTEXTS, context);
}

int ibv_close_device(struct ibv_context *context)
{
	struct driver **link, *driver;

	pthread_mutex_lock(&model_lock);
	link = find_driver(context);
	driver = *link;
	if (driver)
		*link = driver->next;
	pthread_mutex_unlock(&model_lock);
	if (!driver)
		return REAL(ibv_close_device)(context);
	return model_released(INTERPOSER_CONTEXTS, __func__, close_context(driver)) ? -1 : 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	long max_srq_wr = model_number_setting("WEFT_LAB_MAX_SRQ_WR");
	int err, cap = model_atomic_cap();

	if (model_fails(__func__, EIO))
		return errno;
	err = REAL(ibv_query_device)(context, device_attr);
	if (err)
		return err;
	if (cap >= 0)
		device_attr->atomic_cap = cap;
	model_set_vendor(device_attr);
	if (model_driver()->no_srq)
		device_attr->max_srq = device_attr->max_srq_wr = 0;
	if (model_lacks_windows())
		device_attr->device_cap_flags &=
			~(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	if (max_srq_wr >= 0)
		device_attr->max_srq_wr = (int)max_srq_wr;
	if (model_lacks_rc(context)) {
		device_attr->atomic_cap = IBV_ATOMIC_NONE;
		device_attr->max_qp_rd_atom = 0;
		device_attr->max_qp_init_rd_atom = 0;
		device_attr->max_srq = 0;
		device_attr->max_srq_wr = 0;
	}
	return 0;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): libibverbs names it. */
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	if (model_fails("ibv_query_gid_table", EIO))
		return -errno;
	return model_subnet_gids(context, entries,
				 REAL_SINCE(_ibv_query_gid_table, "IBVERBS_1.11")(
					 context, entries, max_entries, flags, entry_size));
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	return model_fails(__func__, EIO) ? -1 : REAL(ibv_query_gid)(context, port_num, index, gid);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (model_fails(__func__, EIO))
		return -1;
	return model_subnet_pkey(index, pkey) ?
		       0 :
		       REAL(ibv_query_pkey)(context, port_num, index, pkey);
}

static int take_event(struct driver *driver, struct ibv_async_event *event)
{
	eventfd_t one;
	int result = 0;

	model_enter_device(driver->context);
	if (driver->taken_count != driver->raised_count) {
		eventfd_read(driver->raised_fd, &one);
		*event = driver->raised[driver->taken_count++ % RAISED_MAX];
		holds_raised = true;
	} else {
		result = REAL(ibv_get_async_event)(driver->context, event);
	}
	model_leave_device(driver->context);
	return result;
}

static int next_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct driver *driver = driver_of(context);
	struct pollfd set = { .fd = driver->set_fd, .events = POLLIN };
	int result;

	if (set.fd < 0)
		return REAL(ibv_get_async_event)(context, event);
	while ((result = take_event(driver, event)) && errno == EAGAIN &&
	       !(fcntl(set.fd, F_GETFL) & O_NONBLOCK))
		poll(&set, 1, -1);
	return result;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int result;

	if (model_fails(__func__, EIO))
		return -1;
	while (!(result = next_event(context, event)) && model_driver()->no_last_wqe &&
	       event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
		ibv_ack_async_event(event);
	return result;
}

/* The device counts acknowledgements, and must not see one for an event that it never gave. */
void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (holds_raised)
		unacknowledged--;
	else
		REAL(ibv_ack_async_event)(event);
	holds_raised = false;
}

static void raise_on(struct driver *driver, struct ibv_async_event event)
{
	if (!driver || driver->set_fd < 0 ||
	    driver->raised_count - driver->taken_count == RAISED_MAX)
		return;
	driver->raised[driver->raised_count++ % RAISED_MAX] = event;
	unacknowledged++;
	eventfd_write(driver->raised_fd, 1);
}

void interposer_raise(enum ibv_event_type type)
{
	if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE)
		model_ports_down = type == IBV_EVENT_PORT_ERR;
	pthread_mutex_lock(&model_lock);
	for (struct driver *driver = drivers; driver; driver = driver->next)
		raise_on(driver, (struct ibv_async_event){ { .port_num = 1 }, type });
	pthread_mutex_unlock(&model_lock);
}

void interposer_raise_on_peers(enum ibv_event_type type)
{
	int before = unacknowledged;
	bool any;

	pthread_mutex_lock(&model_lock);
	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		struct ibv_qp *qp = queue->owner;

		if (!model_reaches_peer(queue))
			continue;
		raise_on(*find_driver(qp->context), (struct ibv_async_event){ { .qp = qp }, type });
	}
	any = unacknowledged > before;
	pthread_mutex_unlock(&model_lock);
	if (!any)
		model_fatal("no queue pair could be given an event");
	while (unacknowledged > before)
		usleep(1000);
}
