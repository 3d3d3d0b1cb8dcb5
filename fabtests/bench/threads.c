/*
 * Pinned threads in one FI_THREAD_SAFE domain each stream 8-byte messages between two contexts of
 * their own. So two threads need two cores, and take as long as one unless the provider shares
 * something between them. A provider without scalable endpoints gets plain ones.
 *
 *   threads COUNT
 *
 * Prints the nanoseconds per message of the slowest thread.
 */
#include <pthread.h>
#include "batches.h"

enum {
	THREADS_MAX = 2,
	CONTEXT_BITS = 1,
	DEPTH = 64
};

enum end {
	SENDER,
	RECEIVER,
	ENDS
};

static struct worker {
	_Alignas(128) pthread_t thread;
	struct fid_cq *cq;
	struct fid_ep *tx[ENDS], *rx[ENDS];
	fi_addr_t receiver;
	long completions;
	uint64_t rounds, received;
	double nanoseconds;
} workers[THREADS_MAX];

static int threads;
static struct fid_ep *scalable[ENDS];
static pthread_barrier_t start_line;

static void poll_queue(struct worker *worker)
{
	struct fi_cq_tagged_entry entries[16];
	ssize_t count = fi_cq_read(worker->cq, entries, 16);

	EXPECT(count > 0 || count == -FI_EAGAIN, "fi_cq_read: %s", fi_strerror((int)-count));
	worker->completions += count > 0 ? count : 0;
}

static void stream(struct worker *worker)
{
	worker->rounds++;
	for (int i = 0; i < DEPTH; i++)
		CHECK(fi_trecv(worker->rx[RECEIVER], &worker->received, 8, NULL, FI_ADDR_UNSPEC, 1,
			       0, NULL));
	for (int sent = 0; sent < DEPTH;) {
		ssize_t err =
			fi_tinject(worker->tx[SENDER], &worker->rounds, 8, worker->receiver, 1);

		EXPECT(!err || err == -FI_EAGAIN, "fi_tinject: %s", fi_strerror((int)-err));
		if (err)
			poll_queue(worker);
		else
			sent++;
	}
	while (worker->completions < DEPTH)
		poll_queue(worker);
	worker->completions = 0;
	EXPECT(worker->received == worker->rounds, "wrong payload");
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	double seconds = seconds_wanted(), start;
	long messages = 0;

	pin((int)(worker - workers));
	stream(worker);
	pthread_barrier_wait(&start_line);
	for (start = now(); !messages || now() < start + seconds; messages += DEPTH)
		stream(worker);
	worker->nanoseconds = (now() - start) * 1e9 / (double)messages;
	return NULL;
}

static fi_addr_t address_of(struct fid_ep *endpoint)
{
	char name[sizeof(board->rank->name)];
	size_t length = sizeof(name);

	CHECK(fi_getname(&endpoint->fid, name, &length));
	return insert(name);
}

static void open_contexts(enum end end)
{
	fi_addr_t address;

	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = THREADS_MAX;
	CHECK(fi_scalable_ep(domain, info, &scalable[end], NULL));
	CHECK(fi_scalable_ep_bind(scalable[end], &av->fid, 0));
	for (int i = 0; i < THREADS_MAX; i++) {
		struct worker *worker = &workers[i];

		CHECK(fi_tx_context(scalable[end], i, NULL, &worker->tx[end], NULL));
		CHECK(fi_rx_context(scalable[end], i, NULL, &worker->rx[end], NULL));
		CHECK(fi_ep_bind(worker->tx[end], &worker->cq->fid, FI_TRANSMIT));
		CHECK(fi_ep_bind(worker->rx[end], &worker->cq->fid, FI_RECV));
		CHECK(fi_enable(worker->tx[end]));
		CHECK(fi_enable(worker->rx[end]));
	}
	CHECK(fi_enable(scalable[end]));
	address = address_of(scalable[end]);
	for (int i = 0; end == RECEIVER && i < THREADS_MAX; i++)
		workers[i].receiver = fi_rx_addr(address, i, CONTEXT_BITS);
}

static void open_endpoints(enum end end)
{
	for (struct worker *worker = workers; worker < workers + THREADS_MAX; worker++) {
		fi_addr_t address;

		worker->tx[end] = open_endpoint(info, &av->fid, worker->cq, NULL);
		worker->rx[end] = worker->tx[end];
		address = address_of(worker->tx[end]);
		if (end == RECEIVER)
			worker->receiver = address;
	}
}

static void open_all(void)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = bench_hints(FI_TAGGED);
	bool has_contexts;

	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	open_domain(hints, NULL);
	has_contexts = info->domain_attr->max_ep_rx_ctx >= THREADS_MAX;
	av_attr.rx_ctx_bits = has_contexts ? CONTEXT_BITS : 0;
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	for (int i = 0; i < THREADS_MAX; i++)
		workers[i].cq = open_cq(FI_CQ_FORMAT_TAGGED, 0);
	for (enum end end = 0; end < ENDS; end++)
		(has_contexts ? open_contexts : open_endpoints)(end);
}

/* Some providers would leave files behind. */
static void close_endpoints(void)
{
	for (enum end end = 0; end < ENDS; end++) {
		for (int i = 0; i < THREADS_MAX; i++) {
			CHECK(fi_close(&workers[i].tx[end]->fid));
			if (scalable[end])
				CHECK(fi_close(&workers[i].rx[end]->fid));
		}
		if (scalable[end])
			CHECK(fi_close(&scalable[end]->fid));
	}
}

static void process(void)
{
	double slowest = 0;

	open_all();
	pthread_barrier_init(&start_line, NULL, (unsigned int)threads);
	for (int i = 0; i < threads; i++)
		EXPECT(!pthread_create(&workers[i].thread, NULL, work, &workers[i]), "no thread");
	for (int i = 0; i < threads; i++) {
		pthread_join(workers[i].thread, NULL);
		slowest = workers[i].nanoseconds > slowest ? workers[i].nanoseconds : slowest;
	}
	close_endpoints();
	printf("%.1f\n", slowest);
}

int main(int argc, char **argv)
{
	EXPECT(argc == 2, "usage: threads COUNT");
	threads = (int)size_argument(argv[1], 1, THREADS_MAX);
	return bench_run(1, (unsigned int)seconds_wanted() + 5, process);
}
