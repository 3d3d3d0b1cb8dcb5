#include <weft/base/log.h>
#include <weft/base/map.h>
#include "port_trial.h"
#include "qp.h"

#define TRIAL_TIME (150 * WEFT_MILLISECOND)
/* Longer gaps between polls are this side's own delay, and say nothing of the path. */
#define POLL_GAP_MAX (5 * WEFT_MILLISECOND)

enum {
	VERDICTS = 256,
	FAILED = 1,
};

/* Each is a hash of two GIDs, with FAILED in its lowest bit. */
static _Atomic uint64_t verdicts[VERDICTS];

struct end {
	struct weft_nic *nic;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct weft_qp_address address;
};

static int open_end(struct end *end, const struct weft_resource *resource,
		    const struct weft_settings *settings)
{
	struct weft_qp_attr attr = { .depth = 1 };
	int err = weft_nic_get(resource, settings, &end->nic);

	if (err)
		return err;
	end->cq = ibv_create_cq(end->nic->context, 2, NULL, NULL, 0);
	if (!end->cq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	attr.pd = end->nic->pd;
	attr.cq = end->cq;
	return weft_qp_create_rc(end->nic, &attr, &end->qp, &end->address);
}

static void close_end(struct end *end)
{
	if (end->qp)
		ibv_destroy_qp(end->qp);
	if (end->cq)
		ibv_destroy_cq(end->cq);
	if (end->nic)
		weft_nic_put(end->nic);
}

/* Some NICs stretch their retries to seconds, so silence counts as their end. */
static int await_answer(struct ibv_cq *cq)
{
	uint64_t spent = 0, last = weft_now();
	unsigned int rounds = 0;
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)) && spent < TRIAL_TIME) {
		uint64_t now = weft_now();

		spent += weft_min(now - last, POLL_GAP_MAX);
		last = now;
		weft_back_off(&rounds);
	}
	if (!polled || (polled > 0 && wc.status == IBV_WC_RETRY_EXC_ERR))
		return -FI_ENETUNREACH;
	return polled > 0 && wc.status == IBV_WC_SUCCESS ? 0 : -FI_EIO;
}

/* A stranger that has the same LID drops it, since it is not from that one's own peer. */
static int write_nothing(struct end *from, const struct end *to)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { to->nic->probe_pin.iova, to->nic->probe_pin.rkey } };
	struct ibv_send_wr *bad;

	return ibv_post_send(from->qp, &wr, &bad) ? -FI_EIO : await_answer(from->cq);
}

/* -FI_ENETUNREACH if there is no path. Any other error says nothing. */
static int try_path(const struct weft_resource *a, const struct weft_resource *b,
		    const struct weft_settings *settings)
{
	struct end ends[2] = { 0 };
	int err = open_end(&ends[0], a, settings) ?: open_end(&ends[1], b, settings);

	for (int i = 0; i < 2 && !err; i++)
		err = weft_qp_connect(ends[i].nic, ends[i].qp, &ends[i].address, &ends[!i].address,
				      TRIAL_TIME);
	if (!err)
		err = write_nothing(&ends[0], &ends[1]);
	for (int i = 0; i < 2; i++)
		close_end(&ends[i]);
	return err;
}

static uint64_t hash_of(const struct weft_resource *port)
{
	uint64_t halves[2];

	memcpy(halves, &port->info.gid, sizeof(halves));
	return weft_hash(weft_hash(halves[0]) ^ halves[1]);
}

bool weft_ports_fail_trial(const struct weft_resource *a, const struct weft_resource *b,
			   const struct weft_settings *settings)
{
	uint64_t key = weft_hash(hash_of(a) + hash_of(b)) & ~(uint64_t)FAILED;
	_Atomic uint64_t *slot = &verdicts[(key >> 1) % VERDICTS];
	uint64_t verdict = atomic_load(slot);
	int err;

	if ((verdict & ~(uint64_t)FAILED) == key)
		return verdict & FAILED;
	err = try_path(a, b, settings);
	if (err && err != -FI_ENETUNREACH) {
		weft_warn(DOMAIN, "the path from %s to %s could not be tried: %s", a->name, b->name,
			  fi_strerror(-err));
		return false;
	}
	atomic_store(slot, key | (err ? FAILED : 0));
	return err;
}
