/*
 * Giving one channel its first or its next connection: what the two sides have in common. The client's
 * side is connect.c and then negotiate.c, and the server's is accept.c. Each state of a handshake
 * is a function, which runs when the socket is ready or at a deadline.
 *
 * Ownership: the connection manager's. It ends with its channel at the latest.
 */
#pragma once

#include "link/listener/cm_io.h"
#include "pairing.h"
#include "state.h"

typedef void weft_handshake_state(struct weft_handshake *handshake);

struct weft_handshake {
	struct weft_list node;
	struct weft_watch watch;
	struct weft_link_set *set;
	struct weft_channel *channel; /* NULL until an incoming one has found its own */
	weft_handshake_state *on_socket, *on_time; /* either may be NULL */
	void (*on_error)(struct weft_handshake *handshake, int err);
	uint64_t deadline;
	uint64_t expires; /* when a connection request is given up; else 0 */
	struct weft_cm_io io;

	/* On the client, those still worth offering. On the server, the one that it has accepted. */
	unsigned int links;
	struct weft_pair pair; /* for a verbs link */
	bool reconnecting;
	bool migrating;	 /* the old link still works, and nothing is lost by giving up */
	bool has_conn;	 /* the channel's connection is the one for this offer */
	bool conn_broke; /* since it was prepared */
	bool capped;	 /* only the cap on queue pairs has ruled out rc */
	struct weft_change change;
	struct weft_channel *trial; /* owns the connection of a trial; or NULL */
	struct weft_cm_msg proposal;

	/* The rest is the client's. A request has params until the passive listener has answered. */
	struct weft_connect_params *params;
	bool probe_only;     /* nothing but weft_cm_probe() has asked for the channel */
	bool outdated;	     /* something else has since, so a refusal may be older than that */
	uint64_t slot_until; /* 0 unless it holds one of the slots for first connects */
	uint64_t began, give_up_at;
	struct weft_race *race; /* on the peer's other addresses, until a socket is connected */
	bool tries;		/* a trial comes before the move */
	bool leaving;		/* a port is down, so the move needs no consent */
	/* Of an open channel whose route may have failed. */
	struct weft_search {
		unsigned int links;    /* as they were at first */
		struct weft_pair pair; /* the same */
		bool has_way;	       /* there are other routes */
		bool suspect;	       /* that pair has been silent */
		uint64_t until;	       /* after which no further pair is tried, if there is tcp */
	} search;
	unsigned int drops, crossings;
	struct weft_path_probe {
		uint64_t spent, last_poll;
		unsigned int failures;
		uint8_t reconnects;
	} probe;
	uint64_t stream; /* for a new lane: the peer's id of the channel that it belongs to */
	struct weft_pairing pairing;
	char *diagnosis; /* of the first link that did not work */
};

/* It has neither socket nor channel yet. NULL for want of memory. */
struct weft_handshake *weft_handshake_create(struct weft_link_set *set,
					     void (*on_error)(struct weft_handshake *, int));
/* Takes the place of any handshake under way. Unless it is migrating, the channel goes down. */
void weft_handshake_bind(struct weft_handshake *handshake, struct weft_channel *channel);
void weft_handshake_close_socket(struct weft_handshake *handshake);
void weft_handshake_stop_race(struct weft_handshake *handshake);
/* Closes its socket, and frees it. The channel stays. */
void weft_handshake_end(struct weft_handshake *handshake);
/* The same for one that is still migrating. Reconnects the channel if it has paused for that. */
void weft_handshake_cancel_migration(struct weft_handshake *handshake);
/* The socket has failed, or the other side has broken the rules. -FI_EAGAIN is neither. */
void weft_handshake_failed(struct weft_handshake *handshake, int err);

void weft_handshake_set_timer(struct weft_handshake *handshake, uint64_t delay,
			      weft_handshake_state *on_time);
/* The same while the other side has nothing to send, so that anything from it is a hang-up. */
void weft_handshake_pause(struct weft_handshake *handshake, uint64_t delay,
			  weft_handshake_state *on_time);
/*
 * Starts the time limit, if the channel was requested and has not opened. An application waits for
 * the result, and the other side may never act.
 */
void weft_handshake_set_expiry(struct weft_handshake *handshake);
void weft_handshakes_run_timers(struct weft_link_set *set);

/* On the server: takes the pair that is on offer. False if there can be no such rails. */
bool weft_handshake_take_pair(struct weft_handshake *handshake);
/* The peer answers, and the channel leaves a connection that has not broken. */
void weft_handshake_commit(struct weft_handshake *handshake);
/* Harmless without one. */
void weft_handshake_end_trial(struct weft_handshake *handshake);
/* For each look at the probes: how long they have had. */
uint64_t weft_handshake_time_probes(struct weft_handshake *handshake);

/* Fills in the proposal, except for its kind and address. */
void weft_handshake_fill_msg(struct weft_handshake *handshake, enum weft_link_kind kind);
/* The same with the address of a connection on that link. May give -FI_EAGAIN. */
int weft_handshake_propose(struct weft_handshake *handshake, enum weft_link_kind kind);
/* Takes the peer's address and identity from the last message. May give -FI_EAGAIN. */
int weft_handshake_join(struct weft_handshake *handshake);
/* Brings the channel up, and ends the handshake. */
void weft_handshake_finish(struct weft_handshake *handshake);

static inline enum weft_link_kind weft_handshake_best_link(const struct weft_handshake *handshake)
{
	return (enum weft_link_kind)__builtin_ctz(handshake->links);
}

/* For a pair of rails that is one of several, while traffic waits or works elsewhere. */
static inline uint64_t weft_short_probe_time(const struct weft_link_set *set)
{
	return weft_min(set->config.timeout / 20, 300 * WEFT_MILLISECOND);
}
