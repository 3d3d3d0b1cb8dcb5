/*
 * A receiver and its senders, all in one process, so that a test decides what happens first. They
 * reach each other over the link under test. On self the first sender is the receiver itself, and
 * any others use tcp.
 *
 *	RIG_TEST(msg, arrives, .senders = 1)
 *	{
 *		struct msg *sent = SEND(.size = 8, .tag = 1);
 *
 *		msg_expect(RECEIVE(.size = 8, .tag = 1), sent);
 *	}
 *
 * Ownership: the group owns every struct msg until the test ends.
 */
#pragma once

#include "rig.h"

#define GROUP_MAX 6
#define SIZE_CLASSES 7
#define MSG_PIECES 4
/* What a receive's buffer holds at first, and for MSG_GUARD bytes past its end. */
#define MSG_BLANK 0xee
#define MSG_GUARD 16
/* A rendezvous on every link. On rc the first is streamed, and the second is read by the NIC. */
#define MSG_STREAMED ((size_t)(group.link == RIG_TCP || group.link == RIG_SELF ? 270001 : 70001))
#define MSG_PINNED ((size_t)300007)
/* For wildcards: group_flush() uses the one tag bit that this leaves out. */
#define ANY_TAG (UINT64_MAX >> 1)

struct sender {
	struct rig_ep *ep;
	struct rig_remote to; /* the receiver and its window */
	fi_addr_t addr;	      /* in the receiver's AV */
};

struct group {
	enum rig_link link;
	bool single_copy;
	size_t eager_max, rndv_min; /* between them, only a lone message goes whole */
	size_t sizes[SIZE_CLASSES]; /* on both sides of each line between protocols */
	struct rig_ep *receiver;
	struct sender sender[GROUP_MAX];
	int senders;
	char err_data[256]; /* of the latest error */
	size_t err_data_size;
	struct msg *msgs;
};

extern struct group group;

enum msg_call {
	CALL_MSG, /* the only one that takes flags */
	CALL_PLAIN,
	CALL_VECTOR,
	CALL_MSG_VECTOR,
	CALL_DATA,
	CALL_INJECT,
	CALL_INJECT_DATA,
	MSG_CALLS,
};

struct msg_entry {
	struct fi_cq_err_entry cq;
	fi_addr_t source;
};

/* A send or a receive, and its context. Any other operation may use one for a context too. */
struct msg {
	struct fi_context2 context;
	enum msg_call call;
	int sender;		   /* of a send */
	const struct sender *from; /* of a receive; NULL is any */
	size_t size;
	uint64_t tag, ignore, flags, data;
	char *bytes; /* NULL: a new buffer, with random bytes for a send and blank for a receive */
	bool untagged;
	bool registered;
	bool ended; /* a further entry fails the test */

	bool owns_bytes;
	struct msg_entry *entry;
	size_t entries;
	struct iovec piece[MSG_PIECES];
	struct fid_mr *mr;
	struct msg *next;
};

/* The rig calls these around the body. It adds the caps of messages, RMA and atomics to the options. */
void group_open(const struct rig *rig);
void group_close(void);

/* Drives every endpoint once, and files each entry under its context. */
void group_poll(void);
/* Returns once the receiver has met all that this sender has sent, and its answers are back. */
void group_flush(int sender);
/* Counters of the first sender, and of the receiver. */
uint64_t sender_count(const char *name);
uint64_t receiver_count(const char *name);

/* 100,000. Slow runs have fewer, but still more than any link's queues and credits hold. */
static inline size_t group_many(void)
{
#ifdef __SANITIZE_THREAD__
	return 10000;
#else
	return rig_on_verbs(group.link) ? 10000 : 100000;
#endif
}

/* Binds a new counter, which the group closes. */
struct fid_cntr *group_counter(struct rig_ep *ep, uint64_t flags);

/* Makes a call that must be accepted, as often as it says -FI_EAGAIN. */
#define group_post(call)                                                               \
	do {                                                                           \
		ssize_t group_status;                                                  \
		rig_sync();                                                            \
		rig_wait_for("room for " #call, (group_status = (call)) == -FI_EAGAIN) \
			group_poll();                                                  \
		rig_equal_at(__FILE__, __LINE__, #call, group_status, 0);              \
	} while (0)

/* Neither of these two posts anything. */
struct msg *msg_new_source(struct msg spec);
struct msg *msg_new_blank(struct msg spec);
struct msg *msg_send(struct msg spec);
struct msg *msg_receive(struct msg spec);
/* Posts again, with the same context and these flags, a peek that has claimed a message. */
void msg_claim(struct msg *peek, uint64_t flags);

#define SEND(...) RIG_HERE(msg_send((struct msg){ __VA_ARGS__ }))
#define RECEIVE(...) RIG_HERE(msg_receive((struct msg){ __VA_ARGS__ }))

/* Writes random bytes at that offset of the receiver's window, or reads from there. */
struct msg *group_write(size_t offset, size_t size, uint64_t flags);
struct msg *group_read(size_t offset, size_t size);
/* Its bytes get the word's old value. */
struct msg *group_fetch_add(size_t offset, uint64_t addend);

void msg_await_entries(const struct msg *msg, size_t count);
struct msg_entry msg_await_outcome(struct msg *msg, int err);
void msg_check_received(struct msg *receive, const struct msg *sent);
void msg_check_found(struct msg *peek, const struct msg *sent);
/* The flags of the entry that receives this. */
uint64_t msg_receive_flags(const struct msg *sent);

/* These wait for the operation's one entry. */
#define msg_done(msg) RIG_HERE(msg_await_outcome(msg, 0))
#define msg_failed(msg, err) RIG_HERE(msg_await_outcome(msg, err))
/* The receive must get that message, truncated if need be, and the whole entry must be right. */
#define msg_expect(receive, sent) RIG_HERE(msg_check_received(receive, sent))
/* The peek must describe that message, and leave its own buffer blank. */
#define msg_found(peek, sent) RIG_HERE(msg_check_found(peek, sent))
