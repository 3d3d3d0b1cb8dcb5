/* Scalable endpoints and shared contexts. */
#include "rig/rig.h"

#define CONTEXT_BITS 2
#define TRANSMITTERS 2
#define RECEIVERS 3

/* One CQ serves the transmitters, and each receiver has its own. */
struct scalable {
	struct fid_ep *ep, *tx[TRANSMITTERS], *rx[RECEIVERS];
	struct fid_cq *cq[RECEIVERS];
	struct fid_av *av;
};

static void scalable_open(struct scalable *scalable, struct rig *rig)
{
	struct fi_av_attr attr = { .rx_ctx_bits = CONTEXT_BITS };
	struct fi_info *info = rig->ep.info;
	struct fid_ep *refused;

	info->ep_attr->tx_ctx_cnt = TRANSMITTERS;
	info->ep_attr->rx_ctx_cnt = RECEIVERS;
	rig_ok(fi_av_open(rig->ep.domain, &attr, &scalable->av, NULL));
	rig_ok(fi_scalable_ep(rig->ep.domain, info, &scalable->ep, NULL));
	rig_ok(fi_scalable_ep_bind(scalable->ep, &scalable->av->fid, 0));
	for (int i = 0; i < TRANSMITTERS; i++) {
		rig_ok(fi_tx_context(scalable->ep, i, NULL, &scalable->tx[i], NULL));
		rig_ok(fi_ep_bind(scalable->tx[i], &rig->ep.cq->fid, FI_TRANSMIT));
		rig_ok(fi_enable(scalable->tx[i]));
	}
	for (int i = 0; i < RECEIVERS; i++) {
		scalable->cq[i] = cq_open(&rig->ep);
		rig_ok(fi_rx_context(scalable->ep, i, NULL, &scalable->rx[i], NULL));
		rig_ok(fi_ep_bind(scalable->rx[i], &scalable->cq[i]->fid, FI_RECV));
		rig_ok(fi_enable(scalable->rx[i]));
	}
	rig_ok(fi_enable(scalable->ep));
	rig_equal(fi_tx_context(scalable->ep, TRANSMITTERS, NULL, &refused, NULL), -FI_EINVAL);
	rig_equal(fi_rx_context(scalable->ep, 0, NULL, &refused, NULL), -FI_EBUSY);
}

static void scalable_close(struct scalable *scalable)
{
	rig_equal(fi_close(&scalable->ep->fid), -FI_EBUSY);
	for (int i = 0; i < TRANSMITTERS; i++)
		close_fid(scalable->tx[i]);
	for (int i = 0; i < RECEIVERS; i++) {
		close_fid(scalable->rx[i]);
		close_fid(scalable->cq[i]);
	}
	close_fid(scalable->ep);
	close_fid(scalable->av);
}

/* A message, and then a write with data, from one transmitter to one receiver. */
static void cross(struct rig *rig, struct scalable *scalable, fi_addr_t peer, int tx, int rx,
		  size_t size)
{
	fi_addr_t to = fi_rx_addr(peer, rx, CONTEXT_BITS);
	uint64_t mark = 1 + tx * RECEIVERS + rx;
	char *out = rig_alloc(size), *in = rig_alloc(size);

	rig_note("from %d to %d, %zu bytes", tx, rx, size);
	rig_fill(out, size, mark);
	if (rig->rank == 0)
		rig_post(&rig->ep, fi_tsend(scalable->tx[tx], out, size, NULL, to, mark, out));
	if (rig->rank == rig->target) {
		rig_ok(fi_trecv(scalable->rx[rx], in, size, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, in));
		rig_equal(cq_done(scalable->cq[rx], in).tag, mark);
		rig_same(in, out, size);
	}
	/* The write's entry could otherwise come before the receive is even posted. */
	rig_barrier(rig);
	if (rig->rank == 0) {
		rig_done(&rig->ep, out);
		rig_post(&rig->ep, fi_writedata(scalable->tx[tx], out, size, NULL, mark, to,
						rig->remote->base, rig->remote->key, out));
	}
	if (rig->rank == rig->target) {
		rig_equal(cq_done(scalable->cq[rx], NULL).data, mark);
		rig_same(rig->ep.window.memory, out, size);
	}
	if (rig->rank == 0)
		rig_done(&rig->ep, out);
	rig_barrier(rig);
	free(in);
	free(out);
}

RIG_TEST_ALL(contexts, each_transmitter_reaches_each_receiver_of_a_scalable_endpoint, .ranks = 2,
	     .ep.caps = ALL_CLASSES | FI_NAMED_RX_CTX, .ep.progress = FI_PROGRESS_AUTO)
{
	struct scalable scalable;
	fi_addr_t peer;

	scalable_open(&scalable, rig);
	peer = exchange_name(rig, scalable.av, scalable.ep, rig->target);
	for (int i = 0; i < 2 * TRANSMITTERS * RECEIVERS; i++)
		cross(rig, &scalable, peer, i / 2 % TRANSMITTERS, i / 2 / TRANSMITTERS,
		      i % 2 ? 200 * KIB : WORD);
	if (rig->rank == 0) {
		rig_post(&rig->ep, fi_send(scalable.tx[0], "", 1, NULL,
					   fi_rx_addr(peer, RECEIVERS, CONTEXT_BITS), rig));
		rig_true(rig_next(&rig->ep).err);
		rig_equal(fi_inject(scalable.rx[0], "", 1, peer), -FI_ENOSYS);
	}
	release_bindings(rig);
	scalable_close(&scalable);
}

RIG_TEST_ALL(contexts, a_closed_context_lets_go_of_its_buffers_while_the_other_kind_lives,
	     .ranks = 2, .ep.caps = ALL_CLASSES | FI_NAMED_RX_CTX, .ep.progress = FI_PROGRESS_AUTO)
{
	uint64_t dropped = 0, taken = 0, fetched = 0;
	const uint64_t value = 7;
	struct scalable scalable;
	fi_addr_t peer;

	scalable_open(&scalable, rig);
	peer = exchange_name(rig, scalable.av, scalable.ep, rig->target);
	memcpy(rig->ep.window.memory, &value, WORD);
	rig_ok(fi_recv(scalable.rx[0], &dropped, WORD, NULL, FI_ADDR_UNSPEC, &dropped));
	close_fid(scalable.rx[0]);
	rig_ok(fi_rx_context(scalable.ep, 0, NULL, &scalable.rx[0], NULL));
	rig_ok(fi_ep_bind(scalable.rx[0], &scalable.cq[0]->fid, FI_RECV));
	rig_ok(fi_enable(scalable.rx[0]));
	rig_barrier(rig);

	if (rig->rank == 0) {
		rig_ok(fi_inject(scalable.tx[0], &value, WORD, peer));
		rig_ok(fi_read(scalable.tx[0], &fetched, WORD, NULL, peer, rig->remote->base,
			       rig->remote->key, &fetched));
		close_fid(scalable.tx[0]);
		/* The read is over, so it cannot land later. */
		rig_equal(fetched, value);
		rig_ok(fi_tx_context(scalable.ep, 0, NULL, &scalable.tx[0], NULL));
	} else {
		rig_ok(fi_recv(scalable.rx[0], &taken, WORD, NULL, FI_ADDR_UNSPEC, &taken));
		cq_done(scalable.cq[0], &taken);
		rig_equal(taken, value);
		rig_equal(dropped, 0);
	}
	release_bindings(rig);
	scalable_close(&scalable);
}

#define SHARERS 2

struct sharers {
	struct fid_stx *tx;
	struct fid_ep *rx, *ep[SHARERS];
	struct fid_cq *cq[SHARERS];
	fi_addr_t at_target[SHARERS];
};

static void sharers_open(struct sharers *sharers, struct rig *rig)
{
	struct fi_info *info = rig->ep.info;

	info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	rig_ok(fi_stx_context(rig->ep.domain, info->tx_attr, &sharers->tx, NULL));
	rig_ok(fi_srx_context(rig->ep.domain, info->rx_attr, &sharers->rx, NULL));
	for (int i = 0; i < SHARERS; i++) {
		sharers->cq[i] = cq_open(&rig->ep);
		sharers->ep[i] = endpoint_open(&rig->ep, sharers->cq[i]);
		rig_ok(fi_ep_bind(sharers->ep[i], &sharers->tx->fid, 0));
		rig_ok(fi_ep_bind(sharers->ep[i], &sharers->rx->fid, 0));
		rig_ok(fi_enable(sharers->ep[i]));
		sharers->at_target[i] = exchange_name(rig, rig->ep.av, sharers->ep[i], rig->target);
	}
	rig_equal(fi_close(&sharers->tx->fid), -FI_EBUSY);
	rig_equal(fi_close(&sharers->rx->fid), -FI_EBUSY);
}

/* Both entries come at the endpoint that the message passed, whose receive is posted already. */
static void pass(struct rig *rig, struct sharers *sharers, int index, char *in, size_t size)
{
	char *out = rig_alloc(size);
	struct fi_cq_tagged_entry entry;
	struct fid_cq *cq = sharers->cq[index];

	rig_fill(out, size, size);
	if (rig->rank == 0)
		rig_post(&rig->ep, fi_send(sharers->ep[index], out, size, NULL,
					   sharers->at_target[index], in));
	for (int left = (rig->rank == 0) + (rig->rank == rig->target); left; left--) {
		entry = cq_done(cq, in);
		if (entry.flags & FI_RECV)
			rig_same(in, out, size);
	}
	rig_barrier(rig);
	free(out);
}

RIG_TEST_ALL(contexts, a_shared_receive_goes_to_whichever_endpoint_needs_it, .ep.caps = ALL_CLASSES)
{
	const size_t size = 128 * KIB;
	char *in = rig->ep.window.memory;
	struct sharers sharers;

	sharers_open(&sharers, rig);
	for (size_t i = 0; rig->rank == rig->target && i < 6; i++)
		rig_ok(fi_recv(sharers.rx, in + i * size, size, NULL, FI_ADDR_UNSPEC,
			       in + i * size));
	for (int i = 0; i < 4; i++)
		pass(rig, &sharers, i % SHARERS, in + i * size, i < 2 ? WORD + i : size - i);

	/* The receives that are left outlive an endpoint, and the last goes with the context. */
	close_fid(sharers.ep[0]);
	pass(rig, &sharers, 1, in + 4 * size, size);
	release_bindings(rig);
	close_fid(sharers.ep[1]);
	for (int i = 0; i < SHARERS; i++)
		close_fid(sharers.cq[i]);
	close_fid(sharers.rx);
	close_fid(sharers.tx);
}
