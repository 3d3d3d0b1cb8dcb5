/*
 * A worker and its peers, as the protocols see them.
 *
 * Locking: the hub's owner lock, which every function here and in the headers built on it expects.
 */
#pragma once

#include <weft/base/pool.h>
#include <weft/link/cm.h>
#include <weft/proto/counter.h>
#include <weft/proto/post_fast.h>
#include <weft/proto/worker.h>
#include "proto/mem/region.h"
#include "proto/cq/cq_producer.h"
#include "wire.h"

struct weft_rxq;
struct weft_sender;

/* How long a close waits for operations that have not completed to leave. */
#define WEFT_LINGER_TIME (5 * WEFT_SECOND)

enum weft_path {
	WEFT_PATH_NONE, /* not started */
	WEFT_PATH_AM,
	WEFT_PATH_NIC,
	WEFT_PATHS,
};

#define WEFT_OPCODE_BIT(opcode) (1U << (opcode))

/*
 * What a peer needs only while something is under way, or rkeys are out.
 *
 * Ownership: the worker lends it, and may take it back whenever another peer borrows one and
 * nothing is left in it. So code reaches it through its peer each time.
 */
struct weft_peer_active {
	struct weft_peer *peer;
	struct weft_list queue; /* operations that have not left whole, oldest first */
	/* Operations that the NIC did not finish: they go before the queue. */
	struct weft_list retry;
	struct weft_list ctrl; /* that the link has not taken yet */

	/* As initiator. */
	uint32_t tx_count;   /* operations that count against the transmit size */
	uint32_t unfinished; /* started operations */
	uint32_t started[WEFT_PATHS][WEFT_OPCODES];
	uint32_t offloads;  /* in flight */
	uint32_t followers; /* in a row that went as messages only to keep the order */
	uint32_t cancels;   /* rendezvous sends that were asked back */
	size_t fetching;    /* bytes of atomic results on their way */
	struct weft_map rkeys;
	uint64_t revokes_heard;	   /* from a neighbour */
	struct weft_list gets;	   /* receives that have not asked for all of their data yet */
	struct weft_list awaiting; /* operations of all three lists that wait for an answer */

	/* Of its rendezvous sends: see held.h. */
	uint32_t rndv_count; /* held ones too */
	uint32_t handed_over;
	struct weft_map held;
	size_t held_cursor;
	uint64_t stalled_since; /* or 0 */
	uint8_t doublings;
	bool stall_checked;

	/* As target. */
	uint32_t ctrl_count;
	uint32_t revokes; /* that it has not answered */
	size_t ctrl_bytes;
	struct weft_map told;	 /* its holdings, by key: see describe.c */
	struct weft_map clients; /* the loans that it has or waits for, by key: see lending.c */
	/* Of its unmatched messages: the latest, and those that a fenced send waits for. */
	struct weft_sender *sender, *fenced_sender;
	struct weft_map rts_by_id; /* by id: all of them, or none */

	struct weft_postponed *postponed; /* or NULL: see postpone.h */

	bool ignores_sends; /* a close has waited long enough for their matches, and so has a fence */
	bool replies_first; /* in the last pass */
	/* In the worker's lists of those names. */
	struct weft_list node_active, backlog;
};

/* Stands in for an idle peer's record, so that reading needs no check. It is in read-only memory. */
extern const struct weft_peer_active weft_peer_idle __attribute__((visibility("hidden")));

/*
 * All that the protocols keep of an idle peer: see docs/scale.md before adding to it.
 *
 * Ownership: its channel's; it is freed at the lost event.
 */
struct weft_peer {
	union {
		struct weft_channel channel;
		/* The channel's hub, which heads the worker. */
		struct weft_worker *worker;
	};
	struct weft_ep_state *ep;
	struct weft_peer_active *active; /* to be changed only after weft_peer_activate() */
	/*
	 * Counts of sends, which wrap: those that have left, those known to have arrived, those before
	 * a fence, and those up to the last that completed with no answer.
	 */
	uint32_t sends, sends_arrived, sends_fenced, sends_completed;
	uint32_t received, acked; /* its messages, and those of them that it has been told of */

	/* Credit for eager payloads: the one it gave, and the one it was given. */
	uint32_t credit;
	uint32_t granted, grant_window;
	bool asked : 1, denied : 1;

	bool closing : 1, said_closing : 1, dismissed : 1;
	bool disconnects : 1, said_disconnect : 1, heard_disconnect : 1; /* see quit.h */
	bool in_review;

	uint8_t inbound_status; /* of the access whose fragments are arriving */
	uint8_t watched_in; /* the last round of the vigil that found a receive directed at it */
	struct weft_list holder; /* in the worker's list, while granted may be reclaimed */
};

struct weft_ep_state {
	struct weft_worker *worker;
	struct weft_ep_state_attr attr;
	/* For each opcode, the opcodes whose earlier operations it must not pass. */
	uint8_t follows[WEFT_OPCODES];
	bool closing; /* it is closing, and completes nothing */
	/* Before a close: neighbours take no share of its copies; they make no visits either. */
	bool solo, quiesced;

	struct weft_cq_producer cqs[WEFT_SIDES];
	struct weft_counter *counters[WEFT_EVENTS];
	size_t tx_count;
	struct weft_rxq *rxq;
	struct weft_list rxq_node;
	struct weft_peer *peer;		   /* of a connected endpoint, while it may post */
	const struct weft_name *peer_name; /* as its application knows that peer; else NULL */
};

struct weft_worker {
	struct weft_link_set links;
	struct weft_mem_domain *md;
	struct weft_av_table *av;
	struct weft_ep_state ep;

	struct weft_pool ops, copies, ctrl;
	size_t injects_held;	  /* unfinished, and not gone at once */
	struct weft_list backlog; /* records of the peers that have something to send */

	struct weft_pool peers, active_pool;
	struct weft_list node_active;
	size_t active_count, next_sweep; /* idle records are looked for once that many are lent */
	struct weft_map exports;	 /* by key, one of those of this side's rkey */
	struct weft_pool export_pool;
	/* For borrowers, and not sent yet. The memory domain's lock guards the list. */
	struct weft_list queries;
	atomic_bool has_queries;
	uint32_t last_epoch;
	uint32_t postponing;	/* peers with postponed messages */
	size_t waiting_clients; /* their atomics would not need this side if they had the loan */

	/* Peers by address and lane, as of that many removals from the AV table. */
	struct weft_map peers_by_dest;
	uint64_t removals;
	/* Senders' addresses by name id, as of that many changes. */
	struct weft_map senders;
	uint64_t changes;
	/* By key, those that it has used: the memory domain's lock is shared with other threads. */
	struct weft_map regions;
	struct weft_map departed; /* by address, the name ids of socket addresses that were lost */
	/* See receipt.h. The second and third are by weft_ctx_key(). */
	struct weft_map in_review; /* peers, by their channel's id */
	struct weft_map doubted;   /* peers that are being lost */
	struct weft_map gaps;	   /* how many entries of the transmit queue tell of the loss */
	uint64_t last_gap;
	size_t closing_peers;
	char *results; /* of one fragment, on its way into a reply */

	struct weft_rxq *own_rxq;
	size_t budget;		  /* for unmatched messages: neither kept nor granted */
	struct weft_list holders; /* peers with credit, the longest idle first */

	struct weft_list node, open_node; /* in its memory domain, and in the process */
	struct weft_stats stats;
	struct weft_link_events shared_events; /* see connection.c */
};

_Static_assert(!offsetof(struct weft_channel, set) && !offsetof(struct weft_worker, links),
	       "a peer's transport is its channel's hub");

/* Why something failed. The error is positive, or 0 for success. */
struct weft_error {
	int code;
	const char *cause;
};

#define WEFT_SUCCESS ((struct weft_error){ 0, NULL })

struct weft_error weft_error_of(enum weft_status status);
/* A completion's detail, or NULL. WEFT_LINK_KINDS stands for no link. */
char *weft_format_detail(const struct weft_name *peer, enum weft_link_kind link, const char *cause);
/* The same. An error with no peer, such as a cancellation, has none. */
char *weft_error_detail(const struct weft_peer *peer, struct weft_error error);

extern const struct weft_link_events weft_peer_events;

/* -FI_EINVAL or -FI_ENOMEM. Or 1, if it has ended the request with an error entry. */
int weft_peer_route(struct weft_worker *worker, const struct weft_request *request,
		    struct weft_peer **found);
/* Makes passes, with the lock held, while the condition holds and the time is not up. */
void weft_drive_while(struct weft_worker *worker, bool (*condition)(struct weft_worker *worker),
		      uint64_t time);
/* Ends the connection to a peer that has broken the protocol. */
void weft_peer_reject(struct weft_peer *peer);
void weft_peer_out_of_memory(struct weft_peer *peer);

static inline struct weft_peer *weft_peer_of(struct weft_channel *channel)
{
	return weft_container(channel, struct weft_peer, channel);
}

static inline struct weft_worker *weft_worker_of(struct weft_link_set *links)
{
	return weft_container(links, struct weft_worker, links);
}

/* Whether the send that brought the count to that value may yet have to arrive. */
static inline bool weft_send_is_unconfirmed(const struct weft_peer *peer, uint32_t count)
{
	return count - peer->sends_arrived - 1 < peer->sends - peer->sends_arrived;
}

/*
 * That many have arrived. A count that is out of date, or was never reached, changes nothing. A peer
 * that is closing still answers, but drops messages.
 */
static inline void weft_peer_confirm(struct weft_peer *peer, uint32_t count)
{
	if (weft_send_is_unconfirmed(peer, count) && likely(!peer->closing))
		peer->sends_arrived = count;
}

/* port.c */
void weft_ep_state_init(struct weft_ep_state *ep, struct weft_worker *worker,
			const struct weft_ep_state_attr *attr);
/*
 * From here on it drops the messages that came through it, and completes nothing but the receives of
 * a shared receive queue that it is filling. The caller unbinds that CQ when they have ended.
 */
void weft_ep_begin_close(struct weft_ep_state *ep, const struct weft_rxq *own_rxq);

/* busy.c */
WEFT_COLD bool weft_peer_activate_slow(struct weft_peer *peer);
/* Nothing is left in its record. */
void weft_peer_deactivate(struct weft_peer *peer);

/* Gives it a record of its own, to be used before another peer asks. False without memory. */
static inline bool weft_peer_activate(struct weft_peer *peer)
{
	return likely(peer->active != &weft_peer_idle) || weft_peer_activate_slow(peer);
}

/* Whether a close has to wait for something of it to leave. */
static inline bool weft_peer_holds_data(const struct weft_peer *peer)
{
	return weft_list_linked(&peer->active->backlog) || peer->active->offloads;
}

/* Has each pass try to send what the peer has waiting. */
static inline void weft_peer_add_backlog(struct weft_peer *peer)
{
	weft_progress_set_backlog(&peer->worker->links, true);
	if (!weft_list_linked(&peer->active->backlog))
		weft_list_add_tail(&peer->worker->backlog, &peer->active->backlog);
}

static inline bool weft_peer_send(struct weft_peer *peer, const void *hdr, size_t hdr_length,
				  const struct iovec *pieces, size_t count, size_t length,
				  unsigned int flags)
{
	struct weft_message message = { hdr, hdr_length, pieces, count, length, flags };

	return weft_channel_send(&peer->channel, &message);
}

/* The same for a head of whole words, which the compiler can keep in registers, and one piece. */
WEFT_INLINE bool weft_peer_send_short(struct weft_peer *peer, const void *hdr, size_t hdr_length,
				      const void *bytes, size_t length)
{
	char *room = weft_channel_tx_slot(&peer->channel);

	if (!room || unlikely(length > WEFT_TX_SLOT_SIZE - hdr_length)) {
		uint64_t words[WEFT_TX_SLOT_SIZE / sizeof(uint64_t)];
		struct iovec piece = { (void *)bytes, length };

		weft_put_hdr((char *)words, hdr, hdr_length);
		return weft_peer_send(peer, words, hdr_length, &piece, length != 0, length, 0);
	}
	weft_put_hdr(room, hdr, hdr_length);
	weft_copy_short(room + hdr_length, bytes, length);
	weft_channel_tx_commit(&peer->channel, hdr_length + length);
	return true;
}

WEFT_COLD struct weft_region *weft_region_find(struct weft_worker *worker, uint64_t key);

/* Valid until the lock is dropped. NULL for a key that is not in use. */
static inline struct weft_region *weft_region_lookup(struct weft_worker *worker, uint64_t key)
{
	struct weft_region *region = weft_map_get(&worker->regions, key);

	return likely(region) ? region : weft_region_find(worker, key);
}

static inline void weft_count_event(struct weft_ep_state *ep, enum weft_event event, uint64_t own,
				    bool failed)
{
	if (unlikely(own) && !ep->closing)
		weft_triggers_count(ep->attr.triggers, own, failed);
	else if (ep->counters[event] && !ep->closing)
		weft_counter_count(ep->counters[event], failed);
}
