/*
 * The rc link's state: a reliable queue pair for each peer, all on one completion queue. Their
 * receives come from one pool, through a shared receive queue or a queue of their own.
 *
 * Every request in a send queue has a descriptor. The descriptors are one pool, and the completion
 * queue has room for all of them and all receives, so it cannot overrun. A message is kept until
 * the peer's NIC has it, so that it can be handed back to the channel after a break.
 *
 * Locking: the worker's lock, for all of this folder.
 */
#pragma once

#include "link/core/link_impl.h"
#include "link/core/reassembly.h"
#include "link/verbs/cq.h"
#include "link/verbs/mw.h"
#include "link/verbs/path.h"
#include "link/verbs/thread_domain.h"
#include "recv_state.h"

enum {
	RC_MAX_PAYLOAD = 64 << 10,
	/* A buffer holds a fragment, and the surplus for headers. */
	RC_FRAGMENT_MAX = 16 << 10,
	RC_FRAGMENT_MIN = 4 << 10,
	RC_BUFFER_SURPLUS = 192,
	RC_SMALL_SIZE = 128, /* what a descriptor holds without a send buffer */
	RC_SEND_DEPTH = 128,
	RC_WINDOW_MAX = 128,
	/* Send slots and descriptors kept back for credits, drain markers and FINs. */
	RC_RESERVE = 8,
	RC_DEPTH = RC_SEND_DEPTH - RC_RESERVE,
	RC_IDLE_QPS_MAX = 16, /* kept for reuse, since creating a queue pair is slow */
	RC_IWARP_READS = 32,  /* in flight each way; some NICs share a pool of those among all */
	RC_WR_BATCH_MAX = 16,
	RC_WR_BATCH_INLINE = 256,
};

_Static_assert(RC_BUFFER_SURPLUS >=
		       WEFT_HDR_MAX + RC_MAX_PAYLOAD / RC_FRAGMENT_MAX * sizeof(struct rc_header),
	       "headers cost no further fragment");

/* What each side tells the other in the handshake. */
struct rc_address {
	struct weft_qp_address qp;
	uint64_t page_iova; /* of its probe page */
	uint32_t page_rkey;
	uint32_t window;      /* the first credits */
	uint32_t max_offload; /* in bytes */
	uint16_t fragment_size;
	uint16_t blames_earlier; /* 1 if its device has that quirk */
};

_Static_assert(sizeof(struct rc_address) == 56, "addresses are on the wire");

enum rc_desc_kind {
	RC_DESC_CONTROL, /* nothing depends on its result */
	RC_DESC_MESSAGE,
	RC_DESC_READ,
	RC_DESC_WRITE,
	RC_DESC_ATOMIC,
	RC_DESC_WRITE_TO_FLUSH, /* a write that is done only once a flush behind it has succeeded */
	RC_DESC_FLUSH,		/* a small read, which makes all writes before it visible */
	RC_DESC_BIND,		/* of a memory window; it sends no packet */
	RC_DESC_MARKER,		/* the last request of a queue pair that is draining */
};

/* A free one has small for its data, and no destination. */
struct rc_desc {
	struct rc_desc *next;
	struct rc_conn *conn; /* NULL while it is not posted */
	void *cookie;
	char *data;	   /* small, or a buffer of its own */
	void *destination; /* where data goes when it is done, or NULL */
	uint64_t canary;   /* see canary.h */
	uint64_t
		id; /* the wr_id: its index, under a count of uses that exposes stale completions */
	uint32_t length;
	uint32_t psn; /* of its first packet, in the low 24 bits */
	enum rc_desc_kind kind;
	enum weft_offload_status status; /* while it is held */

	_Alignas(64) char small[RC_SMALL_SIZE];
};

struct rc_fifo {
	struct rc_desc *first, *last;
};

/* A fragment that waits to be posted, with its header. */
struct rc_saved_msg {
	struct rc_saved_msg *next;
	uint32_t length;
	unsigned int flags;
	_Alignas(8) char data[];
};

/* What soft_roce.c knows of a send queue. */
struct rc_rxe {
	const void *waiter;   /* the cookie of an offload that waits for the queue to empty */
	uint64_t last_fenced; /* the id of a descriptor */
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
	bool suspect;		       /* it was joined, and never started */
	const struct rc_desc *refused; /* by the peer's NIC, and still in the queue; or NULL */
	bool was_refused;
	bool none_ran; /* of the requests that are left */
	bool has_failed_psn;
	uint32_t failed_psn; /* of the first request that failed */
	struct weft_stop stop;
	bool marker_posted, marker_back, marker_refused;
	bool confirmed;	 /* the marker and the last-WQE event had come when the sweeps began */
	uint32_t sweeps; /* passes since then, or since the deadline */
	uint64_t deadline;
};

struct rc_conn {
	struct weft_conn conn;
	struct rc_link *link;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex; /* NULL if the device has only the classic calls */
	enum rc_state state;

	struct rc_fifo posted;
	uint32_t in_flight, unsignalled;
	uint32_t depth;	   /* how many may be in flight; 0 while each must ask for room */
	uint32_t psn;	   /* of the next packet */
	uint32_t reads;	   /* in flight, of the peer's memory */
	bool needs_signal; /* an unsignalled request holds a cookie */

	/* Completed offloads whose cookies wait for a flush: a write, and all that follow it. */
	struct rc_fifo held;
	uint32_t flushes; /* in flight */
	uint32_t unflushed,
		unflushed_seen; /* writes that no flush follows yet; now, and at the last pass */

	struct rc_credits credits;
	uint32_t fragment_size; /* the smaller of the two sides' */
	struct weft_reassembly *reassembly;

	uint64_t page_iova;
	uint32_t page_rkey;
	struct weft_list node, deferred_node;

	struct rc_connector *connector; /* while a thread connects the queue pair */
	uint64_t oldest_seen;		/* the id of the first request at the last eviction, or 0 */
	struct rc_rxe rxe;
	struct weft_list windows; /* those that are bound */

	/* On iWARP. */
	struct rc_cm_id *cm_id; /* while it has a queue pair */
	struct rc_sinks *sinks; /* from its first read on */

	/* For probes and keepalives. */
	uint64_t stalled_id; /* the first request at the last round of keepalives, or 0 */
	uint32_t stalled_rounds;
	uint32_t mtu;	     /* in bytes */
	uint32_t idle_round; /* the last one in which it was sent a keepalive */
	enum weft_probe_result probe_result;

	/* For the end of a queue pair. */
	bool peer_closed;
	struct weft_qp_address address;
	struct weft_qp_handler handler;
	atomic_uint events;
	struct rc_saved_msg *backlog; /* in order */
	struct rc_drain drain;
};

/* A queue pair that was reset, and is reused once no packet of its last connection can come. */
struct rc_idle_qp {
	struct ibv_qp *qp;
	struct ibv_qp_ex *qp_ex;
	uint64_t timewait_end;
};

/* A round goes over every connection, a slice at a time. An idle round includes the idle ones. */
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
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wrs, struct ibv_send_wr **bad);
	struct rc_link_rx rx;

	/* One pinned slab: the descriptors, then the send buffers. */
	struct weft_pin pin;
	struct rc_desc *descs, *free_descs;
	void *free_buffers;
	uint32_t desc_count, free_desc_count;
	uint32_t buffer_size; /* of receives too */
	uint32_t buffer_count, free_buffer_count;
	uint32_t low_descs, low_buffers; /* with this few free, they go out one at a time */
	uint32_t signal_all_descs;	 /* with fewer free, every request is signalled */
	uint32_t max_inline;
	bool is_rxe;	 /* the device is Soft-RoCE */
	uint64_t canary; /* the last one used; it starts at random */

	struct weft_mw_pool windows;
	struct weft_map by_qpn;
	struct weft_list conns;
	uint32_t conn_count;
	/* Connections that may owe credits, a signal, a flush or a backlog, or are draining. */
	struct weft_list deferred;
	unsigned int passes;
	bool was_empty; /* this pass reached the end of the completion queue */
	atomic_bool has_events;
	int passes_with_events;
	bool has_backlogs; /* a connection has fragments left to send */
	bool starved;	   /* a request has found a pool empty since the last eviction */
	uint64_t next_eviction;
	struct rc_keepalive keepalive;

	struct rc_cm *cm;   /* NULL unless the device is iWARP */
	uint64_t lease_end; /* see iwarp/rma.c */

	uint32_t idle_qp_count;
	struct rc_idle_qp idle_qps[RC_IDLE_QPS_MAX];
	struct rc_wr_batch batch;
	struct weft_link_ops conn_ops; /* for connections that have joined */
};

static inline struct rc_link *rc_link_of(struct weft_link *link)
{
	return weft_container(link, struct rc_link, link);
}

static inline struct rc_conn *rc_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct rc_conn, conn);
}

static inline bool rc_is_iwarp(const struct rc_link *link)
{
	return link->cm;
}

/* On iWARP a read may follow each request. */
static inline uint32_t rc_wrs_per_desc(const struct rc_link *link)
{
	return weft_nic_is_iwarp(link->nic) ? 2 : 1;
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

static inline void rc_want_flush(struct rc_link *link)
{
	link->link.set->flushing |= link->link.bit;
}

/* The connection has work for the end of a pass. */
static inline void rc_defer(struct rc_conn *conn)
{
	rc_want_flush(conn->link);
	if (!weft_list_linked(&conn->deferred_node))
		weft_list_add_tail(&conn->link->deferred, &conn->deferred_node);
}
