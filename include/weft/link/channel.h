/*
 * The connection to one context of one peer. A channel outlives the links that carry it: it may go on
 * over a new connection on any link, and its messages stay reliable and in order. For that it counts
 * the bytes of its stream in each direction; see prov/link/core/replay.h.
 *
 * Ownership: embedded in its peer.
 * Locking: the worker's lock.
 */
#pragma once

#include <rdma/fi_errno.h>
#include <weft/link/link_set.h>

/* How far the two sides agree on a link, which decides what the next handshake asks for. */
enum weft_negotiation {
	WEFT_LINK_UNCHOSEN,  /* nothing has been sent, so any link will do */
	WEFT_LINK_TENTATIVE, /* this side has sent nothing, but the peer may have started */
	WEFT_LINK_AGREED,    /* both sides have started, so each handshake resumes the stream */
};

/* A channel that wants a queue pair asks for one after every so many messages. */
#define WEFT_BUSY_TRAFFIC 256

#define WEFT_LOCAL_LINKS (WEFT_LINK_BIT(WEFT_LINK_SELF) | WEFT_LINK_BIT(WEFT_LINK_SHM))

/* Every peer has one, also when idle: see docs/performance.md before adding to it. */
struct weft_channel {
	struct weft_link_set *set;
	struct weft_conn *conn; /* NULL until a link is chosen */
	bool up;		/* it may send */
	bool listed : 1; /* weft_channel_find() finds it; a second one to a peer is not listed */
	bool opened : 1;
	bool wants_qp : 1;	     /* it is on ud only for want of a queue pair */
	bool has_other_contexts : 1; /* the peer's endpoint has */
	bool unreachable : 1; /* the first connect failed, and not through a fault of this side */
	bool owns_cause : 1;
	bool disconnecting : 1;
	bool fin_sent : 1; /* or it has ended while it was about to send one */
	bool fin_received : 1;
	uint8_t negotiation : 2;
	/* The route on which it last started. */
	uint8_t link : 3, local_rail : 3;
	bool silent : 1; /* that route is taken to be dead */
	bool moving : 1; /* it has left that route unbroken, and the peer is answering */
	uint8_t remote_rail : 3;
	bool trial : 1; /* it only owns a trial's connection: it is no peer's, and has an error */
	bool has_replay : 1; /* the set's map has one for it */
	bool replaying : 1;  /* its connection works, and it is up once the replay has left */
	bool was_read : 1;   /* the peer has read all, and then ended the last connection */
	bool is_lane : 1;    /* it carries pieces of another channel's large transfers */
	bool has_rails : 1;  /* both sides have further rails, so it may get lanes */
	bool on_detour : 1;  /* see prov/link/ip/detour.h */
	/* Since it last carried anything: breaks that this side noticed, and replays. */
	uint8_t reconnects : 4, replays : 4;
	uint16_t traffic, traffic_seen; /* offloads, and messages while it wants a queue pair */
	/* On tcp: this host's interfaces that it uses, and the place of its socket's, from 1. Else 0. */
	uint16_t netifs_used : 12, netif : 4;
	uint32_t sent, received; /* positions in the two streams; these and the traffic wrap */
	uint16_t ctx_index;
	uint16_t error; /* positive once it is ending */
	uint32_t epoch; /* grows with each handshake, which exposes a stale offer */
	uint32_t host;	/* the number of the record in prov/link/ip/hosts.h, or 0 */
	const char *cause;

	struct weft_name name;
	uint64_t name_id;
	struct weft_list node;
	struct weft_handshake *handshake;
	uint64_t id, remote_id;
	uint32_t remote_incarnation; /* its low half */
	uint32_t label;		     /* the worker's, in what would be padding */
};

static inline struct weft_pair weft_channel_pair(const struct weft_channel *channel)
{
	return (struct weft_pair){ channel->local_rail, channel->remote_rail };
}

/* Stands for a context of an endpoint in tables. */
static inline uint64_t weft_ctx_key(uint64_t name_id, unsigned int ctx_index)
{
	return name_id ^ weft_hash(ctx_index);
}

/* The listed channel to that context, or NULL. */
struct weft_channel *weft_channel_find(struct weft_link_set *set, uint64_t name_id,
				       unsigned int ctx_index);
/* Goes through those that are neither listed nor ending. It starts and ends with NULL. */
struct weft_channel *weft_channel_next_unlisted(struct weft_link_set *set,
						struct weft_channel *after);
/* The channel goes on working, but the next weft_cm_connect() to that context makes a new one. */
void weft_channel_unlist(struct weft_channel *channel);
/* Ends a channel; the lost event follows. The error is positive, and the cause a constant. */
void weft_channel_fail(struct weft_channel *channel, int error, const char *cause);
/* Counts a message of a channel that wants a queue pair, and asks for one if it is busy. */
void weft_channel_count_busy(struct weft_channel *channel);
/* Whether everything sent has reached the peer's host. */
bool weft_channel_drained(struct weft_channel *channel);

/* In the stream, a message follows its length. */
static inline uint32_t weft_stream_size(size_t length)
{
	return (uint32_t)(sizeof(uint32_t) + length);
}

static inline void weft_channel_note_traffic(struct weft_channel *channel)
{
	if (unlikely(channel->wants_qp))
		weft_channel_count_busy(channel);
}

/* Whether anything has been sent or received. */
static inline bool weft_channel_was_used(const struct weft_channel *channel)
{
	return channel->sent || channel->received || channel->traffic;
}

/* Whether it has a connection that carries messages, be it only those of a replay. */
static inline bool weft_channel_is_connected(const struct weft_channel *channel)
{
	return channel->up || channel->replaying;
}

static inline void weft_channel_take_down(struct weft_channel *channel)
{
	channel->up = false;
	channel->replaying = false;
}

/* False for back-pressure. */
static inline bool weft_channel_send(struct weft_channel *channel,
				     const struct weft_message *message)
{
	if (unlikely(!channel->up || !channel->conn->ops->send(channel->conn, message)))
		return false;
	channel->sent += weft_stream_size(message->hdr_length + message->length);
	weft_channel_note_traffic(channel);
	return true;
}

/* Where WEFT_TX_SLOT_SIZE bytes of a message can be written in place, or NULL. */
static inline char *weft_channel_tx_slot(const struct weft_channel *channel)
{
	return likely(channel->up) ? channel->conn->tx_slot : NULL;
}

/* Sends what was written there. It is not counted, since a ring is never replayed. */
static inline void weft_channel_tx_commit(struct weft_channel *channel, size_t length)
{
	channel->conn->ops->shm.commit(channel->conn, length);
}

static inline void weft_channel_keepalive(struct weft_channel *channel)
{
	if (channel->up && channel->conn->ops->keepalive)
		channel->conn->ops->keepalive(channel->conn);
}

/* Of a lost channel: whether nothing more can be expected from any context of the endpoint. */
static inline bool weft_channel_lost_endpoint(const struct weft_channel *channel)
{
	if (!channel->opened)
		return channel->unreachable;
	return !channel->has_other_contexts || channel->error != FI_ECONNRESET;
}

/* The rest are for a channel that has been up, or has received. */

/* Once it has ended: whether the peer is known to have read all that was sent. */
static inline bool weft_channel_was_read(const struct weft_channel *channel)
{
	struct weft_conn *conn = channel->conn;

	return channel->was_read || (conn->ops->was_read && conn->ops->was_read(conn));
}

static inline unsigned int weft_channel_caps(const struct weft_channel *channel)
{
	return channel->conn->ops->caps;
}

static inline bool weft_channel_has_offloads(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_OFFLOAD;
}

static inline bool weft_channel_is_neighbour(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_SHM;
}

static inline bool weft_channel_is_local(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_SELF;
}

static inline size_t weft_channel_max_payload(const struct weft_channel *channel)
{
	return channel->conn->ops->max_payload;
}

/* The longest payload that it can carry now, and on any link that it may move to. */
static inline size_t weft_channel_safe_payload(const struct weft_channel *channel)
{
	bool stays = weft_channel_caps(channel) & (WEFT_CAP_SELF | WEFT_CAP_SHM) ||
		     !(channel->set->usable & ~WEFT_LOCAL_LINKS &
		       ~WEFT_LINK_BIT(channel->conn->ops->kind));

	return stays ? weft_channel_max_payload(channel) : WEFT_PAYLOAD_MIN;
}

/* Of a channel that has offloads. */
static inline size_t weft_channel_max_offload_copy(const struct weft_channel *channel)
{
	return channel->conn->ops->offload.max_copy;
}

/* For messages to the user. To choose a path, ask for the caps. */
static inline enum weft_link_kind weft_channel_link(const struct weft_channel *channel)
{
	return channel->conn->ops->kind;
}

static inline bool weft_channel_offload(struct weft_channel *channel,
					const struct weft_offload *offload)
{
	channel->traffic++;
	return likely(channel->up) && channel->conn->ops->offload.post(channel->conn, offload);
}

/* These two are for a channel that is up, and has offloads. So it wants no queue pair. */
static inline bool weft_channel_offload_small(struct weft_channel *channel,
					      const struct weft_offload *offload)
{
	channel->traffic++;
	return channel->conn->ops->offload.post_small[offload->kind](channel->conn, offload);
}

static inline bool weft_channel_send_short(struct weft_channel *channel, struct weft_short_hdr hdr,
					   const void *bytes, size_t length)
{
	if (unlikely(!channel->conn->ops->offload.send_short(channel->conn, hdr, bytes, length)))
		return false;
	channel->sent += weft_stream_size(sizeof(hdr) + length);
	return true;
}

/* From the join of a link with offloads until its qp_stopped event. */
static inline bool weft_channel_has_qp(const struct weft_channel *channel)
{
	return weft_channel_has_offloads(channel) && channel->conn->max_offload;
}

static inline void weft_channel_force_signal(struct weft_channel *channel)
{
	if (channel->up && weft_channel_caps(channel) & WEFT_CAP_OFFLOAD)
		channel->conn->ops->offload.force_signal(channel->conn);
}

/*
 * Lets the peer read a part of a pin that has WEFT_PIN_BIND, once it has the next message. For a
 * channel with offloads, on a NIC that has windows. Gives NULL for back-pressure, and then sets
 * *again, or for want of a window.
 */
static inline struct weft_mw *weft_channel_bind(struct weft_channel *channel,
						const struct weft_pin *pin, const void *base,
						size_t length, bool *again)
{
	*again = true;
	return channel->up ?
		       channel->conn->ops->offload.bind(channel->conn, pin, base, length, again) :
		       NULL;
}
