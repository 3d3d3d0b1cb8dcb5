/*
 * A worker's links, and its channels over them. Links and the protocols both see this. Channels are
 * made and ended by the connection manager (cm.h), and progress.h says who drives the links.
 *
 * Ownership: embedded in its worker.
 * Locking: the worker's lock, which callers hold unless a function says otherwise.
 */
#pragma once

#include <net/if.h>
#include <weft/base/map.h>
#include <weft/base/owner_lock.h>
#include <weft/base/poller.h>
#include <weft/base/service.h>
#include <weft/link/busy_poll.h>
#include <weft/link/link.h>
#include <weft/link/nic.h>

/* How long a close waits for its FINs to arrive. A peer that is closing too may never take one. */
#define WEFT_FIN_TIME (100 * WEFT_MILLISECOND)

#define WEFT_ALIASES_MAX 16
/* Each further rail may have the two verbs links. */
#define WEFT_LINKS_MAX (WEFT_LINK_KINDS + 2 * (WEFT_RAILS_MAX - 1))

/* In a link set's flushing: a replay waits for room. */
#define WEFT_FLUSH_REPLAYS (1U << 31)

/* The socket addresses of an endpoint that listens on all of its host's. */
struct weft_aliases {
	uint32_t incarnation; /* the low half, as a channel keeps it */
	size_t count;	      /* not 0 */
	struct weft_name addresses[WEFT_ALIASES_MAX];
};

/* What the link layer tells and asks the protocols. These come from progress, under the lock. */
struct weft_link_events {
	/* Returns a zeroed channel, or NULL. */
	struct weft_channel *(*create)(struct weft_link_set *set);
	/* Chooses the name for a connecting peer that has aliases. An error rejects the peer. */
	int (*choose_alias)(struct weft_link_set *set, const struct weft_aliases *aliases,
			    struct weft_name *name);
	/* The endpoint that was reached by that name has aliases. An error ends the handshake. */
	int (*learn_aliases)(struct weft_link_set *set, const struct weft_aliases *aliases,
			     const struct weft_name *name);
	/* The peer of a stream asks for that new channel as a lane. Returns whether it may have it. */
	bool (*lane_offered)(struct weft_channel *lane, struct weft_channel *stream);
	/* Whether a transfer is under way that has pieces, or may get some. */
	bool (*uses_lanes)(struct weft_link_set *set);
	/* The channel is up for the first time. */
	void (*opened)(struct weft_channel *channel);
	/* The message is valid during the call. */
	void (*receive)(struct weft_channel *channel, const void *message, size_t length);
	/*
	 * For a link that can receive in place, and so far has only the header of a message of that
	 * length: whether the payload can go straight to its buffer. The link puts some of it there,
	 * and reports how much with recv_advance. That rewrites the header to describe the rest.
	 */
	bool (*get_recv_iov)(struct weft_channel *channel, void *hdr, size_t length,
			     struct weft_recv_iov *iov);
	void (*recv_advance)(struct weft_channel *channel, void *hdr, size_t length);
	void (*offloaded)(struct weft_channel *channel, void *cookie,
			  enum weft_offload_status status);
	/* Takes the place of that, for an offload that was in flight when its queue pair broke. */
	void (*in_doubt)(struct weft_channel *channel, void *cookie,
			 const struct weft_doubt *doubt);
	/* A queue pair that had joined is dead. Its cookies are back, and its messages delivered. */
	void (*qp_stopped)(struct weft_channel *channel, const struct weft_stop *stop);
	/* Whether the worker waits for anything from the peer. */
	bool (*expects)(struct weft_channel *channel);
	/* Whether the worker has work left for which the application has no reason to poll. */
	bool (*needs_polling)(struct weft_link_set *set);
	/* weft_channel_find() no longer finds the channel. This event may also come from a send. */
	void (*unlisted)(struct weft_channel *channel);
	/* Whether a channel that is ending has to wait, for its lanes or for messages to be handled. */
	bool (*has_unhandled)(struct weft_channel *channel);
	/* The last event: see error and cause. Every cookie is back. The worker frees the channel. */
	void (*lost)(struct weft_channel *channel);
	/* Comes with each tick, before the links' own. */
	void (*tick)(struct weft_link_set *set);
	/* See weft_progress_slow_tick_later(). Returns whether it wants another. */
	bool (*slow_tick)(struct weft_link_set *set);
	/* See weft_progress_set_backlog(). Returns how much it did. */
	unsigned int (*drain_backlog)(struct weft_link_set *set);
	/*
	 * See weft_progress_work_unlocked(). It comes outside a pass. For the owner it may exit
	 * the worker and enter it again. For the service thread it may only exit, and returns whether it has.
	 */
	bool (*work_unlocked)(struct weft_link_set *set, bool owner);
};

/* Constant from the start on. */
struct weft_link_config {
	struct weft_rails *rails;
	enum weft_single_copy single_copy;
	uint64_t timeout;
	unsigned int max_qps; /* but rc lowers this to the peers that its receives can serve */
	bool by_request;      /* channels are made by connection requests, and none is listed */
};

/* batch.c's state. */
struct weft_batch {
	bool more;	     /* the last request had FI_MORE, or the set was parked since */
	bool open;	     /* links may hold back what is sent now */
	atomic_bool watched; /* the service thread checks every millisecond */
	uint8_t idle_checks; /* since anything was held */
};

/* progress.c's state. The atomic fields are also used without the lock. */
struct weft_progress {
	bool has_backlog;
	atomic_bool started;
	atomic_bool tick_wanted;
	atomic_bool unlocked_wanted; /* see weft_progress_work_unlocked() */
	atomic_bool polled;	     /* by the application, since the service thread last checked */
	atomic_bool automatic;	     /* the service thread moves data too */
	atomic_bool armed;  /* the links' events are waited for, and they need no poll until then */
	bool parked;	    /* see weft_progress_park() */
	bool thorough;	    /* this pass must try all that waits, since no other may follow soon */
	bool in_service;    /* the service thread is at work */
	bool in_background; /* the service thread is at work, and the application is away */
	bool poll_later;
	unsigned int handshakes; /* under way: the connection manager counts them */
	unsigned int polls;
	uint64_t poll_delay;
	uint64_t check_interval; /* the service thread's own */
	_Atomic uint64_t tick_at, slow_tick_at;
	struct weft_busy_poll busy_poll;
	struct weft_task task;
};

/* dormancy.c's state. */
struct weft_dormancy {
	struct weft_link stand_in; /* for all links of further rails */
	unsigned int streams;	   /* their connections that are no lanes */
	unsigned int idle_passes;
	uint64_t idle_since; /* 0 until the clock has been read */
	bool dormant;
};

/* What a link set keeps for each rail. */
struct weft_set_rail {
	struct weft_link_set
		*set; /* NULL until it watches the port, as it does once it has a link there */
	struct weft_nic_watch watch;
	unsigned int lacks; /* of WEFT_LINK_BIT(): links that cannot be opened there */
};

#define WEFT_TRAFFIC_NETIFS 12

/* A link with no NIC counts under the home rail, but tcp by interface where a peer has several paths. */
struct weft_traffic_table {
	struct weft_traffic of[WEFT_LINK_KINDS][WEFT_RAILS_MAX];
	struct weft_netif_traffic {
		char name[IF_NAMESIZE]; /* empty after the last */
		struct weft_traffic traffic;
	} netifs[WEFT_TRAFFIC_NETIFS];
};

struct weft_link_set {
	struct weft_owner_lock *lock;
	const struct weft_link_events *events;
	struct weft_stats *stats;
	/* The bits of the links that need a flush. One may clear its bit while it has no need. */
	unsigned int flushing;
	bool in_pass; /* a flush is coming, so links may hold messages back */
	bool closing;
	struct weft_batch batch;
	struct weft_link *links[WEFT_LINKS_MAX + 1];   /* the open ones, in no order, then NULL */
	struct weft_link *polled[WEFT_LINK_KINDS + 2]; /* those that a pass polls, likewise */
	unsigned int usable;			       /* of WEFT_LINK_BIT() */
	struct weft_list channels, ending;
	struct weft_map by_name, by_id;
	struct weft_map replays;    /* by the address of their channel */
	struct weft_list replaying; /* those that wait for room in a link */

	struct weft_progress progress;
	struct weft_link_config config;
	/* What no open link counts: the CPU's own loads and stores, interfaces, and closed links. */
	struct weft_traffic_table traffic;
	uint32_t tclass; /* of the connections that are made from now on */
	struct weft_set_rail rails[WEFT_RAILS_MAX];
	/* Masks of rails, which the service thread adds to without the lock. */
	atomic_uint ports_changed, ports_moved;
	struct weft_list openings;
	struct weft_dormancy dormancy;

	/* These are NULL until weft_cm_start(), and the manager is NULL again after the close. */
	struct weft_listener *listener;
	const struct weft_cm_ops *cm_ops;
	struct weft_cm *cm;

	struct weft_poller control_fds; /* the service thread always watches these */
	struct weft_poller data_fds; /* watched under automatic progress, and by sleeping threads */
};

struct weft_link_set_attr {
	struct weft_owner_lock *lock;
	const struct weft_link_events *events;
	struct weft_stats *stats;
	struct weft_rails *rails;
	unsigned int links;
	enum weft_single_copy single_copy;
	uint64_t timeout;
	unsigned int max_qps;
	bool background;
};

/* Callers of these two do not hold the lock. At the close, every channel is lost first. */
int weft_link_set_open(struct weft_link_set *set, const struct weft_link_set_attr *attr);
void weft_link_set_close(struct weft_link_set *set);

/* Gives all traffic so far. */
void weft_link_set_traffic(struct weft_link_set *set, struct weft_traffic_table *totals);

/* Whether everything sent has reached the peers' hosts. */
bool weft_link_set_drained(struct weft_link_set *set);
/* Tells every peer that this side is closing, and waits up to WEFT_FIN_TIME for that to arrive. */
void weft_link_set_send_fin(struct weft_link_set *set);
/* On return no link will read that memory for a WEFT_ZCOPY_REVOCABLE message. */
void weft_link_set_revoke_zcopy(struct weft_link_set *set, const void *base, size_t length);

/* For a worker that shares its lock with others. Only before the start. */
static inline void weft_link_set_use_lock(struct weft_link_set *set, struct weft_owner_lock *lock)
{
	set->lock = lock;
}

/* Allows or forbids those links for new channels. */
static inline void weft_link_set_permit(struct weft_link_set *set, unsigned int links,
					bool permitted)
{
	set->usable = permitted ? set->usable | links : set->usable & ~links;
}

/* False for one that is not open. */
static inline bool weft_link_set_rail_is_down(const struct weft_link_set *set, unsigned int rail)
{
	const struct weft_nic *nic = weft_rail_nic(set->config.rails, rail);

	return nic && weft_nic_is_down(nic);
}

/* Links are listed best first, and those after rc reach any host. */
static inline bool weft_link_is_last(const struct weft_link_set *set, enum weft_link_kind kind)
{
	return !(set->usable >> (kind + 1));
}

static inline bool weft_link_set_is_started(const struct weft_link_set *set)
{
	return set->listener;
}
