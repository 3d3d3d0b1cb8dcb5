/*
 * The rc link: a reliable queue pair for each peer, all on one completion queue and one shared
 * receive queue.
 *
 * Every request in a send queue has a work record. The records are one pool, and the completion
 * queue has room for all of them and all receives, so it cannot overrun. A message is kept until
 * the peer's NIC has it, so that a mended connection can send it again.
 */
#pragma once

#include "link/core/link_impl.h"
#include "link/verbs/cq.h"
#include "link/verbs/qp.h"
#include "link/verbs/thread_domain.h"

enum {
	RC_MAX_PAYLOAD = 8 << 10,
	RC_BUFFER_SIZE = RC_MAX_PAYLOAD + 192,
	RC_SMALL_SIZE = 128,
	RC_SEND_DEPTH = 128,
	RC_WINDOW_MAX = 64,
	/* Send slots and records kept back for credits, markers and farewells. */
	RC_RESERVE = 8,
	RC_DEPTH = RC_SEND_DEPTH - RC_RESERVE,
	RC_POLL_BATCH = 16,
	RC_IDLE_QPS_MAX = 16,
	RC_WR_BATCH_MAX = 16,
	RC_WR_BATCH_INLINE = 256,
};

enum rc_message_kind {
	RC_DATA, /* the only kind that is numbered, and needs a credit */
	RC_CREDIT,
	RC_FIN,
};

struct rc_header {
	uint32_t received; /* data messages, which returns their credits */
	uint32_t kind;
};

_Static_assert(sizeof(struct rc_header) + WEFT_HDR_MAX + RC_MAX_PAYLOAD <= RC_BUFFER_SIZE,
	       "the largest message fits a buffer");

struct rc_address {
	struct weft_qp_address qp;
	uint64_t page_iova; /* of its open page */
	uint32_t page_rkey;
	uint32_t received;
	uint32_t window; /* data messages that it takes without returning credits */
	uint32_t max_offload;
	uint32_t
		resume_psn; /* after an eviction: the first packet that it has not executed; or 0 */
	uint32_t unused;
};

_Static_assert(sizeof(struct rc_address) == 64, "addresses are on the wire");

/* Marks a packet number as a horizon. */
#define RC_PSN_VALID (UINT32_C(1) << 31)

enum rc_desc_kind {
	RC_DESC_CONTROL, /* nothing depends on its fate */
	RC_DESC_MESSAGE,
	RC_DESC_READ,
	RC_DESC_MODIFY, /* a write or an atomic */
	RC_DESC_MARKER,
};

/* A free one has small for its data, and no destination. */
struct rc_desc {
	struct rc_desc *next;
	struct rc_conn *conn; /* NULL while it is not posted */
	void *cookie;
	char *data;	   /* small, or a buffer of its own */
	void *destination; /* where data goes when it is done, or NULL */
	uint64_t canary;   /* ends the data of a read or atomic until the answer replaces it */
	uint64_t
		id; /* its index, under a count of uses that tells a completion for an earlier one */
	uint32_t length;
	uint32_t sequence; /* of a message */
	uint32_t psn;	   /* the number of its first, in the low 24 bits */
	enum rc_desc_kind kind;
	unsigned int flags;

	_Alignas(64) char small[RC_SMALL_SIZE];
};

struct rc_fifo {
	struct rc_desc *first, *last;
};

/* A message that waits for a mend, with room for its header. */
struct rc_saved_msg {
	struct rc_saved_msg *next;
	uint32_t sequence, length;
	unsigned int flags;
	char data[];
};

/* What soft_roce.c knows of a send queue. The last two are ids of records. */
struct rc_rxe {
	const void *waiter; /* the cookie of an offload that waits for the queue to empty */
	uint64_t last_atomic, last_fenced;
};

enum rc_state {
	RC_NO_QP,
	RC_PREPARED,
	RC_JOINED,
	RC_STARTED,
	RC_DRAINING,
};

enum rc_event {
	RC_EVENT_FAILED = 1 << 0,
	RC_EVENT_LAST_RECEIVE = 1 << 1,
};

struct rc_drain {
	bool failure_seen;
	bool suspect; /* it was joined, and never started */
	bool refused; /* the peer's NIC has executed none of the requests that are left */
	bool evicted;
	uint32_t resume_psn; /* the peer's, or 0 */
	bool marker_posted, marker_back, marker_refused;
	bool confirmed;	 /* the device had said all that it will when the sweeps began */
	uint32_t sweeps; /* passes since the end came in sight */
	uint64_t deadline;
};

struct rc_conn {
	struct weft_conn conn;
	struct rc_link *link;
	struct ibv_qp *qp;
	enum rc_state state;

	struct rc_fifo posted;
	uint32_t in_flight, unsignalled;
	uint32_t depth;	   /* how many may be in flight; 0 while each must ask for room */
	uint32_t psn;	   /* the number of the next */
	uint32_t reads;	   /* in flight, of the peer's regions */
	bool needs_signal; /* an unsignalled request holds a cookie */

	/* Data messages; the counts run free and outlive the queue pair. */
	uint32_t sent, credited, window;
	uint32_t received, reported;

	uint64_t page_iova;
	uint32_t page_rkey;
	struct weft_list node, deferred_node;

	struct rc_connector *connector; /* while a thread connects the queue pair */
	uint64_t oldest_seen;		/* the id of the first request at the last eviction, or 0 */
	struct rc_rxe rxe;

	/* For probing. */
	uint32_t mtu;	     /* in bytes */
	uint32_t idle_round; /* the last one in which it was probed */
	enum weft_probe_result passage;

	/* For the end of a queue pair. */
	bool peer_closed;
	uint32_t first_rq_psn, resume_psn; /* of the peer's packets */
	struct weft_qp_address address;
	struct weft_qp_handler handler;
	atomic_uint events;
	struct rc_saved_msg
		*unacked; /* in order: those that the peer may not have, and not posted */
	struct rc_drain drain;
};

/* A queue pair that was reset, and rests until no packet for its last life can come. */
struct rc_idle_qp {
	struct ibv_qp *qp;
	uint64_t timewait_end;
};

/* A round visits every connection, a slice at a time. A census has it probe the idle ones too. */
struct rc_keepalive {
	bool wanted; /* something was sent or awaited since the last one began */
	uint32_t left;
	uint32_t idle_round;
	uint64_t next_slice, next_idle_round;
};

/* Requests to one peer that wait for a doorbell. None is left when a pass has ended. */
struct rc_wr_batch {
	uint32_t count;
	struct rc_conn *conn;
	struct ibv_send_wr wrs[RC_WR_BATCH_MAX];
	struct ibv_sge sges[RC_WR_BATCH_MAX];
	char inlined[RC_WR_BATCH_MAX][RC_WR_BATCH_INLINE];
};

struct rc_link {
	struct weft_link link;
	struct weft_nic *nic;
	struct weft_thread_domain domain;
	struct weft_verbs_cq cq;
	struct ibv_srq *srq;

	/* One pinned slab: the records, the send buffers, then the receive buffers. */
	struct weft_pin pin;
	struct rc_desc *descs, *free_descs;
	void *free_buffers;
	char *receive_buffers;
	uint32_t desc_count, free_desc_count;
	uint32_t buffer_count, free_buffer_count; /* as many again receive */
	uint32_t low_descs, low_buffers; /* with this few free, they go out one at a time */
	uint32_t signal_all_descs;	 /* with fewer free, every request is signalled */
	uint32_t max_inline, window;
	uint64_t canary; /* the last one used; it starts at random */

	struct weft_map by_qpn;
	struct weft_list conns;
	uint32_t conn_count;
	struct weft_list
		deferred; /* connections that may owe credits, a signal or a replay, or are draining */
	unsigned int passes;
	bool was_empty; /* this pass reached the end of the completion queue */
	atomic_bool has_events;
	bool replaying; /* a mend has messages left to send */
	bool starved;	/* a request has found a pool empty since the last eviction */
	uint64_t next_eviction;
	struct rc_keepalive keepalive;

	uint32_t idle_qp_count;
	struct rc_idle_qp idle_qps[RC_IDLE_QPS_MAX];
	struct rc_wr_batch batch;
	struct weft_link_ops rxe_ops;
};

static inline struct rc_conn *rc_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct rc_conn, conn);
}

static inline void rc_fifo_push(struct rc_fifo *fifo, struct rc_desc *desc)
{
	desc->next = NULL;
	if (fifo->first)
		fifo->last->next = desc;
	else
		fifo->first = desc;
	fifo->last = desc;
}

/* NULL if the data is too short for one. */
static inline void *rc_canary_place(const struct rc_desc *desc)
{
	size_t size = sizeof(desc->canary);

	return desc->length >= size ? desc->data + desc->length - size : NULL;
}

static inline void rc_desc_put(struct rc_link *link, struct rc_desc *desc)
{
	if (unlikely(desc->data != desc->small)) {
		*(void **)desc->data = link->free_buffers;
		link->free_buffers = desc->data;
		link->free_buffer_count++;
		desc->data = desc->small;
	}
	desc->destination = NULL;
	desc->next = link->free_descs;
	link->free_descs = desc;
	link->free_desc_count++;
}

static inline bool rc_awaits_completion(const struct rc_conn *conn)
{
	return conn->in_flight > conn->unsignalled;
}

static inline bool rc_pools_high(const struct rc_link *link, bool buffered)
{
	return link->free_desc_count > link->low_descs &&
	       (!buffered || link->free_buffer_count > link->low_buffers);
}

static inline void rc_want_flush(struct rc_link *link)
{
	link->link.set->flushing |= WEFT_LINK_BIT(WEFT_LINK_RC);
}

static inline void rc_defer(struct rc_conn *conn)
{
	rc_want_flush(conn->link);
	if (!weft_list_linked(&conn->deferred_node))
		weft_list_add_tail(&conn->link->deferred, &conn->deferred_node);
}

/* A receive's wr_id is its buffer's index with this bit; a send's is its record's id. */
#define RC_RECEIVE_ID (UINT64_C(1) << 31)

/* send.c */
bool weft_rc_send(struct weft_conn *base, const struct weft_message *message);
bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload);
void weft_rc_settle(struct weft_conn *base);
/* These four are signalled, and give false when there is no room. */
bool weft_rc_resend(struct rc_conn *conn, const struct rc_saved_msg *saved);
/* Its cookie comes back with a small read that follows it. */
bool weft_rc_post_flushed_read(struct rc_conn *conn, const struct weft_offload *offload);
bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind);
bool weft_rc_post_nop(struct rc_conn *conn, enum rc_desc_kind kind);
/* A write and a read of the path's MTU. Posts nothing if there is no room. */
void weft_rc_post_full_packets(struct rc_conn *conn);

/* chain.c */
/* Posts one or two linked requests, now or with others. A patient one may wait for the next poll. */
void weft_rc_wr_batch(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy);
unsigned int weft_rc_push(struct weft_link *base);
WEFT_COLD void weft_rc_post_failed(struct rc_conn *conn);

static inline void rc_post_now(struct rc_conn *conn, struct ibv_send_wr *wrs)
{
	struct ibv_send_wr *bad;

	if (unlikely(ibv_post_send(conn->qp, wrs, &bad)))
		weft_rc_post_failed(conn);
}

/* pool.c */
void weft_rc_size_pools(struct rc_link *link, uint32_t descs, uint32_t buffers);
/* For requests that the connection's depth or a scarce pool does not admit at once. */
bool weft_rc_find_room(struct rc_conn *conn, uint32_t wrs, bool buffered);
/* Breaks the queue pairs that keep an empty pool from the others, if it is time for that. */
void weft_rc_evict(struct rc_link *link);
void weft_rc_plan_eviction(struct rc_link *link, uint64_t now);
/* For a queue pair that has drained: what its peer is to be told in the mend. */
uint32_t weft_rc_resume_psn(const struct rc_conn *conn);
/* Whether the peer's horizon lies in that request, which has just left the queue. */
bool weft_rc_has_resume_psn(const struct rc_conn *conn, const struct rc_desc *desc);

/* replay.c */
void weft_rc_save_msg(struct rc_conn *conn, const struct rc_desc *desc);
/* Drops the messages that did arrive. False unless the rest start where the peer's count ends. */
bool weft_rc_ack_saved(struct rc_conn *conn, uint32_t received);
void weft_rc_drop_unacked(struct rc_conn *conn);
/* Sends as many as there is room for. The connection has a chore while any are left. */
void weft_rc_replay(struct rc_conn *conn);
void weft_rc_replay_all(struct rc_link *link);

/* soft_roce.c */
bool weft_rc_rxe_send(struct weft_conn *base, const struct weft_message *message);
bool weft_rc_rxe_offload(struct weft_conn *base, const struct weft_offload *offload);
/* At the end of a pass, by when the request that waited has had its turn. False if it is too soon. */
bool weft_rc_rxe_end_wait(struct rc_conn *conn);

/* link.c */
/* The calls of a connection that has joined, which depend on the device. */
const struct weft_link_ops *weft_rc_conn_ops(struct rc_link *link);
/* Ends every connection. */
void weft_rc_fail_all(struct rc_link *link, const char *cause);

/* probe.c */
void weft_rc_tick(struct weft_link *base);
void weft_rc_keepalive_arm(struct rc_link *link);
/* How long a queue pair may retry, for a cut to be noticed within the hub's patience. */
uint64_t weft_rc_retry_time(const struct rc_link *link);
enum weft_probe_result weft_rc_check(struct weft_conn *base);
/* One of the check's requests has succeeded. */
void weft_rc_note_passage(struct rc_conn *conn);

/* poll.c */
unsigned int weft_rc_progress(struct weft_link *base);
unsigned int weft_rc_flush(struct weft_link *base);
void weft_rc_arm(struct weft_link *base, bool urgent_only);
int weft_rc_post_receives(struct rc_link *link, const uint32_t *indices, size_t count);
/* Takes the oldest request out of the send queue, as one that failed. */
void weft_rc_retire_failed(struct rc_conn *conn);

/* conn.c */
int weft_rc_create(struct weft_link *base, struct weft_conn **created);
int weft_rc_prepare(struct weft_conn *base, void *address, const void *offered);
int weft_rc_join(struct weft_conn *base, const void *address);
int weft_rc_start(struct weft_conn *base, int *fd);
bool weft_rc_drained(struct weft_conn *base);
void weft_rc_send_fin(struct weft_conn *base);
void weft_rc_destroy(struct weft_conn *base);

/* connector.c */
/* Gives -FI_EAGAIN while a thread is at it, and is then called again with the same address. */
int weft_rc_connect(struct rc_conn *conn, const struct weft_qp_address *to);
/* True once no thread has the queue pair. */
bool weft_rc_stop_connecting(struct rc_conn *conn);

/* pair.c */
int weft_rc_take_qp(struct rc_conn *conn);
bool weft_rc_quiesce(struct weft_conn *base);
void weft_rc_break(struct rc_conn *conn, const char *cause);
void weft_rc_take_events(struct rc_link *link);
/* One step of draining; true once the connection has no queue pair. */
bool weft_rc_drain(struct rc_conn *conn, bool queue_empty);
/* Destroys the spares that nobody has wanted by then: with WEFT_NEVER, all. */
void weft_rc_expire_idle_qps(struct rc_link *link, uint64_t now);
