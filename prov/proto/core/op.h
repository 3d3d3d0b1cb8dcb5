/*
 * An operation that this side has accepted, or a get: the read that fetches a matched message's
 * payload for its receive.
 *
 * Ownership: it is in one of its peer's lists until it ends.
 */
#pragma once

#include "proto/mem/pin_cache.h"
#include "proto/mem/reg.h"
#include "report.h"

struct weft_op_pins {
	/* These three go by buffer, or by piece. The two masks have a bit for each. */
	struct weft_cached_pin *cached[WEFT_IOV_MAX];
	uint8_t sought, stamped;
	uint8_t rail;			  /* of all of them */
	uint8_t pieces;			  /* in which its one buffer is pinned, or 0 */
	uint64_t stamp;			  /* 0 until a buffer has been stamped */
	struct weft_pin_request *request; /* while it waits for one */
	struct weft_rkey exposed;	  /* what the peer reads a readable source by */
	struct weft_mw *window;
	uint32_t exposed_epoch;
	struct weft_region *window_region; /* if that is over a descriptor's pin */
};

struct weft_op {
	struct weft_list node;
	struct weft_peer *peer; /* NULL while it is free */
	uint32_t id;
	uint32_t offloads; /* in flight */
	size_t sent;	   /* bytes that have been sent, offloaded or asked for */
	size_t received;
	uint64_t mark;	       /* the link's, after the last piece of its buffers; or 0 */
	uint32_t sends_before; /* the peer's sends when this left */
	struct weft_op_flags {
		uint8_t path;
		bool left : 1;	 /* whole: it is in the awaiting list */
		bool parked : 1; /* it does not count against the transmit size */
		bool get : 1;
		bool am_only : 1;		/* no other path may be tried */
		bool not_done : 1, unknown : 1; /* the worst status of its offloads */
		bool pinned : 1; /* see op_pin.h; the fields of that are valid only with this */
		bool inject_pending : 1; /* it counts among the worker's injects_pending */
		bool readable : 1;	 /* the peer may read its source directly */
		/* A neighbour may still touch its buffers. It has no path, but cannot be cancelled. */
		bool copying : 1;
		/*
		 * It has left in one piece, and holds nothing that must be freed. As a message, it has
		 * only those fields of its request that taking a reply and reporting need. On the NIC it
		 * has only what worker/small_offload.h says, its node, its peer and these flags.
		 */
		bool fast : 1;
		bool seen : 1;		     /* by a snapshot, first at seen_at */
		bool striped : 1, piece : 1; /* see stripe/piece.h */
		struct weft_msg_op_flags msg;
		struct weft_rma_op_flags rma;
	} is;

	/* These three are empty while it is free. */
	void (*done)(struct weft_op *op,
		     struct weft_error error); /* in place of the usual report */
	char *inject_copy;
	struct weft_list by_context;

	struct weft_request request;
	union {
		uint64_t small_copy[4]; /* of injected data */
		/* Where a get reads. That serves only in that epoch of the channel. */
		struct {
			struct weft_rkey remote;
			bool is_window;
			uint32_t epoch;
		};
	};
	struct weft_msg_op msg;
	struct weft_op_pins pins;
	union {
		struct {
			size_t pieces; /* that have not ended */
			struct weft_error error;
			bool finished; /* but for them */
		} whole;
		struct {
			struct weft_op *parent;
			size_t offset;
		} piece;
	};
	struct weft_stripe_op stripe;
	uint64_t seen_at;
};

/* How far an attempt to send came. */
enum weft_step {
	WEFT_STEP_DONE,
	WEFT_STEP_BLOCKED, /* an event will let it go on */
	WEFT_STEP_YIELD,   /* it has had its share of this pass */
};

/* Fragments of one transfer in a row, before other work gets a turn. */
#define WEFT_BURST 32

/* The peer's operation that waits for a reply under that id, or NULL. */
struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id);
/* Lets a cancel find it. Without memory, the worker has to list all of them again. */
void weft_op_list_context(struct weft_op *op);
/* Reports it and frees it. While it has pieces, it is only marked as finished. */
void weft_op_finish(struct weft_op *op, struct weft_error error);
/* The same with no report. */
void weft_op_free(struct weft_op *op);
/* Gives up its pins and its copy of the caller's buffers. */
void weft_op_release_buffers(struct weft_op *op);

static inline void weft_op_init(struct weft_op *op, struct weft_peer *peer)
{
	op->peer = peer;
	op->offloads = 0;
	op->sent = 0;
	op->received = 0;
	op->mark = 0;
	op->is = (struct weft_op_flags){ 0 };
}

/* It has no request yet, and goes into one of the peer's lists next. NULL without memory. */
static inline struct weft_op *weft_op_alloc(struct weft_peer *peer)
{
	struct weft_op *op =
		weft_peer_activate(peer) ? weft_pool_get(&weft_worker_of(peer)->ops) : NULL;

	if (likely(op))
		weft_op_init(op, peer);
	return op;
}

static inline void weft_op_put(struct weft_op *op, struct weft_peer *peer)
{
	weft_list_unlink(&op->node);
	op->peer = NULL;
	weft_pool_put(&weft_worker_of(peer)->ops, op);
}

/* Adds to the operations that later ones may have to stay behind. */
static inline void weft_count_started(struct weft_peer *peer, enum weft_path path,
				      enum weft_opcode opcode, int change)
{
	peer->active->unfinished += change;
	peer->active->started[path][opcode] += change;
}

/* Adds an RMA or atomic operation to its path's counter. */
static inline void weft_count_path(struct weft_peer *peer, enum weft_opcode opcode,
				   enum weft_path path)
{
	static const enum weft_stat stats[][2] = {
		[WEFT_PATH_AM] = { WEFT_STAT_rma_message, WEFT_STAT_atomic_message },
		[WEFT_PATH_NIC] = { WEFT_STAT_rma_nic, WEFT_STAT_atomic_nic },
		[WEFT_PATH_SELF...
			WEFT_PATH_SINGLE_COPY] = { WEFT_STAT_rma_direct, WEFT_STAT_atomic_direct },
	};

	weft_stats_add(weft_peer_stats(peer), stats[path][weft_opcode_is_atomic(opcode)], 1);
}

/* Adds an access by this side's loads and stores to the traffic of the link that allows it. */
static inline void weft_count_direct(struct weft_peer *peer, enum weft_link_kind link,
				     enum weft_opcode opcode, size_t length)
{
	bool reads = opcode == WEFT_OP_READ;

	weft_traffic_add(&peer->channel.set->traffic.of[link][WEFT_HOME_RAIL], reads ? 0 : length,
			 reads ? length : 0);
}

/* An operation counts once, however many pieces it has. */
static inline bool weft_op_counts(const struct weft_op *op)
{
	return likely(!op->is.piece) || !op->piece.offset;
}

static inline void weft_op_make_parent(struct weft_op *op)
{
	if (!op->is.striped)
		op->whole = (__typeof__(op->whole)){ 0 };
	op->is.striped = true;
}

static inline bool weft_op_has_pieces(const struct weft_op *op)
{
	return unlikely(op->is.striped) && op->whole.pieces;
}

static inline void weft_op_park(struct weft_op *op)
{
	if (!op->is.parked)
		op->peer->active->tx_count--;
	op->is.parked = true;
}

/* A get is no operation of the caller's, so nothing is ordered after it. */
static inline void weft_op_start(struct weft_op *op, enum weft_path path)
{
	op->is.path = path;
	if (!op->is.get)
		weft_count_started(op->peer, path, op->request.opcode, 1);
}

static inline void weft_op_unstart(struct weft_op *op)
{
	if (op->is.path && !op->is.get)
		weft_count_started(op->peer, op->is.path, op->request.opcode, -1);
	op->is.path = WEFT_PATH_NONE;
}

/* For one that has been sent whole, and is in no list. */
static inline void weft_op_await(struct weft_op *op, struct weft_peer *peer)
{
	op->is.left = true;
	op->sends_before = peer->sends;
	weft_list_add_tail(&peer->active->awaiting, &op->node);
}

static inline enum weft_step weft_op_leave(struct weft_op *op)
{
	weft_list_unlink(&op->node);
	weft_op_await(op, op->peer);
	return WEFT_STEP_DONE;
}

/* The application takes it for done, and so has no reason to poll until it has left. */
static inline void weft_op_note_pending_inject(struct weft_op *op)
{
	weft_worker_of(op->peer)->injects_pending += !op->is.inject_pending;
	op->is.inject_pending = true;
	weft_progress_poll_later(op->peer->channel.set);
}

/* Of a get. A window has died with its queue pair, and any rkey may be another NIC's. */
static inline bool weft_op_remote_is_valid(const struct weft_op *op)
{
	return op->epoch == op->peer->channel.epoch;
}

static inline bool weft_op_has_stamps(const struct weft_op *op)
{
	return op->is.pinned && op->pins.stamp;
}

/*
 * Whether nothing of it has been sent, copied or stamped. An offload in doubt is still in flight, and
 * an operation that starts again after a refusal may have been done in part.
 */
static inline bool weft_op_is_untouched(const struct weft_op *op)
{
	return !op->sent && !op->offloads && !op->is.not_done && !op->is.copying &&
	       !weft_op_has_stamps(op) && !op->is.striped && !op->is.piece;
}

/* The operation may be NULL, or a free one. */
static inline bool weft_op_awaits(const struct weft_op *op, const struct weft_peer *peer)
{
	return op && op->peer == peer && op->is.path == WEFT_PATH_AM;
}

/* Follows each zero-copy message from its buffers. */
static inline void weft_op_mark(struct weft_op *op)
{
	op->mark = weft_zcopy_mark(op->peer->channel.conn);
}

static inline bool weft_op_is_released(const struct weft_op *op)
{
	return !op->mark || weft_zcopy_is_released(op->peer->channel.conn, op->mark);
}

/*
 * What is left of weft_op_finish() for a fast operation that has succeeded on that path. The opcode
 * is its own, or one that is reported alike.
 */
WEFT_INLINE void weft_op_finish_fast(struct weft_op *op, struct weft_peer *peer,
				     enum weft_path path, enum weft_opcode opcode)
{
	const struct weft_request *request = &op->request;
	struct weft_ep_state *ep = peer->ep;

	weft_count_started(peer, path, request->opcode, -1);
	peer->active->tx_count--;
	weft_op_put(op, peer);
	weft_report_success(ep, opcode, request->flags, request->context, request->length, 0);
}
