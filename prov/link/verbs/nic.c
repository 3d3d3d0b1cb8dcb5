/* Opening and describing a port, and its asynchronous events. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <weft/base/alloc.h>
#include <weft/link/mw.h>
#include "nic_impl.h"
#include "link/port/numa.h"
#include "port_watch.h"
#include "thread_domain.h"

/* Far from 0, so that a stray zero address is never valid. */
#define FIRST_IOVA (UINT64_C(1) << 40)

static pthread_mutex_t nics_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list nics = WEFT_LIST_INIT(nics);

/* A child never uses its parent's verbs objects. */
static void forget_in_child(void)
{
	pthread_mutex_init(&nics_lock, NULL);
	weft_list_init(&nics);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static void dispatch(struct weft_nic *nic, const struct ibv_async_event *event)
{
	struct weft_qp_handler *handler;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		weft_lock(&nic->handlers_lock);
		handler = event->element.qp->qp_context;
		if (handler)
			handler->event(handler, event->event_type);
		weft_unlock(&nic->handlers_lock);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		atomic_store(&nic->failed, true);
		__attribute__((fallthrough));
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_PORT_ERR:
		weft_warn(DOMAIN, "%s: %s", nic->name, ibv_event_type_str(event->event_type));
		__attribute__((fallthrough));
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		weft_nic_port_outdate(nic);
		atomic_store(&nic->loopback.stale, true);
		break;
	default:
		break;
	}
}

static uint64_t read_events(struct weft_task *task, unsigned int fired)
{
	struct weft_nic *nic = weft_container(task, struct weft_nic, events);
	struct ibv_device_attr attr;
	struct ibv_async_event event;

	while (!ibv_get_async_event(nic->context, &event)) {
		dispatch(nic, &event);
		ibv_ack_async_event(&event);
	}
	/* The descriptor of a device that is gone stays readable. */
	if (errno == EAGAIN || errno == EINTR || !ibv_query_device(nic->context, &attr))
		weft_task_watch(task, 0);
	else
		atomic_store(&nic->failed, true);
	return weft_nic_port_update(nic);
}

static int open_context(struct weft_nic *nic, const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int err = -FI_ENODEV;

	if (!devices)
		return weft_verbs_alloc_error(WEFT_LIMIT_MEMORY);
	for (struct ibv_device **device = devices; *device && !nic->context; device++) {
		if (!strcmp(ibv_get_device_name(*device), name)) {
			nic->context = weft_verbs_open(&nic->record, *device);
			err = nic->context ? 0 : weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
		}
	}
	ibv_free_device_list(devices);
	return err;
}

static void close_nic(struct weft_nic *nic)
{
	weft_loopback_close(nic);
	weft_nic_unpin(&nic->probe_pin);
	if (nic->scratch != MAP_FAILED)
		munmap(nic->scratch, sizeof(*nic->scratch));
	if (nic->pd)
		ibv_dealloc_pd(nic->pd);
	if (nic->context)
		weft_verbs_close(&nic->record);
	free(nic);
}

static int open_nic(struct weft_nic *nic, const struct weft_resource *resource,
		    const struct weft_settings *settings)
{
	int err;

	snprintf(nic->name, sizeof(nic->name), "%s", resource->name);
	nic->next_iova = FIRST_IOVA;
	nic->scratch = mmap(NULL, sizeof(*nic->scratch), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (nic->scratch == MAP_FAILED)
		return weft_verbs_alloc_error(WEFT_LIMIT_MEMORY);

	err = open_context(nic, resource->device);
	if (!err)
		err = -ibv_query_device(nic->context, &nic->attr);
	if (!err)
		err = weft_port_query(nic->context, resource->port, settings, &nic->port);
	if (err)
		return err;
	nic->port_now = nic->port;
	weft_list_init(&nic->port_watches);
	weft_list_init(&nic->joined);
	nic->quirks = weft_quirks_of(nic->context->device, &nic->attr, &nic->family);
	weft_numa_place(nic->context->device, nic->scratch, sizeof(*nic->scratch));
	nic->pd = ibv_alloc_pd(nic->context);
	if (!nic->pd)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	err = weft_nic_pin_probe_page(nic);
	if (err)
		return err;

	if (fcntl(nic->context->async_fd, F_SETFL, O_NONBLOCK))
		return -errno;
	nic->events =
		(struct weft_task){ .run = read_events, .fds = { nic->context->async_fd, -1 } };
	return weft_task_start(&nic->events);
}

int weft_nic_get(const struct weft_resource *resource, const struct weft_settings *settings,
		 struct weft_nic **found)
{
	struct weft_nic *nic;
	int err = 0;

	pthread_mutex_lock(&nics_lock);
	weft_list_for_each(nic, &nics, node) {
		/* A device that was lost may be back under its old name. */
		if (!strcmp(nic->name, resource->name) && !atomic_load(&nic->failed))
			break;
	}
	if (!nic) {
		nic = weft_calloc(1, sizeof(*nic));
		err = nic ? open_nic(nic, resource, settings) : -FI_ENOMEM;
		if (!err)
			weft_list_add_tail(&nics, &nic->node);
		else if (nic)
			close_nic(nic);
	}
	if (!err) {
		nic->users++;
		*found = nic;
	}
	pthread_mutex_unlock(&nics_lock);
	return err;
}

void weft_nic_put(struct weft_nic *nic)
{
	pthread_mutex_lock(&nics_lock);
	if (!--nic->users) {
		weft_list_remove(&nic->node);
		weft_task_stop(&nic->events);
		close_nic(nic);
	}
	pthread_mutex_unlock(&nics_lock);
}

bool weft_nic_has_ud(const struct weft_nic *nic)
{
	return !weft_nic_is_iwarp(nic);
}

void weft_nic_query(struct weft_nic *nic, struct weft_nic_info *info)
{
	const struct weft_nic_port now = weft_nic_port_now(nic), *port = &now;
	struct weft_thread_domain domain;

	weft_thread_domain_open(nic, &domain);
	*info = (struct weft_nic_info){
		.family = nic->family,
		.has_rc = weft_nic_has_rc(nic),
		.has_ud = weft_nic_has_ud(nic),
		.has_windows = weft_nic_has_rc(nic) && weft_nic_has_windows(nic),
		.claims_windows = weft_nic_claims_windows(nic),
		.thread_domains = domain.td != NULL,
		.lid = port->lid,
		.pkey = port->pkey,
		.gid_index = port->gid_index,
		.gid_kind = port->gid_kind,
		.gid_reason = port->gid_reason,
		.traffic_class = port->traffic_class,
		.service_level = port->service_level,
		.class_reason = port->class_reason,
		.claims_atomics = nic->attr.atomic_cap != IBV_ATOMIC_NONE,
		.atomics = weft_nic_atomics(nic),
	};
	weft_thread_domain_close(&domain);
	weft_quirks_describe(nic->quirks, info->quirks, ARRAY_SIZE(info->quirks) - 1);
	inet_ntop(AF_INET6, port->gid.raw, info->gid, sizeof(info->gid));
}
