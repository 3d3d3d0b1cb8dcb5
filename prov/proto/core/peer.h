/* A worker's peers, and sending to them. */
#pragma once

#include "proto/mem/copy.h"
#include "worker.h"

enum weft_path {
	WEFT_PATH_NONE, /* not started */
	WEFT_PATH_AM,	/* active messages, which the target's CPU handles */
	WEFT_PATH_NIC,	/* offloads */
	/* The initiator's CPU does the rest, so no operation is ever under way on them. */
	WEFT_PATH_SELF,	       /* this worker's own memory */
	WEFT_PATH_MAPPED,      /* a neighbour's memory that is mapped here */
	WEFT_PATH_SINGLE_COPY, /* a neighbour's memory, by a system call */
};

/*
 * What a peer needs only while something is under way, or rkeys are out.
 *
 * Ownership: the worker's. It takes back those that hold nothing whenever another peer needs one, so
 * code reaches it through its peer each time.
 */
struct weft_peer_active {
	struct weft_peer *peer;
	/* An operation is in one of these four. */
	struct weft_list queue;	   /* not sent whole yet, oldest first */
	struct weft_list retry;	   /* the NIC did not finish them, and they go before the queue */
	struct weft_list gets;	   /* they have not asked for all of their data yet */
	struct weft_list awaiting; /* they wait for a reply, or for the NIC */
	struct weft_list doubts;   /* see rma/doubt.h */

	uint32_t tx_count;   /* operations that count against the transmit size */
	uint32_t unfinished; /* started operations */
	uint32_t started[WEFT_PATH_NIC + 1][WEFT_OPCODES];
	uint32_t offloads;  /* in flight */
	uint32_t followers; /* in a row that went as messages only to keep the order */
	size_t fetching;    /* bytes of atomic results on their way */
	bool ignores_sends; /* a close has waited long enough for their matches, and so has a fence */

	bool ctrl_first; /* in the last pass */
	uint32_t ctrl_count;
	size_t ctrl_bytes;
	struct weft_list ctrl; /* see ctrl_queue.h */

	struct weft_list node, backlog; /* in the worker's lists */
	uint64_t blocked_since;		/* in a long backlog; or 0 */
	bool stalled;			/* it is in the worker's list of those */
	struct weft_rma_active rma;
	struct weft_msg_active msg;
	struct weft_atomic_active atomic;
	struct weft_stripe_active stripe;
};

/* What an idle peer points at, so that reading needs no check. It is in read-only memory. */
extern const struct weft_peer_active weft_peer_idle __attribute__((visibility("hidden")));

/*
 * All that the protocols keep of an idle peer. A job may have a million, so think before adding to it.
 *
 * Ownership: its channel's; it is freed at the lost event.
 */
struct weft_peer {
	struct weft_channel channel;
	struct weft_ep_state *ep;
	struct weft_peer_active *active; /* to be changed only after weft_peer_activate() */
	/*
	 * Counts of sends, which wrap: those that have left, those known to have arrived, those before
	 * a fence, and those up to the last that completed with no reply.
	 */
	uint32_t sends, sends_arrived, sends_fenced, sends_completed;
	struct weft_msg_peer msg;
};

WEFT_COLD bool weft_peer_activate_slow(struct weft_peer *peer);
/* Moves a stalled one back to the backlog. */
void weft_peer_unstall(struct weft_peer_active *active);
/* It has no operations and no control messages left. */
void weft_peer_deactivate(struct weft_peer *peer);
/* Takes back the unused active states of a burst, so that their pool can be trimmed. */
void weft_peers_trim(struct weft_worker *worker);
/* Ends the connection to a peer that has broken the protocol. */
void weft_peer_reject(struct weft_peer *peer);
void weft_peer_out_of_memory(struct weft_peer *peer);

static inline struct weft_peer *weft_peer_of(struct weft_channel *channel)
{
	return weft_container(channel, struct weft_peer, channel);
}

static inline struct weft_worker *weft_worker_of(const struct weft_peer *peer)
{
	return weft_worker_of_links(peer->channel.set);
}

static inline struct weft_stats *weft_peer_stats(const struct weft_peer *peer)
{
	return &weft_worker_of(peer)->stats;
}

/* The rail that carries the peer's messages and atomics. Its channel has been up, or has received. */
static inline unsigned int weft_peer_rail(const struct weft_peer *peer)
{
	return peer->channel.conn->pair.local;
}

/* Whether the send that brought the count to that value may yet have to arrive. */
static inline bool weft_send_is_unconfirmed(const struct weft_peer *peer, uint32_t count)
{
	return count - peer->sends_arrived - 1 < peer->sends - peer->sends_arrived;
}

/*
 * Gives it an active state, which must be used before another peer asks for one. False without
 * memory.
 */
static inline bool weft_peer_activate(struct weft_peer *peer)
{
	return likely(peer->active != &weft_peer_idle) || weft_peer_activate_slow(peer);
}

static inline bool weft_peer_has_unsent(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return !weft_list_empty(&active->ctrl) || !weft_list_empty(&active->queue) ||
	       !weft_list_empty(&active->retry) || !weft_list_empty(&active->gets);
}

/* Whether a close has to wait for something of it to leave. */
static inline bool weft_peer_holds_data(const struct weft_peer *peer)
{
	return weft_list_linked(&peer->active->backlog) || peer->active->offloads ||
	       !weft_list_empty(&peer->active->doubts);
}

/* Has each pass try to send what the peer has waiting. */
static inline void weft_peer_add_backlog(struct weft_peer *peer)
{
	weft_progress_set_backlog(peer->channel.set, true);
	if (!weft_list_linked(&peer->active->backlog))
		weft_list_add_tail(&weft_worker_of(peer)->backlog, &peer->active->backlog);
	else if (unlikely(peer->active->stalled))
		weft_peer_unstall(peer->active);
	peer->active->blocked_since = 0;
}

static inline bool weft_peer_send(struct weft_peer *peer, const void *hdr, size_t hdr_length,
				  const struct iovec *pieces, size_t count, size_t length,
				  unsigned int flags)
{
	struct weft_message message = { hdr, hdr_length, pieces, count, length, flags, 0 };

	return weft_channel_send(&peer->channel, &message);
}

/* The same for a header of whole words, which the compiler can keep in registers, and one piece. */
WEFT_INLINE bool weft_peer_send_short(struct weft_peer *peer, const void *hdr, size_t hdr_length,
				      const void *bytes, size_t length)
{
	char *slot = weft_channel_tx_slot(&peer->channel);

	if (!slot || unlikely(length > WEFT_TX_SLOT_SIZE - hdr_length)) {
		uint64_t words[WEFT_TX_SLOT_SIZE / sizeof(uint64_t)];
		struct iovec piece = { (void *)bytes, length };

		weft_put_hdr((char *)words, hdr, hdr_length);
		return weft_peer_send(peer, words, hdr_length, &piece, length != 0, length, 0);
	}
	weft_put_hdr(slot, hdr, hdr_length);
	weft_host_copy_short(slot + hdr_length, bytes, length);
	weft_channel_tx_commit(&peer->channel, hdr_length + length);
	return true;
}
