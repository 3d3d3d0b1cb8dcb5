#include <sched.h>
#include <string.h>
#include "threads.h"

#define CONTEXT_BITS 1
#define NAP_MS 1

static void open_queues(struct station *station, struct rig_ep *home, struct fid_av *av)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };

	*station = (struct station){ .home = home, .av = av, .cntr_timeout = NAP_MS };
	rig_ok(fi_cq_open(home->domain, &attr, &station->cq, NULL));
	station->cntr = cntr_open(home, FI_WAIT_UNSPEC);
}

static void meet_twin(struct station *station, struct rig *rig, struct fid_ep *named)
{
	for (int rank = 0; rank < rig->ranks; rank++) {
		fi_addr_t addr = exchange_name(rig, station->av, named, rank);

		if (rank == rig->rank)
			station->self = addr;
		if (rank == (rig->rank + 1) % rig->ranks)
			station->twin = addr;
	}
}

void station_open_plain(struct station *station, struct rig *rig, struct rig_ep *home)
{
	open_queues(station, home, home->av);
	station->tx = station->rx = endpoint_open(home, station->cq);
	rig_ok(fi_ep_bind(station->tx, &station->cntr->fid, FI_READ));
	rig_ok(fi_enable(station->tx));
	meet_twin(station, rig, station->tx);
}

void station_open_contexts(struct station station[CONTEXTS], struct rig *rig, struct rig_ep *home)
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
		open_queues(&station[i], home, av);
		rig_ok(fi_tx_context(scalable, i, NULL, &station[i].tx, NULL));
		rig_ok(fi_rx_context(scalable, i, NULL, &station[i].rx, NULL));
		rig_ok(fi_ep_bind(station[i].tx, &station[i].cq->fid, FI_TRANSMIT));
		rig_ok(fi_ep_bind(station[i].tx, &station[i].cntr->fid, FI_READ));
		rig_ok(fi_ep_bind(station[i].rx, &station[i].cq->fid, FI_RECV));
		rig_ok(fi_enable(station[i].tx));
		rig_ok(fi_enable(station[i].rx));
	}
	rig_ok(fi_enable(scalable));
	meet_twin(station, rig, scalable);
	for (int i = 1; i < CONTEXTS; i++) {
		station[i].self = fi_rx_addr(station->self, i, CONTEXT_BITS);
		station[i].twin = fi_rx_addr(station->twin, i, CONTEXT_BITS);
	}
	station[CONTEXTS - 1].scalable = scalable;
}

void stations_close(struct station *stations, size_t count)
{
	for (struct station *station = stations; station < stations + count; station++) {
		rig_equal(fi_cntr_read(station->cntr), station->counted);
		rig_equal(fi_cq_read(station->cq, &(struct fi_cq_tagged_entry){ 0 }, 1),
			  -FI_EAGAIN);
		if (station->rx != station->tx)
			close_fid(station->rx);
		close_fid(station->tx);
		close_fid(station->cntr);
		close_fid(station->cq);
		if (station->scalable) {
			close_fid(station->scalable);
			close_fid(station->av);
		}
	}
}

void station_lock(struct station *station, enum station_object object)
{
	if (station->mutex[object])
		pthread_mutex_lock(station->mutex[object]);
}

void station_unlock(struct station *station, enum station_object object)
{
	if (station->mutex[object])
		pthread_mutex_unlock(station->mutex[object]);
}

void station_poll(struct station *station)
{
	char detail[256];
	struct fi_cq_err_entry entry = { .err_data = detail, .err_data_size = sizeof(detail) };
	struct ticket *ticket;
	ssize_t count;

	station_lock(station, STATION_CQ);
	count = station->sleeps ? fi_cq_sread(station->cq, &entry, 1, NULL, NAP_MS) :
				  fi_cq_read(station->cq, &entry, 1);
	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(station->cq, &entry, 0);
	station_unlock(station, STATION_CQ);
	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	rig_equal(count, 1);
	ticket = entry.op_context;
	ticket->err = entry.err;
	rig_check(!atomic_exchange(&ticket->ended, true), "an operation ended twice");
}

int station_await(struct station *station, struct ticket *ticket)
{
	while (!ticket->ended)
		station_poll(station);
	ticket->ended = false;
	return ticket->err;
}

static void await_count(struct station *station)
{
	uint64_t goal = atomic_fetch_add_explicit(&station->counted, 1, memory_order_relaxed) + 1;
	int err;

	while (!station->sleeps &&
	       station_call(station, STATION_CNTR, fi_cntr_read(station->cntr)) < goal)
		sched_yield();
	if (!station->sleeps)
		return;
	do
		err = station_call(station, STATION_CNTR,
				   fi_cntr_wait(station->cntr, goal, station->cntr_timeout));
	while (err == -FI_ETIMEDOUT);
	rig_ok(err);
}

/* The other side sends the same bytes. */
static void exchange(struct worker *worker, fi_addr_t with, size_t size)
{
	struct station *station = worker->station;
	struct ticket sent = { 0 }, received = { 0 };

	memset(worker->in, 0, size);
	station_post(station, STATION_TX,
		     fi_tsend(station->tx, worker->out, size, NULL, with, worker->tag, &sent));
	station_post(
		station, STATION_RX,
		fi_trecv(station->rx, worker->in, size, NULL, with, worker->tag, 0, &received));
	rig_ok(station_await(station, &received));
	rig_ok(station_await(station, &sent));
	rig_same(worker->in, worker->out, size);
}

void worker_round(struct worker *worker, const struct rig_remote *window)
{
	static const size_t sizes[] = { WORD, 200, 3000, WORD, WORKER_BYTES };
	size_t size = sizes[worker->round % RIG_COUNT(sizes)];
	struct station *station = worker->station;
	uint64_t area = window->base + worker->area;
	struct ticket ticket = { 0 };
	const uint64_t one = 1;
	uint64_t before;

	rig_fill(worker->out, size, worker->tag << 32 | worker->round++);
	exchange(worker, station->twin, size);
	exchange(worker, station->self, size);

	station_post(station, STATION_TX,
		     fi_write(station->tx, worker->out, size, NULL, station->twin, area,
			      window->key, &ticket));
	rig_ok(station_await(station, &ticket));
	memset(worker->in, 0, size);
	station_post(station, STATION_TX,
		     fi_read(station->tx, worker->in, size, NULL, station->twin, area, window->key,
			     &ticket));
	await_count(station);
	rig_ok(station_await(station, &ticket));
	rig_same(worker->in, worker->out, size);

	station_post(station, STATION_TX,
		     fi_fetch_atomic(station->tx, &one, 1, NULL, &before, NULL, station->twin,
				     window->base + worker->sum, window->key, FI_UINT64, FI_SUM,
				     &ticket));
	await_count(station);
	rig_ok(station_await(station, &ticket));
	rig_true(before + 1 >= worker->round);
}
