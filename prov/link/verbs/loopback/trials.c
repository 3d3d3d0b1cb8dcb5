/* What the loopback shows of a device's memory windows, and of its PSNs. */
#include <weft/base/log.h>
#include "link/verbs/mw.h"
#include "self_qp.h"

/* The first connection waits for the trial of PSNs, also where no loopback works. */
#define PSN_RETRY_TIME WEFT_SECOND

static int post_and_await(struct weft_nic *nic, struct ibv_send_wr *wr, struct ibv_wc *wc)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(nic->loopback.qp, wr, &bad) ? -FI_EIO : weft_loopback_await(nic, wc);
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
		err = weft_loopback_await(nic, &wcs[1]);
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
	read_word(nic, pin, &nic->scratch->result[1], mw->rkey, &wc);
	return wc.status != IBV_WC_REM_ACCESS_ERR;
}

/* The second bind shows that the invalidation has freed the window. */
static int probe_windows(struct weft_nic *nic, const struct weft_pin *pin)
{
	struct ibv_mw *mw = ibv_alloc_mw(nic->pd, IBV_MW_TYPE_2);
	int err;

	if (!mw)
		return weft_verbs_error();
	err = weft_loopback_connect(nic);
	if (!err)
		err = read_through(nic, pin, mw);
	if (!err)
		err = invalidate(nic, mw->rkey);
	if (!err)
		err = read_through(nic, pin, mw);
	if (!err)
		nic->loopback.windows_leak = reads_past(nic, pin, mw);
	ibv_dealloc_mw(mw);
	weft_loopback_disconnect(nic);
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

static int transfer_probe_page(struct weft_nic *nic, enum ibv_wr_opcode opcode)
{
	const struct weft_pin *page = &nic->probe_pin;
	struct ibv_sge sge = { page->iova, WEFT_PROBE_PAGE_SIZE, page->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { page->iova, page->rkey } };
	struct ibv_wc wc;

	return post_and_await(nic, &wr, &wc);
}

/* A write and a read of several packets each, across the wrap of the PSN. */
static int probe_psn(struct weft_nic *nic, bool *exact)
{
	struct weft_qp_address address;
	uint32_t psn = 0, packets;
	int err = weft_loopback_create(nic, &address);

	if (err)
		return err;
	address.first_psn = WEFT_PSN_MASK - 1;
	address.mtu = (uint8_t)weft_min(address.mtu, IBV_MTU_1024);
	packets = 2 * WEFT_PROBE_PAGE_SIZE / weft_mtu_bytes(address.mtu);
	err = weft_qp_connect(nic, nic->loopback.qp, &address, &address, PSN_RETRY_TIME) ?:
		      transfer_probe_page(nic, IBV_WR_RDMA_WRITE)			 ?:
		      transfer_probe_page(nic, IBV_WR_RDMA_READ)			 ?:
		      weft_loopback_stop(nic, &psn);
	*exact = !err && psn == ((address.first_psn + packets) & WEFT_PSN_MASK);
	return err;
}

void weft_nic_try_psn(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	bool exact = false;

	if (weft_nic_is_iwarp(nic) || !weft_nic_has_rc(nic))
		return;
	weft_lock(&loopback->lock);
	if (!loopback->psn_probed) {
		loopback->psn_probed = !probe_psn(nic, &exact);
		weft_loopback_disconnect(nic);
		atomic_store(&loopback->tells_psn, exact);
		if (!exact)
			weft_info(DOMAIN, "%s does not tell where a queue pair has stopped",
				  nic->name);
	}
	weft_unlock(&loopback->lock);
}
