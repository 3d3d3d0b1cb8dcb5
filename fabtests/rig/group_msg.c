/* Posting the operations of a group, and checking their entries. */
#include <string.h>
#include "group.h"

static struct msg *adopt(const struct msg *spec)
{
	struct msg *msg = rig_alloc(sizeof(*msg));

	*msg = *spec;
	msg->owns_bytes = !msg->bytes;
	if (msg->owns_bytes)
		msg->bytes = rig_alloc(msg->size + MSG_GUARD);
	msg->next = group.msgs;
	group.msgs = msg;
	return msg;
}

struct msg *msg_new_source(struct msg spec)
{
	static uint64_t seed;
	struct msg *msg = adopt(&spec);

	if (msg->owns_bytes)
		rig_fill(msg->bytes, msg->size, rig_random(&seed));
	return msg;
}

struct msg *msg_new_blank(struct msg spec)
{
	struct msg *msg = adopt(&spec);

	if (msg->owns_bytes)
		memset(msg->bytes, MSG_BLANK, msg->size + MSG_GUARD);
	return msg;
}

static bool is_vector(const struct msg *msg)
{
	return msg->call == CALL_VECTOR || msg->call == CALL_MSG_VECTOR;
}

/* Uneven pieces, one of them empty, each in an allocation of its own. */
static void split(struct msg *msg)
{
	const size_t ends[MSG_PIECES] = { msg->size / 7, msg->size / 7, msg->size / 2, msg->size };
	size_t at = 0;

	for (size_t i = 0; i < MSG_PIECES; at = ends[i++]) {
		msg->piece[i] = (struct iovec){ rig_alloc(ends[i] - at), ends[i] - at };
		memcpy(msg->piece[i].iov_base, msg->bytes + at, ends[i] - at);
	}
}

static void join(struct msg *msg)
{
	char *next = msg->bytes;

	for (size_t i = 0; i < MSG_PIECES; i++)
		next = mempcpy(next, msg->piece[i].iov_base, msg->piece[i].iov_len);
}

/* The arguments of a call, in both of their forms. */
struct arguments {
	struct iovec whole;
	void *desc[MSG_PIECES];
	struct fi_msg plain;
	struct fi_msg_tagged tagged;
};

static void prepare(struct arguments *args, struct msg *msg, struct rig_ep *ep, fi_addr_t addr)
{
	static uint64_t next_key = 1;
	const struct iovec *iov = is_vector(msg) ? msg->piece : &args->whole;
	size_t count = is_vector(msg) ? MSG_PIECES : 1;

	*args = (struct arguments){
		.whole = { msg->bytes, msg->size },
		.plain = { iov, args->desc, count, addr, msg, msg->data },
		.tagged = { iov, args->desc, count, addr, msg->tag, msg->ignore, msg, msg->data },
	};
	if (is_vector(msg) && !msg->piece[0].iov_base)
		split(msg);
	if (!msg->registered || is_vector(msg) || !msg->size)
		return;
	if (!msg->mr)
		rig_ok(fi_mr_reg(ep->domain, msg->bytes, msg->size, FI_SEND | FI_RECV, 0,
				 next_key++, 0, &msg->mr, NULL));
	args->desc[0] = fi_mr_desc(msg->mr);
}

static ssize_t send_untagged(struct fid_ep *ep, struct msg *msg, const struct fi_msg *args)
{
	switch (msg->call) {
	case CALL_PLAIN:
		return fi_send(ep, msg->bytes, msg->size, *args->desc, args->addr, msg);
	case CALL_VECTOR:
		return fi_sendv(ep, args->msg_iov, args->desc, args->iov_count, args->addr, msg);
	case CALL_DATA:
		return fi_senddata(ep, msg->bytes, msg->size, *args->desc, msg->data, args->addr,
				   msg);
	case CALL_INJECT:
		return fi_inject(ep, msg->bytes, msg->size, args->addr);
	case CALL_INJECT_DATA:
		return fi_injectdata(ep, msg->bytes, msg->size, msg->data, args->addr);
	default:
		return fi_sendmsg(ep, args, msg->flags);
	}
}

static ssize_t send_tagged(struct fid_ep *ep, struct msg *msg, const struct fi_msg_tagged *args)
{
	switch (msg->call) {
	case CALL_PLAIN:
		return fi_tsend(ep, msg->bytes, msg->size, *args->desc, args->addr, msg->tag, msg);
	case CALL_VECTOR:
		return fi_tsendv(ep, args->msg_iov, args->desc, args->iov_count, args->addr,
				 msg->tag, msg);
	case CALL_DATA:
		return fi_tsenddata(ep, msg->bytes, msg->size, *args->desc, msg->data, args->addr,
				    msg->tag, msg);
	case CALL_INJECT:
		return fi_tinject(ep, msg->bytes, msg->size, args->addr, msg->tag);
	case CALL_INJECT_DATA:
		return fi_tinjectdata(ep, msg->bytes, msg->size, msg->data, args->addr, msg->tag);
	default:
		return fi_tsendmsg(ep, args, msg->flags);
	}
}

struct msg *msg_send(struct msg spec)
{
	struct msg *msg = msg_new_source(spec);
	const struct sender *sender = &group.sender[msg->sender];
	struct fid_ep *ep = sender->ep->fid;
	struct arguments args;

	prepare(&args, msg, sender->ep, sender->to.addr);
	group_post(msg->untagged ? send_untagged(ep, msg, &args.plain) :
				   send_tagged(ep, msg, &args.tagged));
	return msg;
}

static ssize_t receive_untagged(struct fid_ep *ep, struct msg *msg, const struct fi_msg *args)
{
	if (msg->call == CALL_PLAIN)
		return fi_recv(ep, msg->bytes, msg->size, *args->desc, args->addr, msg);
	if (msg->call == CALL_VECTOR)
		return fi_recvv(ep, args->msg_iov, args->desc, args->iov_count, args->addr, msg);
	return fi_recvmsg(ep, args, msg->flags);
}

static ssize_t receive_tagged(struct fid_ep *ep, struct msg *msg, const struct fi_msg_tagged *args)
{
	if (msg->call == CALL_PLAIN)
		return fi_trecv(ep, msg->bytes, msg->size, *args->desc, args->addr, msg->tag,
				msg->ignore, msg);
	if (msg->call == CALL_VECTOR)
		return fi_trecvv(ep, args->msg_iov, args->desc, args->iov_count, args->addr,
				 msg->tag, msg->ignore, msg);
	return fi_trecvmsg(ep, args, msg->flags);
}

static void post_receive(struct msg *msg)
{
	struct fid_ep *ep = group.receiver->fid;
	struct arguments args;

	prepare(&args, msg, group.receiver, msg->from ? msg->from->addr : FI_ADDR_UNSPEC);
	group_post(msg->untagged ? receive_untagged(ep, msg, &args.plain) :
				   receive_tagged(ep, msg, &args.tagged));
}

struct msg *msg_receive(struct msg spec)
{
	struct msg *msg = msg_new_blank(spec);

	post_receive(msg);
	return msg;
}

void msg_claim(struct msg *peek, uint64_t flags)
{
	peek->flags = flags;
	peek->entries = 0;
	peek->ended = false;
	post_receive(peek);
}

struct msg *group_write(size_t offset, size_t size, uint64_t flags)
{
	const struct sender *sender = group.sender;
	struct msg *msg = msg_new_source((struct msg){ .size = size });
	struct iovec iov = { msg->bytes, size };
	struct fi_rma_iov range = { sender->to.base + offset, size, sender->to.key };
	struct fi_msg_rma args = { &iov, NULL, 1, sender->to.addr, &range, 1, msg, 0 };

	group_post(fi_writemsg(sender->ep->fid, &args, flags));
	return msg;
}

struct msg *group_read(size_t offset, size_t size)
{
	const struct sender *sender = group.sender;
	struct msg *msg = msg_new_blank((struct msg){ .size = size });

	group_post(fi_read(sender->ep->fid, msg->bytes, size, NULL, sender->to.addr,
			   sender->to.base + offset, sender->to.key, msg));
	return msg;
}

struct msg *group_fetch_add(size_t offset, uint64_t addend)
{
	const struct sender *sender = group.sender;
	struct msg *msg = msg_new_blank((struct msg){ .size = sizeof(addend), .data = addend });

	group_post(fi_fetch_atomic(sender->ep->fid, &msg->data, 1, NULL, msg->bytes, NULL,
				   sender->to.addr, sender->to.base + offset, sender->to.key,
				   FI_UINT64, FI_SUM, msg));
	return msg;
}

void msg_await_entries(const struct msg *msg, size_t count)
{
	rig_wait_for("an operation's entry", msg->entries < count)
		group_poll();
}

struct msg_entry msg_await_outcome(struct msg *msg, int err)
{
	msg_await_entries(msg, 1);
	msg->ended = true;
	rig_equal(msg->entries, 1);
	rig_check(msg->entry->cq.err == err, "the operation ended with \"%s\", not \"%s\"",
		  fi_strerror(msg->entry->cq.err), fi_strerror(err));
	return *msg->entry;
}

uint64_t msg_receive_flags(const struct msg *sent)
{
	bool has_data = sent->call == CALL_DATA || sent->call == CALL_INJECT_DATA ||
			sent->flags & FI_REMOTE_CQ_DATA;

	return FI_RECV | (sent->untagged ? FI_MSG : FI_TAGGED) | (has_data ? FI_REMOTE_CQ_DATA : 0);
}

static void check_envelope(const struct msg_entry *entry, const struct msg *sent)
{
	rig_equal(entry->cq.flags, msg_receive_flags(sent));
	if (!sent->untagged)
		rig_equal(entry->cq.tag, sent->tag);
	if (entry->cq.flags & FI_REMOTE_CQ_DATA)
		rig_equal(entry->cq.data, sent->data);
	if (entry->cq.err)
		return;
	rig_equal(entry->source, group.receiver->info->caps & FI_SOURCE ?
					 group.sender[sent->sender].addr :
					 FI_ADDR_NOTAVAIL);
}

static void check_blank_from(struct msg *msg, size_t at)
{
	size_t size = msg->size + MSG_GUARD - at;

	if (!msg->owns_bytes)
		return;
	rig_equal((uint8_t)msg->bytes[at], MSG_BLANK);
	rig_same(msg->bytes + at + 1, msg->bytes + at, size - 1);
}

void msg_check_received(struct msg *receive, const struct msg *sent)
{
	size_t length = sent->size < receive->size ? sent->size : receive->size;
	struct msg_entry entry = msg_await_outcome(receive, length < sent->size ? FI_ETRUNC : 0);

	check_envelope(&entry, sent);
	rig_equal(entry.cq.len, length);
	rig_equal(entry.cq.olen, sent->size - length);
	if (is_vector(receive))
		join(receive);
	rig_same(receive->bytes, sent->bytes, length);
	check_blank_from(receive, length);
}

void msg_check_found(struct msg *peek, const struct msg *sent)
{
	struct msg_entry entry = msg_await_outcome(peek, 0);

	check_envelope(&entry, sent);
	rig_equal(entry.cq.len, sent->size);
	rig_check(!entry.cq.buf, "a peek's entry has a buffer");
	check_blank_from(peek, 0);
}
