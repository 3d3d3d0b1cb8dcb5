/*
 * What one step costs beside many bystanders, and beside ten times as many. All endpoints are in
 * this process.
 *
 *   growth [--quick] [PART-OF-A-NAME]
 *
 * Prints a Markdown table of the process's CPU time in nanoseconds, each the best of several rounds.
 * With --quick it only checks that each case works, beside a few bystanders.
 */
#include <fcntl.h>
#include <rdma/fi_trigger.h>
#include <sys/resource.h>
#include "batches.h"

enum {
	ENDPOINTS_MAX = 1024,
	OBJECTS_MAX = 32768,
	ROUNDS = 5,
	LARGE = 300000,
	QUICK_CROWD = 6,
};

/* As both MPIs do, every receive ignores some bits. */
#define IGNORED (UINT64_C(3) << 62)
#define ANY_TAG UINT64_MAX

/* The first two share a queue. Each further one has its own, unless a case says otherwise. */
static struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t address;
} ends[ENDPOINTS_MAX], *const receiver = ends, *const sender = ends + 1;
static struct fi_triggered_context contexts[OBJECTS_MAX + 1];
static struct fid_cntr *counters[OBJECTS_MAX + 1];
static fi_addr_t addresses[OBJECTS_MAX];
static struct fid_ep *shared_rx;
static struct fid_mr *region;
static struct fid_eq *eq;
static struct fid_poll *poll_set;
static struct fid_wait *wait_set;
static size_t crowd;
static uint64_t turn;

static double cpu_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void learn_address(struct end *end)
{
	char name[256];
	size_t length = sizeof(name);

	CHECK(fi_getname(&end->ep->fid, name, &length));
	end->address = insert(name);
}

static void open_end(struct end *end, struct fid_cq *queue)
{
	end->cq = queue ?: open_cq(FI_CQ_FORMAT_TAGGED, 0);
	end->ep = open_endpoint(info, &av->fid, end->cq, NULL);
	learn_address(end);
}

static void inject(const struct end *from, const struct end *to, uint64_t tag)
{
	POST(fi_tinject(from->ep, &tag, sizeof(tag), to->address, tag));
}

static void receive(fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	POST(fi_trecv(receiver->ep, local, sizeof(tag), NULL, from, tag, ignore, context));
}

/* The receiver has then met all that came before it. */
static void exchange(const struct end *from, uint64_t tag)
{
	receive(FI_ADDR_UNSPEC, tag, IGNORED, NULL);
	inject(from, receiver, tag);
	complete(1);
	EXPECT(WORD(local, 0) == tag, "the wrong message matched");
}

/* Bystanders are met in no order. */
static size_t any_of_crowd(void)
{
	return (size_t)(++turn * 7919 % crowd);
}

static void cancel(struct fid_ep *endpoint, void *context)
{
	struct fi_cq_err_entry error = { 0 };

	CHECK(fi_cancel(&endpoint->fid, context));
	while (fi_cq_read(cq, NULL, 0) != -FI_EAVAIL)
		;
	EXPECT(fi_cq_readerr(cq, &error, 0) == 1 && error.op_context == context &&
		       error.err == FI_ECANCELED,
	       "the wrong operation was cancelled");
}

static void leave_messages(void)
{
	open_end(&ends[2], cq);
	for (size_t i = 0; i < crowd; i++)
		inject(&ends[2], receiver, 100 + i);
	exchange(&ends[2], 1);
}

static void post_receives(void)
{
	for (size_t i = 0; i < crowd; i++)
		receive(FI_ADDR_UNSPEC, 100 + i, IGNORED, &contexts[i]);
}

static void one_message(void)
{
	exchange(sender, 1);
}

static void any_tag_of_one_sender(void)
{
	receive(sender->address, 0, ANY_TAG, NULL);
	inject(sender, receiver, 1);
	complete(1);
	EXPECT(WORD(local, 0) == 1, "the wrong message matched");
}

static void cancel_a_receive(void)
{
	size_t i = any_of_crowd();

	cancel(receiver->ep, &contexts[i]);
	receive(FI_ADDR_UNSPEC, 100 + i, IGNORED, &contexts[i]);
}

static void send_large(size_t i)
{
	POST(fi_tsend(sender->ep, window, LARGE, NULL, receiver->address, 100 + i, &contexts[i]));
}

static void post_large_sends(void)
{
	for (size_t i = 0; i < crowd; i++)
		send_large(i);
	one_message();
}

static void cancel_a_send(void)
{
	size_t i = any_of_crowd();

	cancel(sender->ep, &contexts[i]);
	send_large(i);
}

static void add_idle_endpoints(void)
{
	for (size_t i = 0; i < crowd; i++) {
		open_end(&ends[2 + i], cq);
		exchange(&ends[2 + i], 1);
	}
}

/* They compute, and so take nothing more. */
static void fill_peers(void)
{
	for (size_t i = 0; i < crowd; i++) {
		open_end(&ends[2 + i], NULL);
		inject(sender, &ends[2 + i], 1);
		for (double end = now() + 0.005; now() < end; progress())
			fi_cq_read(ends[2 + i].cq, NULL, 0);
		for (int sends = 0; sends < 8; sends++)
			POST(fi_tsend(sender->ep, window, 30000, NULL, ends[2 + i].address, 1,
				      NULL));
	}
	for (double end = now() + 0.05; now() < end;)
		progress();
	completions = 0;
}

/* The others' completions may come at any time. */
static void one_message_seen(void)
{
	WORD(local, 0) = 0;
	receive(FI_ADDR_UNSPEC, 1, IGNORED, NULL);
	inject(sender, receiver, 1);
	while (!WORD(local, 0))
		progress();
}

static void add_trigger(size_t i, struct fid_cntr *counter, size_t threshold)
{
	struct fi_msg_tagged msg = { .addr = receiver->address, .tag = 1, .context = &contexts[i] };

	contexts[i].event_type = FI_TRIGGER_THRESHOLD;
	contexts[i].trigger.threshold = (struct fi_trigger_threshold){ counter, threshold };
	POST(fi_tsendmsg(sender->ep, &msg, FI_TRIGGER | FI_COMPLETION));
}

static void add_counters_with_triggers(void)
{
	for (size_t i = 0; i <= crowd; i++)
		CHECK(fi_cntr_open(domain, &(struct fi_cntr_attr){ 0 }, &counters[i], NULL));
	for (size_t i = 0; i < crowd; i++)
		add_trigger(i, counters[i], 1);
}

static void fire_a_trigger(void)
{
	receive(FI_ADDR_UNSPEC, 1, IGNORED, NULL);
	add_trigger(crowd, counters[crowd], ++turn);
	CHECK(fi_cntr_add(counters[crowd], 1));
	complete(2);
}

static void add_triggers(void)
{
	CHECK(fi_cntr_open(domain, &(struct fi_cntr_attr){ 0 }, counters, NULL));
	for (size_t i = 0; i < crowd; i++)
		add_trigger(i, *counters, 1 + i);
}

static void replace_a_trigger(void)
{
	size_t i = any_of_crowd();

	cancel(sender->ep, &contexts[i]);
	add_trigger(i, *counters, 1 + i);
}

static void add_mappings(void)
{
	for (size_t i = 0; i < crowd; i++)
		EXPECT(mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			    0) != MAP_FAILED,
		       "no mapping");
}

static void add_descriptors(void)
{
	for (size_t i = 0; i < crowd; i++)
		EXPECT(open("/dev/null", O_RDONLY) >= 0, "no descriptor");
}

static void read_region(const struct end *reader, struct fid_mr *mr)
{
	POST(fi_read(reader->ep, local, LARGE, NULL, receiver->address, 0, fi_mr_key(mr), NULL));
	complete(1);
}

static struct fid_mr *open_region(char *memory)
{
	struct fid_mr *mr;

	CHECK(fi_mr_reg(domain, memory, LARGE, FI_REMOTE_READ, 0, ++turn, 0, &mr, NULL));
	return mr;
}

static void reach_a_shared_region(void)
{
	struct fid_mr *mr = open_region(window);

	for (int i = 0; i < 2; i++) {
		POST(fi_read(sender->ep, local, 8, NULL, receiver->address, 0, fi_mr_key(mr),
			     NULL));
		complete(1);
	}
	CHECK(fi_close(&mr->fid));
}

static void add_former_readers(void)
{
	struct fid_mr *mr = open_region(window);

	for (size_t i = 0; i < crowd; i++) {
		open_end(&ends[2 + i], cq);
		read_region(&ends[2 + i], mr);
	}
}

static void close_a_region(void)
{
	CHECK(fi_close(&open_region(local)->fid));
}

static void read_a_new_region(void)
{
	region = open_region(local + LARGE);
	read_region(sender, region);
}

static void close_that_region(void)
{
	CHECK(fi_close(&region->fid));
}

static void send_and_cancel(void)
{
	POST(fi_tsend(sender->ep, window, 30000, NULL, ends[2].address, 1, contexts));
	progress();
	cancel(sender->ep, contexts);
}

/* Nothing is sent to these. */
static void insert_another(size_t i, size_t number)
{
	char node[32];

	snprintf(node, sizeof(node), "198.18.%zu.%zu", number / 256, number % 256);
	EXPECT(fi_av_insertsvc(av, node, "7", &addresses[i], 0, NULL) == 1, "%s was refused", node);
}

static void add_addresses(void)
{
	for (size_t i = 0; i < crowd; i++)
		insert_another(i, i);
}

static void add_copies(void)
{
	for (size_t i = 0; i < crowd; i++)
		insert_another(i, 0);
}

static void replace_an_address_and_send(void)
{
	size_t i = any_of_crowd();

	CHECK(fi_av_remove(av, &addresses[i], 1, 0));
	insert_another(i, i);
	any_tag_of_one_sender();
}

static void replace_a_copy(void)
{
	size_t i = any_of_crowd();

	CHECK(fi_av_remove(av, &addresses[i], 1, 0));
	insert_another(i, 0);
}

static void post_directed_receives(void)
{
	for (size_t i = 0; i < crowd; i++)
		receive(sender->address, 100 + i, IGNORED, NULL);
}

static void meet_a_peer(void)
{
	open_end(&ends[2], cq);
	exchange(&ends[2], 1);
	receive(ends[2].address, 2, IGNORED, contexts);
}

static void lose_that_peer(void)
{
	struct fi_cq_err_entry error = { 0 };

	CHECK(fi_close(&ends[2].ep->fid));
	while (fi_cq_read(cq, NULL, 0) != -FI_EAVAIL)
		sched_yield();
	EXPECT(fi_cq_readerr(cq, &error, 0) == 1 && error.op_context == contexts,
	       "the wrong receive failed");
}

static void open_sharer(struct end *end, size_t messages)
{
	CHECK(fi_endpoint(domain, info, &end->ep, NULL));
	CHECK(fi_ep_bind(end->ep, &av->fid, 0));
	CHECK(fi_ep_bind(end->ep, &shared_rx->fid, 0));
	CHECK(fi_ep_bind(end->ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(end->ep));
	learn_address(end);
	for (size_t i = 0; i < messages; i++)
		inject(sender, end, 100 + i);
	POST(fi_trecv(shared_rx, local, sizeof(uint64_t), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	inject(sender, end, 1);
	complete(1);
}

static void leave_messages_in_shared_context(void)
{
	info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	CHECK(fi_srx_context(domain, info->rx_attr, &shared_rx, NULL));
	open_sharer(&ends[2], crowd);
}

static void add_a_sharer(void)
{
	open_sharer(&ends[3], 1);
}

static void close_that_sharer(void)
{
	CHECK(fi_close(&ends[3].ep->fid));
}

static void open_connected_domain(void)
{
	struct fi_info *hints = bench_hints(FI_MSG);

	hints->ep_attr->type = FI_EP_MSG;
	open_domain(hints, "127.0.0.1");
	CHECK(fi_eq_open(fabric, &(struct fi_eq_attr){ .flags = FI_WRITE }, &eq, NULL));
	cq = open_cq(FI_CQ_FORMAT_TAGGED, 0);
}

static void leave_events(void)
{
	open_connected_domain();
	for (size_t i = 0; i < crowd; i++)
		CHECK(fi_eq_write(eq, FI_NOTIFY, &i, sizeof(i), 0));
}

static void add_connected_endpoints(void)
{
	open_connected_domain();
	for (size_t i = 0; i < crowd; i++)
		open_endpoint(info, &eq->fid, cq, NULL);
}

static void open_and_close_connected(void)
{
	CHECK(fi_close(&open_endpoint(info, &eq->fid, cq, NULL)->fid));
}

static void add_passive_endpoints(void)
{
	open_connected_domain();
	for (size_t i = 0; i < crowd; i++) {
		struct fid_pep *pep;

		CHECK(fi_passive_ep(fabric, info, &pep, NULL));
		CHECK(fi_pep_bind(pep, &eq->fid, 0));
		CHECK(fi_listen(pep));
	}
}

static void read_no_event(void)
{
	EXPECT(fi_eq_read(eq, &(uint32_t){ 0 }, NULL, 0, 0) == -FI_EAGAIN, "an event has come");
}

static void add_counted_endpoints(void)
{
	CHECK(fi_cntr_open(domain, &(struct fi_cntr_attr){ 0 }, counters, NULL));
	add_idle_endpoints();
	for (size_t i = 0; i < crowd; i++)
		CHECK(fi_ep_bind(ends[2 + i].ep, &counters[0]->fid, FI_SEND));
}

static void read_the_counter(void)
{
	EXPECT(!fi_cntr_read(*counters), "something was counted");
}

static void fill_poll_set(void)
{
	CHECK(fi_poll_open(domain, &(struct fi_poll_attr){ 0 }, &poll_set));
	for (size_t i = 0; i < crowd; i++) {
		open_end(&ends[2 + i], NULL);
		CHECK(fi_poll_add(poll_set, &ends[2 + i].cq->fid, 0));
	}
}

static void poll_the_set(void)
{
	EXPECT(!fi_poll(poll_set, &(void *){ NULL }, 1), "a member has news");
}

static void fill_wait_set(void)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_SET };

	CHECK(fi_wait_open(fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_FD }, &wait_set));
	attr.wait_set = wait_set;
	for (size_t i = 0; i < crowd; i++)
		CHECK(fi_cntr_open(domain, &attr, &counters[i], NULL));
}

static void count_and_wait(void)
{
	CHECK(fi_cntr_add(*counters, 1));
	CHECK(fi_wait(wait_set, 0));
}

static void get_ready_to_sleep(void)
{
	while (fi_trywait(fabric, &(struct fid *){ &cq->fid }, 1))
		progress();
}

static const struct growth {
	const char *step, *bystanders;
	size_t usual;
	void (*prepare)(void), (*run)(void);
	void (*before_each)(void); /* is not timed; or NULL */
} cases[] = {
	{ "a message", "unexpected messages", 3000, leave_messages, one_message, NULL },
	{ "a message", "posted receives", 1000, post_receives, one_message, NULL },
	{ "any tag from one sender", "messages of another", 3000, leave_messages, any_tag_of_one_sender, NULL },
	{ "a message", "peers that take nothing", 25, fill_peers, one_message_seen, NULL },
	{ "an empty poll", "idle endpoints on the queue", 25, add_idle_endpoints, progress, NULL },
	{ "a message", "idle endpoints on the queue", 25, add_idle_endpoints, one_message, NULL },
	{ "cancelling a receive", "posted receives", 2000, post_receives, cancel_a_receive, NULL },
	{ "cancelling a send", "unmatched sends", 2000, post_large_sends, cancel_a_send, NULL },
	{ "firing a trigger", "counters with triggers", 1000, add_counters_with_triggers, fire_a_trigger, NULL },
	{ "cancelling a trigger", "triggers of its counter", 1000, add_triggers, replace_a_trigger, NULL },
	{ "first access to shared memory", "mappings", 1000, add_mappings, reach_a_shared_region, NULL },
	{ "first access to shared memory", "descriptors", 500, add_descriptors, reach_a_shared_region, NULL },
	{ "closing a region", "idle endpoints of its domain", 25, add_former_readers, close_a_region, NULL },
	{ "closing a region that was read", "idle endpoints of its domain", 25, add_former_readers, close_that_region, read_a_new_region },
	{ "a send to a full peer, and cancelling it", "peers that take nothing", 25, fill_peers, send_and_cancel, NULL },
	{ "replacing an address, and a message", "addresses", 3000, add_addresses, replace_an_address_and_send, NULL },
	{ "replacing an address", "copies of it", 3000, add_copies, replace_a_copy, NULL },
	{ "losing a peer", "receives from another", 30000, post_directed_receives, lose_that_peer, meet_a_peer },
	{ "closing an endpoint", "messages in its shared context", 30000, leave_messages_in_shared_context, close_that_sharer, add_a_sharer },
	{ "opening and closing a connected endpoint", "others", 1000, add_connected_endpoints, open_and_close_connected, NULL },
	{ "opening and closing a connected endpoint", "unread events", 3000, leave_events, open_and_close_connected, NULL },
	{ "an empty read of events", "passive endpoints", 25, add_passive_endpoints, read_no_event, NULL },
	{ "reading a counter", "idle endpoints on it", 25, add_counted_endpoints, read_the_counter, NULL },
	{ "an empty poll of a poll set", "idle queues in it", 25, fill_poll_set, poll_the_set, NULL },
	{ "a count, and waiting on a wait set", "idle counters in it", 1000, fill_wait_set, count_and_wait, NULL },
	{ "getting ready to sleep", "idle endpoints on the queue", 25, add_idle_endpoints, get_ready_to_sleep, NULL },
}, *current;

/* Returns the seconds of one step. */
static double time_round(double seconds)
{
	double end = now() + seconds, time = -cpu_time();
	long steps = 0;

	do {
		if (current->before_each) {
			time += cpu_time();
			current->before_each();
			time -= cpu_time();
		}
		for (int i = current->before_each ? 1 : 16; i; i--, steps++)
			current->run();
	} while (now() < end);
	return (time + cpu_time()) / (double)steps;
}

static void measure(void)
{
	struct fi_info *hints = bench_hints(FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_TRIGGER);
	struct fi_cq_attr queue = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	double best = 0, seconds = seconds_wanted() / ROUNDS;

	hints->domain_attr->mr_mode &= ~(FI_MR_LOCAL | FI_MR_VIRT_ADDR);
	open_domain(hints, NULL);
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	CHECK(fi_cq_open(domain, &queue, &cq, NULL));
	window = allocate(true);
	local = allocate(false);
	open_end(receiver, cq);
	open_end(sender, cq);
	one_message();
	current->prepare();
	for (int round = 0; round < ROUNDS; round++) {
		double time = time_round(seconds) * 1e9;

		best = !round || time < best ? time : best;
	}
	printf(" %.0f |", best);
	fflush(stdout);
	/* An exit would wait for the peers that take nothing. */
	_exit(0);
}

int main(int argc, char **argv)
{
	bool quick = argc > 1 && !strcmp(argv[1], "--quick");
	const char *wanted = argc > 1 + quick ? argv[1 + quick] : "";
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	puts("| step | beside | so many | ns | ten times as many |\n|---|---|---|---|---|");
	for (current = cases; current < cases + sizeof(cases) / sizeof(*cases); current++) {
		size_t most = quick ? QUICK_CROWD : 10 * current->usual;

		if (!strstr(current->step, wanted) && !strstr(current->bystanders, wanted))
			continue;
		crowd = quick ? QUICK_CROWD : current->usual;
		printf("| %s | %s | %zu |", current->step, current->bystanders, crowd);
		fflush(stdout);
		for (; crowd <= most; crowd *= 10) {
			if (bench_run(1, 120, measure))
				return 1;
		}
		putchar('\n');
	}
	return 0;
}
