/*
 * A transport and its peers, as the protocols see them.
 *
 * Locking: the hub's owner lock, which every function here and in the headers built on it expects.
 */
#pragma once

#include <weft/base/pool.h>
#include <weft/link/hub.h>
#include <weft/proto/counter.h>
#include <weft/proto/transport.h>
#include "region.h"
#include "sink.h"
#include "wire.h"

struct weft_inbox;

enum weft_path {
	WEFT_PATH_NONE, /* not started */
	WEFT_PATH_MESSAGE,
	WEFT_PATH_NIC,
	WEFT_PATHS,
};

#define WEFT_VERB_BIT(verb) (1U << (verb))

/* Ownership: its channel's; it is freed at the lost event. */
struct weft_peer {
	struct weft_channel channel;
	struct weft_transport *transport;
	bool replies_first; /* in the last pass */
	uint8_t awaited_in; /* the last round of the vigil that found a receive directed at it */
	uint64_t route;	    /* its key in the transport's routes, if it has one */
	struct weft_list blocked; /* in the transport's list, while it has something to send */
	struct weft_list replies; /* that the link has not taken yet */
	struct weft_list queue;	  /* operations that have not left whole, oldest first */
	struct weft_list
		again; /* operations that the NIC did not finish: they go before the queue */
	struct weft_list pulls;	   /* receives that have not asked for all of their data yet */
	struct weft_list awaiting; /* operations of all three that wait for an answer */

	/* As initiator. */
	uint32_t active;     /* operations that count against the transmit size */
	uint32_t unfinished; /* started operations */
	uint32_t started[WEFT_PATHS][WEFT_VERBS];
	uint32_t offloads;  /* in flight */
	uint32_t followers; /* in a row that went as messages only to keep the order */
	uint32_t copies;    /* offers whose payload weft has copied */
	size_t fetching;    /* bytes of atomic results on their way */
	/* Sends that have left, those that an answer has shown arrived, and those before a fence. */
	uint64_t sends, sends_arrived, sends_fenced;
	struct weft_map descriptions;
	uint64_t withdrawals_heard;

	/* As target. */
	uint8_t inbound_status; /* of the access whose fragments are arriving */
	uint32_t reply_count;
	size_t reply_bytes;
	struct weft_map told; /* keys whose descriptions it holds */
	uint32_t withdrawals; /* that it has not answered */

	/* Allowances for eager payloads: the one it gave, and the one it was given. */
	size_t allowance;
	bool asked, denied;
	size_t granted, grant_window;
	struct weft_list holder;  /* in the transport's list, while granted may be reclaimed */
	struct weft_list waiting; /* its unmatched messages that are owed a reply */
};

struct weft_transport {
	struct weft_hub hub;
	struct weft_space *space;
	struct weft_directory *directory;
	struct weft_transport_attr attr;
	/* For each verb, the verbs whose earlier operations it must not pass. */
	uint8_t follows[WEFT_VERBS];

	struct weft_sink sinks[WEFT_SIDES];
	struct weft_counter *counters[WEFT_EVENTS];
	struct weft_pool ops, copies, replies;
	size_t active;
	size_t injects_held; /* unfinished, and not gone at once */
	struct weft_list blocked;

	/* Peers by address and lane, as of that many removals from the directory. */
	struct weft_map routes;
	uint64_t removals;
	/* Senders' addresses by name id, as of that many changes. */
	struct weft_map senders;
	uint64_t changes;
	/* By key, those that it has used: the space's lock is shared with other threads. */
	struct weft_map regions;
	struct weft_map departed; /* by address, the name ids of socket addresses that were lost */
	char *results; /* of one fragment, on its way into a reply */

	struct weft_inbox *inbox, *own_inbox;
	struct weft_list inbox_node;
	size_t budget;		  /* for unmatched payload: neither kept nor granted */
	struct weft_list holders; /* peers with an allowance, the longest idle first */

	bool muted; /* it is closing, and completes nothing */
	struct weft_list node;
	struct weft_stats stats;
};

/* Why something failed. The error is positive, or 0 for success. */
struct weft_outcome {
	int error;
	const char *cause;
};

#define WEFT_SUCCESS ((struct weft_outcome){ 0, NULL })

struct weft_outcome weft_outcome_of(enum weft_status status);
/* A completion's detail. The peer may be NULL, and so may the result. */
char *weft_outcome_detail(const struct weft_peer *peer, struct weft_outcome outcome);

extern const struct weft_hub_events weft_peer_events;

/* -FI_EINVAL or -FI_ENOMEM. */
int weft_peer_route(struct weft_transport *transport, const struct weft_request *request,
		    struct weft_peer **found);
/* Makes passes, with the lock held, while busy holds for any peer and the time is not up. */
void weft_peers_await(struct weft_transport *transport, bool (*busy)(const struct weft_peer *peer),
		      uint64_t time);
/* Ends the connection to a peer that has broken the protocol. */
void weft_peer_reject(struct weft_peer *peer);
void weft_peer_out_of_memory(struct weft_peer *peer);

static inline struct weft_peer *weft_peer_of(struct weft_channel *channel)
{
	return weft_container(channel, struct weft_peer, channel);
}

#define weft_for_each_peer(peer, following, transport) \
	weft_list_for_each_safe(peer, following, &(transport)->hub.channels, channel.node)

static inline uint64_t weft_route_key(const struct weft_request *request)
{
	return request->address * WEFT_LANES_MAX + request->lane;
}

/* Has each pass try to send what the peer has waiting. */
static inline void weft_peer_block(struct weft_peer *peer)
{
	peer->transport->hub.has_backlog = true;
	if (!weft_list_linked(&peer->blocked))
		weft_list_add_tail(&peer->transport->blocked, &peer->blocked);
}

static inline bool weft_peer_send(struct weft_peer *peer, const void *head, size_t head_length,
				  const struct iovec *pieces, size_t count, size_t length,
				  unsigned int flags)
{
	struct weft_message message = { head, head_length, pieces, count, length, flags };

	return weft_channel_send(&peer->channel, &message);
}

WEFT_COLD struct weft_region *weft_region_find(struct weft_transport *transport, uint64_t key);

/* Valid until the lock is dropped. NULL for a key that is not in use. */
static inline struct weft_region *weft_region_lookup(struct weft_transport *transport, uint64_t key)
{
	struct weft_region *region = weft_map_get(&transport->regions, key);

	return likely(region) ? region : weft_region_find(transport, key);
}

static inline void weft_count_event(struct weft_transport *transport, enum weft_event event,
				    struct weft_counter *own, bool failed)
{
	struct weft_counter *counter = own ? own : transport->counters[event];

	if (counter && !transport->muted)
		weft_counter_count(counter, failed);
}
