#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include "party.h"

#define PARTY_CAPS (FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_RMA | FI_ATOMIC | FI_FENCE)
#define SETTLE_TAG (~ANY_TAG)

struct party party;

static struct rig_ep endpoints[PARTY_MAX + 1];
static int endpoint_count;
static struct fid_cntr *counters[PARTY_MAX];
static size_t counter_count;

struct plan {
	const struct party_options *options;
	void (*body)(void);
};

static void file_entry(const struct msg_entry *entry)
{
	struct msg *msg = entry->cq.op_context;

	rig_check(msg, "an entry has no context; its error is %d", entry->cq.err);
	rig_check(!msg->ended, "an operation of %zu bytes got an entry after its last", msg->size);
	msg->entry = reallocarray(msg->entry, msg->entries + 1, sizeof(*entry));
	rig_check(msg->entry, "no memory for an entry");
	msg->entry[msg->entries++] = *entry;
}

static bool poll_endpoint(struct rig_ep *ep)
{
	struct msg_entry entry = { 0 };
	ssize_t count = fi_cq_readfrom(ep->cq, &entry.cq, 1, &entry.source);
	char text[256];

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		entry.cq.err_data = party.err_data;
		entry.cq.err_data_size = sizeof(party.err_data);
		count = fi_cq_readerr(ep->cq, &entry.cq, 0);
		party.err_data_size = entry.cq.err_data_size;
		rig_check(entry.cq.err > 0, "an error entry holds %d", entry.cq.err);
		rig_check_explained(entry.cq.err,
				    fi_cq_strerror(ep->cq, entry.cq.prov_errno, entry.cq.err_data,
						   text, sizeof(text)));
	}
	rig_equal(count, 1);
	/* A sender's entry vouches for what the receiver's service thread has done. */
	if (!(entry.cq.flags & FI_RECV))
		rig_sync();
	file_entry(&entry);
	return true;
}

void party_poll(void)
{
	bool any = false;

	for (int i = 0; i < endpoint_count; i++)
		while (endpoints[i].fid && poll_endpoint(&endpoints[i]))
			any = true;
	if (!any)
		sched_yield();
}

void party_settle(int sender)
{
	struct msg *receive =
		msg_receive((struct msg){ .tag = SETTLE_TAG, .flags = FI_COMPLETION });
	struct msg *sent = msg_send((struct msg){
		.sender = sender, .tag = SETTLE_TAG, .flags = FI_COMPLETION | FI_MATCH_COMPLETE });

	msg_await_outcome(sent, 0);
	msg_await_entries(receive, 1);
}

uint64_t sender_count(const char *name)
{
	return rig_counter(party.sender[0].ep, name);
}

uint64_t receiver_count(const char *name)
{
	return rig_counter(party.receiver, name);
}

struct fid_cntr *party_counter(struct rig_ep *ep, uint64_t flags)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr **counter = &counters[counter_count++];

	rig_true(counter_count <= RIG_COUNT(counters));
	rig_ok(fi_cntr_open(ep->domain, &attr, counter, NULL));
	rig_ok(fi_ep_bind(ep->fid, &(*counter)->fid, flags));
	return *counter;
}

static struct rig_ep *open_endpoint(const struct party_options *options, int domain)
{
	struct rig_ep *ep = &endpoints[endpoint_count++];
	struct rig_ep_options ep_options = options->ep;

	ep_options.caps |= PARTY_CAPS;
	ep_options.cq_format = FI_CQ_FORMAT_TAGGED;
	ep_options.domain = rig_on_verbs(party.link) ? domain : 0;
	rig_ep_open(ep, &ep_options);
	return ep;
}

static void open_party(const struct party_options *options, const struct rig *rig)
{
	static const size_t eager_kib[] = {
		[RIG_SELF] = 16, [RIG_SHM] = 32, [RIG_TCP] = 64, [RIG_RC] = 8, [RIG_UD] = 8,
	};
	enum rig_link link = rig->link;
	size_t eager_max = eager_kib[link] << 10;
	size_t offer_min = (link == RIG_TCP ? 256 << 10 : eager_max) + 1;

	/* MSG_STREAMED depends on it. */
	party.link = link;
	party = (struct party){
		.link = link,
		.single_copy = rig->single_copy,
		.eager_max = eager_max,
		.offer_min = offer_min,
		.sizes = { 0, 1, 200, eager_max, offer_min, MSG_STREAMED, MSG_PINNED },
		.senders = options->senders ?: 1,
	};
	if (link == RIG_SELF && party.senders > 1)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);
	if (options->limit)
		setenv("FI_WEFT_UNEXPECTED_LIMIT", options->limit, 1);

	party.receiver = open_endpoint(options, 1);
	for (int i = 0; i < party.senders; i++) {
		struct sender *sender = &party.sender[i];

		sender->ep = link == RIG_SELF && !i ? party.receiver : open_endpoint(options, 0);
		sender->to = rig_neighbour(sender->ep, party.receiver);
		if (sender->ep == party.receiver)
			sender->addr = sender->to.addr;
		else if (options->strangers)
			sender->addr = FI_ADDR_NOTAVAIL;
		else
			sender->addr = rig_insert(party.receiver, sender->ep->name);
	}
}

/* Operations may be pending, so the endpoints go before their buffers, and those before domains. */
static void close_party(void)
{
	for (int i = endpoint_count - 1; i >= 0; i--) {
		if (endpoints[i].fid)
			rig_ok(fi_close(&endpoints[i].fid->fid));
		endpoints[i].fid = NULL;
	}
	for (size_t i = 0; i < counter_count; i++)
		rig_ok(fi_close(&counters[i]->fid));
	while (party.msgs) {
		struct msg *msg = party.msgs;

		party.msgs = msg->next;
		if (msg->mr)
			rig_ok(fi_close(&msg->mr->fid));
		if (msg->owns_bytes)
			free(msg->bytes);
		for (size_t i = 0; i < MSG_PIECES; i++)
			free(msg->piece[i].iov_base);
		free(msg->entry);
		free(msg);
	}
	for (int i = 0; i < endpoint_count; i++)
		rig_ep_close(&endpoints[i]);
}

static void run_plan(struct rig *rig)
{
	const struct plan *plan = rig->options.arg;

	open_party(plan->options, rig);
	plan->body();
	/* This shows up any entry too many, and that the first sender took the link under test. */
	if (party.receiver->fid) {
		RIG_HERE(party_settle(0));
		rig_equal(sender_count(rig_peers_counter(rig->link)) > 0, true);
	}
	close_party();
}

void party_run(const struct party_options *options, void (*body)(void))
{
	const struct plan plan = { options, body };
	const struct rig_options run = {
		.ranks = 1, .bare = true, .timeout = options->timeout, .arg = &plan
	};

	rig_run(&run, run_plan);
}
