#include <sched.h>
#include <string.h>
#include "threads.h"

#define CONTEXT_BITS 1
#define NAP_MS 1

static void open_queues(struct mt_ep *mt, struct rig_ep *home, struct fid_av *av)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };

	*mt = (struct mt_ep){ .home = home, .av = av, .cntr_timeout = NAP_MS };
	rig_ok(fi_cq_open(home->domain, &attr, &mt->cq, NULL));
	mt->cntr = cntr_open(home, FI_WAIT_UNSPEC);
}

static void meet_peer(struct mt_ep *mt, struct rig *rig, struct fid_ep *named)
{
	for (int rank = 0; rank < rig->ranks; rank++) {
		fi_addr_t addr = exchange_name(rig, mt->av, named, rank);

		if (rank == rig->rank)
			mt->self = addr;
		if (rank == (rig->rank + 1) % rig->ranks)
			mt->peer = addr;
	}
}

void mt_open_plain(struct mt_ep *mt, struct rig *rig, struct rig_ep *home)
{
	open_queues(mt, home, home->av);
	mt->tx = mt->rx = endpoint_open(home, mt->cq);
	rig_ok(fi_ep_bind(mt->tx, &mt->cntr->fid, FI_READ));
	rig_ok(fi_enable(mt->tx));
	meet_peer(mt, rig, mt->tx);
}

void mt_open_contexts(struct mt_ep mt[CONTEXTS], struct rig *rig, struct rig_ep *home)
{
	struct fi_av_attr attr = { .rx_ctx_bits = CONTEXT_BITS };
	struct fi_info *info = fi_dupinfo(home->info);
	struct fid_ep *scalable;
	struct fid_av *av;

	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = CONTEXTS;
	rig_ok(fi_av_open(home->domain, &attr, &av, NULL));
	rig_ok(fi_scalable_ep(home->domain, info, &scalable, NULL));
	rig_ok(fi_scalable_ep_bind(scalable, &av->fid, 0));
	fi_freeinfo(info);
	for (int i = 0; i < CONTEXTS; i++) {
		open_queues(&mt[i], home, av);
		rig_ok(fi_tx_context(scalable, i, NULL, &mt[i].tx, NULL));
		rig_ok(fi_rx_context(scalable, i, NULL, &mt[i].rx, NULL));
		rig_ok(fi_ep_bind(mt[i].tx, &mt[i].cq->fid, FI_TRANSMIT));
		rig_ok(fi_ep_bind(mt[i].tx, &mt[i].cntr->fid, FI_READ));
		rig_ok(fi_ep_bind(mt[i].rx, &mt[i].cq->fid, FI_RECV));
		rig_ok(fi_enable(mt[i].tx));
		rig_ok(fi_enable(mt[i].rx));
	}
	rig_ok(fi_enable(scalable));
	meet_peer(mt, rig, scalable);
	for (int i = 1; i < CONTEXTS; i++) {
		mt[i].self = fi_rx_addr(mt->self, i, CONTEXT_BITS);
		mt[i].peer = fi_rx_addr(mt->peer, i, CONTEXT_BITS);
	}
	mt[CONTEXTS - 1].scalable = scalable;
}

void mt_close(struct mt_ep *eps, size_t count)
{
	for (struct mt_ep *mt = eps; mt < eps + count; mt++) {
		rig_equal(fi_cntr_read(mt->cntr), mt->counted);
		rig_equal(fi_cq_read(mt->cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
		if (mt->rx != mt->tx)
			close_fid(mt->rx);
		close_fid(mt->tx);
		close_fid(mt->cntr);
		close_fid(mt->cq);
		if (mt->scalable) {
			close_fid(mt->scalable);
			close_fid(mt->av);
		}
	}
}

void mt_lock(struct mt_ep *mt, enum mt_object object)
{
	if (mt->mutex[object])
		pthread_mutex_lock(mt->mutex[object]);
}

void mt_unlock(struct mt_ep *mt, enum mt_object object)
{
	if (mt->mutex[object])
		pthread_mutex_unlock(mt->mutex[object]);
}

void mt_poll(struct mt_ep *mt)
{
	char detail[256];
	struct fi_cq_err_entry entry = { .err_data = detail, .err_data_size = sizeof(detail) };
	struct mt_request *request;
	ssize_t count;

	mt_lock(mt, MT_CQ);
	count = mt->sleeps ? fi_cq_sread(mt->cq, &entry, 1, NULL, NAP_MS) :
			     fi_cq_read(mt->cq, &entry, 1);
	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(mt->cq, &entry, 0);
	mt_unlock(mt, MT_CQ);
	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	rig_equal(count, 1);
	request = entry.op_context;
	request->err = entry.err;
	rig_check(!atomic_exchange(&request->ended, true), "an operation ended twice");
}

int mt_await(struct mt_ep *mt, struct mt_request *request)
{
	rig_wait_for("an operation's entry", !request->ended)
		mt_poll(mt);
	request->ended = false;
	return request->err;
}

static void await_count(struct mt_ep *mt)
{
	uint64_t goal = atomic_fetch_add_explicit(&mt->counted, 1, memory_order_relaxed) + 1;
	int err = -FI_ETIMEDOUT;

	rig_wait_for("a counter",
		     !mt->sleeps && mt_call(mt, MT_CNTR, fi_cntr_read(mt->cntr)) < goal)
		sched_yield();
	if (!mt->sleeps)
		return;
	rig_wait_for("a counter", err == -FI_ETIMEDOUT)
		err = mt_call(mt, MT_CNTR, fi_cntr_wait(mt->cntr, goal, mt->cntr_timeout));
	rig_ok(err);
}

/* The other side sends the same bytes. */
static void exchange(struct mt_thread *self, fi_addr_t with, size_t size)
{
	struct mt_ep *mt = self->mt;
	struct mt_request sent = { 0 }, received = { 0 };

	memset(self->in, 0, size);
	mt_post(mt, MT_TX, fi_tsend(mt->tx, self->out, size, NULL, with, self->tag, &sent));
	mt_post(mt, MT_RX, fi_trecv(mt->rx, self->in, size, NULL, with, self->tag, 0, &received));
	rig_ok(mt_await(mt, &received));
	rig_ok(mt_await(mt, &sent));
	rig_same(self->in, self->out, size);
}

void mt_round(struct mt_thread *self, const struct rig_remote *window)
{
	static const size_t sizes[] = { WORD, 200, 3000, WORD, MT_BYTES };
	size_t size = sizes[self->round % RIG_COUNT(sizes)];
	struct mt_ep *mt = self->mt;
	uint64_t area = window->base + self->area;
	struct mt_request request = { 0 };
	const uint64_t one = 1;
	uint64_t before;

	rig_fill(self->out, size, self->tag << 32 | self->round++);
	exchange(self, mt->peer, size);
	exchange(self, mt->self, size);

	mt_post(mt, MT_TX,
		fi_write(mt->tx, self->out, size, NULL, mt->peer, area, window->key, &request));
	rig_ok(mt_await(mt, &request));
	memset(self->in, 0, size);
	mt_post(mt, MT_TX,
		fi_read(mt->tx, self->in, size, NULL, mt->peer, area, window->key, &request));
	await_count(mt);
	rig_ok(mt_await(mt, &request));
	rig_same(self->in, self->out, size);

	mt_post(mt, MT_TX,
		fi_fetch_atomic(mt->tx, &one, 1, NULL, &before, NULL, mt->peer,
				window->base + self->sum, window->key, FI_UINT64, FI_SUM,
				&request));
	await_count(mt);
	rig_ok(mt_await(mt, &request));
	rig_true(before + 1 >= self->round);
}
