/* What all of a worker's rc connections share: the queues and the pinned slab. */
#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "link/verbs/slab.h"
#include "link/rc/setup/conn.h"
#include "credit.h"
#include "link/rc/setup/evict.h"
#include "iwarp/cm.h"
#include "iwarp/fin.h"
#include "iwarp/post.h"
#include "iwarp/rma.h"
#include "offload.h"
#include "poll.h"
#include "link/rc/setup/probe.h"
#include "link/rc/setup/qp_life.h"
#include "recv.h"
#include "send.h"
#include "soft_roce.h"
#include "sq.h"

enum {
	/* Each way at first, 3.3 MiB in all. Fewer serve where the memlock limit or the device says so. */
	BUFFERS_MAX = 96,
	/* With fewer than this, they are smaller too. */
	BUFFERS_LARGE = 12,
	BUFFERS_MIN = 2,
	DESCS_PER_BUFFER = 16,
	WANTED_INLINE = 220,
};

static void size_pools(struct rc_link *link, uint32_t descs, uint32_t buffers)
{
	link->desc_count = descs;
	link->buffer_count = buffers;
	/* A quarter may go to signals for stuck queues. A request and its flush must still fit. */
	link->low_descs = descs / 4 + RC_RESERVE + 3;
	link->low_buffers = (buffers + 3) / 4;
	link->signal_all_descs = (uint32_t)weft_max(descs / 2, link->low_descs);
}

static int pin_slab(struct rc_link *link, uint32_t buffers)
{
	uint32_t descs =
		buffers * (buffers >= BUFFERS_LARGE ? DESCS_PER_BUFFER : DESCS_PER_BUFFER / 2) +
		2 * RC_RESERVE;
	size_t size = descs * sizeof(struct rc_desc) + (size_t)buffers * link->buffer_size;
	int err;

	if (buffers > rc_recv_most(link->nic) ||
	    descs * rc_wrs_per_desc(link) + buffers > (uint32_t)link->nic->attr.max_cqe)
		return -FI_ENOMEM;
	err = weft_slab_open(link->nic, size, &link->pin);
	if (err)
		return err;
	link->descs = (void *)link->pin.base;
	size_pools(link, descs, buffers);
	return 0;
}

static int open_slab(struct rc_link *link, uint32_t buffers)
{
	int err = pin_slab(link, buffers);
	char *buffer;

	if (err)
		return err;

	/* The first descriptors go into the pool with a buffer each, which fills that pool too. */
	buffer = (char *)(link->descs + link->desc_count);
	for (uint32_t i = link->desc_count; i--;) {
		struct rc_desc *desc = &link->descs[i];

		desc->id = i;
		desc->data = i < buffers ? buffer + (size_t)i * link->buffer_size : desc->small;
		rc_desc_put(link, desc);
	}
	return 0;
}

static int open_queues(struct rc_link *link)
{
	uint32_t sends = link->desc_count * rc_wrs_per_desc(link);
	uint32_t receives =
		(uint32_t)weft_max(link->buffer_count, weft_rc_recv_capacity(link, sends));
	int err;

	err = weft_verbs_cq_open(&link->cq, link->link.set, link->nic, sends + receives, true);
	if (err)
		return err;
	weft_thread_domain_open(link->nic, &link->domain);
	return weft_rc_recv_open(link, link->buffer_count, receives);
}

static void rc_close(struct weft_link *base)
{
	struct rc_link *link = rc_link_of(base);

	weft_rc_expire_idle_qps(link, WEFT_NEVER);
	weft_rc_cm_close(link);
	weft_mw_pool_close(&link->windows);
	weft_rc_recv_close(link);
	weft_thread_domain_close(&link->domain);
	weft_verbs_cq_close(&link->cq);
	weft_slab_close(&link->pin);
	weft_map_clear(&link->by_qpn);
	free(link);
}

static int open_with(struct weft_link_set *set, struct weft_nic *nic, uint32_t buffers,
		     struct weft_link **opened)
{
	uint32_t fragment_size = buffers >= BUFFERS_LARGE ? RC_FRAGMENT_MAX : RC_FRAGMENT_MIN;
	struct rc_link *link = weft_alloc_lines(sizeof(*link));
	int err;

	if (!link)
		return -FI_ENOMEM;
	*link = (struct rc_link){ .link.set = set, .nic = nic };
	link->max_inline = WANTED_INLINE;
	weft_list_init(&link->conns);
	weft_list_init(&link->deferred);
	weft_mw_pool_open(&link->windows, link->nic, weft_rc_abort_bind);
	link->buffer_size = fragment_size + RC_BUFFER_SURPLUS;
	link->conn_ops = weft_rc_link;
	link->conn_ops.offload.max_copy = fragment_size;
	link->is_rxe = weft_nic_is_rxe(link->nic);
	if (link->is_rxe)
		weft_rc_rxe_set_ops(&link->conn_ops.offload);
	link->post_send = link->nic->context->ops.post_send;
	if (weft_nic_is_iwarp(link->nic)) {
		link->post_send = weft_rc_iwarp_post;
		weft_rc_iwarp_set_ops(&link->conn_ops.offload);
	}

	err = weft_random_id(&link->canary);
	if (!err)
		err = weft_rc_cm_open(link);
	if (!err)
		err = open_slab(link, buffers);
	if (!err)
		err = open_queues(link);
	if (err) {
		rc_close(&link->link);
		return err;
	}
	*opened = &link->link;
	return 0;
}

/* A NIC's queues count against the memlock limit too, so they shrink with the slab. */
static int rc_open(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	uint32_t buffers = BUFFERS_MAX;
	int err;

	if (!weft_nic_has_rc(nic))
		return -FI_EOPNOTSUPP;
	if (atomic_load(&nic->failed))
		return -FI_ENODEV;
	weft_nic_try_psn(nic);
	while ((err = open_with(set, nic, buffers, opened)) == -FI_ENOMEM && buffers > BUFFERS_MIN)
		buffers = (uint32_t)weft_max(buffers / 2, BUFFERS_MIN);
	return err;
}

static void rc_tick(struct weft_link *base)
{
	struct rc_link *link = rc_link_of(base);
	uint64_t now = weft_now();

	if (atomic_load(&link->nic->failed))
		weft_rc_break_all(link, "the device has failed");
	weft_rc_expire_idle_qps(link, now);
	weft_rc_cm_tick(link);
	weft_rc_recv_tick(link);
	weft_rc_plan_eviction(link, now);
	weft_rc_keepalive_tick(link, now);
}

static void rc_set_dormant(struct weft_link *base, bool dormant)
{
	weft_verbs_cq_set_dormant(&rc_link_of(base)->cq, dormant);
}

const struct weft_link_ops weft_rc_link = {
	.kind = WEFT_LINK_RC,
	.caps = WEFT_CAP_OFFLOAD,
	.peers_stat = WEFT_STAT_peers_rc,
	.max_payload = RC_MAX_PAYLOAD,
	.open = rc_open,
	.close = rc_close,
	.progress = weft_rc_progress,
	.flush = weft_rc_flush,
	.send_batch = weft_rc_send_batch,
	.arm = weft_rc_arm,
	.set_dormant = rc_set_dormant,
	.tick = rc_tick,
	.create = weft_rc_create,
	.prepare = weft_rc_prepare,
	.join = weft_rc_join,
	.probe = weft_rc_probe,
	.start = weft_rc_start,
	.drained = weft_rc_drained,
	.send_fin = weft_rc_send_fin,
	.quiesce = weft_rc_quiesce,
	.destroy = weft_rc_destroy,
	.send = weft_rc_send,
	.offload = { .post = weft_rc_offload,
		     .post_small = { [WEFT_OFFLOAD_WRITE] = weft_rc_write_small,
				     [WEFT_OFFLOAD_READ] = weft_rc_read_small,
				     [WEFT_OFFLOAD_ADD] = weft_rc_add_small,
				     [WEFT_OFFLOAD_SWAP] = weft_rc_swap_small },
		     .send_short = weft_rc_send_short,
		     .force_signal = weft_rc_force_signal,
		     .bind = weft_rc_bind },
};
