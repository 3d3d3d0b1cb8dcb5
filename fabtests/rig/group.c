#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include "group.h"

#define GROUP_CAPS (FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_RMA | FI_ATOMIC | FI_FENCE)
#define FLUSH_TAG (~ANY_TAG)

struct group group;

static struct rig_ep endpoints[GROUP_MAX + 1];
static int endpoint_count;
static struct fid_cntr *counters[GROUP_MAX];
static size_t counter_count;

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
		entry.cq.err_data = group.err_data;
		entry.cq.err_data_size = sizeof(group.err_data);
		count = fi_cq_readerr(ep->cq, &entry.cq, 0);
		group.err_data_size = entry.cq.err_data_size;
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

void group_poll(void)
{
	bool any = false;

	for (int i = 0; i < endpoint_count; i++)
		while (endpoints[i].fid && poll_endpoint(&endpoints[i]))
			any = true;
	if (!any)
		sched_yield();
}

void group_flush(int sender)
{
	struct msg *receive = msg_receive((struct msg){ .tag = FLUSH_TAG, .flags = FI_COMPLETION });
	struct msg *sent = msg_send((struct msg){
		.sender = sender, .tag = FLUSH_TAG, .flags = FI_COMPLETION | FI_MATCH_COMPLETE });

	msg_await_outcome(sent, 0);
	msg_await_entries(receive, 1);
}

uint64_t sender_count(const char *name)
{
	return rig_counter(group.sender[0].ep, name);
}

uint64_t receiver_count(const char *name)
{
	return rig_counter(group.receiver, name);
}

struct fid_cntr *group_counter(struct rig_ep *ep, uint64_t flags)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr **counter = &counters[counter_count++];

	rig_true(counter_count <= RIG_COUNT(counters));
	rig_ok(fi_cntr_open(ep->domain, &attr, counter, NULL));
	rig_ok(fi_ep_bind(ep->fid, &(*counter)->fid, flags));
	return *counter;
}

static struct rig_ep *open_endpoint(const struct rig_options *options, int domain)
{
	struct rig_ep *ep = &endpoints[endpoint_count++];
	struct rig_ep_options ep_options = options->ep;

	ep_options.caps |= GROUP_CAPS;
	ep_options.cq_format = FI_CQ_FORMAT_TAGGED;
	ep_options.domain = rig_on_verbs(group.link) ? domain : 0;
	rig_ep_open(ep, &ep_options);
	return ep;
}

void group_open(const struct rig *rig)
{
	const struct rig_options *options = &rig->options;
	static const size_t eager_kib[] = {
		[RIG_SELF] = 16, [RIG_SHM] = 32, [RIG_TCP] = 64, [RIG_RC] = 32, [RIG_UD] = 8,
	};
	enum rig_link link = rig->link;
	size_t eager_max = eager_kib[link] << 10;
	size_t rndv_min = (link == RIG_TCP ? 256 << 10 : link == RIG_RC ? 64 << 10 : eager_max) + 1;

	/* MSG_STREAMED depends on it. */
	group.link = link;
	group = (struct group){
		.link = link,
		.single_copy = rig->single_copy,
		.eager_max = eager_max,
		.rndv_min = rndv_min,
		.sizes = { 0, 1, 200, eager_max, rndv_min, MSG_STREAMED, MSG_PINNED },
		.senders = options->senders,
	};
	if (link == RIG_SELF && group.senders > 1)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);

	group.receiver = open_endpoint(options, 1);
	for (int i = 0; i < group.senders; i++) {
		struct sender *sender = &group.sender[i];

		sender->ep = link == RIG_SELF && !i ? group.receiver : open_endpoint(options, 0);
		sender->to = rig_insert_ep(sender->ep, group.receiver);
		if (sender->ep == group.receiver)
			sender->addr = sender->to.addr;
		else if (options->unknown_senders)
			sender->addr = FI_ADDR_NOTAVAIL;
		else
			sender->addr = rig_insert(group.receiver, sender->ep->name);
	}
}

/* Operations may be pending, so the endpoints go before their buffers, and those before domains. */
static void close_all(void)
{
	for (int i = endpoint_count - 1; i >= 0; i--)
		rig_close(endpoints[i].fid);
	for (size_t i = 0; i < counter_count; i++)
		close_fid(counters[i]);
	while (group.msgs) {
		struct msg *msg = group.msgs;

		group.msgs = msg->next;
		if (msg->mr)
			close_fid(msg->mr);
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

void group_close(void)
{
	/* This shows up any entry too many, and that the first sender took the link under test. */
	if (group.receiver->fid) {
		RIG_HERE(group_flush(0));
		rig_equal(sender_count(rig_peers_counter(group.link)) > 0, true);
	}
	close_all();
}
