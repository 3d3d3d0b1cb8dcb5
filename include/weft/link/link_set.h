/*
 * One lane's links, and a channel to each peer over the best link that both have. The hub makes,
 * mends and ends channels, and has the service thread stand in when the application is away.
 *
 * Ownership: embedded in its transport; channels are embedded in its peers.
 * Locking: the owner lock, which callers hold unless a call says otherwise. Events come under it,
 * from progress.
 */
#pragma once

#include <rdma/fi_errno.h>
#include <weft/base/owner_lock.h>
#include <weft/base/map.h>
#include <weft/base/poller.h>
#include <weft/base/service.h>
#include <weft/link/link.h>
#include <weft/link/listener.h>
#include <weft/link/busy_poll.h>

struct weft_handshake;

/* How far the two sides are agreed on a link, which decides what the next call asks for. */
enum weft_negotiation {
	WEFT_LINK_UNCHOSEN, /* nothing has been sent on this connection, so any link will do */
	WEFT_LINK_TENTATIVE, /* nothing is unconfirmed here, and the peer knows whether it has started */
	WEFT_LINK_AGREED, /* it can only be mended */
};

/* How long a close waits for its farewells; a peer that is closing too may never take one. */
#define WEFT_FIN_TIME (100 * WEFT_MILLISECOND)

/* A busy channel is reported after this many messages. */
#define WEFT_BUSY_TRAFFIC 256

/* Every peer has one, also when idle: see docs/scale.md before adding to it. */
struct weft_channel {
	struct weft_link_set *set;
	struct weft_conn *conn; /* NULL until a link is chosen */
	bool up;		/* it may send */
	bool listed;		/* weft_cm_connect() finds it; a second one to a peer is not */
	bool opened : 1;
	bool wants_qp : 1;	     /* it is on ud only for want of a queue pair */
	bool has_other_contexts : 1; /* the peer's endpoint has other lanes */
	bool unreachable : 1; /* a first call has failed, and not for a reason of this side's */
	bool owns_cause : 1;
	bool fin_sent : 1; /* it has said farewell, or has ended while it was about to */
	uint8_t negotiation : 2;
	uint8_t reconnects;		/* since it last carried anything */
	uint16_t traffic, traffic_seen; /* messages and offloads, both ways; they wrap */
	uint16_t ctx_index;
	uint16_t error; /* positive once it is ending */
	uint32_t epoch; /* grows with each handshake, which exposes a stale call */
	const char *cause;

	struct weft_name name;
	uint64_t name_id;
	struct weft_list node;
	struct weft_handshake *handshake;
	uint64_t id, remote_id;
	uint32_t remote_incarnation; /* its low half */
	uint32_t label;		     /* the owner's, in what would be padding */
};

/* The sharing of queue pairs among more peers than may have one. */
struct weft_share {
	struct weft_map holders; /* channels on rc, by id */
	uint64_t contender;	 /* the id of a busy channel that wants one, or 0 */
	bool watching;		 /* the traffic of all these has been noted, to be compared */
	uint64_t due, pause;
};

/* Requests that a link holds back outside a pass, to share a system call or a doorbell. */
struct weft_batch {
	bool more;	     /* the last request had FI_MORE */
	bool open;	     /* while such a request is posted, or the one after it */
	atomic_bool watched; /* the service thread looks in every millisecond */
	uint8_t idle_looks;  /* since anything was held */
};

#define WEFT_ALIASES_MAX 16

/* The socket addresses of an endpoint that listens on all of its host's. */
struct weft_aliases {
	uint32_t incarnation; /* as a channel keeps it */
	size_t count;	      /* not 0 */
	struct weft_name addresses[WEFT_ALIASES_MAX];
};

struct weft_link_events {
	/* Gives a zeroed channel, or NULL. */
	struct weft_channel *(*create)(struct weft_link_set *set);
	/* Chooses the name of a caller that has aliases. An error refuses it. */
	int (*choose_alias)(struct weft_link_set *set, const struct weft_aliases *aliases,
			    struct weft_name *name);
	/* The endpoint that was called by that name has aliases. An error ends the call. */
	int (*learn_aliases)(struct weft_link_set *set, const struct weft_aliases *aliases,
			     const struct weft_name *name);
	/* It is up for the first time. */
	void (*opened)(struct weft_channel *channel);
	/* The message is valid during the call. */
	void (*receive)(struct weft_channel *channel, const void *message, size_t length);
	/*
	 * For a link that can receive in place, and has the head of a message of that length: whether
	 * the payload can go straight to its place. Having put that many of its first bytes there, the
	 * link calls landed, which makes the head that of a message with only the rest. Both may change
	 * the head.
	 */
	bool (*get_recv_iov)(struct weft_channel *channel, void *hdr, size_t length,
			     struct weft_recv_iov *landing);
	void (*recv_advance)(struct weft_channel *channel, void *hdr, size_t length);
	void (*offloaded)(struct weft_channel *channel, void *cookie,
			  enum weft_offload_status fate);
	/* Whether the owner waits for anything from the peer. */
	bool (*expects)(struct weft_channel *channel);
	/* Whether the owner has work for which the application has no reason to poll. */
	bool (*needs_polling)(struct weft_link_set *set);
	/* weft_cm_connect() no longer finds it. This one may also come from a send. */
	void (*unlisted)(struct weft_channel *channel);
	/* Whether the owner has yet to handle what an ending channel has brought. */
	bool (*has_unhandled)(struct weft_channel *channel);
	/* The last event: see error and cause. Every cookie is back; the owner frees the channel. */
	void (*lost)(struct weft_channel *channel);
	/* With each round of control work, before the links' ticks. */
	void (*tick)(struct weft_link_set *set);
	/* See weft_progress_slow_tick_later(). Returns whether it wants another. */
	bool (*slow_tick)(struct weft_link_set *set);
	/* In each pass, after the links: tries again what was held back. Returns how much it did. */
	unsigned int (*drain_backlog)(struct weft_link_set *set);
};

struct weft_link_config {
	struct weft_nic *nic;
	enum weft_single_copy single_copy;
	uint64_t timeout;
	unsigned int max_qps;
	bool by_request;
};

struct weft_progress {
	bool in_background, poll_later;
	atomic_bool tick_wanted, polled, automatic, armed;
	_Atomic uint64_t tick_at, slow_tick_at;
	struct weft_busy_poll busy_poll;
	unsigned int polls;
	uint64_t poll_delay, check_interval;
	struct weft_task task;
};

struct weft_link_set {
	struct weft_owner_lock *lock; /* the owner may swap it for another before the start */
	const struct weft_link_events *events;
	struct weft_stats *stats;
	struct weft_link *links[WEFT_LINK_KINDS + 1]; /* the open ones, in no order, then NULL */
	unsigned int link_count;
	/* Of WEFT_LINK_BIT(): those that have a flush. One may take itself out while it has no need. */
	unsigned int flushing;
	bool in_pass; /* a flush is coming, so links may hold messages back */
	struct weft_batch batch;
	bool has_backlog; /* the owner's: whether it wants the pump event */
	bool closing;
	atomic_bool started;

	atomic_bool called;
	struct weft_progress progress;
	struct weft_link_config config;

	struct weft_list channels, ending, handshakes;
	struct weft_list partings;
	struct weft_list queued_calls; /* first calls that wait for their turn */
	unsigned int calls;	       /* those that have it */
	struct weft_map by_name, by_id;
	struct weft_share share;
	unsigned int usable;		/* of WEFT_LINK_BIT() */
	struct weft_listener *listener; /* NULL before the start */
	unsigned int ctx_index;

	struct weft_poller control_fds; /* handshakes: the service thread always watches this */
	struct weft_poller data_fds; /* links: watched for background progress, and by sleepers */
};

struct weft_link_set_attr {
	struct weft_owner_lock *lock;
	const struct weft_link_events *events;
	struct weft_stats *stats;
	struct weft_nic *nic; /* or NULL */
	unsigned int links;
	enum weft_single_copy single_copy;
	uint64_t timeout;
	unsigned int max_qps;
	bool background;
};

/* These six take the lock themselves. */
int weft_link_set_open(struct weft_link_set *set, const struct weft_link_set_attr *attr);
int weft_cm_start(struct weft_link_set *set, struct weft_listener *listener,
		  unsigned int ctx_index);
/* Every channel is lost first. */
void weft_link_set_close(struct weft_link_set *set);
/* The application's poll. Does nothing while another thread holds the lock. Returns how much it did. */
unsigned int weft_progress_poll(struct weft_link_set *set);
/* For an event queue, on a hub with background progress. */
void weft_cm_progress(struct weft_link_set *set, enum weft_cm_poll visit);
/* For a sleeper on data.fd; false if there is work. Turns background progress on for good. */
bool weft_progress_arm(struct weft_link_set *set);

/* A poll by a caller that holds the lock. */
unsigned int weft_progress_poll_locked(struct weft_link_set *set);
/* Whether everything sent has reached the peers' hosts. */
bool weft_link_set_drained(struct weft_link_set *set);

/* Tells every peer that this side is closing, and gives that WEFT_FIN_TIME to leave. */
void weft_link_set_send_fin(struct weft_link_set *set);

/* Stands for a lane of an endpoint in tables. */
static inline uint64_t weft_ctx_key(uint64_t name_id, unsigned int ctx_index)
{
	return name_id ^ weft_hash(ctx_index);
}

/* The listed channel to a lane of an endpoint; a new one connects in the background. */
struct weft_channel *weft_cm_connect(struct weft_link_set *set, const struct weft_name *name,
				     unsigned int ctx_index);
/* The same without making one. */
struct weft_channel *weft_channel_find(struct weft_link_set *set, uint64_t name_id,
				       unsigned int ctx_index);
/* Makes a channel only to learn whether the endpoint is there, and stays there. */
void weft_cm_probe(struct weft_link_set *set, const struct weft_name *name);
/* It goes on working, and the next to reach that lane gets a new channel. */
void weft_channel_unlist(struct weft_channel *channel);
/* Ends a channel; the lost event follows. The error is positive, and the cause a constant. */
void weft_channel_fail(struct weft_channel *channel, int error, const char *cause);
/* The same once what it has sent has arrived and the peer is told, or soon after the deadline. */
void weft_channel_disconnect(struct weft_channel *channel, const char *cause, uint64_t deadline);
/* Between that and its end. The peer's farewell may come first. */
bool weft_channel_is_disconnecting(const struct weft_channel *channel);
/* Has the peer's service thread read what waits for it, also when the link has no room. */
void weft_channel_wake_peer(struct weft_channel *channel);
/* Looks whether any parting is over, as the control work does. */
void weft_cm_check_disconnects(struct weft_link_set *set);

/* Has the control work done soon. Any thread may call this, with or without the lock. */
void weft_progress_tick_soon(struct weft_link_set *set);
/* Has the control work done at that time. Each round of it forgets all reminders. */
void weft_progress_tick_at(struct weft_link_set *set, uint64_t when);
/* Has the service thread raise the review event in a tenth of a second. It reads nothing for that. */
void weft_progress_slow_tick_later(struct weft_link_set *set);
/*
 * Data is held back for which the application has no reason to poll. Under manual progress too,
 * the service thread then looks in from time to time, until it has left.
 */
void weft_progress_poll_later(struct weft_link_set *set);

/* On return no link will read that memory for a borrowed message. */
void weft_link_set_revoke_zcopy(struct weft_link_set *set, const void *base, size_t length);

/* Sends what the links hold. Returns how much left. */
unsigned int weft_batch_flush(struct weft_link_set *set);
WEFT_COLD void weft_batch_watch(struct weft_link_set *set);

/* Whether more is known to follow what is sent now. */
static inline bool weft_batch_is_open(const struct weft_link_set *set)
{
	return set->in_pass || set->batch.open;
}

/* A link has held something back. It leaves with the next pass, or else in a millisecond. */
static inline void weft_batch_hold(struct weft_link_set *set)
{
	if (set->in_pass)
		return;
	set->batch.idle_looks = 0;
	if (unlikely(!load_relaxed(&set->batch.watched)))
		weft_batch_watch(set);
}

/* There is work that no descriptor will announce. */
static inline void weft_progress_wake(struct weft_link_set *set)
{
	if (unlikely(load_relaxed(&set->progress.armed))) {
		store_relaxed(&set->progress.armed, false);
		weft_task_wake(&set->progress.task, 0);
	}
}

static inline unsigned int weft_channel_caps(const struct weft_channel *channel)
{
	return channel->conn->ops->caps;
}

void weft_channel_contend(struct weft_channel *channel);

static inline void weft_channel_note_traffic(struct weft_channel *channel)
{
	if (unlikely(++channel->traffic % WEFT_BUSY_TRAFFIC == 0) && channel->wants_qp)
		weft_channel_contend(channel);
}

static inline bool weft_channel_send(struct weft_channel *channel,
				     const struct weft_message *message)
{
	if (unlikely(!channel->up || !channel->conn->ops->send(channel->conn, message)))
		return false;
	weft_channel_note_traffic(channel);
	return true;
}

/* NULL unless a message can be written in place. */
static inline char *weft_channel_tx_slot(const struct weft_channel *channel)
{
	return likely(channel->up) ? channel->conn->tx_slot : NULL;
}

/* Sends what has been written there. It is no traffic, which matters only to verbs links. */
static inline void weft_channel_tx_commit(struct weft_channel *channel, size_t length)
{
	channel->conn->ops->shm.commit(channel->conn, length);
}

static inline bool weft_channel_offload(struct weft_channel *channel,
					const struct weft_offload *offload)
{
	channel->traffic++;
	return likely(channel->up) && channel->conn->ops->offload.post(channel->conn, offload);
}

static inline void weft_channel_force_signal(struct weft_channel *channel)
{
	if (channel->up && weft_channel_caps(channel) & WEFT_CAP_OFFLOAD)
		channel->conn->ops->offload.force_signal(channel->conn);
}

/* Of a lost channel: whether nothing more can be expected from any lane of the peer's endpoint. */
static inline bool weft_channel_lost_endpoint(const struct weft_channel *channel)
{
	if (!channel->opened)
		return channel->unreachable;
	return !channel->has_other_contexts || channel->error != FI_ECONNRESET;
}

/* The rest are for a channel that has been up, or has received. */

static inline bool weft_channel_has_offloads(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_OFFLOAD;
}

static inline bool weft_channel_is_neighbour(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_SHM;
}

/* Whether the peer is this very lane, whose memory the CPU can reach. */
static inline bool weft_channel_is_local(const struct weft_channel *channel)
{
	return weft_channel_caps(channel) & WEFT_CAP_SELF;
}

static inline size_t weft_channel_max_payload(const struct weft_channel *channel)
{
	return channel->conn->ops->max_payload;
}

static inline enum weft_link_kind weft_channel_link(const struct weft_channel *channel)
{
	return channel->conn->ops->kind;
}

static inline void weft_channel_keepalive(struct weft_channel *channel)
{
	if (channel->up && channel->conn->ops->keepalive)
		channel->conn->ops->keepalive(channel->conn);
}

static inline void weft_progress_set_backlog(struct weft_link_set *set, bool has_backlog)
{
	set->has_backlog = has_backlog;
}

static inline int weft_progress_fd(const struct weft_link_set *set)
{
	return set->data_fds.fd;
}

static inline bool weft_progress_in_background(const struct weft_link_set *set)
{
	return set->progress.in_background;
}

static inline void weft_batch_cork(struct weft_link_set *set, bool on)
{
	set->batch.open = on;
}

static inline void weft_batch_open(struct weft_link_set *set)
{
	set->batch.open = true;
}

static inline void weft_batch_close(struct weft_link_set *set, bool more)
{
	set->batch.open = false;
	set->batch.more = more;
	if (!more)
		weft_batch_flush(set);
}

static inline bool weft_batch_expects_more(const struct weft_link_set *set)
{
	return set->batch.more;
}

static inline void weft_link_set_permit(struct weft_link_set *set, unsigned int links,
					bool permitted)
{
	set->usable = permitted ? set->usable | links : set->usable & ~links;
}

static inline bool weft_link_set_is_started(const struct weft_link_set *set)
{
	return set->listener;
}
