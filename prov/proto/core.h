/*
 * A transport and its peers, as the protocols see them.
 *
 * Locking: the hub's owner lock, which every function here and in the headers built on it expects.
 */
#pragma once

#include <weft/base/pool.h>
#include <weft/link/hub.h>
#include <weft/proto/counter.h>
#include <weft/proto/express.h>
#include <weft/proto/transport.h>
#include "region.h"
#include "sink.h"
#include "wire.h"

struct weft_inbox;
struct weft_sender;

/* How long a close waits for operations that have not completed to leave. */
#define WEFT_LINGER_TIME (5 * WEFT_SECOND)

enum weft_path {
	WEFT_PATH_NONE, /* not started */
	WEFT_PATH_MESSAGE,
	WEFT_PATH_NIC,
	WEFT_PATHS,
};

#define WEFT_VERB_BIT(verb) (1U << (verb))

/*
 * What a peer needs only while something is under way, or descriptions are out.
 *
 * Ownership: the transport lends it, and may take it back whenever another peer borrows one and
 * nothing is left in it. So code reaches it through its peer each time.
 */
struct weft_busy {
	struct weft_peer *peer;
	struct weft_list queue; /* operations that have not left whole, oldest first */
	/* Operations that the NIC did not finish: they go before the queue. */
	struct weft_list again;
	struct weft_list replies; /* that the link has not taken yet */

	/* As initiator. */
	uint32_t active;     /* operations that count against the transmit size */
	uint32_t unfinished; /* started operations */
	uint32_t started[WEFT_PATHS][WEFT_VERBS];
	uint32_t offloads;  /* in flight */
	uint32_t followers; /* in a row that went as messages only to keep the order */
	uint32_t cancels;   /* offers that were asked back */
	size_t fetching;    /* bytes of atomic results on their way */
	struct weft_map descriptions;
	uint64_t withdrawals_heard; /* from a neighbour */
	struct weft_list pulls;	    /* receives that have not asked for all of their data yet */
	struct weft_list awaiting;  /* operations of all three lists that wait for an answer */

	/* Of its offers: see held.h. */
	uint32_t offers; /* held ones too */
	uint32_t handed_over;
	struct weft_map held;
	size_t held_cursor;
	uint64_t stalled_since; /* or 0 */
	uint8_t doublings;
	bool stall_checked;

	/* As target. */
	uint32_t reply_count;
	uint32_t withdrawals; /* that it has not answered */
	size_t reply_bytes;
	struct weft_map told;	 /* its holdings, by key: see describe.c */
	struct weft_map clients; /* the loans that it has or waits for, by key: see lending.c */
	/* Of its unmatched messages: the latest, and those that a fenced send waits for. */
	struct weft_sender *sender, *fenced_sender;
	struct weft_map kept_offers; /* by id: all of them, or none */

	struct weft_postponed *postponed; /* or NULL: see postpone.h */

	bool forsakes_sends; /* a close has waited long enough for their matches, and so has a fence */
	bool replies_first; /* in the last pass */
	/* In the transport's lists of those names. */
	struct weft_list lent, blocked;
};

/* Stands in for an idle peer's record, so that reading needs no check. It is in read-only memory. */
extern const struct weft_busy weft_idle __attribute__((visibility("hidden")));

/*
 * All that the protocols keep of an idle peer: see docs/scale.md before adding to it.
 *
 * Ownership: its channel's; it is freed at the lost event.
 */
struct weft_peer {
	union {
		struct weft_channel channel;
		/* The channel's hub, which heads the transport. */
		struct weft_transport *transport;
	};
	struct weft_port *port;
	struct weft_busy *busy; /* to be changed only after weft_peer_engage() */
	/*
	 * Counts of sends, which wrap: those that have left, those known to have arrived, those before
	 * a fence, and those up to the last that completed with no answer.
	 */
	uint32_t sends, sends_arrived, sends_fenced, sends_completed;
	uint32_t received, receipted; /* its messages, and those of them that it has been told of */

	/* Allowances for eager payloads: the one it gave, and the one it was given. */
	uint32_t allowance;
	uint32_t granted, grant_window;
	bool asked : 1, denied : 1;

	bool closing : 1, said_closing : 1, dismissed : 1;
	bool quits : 1, said_quit : 1, heard_quit : 1; /* see quit.h */
	bool in_review;

	uint8_t inbound_status; /* of the access whose fragments are arriving */
	uint8_t awaited_in; /* the last round of the vigil that found a receive directed at it */
	struct weft_list holder; /* in the transport's list, while granted may be reclaimed */
};

struct weft_port {
	struct weft_transport *transport;
	struct weft_port_attr attr;
	/* For each verb, the verbs whose earlier operations it must not pass. */
	uint8_t follows[WEFT_VERBS];
	bool muted; /* it is closing, and completes nothing */
	/* Before a close: neighbours take no share of its copies; they make no visits either. */
	bool solo, vacated;

	struct weft_sink sinks[WEFT_SIDES];
	struct weft_counter *counters[WEFT_EVENTS];
	size_t active;
	struct weft_inbox *inbox;
	struct weft_list inbox_node;
	struct weft_peer *peer;		   /* of a connected endpoint, while it may post */
	const struct weft_name *peer_name; /* as its application knows that peer; else NULL */
};

struct weft_transport {
	struct weft_hub hub;
	struct weft_space *space;
	struct weft_directory *directory;
	struct weft_port port;

	struct weft_pool ops, copies, replies;
	size_t injects_held;	  /* unfinished, and not gone at once */
	struct weft_list blocked; /* records of the peers that have something to send */

	struct weft_pool peers, records;
	struct weft_list lent;
	size_t lent_count, next_sweep; /* idle records are looked for once that many are lent */
	struct weft_map holdings;      /* by key, one of those of this side's description */
	struct weft_pool holding_pool;
	/* For borrowers, and not sent yet. The space's lock guards the list. */
	struct weft_list questions;
	atomic_bool has_questions;
	uint32_t last_epoch;
	uint32_t postponing;	/* peers with postponed messages */
	size_t waiting_clients; /* their atomics would not need this side if they had the loan */

	/* Peers by address and lane, as of that many removals from the directory. */
	struct weft_map routes;
	uint64_t removals;
	/* Senders' addresses by name id, as of that many changes. */
	struct weft_map senders;
	uint64_t changes;
	/* By key, those that it has used: the space's lock is shared with other threads. */
	struct weft_map regions;
	struct weft_map departed; /* by address, the name ids of socket addresses that were lost */
	/* See receipt.h. The second and third are by weft_lane_key(). */
	struct weft_map in_review; /* peers, by their channel's id */
	struct weft_map doubted;   /* peers that are being lost */
	struct weft_map gaps;	   /* how many entries of the transmit queue tell of the loss */
	uint64_t last_gap;
	size_t closing_peers;
	char *results; /* of one fragment, on its way into a reply */

	struct weft_inbox *own_inbox;
	size_t budget;		  /* for unmatched messages: neither kept nor granted */
	struct weft_list holders; /* peers with an allowance, the longest idle first */

	struct weft_list node, open_node; /* in its space, and in the process */
	struct weft_stats stats;
	struct weft_hub_events shared_events; /* see connection.c */
};

_Static_assert(!offsetof(struct weft_channel, hub) && !offsetof(struct weft_transport, hub),
	       "a peer's transport is its channel's hub");

/* Why something failed. The error is positive, or 0 for success. */
struct weft_outcome {
	int error;
	const char *cause;
};

#define WEFT_SUCCESS ((struct weft_outcome){ 0, NULL })

struct weft_outcome weft_outcome_of(enum weft_status status);
/* A completion's detail, or NULL. WEFT_LINK_KINDS stands for no link. */
char *weft_detail(const struct weft_name *peer, enum weft_link_kind link, const char *cause);
/* The same. An error with no peer, such as a cancellation, has none. */
char *weft_outcome_detail(const struct weft_peer *peer, struct weft_outcome outcome);

extern const struct weft_hub_events weft_peer_events;

/* -FI_EINVAL or -FI_ENOMEM. Or 1, if it has ended the request with an error entry. */
int weft_peer_route(struct weft_transport *transport, const struct weft_request *request,
		    struct weft_peer **found);
/* Makes passes, with the lock held, while the condition holds and the time is not up. */
void weft_drive_while(struct weft_transport *transport,
		      bool (*condition)(struct weft_transport *transport), uint64_t time);
/* Ends the connection to a peer that has broken the protocol. */
void weft_peer_reject(struct weft_peer *peer);
void weft_peer_out_of_memory(struct weft_peer *peer);

static inline struct weft_peer *weft_peer_of(struct weft_channel *channel)
{
	return weft_container(channel, struct weft_peer, channel);
}

static inline struct weft_transport *weft_transport_of(struct weft_hub *hub)
{
	return weft_container(hub, struct weft_transport, hub);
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
void weft_port_init(struct weft_port *port, struct weft_transport *transport,
		    const struct weft_port_attr *attr);
/*
 * From here on it drops the messages that came through it, and completes nothing but the receives of
 * a shared inbox that it is filling. The caller unbinds that sink when they have ended.
 */
void weft_port_mute(struct weft_port *port, const struct weft_inbox *own_inbox);

/* busy.c */
WEFT_COLD bool weft_peer_borrow(struct weft_peer *peer);
/* Nothing is left in its record. */
void weft_peer_give_back(struct weft_peer *peer);

/* Gives it a record of its own, to be used before another peer asks. False without memory. */
static inline bool weft_peer_engage(struct weft_peer *peer)
{
	return likely(peer->busy != &weft_idle) || weft_peer_borrow(peer);
}

/* Whether a close has to wait for something of it to leave. */
static inline bool weft_peer_holds_data(const struct weft_peer *peer)
{
	return weft_list_linked(&peer->busy->blocked) || peer->busy->offloads;
}

/* Has each pass try to send what the peer has waiting. */
static inline void weft_peer_block(struct weft_peer *peer)
{
	peer->transport->hub.has_backlog = true;
	if (!weft_list_linked(&peer->busy->blocked))
		weft_list_add_tail(&peer->transport->blocked, &peer->busy->blocked);
}

static inline bool weft_peer_send(struct weft_peer *peer, const void *head, size_t head_length,
				  const struct iovec *pieces, size_t count, size_t length,
				  unsigned int flags)
{
	struct weft_message message = { head, head_length, pieces, count, length, flags };

	return weft_channel_send(&peer->channel, &message);
}

/* The same for a head of whole words, which the compiler can keep in registers, and one piece. */
WEFT_INLINE bool weft_peer_send_short(struct weft_peer *peer, const void *head, size_t head_length,
				      const void *bytes, size_t length)
{
	char *room = weft_channel_room(&peer->channel);

	if (!room || unlikely(length > WEFT_ROOM_SIZE - head_length)) {
		uint64_t words[WEFT_ROOM_SIZE / sizeof(uint64_t)];
		struct iovec piece = { (void *)bytes, length };

		weft_put_head((char *)words, head, head_length);
		return weft_peer_send(peer, words, head_length, &piece, length != 0, length, 0);
	}
	weft_put_head(room, head, head_length);
	weft_copy_short(room + head_length, bytes, length);
	weft_channel_commit(&peer->channel, head_length + length);
	return true;
}

WEFT_COLD struct weft_region *weft_region_find(struct weft_transport *transport, uint64_t key);

/* Valid until the lock is dropped. NULL for a key that is not in use. */
static inline struct weft_region *weft_region_lookup(struct weft_transport *transport, uint64_t key)
{
	struct weft_region *region = weft_map_get(&transport->regions, key);

	return likely(region) ? region : weft_region_find(transport, key);
}

static inline void weft_count_event(struct weft_port *port, enum weft_event event, uint64_t own,
				    bool failed)
{
	if (unlikely(own) && !port->muted)
		weft_triggers_count(port->attr.triggers, own, failed);
	else if (port->counters[event] && !port->muted)
		weft_counter_count(port->counters[event], failed);
}
