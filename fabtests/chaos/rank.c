/* One life of a rank. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include "pages.h"
#include "traffic.h"

#define PUBLISH_INTERVAL 100
/* A signal comes this soon at most, so that it often meets the rank inside weft. */
#define FUSE_NS 400000

static struct {
	int rank;
	struct member *own;
	uint32_t life;
	uint64_t random;
	bool sleeps; /* on its queue, with automatic progress; else it naps between polls */
	struct rig_ep ep;
	struct rig_region shared, moving, bulk;
	uint64_t published[COUNTERS];
} self;

static void open_endpoint(void)
{
	struct sockaddr_in address = network_address(self.rank);
	struct rig_ep_options options = {
		.caps = FI_TAGGED | FI_RMA | FI_ATOMIC,
		.progress = self.sleeps ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
		.order = FI_ORDER_SAS,
		.remaps = pages_move(self.rank),
		.cq_format = FI_CQ_FORMAT_TAGGED,
		.cq_wait = FI_WAIT_UNSPEC,
		.window_size = sizeof(self.own->window),
		.window_key = traffic_key(WINDOW_PRIVATE, self.life),
	};
	bool lends;

	/* The next life takes the same address. */
	if (!chaos.rails) {
		options.addr_format = FI_SOCKADDR_IN;
		options.name = &address;
		options.name_size = sizeof(address);
	}
	/*
	 * Its shared window has no other owner, so each life may choose whether to lend it. With --rails
	 * one rank of a host does: a second, when stopped, would hold up the other's while their port is down.
	 */
	lends = rig_random(&self.random) % 2;
	if (chaos.rails)
		lends = self.rank / HOSTS == (int)((self.rank + chaos.seed) % 2);
	setenv("FI_WEFT_ATOMICS", lends ? "nic" : "auto", 1);
	rig_ep_open(&self.ep, &options);
	rig_region_open(
		&self.shared, &self.ep,
		(struct rig_region_options){ .memory = self.own->window,
					     .size = sizeof(self.own->window),
					     .key = traffic_key(WINDOW_SHARED, self.life) });
	if (pages_move(self.rank))
		rig_region_open(&self.moving, &self.ep,
				(struct rig_region_options){ .memory = pages_open(self.rank),
							     .size = sizeof(self.own->moving[0]),
							     .key = TRAFFIC_MOVING_KEY });
	if (chaos.rails)
		rig_region_open(&self.bulk, &self.ep,
				(struct rig_region_options){ .memory = self.own->bulk,
							     .size = sizeof(self.own->bulk),
							     .key = TRAFFIC_BULK_KEY });
	memcpy(self.own->name, self.ep.name, self.ep.name_size);
}

static void insert_ranks(void)
{
	for (int rank = 0; rank < RANKS; rank++) {
		struct sockaddr_in address = network_address(rank);
		const struct member *member = &ledger->member[rank];

		chaos_await(!chaos.rails || member->listening, "rank %d does not start", rank);
		rig_equal(rig_insert(&self.ep, chaos.rails ? member->name : (void *)&address),
			  rank);
	}
}

static void publish_counters(void)
{
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		uint64_t value = rig_counter(&self.ep, ledger_counter_name(counter));

		self.own->counters[counter] += value - self.published[counter];
		self.published[counter] = value;
	}
}

/* Waits that long at most for an entry. */
static bool take_entry(int time)
{
	char detail[256];
	struct fi_cq_err_entry entry = { .err_data = detail, .err_data_size = sizeof(detail) };
	ssize_t count = time ? fi_cq_sread(self.ep.cq, &entry, 1, NULL, time) :
			       fi_cq_read(self.ep.cq, &entry, 1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(self.ep.cq, &entry, 0);
	/* A stop interrupts the sleep. */
	if (count == -FI_EAGAIN || count == -FI_EINTR)
		return false;
	rig_equal(count, 1);
	if (entry.op_context)
		traffic_end_one(&entry);
	else
		traffic_hear_of_loss(&entry, fi_cq_strerror(self.ep.cq, entry.prov_errno,
							    entry.err_data, NULL, 0));
	return true;
}

static void drain(void)
{
	uint32_t now = chaos_now();

	/* This only takes the endpoint's lock: what the service thread has answered is then queued. */
	rig_ok(fi_cancel(&self.ep.fid->fid, &self));
	while (take_entry(0))
		;
	self.own->lives[self.life].drained = now;
}

static void rest(uint32_t until)
{
	for (uint32_t now; (now = chaos_now()) < until;) {
		if (self.sleeps)
			take_entry((int)(until - now));
		else
			chaos_sleep(1 + chaos.pace / 3);
		drain();
	}
}

static void light_fuse(int signal)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal };
	struct itimerspec when = { .it_value.tv_nsec = 1 + rig_random(&self.random) % FUSE_NS };
	timer_t timer;

	publish_counters();
	rig_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
	rig_ok(timer_settime(timer, 0, &when, NULL));
}

/* A neighbour may have been stopped inside this rank's memory. */
static void insist_on_closing(struct fid *fid)
{
	int err;

	chaos_await((err = fi_close(fid)) != -FI_EBUSY, "an object stays busy");
	rig_ok(err);
}

/* Operations may be under way, unless the run is over. */
static void close_endpoint(void)
{
	const uint64_t *words = (const void *)self.ep.window.memory;

	if (ledger->quiet) {
		traffic_cancel_receives();
		chaos_await((drain(), !traffic_receives_left()), "a receive never ended");
	}
	publish_counters();
	insist_on_closing(&self.ep.fid->fid);
	close_fid(self.ep.window.mr);
	self.ep.fid = NULL;
	self.ep.window.mr = NULL;
	rig_region_close(&self.shared);
	if (pages_move(self.rank))
		rig_region_close(&self.moving);
	rig_region_close(&self.bulk);
	rig_check(words[COMMON_WORD] == self.own->common_sum,
		  "an add to the common word was lost or doubled");

	for (uint32_t i = 0, count = self.own->account_count; i < count; i++) {
		struct account *account = &self.own->accounts[i];

		if (account->window == WINDOW_PRIVATE && account->life == self.life) {
			self.own->window[i] = words[i];
			account->copied = true;
		}
	}
	rig_ep_close(&self.ep);
}

/* Every order is obeyed with a burst under way. Returns whether the rank goes on. */
static bool take_turn(void)
{
	enum order order = self.own->order;
	bool quiet = ledger->quiet;

	if (order == ORDER_DIE || order == ORDER_STOP)
		light_fuse(order == ORDER_DIE ? SIGKILL : SIGSTOP);
	if (pages_move(self.rank))
		pages_obey(self.rank);
	if (!quiet)
		traffic_burst();
	if (!quiet && (order == ORDER_CLOSE || order == ORDER_EXIT))
		traffic_take_leave();
	if (order == ORDER_BREAK)
		network_break_own();
	if (order)
		atomic_compare_exchange_strong(&self.own->order, &(enum order){ order },
					       ORDER_NONE);
	if (order == ORDER_EXIT) {
		publish_counters();
		exit(EXIT_SUCCESS);
	}
	if (order == ORDER_CLOSE)
		return false;
	drain();
	self.own->idle = !traffic_check_pending() && quiet;
	return true;
}

void rank_live(int rank)
{
	uint32_t published = 0;

	self.rank = rank;
	self.own = &ledger->member[rank];
	self.life = self.own->life;
	self.random = chaos.seed << 32 ^ (uint64_t)self.life * RANKS ^ rank;
	self.sleeps = rig_random(&self.random) % 2;
	network_enter(rank);
	open_endpoint();
	traffic_start(rank, self.ep.fid, rig_random(&self.random));
	self.own->listening = true;
	insert_ranks();

	while (take_turn()) {
		rest(chaos_now() + 1 + rig_random(&self.random) % (2 * (uint64_t)chaos.pace));
		if (chaos_now() - published >= PUBLISH_INTERVAL) {
			publish_counters();
			published = chaos_now();
		}
	}
	close_endpoint();
	exit(EXIT_SUCCESS);
}
