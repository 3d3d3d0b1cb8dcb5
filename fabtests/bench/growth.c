/*
 * What one step costs beside many bystanders, and beside ten times as many. All endpoints are in
 * this process.
 *
 *   growth [PART-OF-A-NAME]
 *
 * Prints a Markdown table of nanoseconds, each the best of several rounds.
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
static size_t crowd;
static uint64_t turn;

static void open_end(struct end *end, struct fid_cq *queue)
{
	char name[256];
	size_t length = sizeof(name);

	end->cq = queue ?: open_cq(FI_CQ_FORMAT_TAGGED, 0);
	end->ep = open_endpoint(info, &av->fid, end->cq, NULL);
	CHECK(fi_getname(&end->ep->fid, name, &length));
	end->address = insert(name);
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

static const struct growth {
	const char *step, *bystanders;
	size_t usual;
	void (*prepare)(void), (*run)(void);
} cases[] = {
	{ "a message", "unexpected messages", 3000, leave_messages, one_message },
	{ "a message", "posted receives", 1000, post_receives, one_message },
	{ "any tag from one sender", "messages of another", 3000, leave_messages, any_tag_of_one_sender },
	{ "a message", "peers that take nothing", 25, fill_peers, one_message_seen },
	{ "an empty poll", "idle endpoints on the queue", 25, add_idle_endpoints, progress },
	{ "a message", "idle endpoints on the queue", 25, add_idle_endpoints, one_message },
	{ "cancelling a receive", "posted receives", 2000, post_receives, cancel_a_receive },
	{ "cancelling a send", "unmatched sends", 2000, post_large_sends, cancel_a_send },
	{ "firing a trigger", "counters with triggers", 1000, add_counters_with_triggers, fire_a_trigger },
	{ "cancelling a trigger", "triggers of its counter", 1000, add_triggers, replace_a_trigger },
	{ "first access to shared memory", "mappings", 1000, add_mappings, reach_a_shared_region },
	{ "first access to shared memory", "descriptors", 500, add_descriptors, reach_a_shared_region },
	{ "closing a region", "idle endpoints of its domain", 25, add_former_readers, close_a_region },
}, *current;

static void measure(void)
{
	struct fi_info *hints = bench_hints(FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_TRIGGER);
	double best = 0, seconds = seconds_wanted() / ROUNDS;

	hints->domain_attr->mr_mode &= ~(FI_MR_LOCAL | FI_MR_VIRT_ADDR);
	open_domain(hints, NULL);
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	cq = open_cq(FI_CQ_FORMAT_TAGGED, 0);
	window = allocate(true);
	local = allocate(false);
	open_end(receiver, cq);
	open_end(sender, cq);
	one_message();
	current->prepare();
	for (int round = 0; round < ROUNDS; round++) {
		double start = now(), time;
		long steps = 0;

		do {
			for (int i = 0; i < 16; i++, steps++)
				current->run();
		} while ((time = now() - start) < seconds);
		time = time * 1e9 / (double)steps;
		best = !round || time < best ? time : best;
	}
	printf(" %.0f |", best);
	fflush(stdout);
	/* An exit would wait for the peers that take nothing. */
	_exit(0);
}

int main(int argc, char **argv)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	puts("| step | beside | so many | ns | ten times as many |\n|---|---|---|---|---|");
	for (current = cases; current < cases + sizeof(cases) / sizeof(*cases); current++) {
		if (argc > 1 && !strstr(current->step, argv[1]) &&
		    !strstr(current->bystanders, argv[1]))
			continue;
		printf("| %s | %s | %zu |", current->step, current->bystanders, current->usual);
		fflush(stdout);
		for (crowd = current->usual; crowd <= 10 * current->usual; crowd *= 10) {
			if (bench_run(1, 60, measure))
				return 1;
		}
		putchar('\n');
	}
	return 0;
}
