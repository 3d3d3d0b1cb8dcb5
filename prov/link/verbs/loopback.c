#include <weft/base/log.h>
#include "mw.h"
#include "qp.h"

/* Longer than the queue pair's own retries, so only a device that has hung meets it. */
#define LOOPBACK_TIME (10 * WEFT_SECOND)
enum {
	SPINS = 256
};

static void disconnect(struct weft_loopback *loopback)
{
	if (loopback->qp)
		ibv_destroy_qp(loopback->qp);
	if (loopback->cq)
		ibv_destroy_cq(loopback->cq);
	loopback->qp = NULL;
	loopback->cq = NULL;
}

static int connect_to_self(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	struct weft_qp_attr attr = { .pd = nic->pd, .depth = WEFT_LOOPBACK_BATCH };
	struct weft_qp_address address;
	int err;

	/* One more for the receive queue, which cannot be empty on every device. */
	loopback->cq = ibv_create_cq(nic->context, WEFT_LOOPBACK_BATCH + 1, NULL, NULL, 0);
	if (!loopback->cq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	attr.cq = loopback->cq;
	err = weft_qp_create_rc(nic, &attr, &loopback->qp, &address);
	return err ? err :
		     weft_qp_connect(nic, loopback->qp, &address, &address, LOOPBACK_TIME / 2);
}

static int post(struct weft_nic *nic, const struct weft_pin *pin,
		const struct weft_loopback_op *ops, size_t count)
{
	const struct weft_pin *own = &nic->loopback.pin;
	struct ibv_send_wr wrs[WEFT_LOOPBACK_BATCH], *bad;
	struct ibv_sge results[WEFT_LOOPBACK_BATCH];

	for (size_t i = 0; i < count; i++) {
		bool last = i + 1 == count;

		results[i] = (struct ibv_sge){ weft_pin_iova(own, &nic->scratch->result[i]),
					       sizeof(uint64_t), own->lkey };
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = last ? NULL : &wrs[i + 1],
			.sg_list = &results[i],
			.num_sge = 1,
			.opcode = ops[i].swap ? IBV_WR_ATOMIC_CMP_AND_SWP :
						IBV_WR_ATOMIC_FETCH_AND_ADD,
			.send_flags = last ? IBV_SEND_SIGNALED : 0,
			.wr.atomic = { .remote_addr = weft_pin_iova(pin, ops[i].word),
				       .compare_add = ops[i].swap ? ops[i].compare : ops[i].operand,
				       .swap = ops[i].operand,
				       .rkey = pin->rkey },
		};
	}
	return ibv_post_send(nic->loopback.qp, wrs, &bad) ? -FI_EIO : 0;
}

static int await(struct weft_nic *nic, struct ibv_wc *wc)
{
	struct ibv_cq *cq = nic->loopback.cq;
	unsigned int rounds = 0;
	uint64_t deadline = 0;
	int polled;

	for (unsigned int spins = 0; !(polled = ibv_poll_cq(cq, 1, wc)); spins++) {
		if (spins < SPINS)
			continue;
		if (atomic_load(&nic->failed))
			return -FI_ENODEV;
		if (!deadline)
			deadline = weft_now() + LOOPBACK_TIME;
		/* Time may have passed with this process stopped: look once more. */
		if (weft_now() > deadline) {
			polled = ibv_poll_cq(cq, 1, wc);
			break;
		}
		weft_back_off(&rounds);
	}
	if (!polled)
		return -FI_ETIMEDOUT;
	return polled > 0 && wc->status == IBV_WC_SUCCESS ? 0 : -FI_EIO;
}

/* One from before a change of the port is thrown away, since a batch cannot be tried again. */
static int reconnect(struct weft_nic *nic)
{
	int err;

	if (load_relaxed(&nic->loopback.stale) && atomic_exchange(&nic->loopback.stale, false))
		disconnect(&nic->loopback);
	err = nic->loopback.qp ? 0 : connect_to_self(nic);
	return err || nic->loopback.qp ? err : -FI_EIO;
}

/* A failed queue pair is thrown away, and the next batch makes a new one. */
static int run_batch(struct weft_nic *nic, const struct weft_pin *pin, struct weft_loopback_op *ops,
		     size_t count)
{
	struct ibv_wc wc;
	int err = reconnect(nic);

	if (!err)
		err = post(nic, pin, ops, count);
	if (!err)
		err = await(nic, &wc);
	if (err) {
		disconnect(&nic->loopback);
		return err;
	}
	for (size_t i = 0; i < count; i++)
		ops[i].result = nic->scratch->result[i];
	return 0;
}

int weft_nic_loopback(struct weft_nic *nic, const struct weft_pin *pin,
		      struct weft_loopback_op *ops, size_t count)
{
	int err;

	weft_lock(&nic->loopback.lock);
	err = run_batch(nic, pin, ops, count);
	weft_unlock(&nic->loopback.lock);
	if (err)
		weft_warn(EP_DATA, "%s: the loopback failed: %s", nic->name, fi_strerror(-err));
	return err;
}

/* The values also catch a device that works in another byte order. */
static int probe(struct weft_nic *nic)
{
	uint64_t *word = &nic->scratch->test_word;
	struct weft_loopback_op add = { .word = word, .operand = 0x102 };
	struct weft_loopback_op swap = {
		.word = word, .swap = true, .compare = 0x201, .operand = 7
	};
	struct weft_pin *pin = &nic->loopback.pin;
	int err;

	*word = 0xff;
	err = weft_nic_pin(nic, word, sizeof(*word) + sizeof(nic->scratch->result),
			   WEFT_PIN_REMOTE_ATOMIC, pin);
	if (!err)
		err = run_batch(nic, pin, &add, 1);
	if (!err)
		err = run_batch(nic, pin, &swap, 1);
	if (!err && (add.result != 0xff || swap.result != 0x201 || *word != 7))
		err = -FI_EIO;
	return err;
}

enum weft_nic_atomics weft_nic_atomics(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	bool coherent = nic->attr.atomic_cap == IBV_ATOMIC_GLOB, works;

	if (nic->attr.atomic_cap == IBV_ATOMIC_NONE)
		return WEFT_NIC_ATOMICS_NONE;

	weft_lock(&loopback->lock);
	if (!loopback->probed) {
		int err = probe(nic);

		loopback->probed = true;
		loopback->works = !err;
		if (coherent)
			disconnect(loopback);
		if (err)
			weft_warn(DOMAIN, "%s has no working loopback (%s): atomics go as messages",
				  nic->name, fi_strerror(-err));
	}
	works = loopback->works;
	weft_unlock(&loopback->lock);
	if (!works)
		return WEFT_NIC_ATOMICS_NONE;
	return coherent ? WEFT_NIC_ATOMICS_GLOB : WEFT_NIC_ATOMICS_HCA;
}

static int post_and_await(struct weft_nic *nic, struct ibv_send_wr *wr, struct ibv_wc *wc)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(nic->loopback.qp, wr, &bad) ? -FI_EIO : await(nic, wc);
}

static int read_word(struct weft_nic *nic, const struct weft_pin *pin, const uint64_t *word,
		     uint32_t rkey, struct ibv_wc *wc)
{
	struct ibv_sge sge = { weft_pin_iova(pin, nic->scratch->result), sizeof(*word), pin->lkey };
	struct ibv_send_wr read = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = { weft_pin_iova(pin, word), rkey } };

	return post_and_await(nic, &read, wc);
}

/* Binds the window to the test word, and reads that through it. */
static int read_through(struct weft_nic *nic, const struct weft_pin *pin, struct ibv_mw *mw)
{
	struct weft_nic_scratch *scratch = nic->scratch;
	struct ibv_send_wr bind = { .send_flags = IBV_SEND_SIGNALED };
	struct ibv_wc wc;
	int err;

	scratch->test_word = ~scratch->result[0];
	weft_mw_set_bind_wr(&bind, mw, pin, &scratch->test_word, sizeof(uint64_t));
	err = post_and_await(nic, &bind, &wc);
	if (err)
		return err;
	mw->rkey = bind.bind_mw.rkey;
	err = read_word(nic, pin, &scratch->test_word, mw->rkey, &wc);
	return err || scratch->result[0] == scratch->test_word ? err : -FI_EIO;
}

static int invalidate(struct weft_nic *nic, uint32_t rkey)
{
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND_WITH_INV,
				    .send_flags = IBV_SEND_SIGNALED,
				    .invalidate_rkey = rkey };
	struct ibv_recv_wr receive = { .wr_id = 1 }, *bad;
	struct ibv_wc wcs[2], *received;
	int err = ibv_post_recv(nic->loopback.qp, &receive, &bad) ? -FI_EIO : 0;

	if (!err)
		err = post_and_await(nic, &send, &wcs[0]);
	if (!err)
		err = await(nic, &wcs[1]);
	if (err)
		return err;
	received = &wcs[wcs[0].wr_id != receive.wr_id];
	return weft_wc_invalidates(nic, received) && received->invalidated_rkey == rkey ? 0 :
											  -FI_EIO;
}

/*
 * Soft-RoCE checks a read against the window's pin alone. Hardware is not tried, since it counts a
 * refusal among the errors that a site watches. A refusal ends the queue pair.
 */
static bool reads_past(struct weft_nic *nic, const struct weft_pin *pin, const struct ibv_mw *mw)
{
	struct ibv_wc wc = { .status = IBV_WC_SUCCESS };

	if (!(nic->quirks & WEFT_QUIRK_WINDOWS_MAY_LEAK))
		return false;
	if (read_word(nic, pin, &nic->scratch->result[1], mw->rkey, &wc))
		atomic_store(&nic->loopback.stale, true);
	return wc.status != IBV_WC_REM_ACCESS_ERR;
}

/* The second bind shows that the invalidation has freed the window. */
static int probe_windows(struct weft_nic *nic, const struct weft_pin *pin)
{
	struct ibv_mw *mw = ibv_alloc_mw(nic->pd, IBV_MW_TYPE_2);
	bool was_connected = nic->loopback.qp;
	int err;

	if (!mw)
		return weft_verbs_error();
	err = reconnect(nic);
	if (!err)
		err = read_through(nic, pin, mw);
	if (!err)
		err = invalidate(nic, mw->rkey);
	if (!err)
		err = read_through(nic, pin, mw);
	if (!err)
		nic->loopback.windows_leak = reads_past(nic, pin, mw);
	ibv_dealloc_mw(mw);
	if (err || !was_connected)
		disconnect(&nic->loopback);
	return err;
}

static bool try_windows(struct weft_nic *nic)
{
	uint64_t *word = &nic->scratch->test_word;
	struct weft_pin pin;
	int err = weft_nic_pin(nic, word, sizeof(*word) + sizeof(nic->scratch->result),
			       WEFT_PIN_LOCAL_WRITE | WEFT_PIN_BIND, &pin);

	if (!err)
		err = probe_windows(nic, &pin);
	weft_nic_unpin(&pin);
	if (err)
		weft_warn(
			DOMAIN,
			"%s has no working memory windows (%s): each large send is pinned or copied",
			nic->name, fi_strerror(-err));
	return !err;
}

bool weft_nic_has_windows(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;

	if (likely(atomic_load(&loopback->windows_probed)))
		return loopback->windows_work;
	weft_lock(&loopback->lock);
	if (!atomic_load(&loopback->windows_probed)) {
		loopback->windows_work = weft_nic_claims_windows(nic) && try_windows(nic);
		atomic_store(&loopback->windows_probed, true);
	}
	weft_unlock(&loopback->lock);
	return loopback->windows_work;
}

bool weft_nic_windows_leak(struct weft_nic *nic)
{
	return weft_nic_has_windows(nic) && nic->loopback.windows_leak;
}

void weft_loopback_close(struct weft_nic *nic)
{
	disconnect(&nic->loopback);
	weft_nic_unpin(&nic->loopback.pin);
}
