/* What all of a hub's rc connections share: the queues and the pinned slab. */
#include <fcntl.h>
#include <sys/mman.h>
#include <weft/base/alloc.h>
#include "rc.h"

enum {
	/* Each way. Fewer serve where the memlock limit or the device allows no more. */
	BUFFERS_MAX = 192,
	BUFFERS_MIN = 2,
	WORKS_PER_BUFFER = 8,
	WANTED_INLINE = 220,
};

static int pin_slab(struct rc_link *link, uint32_t buffers)
{
	uint32_t works = WORKS_PER_BUFFER * buffers + 2 * RC_RESERVE;
	size_t size = works * sizeof(struct rc_work) + 2 * (size_t)buffers * RC_BUFFER_SIZE;
	void *slab;
	int err;

	if (buffers > (uint32_t)link->nic->attr.max_srq_wr ||
	    works + buffers > (uint32_t)link->nic->attr.max_cqe)
		return -FI_ENOMEM;
	slab = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slab == MAP_FAILED)
		return weft_verbs_refusal(WEFT_LIMIT_MEMORY);
	/* A child has no use for it, and a fork would have to copy every pinned page. */
	madvise(slab, size, MADV_DONTFORK);
	/* mlx5 copies a small receive out of its completion with the CPU, to the iova as a pointer. */
	err = weft_nic_pin(link->nic, slab, size, WEFT_PIN_WRITE | WEFT_PIN_IN_PLACE, &link->pin);
	if (err) {
		munmap(slab, size);
		return err;
	}
	link->works = slab;
	link->work_count = works;
	link->buffer_count = buffers;
	return 0;
}

static int open_slab(struct rc_link *link, uint32_t buffers)
{
	int err = pin_slab(link, buffers);
	char *buffer;

	if (err)
		return err;

	/* The first records go into the pool with a buffer each, which fills that pool too. */
	buffer = (char *)(link->works + link->work_count);
	for (uint32_t i = link->work_count; i--;) {
		struct rc_work *work = &link->works[i];

		work->data = i < buffers ? buffer + (size_t)i * RC_BUFFER_SIZE : work->small;
		rc_work_put(link, work);
	}
	link->receive_buffers = buffer + (size_t)buffers * RC_BUFFER_SIZE;
	link->window = (uint32_t)weft_min(weft_max(buffers / 2, 2), RC_WINDOW_MAX);
	return 0;
}

static int open_queues(struct rc_link *link)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = link->buffer_count, .max_sge = 1 } };
	struct ibv_context *context = link->nic->context;
	int err = 0;

	link->events = ibv_create_comp_channel(context);
	if (!link->events || fcntl(link->events->fd, F_SETFL, O_NONBLOCK))
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	link->cq = ibv_create_cq(context, (int)(link->work_count + link->buffer_count), NULL,
				 link->events, 0);
	if (!link->cq)
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	weft_thread_domain_open(link->nic, &link->domain);
	link->srq = ibv_create_srq(link->domain.pd, &srq);
	if (!link->srq)
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	for (uint32_t i = 0; i < link->buffer_count && !err; i++)
		err = weft_rc_post_receives(link, &i, 1);
	return err;
}

static void unwatch(struct rc_link *link)
{
	weft_poller_remove(&link->link.hub->control, link->events->fd, NULL);
	weft_poller_remove(&link->link.hub->data, link->events->fd, NULL);
}

void weft_rc_fail_all(struct rc_link *link, const char *cause)
{
	struct rc_conn *conn;

	weft_list_for_each(conn, &link->conns, node)
		weft_channel_fail(conn->conn.channel, FI_EIO, cause);
}

bool weft_rc_has_device(struct rc_link *link)
{
	if (likely(!atomic_load(&link->nic->failed)))
		return true;
	if (link->given_up)
		return false;
	link->given_up = true;
	/* The descriptor of a device that is gone stays readable. */
	unwatch(link);
	weft_rc_fail_all(link, "the device has failed");
	return false;
}

static void rc_close(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);

	weft_rc_drop_spares(link);
	if (link->srq)
		ibv_destroy_srq(link->srq);
	weft_thread_domain_close(&link->domain);
	if (link->cq)
		ibv_destroy_cq(link->cq);
	if (link->events) {
		unwatch(link);
		ibv_destroy_comp_channel(link->events);
	}
	if (link->works) {
		weft_nic_unpin(&link->pin);
		munmap(link->works, link->pin.length);
	}
	weft_map_clear(&link->by_number);
	free(link);
}

static int open_with(struct weft_hub *hub, uint32_t buffers, struct weft_link **opened)
{
	struct rc_link *link = weft_alloc_lines(sizeof(*link));
	int err;

	if (!link)
		return -FI_ENOMEM;
	*link = (struct rc_link){ .link.hub = hub, .nic = hub->nic };
	link->max_inline = WANTED_INLINE;
	link->wakes_control = !load_relaxed(&hub->background);
	weft_list_init(&link->conns);
	weft_list_init(&link->chores);

	err = open_slab(link, buffers);
	if (!err)
		err = open_queues(link);
	if (!err)
		err = weft_poller_add(&hub->data, link->events->fd, EPOLLIN, NULL);
	/* Under manual progress the service thread watches the control set alone. */
	if (!err && link->wakes_control)
		err = weft_poller_add(&hub->control, link->events->fd, EPOLLIN, NULL);
	if (err) {
		rc_close(&link->link);
		return err;
	}
	*opened = &link->link;
	return 0;
}

/* A NIC's queues count against the memlock limit too, so they shrink with the slab. */
static int rc_open(struct weft_hub *hub, struct weft_link **opened)
{
	uint32_t buffers = BUFFERS_MAX;
	int err;

	if (!hub->nic->attr.max_srq || !hub->nic->attr.max_qp_rd_atom)
		return -FI_EOPNOTSUPP;
	if (atomic_load(&hub->nic->failed))
		return -FI_ENODEV;
	while ((err = open_with(hub, buffers, opened)) == -FI_ENOMEM && buffers > BUFFERS_MIN)
		buffers = (uint32_t)weft_max(buffers / 2, BUFFERS_MIN);
	return err;
}

const struct weft_link_ops weft_rc_link = {
	.kind = WEFT_LINK_RC,
	.peers_stat = WEFT_STAT_peers_rc,
	.max_payload = RC_MAX_PAYLOAD,
	.open = rc_open,
	.close = rc_close,
	.progress = weft_rc_progress,
	.flush = weft_rc_flush,
	.arm = weft_rc_arm,
	.tick = weft_rc_tick,
	.create = weft_rc_create,
	.prepare = weft_rc_prepare,
	.join = weft_rc_join,
	.check = weft_rc_check,
	.start = weft_rc_start,
	.drained = weft_rc_drained,
	.farewell = weft_rc_farewell,
	.quiesce = weft_rc_quiesce,
	.destroy = weft_rc_destroy,
	.send = weft_rc_send,
	.offload = weft_rc_offload,
	.settle = weft_rc_settle,
};
