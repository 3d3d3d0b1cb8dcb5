/* What an idle peer costs in memory, descriptors and time, on any libfabric provider.
 *
 *   FI_PROVIDER=weft peer-cost [PEERS]
 *
 * Rank 0 is measured. Rank 1 opens an endpoint for each peer, which exchanges a message and a read
 * each way with rank 0 and is then left alone. Memory is the slope from a quarter of the peers to
 * all of them. Times are those of the best batch, against rank 1's first endpoint.
 *
 * Under fabtests/lab/cables the ranks are on its two hosts. With RIG_LARGE=1, rank 0 also reads some
 * MiB from each peer, which is enough for weft to connect its further rails. */
#include <math.h>
#include <sys/resource.h>
#include "rig/cables.h"
#include "peer_usage.h"

enum {
	PEERS_MAX = 1 << 16,
	/* First contacts that are made one by one, and then how many are made at once. */
	SINGLES = 5,
	GROUP = 32,
	BATCHES_MAX = 20000,
	BURST = 512,
	BURST_SIZE = 4096,
	LARGE_READS = 6,
	GREETING = 1,
	PING = 2,
};

#define TIMING_TIME 1.0
#define SETTLING_TIME 0.02

/* One of rank 1's endpoints. Each has its own queue, so that the others need no polling. */
struct member {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t address; /* in rank 0 */
};

static struct member *members;
static char (*names)[sizeof(board->rank->name)]; /* shared between the ranks */
static long peers = 512;
static long first, end; /* the members that are in use now */

static uint64_t *word(char *memory, long index)
{
	return (uint64_t *)memory + index;
}

static void poll_all(void)
{
	struct fid_cq *own = cq;

	for (long i = first; me == 1 && i < end; i++) {
		cq = members[i].cq;
		progress();
	}
	cq = own;
	progress();
}

#define POST_POLLING(call)                                                       \
	do {                                                                     \
		long status;                                                     \
		while ((status = (call)) == -FI_EAGAIN)                          \
			poll_all();                                              \
		EXPECT(status == 0, "%s: %s", #call, fi_strerror((int)-status)); \
	} while (0)

static void await(long count)
{
	while (completions < count)
		poll_all();
	completions -= count;
}

static void meet(void)
{
	int goal = (atomic_fetch_add(&board->arrived, 1) / ranks + 1) * ranks;

	while (board->arrived < goal)
		poll_all();
}

static void open_member(long index)
{
	struct member *member = &members[index];
	size_t length = sizeof(names[index]);

	member->cq = open_cq(FI_CQ_FORMAT_TAGGED, GROUP);
	member->ep = open_endpoint(info, &av->fid, member->cq, NULL);
	CHECK(fi_getname(&member->ep->fid, names[index], &length));
}

static void post_greeting_receive(struct fid_ep *at, long index)
{
	POST_POLLING(fi_trecv(at, word(local, index), 8, desc, FI_ADDR_UNSPEC, GREETING, 0, NULL));
}

static void greet(struct fid_ep *from, fi_addr_t to)
{
	POST_POLLING(fi_tsend(from, word(window, 0), 8, fi_mr_desc(window_mr), to, GREETING, NULL));
}

static void expect_greetings(int sender)
{
	for (long i = first; i < end; i++) {
		EXPECT(*word(local, i) == (uint64_t)sender + 1, "wrong data");
		*word(local, i) = 0;
	}
}

/* Members talk within their own rank first, so that what they set up lazily is not timed. */
static void open_members(long from, long to)
{
	for (long i = from; i < to; i++)
		open_member(i);
	first = from;
	end = to;
	for (long i = from; i < to; i++) {
		post_greeting_receive(ep, i);
		greet(members[i].ep, peer[1]);
	}
	await(2 * (to - from));
	expect_greetings(1);
}

/* Rank 0 greets the members, and they answer. */
static void exchange_messages(void)
{
	for (long i = first; i < end; i++)
		post_greeting_receive(me ? members[i].ep : ep, i);
	if (me == 1)
		await(end - first);
	for (long i = first; i < end; i++)
		greet(me ? members[i].ep : ep, me ? peer[0] : members[i].address);
	await((me ? 1 : 2) * (end - first));
	expect_greetings(!me);
}

static void exchange_reads(void)
{
	for (long i = first; i < end; i++)
		POST_POLLING(fi_read(me ? members[i].ep : ep, word(local, i), 8, desc,
				     me ? peer[0] : members[i].address, board->rank[!me].base,
				     board->rank[!me].key, NULL));
	await(end - first);
	expect_greetings(!me);
}

static void read_much(void)
{
	for (long i = first; me == 0 && i < end; i++) {
		for (int count = 0; count < LARGE_READS; count++) {
			POST(fi_read(ep, local + WINDOW_SIZE / 2, MIB, desc, members[i].address,
				     board->rank[1].base, board->rank[1].key, NULL));
			complete(1);
		}
	}
}

/* Lets delayed acknowledgements through, and leaves the members alone. */
static void settle(double time)
{
	for (double start = now(); now() - start < time;)
		poll_all();
	meet();
	first = end;
}

/* Returns the time from the first send to the last answer. */
static double add_peers(long count)
{
	long from = end, to = end + count;
	double start, time;

	if (me == 1) {
		open_members(from, to);
		board->word[1] = to;
	}
	while (board->word[1] != to) {
		progress();
		usleep(1000);
	}
	first = from;
	end = to;
	meet();
	for (long i = from; me == 0 && i < to; i++)
		members[i].address = insert(names[i]);
	start = now();
	exchange_messages();
	time = now() - start;
	meet();
	exchange_reads();
	if (getenv("RIG_LARGE"))
		read_much();
	meet();
	settle(SETTLING_TIME);
	return time;
}

/* Spare buffers follow the busiest moment and not the peers, so each reading has the same before it. */
static struct usage usage_after_burst(long count)
{
	first = end - count;
	exchange_messages();
	meet();
	settle(TIMING_TIME / 2);
	for (int i = 0; i < BURST; i++) {
		if (me == 0)
			POST(fi_tsend(ep, local, BURST_SIZE, desc, peer[1], PING, NULL));
		else
			POST(fi_trecv(ep, local, BURST_SIZE, desc, FI_ADDR_UNSPEC, PING, 0, NULL));
	}
	complete(BURST);
	meet();
	settle(TIMING_TIME / 2);
	return usage_now();
}

/* These return the time of one, on rank 0. */

static double empty_poll(void)
{
	double start = now();

	for (int i = 0; i < 256; i++)
		progress();
	return (now() - start) / 256;
}

static double round_trip(void)
{
	uint64_t value = PING;
	double start = now();

	for (int i = 0; i < 8; i++) {
		POST(fi_trecv(ep, local, 8, desc, FI_ADDR_UNSPEC, PING, 0, NULL));
		if (me == 0)
			POST(fi_tinject(ep, &value, 8, peer[1], PING));
		complete(1);
		if (me == 1)
			POST(fi_tinject(ep, &value, 8, peer[0], PING));
	}
	return (now() - start) / 8;
}

/* Of a region that rank 1 has read. */
static double region_close(void)
{
	struct fid_mr *mr = NULL;
	double start;

	if (me == 0) {
		CHECK(fi_mr_reg(domain, window, 8, FI_REMOTE_READ, 0, 3, 0, &mr, NULL));
		board->word[0] = (long)fi_mr_key(mr);
	}
	meet();
	if (me == 1) {
		POST(fi_read(ep, local, 8, desc, peer[0], board->rank[0].base,
			     (uint64_t)board->word[0], NULL));
		complete(1);
	}
	meet();
	start = now();
	if (mr)
		CHECK(fi_close(&mr->fid));
	return now() - start;
}

static double best(double (*batch)(void))
{
	double least = batch(), deadline = now() + TIMING_TIME;
	bool more = true;

	for (int i = 0; more; i++) {
		double time = batch();

		least = time < least ? time : least;
		if (me == 0)
			board->word[2] = i < BATCHES_MAX && now() < deadline;
		meet();
		more = board->word[2];
		meet();
	}
	return least * 1e9;
}

static void print_times(void)
{
	double trip = best(round_trip), close = best(region_close), poll = best(empty_poll);

	if (me == 0)
		printf("with %ld idle: empty poll %.0f ns, round trip %.0f ns, region close %.0f ns\n",
		       end, poll, trip, close);
}

/* Returns the first contacts in a second, for the best group. */
static double grow_to(long count)
{
	double most = 0;

	while (end < count) {
		long group = count - end < GROUP ? count - end : GROUP;
		double rate = (double)group / add_peers(group);

		most = rate > most ? rate : most;
	}
	print_times();
	return most;
}

static void rank(void)
{
	double single = INFINITY, rate;
	struct usage alone, before, after;
	long quarter = peers / 4;

	pin(me);
	if (getenv("WEFT_TEST_CABLES"))
		cables_enter(me);
	/* Touched now, so that they are no part of the slope. */
	explicit_bzero(members, (size_t)peers * sizeof(*members));
	explicit_bzero(names, (size_t)peers * sizeof(*names));
	bench_open(bench_hints(FI_TAGGED | FI_RMA));
	*word(window, 0) = (uint64_t)me + 1;
	print_times();
	alone = usage_now();
	while (end < SINGLES && end < quarter) {
		double time = add_peers(1);

		single = time < single ? time : single;
	}
	grow_to(quarter);
	before = usage_after_burst(quarter);
	rate = grow_to(peers);
	after = usage_after_burst(quarter);
	if (me == 0) {
		usage_print("the first quarter together", alone, before, 1);
		usage_print("an idle peer", before, after, peers - quarter);
		printf("first contact: %.2f ms alone, %.0f a second in groups of up to %d\n",
		       single * 1e3, rate, GROUP);
	}
	meet();
	for (long i = 0; me == 1 && i < peers; i++) {
		CHECK(fi_close(&members[i].ep->fid));
		CHECK(fi_close(&members[i].cq->fid));
	}
	meet();
	bench_close();
}

int main(int argc, char **argv)
{
	struct rlimit files;

	if (argc > 1)
		peers = strtol(argv[1], NULL, 10);
	EXPECT(argc <= 2 && peers >= 4 && peers <= PEERS_MAX, "usage: peer-cost [PEERS]");
	usage_prepare();
	setlinebuf(stdout);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	members = calloc((size_t)peers, sizeof(*members));
	names = mmap(NULL, (size_t)peers * sizeof(*names), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	EXPECT(members && names != MAP_FAILED, "no memory for the peers");
	return bench_run(2, 1800, rank);
}
