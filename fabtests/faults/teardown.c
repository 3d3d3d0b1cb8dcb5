/* Closing in any order with work in flight, and not closing at all. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <rdma/fi_trigger.h>
#include "rig/census.h"

#define CAPS (ALL_CLASSES | FI_TRIGGER | FI_RMA_EVENT)
#define LARGE ((size_t)300007)
#define SIDE(mode)                 \
	(&(struct rig_ep_options){ \
		.caps = CAPS, .progress = (mode), .domain = (mode) == FI_PROGRESS_AUTO })
#define WORK_MAX 64
#define ORDERS 132

enum object {
	ALIAS,
	ENDPOINT,
	REGION,
	QUEUE,
	VECTOR,
	COUNTER,
	EVENTS,
	DOMAIN,
	FABRIC,
	OBJECTS
};

#define BIT(object) (1U << (object))

/* What keeps each object open. */
static const unsigned int users[OBJECTS] = {
	[ENDPOINT] = BIT(ALIAS),
	[QUEUE] = BIT(ENDPOINT),
	[VECTOR] = BIT(ENDPOINT),
	[COUNTER] = BIT(ENDPOINT) | BIT(REGION),
	[EVENTS] = BIT(ENDPOINT),
	[DOMAIN] = BIT(ENDPOINT) | BIT(REGION) | BIT(QUEUE) | BIT(VECTOR) | BIT(COUNTER),
	[FABRIC] = BIT(DOMAIN) | BIT(EVENTS),
};

static struct rig_ep own, peer;
static struct rig_remote to_own, to_peer;
static struct fid *objects[OBJECTS];
static struct fid_cntr *counter;
static struct fid_eq *events;
static char source[LARGE], own_result[LARGE], peer_result[LARGE], memory[LARGE];

/* The peer's operations, each of which must end once. */
static bool ended[WORK_MAX];
static size_t started;

static void open_own(void)
{
	struct fid_ep *alias = NULL;
	struct fid_mr *mr;

	own = (struct rig_ep){ .info = peer.info, .name_size = sizeof(own.name) };
	rig_ok(fi_fabric(own.info->fabric_attr, &own.fabric, NULL));
	rig_ok(fi_eq_open(own.fabric, &(struct fi_eq_attr){ 0 }, &events, NULL));
	rig_ok(fi_domain(own.fabric, own.info, &own.domain, NULL));
	rig_ok(fi_av_open(own.domain, &(struct fi_av_attr){ 0 }, &own.av, NULL));
	own.cq = cq_open(&own);
	counter = cntr_open(&own, FI_WAIT_UNSPEC);
	own.fid = endpoint_open(&own, own.cq);
	rig_ok(fi_ep_bind(own.fid, &events->fid, 0));
	rig_ok(fi_ep_bind(own.fid, &counter->fid, FI_READ));
	rig_ok(fi_enable(own.fid));
	rig_ok(fi_ep_alias(own.fid, &alias, FI_TRANSMIT));
	rig_ok(fi_mr_reg(own.domain, memory, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr,
			 NULL));
	rig_ok(fi_mr_bind(mr, &counter->fid, FI_REMOTE_WRITE));
	rig_ok(fi_getname(&own.fid->fid, own.name, &own.name_size));
	to_own = (struct rig_remote){ .addr = rig_insert(&peer, own.name), .key = 1 };
	to_peer = rig_insert_ep(&own, &peer);
	memcpy(objects,
	       (struct fid *[]){ &alias->fid, &own.fid->fid, &mr->fid, &own.cq->fid, &own.av->fid,
				 &counter->fid, &events->fid, &own.domain->fid, &own.fabric->fid },
	       sizeof(objects));
}

static void *context_for(const struct rig_ep *ep)
{
	rig_true(started < WORK_MAX);
	return ep == &peer ? &ended[started++] : NULL;
}

/* Nobody receives the message, so it is still waiting at the end. */
static void post_work(struct rig_ep *ep, const struct rig_remote *to, char *result)
{
	rig_ok(fi_tsend(ep->fid, source, LARGE, NULL, to->addr, 1, context_for(ep)));
	rig_ok(fi_write(ep->fid, source, LARGE, NULL, to->addr, 0, to->key, context_for(ep)));
	rig_ok(fi_read(ep->fid, result, LARGE, NULL, to->addr, 0, to->key, context_for(ep)));
	rig_ok(fi_fetch_atomic(ep->fid, source, 1, NULL, result, NULL, to->addr, 0, to->key,
			       FI_UINT64, FI_SUM, context_for(ep)));
}

static void post_what_never_starts(void)
{
	static struct fi_triggered_context never;

	never = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
					       { .threshold = { counter, SIZE_MAX - 1 } } };
	rig_ok(fi_trecv(own.fid, own_result, LARGE, NULL, FI_ADDR_UNSPEC, 2, 0, NULL));
	rig_ok(fi_sendmsg(own.fid, &(struct fi_msg){ .addr = to_peer.addr, .context = &never },
			  FI_TRIGGER));
}

static void await_peers_work(void)
{
	for (size_t i = 0; i < started; i++) {
		bool *done = rig_next(&peer).op_context;

		rig_true(done >= ended && done < ended + started && !*done);
		*done = true;
	}
	rig_true(!rig_poll(&peer, &(struct fi_cq_err_entry){ 0 }));
}

static void check_endpoint_works(void)
{
	struct fi_cq_err_entry entry;

	rig_ok(fi_write(own.fid, source, 1, NULL, to_peer.addr, 0, to_peer.key, &own));
	do {
		entry = rig_next(&own);
		rig_ok(entry.err);
	} while (entry.op_context != &own);
}

static void check_still_works(enum object object)
{
	struct fi_eq_entry event;
	struct fid_eq *eq;

	if (object == ENDPOINT) {
		check_endpoint_works();
	} else if (object == QUEUE) {
		rig_true(fi_cq_read(own.cq, NULL, 0) != -FI_EAVAIL);
	} else if (object == VECTOR) {
		rig_ok(fi_av_remove(own.av, &(fi_addr_t){ rig_insert(&own, own.name) }, 1, 0));
	} else if (object == COUNTER) {
		rig_ok(fi_cntr_add(counter, 1000));
		rig_true(fi_cntr_read(counter) >= 1000);
	} else if (object == EVENTS) {
		rig_equal(fi_eq_read(events, &(uint32_t){ 0 }, &event, sizeof(event), 0),
			  -FI_EAGAIN);
	} else if (object == DOMAIN) {
		struct fid_cq *cq = cq_open(&own);

		close_fid(cq);
	} else {
		rig_ok(fi_eq_open(own.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
		close_fid(eq);
	}
}

/* Before each step, every object that may not close yet is tried. */
static void close_in(const enum object *order)
{
	unsigned int open = BIT(OBJECTS) - 1;

	memset(ended, 0, sizeof(ended));
	started = 0;
	rig_ep_open(&peer, SIDE(FI_PROGRESS_AUTO));
	open_own();
	post_what_never_starts();
	for (size_t step = 0; step < OBJECTS; step++) {
		for (enum object object = 0; object < OBJECTS; object++) {
			if (!(open & users[object]))
				continue;
			rig_equal(fi_close(objects[object]), -FI_EBUSY);
			check_still_works(object);
		}
		if (open & BIT(ENDPOINT)) {
			post_work(&own, &to_peer, own_result);
			post_work(&peer, &to_own, peer_result);
		}
		rig_ok(fi_close(objects[order[step]]));
		open &= ~BIT(order[step]);
	}
	RIG_HERE(await_peers_work());
	rig_ep_close(&peer);
}

static void close_in_order_and_count(const enum object *order)
{
	static struct census before;
	static unsigned int count;
	char text[OBJECTS + 1] = "";

	if ((count++ + test_seed()) % test_share())
		return;
	for (size_t i = 0; i < OBJECTS; i++)
		text[i] = (char)('0' + order[i]);
	rig_note("order %s", text);
	if (!before.threads) {
		close_in(order);
		before = census_take();
	}
	close_in(order);
	census_expect(&before, 0);
}

/* Returns how many orders begin as this one does. */
static size_t close_in_each_order(enum object *order, size_t step, unsigned int open)
{
	size_t orders = 0;

	if (!open) {
		close_in_order_and_count(order);
		return 1;
	}
	for (enum object object = 0; object < OBJECTS; object++) {
		order[step] = object;
		if (open & BIT(object) && !(open & users[object]))
			orders += close_in_each_order(order, step + 1, open & ~BIT(object));
	}
	return orders;
}

RIG_TEST(teardown, in_every_order_leaks_nothing, ALONE, .timeout = 600)
{
	enum object order[OBJECTS];

	rig_true(test_share() <= ORDERS);
	rig_equal(close_in_each_order(order, 0, BIT(OBJECTS) - 1), ORDERS);
}

struct notice {
	char name[RIG_NAME_MAX];
	struct rig_remote window;
	atomic_bool posted, may_exit;
};

static struct notice *notice_of(struct rig *rig, int side)
{
	return (struct notice *)rig->board + side;
}

static struct rig_remote meet(struct rig *rig, struct rig_ep *ep, int side)
{
	struct notice *ours = notice_of(rig, side), *theirs = notice_of(rig, !side);

	memcpy(ours->name, ep->name, sizeof(ours->name));
	ours->window = rig_region_describe(&ep->window);
	ours->posted = true;
	rig_await(theirs->posted);
	theirs->window.addr = rig_insert(ep, theirs->name);
	return theirs->window;
}

static atomic_uint polls;

static void *poll_for_ever(void *ep)
{
	for (;;) {
		fi_cq_read(((struct rig_ep *)ep)->cq, NULL, 0);
		polls++;
		sched_yield();
	}
	return NULL;
}

/* Streams are flushed after every destructor has run. */
static ssize_t await_more_polls(void *cookie, const char *bytes, size_t size)
{
	unsigned int seen = polls;

	rig_while(polls < seen + 2)
		sched_yield();
	return (ssize_t)size;
}

__attribute__((noreturn)) static void work_and_exit(struct rig *rig)
{
	pthread_t poller;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_ep_open(&own, &(struct rig_ep_options){ .caps = CAPS, .threading = FI_THREAD_SAFE });
	to_peer = meet(rig, &own, 0);
	op_works(&own, &to_peer);
	rig_ok(pthread_create(&poller, NULL, poll_for_ever, &own));
	rig_while(!notice_of(rig, 0)->may_exit)
		sched_yield();
	post_work(&own, &to_peer, own_result);
	fputc(0, fopencookie(NULL, "w", (cookie_io_functions_t){ .write = await_more_polls }));
	exit(EXIT_SUCCESS);
}

RIG_TEST(teardown, an_exit_without_closing_ends_the_peers_work, ALONE)
{
	pid_t child = fork();

	if (!child)
		work_and_exit(rig);
	rig_ep_open(&peer, SIDE(FI_PROGRESS_AUTO));
	to_own = meet(rig, &peer, 1);
	op_works(&peer, &to_own);
	post_work(&peer, &to_own, peer_result);
	notice_of(rig, 0)->may_exit = true;
	await_child(child);
	RIG_HERE(await_peers_work());

	rig_ep_open(&own, SIDE(FI_PROGRESS_MANUAL));
	to_peer = rig_insert_ep(&own, &peer);
	op_works(&own, &to_peer);
	rig_ep_close(&own);
	rig_ep_close(&peer);
}

__attribute__((noreturn)) static void begin_a_series_and_exit(struct rig *rig)
{
	struct word_op write;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_ep_open(&own, SIDE(FI_PROGRESS_MANUAL));
	to_peer = meet(rig, &own, 0);
	op_works(&own, &to_peer);
	op_word(&write, OP_WRITE, &to_peer, WORD, 1);
	write.op.form = FORM_MSG;
	write.op.flags = FI_INJECT | FI_MORE;
	op_post(&own, &write.op);
	exit(EXIT_SUCCESS);
}

RIG_TEST(teardown, an_exit_without_closing_sends_the_batch, ALONE)
{
	pid_t child = fork();

	if (!child)
		begin_a_series_and_exit(rig);
	rig_ep_open(&peer, SIDE(FI_PROGRESS_MANUAL));
	meet(rig, &peer, 1);
	rig_await(rig_counter(&peer, "peers_lost"));
	await_child(child);
	rig_equal(((uint64_t *)peer.window.memory)[1], 1);
	rig_ep_close(&peer);
}

/*
 * The child runs libfabric's and weft's destructors on what it has inherited. Not for ASan, whose
 * allocator stays locked in a child if the service thread was in it at the fork.
 */
RIG_TEST(forks, a_forked_childs_exit_leaves_its_parent_alone, .ranks = 2, .ep.caps = CAPS,
	 .ep.progress = FI_PROGRESS_AUTO)
{
	struct fi_av_attr named = { .name = (char[32]){ 0 } };
	struct fid_av *av, *again;
	struct op write = { .kind = OP_WRITE, .to = rig->remote, .size = LARGE, .source = source };

	snprintf((char *)named.name, 32, "teardown-%d", getpid());
	rig_ok(fi_av_open(rig->ep.domain, &named, &av, NULL));
	for (int i = 0; i < 4; i++) {
		pid_t child;

		rig_fill(source, LARGE, i);
		op_post(&rig->ep, &write);
		child = fork();
		if (!child)
			exit(EXIT_SUCCESS);
		await_child(child);
		rig_done(&rig->ep, &write);
		op_flush(&rig->ep, rig->remote);
		rig_expect(rig, rig->remote, 0, source, LARGE);
	}
	rig_equal(rig_counter(&rig->ep, "peers_lost") + rig_counter(&rig->ep, "reconnects"), 0);
	named.flags = FI_READ;
	rig_ok(fi_av_open(rig->ep.domain, &named, &again, NULL));
	close_fid(again);
	close_fid(av);
}
